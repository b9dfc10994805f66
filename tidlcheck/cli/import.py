"""`tidlcheck import`"""

import argparse
from pathlib import Path

from tidlcheck.cli.common import FINDINGS, PASSED, add_require_verified_argument, settings_from
from tidlcheck.cli.config import add_compile_arguments, compile_options_from
from tidlcheck.cli.fix import share
from tidlcheck.cli.suffixes import require_folder_name
from tidlcheck.cli.terminal import emit, tell
from tidlcheck.errors import ModelError, plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="the folder to write (default: the model's name with _tidl, here)")
    add(
        "--python",
        metavar="PROGRAM",
        help="the Python that has TI's runtime (default: this one). With it or --flow osrt, the model is compiled for "
        "the runtimes; otherwise the stand-alone importer runs",
    )
    add("--no-fix", dest="fix", action="store_false", help="import the model as it is")
    add("--max-16bit", type=share, metavar="SHARE", help="as for fix (default: a third)")
    add("--min-snr", type=float, metavar="DB", help="the signal-to-noise ratio that outputs must reach (default: 20)")
    add("--no-emulate", dest="emulate", action="store_false", help="do not run the artefacts in TI's PC emulation")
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


def _show_step(step: str) -> None:
    tell(f"  {plain(step)}")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.fix import accuracy_request
    from tidlcheck.compilation.run_import import ImportOptions, import_model
    from tidlcheck.fixes.accuracy.results import DEFAULT_MAX_16BIT
    from tidlcheck.render.toolchain import render_import, render_json

    if args.output:
        require_folder_name(args.output)
    settings, folder = settings_from(args), Path(args.output or f"{Path(args.model).stem}_tidl")
    request = accuracy_request(args.calibration, args.max_16bit, args.min_snr, None)
    options = ImportOptions(
        fix=args.fix,
        force=args.force,
        timeout=args.timeout,
        python=args.python,
        emulate=args.emulate,
        max_16bit=request.max_16bit if request else DEFAULT_MAX_16BIT,
        min_snr=args.min_snr,
        progress=None if args.quiet else _show,
        on_step=None if args.quiet else _show_step,
    )
    try:
        result = import_model(args.model, folder, settings, compile_options_from(args), options)
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    emit(render_json(result) if args.format == "json" else render_import(result, args.verbose))
    return PASSED if result.report.passes(settings.fail_on) else FINDINGS
