"""`tidlcheck lint`"""

import argparse
from pathlib import Path

from tidlcheck.cli.common import PASSED, add_fail_on_argument, add_target_arguments, note, settings_from
from tidlcheck.cli.lint_output import LintOutput, add_output_arguments

_NAMED_SKIPS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="an ONNX or TFLite file, a frozen graph or a SavedModel; or a folder or glob of them",
    )
    parser.add_argument("--import-config", metavar="FILE", help="check this config, and judge its model under it")
    parser.add_argument("--meta-arch", metavar="FILE", help="check this prototxt, and judge the backbone alone")
    parser.add_argument("--skip-non-models", action="store_true", help="pass over .pb files that hold no model")
    add_fail_on_argument(parser)
    add_output_arguments(parser)
    add_target_arguments(parser)


def _models(places: list[str], skips_non_models: bool) -> list[str]:
    """Says what the search passed over, in one line for each reason."""
    from tidlcheck.formats.search import find_models
    from tidlcheck.formats.sniff import is_other_protobuf

    skipped: dict[str, list[str]] = {}
    models = find_models(places, lambda path, reason: skipped.setdefault(reason, []).append(path))
    if skips_non_models and (others := [model for model in models if is_other_protobuf(Path(model))]):
        skipped["it holds no model"] = others
        models = [model for model in models if model not in others]
    for reason, paths in skipped.items():
        names = ", ".join(paths[:_NAMED_SKIPS])
        if len(paths) > _NAMED_SKIPS:
            names += f" and {len(paths) - _NAMED_SKIPS} more"
        note(f"skipped, as {reason}: {names}")
    return models


def run(args: argparse.Namespace) -> int:
    from tidlcheck.linting.run import reports_on

    settings = settings_from(args)
    models = _models(args.models, args.skip_non_models)
    if args.models and not models:
        return PASSED
    output = LintOutput(args, settings, models)
    # An import config may name the model.
    named: list[str | None] = [*models] or [None]
    for model in named:
        with output.progress(model or args.import_config):
            reports = reports_on(model, settings, import_config=args.import_config, meta_arch=args.meta_arch)
        output.add(reports)
    return output.finish()
