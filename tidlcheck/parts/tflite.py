"""A TFLite part, packed afresh: the writer of `fix` keeps the whole original file as the tail of the new one."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from tidlcheck.analysis.tflite.shapes import infer_shapes
from tidlcheck.errors import ModelError
from tidlcheck.formats.tflite.read import corruption_refused
from tidlcheck.formats.tflite.write import to_bytes
from tidlcheck.graph import Graph
from tidlcheck.graph.tflite import stored_tensor
from tidlcheck.parts.disguise import Disguise, would_stay
from tidlcheck.parts.weights import Drawer

_CALLS = ("WHILE", "IF", "CALL", "CALL_ONCE", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE", "STABLEHLO_REDUCE")
_ALIGNMENT = 16
_DETECTION = "TFLite_Detection_PostProcess"
"""The one custom operator that is public. Its options are settings."""
_BIASED = {**dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2)), "TRANSPOSE_CONV": (2, 1, 3)}
"""Where each operator has its data, weights and bias."""


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, values: Any) -> int:
        """LiteRT warns of weights that are not aligned."""
        self.Prep(_ALIGNMENT, values.nbytes)
        return int(super().CreateNumpyVector(values))


def packed(graph: Graph, disguise: Disguise) -> bytes:
    schema = _import_schema()
    for node in graph.nodes:
        if node.op in _CALLS:
            raise ModelError(f"{node.op} node {node.label!r} calls another subgraph; cut the part without it")
    data = to_bytes(graph, infer_shapes(graph).types)
    with corruption_refused():
        old = schema.ModelT.InitFromPackedBuf(data, 0)
    main, model = old.subgraphs[0], schema.ModelT()
    main.operators = main.operators or []
    model.version, model.subgraphs = old.version, [main]
    codes = list(dict.fromkeys(operator.opcodeIndex for operator in main.operators))
    model.operatorCodes = [old.operatorCodes[code] for code in codes]
    for operator in main.operators:
        operator.opcodeIndex = codes.index(operator.opcodeIndex)
    model.buffers = _buffers(schema, main, old.buffers, data)
    if disguise.hides_anything:
        _disguise_operators(graph, model, disguise)
    if disguise.names is not None:
        _rename(graph, main, disguise.names)
    if disguise.drawer is not None:
        _redraw_quantization(graph, main, disguise.drawer)
    builder = _Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _buffers(schema: Any, main: Any, old: Sequence[Any], file: bytes) -> list[Any]:
    """Those of the tensors in use. A file that was not cut may hold others."""
    used = {int(at) for operator in main.operators for at in _indices(operator.inputs)}
    used.update(_indices(main.outputs))
    buffers = [schema.BufferT()]
    for index, tensor in enumerate(main.tensors):
        source, buffer = old[tensor.buffer], schema.BufferT()
        buffer.data = source.data
        if source.offset > 1:
            buffer.data = np.frombuffer(file, np.uint8, source.size, source.offset)
        tensor.buffer = 0
        if index in used and buffer.data is not None and len(buffer.data):
            tensor.buffer = len(buffers)
            buffers.append(buffer)
    return buffers


def _indices(vector: Any) -> list[int]:
    return [] if vector is None else [int(at) for at in vector]


def _disguise_operators(graph: Graph, model: Any, disguise: Disguise) -> None:
    new_codes = {}
    for node, operator in zip(graph.nodes, model.subgraphs[0].operators, strict=True):
        name = (model.operatorCodes[operator.opcodeIndex].customCode or b"").decode(errors="replace")
        if name != _DETECTION:
            operator.customOptions = None
            if name:
                new_codes[operator.opcodeIndex] = disguise.custom_operator(name)
        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
            for field, value in vars(options).items():
                if isinstance(value, bytes | str) and value and disguise.names is not None:
                    raise would_stay(node.op, node.label, f"text in {field!r}")
                if disguise.drawer is None:
                    continue
                if isinstance(value, np.ndarray) and value.dtype.name not in ("int32", "int64"):
                    raise would_stay(node.op, node.label, f"values in {field!r}")
                if isinstance(value, float):
                    setattr(options, field, disguise.drawer.number(value))
    for index, name in new_codes.items():
        model.operatorCodes[index].customCode = name


def _rename(graph: Graph, main: Any, names: Mapping[str, str]) -> None:
    for name, constant in graph.constants.items():
        if constant.dtype == "string":
            raise ModelError(f"the constant {name!r} holds text, which would stay; cut the part without it")
    by_file_name = {}
    for name, new in names.items():
        stored = stored_tensor(graph, name)
        by_file_name[name if stored is None else stored.name] = new
    for index, tensor in enumerate(main.tensors):
        tensor.name = by_file_name.pop((tensor.name or b"").decode(errors="replace"), f"unnamed{index}")
    main.name = "part"


def _redraw_quantization(graph: Graph, main: Any, drawer: Drawer) -> None:
    """Scales and zero points tell the range of each channel's weights, and of the calibration data."""
    for tensor in main.tensors:
        found = tensor.quantization
        if found is None:
            continue
        found.min = found.max = found.details = None
        found.detailsType = 0
        if found.scale is not None and len(found.scale) > 1:
            found.scale = drawer.array(np.asarray(found.scale))
        elif found.scale is not None:
            found.scale = np.array([drawer.number(float(scale)) for scale in found.scale], np.float32)
        if found.zeroPoint is not None:
            lowest = 0 if tensor.type == tflite.TensorType.UINT8 else -128
            found.zeroPoint = np.array([drawer.byte(int(point), lowest) for point in found.zeroPoint], np.int64)
    for node, operator in zip(graph.nodes, main.operators, strict=True):
        positions, inputs = _BIASED.get(node.op, ()), _indices(operator.inputs)
        if positions and len(inputs) > max(positions) and min(inputs) >= 0:
            data, weights, bias = (main.tensors[inputs[at]].quantization for at in positions)
            if all(found is not None and found.scale is not None for found in (data, weights, bias)):
                # The runtime refuses a bias whose scale is not this product.
                bias.scale = np.resize(data.scale[:1] * weights.scale, len(bias.scale))


def _import_schema() -> Any:
    try:
        from ai_edge_litert import schema_py_generated
    except Exception as error:  # A build for another NumPy fails with more than ImportError.
        raise ModelError(
            "writing a part of a TFLite file needs LiteRT; pip install ai-edge-litert, in another environment than TI's"
        ) from error
    return schema_py_generated
