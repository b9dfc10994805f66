"""`tidlcheck.doctor`."""

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.compilation.doctor import diagnose
from tidlcheck.formats import ModelSource
from tidlcheck.keywords import File, SettingKeywords
from tidlcheck.linting.settings import checked_settings
from tidlcheck.toolchain.results import Diagnosis


@public
def doctor(
    tools: File | None = None,
    artifacts: File | None = None,
    model: ModelSource | None = None,
    **keywords: Unpack[SettingKeywords],
) -> Diagnosis:
    """Is this machine ready to compile, and are these artefacts whole? Runs none of TI's programs.

    With `artifacts` and no `tools`, only those are checked. With the model too, TI's placement is compared with
    the prediction.
    """
    return diagnose(tools, artifacts, model, checked_settings(keywords))
