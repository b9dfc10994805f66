"""A TFLite part, packed afresh: the writer of `fix` keeps the whole original file as the tail of the new one."""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np

from tidlcheck.analysis.tflite.sweep import sweep
from tidlcheck.errors import ModelError
from tidlcheck.formats.tflite.read import corruption_refused
from tidlcheck.formats.tflite.write import to_bytes
from tidlcheck.graph import Graph
from tidlcheck.graph.tflite import stored_tensor

_CALLS = ("WHILE", "IF", "CALL", "CALL_ONCE", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE", "STABLEHLO_REDUCE")
_ALIGNMENT = 16


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, values: Any) -> int:
        """LiteRT warns of weights that are not aligned."""
        self.Prep(_ALIGNMENT, values.nbytes)
        return int(super().CreateNumpyVector(values))


def repacked(graph: Graph, names: Mapping[str, str] | None, seed: int | None) -> bytes:
    schema = _import_schema()
    for node in graph.nodes:
        if node.op in _CALLS:
            raise ModelError(f"{node.op} node {node.label!r} calls another subgraph; cut the part without it")
    with corruption_refused():
        old = schema.ModelT.InitFromPackedBuf(to_bytes(graph, sweep(graph).types), 0)
    main, model = old.subgraphs[0], schema.ModelT()
    model.version, model.subgraphs, model.buffers = old.version, [main], [schema.BufferT()]
    codes = list(dict.fromkeys(operator.opcodeIndex for operator in main.operators))
    model.operatorCodes = [old.operatorCodes[code] for code in codes]
    for operator in main.operators:
        operator.opcodeIndex = codes.index(operator.opcodeIndex)
    filed = {(stored.name if (stored := stored_tensor(graph, name)) else name): name for name in names or ()}
    for index, tensor in enumerate(main.tensors):
        data = old.buffers[tensor.buffer]
        tensor.buffer = len(model.buffers) if data.data is not None and len(data.data) else 0
        model.buffers += [data] * bool(tensor.buffer)
        if names is not None:
            name = filed.pop((tensor.name or b"").decode(errors="replace"), None)
            tensor.name = f"unnamed{index}" if name is None else names[name]
    if names is not None:
        main.name = "part"
    if seed is not None:
        _blur_scales(main, seed)
    builder = _Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _blur_scales(main: Any, seed: int) -> None:
    """The scale of each channel tells how large its weights were. That of the bias must follow it."""
    rng = np.random.default_rng(seed)
    done: set[int] = set()
    for operator in main.operators:
        scaled = {
            int(at): found
            for at in operator.inputs
            if at >= 0 and (found := main.tensors[at].quantization) and found.scale is not None and len(found.scale) > 1
        }
        if scaled and done.isdisjoint(scaled):
            done.update(scaled)
            old = np.array(next(iter(scaled.values())).scale, np.float64)
            factors = np.median(old) * rng.uniform(0.5, 1.5, len(old)) / np.where(old > 0, old, 1)
            for found in scaled.values():
                if len(found.scale) == len(old):
                    found.scale, found.min, found.max = (found.scale * factors).astype(np.float32), None, None


def _import_schema() -> Any:
    try:
        from ai_edge_litert import schema_py_generated
    except Exception as error:  # A build for another NumPy fails with more than ImportError.
        raise ModelError(
            "writing a part of a TFLite file needs LiteRT; pip install ai-edge-litert, in another environment than TI's"
        ) from error
    return schema_py_generated
