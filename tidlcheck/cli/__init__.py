"""The command line: argument parsing only, one module per command, with heavy imports deferred."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tidlcheck.cli.common import COULD_NOT_RUN, complain
from tidlcheck.cli.terminal import drop_output
from tidlcheck.errors import TidlcheckError

_COMMANDS = {
    "lint": "say what TIDL's importer will do with a model, at which node and why",
    "fix": "rewrite a model so that it imports whole and computes the same",
    "profile": "count the work and memory of each layer, and estimate the latency",
    "explain": "show the rule behind a finding code, or the limits of an operator",
    "targets": "list the devices and releases, and what each release takes",
    "config": "write the importer's config, or the options and a script for a runtime",
    "import": "fix a model, run TI's stand-alone importer on it, and judge by its log",
    "log": "say what an importer's log means: the outcome, its cause and the cure",
    "doctor": "check that this machine can compile, or that artefacts are whole",
    "verify": "find where two runs of a model part, and say why",
    "extract": "cut a runnable part out of a model, fit to be shared",
    "bisect": "shrink a model to a small part on which a command still fails",
}
_INTERRUPTED = 130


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
    args = _parser(argv).parse_args(argv)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except TidlcheckError as error:
        complain(str(error))
        return COULD_NOT_RUN
    except BrokenPipeError:
        drop_output()
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
