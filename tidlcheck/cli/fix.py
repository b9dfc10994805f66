"""`tidlcheck fix`"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tidlcheck.cli.common import (
    FINDINGS,
    PASSED,
    add_fail_on_argument,
    add_force_argument,
    add_require_verified_argument,
    add_target_arguments,
    settings_from,
)
from tidlcheck.cli.output import CI_FORMATS, FORMATS, Destination, render_for_ci
from tidlcheck.cli.suffixes import require_model_suffix
from tidlcheck.cli.terminal import progress
from tidlcheck.cli.values import (
    FRAME_SOURCES,
    add_input_shape_argument,
    add_preprocessing_arguments,
    input_shapes_from,
)
from tidlcheck.errors import ModelError, SettingsError

if TYPE_CHECKING:
    from tidlcheck.fixes.result import FixResult
    from tidlcheck.target.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, or a frozen TensorFlow graph; it is never changed")
    add("-o", "--output", metavar="OUT", help="the model to write, in the format of MODEL")
    add("--dry-run", action="store_true", help="do everything but write the file")
    add_force_argument(parser)
    add_input_shape_argument(parser)
    add("--unsafe", action="store_true", help="allow approximations and changed input or output types")
    add("--prelu-to-relu", action="store_true", help="replace PRelu by Relu; the network then needs retraining")
    add("--simplify", action="store_true", help="run onnx-simplifier first")
    add(
        "--cut-postprocessing",
        action="store_true",
        help="move a detector's post-processing to a second model, OUT.tail.onnx",
    )
    add("--select", action="append", default=[], metavar="NAME,...", help="use only these steps and rewrites")
    add("--skip", action="append", default=[], metavar="NAME,...", help="leave out these steps and rewrites")
    add("--data", action="append", metavar="PATH", help=f"frames to verify on: {FRAME_SOURCES}")
    add(
        "--calibration",
        action="append",
        metavar="PATH",
        help="frames with which to make the model accurate at the target's bits, in the forms that --data takes",
    )
    add(
        "--max-16bit",
        type=share,
        metavar="SHARE",
        help="the most multiply-accumulates to run at 16 bits, such as 0.25 or 25%% (default: a third)",
    )
    add(
        "--min-snr",
        type=float,
        metavar="DB",
        help="the signal-to-noise ratio that --calibration aims for (default: 20)",
    )
    add_require_verified_argument(parser)
    add("--format", choices=FORMATS, help="the form of the report (default: by the suffix of --report, or text)")
    add("--report", metavar="FILE", help="write the report to this file too; html shows the model before and after")
    add_fail_on_argument(parser)
    add_preprocessing_arguments(parser)
    add_target_arguments(parser)


def share(text: str) -> float:
    number = text.strip()
    try:
        return float(Fraction(number.removesuffix("%")) / (100 if number.endswith("%") else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is no share, such as 0.25, 1/4 or 25%") from None


@contextmanager
def _progress_by_step(work: str) -> Iterator[Callable[[str], None]]:
    """A line of progress that names `work` at first, and then each step that is reported."""
    start = time.monotonic()
    with ExitStack() as line:
        line.enter_context(progress(work, start))

        def report(step: str) -> None:
            line.close()
            line.enter_context(progress(step, start))

        yield report


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.fix import accuracy_request, fix_with
    from tidlcheck.fixes.driver.selection import FixOptions
    from tidlcheck.formats.output import refuse_to_overwrite
    from tidlcheck.frames.files import files_behind
    from tidlcheck.frames.preprocessing import preprocessing_from
    from tidlcheck.render.fix import render_fix, render_fix_json

    written = None if args.dry_run else args.output
    if not args.dry_run and not written:
        raise SettingsError("name the file to write with -o OUT, or use --dry-run")
    if args.output:
        require_model_suffix(args.output, args.model, "--report")
    shapes = input_shapes_from(args)
    settings = settings_from(args)
    choice = FixOptions(args.select, args.skip, args.unsafe, args.prelu_to_relu, args.simplify, args.cut_postprocessing)
    how = preprocessing_from(vars(args))
    inputs = [args.model, *files_behind([*(args.data or ()), *(args.calibration or ())]), *settings.sources]
    if written:
        refuse_to_overwrite(Path(written), inputs, force=args.force)  # Saving checks again; this spares the wait.
    destination = Destination(args.format, args.report, [*inputs, *filter(None, [written])], force=args.force)
    destination.protect_external_data([args.model])
    try:
        with _progress_by_step(f"fixing and verifying {args.model}") as report:
            request = accuracy_request(args.calibration, args.max_16bit, args.min_snr, report)
            result = fix_with(args.model, settings, choice, shapes, args.data, written or args.model, how, request)
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    if written:
        # An unverified model is written too, like one with findings. The report and the exit status say what it is.
        result.save(written, force=args.force, require_verified=False)
    destination.deliver(
        render_fix(result, written),
        json=lambda: render_fix_json(result, written),
        html=lambda: _page(args.model, result, settings, written),
        **{format: partial(_for_ci, format, result, settings, written) for format in CI_FORMATS},
    )
    return PASSED if result.passes() else FINDINGS


def _for_ci(format: str, result: "FixResult", settings: "Settings", written: str | None) -> str:
    if format == "junit" and written is None:
        from tidlcheck.render.junit import render_junit

        return render_junit(result.reports, settings.fail_on, remark=", once fixed")
    document = render_for_ci(format, result.reports, settings.fail_on)
    if format == "markdown" and written is None:
        # Its heading has the original's name, of which the verdict does not hold.
        return f"**Dry run: nothing was written.** This is the model as `fix` would leave it.\n\n{document}"
    return document


def _page(model: str, result: "FixResult", settings: "Settings", written: str | None) -> str:
    from tidlcheck.api.pages import page_of_fix

    return page_of_fix(model, result, settings, written, is_dry_run=written is None)
