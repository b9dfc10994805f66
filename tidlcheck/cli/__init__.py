"""The command line: argument parsing only, one module per command, with heavy imports deferred."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from tidlcheck.cli.commands import COMMANDS, examples_of, overview
from tidlcheck.cli.common import COULD_NOT_RUN, complain
from tidlcheck.cli.terminal import drop_output, flush_output, tell
from tidlcheck.errors import SettingsError, TidlcheckError

_DESCRIPTION = "Lint and fix neural networks for TIDL, the importer of TI's TDA4 and AM6xA."
_EPILOG = """'tidlcheck COMMAND --help' has a command's flags and examples.
Exit status: 0 passed, 1 findings, 2 could not run."""
_INTERRUPTED = 130
_TRACEBACK_VARIABLE = "TIDLCHECK_TRACEBACK"
_LONGEST_MESSAGE = 300
_NO_MEMORY = ("bad_alloc", "Arena alloc failed", "failed to map segment", "can't start new thread")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see '{self.prog} --help')")
        sys.exit(COULD_NOT_RUN)


class _CommandHelp(argparse.RawDescriptionHelpFormatter):
    """Keeps the usage to what must be given. The optional flags would fill a screen, and are listed below it."""

    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], groups: Iterable[Any], prefix: str | None = None
    ) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        others = argparse.Action(["options"], dest="", nargs=0)
        super().add_usage(usage, [others, *needed], [], prefix)


class _Version(argparse.Action):
    def __call__(self, *_: Any) -> NoReturn:
        from importlib.metadata import version

        print("tidlcheck", version("tidlcheck"))
        sys.exit()


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tidlcheck",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"{_DESCRIPTION}\n\n{overview()}",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    # argparse cannot group commands, so its own list is hidden and the description has them.
    subparsers = parser.add_subparsers(prog="tidlcheck", metavar="COMMAND", required=True, help=argparse.SUPPRESS)
    for name, command in COMMANDS.items():
        if argv and argv[0] in COMMANDS and name != argv[0]:
            continue  # A parser that cannot be chosen would only slow the start.
        subparser = subparsers.add_parser(
            name,
            description=f"{command.summary[0].upper()}{command.summary[1:]}.",
            epilog=examples_of(command),
            formatter_class=_CommandHelp,
            allow_abbrev=False,
        )
        if name in argv:  # The others' flags would only slow the start.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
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
