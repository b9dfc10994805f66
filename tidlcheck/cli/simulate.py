"""`tidlcheck simulate`"""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import tidlcheck
from tidlcheck.cli.common import (
    FINDINGS,
    PASSED,
    add_force_argument,
    add_target_arguments,
    name_settings_file,
    settings_from,
)
from tidlcheck.cli.output import Destination
from tidlcheck.cli.terminal import progress
from tidlcheck.cli.values import (
    FRAME_SOURCES,
    add_input_shape_argument,
    add_preprocessing_arguments,
    input_shapes_from,
)
from tidlcheck.errors import ModelError

if TYPE_CHECKING:
    from tidlcheck.quantization.simulator import Progress, Stage

_FORMATS = ("text", "json", "html")
_STAGES = {
    "float": "finding the ranges in float: frame",
    "calibration": "calibrating: pass",
    "simulation": "running in fixed point: frame",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or float TFLite file; it is never changed")
    add("--calibration", action="append", required=True, metavar="PATH", help=FRAME_SOURCES)
    add("--data", action="append", metavar="PATH", help="other frames, to judge it on (default: the same)")
    add(
        "--min-snr",
        type=float,
        metavar="DB",
        help="the signal-to-noise ratio that every output, and each part of one, must reach "
        "(default: 20, or less where the classes or detections agree with float)",
    )
    add("--format", choices=_FORMATS, help="default: by the suffix of -o, or text")
    add("-o", "--output", metavar="FILE", help="write the report to this file, and print only its text")
    add("-v", "--verbose", action="store_true", help="list every output and every layer")
    add_force_argument(parser)
    add_input_shape_argument(parser)
    add_preprocessing_arguments(parser)
    add_target_arguments(parser)


@contextmanager
def staged_progress(work: str) -> Iterator["Progress"]:
    """A line of progress that names `work` at first, and then each step that the simulator reports."""
    start = time.monotonic()
    with ExitStack() as line:
        line.enter_context(progress(work, start))

        def report(stage: "Stage", done: int, total: int) -> None:
            line.close()
            step = work if done == total else f"{_STAGES[stage]} {done + 1} of {total}"
            line.enter_context(progress(step, start))

        yield report


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.simulate import simulate_with
    from tidlcheck.frames.preprocessing import preprocessing_from
    from tidlcheck.render.simulate import render_simulation, render_simulation_json

    settings = settings_from(args)
    how = preprocessing_from(vars(args))
    destination = Destination(args.format, args.output, [args.model, *settings.sources], _FORMATS, force=args.force)
    if destination.path is not None:
        from tidlcheck.frames.files import files_behind

        destination.protect(files_behind([*args.calibration, *(args.data or ())]))
        destination.protect_external_data([args.model])
    name_settings_file(settings)
    shapes = input_shapes_from(args)
    try:
        with staged_progress(f"simulating {args.model}") as report:
            result = simulate_with(args.model, settings, args.calibration, args.data, how, args.min_snr, shapes, report)
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    destination.deliver(
        render_simulation(result, args.verbose),
        json=lambda: render_simulation_json(result),
        html=lambda: tidlcheck.html_simulation(result),
    )
    return PASSED if result.passes() else FINDINGS
