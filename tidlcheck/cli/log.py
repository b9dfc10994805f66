"""`tidlcheck log`"""

import argparse
import sys

from tidlcheck.cli.common import FINDINGS, PASSED, add_fail_on_argument, add_target_arguments, note, settings_from
from tidlcheck.cli.terminal import emit
from tidlcheck.errors import SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", default="-", metavar="FILE", help="the importer's output (default: standard input)")
    add("--model", metavar="MODEL", help="the model that was imported, to name the layers that the log does not")
    add("--format", choices=("text", "json"), default="text", help="default: text")
    add("-v", "--verbose", action="store_true", help="list every finding")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def _standard_input() -> bytes:
    if sys.stdin is None:
        raise SettingsError("the standard input is closed; name the log's file")
    if sys.stdin.isatty():
        note("reading the log from the terminal: paste it and press Ctrl-D, or name its file")
    return sys.stdin.buffer.read()


def run(args: argparse.Namespace) -> int:
    from tidlcheck.compilation.log import as_text, report_on_log
    from tidlcheck.formats.sources import read_named
    from tidlcheck.render.json import render_reports
    from tidlcheck.render.text import render_report
    from tidlcheck.toolchain.files import read_bytes

    settings = settings_from(args)
    if args.file == "-":
        name, data = "<stdin>", _standard_input()
    else:
        name, data = args.file, read_bytes(args.file)
    is_release_given = "release" in settings.given
    report = report_on_log(as_text(data), settings, read_named(args.model), name, is_release_given=is_release_given)
    emit(render_reports([report]) if args.format == "json" else render_report(report, args.verbose))
    return PASSED if report.passes(settings.fail_on) else FINDINGS
