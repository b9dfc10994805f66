"""The commands, grouped by the user's task, with what `--help` says of each. A command's module has its name."""

from typing import NamedTuple


class Command(NamedTuple):
    """A command's line in the list of commands, and the examples that end its own help."""

    name: str
    summary: str
    examples: tuple[str, ...]


TASKS = {
    "check a model": (
        Command(
            "lint",
            "say what TIDL will do with a model, at which node and why",
            ("lint model.onnx", "lint models/ --device am62a -o report.html"),
        ),
        Command(
            "simulate",
            "say how accurate a model is at 8 or 16 bits, layer by layer",
            ("simulate model.onnx --calibration frames/ --data test/ --scale 1/255",),
        ),
        Command(
            "profile",
            "count each layer's work and memory, and estimate the latency",
            ("profile model.onnx", "profile model.onnx --device am68a -o layers.csv"),
        ),
    ),
    "get it onto the board": (
        Command(
            "fix",
            "rewrite a model so that it imports whole and computes the same",
            ("fix model.onnx -o fixed.onnx", "fix model.onnx -o fixed.onnx --calibration frames/ --scale 1/255"),
        ),
        Command(
            "config",
            "write the options and scripts with which TI's tools compile",
            ("config fixed.onnx -o job --calibration frames/ --scale 1/255",),
        ),
        Command(
            "import",
            "fix a model, run TI's tools, and check what they made",
            (
                "import model.onnx -o job --calibration frames/ --scale 1/255 \\\n"
                "      --tools tidl_tools --python ~/ti-venv/bin/python",
            ),
        ),
    ),
    "find out what went wrong": (
        Command(
            "log",
            "say what a log of TI's tools means: outcome, cause and cure",
            ("log import.log --model model.onnx",),
        ),
        Command(
            "doctor",
            "check that this machine can compile, or that artefacts are whole",
            ("doctor --tools tidl_tools", "doctor --artifacts job/artifacts --model fixed.onnx"),
        ),
        Command(
            "verify",
            "find where two runs of a model diverge, and say why",
            ("verify model.onnx fixed.onnx", "verify model.onnx outputs.npz --precision 8 -o report.html"),
        ),
        Command(
            "bisect",
            "shrink a model to a small part on which a command still fails",
            ("bisect model.onnx --check 'python compile_one.py {}' -o part.onnx",),
        ),
        Command(
            "extract",
            "cut a runnable part out of a model, and disguise it if asked",
            ("extract model.onnx --to TENSOR --random-weights --scrub -o part.onnx",),
        ),
    ),
    "look things up": (
        Command(
            "explain",
            "show the rule behind a finding, or the limits of an operator",
            ("explain W606", "explain Conv --release 9.2"),
        ),
        Command("targets", "list the devices and releases, and what each release takes", ("targets",)),
    ),
}

COMMANDS = {command.name: command for commands in TASKS.values() for command in commands}


def overview() -> str:
    """The list of commands, under their tasks."""
    width = max(map(len, COMMANDS))
    groups = []
    for task, commands in TASKS.items():
        lines = [f"  {command.name:{width}}  {command.summary}" for command in commands]
        groups.append("\n".join([f"{task}:", *lines]))
    return "\n\n".join(groups)


def examples_of(command: Command) -> str:
    title = "examples:" if len(command.examples) > 1 else "example:"
    return "\n".join([title, *(f"  tidlcheck {example}" for example in command.examples)])
