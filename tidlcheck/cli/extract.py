"""`tidlcheck extract`"""

import argparse
import os
from pathlib import Path
from typing import Any

from tidlcheck.cli.common import PASSED, add_force_argument
from tidlcheck.cli.suffixes import require_model_suffix
from tidlcheck.cli.terminal import emit
from tidlcheck.cli.values import add_input_shape_argument, input_shapes_from
from tidlcheck.errors import ModelError


def add_part_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, or a frozen TensorFlow graph; it is never changed")
    add("-o", "--output", metavar="OUT", help="the file to write (default: NAME.part.onnx or its like, here)")
    add("--format", choices=("text", "json"), default="text", help="the form of the report (default: text)")
    add_input_shape_argument(parser)
    add_force_argument(parser)


def output_from(args: argparse.Namespace) -> str:
    if args.output:
        require_model_suffix(args.output, args.model)
        return str(args.output)
    model = Path(args.model).absolute()
    suffix = ".pb" if os.path.isdir(model) else model.suffix
    return f"{model.stem}.part{suffix}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_part_arguments(parser)
    add = parser.add_argument
    many: dict[str, Any] = {"default": [], "metavar": "TENSOR"}
    add("--from", dest="start", action="append", help="a tensor or node; may be repeated (default: the inputs)", **many)
    add("--to", dest="end", action="append", help="likewise (default: the outputs)", **many)
    add("--random-weights", action="store_true", help="draw new weights of about the same size")
    add("--scrub", action="store_true", help="replace all names and labels, and drop all metadata")
    add("--seed", type=int, default=0, help="for the weights (default: 0)")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.extract import extract
    from tidlcheck.render.parts import render_part, render_part_json

    output = output_from(args)
    disguise = {"random_weights": args.random_weights, "scrub": args.scrub, "seed": args.seed}
    try:
        part = extract(args.model, args.start, args.end, input_shapes=input_shapes_from(args), **disguise)
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    part.save(output, force=args.force)
    if args.format == "json":
        emit(render_part_json(part, output))
    else:
        emit(render_part(part, output, has_random_weights=args.random_weights))
    return PASSED
