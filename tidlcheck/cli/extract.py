"""`tidlcheck extract`"""

import argparse
from pathlib import Path
from typing import Any

from tidlcheck.cli.common import PASSED
from tidlcheck.cli.terminal import emit
from tidlcheck.cli.values import add_input_shape_argument, input_shapes_from
from tidlcheck.errors import SettingsError


def add_part_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, or a frozen TensorFlow graph; it is never changed")
    add("-o", "--output", metavar="OUT", help="the file to write (default: NAME.part.onnx or its like, here)")
    add("--format", choices=("text", "json"), default="text", help="the form of the report (default: text)")
    add_input_shape_argument(parser)


def output_from(args: argparse.Namespace, *, may_exist: bool = False) -> str:
    """A file that the user did not name is not overwritten."""
    model = Path(args.model).absolute()
    output = str(args.output or f"{model.stem}.part{model.suffix or '.pb' * model.is_dir()}")
    if not args.output and not may_exist and Path(output).exists():
        raise SettingsError(f"{output} exists; name the file to write with -o")
    return output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_part_arguments(parser)
    add = parser.add_argument
    many: dict[str, Any] = {"default": [], "metavar": "TENSOR"}
    add("--from", dest="start", action="append", help="a tensor or node; may be repeated (default: the inputs)", **many)
    add("--to", dest="end", action="append", help="likewise (default: the outputs)", **many)
    add("--random-weights", action="store_true", help="draw new weights of about the same size")
    add("--scrub", action="store_true", help="replace all names, and drop all metadata")
    add("--seed", type=int, default=0, help="for the weights (default: 0)")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.extract import extract
    from tidlcheck.render.parts import render_part, render_part_json

    output = output_from(args)
    disguise = {"random_weights": args.random_weights, "scrub": args.scrub, "seed": args.seed}
    part = extract(args.model, args.start, args.end, input_shapes=input_shapes_from(args), **disguise)
    part.save(output)
    if args.format == "json":
        emit(render_part_json(part, output))
    else:
        emit(render_part(part, output, has_random_weights=args.random_weights))
    return PASSED
