"""What operators of opsets 10 to 17 are called in an earlier opset, for the releases that want one."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.rewrite import known, require
from tidlcheck.formats.onnx.tensors import dtype_number
from tidlcheck.graph import Site
from tidlcheck.graph.views import clip_bounds, cuts, padding, sampling, softmax_axis, window

Form = Callable[[Site, Builder], None]
COMPUTED = "its settings are computed while the model runs"
_LARGEST = float(np.finfo(np.float32).max)


def standardized_rows(b: Builder, x: str, epsilon: float) -> str:
    """Over the last axis, in the order that TIDL fuses into one layer."""
    centred = b.op("Sub", x, b.reduce("ReduceMean", x, -1))
    variance = b.reduce("ReduceMean", b.op("Pow", centred, 2.0), -1)
    return b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, epsilon)))


def layer_norm(site: Site, b: Builder) -> None:
    node, shape = site.node, known(site.shape())
    require(not any(node.outputs[1:]), "its mean or deviation is an output")
    require(site.dtype() == "float32", "it does not compute in float32")
    axis = site.attr("axis", -1) % len(shape)
    rows = b.reshape(node.inputs[0], (*shape[:axis], math.prod(shape[axis:])))
    x = b.op("Mul", b.reshape(standardized_rows(b, rows, site.attr("epsilon", 1e-5)), shape), node.inputs[1])
    b.replace(b.op("Add", x, node.inputs[2]) if node.input(2) else x)


def without_ceil_mode(site: Site, b: Builder) -> None:
    """A MaxPool's padding never wins, so more of it makes the windows that `ceil_mode` adds."""
    if not site.attr("ceil_mode"):
        return b.update(site.node)
    seen, before, after = known(window(site)), known(site.shape()), known(site.out_shape())
    axes = zip(before[2:], after[2:], seen.begin, seen.end, seen.extent, seen.strides, strict=True)
    ends = tuple(max((count - 1) * stride + extent - n - begin, end) for n, count, begin, end, extent, stride in axes)
    is_exact = site.node.op == "MaxPool" and all(end < side for end, side in zip(ends, seen.kernel, strict=True))
    require(ends == seen.end or is_exact, "no padding makes the windows that its ceil_mode adds")
    return b.update(site.node, pads=[*seen.begin, *ends], ceil_mode=None, auto_pad=None)


def _hard_swish(site: Site, b: Builder) -> None:
    x = site.node.inputs[0]
    b.replace(b.op("Mul", x, b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)))


def _reshape(site: Site, b: Builder) -> None:
    require(not site.attr("allowzero") or 0 not in known(site.ints(1), COMPUTED), "it makes an empty tensor")
    b.update(site.node, allowzero=None)


def _cast_like(site: Site, b: Builder) -> None:
    b.replace(b.op("Cast", site.node.inputs[0], to=dtype_number(known(site.dtype(1)))))


def _roi_align(site: Site, b: Builder) -> None:
    require(site.attr("coordinate_transformation_mode") == "output_half_pixel", "its half-pixel shift needs opset 16")
    b.update(site.node, coordinate_transformation_mode=None)


def _softmax(site: Site, b: Builder) -> None:
    """Before opset 13, it takes in all later axes too."""
    shape = known(site.shape())
    axis = softmax_axis(site) % len(shape)
    if math.prod(shape[axis + 1 :]) == 1:
        return b.update(site.node, axis=axis)
    order = list(range(len(shape)))
    order[axis], order[-1] = order[-1], order[axis]
    rows = b.op(site.node.op, b.transpose(site.node.inputs[0], order), axis=len(shape) - 1)
    return b.replace(b.transpose(rows, order))


def _input_as_attribute(name: str) -> Form:
    def form(site: Site, b: Builder) -> None:
        values = known(site.ints(1), COMPUTED) if site.node.input(1) else ()
        require(values or not site.attr("noop_with_empty_axes"), "it reduces no axis")
        b.update(site.node, site.node.inputs[:1], **{name: list(values) or None, "noop_with_empty_axes": None})

    return form


def _resize_with_all_inputs(site: Site, b: Builder) -> None:
    x, roi, scales, sizes = map(site.node.input, range(4))
    empty = b.constant(np.zeros(0, np.float32))
    b.update(site.node, tuple(filter(None, (x, roi or empty, scales or empty, sizes))))


def _per_tensor(site: Site, b: Builder) -> None:
    require(math.prod(known(site.shape(1))) == 1, "it has a scale for each channel, which needs opset 13")
    b.update(site.node, axis=None)


def _pow(site: Site, b: Builder) -> None:
    x, exponent = site.node.inputs
    if site.dtype(1) != site.dtype():
        exponent = b.constant(known(site.value(1), "its operands differ in type"), known(site.dtype()))
    b.update(site.node, (x, exponent))


def _celu(site: Site, b: Builder) -> None:
    alpha = site.attr("alpha", 1.0)
    require(alpha > 0, "its alpha is not positive")
    b.replace(b.scale(b.op("Elu", b.scale(site.node.inputs[0], 1 / alpha), alpha=1.0), alpha))


def _clip(site: Site, b: Builder) -> None:
    low, high = (known(bound, COMPUTED) for bound in clip_bounds(site))
    b.update(site.node, site.node.inputs[:1], min=max(low, -_LARGEST), max=min(high, _LARGEST))


def _pad(site: Site, b: Builder) -> None:
    pad = known(padding(site), COMPUTED)
    b.update(site.node, site.node.inputs[:1], pads=[*pad.begin, *pad.end], value=float(known(pad.value, COMPUTED)))


def _plain_resize(site: Site, b: Builder) -> None:
    how = known(sampling(site), COMPUTED)
    is_plain = how.coordinates == "asymmetric" and (
        how.mode == "linear" or (how.mode, how.rounding) == ("nearest", "floor")
    )
    require(is_plain and min(how.scales) >= 1, "the way in which it samples needs opset 11")
    b.replace(b.op("Resize", site.node.inputs[0], np.array(how.scales, np.float32), mode=how.mode))


def _upsample(site: Site, b: Builder) -> None:
    require(min(known(sampling(site), COMPUTED).scales) >= 1, "it shrinks, which needs opset 10")
    b.replace(b.op("Upsample", *site.node.inputs, mode=site.attr("mode", "nearest")))


def _gemm(site: Site, b: Builder) -> None:
    bias = site.node.input(2) or b.constant(np.zeros(known(site.out_shape())[-1]), known(site.dtype()))
    b.update(site.node, (*site.node.inputs[:2], bias))


def _deconv(site: Site, b: Builder) -> None:
    require(
        site.attr("auto_pad", "NOTSET") == "NOTSET" and not site.attr("output_shape"), "opset 11 changed its auto_pad"
    )
    b.update(site.node)


def _axes_from_the_front(site: Site, b: Builder) -> None:
    node = site.node
    given = {name: np.array(node.attrs[name]) for name in ("axis", "axes") if node.attrs.get(name, ()) != ()}
    rank = len(known(site.type_of(node.output if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]).dims))
    b.update(node, **{name: np.where(axes < 0, axes + rank, axes).tolist() for name, axes in given.items()})


def _gather(site: Site, b: Builder) -> None:
    indices, axis = site.value(1), site.attr("axis", 0) % known(site.rank())
    is_from_the_end = indices is not None and (indices < 0).any()
    stored = b.constant(known(indices) % known(site.shape())[axis]) if is_from_the_end else site.node.inputs[1]
    b.update(site.node, (site.node.inputs[0], stored), axis=axis)


def _slice_axes(site: Site, b: Builder) -> None:
    inputs, axes = list(site.node.inputs), known(site.ints(3), COMPUTED) if site.node.input(3) else ()
    if min(axes, default=0) < 0:
        inputs[3] = b.constant([axis % known(site.rank()) for axis in axes], site.dtype(3))
    b.update(site.node, inputs)


def _slice(site: Site, b: Builder) -> None:
    seen = sorted(known(cuts(site), COMPUTED), key=lambda cut: cut.axis)
    require(seen, "it cuts no axis")
    require(all(cut.step == 1 for cut in seen), "its steps need opset 10")
    kept = [cut.indices(known(site.shape())[cut.axis]) for cut in seen]
    bounds = {"starts": [part.start for part in kept], "ends": [part.stop for part in kept]}
    b.update(site.node, site.node.inputs[:1], axes=[cut.axis for cut in seen], **bounds)


def _top_k(site: Site, b: Builder) -> None:
    b.update(site.node, site.node.inputs[:1], k=int(known(site.scalar(1), COMPUTED)))


_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_WITH_AXES = (
    *("ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "OneHot", "Split", "Squeeze", "TopK", "Unsqueeze"),
    *_SOFTMAXES,
    *(f"Reduce{kind}" for kind in _REDUCTIONS),
)

EARLY_FORMS: Mapping[int, Mapping[str, Form]] = {
    17: {"LayerNormalization": layer_norm},
    16: {"RoiAlign": _roi_align},
    15: {"CastLike": _cast_like},
    14: {"HardSwish": _hard_swish, "Reshape": _reshape},
    13: {
        **dict.fromkeys(_SOFTMAXES, _softmax),
        **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), _input_as_attribute("axes")),
        **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _per_tensor),
        "Split": _input_as_attribute("split"),
        "Resize": _resize_with_all_inputs,
    },
    12: {"Pow": _pow, "Celu": _celu},
    11: {
        **dict.fromkeys(_WITH_AXES, _axes_from_the_front),
        "Clip": _clip,
        "ConvTranspose": _deconv,
        "Gather": _gather,
        "Gemm": _gemm,
        "Pad": _pad,
        "Resize": _plain_resize,
        "Slice": _slice_axes,
    },
    10: {
        "AveragePool": without_ceil_mode,
        "MaxPool": without_ceil_mode,
        "Resize": _upsample,
        "Slice": _slice,
        "TopK": _top_k,
    },
}
"""By the opset that changed the operator."""

STOPS = (17, 13, 11, 10)
"""A long way down passes these opsets, so that no operator needs two forms at once."""
