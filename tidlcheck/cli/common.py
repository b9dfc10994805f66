"""The flags and exit statuses that the commands share."""

import argparse
from typing import TYPE_CHECKING

from tidlcheck.cli.flags import add_flags
from tidlcheck.cli.terminal import tell
from tidlcheck.errors import plain
from tidlcheck.keywords import GateKeywords, ImporterKeywords, QuantizationKeywords, TargetKeywords

if TYPE_CHECKING:
    from tidlcheck.target.settings import Settings

PASSED, FINDINGS, COULD_NOT_RUN = 0, 1, 2


def complain(message: str) -> None:
    tell(f"tidlcheck: error: {plain(message)}")


def note(message: str) -> None:
    tell(f"tidlcheck: note: {plain(message)}")


def name_settings_file(settings: "Settings") -> None:
    """For a command whose own output does not name it."""
    if settings.file is not None:
        note(f"the settings come from {settings.file}")


def add_target_arguments(parser: argparse.ArgumentParser, options: bool = True) -> None:
    """The flags of the target and the settings file, and with `options` those of the importer."""
    target = parser.add_argument_group("target")
    add_flags(target, TargetKeywords, "device", "release", "flow", "bits")
    files = parser.add_argument_group("settings")
    source = files.add_mutually_exclusive_group()
    add_flags(source, TargetKeywords, "config")
    source.add_argument("--isolated", dest="config", action="store_const", const=False, help="read no settings file")
    add_flags(files, TargetKeywords, "rules")
    if options:
        add_flags(files, GateKeywords, "ignore")
        add_flags(parser.add_argument_group("the importer's options"), ImporterKeywords)
        add_flags(parser.add_argument_group("the importer's options for quantization"), QuantizationKeywords)


def add_require_verified_argument(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, GateKeywords, "require_verified")


def add_force_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace files that tidlcheck did not write, or that were edited since"
    )


def add_fail_on_argument(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, GateKeywords, "fail_on")


def settings_from(args: argparse.Namespace) -> "Settings":
    from tidlcheck.linting.settings import checked_settings

    return checked_settings(vars(args))
