"""`onnx`'s native shape inference, one node at a time.

Node by node, weights are never copied, an error names its node, and repeated blocks are answered from a memo.
"""

from collections.abc import Hashable, Mapping, Sequence

import onnx
from onnx import helper, shape_inference

from tidlcheck.analysis.validity import invalid_operands
from tidlcheck.formats.onnx.nodes import has_nested_graphs, node_to_proto, schema_for
from tidlcheck.formats.onnx.tensors import constant_to_proto, type_from_proto, write_type
from tidlcheck.graph import UNKNOWN, Constant, Graph, Node, TensorType
from tidlcheck.graph.bounds import require_rank

_SIZED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot"})
_SAME_TYPE = frozenset(
    {"Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Sqrt", "Exp"}
)
"""Common operators whose one output is typed as their first input, so that `onnx` need not be asked."""
_SAME_TYPE_SINCE = 6
_NEWER_SAME_TYPE = frozenset({"Gelu", "Swish", "RMSNormalization"})
"""Operators that older releases of `onnx` lack, and whose output is typed as their input."""
_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Col2Im": 1}
_MAX_SETTING_ELEMENTS = 1024
_NATIVE_ERRORS = (shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError, IndexError)


class InvalidNode(Exception):
    """The node contradicts its operator's definition."""


class Inferrer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._memo: dict[Hashable, tuple[TensorType, ...] | str] = {}
        opsets = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
        self._empty_model = onnx.ModelProto(ir_version=8, opset_import=opsets)

    def outputs(
        self, node: Node, types: Mapping[str, TensorType], values: Mapping[str, Constant]
    ) -> tuple[TensorType, ...]:
        """One type per output, UNKNOWN where `onnx` cannot tell. Raises InvalidNode."""
        names = node.inputs + node.captures
        given = []
        settings = {}
        operands: list[bytes | bool] = []
        for name in names:
            given.append(types.get(name, UNKNOWN))
            constant = values.get(name)
            if constant is not None and _may_set_shape(node, constant):
                settings[name] = constant
                operands.append(constant.value().tobytes())
            else:
                operands.append(bool(name))
        key: Hashable
        if has_nested_graphs(node):
            key = (node, tuple(given), tuple(settings))
        else:
            outputs = tuple(map(bool, node.outputs))
            key = (node.op, node.domain, tuple(node.attrs.items()), tuple(given), tuple(operands), outputs)
        if (answer := self._memo.get(key)) is None:
            answer = self._memo[key] = self._infer(node, given, settings)
        if isinstance(answer, str):
            raise InvalidNode(answer)
        return answer

    def _infer(
        self, node: Node, given: Sequence[TensorType], settings: Mapping[str, Constant]
    ) -> tuple[TensorType, ...] | str:
        is_call = (node.domain, node.op) in self._graph.functions
        opset = self._graph.opsets.get(node.domain, 0)
        schema = None if is_call else schema_for(node.op, node.domain, opset)
        if schema is not None and not node.domain and (fault := invalid_operands(node, given, schema, opset)):
            return fault
        if schema is None and not is_call and not node.domain and node.op in _NEWER_SAME_TYPE and given:
            return (given[0],) * len(node.outputs)
        typed = {name: type_ for name, type_ in zip(node.inputs + node.captures, given, strict=True) if name}
        if (schema is None and not is_call) or any(type_.dtype is None for type_ in typed.values()):
            return (UNKNOWN,) * len(node.outputs)
        is_standard = schema is not None and not node.domain
        if is_standard and node.op in _SAME_TYPE and opset >= _SAME_TYPE_SINCE and given[0].shape is not None:
            return (given[0],)
        # `onnx` makes a dim for each element of a shape that it is given, however many a file claims.
        if (at := _SHAPE_INPUTS.get(node.op, len(given))) < len(given) and not node.domain:
            require_rank(max(given[at].shape or (0,)), node.output)
        try:
            found = self._run_native(node, typed, settings, is_call)
        except _NATIVE_ERRORS as error:
            # An opset newer than the installed onnx may allow what its newest schema does not.
            if opset > onnx.defs.onnx_opset_version() or has_nested_graphs(node) or is_call:
                return (UNKNOWN,) * len(node.outputs)
            return " ".join(str(error).rpartition("Error] ")[2].split())
        for name, result in found.items():
            require_rank(len(result.dims or ()), name)
        return tuple(found.get(name, UNKNOWN) for name in node.outputs)

    def _run_native(
        self, node: Node, typed: Mapping[str, TensorType], settings: Mapping[str, Constant], is_call: bool
    ) -> dict[str, TensorType]:
        model = onnx.ModelProto()
        model.CopyFrom(self._empty_model)
        body = model.graph
        proto = node_to_proto(node)
        proto.domain = node.domain
        body.node.append(proto)
        for name, tensor_type in typed.items():
            if name in settings:
                body.initializer.append(constant_to_proto(settings[name], name))
            else:
                write_type(body.input.add(name=name).type, tensor_type)
        if is_call or has_nested_graphs(node):
            model.functions.extend(self._graph.functions.values())
        inferred = shape_inference.infer_shapes(model, strict_mode=True)
        return {
            value.name: _without_made_up_symbols(type_from_proto(value.type)) for value in inferred.graph.value_info
        }


def _may_set_shape(node: Node, constant: Constant) -> bool:
    return (
        len(constant.shape) <= 1
        and constant.size <= _MAX_SETTING_ELEMENTS
        and (constant.dtype in ("int64", "int32") or (constant.dtype == "float32" and node.op in _SIZED_BY_FLOATS))
    )


def _without_made_up_symbols(tensor_type: TensorType) -> TensorType:
    """`onnx` numbers unknown dims afresh in each call, so equal names would not mean equal sizes."""
    if tensor_type.dims is None or tensor_type.shape is not None:
        return tensor_type
    dims = tuple(None if isinstance(d, str) and d.startswith("unk__") else d for d in tensor_type.dims)
    return TensorType(tensor_type.dtype, dims)
