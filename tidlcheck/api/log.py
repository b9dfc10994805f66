"""`tidlcheck.log`."""

import os

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.compilation.log import as_text, report_on_log
from tidlcheck.errors import SettingsError
from tidlcheck.findings import Report
from tidlcheck.formats import ModelSource
from tidlcheck.formats.sources import read_named
from tidlcheck.keywords import File, SettingKeywords
from tidlcheck.linting.settings import checked_settings
from tidlcheck.toolchain.files import read_bytes


@public
def log(
    file: File | None = None,
    *,
    text: str | None = None,
    model: ModelSource | None = None,
    **keywords: Unpack[SettingKeywords],
) -> Report:
    """What an importer's log shows, from a file or from `text`. With the model, nameless layers get their nodes.

    It then also counts the faults that leave no trace in a log.
    """
    if (file is None) == (text is None):
        raise SettingsError("give either a log file or text=")
    settings = checked_settings(keywords)
    path = None
    if file is not None:
        path = os.fspath(file)
        text = as_text(read_bytes(file))
    is_release_given = "release" in settings.given
    return report_on_log(text or "", settings, read_named(model), path, is_release_given=is_release_given)
