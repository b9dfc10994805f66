"""`tidlcheck lint`"""

import argparse

from tidlcheck.cli.common import (
    COULD_NOT_RUN,
    FINDINGS,
    PASSED,
    add_fail_on_argument,
    add_target_arguments,
    complain,
    settings_from,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="an ONNX or TFLite file, a frozen graph or a SavedModel"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every finding and every cut")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.lint import reports_on
    from tidlcheck.findings import Report
    from tidlcheck.render.json import render_reports
    from tidlcheck.render.releases import render_model
    from tidlcheck.render.text import render_report

    settings = settings_from(args)
    reports: list[Report] = []
    for model in args.models:
        found = reports_on(model, settings)
        if found[0].verdict == "unreadable":
            complain(render_report(found[0]))
        elif args.format == "text":
            print("\n" * bool(reports) + render_model(found, args.verbose), flush=True)
        reports += found
    if args.format == "json":
        print(render_reports(reports))
    if any(report.verdict == "unreadable" for report in reports):
        return COULD_NOT_RUN
    return PASSED if all(report.passes(settings.fail_on) for report in reports) else FINDINGS
