"""What operators of opset 18 and later are called in an earlier opset. `onnx`'s converter lacks most of these."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.tidy.opsets_10_to_17 import COMPUTED, EARLY_FORMS, Form
from tidlcheck.fixes.rewrite import known, require
from tidlcheck.formats.onnx.tensors import dtype_name, dtype_number
from tidlcheck.graph import Site
from tidlcheck.graph.views import padding, sampling


def _gelu(site: Site, builder: Builder) -> None:
    """In the order that TIDL fuses into one layer."""
    x, op = site.node.inputs[0], builder.op
    if site.attr("approximate", "none") == "tanh":
        cubic = op("Mul", x, op("Add", op("Mul", op("Mul", x, x), 0.044715), 1.0))
        gate = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = op("Erf", op("Div", x, math.sqrt(2)))
    builder.replace(op("Mul", op("Mul", x, op("Add", gate, 1.0)), 0.5))


def _swish(site: Site, builder: Builder) -> None:
    x, alpha = site.node.inputs[0], site.attr("alpha", 1.0)
    builder.replace(builder.op("Mul", x, builder.op("Sigmoid", x if alpha == 1 else builder.op("Mul", x, alpha))))


def _mish(site: Site, builder: Builder) -> None:
    x = site.node.inputs[0]
    builder.replace(builder.op("Mul", x, builder.op("Tanh", builder.op("Softplus", x))))


def _rms_norm(site: Site, builder: Builder) -> None:
    x, op, rank = site.node.inputs[0], builder.op, known(site.rank())
    is_half = site.dtype() == "float16" and dtype_name(site.attr("stash_type", 1)) == "float32"
    wide = op("Cast", x, to=dtype_number("float32")) if is_half else x
    axes = list(range(site.attr("axis", -1) % rank, rank))
    squares = op("Mul", wide, wide)
    if builder.opset < 18:
        mean = op("ReduceMean", squares, axes=axes, keepdims=1)
    else:
        mean = op("ReduceMean", squares, builder.ints(axes), keepdims=1)
    unit = op("Div", wide, op("Sqrt", op("Add", mean, site.attr("epsilon", 1e-5))))
    if builder.type_of(unit).dtype != site.dtype(1):
        unit = op("Cast", unit, to=dtype_number(site.dtype(1)))
    builder.replace(op("Mul", unit, site.node.inputs[1]))


def _group_norm(site: Site, builder: Builder) -> None:
    """Before opset 21 its scale and bias are per group, and from then on per channel."""
    shape, groups = known(site.shape()), site.attr("num_groups")
    grouped = (shape[0], groups, math.prod(shape[1:]) // groups)
    x = builder.reshape(site.node.inputs[0], grouped)
    x = builder.op("InstanceNormalization", x, np.ones(groups), np.zeros(groups), epsilon=site.attr("epsilon", 1e-5))
    is_per_channel = known(site.shape(1)) == shape[1:2]
    if is_per_channel:
        x = builder.reshape(x, shape)
    terms = (-1,) + (1,) * (len(builder.shape(x)) - 2)
    for op, operand in zip(("Mul", "Add"), site.node.inputs[1:], strict=True):
        x = builder.op(op, x, builder.reshape(operand, terms))
    builder.replace(builder.reshape(x, shape))


def _reduce(site: Site, builder: Builder) -> None:
    node = site.node
    axes = known(site.ints(1), COMPUTED) if node.input(1) else ()
    require(axes or not site.attr("noop_with_empty_axes"), "it reduces no axis")
    builder.update(site.node, node.inputs[:1], axes=list(axes) or None, noop_with_empty_axes=None)


def _split(site: Site, builder: Builder) -> None:
    if "num_outputs" not in site.node.attrs:
        return builder.update(site.node)
    size, count = known(site.shape())[site.attr("axis", 0)], len(site.node.outputs)
    part = -(-size // count)
    sizes = [min(part, max(size - index * part, 0)) for index in range(count)]
    return builder.update(site.node, (site.node.inputs[0], builder.ints(sizes)), num_outputs=None)


def _pad(site: Site, builder: Builder) -> None:
    inputs = list(site.node.inputs[:3])
    if site.node.input(3):
        pad = known(padding(site), COMPUTED)
        inputs[1] = builder.ints(pad.begin + pad.end)
    builder.update(site.node, tuple(inputs if inputs[-1] else inputs[:-1]))


def _wrap_pad(site: Site, builder: Builder) -> None:
    x, pad = site.node.inputs[0], known(padding(site), COMPUTED)
    for axis, (size, begin, end) in enumerate(zip(known(site.shape()), pad.begin, pad.end, strict=True)):
        require(0 <= begin <= size and 0 <= end <= size, "it wraps more than once, or crops")
        spans = ((size - begin, size), (0, size), (0, end))
        x = builder.concat([builder.slice(x, axis, *span) for span in spans if span[0] < span[1]], axis)
    builder.replace(x)


def _resize(site: Site, builder: Builder) -> None:
    node, inputs = site.node, site.node.inputs
    stretches = site.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    require(stretches or not site.ints(3), "it keeps the aspect ratio, which needs opset 18")
    if "axes" in node.attrs:
        how = known(sampling(site), COMPUTED)
        require(how.coordinates != "tf_crop_and_resize", "it crops only some axes, which needs opset 18")
        by_sizes = ("", builder.ints(known(site.out_shape()))) if site.ints(3) else None
        inputs = (inputs[0], "", *(by_sizes or (builder.constant(how.scales, "float32"),)))
    builder.update(site.node, inputs, axes=None, keep_aspect_ratio_policy=None)


def _grid_sample(site: Site, builder: Builder) -> None:
    require(site.rank() == 4, "only a GridSample of rank 4 exists below opset 20")
    mode = site.attr("mode", "linear")
    builder.update(site.node, mode={"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


def _dft(site: Site, builder: Builder) -> None:
    axis = int(known(site.scalar(2), COMPUTED)) if site.node.input(2) else -2
    builder.update(site.node, tuple(filter(None, site.node.inputs[:2])), axis=axis % known(site.rank()))


def _gemm(site: Site, builder: Builder) -> None:
    """Before opset 29, its first operand is a matrix, and a `beta` of 0 does not shield it from a bias of NaN."""
    a, b, bias = map(site.node.input, range(3))
    alpha, beta, rank = site.attr("alpha", 1.0), site.attr("beta", 1.0), known(site.rank())
    if rank == 2:
        return builder.update(site.node, (a, b) if beta == 0 else site.node.inputs)
    if site.attr("transA") and rank > 2:
        a = builder.transpose(a, (*range(rank - 2), rank - 1, rank - 2))
    if site.attr("transB"):
        b = builder.transpose(b, (1, 0))
    result = builder.op("MatMul", a, b)
    if alpha != 1:
        result = builder.op("Mul", result, alpha)
    if bias and beta != 0:
        result = builder.op("Add", result, bias if beta == 1 else builder.op("Mul", bias, beta))
    return builder.replace(result)


def _hamming_window(site: Site, builder: Builder) -> None:
    """Opset 29 changed the default coefficients."""
    coefficients = site.attr("alpha", 0.54), site.attr("beta", 0.46)
    require(np.allclose(coefficients, (25 / 46, 21 / 46), rtol=1e-6), "its coefficients need opset 29")
    builder.update(site.node, alpha=None, beta=None)


def _mod(site: Site, builder: Builder) -> None:
    is_float = "float" in known(site.dtype())
    require(site.attr("fmod") or not is_float, "a remainder of floats with the divisor's sign needs opset 28")
    builder.update(site.node)


def _scatter(site: Site, builder: Builder) -> None:
    require(site.attr("reduction") != "mean", "its reduction by the mean needs opset 29")
    builder.update(site.node)


def _bit_shift(site: Site, builder: Builder) -> None:
    """Before opset 28, a shift by all the bits of the type, or more, is undefined."""
    shifts = site.value(1)
    bits = 8 * np.dtype(known(site.dtype())).itemsize
    require(shifts is not None and (shifts < bits).all(), f"it may shift by {bits} bits or more, which needs opset 28")
    builder.update(site.node)


def _mean_variance_norm(site: Site, builder: Builder) -> None:
    require(math.isclose(site.attr("epsilon", 1e-9), 1e-9, rel_tol=1e-6), "its epsilon needs opset 29")
    require(site.attr("axes") != (), "its empty list of axes needs opset 29")
    builder.update(site.node, epsilon=None)


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_FORMS: Mapping[str, tuple[int, Form]] = {
    **{f"Reduce{kind}": (18, _reduce) for kind in _REDUCTIONS},
    "Split": (18, _split),
    "Pad": (18, _pad),
    "Resize": (18, _resize),
    "Mish": (18, _mish),
    "Gelu": (20, _gelu),
    "GridSample": (20, _grid_sample),
    "DFT": (20, _dft),
    "GroupNormalization": (21, _group_norm),
    "RMSNormalization": (23, _rms_norm),
    "Swish": (24, _swish),
    "Mod": (28, _mod),
    "BitShift": (28, _bit_shift),
    "ScatterElements": (29, _scatter),
    "ScatterND": (29, _scatter),
    "Gemm": (29, _gemm),
    "HammingWindow": (29, _hamming_window),
    "MeanVarianceNormalization": (29, _mean_variance_norm),
}


def older_form(op: str, attrs: Mapping[str, Any], opset: int, target: int) -> Form | None:
    """How to write an operator at the target opset, if not as it stands."""
    if op == "Pad" and attrs.get("mode") == "wrap" and target < 19:
        return _wrap_pad
    if op == "GroupNormalization" and target < 18:
        return _group_norm
    since, form = _FORMS.get(op, (0, None))
    if target < since <= opset:
        return form
    return next((forms[op] for since, forms in EARLY_FORMS.items() if target < since <= opset and op in forms), None)
