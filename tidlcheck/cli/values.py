"""Values that several commands take: input shapes and lists of numbers."""

import argparse
import re

from tidlcheck.errors import SettingsError


def add_input_shape_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input-shape",
        action="append",
        default=[],
        type=_input_shape,
        metavar="NAME=1,3,224,224",
        help="the sizes of an input that has open dims; repeat for each input (an open batch alone becomes 1)",
    )


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.strip("[]() ").replace("x", ",").split(",")
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,3,224,224")
    return name, tuple(map(int, parts))


def input_shapes_from(args: argparse.Namespace) -> dict[str, tuple[int, ...]]:
    shapes = dict(args.input_shape)
    if len(shapes) < len(set(args.input_shape)):
        raise SettingsError("--input-shape gives two shapes for one input")
    return shapes


def numbers(text: str) -> tuple[float, ...]:
    try:
        fractions = (part.partition("/") for part in re.findall(r"[^\s,\[\]()]+", text))
        if found := tuple(float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions):
            return found
    except (ValueError, ZeroDivisionError):
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, such as 1/255 or 123.7,116.3,103.5")
