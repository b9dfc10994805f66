"""`tidlcheck doctor`"""

import argparse

from tidlcheck.cli.common import (
    FINDINGS,
    PASSED,
    add_fail_on_argument,
    add_target_arguments,
    name_settings_file,
    settings_from,
)
from tidlcheck.cli.terminal import emit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tools", metavar="DIR", help="TI's tools folder (default: TIDL_TOOLS_PATH)")
    add("--artifacts", metavar="DIR", help="check these artefacts; the machine is then checked only with --tools")
    add("--model", metavar="MODEL", help="the model of the artefacts, to compare their placement with the prediction")
    add("--format", choices=("text", "json"), default="text", help="default: text")
    add_fail_on_argument(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.compilation.doctor import diagnose
    from tidlcheck.render.toolchain import render_diagnosis, render_json

    settings = settings_from(args)
    name_settings_file(settings)
    diagnosis = diagnose(args.tools, args.artifacts, args.model, settings)
    emit(render_json(diagnosis) if args.format == "json" else render_diagnosis(diagnosis))
    return PASSED if diagnosis.passes(settings.fail_on) else FINDINGS
