"""Running a TFLite graph with LiteRT."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tidlcheck.analysis.tflite.shapes import infer_shapes
from tidlcheck.formats.tflite.write import to_bytes
from tidlcheck.graph import Array, Graph
from tidlcheck.runtimes.errors import LOOP_SECONDS, CannotRun, timed_out
from tidlcheck.runtimes.interruptible import call_interruptibly

_INSTALL = "pip install ai-edge-litert, in another environment than TI's, since it upgrades NumPy"


class Session:
    """On LiteRT's own kernels. Its default delegate logs to the terminal, and would fuse both sides alike."""

    def __init__(self, graph: Graph) -> None:
        runtime = _import_runtime()
        self._graph = graph
        self._has_loop = any(node.op == "WHILE" for node in graph.nodes)
        model = to_bytes(graph, infer_shapes(graph).types)
        kernels = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            self._interpreter = runtime.Interpreter(model_content=model, experimental_op_resolver_type=kernels)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            remedy = "compare the two models in a runtime that has all their operators"
            raise CannotRun(f"LiteRT cannot load it: {_gist(error)}", remedy) from error

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        interpreter = self._interpreter
        try:
            interpreter.reset_all_variables()
            for name, place in zip(self._graph.inputs, interpreter.get_input_details(), strict=True):
                interpreter.set_tensor(place["index"], np.asarray(feeds[name], place["dtype"], order="C"))
            if self._has_loop:
                # LiteRT has no way to stop a run from Python.
                call_interruptibly(interpreter.invoke, None, LOOP_SECONDS)
            else:
                interpreter.invoke()
            results = [interpreter.get_tensor(place["index"]) for place in interpreter.get_output_details()]
        except TimeoutError:
            raise timed_out() from None
        except (ValueError, RuntimeError) as error:
            raise CannotRun(
                f"LiteRT cannot run it: {_gist(error)}", "give inputs that suit the model with --data"
            ) from error
        return dict(zip(self._graph.outputs, map(np.asarray, results), strict=True))


def _import_runtime() -> Any:
    try:
        from ai_edge_litert import interpreter
    except Exception as error:  # A build for another NumPy fails with more than ImportError.
        state = "not installed" if isinstance(error, ModuleNotFoundError) else f"broken: {_gist(error)}"
        raise CannotRun(f"LiteRT is {state}", _INSTALL) from error
    return interpreter


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:240]
