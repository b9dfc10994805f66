"""The output shapes of TFLite's operators, and the nodes that its runtime would refuse as malformed."""

import math
from collections.abc import Callable

from tidlcheck.analysis.inference import InvalidNode
from tidlcheck.graph import Shape, Site, format_shape
from tidlcheck.graph.bounds import MAX_RANK
from tidlcheck.graph.tflite import (
    ARITHMETIC,
    CONVOLUTIONS,
    POOLS,
    RESIZES,
    data_index,
    reduced_axes,
    strided_ranges,
    window,
)

_POINTWISE = (
    *("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU", "LOGISTIC", "TANH", "ELU", "HARD_SWISH", "GELU"),
    *("SOFTMAX", "LOG_SOFTMAX", "CAST", "QUANTIZE", "DEQUANTIZE", "ABS", "NEG", "EXP", "LOG", "SQRT", "RSQRT"),
    *("SIN", "COS", "SQUARE", "L2_NORMALIZATION"),
)
_BROADCASTING = (*ARITHMETIC, "PRELU", "MINIMUM", "MAXIMUM", "POW", "SQUARED_DIFFERENCE")
_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_ON_IMAGES = (*CONVOLUTIONS, *POOLS, *RESIZES, "TRANSPOSE_CONV", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
SIZING_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*RESIZES, *_PADS, "RESHAPE", "MEAN", "SUM", "REDUCE_MAX", "ARG_MAX", "ARG_MIN"), (1,)),
    **dict.fromkeys(("TRANSPOSE", "EXPAND_DIMS", "TILE", "BROADCAST_TO", "TOPK_V2"), (1,)),
    **dict.fromkeys(("TRANSPOSE_CONV", "SPLIT", "FILL"), (0,)),
    **dict.fromkeys(("SLICE", "SPLIT_V", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), (1, 2)),
    "STRIDED_SLICE": (1, 2, 3),
}
"""The integer inputs on whose values an operator's output shape depends."""
_LEAST_INPUTS = {
    **{op: max(indices) + 1 for op, indices in SIZING_INPUTS.items()},
    **dict.fromkeys((*_POINTWISE, *POOLS, "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "CONCATENATION", "PACK"), 1),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "SHAPE"), 1),
    **dict.fromkeys((*_BROADCASTING, *CONVOLUTIONS, "FULLY_CONNECTED", "SPLIT"), 2),
    "TRANSPOSE_CONV": 3,
}


def _need(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidNode(fault)


def output_shapes(site: Site) -> list[Shape] | None:
    """None where the operator or its inputs don't say. Raises InvalidNode."""
    node = site.node
    if node.op not in _LEAST_INPUTS:
        return None
    least = len(node.inputs) if node.op in ("CONCATENATION", "PACK") else 0
    _need(all(map(node.input, range(max(least, _LEAST_INPUTS[node.op])))), "an input is missing")
    _need(node.outputs and all(node.outputs), "an output is missing")
    _need(len(node.outputs) == 1 or node.op in ("SPLIT", "SPLIT_V", "TOPK_V2"), "it has more than one output")
    _need(node.op not in _BROADCASTING or len(node.inputs) == 2, "it has more than two inputs")
    for index in SIZING_INPUTS.get(node.op, ()):
        if (constant := site.constant(index)) is not None:
            _need(constant.dtype in ("int32", "int64"), f"its input {index} is {constant.dtype}, and not an integer")
            _need(constant.size <= max(2 * MAX_RANK, len(node.outputs)), f"its input {index} is too long")
    if any(site.type_of(name).shape is None for name in node.reads):
        return None
    shape = site.shape(data_index(site)) or ()
    _need(node.op not in _ON_IMAGES or len(shape) == 4, f"its input {format_shape(shape)} does not have 4 dims")
    if any(node.input(at) and site.constant(at) is None for at in SIZING_INPUTS.get(node.op, ())):
        return None
    if node.op in ("SPLIT", "SPLIT_V"):
        return _split(site, shape)
    result = _RULES[node.op](site, shape) if node.op in _RULES else None
    if result is not None:
        _need(len(result) <= MAX_RANK and all(0 <= dim < 2**31 for dim in result), "its output has no possible shape")
    return None if result is None else [result]


def _ints(site: Site, index: int, count: int) -> Shape:
    values = site.ints(index) or ()
    _need(len(values) == count, f"its input {index} has {len(values)} values instead of {count}")
    return values


def _axis(axis: int, rank: int) -> int:
    _need(-rank <= axis < rank, f"its axis {axis} is outside its {rank} dims")
    return axis % rank


def _broadcast(site: Site, shape: Shape) -> Shape:
    other = site.shape(1) or ()
    rank = max(len(shape), len(other))
    pairs = list(zip(*((1,) * (rank - len(dims)) + dims for dims in (shape, other)), strict=True))
    fault = f"{format_shape(shape)} and {format_shape(other)} do not broadcast"
    _need(all(a == b or 1 in (a, b) for a, b in pairs), fault)
    return tuple(b if a == 1 else a for a, b in pairs)


def _filtered_channels(site: Site, channels: int) -> int:
    """The output channels of a convolution or pool, once its settings and weights are seen to fit."""
    op, weights = site.node.op, site.shape(1) or ()
    _need(site.attr("padding") in ("SAME", "VALID"), "it has no valid options")
    sizes = [value for name, value in site.node.attrs.items() if name.startswith(("stride", "dilation", "filter"))]
    _need(min(sizes) > 0, "a stride, dilation or kernel size is below 1")
    if op in POOLS:
        return channels
    _need(len(weights) == 4 and 0 not in weights and channels, f"its weights are {format_shape(weights)}")
    if op == "DEPTHWISE_CONV_2D":
        made, fits = weights[3], weights[0] == 1 and weights[3] % channels == 0
    else:
        made, fits = weights[0], channels % weights[3] == 0 and (op == "CONV_2D" or channels == weights[3])
    _need(fits, f"its weights {format_shape(weights)} do not fit its {channels} input channels")
    _check_bias(site, 3 if op == "TRANSPOSE_CONV" else 2, made)
    return made


def _check_bias(site: Site, index: int, channels: int) -> None:
    count = math.prod(site.shape(index) or ()) if site.node.input(index) else channels
    _need(count == channels, f"its bias has {count} values for {channels} channels")


def _windowed(site: Site, shape: Shape) -> Shape | None:
    channels, seen = _filtered_channels(site, shape[3]), window(site)
    if seen is None:
        return None
    axes = zip(shape[1:3], seen.begin, seen.end, seen.extent, seen.strides, strict=True)
    return (shape[0], *(max((n + a + b - extent) // s + 1, 0) for n, a, b, extent, s in axes), channels)


def _deconvolved(site: Site, shape: Shape) -> Shape:
    return (*_ints(site, 0, 4)[:3], _filtered_channels(site, shape[3]))


def _dense(site: Site, shape: Shape) -> Shape:
    weights = site.shape(1) or ()
    fits = len(weights) == 2 and shape and weights[1] and math.prod(shape) % weights[1] == 0
    _need(fits, f"its weights {format_shape(weights)} do not fit its input {format_shape(shape)}")
    _check_bias(site, 2, weights[0])
    return (*shape[:-1], weights[0]) if site.attr("keep_num_dims") else (math.prod(shape) // weights[1], weights[0])


def _reshaped(site: Site, shape: Shape) -> Shape | None:
    wanted = site.ints(1) if site.rank(1) == 1 else site.attr("new_shape")
    if wanted is None:
        return None
    _need(len(wanted) <= MAX_RANK, "its new shape is too long")
    known = math.prod(dim for dim in wanted if dim != -1)
    result = tuple(math.prod(shape) // max(known, 1) if dim == -1 else dim for dim in wanted)
    _need(math.prod(result) == math.prod(shape), f"{format_shape(shape)} does not fit {format_shape(wanted)}")
    return result


def _joined(site: Site, shape: Shape) -> Shape:
    parts = [site.shape(at) or () for at in range(len(site.node.inputs))]
    if site.node.op == "PACK":
        axis = _axis(site.attr("axis", 0), len(shape) + 1)
        parts = [(*part[:axis], 1, *part[axis:]) for part in parts]
    else:
        axis = _axis(site.attr("axis", 0), len(shape))
    _need(len({(len(part), part[:axis], part[axis + 1 :]) for part in parts}) == 1, "its inputs do not line up")
    return (*parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :])


def _reduced(site: Site, shape: Shape) -> Shape:
    for axis in site.ints(1) or ():
        _axis(axis, len(shape))
    axes, keeps = reduced_axes(site) or (), site.attr("keep_dims")
    return tuple(1 if at in axes else dim for at, dim in enumerate(shape) if keeps or at not in axes)


def _arg_max(site: Site, shape: Shape) -> Shape:
    axis = _axis(_ints(site, 1, 1)[0], len(shape))
    return shape[:axis] + shape[axis + 1 :]


def _padded(site: Site, shape: Shape) -> Shape:
    pads = _ints(site, 1, 2 * len(shape))
    _need(min(pads, default=0) >= 0, "a pad is negative")
    return tuple(map(sum, zip(shape, pads[::2], pads[1::2], strict=True)))


def _strided(site: Site, shape: Shape) -> Shape | None:
    _need(0 not in (site.ints(3) or ()), "a stride is 0")
    ranges, shrunk = strided_ranges(site), site.attr("shrink_axis_mask", 0)
    return None if ranges is None else tuple(len(r) for at, r in enumerate(ranges) if not shrunk >> at & 1)


def _sliced(site: Site, shape: Shape) -> Shape:
    axes = list(zip(shape, _ints(site, 1, len(shape)), _ints(site, 2, len(shape)), strict=True))
    _need(all(0 <= start <= start + max(size, 0) <= n for n, start, size in axes), "it reaches beyond its input")
    return tuple(n - start if size == -1 else size for n, start, size in axes)


def _transposed(site: Site, shape: Shape) -> Shape:
    order = [_axis(axis, len(shape)) for axis in _ints(site, 1, len(shape))]
    _need(len(set(order)) == len(shape), "its permutation repeats an axis")
    return tuple(shape[axis] for axis in order)


def _squeezed(site: Site, shape: Shape) -> Shape:
    axes = {_axis(axis, len(shape)) for axis in site.attr("squeeze_dims", ())}
    return tuple(dim for at, dim in enumerate(shape) if dim != 1 or (axes and at not in axes))


def _blocks(site: Site, shape: Shape) -> Shape:
    side, (n, h, w, c) = site.attr("block_size", 0), shape
    if site.node.op == "DEPTH_TO_SPACE":
        _need(side > 0 and c % side**2 == 0, f"its block of {side} does not fit its channels")
        return n, h * side, w * side, c // side**2
    _need(side > 0 and h % side == w % side == 0, f"its block of {side} does not fit its plane")
    return n, h // side, w // side, c * side**2


def split_axis(site: Site) -> int:
    return _axis(_ints(site, 0 if site.node.op == "SPLIT" else 2, 1)[0], site.rank(data_index(site)) or 0)


def _split(site: Site, shape: Shape) -> list[Shape]:
    axis, count = split_axis(site), len(site.node.outputs)
    _need(site.attr("num_splits") == count, f"its num_splits is not that of its {count} outputs")
    given = (shape[axis] // count,) * count if site.node.op == "SPLIT" else _ints(site, 1, count)
    rest = shape[axis] - sum(size for size in given if size != -1)
    sizes = [rest if size == -1 else size for size in given]
    _need(sum(sizes) == shape[axis] and min(sizes) >= 0, f"its parts do not add up to {shape[axis]}")
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]


_RULES: dict[str, Callable[[Site, Shape], Shape | None]] = {
    **dict.fromkeys(_POINTWISE, lambda site, shape: shape),
    **dict.fromkeys(_BROADCASTING, _broadcast),
    **dict.fromkeys(CONVOLUTIONS + POOLS, _windowed),
    **dict.fromkeys(RESIZES, lambda site, shape: (shape[0], *_ints(site, 1, 2), shape[3])),
    **dict.fromkeys(_PADS, _padded),
    **dict.fromkeys(("CONCATENATION", "PACK"), _joined),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _blocks),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_max),
    "FULLY_CONNECTED": _dense,
    "MEAN": _reduced,
    "RESHAPE": _reshaped,
    "SHAPE": lambda site, shape: (len(shape),),
    "SLICE": _sliced,
    "SQUEEZE": _squeezed,
    "STRIDED_SLICE": _strided,
    "TRANSPOSE": _transposed,
    "TRANSPOSE_CONV": _deconvolved,
}
