"""`tidlcheck profile`"""

import argparse

import tidlcheck
from tidlcheck.cli.common import PASSED, add_force_argument, add_target_arguments, name_settings_file, settings_from
from tidlcheck.cli.output import Destination
from tidlcheck.cli.terminal import progress
from tidlcheck.errors import ModelError

_FORMATS = ("text", "csv", "json", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX or TFLite file, a frozen graph or a SavedModel; it is not run")
    add("--format", choices=_FORMATS, help="default: by the suffix of -o, or text")
    add("-o", "--output", metavar="FILE", help="write the profile to this file, and print only its text")
    add("-v", "--verbose", action="store_true", help="list every layer and cut, not only the costliest")
    add_force_argument(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tidlcheck.estimate.profiling import profile_model
    from tidlcheck.render.costs import render_costs, render_costs_csv, render_costs_json

    settings = settings_from(args)
    destination = Destination(args.format, args.output, (args.model, *settings.sources), _FORMATS, force=args.force)
    destination.protect_external_data([args.model])
    try:
        with progress(f"profiling {args.model}"):
            costs = profile_model(args.model, settings)
    except ModelError as error:
        raise ModelError(f"{args.model}: ", *error.args) from error
    name_settings_file(settings)
    destination.deliver(
        render_costs(costs, args.verbose),
        csv=lambda: render_costs_csv(costs),
        json=lambda: render_costs_json(costs),
        html=lambda: tidlcheck.html_profile(costs),
    )
    return PASSED
