"""`tidlcheck explain`"""

import argparse

from tidlcheck.cli.common import PASSED, add_target_arguments, name_settings_file, settings_from
from tidlcheck.cli.terminal import emit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("topic", metavar="CODE|OPERATOR", help="such as W604, pad-merge, Conv or tflite:ADD")
    add_target_arguments(parser, options=False)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.manual.pages import page_on
    from tidlcheck.render.pages import render_page

    settings = settings_from(args)
    page = page_on(args.topic, settings.profiles[-1])
    name_settings_file(settings)
    emit(render_page(page))
    return PASSED
