"""The command line: argument parsing only, one module per command, with heavy imports deferred."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tidlcheck.cli.common import COULD_NOT_RUN, complain
from tidlcheck.cli.terminal import drop_output, flush_output, tell
from tidlcheck.errors import SettingsError, TidlcheckError

_COMMANDS = {
    "lint": "say what TIDL's importer will do with a model, at which node and why",
    "fix": "rewrite a model so that it imports whole and computes the same",
    "simulate": "say what the device will compute at 8 or 16 bits, and which layers make the loss",
    "profile": "count the work and memory of each layer, and estimate the latency",
    "explain": "show the rule behind a finding code, or the limits of an operator",
    "targets": "list the devices and releases, and what each release takes",
    "config": "write the importer's config, or the options and a script for a runtime",
    "import": "fix a model, run TI's stand-alone importer on it, and judge by its log",
    "log": "say what an importer's log means: the outcome, its cause and the cure",
    "doctor": "check that this machine can compile, or that artefacts are whole",
    "verify": "find where two runs of a model part, and say why",
    "extract": "cut a runnable part out of a model; --random-weights and --scrub disguise it",
    "bisect": "shrink a model to a small part on which a command still fails",
}
_INTERRUPTED = 130
_TRACEBACK_VARIABLE = "TIDLCHECK_TRACEBACK"
_LONGEST_MESSAGE = 300
_NO_MEMORY = ("bad_alloc", "Arena alloc failed", "failed to map segment", "can't start new thread")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see '{self.prog} --help')")
        sys.exit(COULD_NOT_RUN)


class _Version(argparse.Action):
    def __call__(self, *_: Any) -> NoReturn:
        from importlib.metadata import version

        print("tidlcheck", version("tidlcheck"))
        sys.exit()


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tidlcheck",
        description="Lint and fix neural networks for Texas Instruments' TIDL importer.",
        epilog="Exit status: 0 passed, 1 findings, 2 could not run.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if name in argv:  # The others' flags would only slow the start.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    try:
        try:
            args = _parser(argv).parse_args(argv)
            _require_working_folder()
            status: int = args.run(args)
        finally:
            flush_output()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        drop_output(sys.stdout)
        return COULD_NOT_RUN
    except Exception as error:
        if os.environ.get(_TRACEBACK_VARIABLE) and not isinstance(error, TidlcheckError):
            import traceback

            tell(traceback.format_exc().rstrip())
        complain(_described(error))
        return COULD_NOT_RUN
    return status


def _require_working_folder() -> None:
    try:
        os.getcwd()
    except OSError as error:
        raise SettingsError("the working folder has been deleted or cannot be read; change to another") from error


def _described(error: Exception) -> str:
    """What the machine or the input is to blame for is named as such. All else is our own bug."""
    if _is_lack_of_memory(error):
        return "out of memory; a model needs several times its file's size"
    if isinstance(error, TidlcheckError):
        return error.for_command_line()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    words = " ".join(str(error).split())[:_LONGEST_MESSAGE]
    hint = f"{_TRACEBACK_VARIABLE}=1 shows the traceback"
    if isinstance(error, ImportError):
        return f"a package that tidlcheck needs cannot be loaded: {words} ({hint})"
    return f"internal error, which is a bug in tidlcheck: {type(error).__name__}: {words} ({hint})"


def _is_lack_of_memory(error: BaseException) -> bool:
    """Native libraries say it in their own words, and a reader may have taken it for a damaged file."""
    cause = error.__cause__ or error
    if isinstance(error, MemoryError) or isinstance(cause, MemoryError):
        return not isinstance(error, TidlcheckError)
    return not isinstance(cause, TidlcheckError) and any(words in str(cause) for words in _NO_MEMORY)
