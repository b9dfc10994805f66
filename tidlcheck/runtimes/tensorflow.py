"""A frozen graph, run by TensorFlow."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tidlcheck.analysis.tensorflow.inference import KNOWN_OPERATORS
from tidlcheck.formats.tensorflow.write import spellings, to_proto
from tidlcheck.graph import Array, Graph
from tidlcheck.runtimes.errors import CannotRun

_INSTALL = "pip install tensorflow, in another environment than TI's, since it upgrades NumPy and protobuf"
_HARMLESS = KNOWN_OPERATORS | {
    *("NoOp", "PlaceholderWithDefault", "CheckNumerics", "AddN", "BatchMatMul", "BatchMatMulV2", "Einsum"),
    *("DepthToSpace", "SpaceToDepth", "SpaceToBatchND", "BatchToSpaceND", "SplitV", "Unpack", "Tile", "Range"),
    *("GatherV2", "GatherNd", "TopKV2", "Select", "SelectV2", "Equal", "Greater", "GreaterEqual", "Less", "LessEqual"),
    *("ZerosLike", "OnesLike", "ReverseV2", "ClipByValue", "Softsign", "Sign", "Ceil", "Sin", "Cos", "Erfc"),
    *("DivNoNan", "FloorMod", "Conv3D", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"),
}
"""A graph is a program: other operators can read and write files, or call Python."""
_MAX_THREADS = 4


class Session:
    """On the CPU, with the optimisers off: they would rewrite both sides of a comparison into the same graph."""

    def __init__(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.op not in _HARMLESS:
                reason = f"it holds {node.op} node {node.label!r}, and only operators known to be harmless are run"
                raise CannotRun(reason, "compare the two models with a script of your own")
        tf = _import_runtime()
        self._version = tf.__version__
        self._dtypes = {name: graph.stored[name].dtype for name in graph.inputs}
        spelled = spellings(graph)
        self._outputs = {name: spelled.get(name, f"{name}:0") for name in graph.outputs}
        proto = to_proto(graph)
        # A function could stand in for a harmless operator's name.
        proto.ClearField("library")
        for entry in proto.node:
            entry.ClearField("device")
        threads = min(os.cpu_count() or 1, _MAX_THREADS)
        config = tf.ConfigProto(device_count={"GPU": 0}, intra_op_parallelism_threads=threads)
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        try:
            with tf.Graph().as_default() as loaded:
                tf.import_graph_def(tf.GraphDef.FromString(proto.SerializeToString()), name="")
            self._session = tf.Session(graph=loaded, config=config)
        except Exception as error:  # Its errors share no base class.
            reason = f"TensorFlow {self._version} cannot load it: {_gist(error)}"
            raise CannotRun(reason, "use the release of TensorFlow that made the file, or a newer one") from error

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        given = {f"{name}:0": np.asarray(feeds[name], dtype) for name, dtype in self._dtypes.items()}
        try:
            results = self._session.run(self._outputs, given)
        except Exception as error:
            reason = f"TensorFlow {self._version} cannot run it: {_gist(error)}"
            raise CannotRun(reason, "give inputs that suit the model with --data") from error
        return {name: np.asarray(values) for name, values in results.items()}


def _import_runtime() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It announces itself, and merges operators.
    try:
        import tensorflow
    except Exception as error:  # A build for another NumPy fails with more than ImportError.
        state = "not installed" if isinstance(error, ModuleNotFoundError) else f"broken: {_gist(error)}"
        raise CannotRun(f"TensorFlow is {state}", _INSTALL) from error
    return tensorflow.compat.v1


def _gist(error: Exception) -> str:
    """Without the Python stack that TensorFlow puts around it."""
    message = str(getattr(error, "message", error)).partition("Original stack trace")[0]
    return " ".join(message.strip().rpartition("\n\n")[2].split())[-240:]
