"""The formats of a report, and where it goes."""

import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tidlcheck.cli.terminal import show
from tidlcheck.errors import SettingsError

if TYPE_CHECKING:
    from tidlcheck.findings import Report
    from tidlcheck.targets.settings import FailOn

CI_FORMATS = ("sarif", "junit", "github", "markdown")
FORMATS = ("text", "json", "html", *CI_FORMATS)
_BY_SUFFIX = {".json": "json", ".html": "html", ".sarif": "sarif", ".xml": "junit", ".md": "markdown", ".csv": "csv"}


class Destination:
    """The standard output, or a file that is written whole. Mistakes are found on making one, before the work."""

    def __init__(
        self, format: str | None, path: str | None, inputs: Iterable[str], formats: Sequence[str] = FORMATS
    ) -> None:
        self.path = None if path in (None, "-") else Path(path or "")
        implied = _BY_SUFFIX.get(self.path.suffix.lower()) if self.path else None
        self.format = format or (implied if implied and implied in formats else "text")
        self._inputs = list(inputs)
        if self.path is not None:
            from tidlcheck.formats.output import refuse_to_replace_model

            refuse_to_replace_model(self.path, self._inputs)
            if os.path.abspath(self.path) in map(os.path.abspath, self._inputs):
                raise SettingsError(f"{self.path} is named for the report and for another file too")
        if self.format == "html":
            from tidlcheck.render.html.layout import require_graphviz

            require_graphviz()
            if self.path is None and sys.stdout.isatty():
                raise SettingsError("a page is of no use in a terminal; name a file for it, or redirect the output")

    def write(self, document: str) -> None:
        if self.path is not None:
            from tidlcheck.formats.output import write_text

            write_text(self.path, document + "\n", self._inputs)
        else:
            (show if self.format == "text" else print)(document)


def render_for_ci(format: str, reports: Sequence["Report"], fail_on: "FailOn") -> str:
    document: str = getattr(import_module(f"tidlcheck.render.{format}"), f"render_{format}")(reports, fail_on)
    return document
