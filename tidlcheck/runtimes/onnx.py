"""Running an ONNX graph with whichever build of ONNX Runtime is installed."""

import os
import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tidlcheck.formats.onnx.save import needs_external_data, save
from tidlcheck.formats.onnx.write import serialized_in_parts
from tidlcheck.graph import UNKNOWN, Array, Graph
from tidlcheck.runtimes.errors import LOOP_SECONDS, CannotRun, timed_out
from tidlcheck.runtimes.interruptible import call_interruptibly

_MAX_THREADS = 4
_NEWER_RUNTIME = (
    "run tidlcheck where a current onnxruntime is installed: in an environment of its own, "
    "since installing one overwrites TI's build"
)


def _has_loop(graph: Graph) -> bool:
    """Anywhere, in branches and local functions too."""
    if any(node.op == "Loop" for node in graph.nodes):
        return True
    pending = [node.native for node in graph.nodes if node.op in ("If", "Scan") and node.native is not None]
    pending += [node for function in graph.functions.values() for node in function.node]
    while pending:
        node = pending.pop()
        if node.op_type == "Loop":
            return True
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
    return False


class Session:
    """On the CPU, and unless asked without the optimiser, which would rewrite both sides into the same graph."""

    def __init__(self, graph: Graph, optimize: bool = False, is_brief: bool = False) -> None:
        """A brief graph, such as one node, runs on the caller's thread, as more threads cost more than they save."""
        self._is_brief = is_brief
        runtime = _import_runtime()
        self._runtime = runtime
        self._version = runtime.__version__
        self._seconds = LOOP_SECONDS if _has_loop(graph) else None
        _refuse_fatal_nodes(graph, self._version)
        self._outputs = list(dict.fromkeys(graph.outputs))
        self._dtypes = {name: graph.stored[name].dtype for name in graph.inputs}
        options = runtime.SessionOptions()
        if not optimize:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # Left to itself, it pins threads to cores and prints errors where a container forbids that.
        options.intra_op_num_threads = 1 if is_brief else min(os.cpu_count() or 1, _MAX_THREADS)
        options.enable_cpu_mem_arena = not is_brief
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_mem_pattern = False
        source = self._stage(graph)
        try:
            # With its fallback on, it prints the error and tries again.
            self._session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:  # Its errors share no base class.
            raise CannotRun(f"ONNX Runtime {self._version} cannot load it: {_gist(error)}", _NEWER_RUNTIME) from error
        self._session.disable_fallback()

    def _stage(self, graph: Graph) -> bytes | str:
        if not needs_external_data(graph):
            return serialized_in_parts(graph)
        self._folder = tempfile.TemporaryDirectory(prefix="tidlcheck-")
        path = Path(self._folder.name) / "model.onnx"
        save(graph, path)
        return str(path)

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Feeds are cast to the inputs' types."""
        given = {name: np.asarray(feeds[name], dtype, order="C") for name, dtype in self._dtypes.items()}
        options = self._runtime.RunOptions()

        def stop() -> None:
            options.terminate = True

        call = partial(self._session.run, self._outputs, given, options)
        try:
            # A loop must stay interruptible, however few nodes the graph has.
            if self._is_brief and self._seconds is None:
                results = call()
            else:
                results = call_interruptibly(call, stop, self._seconds)
        except TimeoutError:
            raise timed_out() from None
        except Exception as error:
            reason = f"ONNX Runtime {self._version} cannot run it: {_gist(error)}"
            raise CannotRun(reason, "give inputs that suit the model with --data") from error
        return dict(zip(self._outputs, map(_as_array, results), strict=True))


def _import_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except Exception as error:  # A build for another NumPy fails with more than ImportError.
        state = "not installed" if isinstance(error, ModuleNotFoundError) else f"broken: {_gist(error)}"
        raise CannotRun(f"ONNX Runtime is {state}", "pip install onnxruntime, outside TI's environment") from error
    return onnxruntime


def _refuse_fatal_nodes(graph: Graph, version: str) -> None:
    """Old releases of ONNX Runtime end the process on these. The near successors of 1.15 are not risked."""
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if release >= (1, 20):
        return
    ends = (graph.stored.get(name, UNKNOWN) for name in (*graph.inputs, *graph.outputs))
    if release < (1, 15) and any(tensor_type.dtype == "float16" for tensor_type in ends):
        raise CannotRun(f"ONNX Runtime {version} may crash on float16 inputs and outputs", _NEWER_RUNTIME)
    for node in graph.nodes:
        if node.op == "Resize" and min(node.attrs.get("axes") or (0,)) < 0:
            raise CannotRun(f"ONNX Runtime {version} may crash on the negative axes of {node.label!r}", _NEWER_RUNTIME)


def _as_array(value: Any) -> Array:
    """Sequences and maps are flattened."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)])
    if isinstance(value, list):
        return np.concatenate([_as_array(item).ravel() for item in value] or [np.empty(0)])
    return np.empty(0) if value is None else np.asarray(value)


def _gist(error: Exception) -> str:
    """Without the codes and C++ signatures that the runtime puts around it."""
    message = " ".join(str(error).split()).rpartition(" : ")[2]
    if too_new := re.search(r"Opset (\d+) is under development", message):
        return f"opset {too_new[1]} is too new for it"
    return message[:240]
