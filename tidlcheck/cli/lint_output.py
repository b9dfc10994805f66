"""Where the reports of `lint` go, and in which format."""

import argparse
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from tidlcheck.cli.common import COULD_NOT_RUN, FINDINGS, PASSED, add_force_argument, complain, name_settings_file, note
from tidlcheck.cli.output import CI_FORMATS, FORMATS, Destination, render_for_ci
from tidlcheck.cli.suffixes import require_annotated_suffix, require_baseline_suffix
from tidlcheck.cli.terminal import progress, show
from tidlcheck.errors import SettingsError

if TYPE_CHECKING:
    from tidlcheck.findings import Report
    from tidlcheck.linting.gate import Gate
    from tidlcheck.target.settings import Settings


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--format", choices=FORMATS, help="default: by the suffix of -o, or text")
    group.add_argument("-o", "--output", metavar="FILE", help="write the report to this file, and print only its text")
    group.add_argument("-v", "--verbose", action="store_true", help="list every finding and every cut")
    group.add_argument(
        "--annotate", metavar="OUT", help="write a copy of an ONNX model that shows its findings in Netron"
    )
    baseline = group.add_mutually_exclusive_group()
    baseline.add_argument("--baseline", metavar="FILE", help="findings in this file do not count")
    baseline.add_argument("--write-baseline", metavar="FILE", help="accept these models' findings into this file")
    add_force_argument(parser)


class LintOutput:
    """Prints and writes what passes through the gate. Mistakes in the flags are found before the work."""

    def __init__(self, args: argparse.Namespace, settings: "Settings", models: Sequence[str]) -> None:
        self._args = args
        self._settings = settings
        self._models = models
        named = filter(None, (args.baseline, args.write_baseline, args.import_config, args.meta_arch))
        self._inputs = [*models, *named, *settings.sources]
        if args.import_config and (args.output or args.annotate):
            from tidlcheck.toolchain.config.named_files import files_named_in

            self._inputs += files_named_in(Path(args.import_config), settings)
        others = [*self._inputs, args.annotate] if args.annotate else self._inputs
        self._destination = Destination(args.format, args.output, others, force=args.force)
        self._destination.protect_external_data(models)
        self._prints_text = self._destination.format == "text" or self._destination.path is not None
        self._start = time.monotonic()
        self._gate = _gate_from(args, settings)
        if args.annotate and len(models) != 1:
            raise SettingsError(f"--annotate takes one model, and there are {len(models)}")
        if args.annotate:
            from tidlcheck.formats.output import refuse_to_overwrite

            refuse_to_overwrite(Path(args.annotate), self._inputs, force=args.force)
            require_annotated_suffix(args.annotate, models[0])

    def progress(self, model: str) -> AbstractContextManager[None]:
        if len(self._models) > 1:
            model = f"{len(self._gate.by_model) + 1} of {len(self._models)}, {model}"
        return progress(f"linting {model}", self._start)

    def add(self, reports: Sequence["Report"]) -> None:
        """One model's reports, one for each release. Text is printed at once."""
        separator = "\n" if self._gate.by_model else ""
        reports = self._gate.add(reports)
        if reports[0].verdict == "unreadable":
            complain(self._as_text(reports))
        elif self._prints_text:
            show(separator + self._as_text(reports))

    def finish(self) -> int:
        """Write what needs all the reports, and give the exit status."""
        from tidlcheck.render.text import render_tally

        gate = self._gate
        destination = self._destination
        if self._prints_text and len(gate.by_model) > 1:
            show("\n" + render_tally(gate.deciding, gate.passing_models))
        self._finish_baseline()
        if not self._prints_text and destination.format in CI_FORMATS:
            name_settings_file(self._settings)
        if destination.format != "text" or destination.path is not None:
            destination.write(self._document(destination.format))
        if gate.has_unreadable_model:
            return COULD_NOT_RUN
        if self._args.annotate:
            from tidlcheck.render.annotated_model import write_annotated

            write_annotated(
                self._models[0],
                gate.deciding[0],
                self._settings,
                self._args.annotate,
                self._inputs,
                force=self._args.force,
            )
        return PASSED if gate.passes() else FINDINGS

    def _as_text(self, reports: Sequence["Report"]) -> str:
        from tidlcheck.render.text import render_report

        if len(reports) == 1:  # Spares the import of tabulate.
            return render_report(reports[0], self._args.verbose)
        from tidlcheck.render.releases import render_model

        return render_model(reports, self._args.verbose)

    def _document(self, format: str) -> str:
        if format in CI_FORMATS:
            return render_for_ci(format, self._gate.reports, self._settings.fail_on)
        if format == "html":
            from tidlcheck.api.pages import page_of_reports

            with progress("drawing the page"):
                return page_of_reports([(reports[0].path, reports) for reports in self._gate.by_model], self._settings)
        if format == "json":
            from tidlcheck.render.json import render_reports

            return render_reports(self._gate.reports)
        return "\n\n".join(map(self._as_text, self._gate.by_model))

    def _finish_baseline(self) -> None:
        baseline = self._gate.baseline
        if baseline is None:
            return
        if self._args.write_baseline:
            baseline.save()
        elif outdated := self._gate.outdated_findings:
            note(f"{baseline.path}: {outdated} of its findings no longer occur; --write-baseline drops them")


def _gate_from(args: argparse.Namespace, settings: "Settings") -> "Gate":
    from tidlcheck.linting.gate import Gate

    path = args.baseline or args.write_baseline
    if not path:
        return Gate(settings.fail_on)
    from tidlcheck.linting.baseline import Baseline

    accepts = bool(args.write_baseline)
    if accepts:
        require_baseline_suffix(path)
    return Gate(settings.fail_on, Baseline(path, missing_ok=accepts), accepts=accepts)
