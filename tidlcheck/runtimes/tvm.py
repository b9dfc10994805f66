"""An ONNX graph, compiled for this CPU and run by Apache TVM."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tidlcheck.formats.onnx.save import needs_external_data
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import Array, Graph
from tidlcheck.runtimes.errors import CannotRun

_INSTALL = "pip install apache-tvm, in another environment than TI's, which has a TVM of its own"
_ELSEWHERE = "run it in your own TVM script, and compare the saved results"


class Session:
    def __init__(self, graph: Graph) -> None:
        if needs_external_data(graph):
            raise CannotRun("TVM is not given models above 2 GB", _ELSEWHERE)
        self._tvm = tvm = _import_runtime()
        self._graph = graph
        with self._guarded("compile"):
            module = tvm.relax.frontend.onnx.from_onnx(to_proto(graph), keep_params_in_input=False)
            module = tvm.relax.transform.DecomposeOpsForInference()(module)
            self._machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        graph = self._graph
        with self._guarded("run"):
            given = [np.asarray(feeds[name], graph.stored[name].dtype, order="C") for name in graph.inputs]
            results = self._machine["main"](*map(self._tvm.runtime.tensor, given))
            results = [results] if len(graph.outputs) == 1 else list(results)
            # A shape comes back as a tuple of numbers.
            arrays = [result.numpy() if hasattr(result, "numpy") else np.array(result) for result in results]
            return dict(zip(graph.outputs, arrays, strict=True))

    @contextlib.contextmanager
    def _guarded(self, verb: str) -> Iterator[None]:
        """Its front end prints and warns as it goes."""
        try:
            with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except Exception as error:  # Its errors share no base class.
            gist = " ".join(str(error).strip().rpartition("\n")[2].split())[:240] or type(error).__name__
            raise CannotRun(f"TVM {self._tvm.__version__} cannot {verb} it: {gist}", _ELSEWHERE) from error


def _import_runtime() -> Any:
    try:
        import tvm
        import tvm.relax.frontend.onnx
    except Exception as error:  # Releases before Relax lack the front end.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "tvm"
        raise CannotRun("TVM is " + ("not installed" if is_absent else f"unusable: {error}"), _INSTALL) from error
    return tvm
