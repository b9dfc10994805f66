"""The formats of a report, and where it goes."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tidlcheck.cli.suffixes import refuse_name_of_model, report_format
from tidlcheck.cli.terminal import emit, progress, show
from tidlcheck.errors import SettingsError

if TYPE_CHECKING:
    from tidlcheck.findings import Report
    from tidlcheck.target.settings import FailOn

CI_FORMATS = ("sarif", "junit", "github", "markdown")
FORMATS = ("text", "json", "html", *CI_FORMATS)


class Destination:
    """The standard output, or a file that is written whole. Mistakes are found on making one, before the work."""

    def __init__(
        self,
        format: str | None,
        path: str | None,
        inputs: Iterable[str],
        formats: Sequence[str] = FORMATS,
        *,
        force: bool = False,
    ) -> None:
        if path == "":
            raise SettingsError("the name of the file to write is empty")
        self.path = None if path is None or path == "-" else Path(path)
        self.format = format or "text"
        self._inputs = list(inputs)
        self._force = force
        if self.path is not None and _is_standard_output(self.path):
            self.format = report_format(self.path, format, formats)
            self.path = None
        if self.path is not None:
            self._check_place(self.path)
            self.format = report_format(self.path, format, formats)
            self._check_owner(self.path)
        if self.format == "html":
            from tidlcheck.render.html.layout import require_graphviz

            require_graphviz()
            if self.path is None and sys.stdout.isatty():
                raise SettingsError("a page is of no use in a terminal; name a file for it, or redirect the output")

    def _check_place(self, path: Path) -> None:
        from tidlcheck.formats.output import refuse_to_overwrite

        refuse_to_overwrite(path, self._inputs, force=True)
        refuse_name_of_model(path)
        if os.path.realpath(path) in map(os.path.realpath, self._inputs):
            raise SettingsError(f"{path} is named for the report and for another file too")

    def _check_owner(self, path: Path) -> None:
        """It comes last, so that its message offers --force only where that would help."""
        from tidlcheck.formats.output import refuse_to_overwrite

        refuse_to_overwrite(path, self._inputs, force=self._force)

    def protect(self, inputs: Iterable[str]) -> None:
        """Add the inputs that only the work brings to light, such as a model's external data."""
        self._inputs.extend(inputs)

    def protect_external_data(self, models: Iterable[str]) -> None:
        """This reads the models, so it is spared where the file is safe as it is: we write weights only to *.data."""
        if self.path is None or not os.path.exists(self.path):
            return
        if self._force or os.path.realpath(self.path).endswith(".data"):
            from tidlcheck.formats.sources import external_data_of

            self.protect(file for model in models for file in external_data_of(model))
            self._check_place(self.path)

    def deliver(self, text: str, **renderers: Callable[[], str]) -> None:
        """Write the report in its format, for which `renderers` has a function. Beside a file, the text is printed."""
        if self.path is not None:
            show(text)
        if self.format == "text":
            self.write(text)
            return
        with progress("drawing the page" if self.format == "html" else "writing the report"):
            document = renderers[self.format]()
        self.write(document)

    def write(self, document: str) -> None:
        if self.path is not None:
            from tidlcheck.formats.output import write_text

            write_text(self.path, document + "\n", self._inputs, force=self._force)
        else:
            (show if self.format == "text" else emit)(document)


def _is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):
        return False


def render_for_ci(format: str, reports: Sequence["Report"], fail_on: "FailOn") -> str:
    """In one of `CI_FORMATS`."""
    from tidlcheck.render.ci import CI_RENDERERS

    return CI_RENDERERS[format](reports, fail_on)
