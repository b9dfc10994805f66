"""`tidlcheck explain`"""

import argparse

from tidlcheck.cli.common import PASSED, add_target_arguments, settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("topic", metavar="CODE|OPERATOR", help="such as W604, pad-merge, Conv or tflite:ADD")
    add_target_arguments(parser, options=False)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.api.explain import explain
    from tidlcheck.render.pages import render_page

    print(render_page(explain(args.topic, settings_from(args).profiles[-1])))
    return PASSED
