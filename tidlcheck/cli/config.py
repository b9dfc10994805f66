"""`tidlcheck config`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tidlcheck.cli.common import (
    FINDINGS,
    PASSED,
    add_fail_on_argument,
    add_force_argument,
    add_target_arguments,
    settings_from,
)
from tidlcheck.cli.values import (
    FRAME_SOURCES,
    add_input_shape_argument,
    add_preprocessing_arguments,
    input_shapes_from,
    numbers,
    preprocessing_keywords,
)
from tidlcheck.errors import ModelError

if TYPE_CHECKING:
    from tidlcheck.toolchain.config.plan import Request

_REQUEST = (
    *("calibration", "as_float", "tools"),
    *("detector", "anchors", "score_threshold", "iou_threshold", "max_detections", "background"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add_force_argument(parser)
    add_request_arguments(parser)


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, or a frozen TensorFlow graph; it is never changed")
    add("--tools", metavar="DIR", help="TI's tools folder (default: TIDL_TOOLS_PATH)")
    add_input_shape_argument(parser)
    add(
        "--float", dest="as_float", action="store_true", help="import in 32-bit float, which shows no quantisation loss"
    )
    add("--format", choices=("text", "json"), default="text", help="default: text")
    add("-v", "--verbose", action="store_true", help="list every finding")
    add("--calibration", action="append", metavar="PATH", help=FRAME_SOURCES)
    add_preprocessing_arguments(parser)
    add = parser.add_argument_group("detectors").add_argument
    families = ("yolov3", "yolov5", "yolov7", "yolox", "yolov8", "ssd", "retinanet", "none")
    add("--detector", type=str.lower, choices=families, help="how to decode raw heads; none writes no prototxt")
    add("--anchors", type=_anchors, metavar="'W,H W,H; ...'", help="in pixels, for each level from the largest")
    add("--score-threshold", type=float, metavar="X", help="default: the graph's, or 0.3")
    add("--iou-threshold", type=float, metavar="X", help="default: the graph's, or 0.45")
    add("--max-detections", type=int, metavar="N", help="default: the graph's, or 200")
    add("--background", type=int, metavar="CLASS", help="default: the graph's; else 0 after a softmax, and -1 for none")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def _anchors(text: str) -> list[list[tuple[float, float]]]:
    levels = [numbers(level) for level in text.split(";") if level.strip()]
    if any(len(level) % 2 for level in levels):
        raise argparse.ArgumentTypeError(f"{text!r} does not give a width and a height for each anchor")
    return [list(zip(level[::2], level[1::2], strict=True)) for level in levels]


def request_from(args: argparse.Namespace) -> "Request":
    from tidlcheck.api.config import take_request

    keywords = {name: getattr(args, name) for name in _REQUEST} | preprocessing_keywords(args)
    return take_request(input_shapes_from(args), keywords)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.config import config_with
    from tidlcheck.render.toolchain import render_config, render_json

    settings = settings_from(args)
    try:
        result = config_with(args.model, Path(args.output), settings, request_from(args), args.force)
    except ModelError as error:
        raise ModelError(f"{args.model}: {error}") from error
    print(render_json(result) if args.format == "json" else render_config(result, args.verbose))
    return PASSED if result.report.passes(settings.fail_on) else FINDINGS
