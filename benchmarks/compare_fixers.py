"""How many models end accelerated after `fix`, onnx-simplifier or onnxslim: `compare_fixers.py FOLDER`.

The verdicts are those of `lint`. Open input dims are pinned as `input_shapes` in the folder's verdicts.jsonl says, if
there is one. onnxslim must be installed beside tidlcheck.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from networks import models_in
from tabulate import tabulate

import tidlcheck

FLOWS = ("osrt", "standalone")
SECONDS = 300


def commands(model: Path, out: Path, shapes: dict[str, list[int]], flow: str) -> dict[str, list[str]]:
    sizes = {name: ",".join(map(str, shape)) for name, shape in shapes.items()}
    pins = [f"{name}:{size}" for name, size in sizes.items()]
    flags = [f"--input-shape={name}={size}" for name, size in sizes.items()]
    return {
        "onnx-simplifier": ["onnxsim", str(model), str(out), *(["--overwrite-input-shape", *pins] if pins else [])],
        "onnxslim": ["onnxslim", str(model), str(out), *(["--input-shapes", *pins] if pins else [])],
        "tidlcheck fix": ["tidlcheck", "fix", str(model), "-o", str(out), "--isolated", "--flow", flow, *flags],
    }


def is_whole(model: Path, flow: str) -> bool:
    report = tidlcheck.lint(model, flow=flow, config=False)
    return (report.verdict, report.subgraphs) == ("accelerated", 1)


def main(folder: Path, tools: list[str]) -> None:
    models = models_in(folder)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    whole: Counter[tuple[str, str]] = Counter()
    for model, shapes in models.items():
        whole.update(("as exported", flow) for flow in FLOWS if is_whole(model, flow))
        for tool in tools:
            with tempfile.TemporaryDirectory() as scratch:
                out = Path(scratch, "out.onnx")
                for flow in FLOWS:
                    # Only `fix` knows about flows.
                    if flow == FLOWS[0] or tool == "tidlcheck fix":
                        out.unlink(missing_ok=True)
                        command = commands(model, out, shapes, flow)[tool]
                        subprocess.run(command, capture_output=True, timeout=SECONDS, env={**os.environ, "PATH": path})
                    whole[tool, flow] += is_whole(out, flow)
    rows = [[tool, *(whole[tool, flow] for flow in FLOWS)] for tool in ("as exported", *tools)]
    print(tabulate(rows, [f"Of {len(models)}, accelerated in one subgraph", *FLOWS], "github"))


if __name__ == "__main__":
    everything = list(commands(Path(), Path(), {}, ""))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tools", nargs="+", choices=everything, default=everything)
    arguments = parser.parse_args()
    main(arguments.folder, arguments.tools)
