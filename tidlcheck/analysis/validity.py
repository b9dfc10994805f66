"""Operands that contradict their operator, where `onnx`'s inference crashes, stays silent, or differs by version."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import msgspec
import onnx

from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.graph import UNKNOWN, Dim, Node, TensorType, format_shape

Dims = tuple[Dim, ...] | None
GEMM_OF_ANY_RANK = 29
"""From this opset on, a Gemm's first operand need not be a matrix, and `onnx`'s own inference checks the shapes."""
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
# onnx 1.13, which TI's SDK 9.1 to 10.0 pin, spells two fields of an operator's input in camel case.
if hasattr(onnx.defs.OpSchema.FormalParameter, "type_str"):
    FORMAL_TYPE, _IS_HOMOGENEOUS = "type_str", "is_homogeneous"
else:
    FORMAL_TYPE, _IS_HOMOGENEOUS = "typeStr", "isHomogeneous"


def invalid_operands(node: Node, types: Sequence[TensorType], schema: onnx.defs.OpSchema, opset: int) -> str | None:
    """What is wrong with a standard node, if anything."""
    is_defined = opset <= onnx.defs.onnx_opset_version()
    if fault := (signature_fault(node, types, schema) if is_defined else _removed_attribute(node, schema)):
        return fault
    if node.op == "Gemm" and opset >= GEMM_OF_ANY_RANK:
        return None
    check = _CHECKS.get(node.op)
    return check(node, [tensor.dims for tensor in (*types, *[UNKNOWN] * 5)]) if check else None


def _removed_attribute(node: Node, schema: onnx.defs.OpSchema) -> str | None:
    """An opset that the installed `onnx` does not know may add attributes, but brings back none that was removed."""
    for name in sorted(node.attrs.keys() - _signature(schema).attributes):
        older = (schema_for(node.op, "", opset) for opset in range(1, schema.since_version))
        if any(earlier is not None and name in earlier.attributes for earlier in older):
            return f"{node.op} has no attribute {name!r} at this opset"
    return None


class _Input(msgspec.Struct, frozen=True):
    name: str
    is_optional: bool
    shared_type: str | None
    """The inputs that name one type here must all have the same."""


class _Signature(msgspec.Struct, frozen=True):
    """What `signature_fault` needs of a schema, which copies its native lists whenever they are read."""

    input_counts: range
    output_counts: range
    inputs: list[_Input]
    attributes: frozenset[str]
    required_attributes: list[str]


@cache
def _signature(schema: onnx.defs.OpSchema) -> _Signature:
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    inputs = []
    for formal in schema.inputs:
        shared_type = getattr(formal, FORMAL_TYPE) if getattr(formal, _IS_HOMOGENEOUS) else None
        inputs.append(_Input(formal.name, formal.option == optional, shared_type))
    attributes = schema.attributes
    return _Signature(
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
        inputs=inputs,
        attributes=frozenset(attributes),
        required_attributes=[name for name, attribute in attributes.items() if attribute.required],
    )


def signature_fault(node: Node, types: Sequence[TensorType], schema: onnx.defs.OpSchema) -> str | None:
    """Where the node's inputs, outputs or attributes are not those that the schema lists."""
    signature = _signature(schema)
    if len(node.inputs) not in signature.input_counts:
        return f"it has {len(node.inputs)} inputs, which {node.op} does not take"
    if len(node.outputs) not in signature.output_counts:
        return f"it has {len(node.outputs)} outputs, which {node.op} does not give"
    bound: dict[str, str] = {}
    for index, (name, tensor) in enumerate(zip(node.inputs, types, strict=False)):
        formal = signature.inputs[min(index, len(signature.inputs) - 1)]
        # Exporters leave Resize's `roi` and `scales` empty below opset 13, and runtimes accept that.
        if not name and not formal.is_optional and (index == 0 or node.op != "Resize"):
            return f"its input {formal.name!r} is omitted"
        if tensor.dtype and formal.shared_type is not None:
            first_dtype = bound.setdefault(formal.shared_type, tensor.dtype)
            if first_dtype != tensor.dtype:
                return f"its inputs mix the types {first_dtype} and {tensor.dtype}"
    for name in signature.required_attributes:
        if name not in node.attrs:
            return f"its required attribute {name!r} is missing"
    for name in node.attrs:
        if name not in signature.attributes and not name.startswith("_"):
            return f"{node.op} has no attribute {name!r} at this opset"
    return None


def _differ(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b and min(a, b) >= 0


def _broadcasts_to(small: Dims, large: Dims) -> bool:
    if small is None or large is None:
        return True
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and not any(a != 1 and _differ(a, b) for a, b in pairs)


def _window(node: Node, dims: list[Dims]) -> str | None:
    if node.attrs.get("auto_pad", "NOTSET") not in _AUTO_PADS:
        return f"auto_pad {node.attrs['auto_pad']!r} does not exist"
    if dims[0] is None:
        return None
    axes = len(dims[0]) - 2
    if axes < 1:
        return f"its input {format_shape(dims[0])} has no spatial axis"
    for name in ("kernel_shape", "strides", "dilations", "pads", "output_padding", "output_shape"):
        if name in node.attrs and len(node.attrs[name]) != axes * (2 if name == "pads" else 1):
            return f"{name} {list(node.attrs[name])} does not fit an input of rank {len(dims[0])}"
    return None


def _convolution(node: Node, dims: list[Dims]) -> str | None:
    data, weights, bias = dims[0], dims[1], dims[3 if node.op == "DeformConv" else 2]
    if weights is not None and (len(weights) < 3 or 0 in weights or (data is not None and len(data) != len(weights))):
        return f"its weights {format_shape(weights)} do not fit its input {format_shape(data)}"
    if (fault := _window(node, dims)) or weights is None:
        return fault
    kernel, group = node.attrs.get("kernel_shape", weights[2:]), node.attrs.get("group", 1)
    if len(kernel) != len(weights) - 2 or any(map(_differ, kernel, weights[2:])):
        return f"kernel_shape {list(kernel)} differs from its weights {format_shape(weights)}"
    whole, per_group = weights[:2]
    if not isinstance(whole, int) or not isinstance(per_group, int):
        return None
    reads, makes = (whole, per_group * group) if node.op == "ConvTranspose" else (per_group * group, whole)
    if whole % group or (data is not None and _differ(data[1], reads)):
        return f"its weights {format_shape(weights)} in {group} group(s) do not fit its input {format_shape(data)}"
    if bias is not None and (len(bias) != 1 or _differ(bias[0], makes)):
        return f"its bias {format_shape(bias)} does not fit its {makes} output channels"
    return None


def _per_channel(node: Node, dims: list[Dims]) -> str | None:
    data = dims[0]
    if data is not None and len(data) < 3 and node.op == "InstanceNormalization":
        return f"its input {format_shape(data)} has no spatial axis"
    if node.attrs.get("spatial", 1) == 0:
        return None
    if data == ():
        return "its input is a scalar"
    # ONNX takes a vector for a batch with one channel.
    channels = None if data is None else (*data, 1)[1]
    for name, shape in zip(node.inputs[1:], dims[1:], strict=False):
        if shape is not None and (len(shape) != 1 or _differ(shape[0], channels)):
            return f"its parameter {name!r} is {format_shape(shape)}, for an input of {format_shape(data)}"
    return None


def _broadcast_parameters(node: Node, dims: list[Dims]) -> str | None:
    for name, shape in zip(node.inputs[1:], dims[1:], strict=False):
        # Runtimes let a PRelu's slope broadcast both ways, so only dims that clash are a fault.
        data = dims[0]
        if shape is not None and data is not None:
            pairs = zip(reversed(shape), reversed(data), strict=False)
            if 0 in shape or any(1 not in (a, b) and _differ(a, b) for a, b in pairs):
                return f"its parameter {name!r} is {format_shape(shape)}, for an input of {format_shape(data)}"
    return None


def _gemm(node: Node, dims: list[Dims]) -> str | None:
    a, b, bias = dims[:3]
    if any(operand is not None and len(operand) != 2 for operand in (a, b)):
        return f"it multiplies {format_shape(a)} by {format_shape(b)}; both must be matrices"
    if a is None or b is None:
        return None
    rows, inner = a[::-1] if node.attrs.get("transA") else a
    also_inner, columns = b[::-1] if node.attrs.get("transB") else b
    if _differ(inner, also_inner):
        return f"it cannot multiply {format_shape(a)} by {format_shape(b)}"
    if not _broadcasts_to(bias, (rows, columns)):
        return f"its bias {format_shape(bias)} does not fit its output {format_shape((rows, columns))}"
    return None


def _blocks(node: Node, dims: list[Dims]) -> str | None:
    block, data = node.attrs.get("blocksize", 1), dims[0]
    if node.attrs.get("mode", "DCR") not in ("DCR", "CRD"):
        return f"mode {node.attrs['mode']!r} does not exist"
    if data is None:
        return None
    sizes, divisor = (data[1:2], block * block) if node.op == "DepthToSpace" else (data[2:], block)
    if len(data) != 4 or any(isinstance(size, int) and size > 0 and size % divisor for size in sizes):
        return f"a block size of {block} does not fit its input {format_shape(data)}"
    return None


def _resize(node: Node, dims: list[Dims]) -> str | None:
    if node.attrs.get("exclude_outside") and node.attrs.get("mode") != "cubic" and not node.attrs.get("antialias"):
        return "exclude_outside is set, which runtimes take only in cubic mode or with antialias"
    return None


def _layer_norm(node: Node, dims: list[Dims]) -> str | None:
    axis, data = node.attrs.get("axis", -1), dims[0]
    if data is not None and not -len(data) <= axis < len(data):
        return f"axis {axis} does not exist in its input {format_shape(data)}"
    return _broadcast_parameters(node, dims)


def _slice(node: Node, dims: list[Dims]) -> str | None:
    """Up to opset 9, where the axes are an attribute, `onnx` does not test them."""
    data = dims[0]
    axes = node.attrs.get("axes")
    if axes is None and isinstance(starts := node.attrs.get("starts"), tuple):
        axes = tuple(range(len(starts)))
    # Beyond the opsets that `onnx` knows, nothing has tested the attribute's type.
    if data is None or not isinstance(axes, tuple) or not all(isinstance(axis, int) for axis in axes):
        return None
    for axis in axes:
        if not -len(data) <= axis < len(data):
            return f"axis {axis} does not exist in its input {format_shape(data)}"
    return None


def invalid_result(node: Node, given: TensorType, result: TensorType) -> str | None:
    """What is wrong with the shape that inference gave a node's first output, if anything."""
    before, after = given.shape, result.shape
    if node.op == "Reshape" and before is not None and after is not None and math.prod(before) != math.prod(after):
        return f"it cannot reshape {format_shape(before)} to {format_shape(after)}"
    if before is not None and after is None and any(isinstance(dim, int) and dim < 0 for dim in result.dims or ()):
        return f"its output would be {format_shape(result.dims)}, for an input of {format_shape(before)}"
    return None


_CHECKS: dict[str, Callable[[Node, list[Dims]], str | None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "DeformConv"), _convolution),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _window),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _per_channel),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    "PRelu": _broadcast_parameters,
    "LayerNormalization": _layer_norm,
    "Gemm": _gemm,
    "Resize": _resize,
    "Slice": _slice,
}
