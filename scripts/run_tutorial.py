"""Follow a tutorial as a newcomer would, and fail where an output is not as the page prints it.

    python scripts/run_tutorial.py docs/tutorial-classifier.md

It clones the last commit into a temporary folder, runs the README's first command there, and then the page's blocks
in one shell. A block of `sh` sets things up, and must succeed. In a block of `console`, each `$ command` must print
the lines below it, where `...` stands for any text. From the first block that names $TIDL_TOOLS_PATH on, TI's tools
are needed: without that variable, the run ends there and says so.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS_VARIABLE = "TIDL_TOOLS_PATH"
BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
FIGURE_IN_DB = re.compile(r"(-?\d+\.\d)(?= dB)")
# Another processor rounds its floats differently, and a calibration can make that visible.
DB_TOLERANCE = 0.5
END_MARK = "\x1e"


@dataclass(frozen=True)
class Step:
    """A command of the page, with the output that it shows. That is None for a command that only sets things up."""

    command: str
    shown: str | None


def steps_of(page: str) -> list[Step]:
    steps = []
    for language, text in BLOCK.findall(page):
        if language == "sh":
            steps += [Step(line, None) for line in text.splitlines()]
        else:
            _, *pieces = COMMAND.split(text)
            steps += map(Step, pieces[::2], pieces[1::2])
    return steps


def is_as_shown(output: str, shown: str) -> bool:
    pattern, figures = "", []
    for index, piece in enumerate(FIGURE_IN_DB.split(shown.strip())):
        if index % 2:
            pattern += r"(-?\d+\.\d)"
            figures.append(float(piece))
        else:
            pattern += ".*?".join(re.escape(text.strip("\n")) for text in piece.split("..."))
    match = re.fullmatch(pattern, output.strip(), re.DOTALL)
    if match is None:
        return False
    return all(abs(float(seen) - figure) <= DB_TOLERANCE for seen, figure in zip(match.groups(), figures, strict=True))


def has_passed(step: Step, output: str, status: int) -> bool:
    if step.shown is None:
        return status == 0
    # Status 1 is tidlcheck's answer to findings, which the output then shows.
    allowed = (0, 1) if step.command.startswith("tidlcheck ") else (0,)
    return status in allowed and is_as_shown(output, step.shown)


def run_in(shell: subprocess.Popen[str], command: str) -> tuple[str, int]:
    """The command's standard output and exit status. Its standard error, with any progress, goes to ours."""
    assert shell.stdin and shell.stdout
    shell.stdin.write(f"{{ {command}\n}} </dev/null; echo {END_MARK}$?\n")
    shell.stdin.flush()
    output = ""
    for line in shell.stdout:
        text, mark, status = line.partition(END_MARK)
        output += text
        if mark:
            return output, int(status)
    return output, shell.wait() or 1


def follow(steps: list[Step], folder: Path) -> int:
    """The number of outputs that are not as shown. A step of the set-up that fails ends the run."""
    failures = 0
    with subprocess.Popen(["bash"], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        for number, step in enumerate(steps):
            if TOOLS_VARIABLE in step.command and not os.environ.get(TOOLS_VARIABLE):
                print(f"{TOOLS_VARIABLE} is not set, so the last {len(steps) - number} commands were not run")
                break
            print(f"$ {step.command}", flush=True)
            output, status = run_in(shell, step.command)
            print(output, end="", flush=True)
            if not has_passed(step, output, status):
                failures += 1
                print(f"FAILED with exit status {status}. The page shows:\n{step.shown or ''}")
                if step.shown is None:
                    break
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("page", type=Path)
    parser.add_argument("--in", dest="folder", type=Path, help="a folder in which the page's set-up is already done")
    arguments = parser.parse_args()
    steps = steps_of(arguments.page.read_text("utf-8"))
    if arguments.folder:
        failures = follow([step for step in steps if step.shown is not None], arguments.folder)
    else:
        install = steps_of((ROOT / "README.md").read_text("utf-8"))[0]
        with tempfile.TemporaryDirectory() as clone:
            subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
            failures = follow([install, *steps], Path(clone))
    print(f"{failures} commands failed" if failures else "Every command that was run gave what the page shows")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
