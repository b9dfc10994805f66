"""`tidlcheck fix`"""

import argparse
from pathlib import Path

from tidlcheck.cli.common import FINDINGS, PASSED, add_fail_on_argument, add_target_arguments, settings_from
from tidlcheck.cli.shapes import add_input_shape_argument, input_shapes_from
from tidlcheck.errors import ModelError, SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, or a frozen TensorFlow graph; it is never changed")
    add("-o", "--output", metavar="OUT", help="the file to write")
    add("--dry-run", action="store_true", help="do everything but write the file")
    add_input_shape_argument(parser)
    add("--unsafe", action="store_true", help="allow approximations and changed input or output types")
    add("--prelu-to-relu", action="store_true", help="replace PRelu by Relu; the network then needs retraining")
    add("--simplify", action="store_true", help="run onnx-simplifier first")
    add("--select", action="append", default=[], metavar="NAME,...", help="use only these steps and rewrites")
    add("--skip", action="append", default=[], metavar="NAME,...", help="leave out these steps and rewrites")
    add("--data", metavar="FILE", help="verify on the inputs in this .npy or .npz file, not on seeded ones")
    add("--require-verified", action="store_true", help="exit 1 if the result could not be run against the original")
    add("--format", choices=("text", "json"), default="text", help="the form of the report (default: text)")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.fix import fix_with
    from tidlcheck.fixes.choice import Choice
    from tidlcheck.formats.output import refuse_to_overwrite
    from tidlcheck.render.fix import render_fix, render_fix_json

    written = None if args.dry_run else args.output
    if not args.dry_run and not written:
        raise SettingsError("name the file to write with -o OUT, or use --dry-run")
    shapes = input_shapes_from(args)
    settings = settings_from(args)
    choice = Choice(args.select, args.skip, args.unsafe, args.prelu_to_relu, args.simplify)
    if written:
        refuse_to_overwrite(Path(written), [args.model])  # Saving checks again; this spares the wait.
    try:
        result = fix_with(args.model, settings, choice, shapes, args.data, name=written or args.model)
    except ModelError as error:
        raise ModelError(f"{args.model}: {error}") from error
    if written:
        result.save(written)
    print((render_fix_json if args.format == "json" else render_fix)(result, written))
    passes = result.report.passes(settings.fail_on) and (result.verified or not args.require_verified)
    return PASSED if passes else FINDINGS
