"""`tidlcheck.explain`."""

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.keywords import TargetKeywords
from tidlcheck.linting.settings import checked_settings
from tidlcheck.manual.pages import page_on
from tidlcheck.manual.results import Page


@public
def explain(topic: str, **keywords: Unpack[TargetKeywords]) -> Page:
    """The rule behind a finding's code or name, or the limits of an operator, such as "W604", "Conv" or "tflite:ADD".

    Of several releases, the page is for the newest. Raises SettingsError, with the nearest name, for an unknown topic.
    """
    return page_on(topic, checked_settings(keywords).profiles[-1])
