"""Values that several commands take: input shapes, and the pre-processing of frames."""

import argparse
from typing import Any

from tidlcheck.cli.flags import add_flags
from tidlcheck.errors import SettingsError
from tidlcheck.keywords import PreprocessingKeywords, pick

FRAME_SOURCES = "images, .npy, .npz or bare .bin files, or a folder or text list of them; may be repeated"


def add_input_shape_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input-shape",
        action="append",
        default=[],
        type=_input_shape,
        metavar="NAME=1,3,224,224",
        help="the sizes of an input that has a dynamic shape; repeat for each input (a dynamic batch alone becomes 1)",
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


def add_preprocessing_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument_group("pre-processing of frames"), PreprocessingKeywords)


def preprocessing_keywords(args: argparse.Namespace) -> dict[str, Any]:
    return pick(PreprocessingKeywords, vars(args))
