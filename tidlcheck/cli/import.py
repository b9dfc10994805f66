"""`tidlcheck import`"""

import argparse
from pathlib import Path

from tidlcheck.cli.common import FINDINGS, PASSED, add_require_verified_argument, settings_from
from tidlcheck.cli.config import add_compile_arguments, compile_options_from
from tidlcheck.cli.terminal import emit, tell
from tidlcheck.errors import ModelError, plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="the folder to write (default: the model's name with _tidl, here)")
    add("--no-fix", dest="fix", action="store_false", help="import the model as it is")
    add(
        "--force",
        action="store_true",
        help="import even a model that would fail or be wrong, and replace files that tidlcheck did not write",
    )
    add_require_verified_argument(parser)
    add("--timeout", type=float, default=3600, metavar="SECONDS", help="default: 3600")
    add("-q", "--quiet", action="store_true", help="do not show the importer's output as it comes")
    add_compile_arguments(parser)


def _show(line: str) -> None:
    from tidlcheck.toolchain.logs.events import without_colours

    if text := without_colours(line).rpartition("\r")[2].rstrip():
        tell(f"  | {plain(text.expandtabs())}")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.compilation.run_import import import_model
    from tidlcheck.render.toolchain import render_import, render_json

    settings, folder = settings_from(args), Path(args.output or f"{Path(args.model).stem}_tidl")
    progress = None if args.quiet else _show
    try:
        result = import_model(
            args.model, folder, settings, compile_options_from(args), args.fix, args.force, args.timeout, progress
        )
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    emit(render_json(result) if args.format == "json" else render_import(result, args.verbose))
    return PASSED if result.report.passes(settings.fail_on) else FINDINGS
