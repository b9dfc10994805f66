"""`tidlcheck targets`"""

import argparse

from tidlcheck.cli.common import PASSED
from tidlcheck.cli.terminal import emit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.manual.targets import known_targets
    from tidlcheck.render.json import SCHEMA, dumps
    from tidlcheck.render.releases import render_targets

    targets = known_targets()
    is_json = args.format == "json"
    emit(
        dumps({"schema": SCHEMA, "devices": targets.devices, "releases": targets.releases})
        if is_json
        else render_targets(targets)
    )
    return PASSED
