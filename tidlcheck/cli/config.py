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
from tidlcheck.cli.flags import add_flags
from tidlcheck.cli.suffixes import require_folder_name
from tidlcheck.cli.values import (
    FRAME_SOURCES,
    add_input_shape_argument,
    add_preprocessing_arguments,
    input_shapes_from,
)
from tidlcheck.errors import ModelError
from tidlcheck.keywords import BoardKeywords, DetectorKeywords

if TYPE_CHECKING:
    from tidlcheck.toolchain.config.plan import CompileOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add_force_argument(parser)
    add_compile_arguments(parser)


def add_compile_arguments(parser: argparse.ArgumentParser) -> None:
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
    add_flags(parser, BoardKeywords)
    add_preprocessing_arguments(parser)
    add_flags(parser.add_argument_group("detectors"), DetectorKeywords)
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def compile_options_from(args: argparse.Namespace) -> "CompileOptions":
    from tidlcheck.compilation.job import make_compile_options

    return make_compile_options(input_shapes_from(args), args.calibration, args.as_float, args.tools, vars(args))


def run(args: argparse.Namespace) -> int:
    from tidlcheck.compilation.job import write_job
    from tidlcheck.render.toolchain import render_config, render_json

    require_folder_name(args.output)
    settings = settings_from(args)
    try:
        result = write_job(args.model, Path(args.output), settings, compile_options_from(args), args.force)
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    print(render_json(result) if args.format == "json" else render_config(result, args.verbose))
    return PASSED if result.report.passes(settings.fail_on) else FINDINGS
