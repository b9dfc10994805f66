"""Values that several commands take: input shapes, lists of numbers, and the pre-processing of frames."""

import argparse
import re
from typing import Any

from tidlcheck.errors import SettingsError

FRAME_SOURCES = "images, .npy, .npz or bare .bin files, or a folder or text list of them; may be repeated"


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


def add_preprocessing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("pre-processing of frames").add_argument
    add("--mean", type=numbers, metavar="M,...", help="the model gets (frame - mean) x scale; one, or one a channel")
    add("--scale", type=numbers, metavar="S,...", help="such as 1/255, or 1 for a model that takes 0 to 255")
    add("--std", type=numbers, metavar="D,...", help="divide by this, in place of --scale")
    add("--bgr", action="store_true", help="feed images with blue first; --mean and --scale are then in that order")
    add("--resize", type=str.lower, choices=("stretch", "crop", "letterbox"), help="of images (default: stretch)")
    add("--allow-nan", action="store_true", help="take frames that hold NaN, and calibrate on infinities")


def preprocessing_keywords(args: argparse.Namespace) -> dict[str, Any]:
    from tidlcheck.frames.preprocessing import KEYWORDS

    return {name: getattr(args, name) for name in KEYWORDS}
