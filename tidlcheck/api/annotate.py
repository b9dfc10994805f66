"""`tidlcheck.annotate`."""

import os

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.findings import Report
from tidlcheck.formats import ModelSource
from tidlcheck.keywords import SettingKeywords
from tidlcheck.linting.run import worst_report_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.render.annotated_model import write_annotated


@public
def annotate(
    model: ModelSource, path: str | os.PathLike[str], *, force: bool = False, **keywords: Unpack[SettingKeywords]
) -> Report:
    """Lint an ONNX model, and write a copy in which a viewer such as Netron shows the findings. Raises ModelError."""
    settings = checked_settings(keywords)
    report = worst_report_on(model, settings)
    write_annotated(model, report, settings, path, force=force)
    return report
