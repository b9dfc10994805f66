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
        "models", nargs="*", metavar="MODEL", help="an ONNX or TFLite file, a frozen graph or a SavedModel"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every finding and every cut")
    parser.add_argument("--import-config", metavar="FILE", help="check this config, and judge its model under it")
    parser.add_argument("--meta-arch", metavar="FILE", help="check this prototxt, and judge the backbone alone")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.lint import lint_with
    from tidlcheck.findings import Report
    from tidlcheck.render.json import render_reports
    from tidlcheck.render.text import render_report

    settings = settings_from(args)
    reports: list[Report] = []
    for model in args.models or [None]:
        report = lint_with(model, settings, import_config=args.import_config, meta_arch=args.meta_arch)
        if report.verdict == "unreadable":
            complain(render_report(report))
        elif args.format == "text":
            print("\n" * bool(reports) + render_report(report, args.verbose), flush=True)
        reports.append(report)
    if args.format == "json":
        print(render_reports(reports))
    if any(report.verdict == "unreadable" for report in reports):
        return COULD_NOT_RUN
    return PASSED if all(report.passes(settings.fail_on) for report in reports) else FINDINGS
