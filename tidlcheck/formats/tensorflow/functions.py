"""Calls of library functions, replaced by their bodies."""

from collections.abc import Mapping, Sequence
from typing import Any

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.tensors import text
from tidlcheck.formats.tensorflow.schema import NodeDef
from tidlcheck.graph import bounds

_MAX_BYTES = 2**29
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# In a function, an output goes by its name in the operator's definition, which the file does not hold.
_FIRST_OUTPUTS = frozenset(
    {
        *("output", "outputs", "out", "y", "z", "value", "values", "activations", "product", "sum", "softmax"),
        *("logsoftmax", "resized_images", "resource", "result", "tensor", "output_false", "nmsed_boxes"),
        *("selected_indices", "handle", "output_handle", "ref", "output_ref", "index", "crops", "patches"),
    }
)
_LATER_OUTPUTS = {
    **dict.fromkeys(("batch_mean", "output_true", "value_index", "idx", "nmsed_scores", "selected_scores"), 1),
    "batch_variance": 2,
    "nmsed_classes": 2,
    "valid_detections": 3,
    "reserve_space_1": 3,
    "reserve_space_2": 4,
    "reserve_space_3": 5,
}


def inlined(protos: Sequence[Any], library: Any) -> tuple[list[Any], dict[str, str]]:
    """The nodes without calls, and the new names of the calls' outputs. The first keeps the call's name."""
    functions = {function.signature.name: function for function in library.function}
    pending = [(proto, 0) for proto in reversed(protos)]
    nodes: list[Any] = []
    renames: dict[str, str] = {}
    count = size = 0
    while pending:
        proto, depth = pending.pop()
        callee = next((attr.value.func.name for attr in proto.attr if attr.key == "f"), "")
        function = functions.get(callee if proto.op in _CALLS else proto.op)
        if function is None:
            nodes.append(proto)
            continue
        count += len(function.node_def) + len(function.signature.output_arg) + 1
        size += function.ByteSize() + len(proto.name) * (len(function.node_def) + len(function.ret))
        if depth == bounds.MAX_NESTING or count > bounds.MAX_NODES or size > _MAX_BYTES:
            raise ModelError(f"the function {function.signature.name!r} calls itself, or is too large to inline")
        pending += [(inner, depth + 1) for inner in reversed(_body(proto, function, renames))]
    return nodes, renames


def _body(call: Any, function: Any, renames: dict[str, str]) -> list[Any]:
    header, prefix = function.signature, text(call.name)
    operands = [name for name in map(text, call.input) if not name.startswith("^")]
    results = {entry.key: entry.value for entry in function.ret}
    if len(operands) != len(header.input_arg) or any(argument.name not in results for argument in header.output_arg):
        raise ModelError(f"the call {prefix!r} does not fit the function {header.name!r}")
    bound = {argument.name: operand for argument, operand in zip(header.input_arg, operands, strict=True)}
    ops = {proto.name: proto.op for proto in function.node_def}
    body = []
    for proto in function.node_def:
        copy = NodeDef()
        copy.CopyFrom(proto)
        copy.name = f"{prefix}/{text(proto.name)}"
        copy.input[:] = [_outer_name(text(name), prefix, bound, ops) for name in proto.input]
        body.append(copy)
    for index, argument in enumerate(header.output_arg):
        name = f"{prefix}/output_{index}" if index else prefix
        if index:
            renames[f"{prefix}:{index}"] = name
        source = _outer_name(text(results[argument.name]), prefix, bound, ops)
        body.append(NodeDef(name=name, op="Identity", input=[source]))
        body[-1].attr.add(key="T").value.type = argument.type
    return body if header.output_arg else [*body, NodeDef(name=prefix, op="NoOp")]


def _outer_name(name: str, prefix: str, bound: Mapping[str, str], ops: Mapping[str, str]) -> str:
    if name.startswith("^"):
        return "^" + (bound[name[1:]].partition(":")[0] if name[1:] in bound else f"{prefix}/{name[1:]}")
    if name in bound:
        return bound[name]
    node, _, rest = name.partition(":")
    port, _, position = rest.partition(":")
    first = 0 if port in _FIRST_OUTPUTS else _LATER_OUTPUTS.get(port)
    if (ops.get(node), port) == ("TopKV2", "indices"):
        first = 1
    if first is None or not (position.isdecimal() and len(position) < 6):
        raise ModelError(
            f"cannot tell which output {name!r} is, in the function called by {prefix!r}; freeze the model"
        )
    index = first + int(position)
    return f"{prefix}/{node}:{index}" if index else f"{prefix}/{node}"
