"""onnx-simplifier, in a child process: it can crash, and can take many times a model's size in memory."""

import dataclasses
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tidlcheck.errors import ModelError
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import Declined, require
from tidlcheck.fixes.step import Rebuilt, Step
from tidlcheck.formats import read_model
from tidlcheck.formats.onnx.save import needs_external_data, save
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import Graph

SECONDS = 300
_BASE_MEMORY, _MEMORY_PER_BYTE = 2**31, 8
_CHILD = Path(__file__).with_name("simplify_child.py")


def simplifier() -> Step:
    """A step that works only on the first graph that it sees: run later, onnxsim would undo cures."""
    outcomes: dict[Graph, Rebuilt | str] = {}

    def work(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
        if not outcomes:
            try:
                outcomes[graph] = _simplified(graph, analyses)
            except (Declined, ModelError, OSError) as error:
                outcomes[graph] = str(error)
        (outcome,) = outcomes.values()
        if isinstance(outcome, str):
            raise Declined(outcome)
        return outcome if graph in outcomes else None

    return Step("simplify", "Run onnx-simplifier.", "exact", work)


def _simplified(graph: Graph, analyses: AnalysisCache) -> Rebuilt:
    require(importlib.util.find_spec("onnxsim"), "onnxsim is not installed")
    require(not needs_external_data(graph), "the model is above 2 GB")
    with tempfile.TemporaryDirectory(prefix="tidlcheck-") as folder:
        source, target = Path(folder) / "in.onnx", Path(folder) / "out.onnx"
        # With its data inline, so that onnxsim has no path to follow; and in an IR version that any onnx takes.
        save(to_proto(dataclasses.replace(analyses.with_shapes(graph), ir_version=min(graph.ir_version, 9))), source)
        _run_child(source, target)
        result = read_model(target)
    require((result.inputs, result.outputs) == (graph.inputs, graph.outputs), "onnxsim changed the inputs or outputs")
    stored = {**result.stored, **{name: graph.stored[name] for name in graph.inputs}}
    result = dataclasses.replace(result, stored=stored, ir_version=graph.ir_version, native=graph.native)
    return Rebuilt(result, detail=f"{len(graph.nodes)} nodes became {len(result.nodes)}")


def _run_child(source: Path, target: Path) -> None:
    memory = _BASE_MEMORY + _MEMORY_PER_BYTE * source.stat().st_size
    command = [sys.executable, str(_CHILD), str(source), str(target), str(memory)]
    # Old releases of onnxsim run pip when they miss a package.
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PIP_NO_INDEX": "1", "OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            command, cwd=source.parent, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise Declined(f"onnxsim did not finish in {SECONDS} seconds") from error
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    require(done.returncode == 0, f"onnxsim failed: {last_words or f'status {done.returncode}'}")
