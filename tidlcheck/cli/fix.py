"""`tidlcheck fix`"""

import argparse
from pathlib import Path

from tidlcheck.cli.common import FINDINGS, PASSED, add_fail_on_argument, add_target_arguments, settings_from
from tidlcheck.errors import ModelError, SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, or a frozen TensorFlow graph; it is never changed")
    add("-o", "--output", metavar="OUT", help="the file to write")
    add("--dry-run", action="store_true", help="do everything but write the file")
    add(
        "--input-shape",
        action="append",
        default=[],
        type=input_shape,
        metavar="NAME=1,3,224,224",
        help="the sizes of an input that has open dims; repeat for each input (an open batch alone becomes 1)",
    )
    add("--unsafe", action="store_true", help="allow approximations and changed input or output types")
    add("--prelu-to-relu", action="store_true", help="replace PRelu by Relu; the network then needs retraining")
    add("--simplify", action="store_true", help="run onnx-simplifier first")
    add(
        "--cut-postprocessing",
        action="store_true",
        help="end the model at its heads; the rest goes to OUT's .tail.onnx",
    )
    add("--select", action="append", default=[], metavar="NAME,...", help="use only these steps and rewrites")
    add("--skip", action="append", default=[], metavar="NAME,...", help="leave out these steps and rewrites")
    add("--data", metavar="FILE", help="verify on the inputs in this .npy or .npz file, not on seeded ones")
    add("--require-verified", action="store_true", help="exit 1 if the result could not be run against the original")
    add("--format", choices=("text", "json"), default="text", help="the form of the report (default: text)")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.strip("[]() ").replace("x", ",").split(",")
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,3,224,224")
    return name, tuple(map(int, parts))


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.fix import fix_with
    from tidlcheck.fixes.choice import Choice
    from tidlcheck.formats.output import refuse_to_overwrite
    from tidlcheck.render.fix import render_fix, render_fix_json

    written = None if args.dry_run else args.output
    if not args.dry_run and not written:
        raise SettingsError("name the file to write with -o OUT, or use --dry-run")
    shapes = dict(args.input_shape)
    if len(shapes) < len(set(args.input_shape)):
        raise SettingsError("--input-shape gives two shapes for one input")
    settings = settings_from(args)
    choice = Choice(args.select, args.skip, args.unsafe, args.prelu_to_relu, args.simplify, args.cut_postprocessing)
    if written:
        refuse_to_overwrite(Path(written), [args.model])  # Saving checks again; this spares the wait.
    try:
        result = fix_with(args.model, settings, choice, shapes, args.data, name=written or args.model)
    except ModelError as error:
        raise ModelError(f"{args.model}: {error}") from error
    if written:
        result.save(written)
    print((render_fix_json if args.format == "json" else render_fix)(result, written))
    passes = all(report.passes(settings.fail_on) for report in result.reports)
    return PASSED if passes and (result.verified or not args.require_verified) else FINDINGS
