"""`tidlcheck lint`"""

import argparse

from tidlcheck.cli.common import add_fail_on_argument, add_target_arguments, settings_from
from tidlcheck.cli.lint_output import LintOutput, add_output_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="an ONNX or TFLite file, a frozen graph or a SavedModel; or a folder or glob of them",
    )
    add_fail_on_argument(parser)
    add_output_arguments(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.lint import reports_on
    from tidlcheck.formats.search import find_models

    settings = settings_from(args)
    models = find_models(args.models)
    output = LintOutput(args, settings, models)
    for model in models:
        with output.progress(model):
            reports = reports_on(model, settings)
        output.add(reports)
    return output.finish()
