"""`tidlcheck.profile`."""

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.estimate.profiling import profile_model
from tidlcheck.estimate.results import Costs
from tidlcheck.formats import ModelSource
from tidlcheck.keywords import SettingKeywords
from tidlcheck.linting.settings import checked_settings


@public
def profile(model: ModelSource, **keywords: Unpack[SettingKeywords]) -> Costs:
    """Count each layer's work and memory, and estimate the accelerator's latency. Nothing is run or measured.

    Raises ModelError for a model that is unreadable or invalid.
    """
    return profile_model(model, checked_settings(keywords))
