"""`tidlcheck bisect`"""

import argparse

from tidlcheck.cli.common import FINDINGS, PASSED
from tidlcheck.cli.extract import add_part_arguments, output_from
from tidlcheck.cli.terminal import emit, tell
from tidlcheck.cli.values import input_shapes_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_part_arguments(parser)
    add = parser.add_argument
    add("--check", required=True, metavar="'COMMAND {}'", help="a shell command that fails on the model in {}")
    add(
        "--match",
        metavar="REGEX",
        help="what its output must hold to count as the same failure (default: its first complaint; '' for nothing)",
    )
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each run (default: 300)")
    add("--max-runs", type=int, metavar="N", help="stop after so many, and exit 1")
    add("--resume", action="store_true", help="go on with a search that was stopped")


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.bisect import bisect
    from tidlcheck.render.parts import render_bisection, render_bisection_json, render_step

    output = output_from(args)
    result = bisect(
        args.model,
        args.check,
        output,
        input_shapes=input_shapes_from(args),
        progress=lambda step: tell(render_step(step)),
        **{name: getattr(args, name) for name in ("match", "timeout", "max_runs", "resume", "force")},
    )
    emit((render_bisection_json if args.format == "json" else render_bisection)(result, output))
    return PASSED if result.finished else FINDINGS
