"""Each difference between releases, on the releases on both sides of it."""

import numpy as np
import pytest

from support.linting import in_float, lint, named
from support.models import Net

IMAGE = (1, 4, 8, 8)
F = np.float32


def one(op, *operands, shape=IMAGE, opset=11, variables=(), **attrs):
    """A node behind a layer that every release has. `variables` are the shapes of further inputs."""
    net = Net(opset, ir_version=7)
    others = [net.input(*more) for more in variables]
    operands = [net.random(*operand) if isinstance(operand, tuple) else operand for operand in operands]
    net(op, net.input(*shape), *others, *operands, **attrs)
    return net


def conv(kernel, stride=1, group=1, shape=(1, 4, 24, 24), opset=11, **attrs):
    net = Net(opset, ir_version=7)
    net.conv(
        net.input(*shape),
        4,
        4,
        kernel,
        group=group,
        strides=[stride] * 2 if isinstance(stride, int) else stride,
        **attrs,
    )
    return net


def deconv(kernel, pad, stride=2, group=1, **attrs):
    weights = (4, 4 // group, kernel, kernel)
    return one(
        "ConvTranspose", weights, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4, group=group, **attrs
    )


def pool(op, kernel, stride, pad=0, **attrs):
    kernel, stride = ([side] * 2 if isinstance(side, int) else side for side in (kernel, stride))
    return one(op, kernel_shape=kernel, strides=stride, pads=[pad] * 4, **attrs)


def resize(scale=2, mode="nearest", coordinates="asymmetric", rounding="floor", opset=11, by_sizes=False):
    empty = np.zeros(0, F)
    how = (empty, [1, 4, 8 * scale, 8 * scale]) if by_sizes else (np.array([1, 1, scale, scale], F),)
    return one(
        "Resize", empty, *how, opset=opset, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding
    )


def cut(axis=1, step=1, opset=11, shape=IMAGE):
    return one("Slice", [0], [1 + step], [axis], [step], opset=opset, shape=shape)


def attention():
    net = Net(11, ir_version=7)
    net("MatMul", net("Softmax", net.input(1, 2, 4, 4), axis=3), net.input(1, 2, 4, 6))
    return net


def layer_norm():
    net = Net(11, ir_version=7)
    x = net.input(1, 6, 8)
    centred = net("Sub", x, net("ReduceMean", x, axes=[-1]))
    variance = net("ReduceMean", net("Pow", centred, 2.0), axes=[-1])
    net("Div", centred, net("Sqrt", net("Add", variance, 1e-5)))
    return net


def gelu():
    net = Net(11, ir_version=7)
    x = net.input(*IMAGE)
    net("Mul", net("Mul", x, net("Add", net("Erf", net("Div", x, 2**0.5)), 1.0)), 0.5)
    return net


def patch_merging():
    net = Net(11, ir_version=7)
    x = net("Reshape", net("Relu", net.input(1, 64, 4)), [1, 8, 8, 4])
    halves = (net("Slice", net("Slice", x, [h], [8], [1], [2]), [w], [8], [2], [2]) for w in (0, 1) for h in (0, 1))
    net("Concat", *halves, axis=-1)
    return net


def shuffle(pixels=False):
    net = Net(9, ir_version=7)
    split, order, joined = (
        ([1, 1, 2, 2, 8, 8], [0, 1, 4, 2, 5, 3], [1, 1, 16, 16])
        if pixels
        else ([1, 2, 2, 8, 8], [0, 2, 1, 3, 4], IMAGE)
    )
    net("Reshape", net("Transpose", net("Reshape", net("Relu", net.input(*IMAGE)), split), perm=order), list(joined))
    return net


def gated_unit():
    net = Net(11, ir_version=7)
    value, gate = net("Split", net.input(*IMAGE), outputs=2, axis=1)
    net("Mul", value, net("Sigmoid", gate))
    return net


def after(first, op, *operands, **attrs):
    net = Net(11, ir_version=7)
    net("Relu", net(op, net(first, net.input(*IMAGE)), *operands, **attrs))
    return net


def transposed(shape, perm):
    net = Net(11, ir_version=7)
    net("Transpose", net("Reshape", net("Relu", net.input(*IMAGE)), shape), perm=perm)
    return net


def recurrent(op, gates, **attrs):
    return one(op, (1, 4 * gates, 3), (1, 4 * gates, 4), shape=(5, 1, 3), hidden_size=4, **attrs)


def quantized():
    net = Net(11, ir_version=7)
    net(
        "Relu",
        net("DequantizeLinear", net("QuantizeLinear", net.input(*IMAGE), F(0.1), np.int8(0)), F(0.1), np.int8(0)),
    )
    return net


def lookup():
    net = Net(11, ir_version=7)
    net("Gather", net.random(6, 4), net.input(3, dtype="int32"), axis=0)
    return net


def scatter(base=None, channels=1, **attrs):
    net = Net(16, ir_version=7)
    data = net.input(channels, 4, 6) if base is None else np.full((channels, 4, 6), base, F)
    net("ScatterND", data, net.input(channels, 1, 2, dtype="int64"), net.input(channels, 1, 6), **attrs)
    return net


def lstm(*more, **attrs):
    return one("LSTM", (1, 16, 3), (1, 16, 4), *more, shape=(5, 1, 3), hidden_size=4, **attrs)


def typed(op, *dtypes):
    net = Net(17)
    net(op, *(net.input(*IMAGE, dtype=dtype) for dtype in dtypes))
    return net


def long_outputs(length):
    net = Net(11, ir_version=7)
    net("Relu", net.input(*IMAGE))
    model = net.model()
    model.graph.output[0].name = model.graph.node[0].output[0] = "o" * length
    return model


ALONE, SMALL, WIDE = {"flow": "standalone"}, {"device": "am62a"}, {"bits": 16}
GRID = {"opset": 16, "padding_mode": "zeros", "align_corners": 0}

# A model, the verdict on each release, and settings. "warned" is accelerated with a warning.
CASES = {
    # Convolutions
    "dilation 4": (conv(3, dilations=[4, 4], pads=[4] * 4, opset=9), "1.0 accelerated"),
    "dilation 8": (conv(3, dilations=[8, 8], pads=[8] * 4, opset=9), "1.0 warned, 8.2 accelerated, 9.2 accelerated"),
    "2x2": (conv(2, 2, pads=[0] * 4), "8.2 partial, 8.6 accelerated, 9.2 accelerated"),
    "2x2 s1": (conv(2, pads=[0] * 4), "8.2 partial, 8.6 accelerated, 9.0 accelerated"),
    "3x3 s3": (conv(3, 3, pads=[0] * 4), "8.2 partial, 8.6 accelerated, 9.2 accelerated"),
    "7x7 s2": (conv(7, 2), "8.2 accelerated"),
    "11x11 s4": (conv(11, 4, pads=[2] * 4, shape=(1, 4, 27, 27)), "8.2 accelerated, 8.6 partial, 9.2 partial"),
    "patches": (conv(4, 4, pads=[0] * 4), "9.0 partial, 9.1 accelerated"),
    "ragged patches": (conv(5, 5, pads=[0] * 4), "9.2 accelerated, 11.2 partial"),
    "9x9": (conv(9), "9.2 partial"),
    "9x9 alone": (conv(9), "9.2 unknown, 10.0 fails", ALONE),
    "9x9 s2 alone": (conv(9, 2), "9.2 fails", ALONE),
    "5x5 s4 alone": (conv(5, 4), "9.2 fails", ALONE),
    "unequal strides alone": (conv(3, [1, 2]), "9.2 fails", ALONE),
    "depthwise 5x5 s2": (conv(5, 2, 4), "8.2 partial, 9.2 partial, 10.0 accelerated"),
    "depthwise 1x1 s2": (conv(1, 2, 4), "9.2 partial, 10.0 accelerated, 10.1 accelerated, 11.0 partial"),
    "depthwise 1x3": (conv((1, 3), 1, 4), "11.0 partial, 11.1 unknown, 11.2 accelerated"),
    "pad beyond the width": (
        conv(7, shape=(1, 4, 8, 2)),
        "9.2 accelerated, 10.0 partial, 11.0 partial, 11.2 accelerated",
    ),
    "deconv 4x4": (deconv(4, 1), "8.2 accelerated, 11.0 accelerated"),
    "deconv 2x2": (deconv(2, 0), "1.0 unknown, 8.2 accelerated"),
    "deconv 8x8": (deconv(8, 3), "8.2 accelerated, 8.6 partial, 9.2 partial"),
    "deconv 3x3": (
        deconv(3, 1, output_padding=[1, 1]),
        "8.2 partial, 9.1 accelerated, 10.1 accelerated, 11.0 partial, 11.2 accelerated",
    ),
    "deconv 5x5": (deconv(5, 1, 4, output_padding=[1, 1]), "11.0 partial, 11.2 accelerated"),
    "deconv groups": (deconv(4, 1, group=4), "10.1 accelerated, 11.0 partial"),
    "output_padding": (deconv(4, 1, output_padding=[1, 1]), "9.0 wrong, 9.1 accelerated"),
    "wide deconv on a small device": (deconv(4, 1), "8.6 accelerated, 9.0 partial", SMALL | WIDE),
    # Pools
    "2x2 pool s1": (pool("MaxPool", 2, 1), "8.2 accelerated, 8.6 partial, 9.2 partial, 11.0 accelerated, 11.2 partial"),
    "unpadded 3x3 s1": (pool("AveragePool", 3, 1), "8.2 accelerated, 8.6 partial, 9.2 partial, 10.0 accelerated"),
    "padded 3x3 s1": (pool("MaxPool", 3, 1, 1), "9.2 accelerated"),
    "oblong max": (pool("MaxPool", [1, 2], [1, 2]), "9.1 partial, 9.2 accelerated"),
    "5x5 at 16 bits": (pool("MaxPool", 5, 1, 2), "9.1 partial, 9.2 accelerated, 10.0 partial", WIDE),
    "ceil_mode": (pool("MaxPool", 3, 2, ceil_mode=1), "8.6 wrong, 9.2 wrong, 10.0 unknown, 11.0 unknown"),
    "idle ceil_mode": (pool("MaxPool", 2, 2, ceil_mode=1), "9.2 accelerated"),
    "dilated pool": (pool("MaxPool", 2, 2, dilations=[2, 2]), "9.2 wrong, 10.1 unknown, 11.0 partial"),
    "storage_order": (pool("MaxPool", 2, 2, storage_order=1), "10.1 accelerated, 11.0 partial"),
    "large plane": (
        one("GlobalAveragePool", shape=(1, 4, 33, 32)),
        "9.2 accelerated, 10.0 warned, 10.1 warned, 11.0 partial",
    ),
    # Arithmetic
    "Add of a constant": (one("Add", (4, 1, 1)), "1.0 unknown, 8.2 unknown, 8.6 accelerated"),
    "Add of a plane": (one("Add", IMAGE), "9.0 unknown, 9.1 accelerated"),
    "Add of vectors": (one("Add", shape=(1, 6), variables=[(1, 6)]), "8.6 partial, 9.1 accelerated"),
    "Add of vectors alone": (one("Add", shape=(1, 6), variables=[(1, 6)]), "8.6 accelerated", ALONE),
    "Sum": (one("Sum", variables=[IMAGE]), "8.2 partial, 8.6 accelerated"),
    "gate": (one("Mul", variables=[(1, 4, 1, 1)]), "9.1 partial, 09_02_00_05 partial, 09_02_06_00 accelerated"),
    "broadcast along W": (one("Mul", variables=[(1, 4, 8, 1)]), "10.1 partial, 11.0 accelerated"),
    "broadcast along the batch": (one("Add", shape=(2, 4, 8, 8), variables=[IMAGE]), "11.0 partial"),
    "Sub of a constant": (one("Sub", (4, 1, 1)), "8.2 partial, 8.6 accelerated"),
    "Sub of a row": (one("Sub", (8,)), "9.0 partial, 10.0 accelerated"),
    "Sub of a plane": (one("Sub", (8, 8)), "10.0 partial, 11.0 partial, 11.2 accelerated"),
    "Sub of two variables": (
        one("Sub", variables=[IMAGE]),
        "8.6 partial, 11.0 partial, 11.1 unknown, 11.2 accelerated",
    ),
    "Div by a constant": (one("Div", 3.0), "9.0 partial, 9.1 unknown, 9.2 accelerated"),
    "Div of two variables": (one("Div", variables=[IMAGE]), "10.1 partial, 11.0 accelerated"),
    "Pow": (one("Pow", 2.0), "10.0 partial, 10.1 accelerated"),
    "Pow by a variable": (one("Pow", variables=[IMAGE]), "11.0 unknown, 11.2 partial"),
    "Max": (one("Max", variables=[IMAGE]), "10.0 partial, 10.1 accelerated"),
    "Min": (one("Min", variables=[IMAGE]), "11.0 partial, 11.2 accelerated"),
    "Expand": (one("Expand", [1, 4, 8, 8], shape=(1, 4, 1, 8)), "11.0 partial, 11.2 accelerated"),
    # Activations
    "Sigmoid": (one("Sigmoid", opset=9), "1.0 fails, 8.2 warned, 8.5 accelerated, 8.6 accelerated"),
    "LeakyRelu": (one("LeakyRelu", alpha=0.1, opset=9), "1.0 unknown, 8.2 accelerated"),
    "Clip": (one("Clip", min=0.0, max=6.0, opset=9), "1.0 unknown, 8.2 accelerated"),
    "Clip at opset 12": (one("Clip", 0.0, 6.0, opset=12), "9.0 wrong, 9.1 accelerated"),
    "Clip above zero": (one("Clip", 1.0, 6.0), "9.2 partial, 10.1 partial"),
    "PRelu": (one("PRelu", (4, 1, 1), opset=9), "1.0 wrong, 8.6 wrong, 9.2 wrong, 10.0 accelerated"),
    "PRelu along W": (one("PRelu", (8,)), "11.0 unknown, 11.2 partial"),
    "HardSigmoid's beta": (
        one("HardSigmoid", alpha=0.2, beta=0.4),
        "8.6 wrong, 9.2 wrong, 10.0 unknown, 11.2 accelerated",
    ),
    **{op: (one(op), "8.2 partial, 8.6 accelerated") for op in ("Tanh", "HardSigmoid", "Elu")},
    **{f"{op} at 16 bits": (one(op), "9.2 partial, 10.0 accelerated", WIDE) for op in ("Tanh", "HardSigmoid", "Elu")},
    "Tanh on a small device": (one("Tanh"), "9.2 partial, 10.0 accelerated", SMALL),
    "Tanh alone at 16 bits": (one("Tanh"), "9.2 accelerated", WIDE | ALONE),
    **{
        op: (one(op, opset=18), "10.0 partial, 10.1 accelerated")
        for op in ("Abs", "Asin", "Asinh", "Exp", "Floor", "HardSwish", "Log", "Mish", "Sin", "Sqrt")
    },
    **{op: (one(op), "10.1 partial, 11.0 accelerated") for op in ("Acos", "Atan", "Cos", "Cosh", "Neg", "Sinh", "Tan")},
    "Erf": (one("Erf"), "9.2 partial, 11.0 partial, 11.2 accelerated"),
    # Products and normalisations
    "Gemm": (one("Gemm", (5, 6), (5,), shape=(1, 6), transB=1, opset=9), "1.0 accelerated, 8.2 accelerated"),
    "Gemm untransposed": (
        one("Gemm", (6, 5), (5,), shape=(1, 6), transB=0),
        "9.0 partial, 9.1 unknown, 9.2 accelerated",
    ),
    "Gemm without transB": (one("Gemm", (6, 5), (5,), shape=(1, 6)), "9.0 wrong, 9.2 accelerated"),
    "Gemm of several rows": (one("Gemm", (5, 6), (5,), shape=(3, 6), transB=1), "9.0 partial, 9.1 accelerated"),
    "MatMul": (one("MatMul", (8, 5)), "9.0 partial, 9.1 accelerated"),
    "MatMul of four long dims": (one("MatMul", (8, 5), shape=(2, 4, 8, 8)), "9.1 partial, 10.0 accelerated"),
    "MatMul broadcast": (one("MatMul", variables=[(1, 1, 8, 5)]), "9.1 partial, 9.2 accelerated"),
    "mixed signs": (attention(), "9.1 partial, 10_00_04_00 partial, 10_00_06_00 warned, 11.0 warned, 11.2 accelerated"),
    "mixed signs on AM68A": (attention(), "9.1 accelerated", {"device": "am68a"}),
    "LayerNormalization": (one("LayerNormalization", (8,), (8,), axis=-1, opset=17), "9.2 partial, 10.0 accelerated"),
    "InstanceNormalization": (one("InstanceNormalization", (4,), (4,)), "10.1 partial, 11.0 accelerated"),
    "flat Softmax": (one("Softmax", shape=(1, 6), axis=1, opset=9), "1.0 accelerated"),
    "Softmax on W": (one("Softmax", axis=3), "9.0 unknown, 9.1 accelerated"),
    "Softmax on W alone": (one("Softmax", axis=3), "9.0 fails, 9.1 accelerated", ALONE),
    "Softmax on a board": (one("Softmax", axis=3), "9.2 accelerated, 10_00_02_00 warned, 10_00_04_00 accelerated"),
    "Softmax on an AM68A": (one("Softmax", axis=3), "10_00_02_00 accelerated", {"device": "am68a"}),
    "Softmax on H": (one("Softmax", axis=2, opset=13), "9.1 partial, 9.2 accelerated, 10.1 partial, 11.0 accelerated"),
    "Softmax on C": (one("Softmax", axis=1, opset=13), "9.2 wrong, 11.0 partial"),
    "Softmax at 16 bits": (one("Softmax", axis=3), "9.1 partial, 09_02_07_00 partial, 09_02_09_00 accelerated", WIDE),
    # Patterns
    "layer norm": (layer_norm(), "9.0 partial, 9.1 accelerated, 11.0 accelerated"),
    "layer norm alone": (layer_norm(), "9.0 fails, 9.1 accelerated", ALONE),
    "layer norm at 16 bits": (layer_norm(), "9.1 partial, 9.2 accelerated", WIDE),
    "GELU": (gelu(), "9.0 partial, 9.1 accelerated, 11.0 accelerated"),
    "patch merging": (patch_merging(), "9.0 partial, 9.1 accelerated", {"ort_optimizer": "off"}),
    "channel shuffle": (shuffle(), "1.0 accelerated, 8.2 accelerated, 9.0 accelerated"),
    "pixel shuffle": (shuffle(pixels=True), "8.6 accelerated"),
    "pixel shuffle on a small device": (shuffle(pixels=True), "8.6 partial", SMALL),
    "gated unit taken for SiLU": (
        gated_unit(),
        "10.1 accelerated, 11_00_06_00 accelerated, 11_00_07_00 wrong, 12.0 wrong",
    ),
    "Q/DQ": (quantized(), "9.0 partial, 9.1 warned"),
    # Reductions
    "ReduceMean": (one("ReduceMean", axes=[3], keepdims=1), "11.0 partial, 11.2 accelerated"),
    "ReduceSum": (one("ReduceSum", axes=[3], keepdims=1), "11.0 partial, 11.2 accelerated"),
    "ReduceMax": (one("ReduceMax", axes=[2], keepdims=1), "8.2 partial, 8.6 unknown, 9.1 unknown, 9.2 accelerated"),
    "ReduceMin": (one("ReduceMin", axes=[2], keepdims=1), "9.0 unknown, 9.2 partial, 10.0 accelerated"),
    "ArgMax": (one("ArgMax", axis=1, keepdims=1), "11_00_06_00 warned, 11_00_07_00 accelerated"),
    "ArgMax dropping its axis": (one("ArgMax", axis=1, keepdims=0), "9.2 unknown, 10.0 partial"),
    "ArgMax of the last": (
        one("ArgMax", axis=1, keepdims=1, select_last_index=1, opset=13),
        "9.2 partial, 11.0 partial",
    ),
    "ArgMin": (one("ArgMin", axis=1, keepdims=1), "11.0 partial, 11.2 accelerated"),
    "TopK on H": (one("TopK", [2], axis=2, outputs=2), "10.0 partial, 10.1 accelerated"),
    "TopK on W": (one("TopK", [2], axis=3, outputs=2), "11.0 partial, 11.2 accelerated"),
    # Resizing and padding
    "Upsample": (
        one("Upsample", np.array([1, 1, 2, 2], F), mode="nearest", opset=9),
        "1.0 accelerated, 8.2 accelerated",
    ),
    "Upsample by 3": (one("Upsample", np.array([1, 1, 3, 3], F), mode="nearest", opset=9), "8.2 partial, 9.2 unknown"),
    "Resize": (resize(), "1.0 unknown, 8.2 partial, 8.6 accelerated"),
    "Resize by 3": (resize(3), "9.1 partial, 9.2 unknown, 10.1 unknown, 11.0 partial"),
    "Resize at opset 13": (resize(opset=13), "9.0 partial, 9.1 accelerated"),
    "Resize by 4 at opset 13, alone": (resize(4, opset=13), "9.0 wrong, 9.1 accelerated", ALONE),
    "Resize by sizes": (resize(by_sizes=True), "9.0 partial, 9.2 partial, 10.0 unknown, 11.2 accelerated"),
    "Resize by doubled sizes, alone": (resize(by_sizes=True), "9.0 accelerated, 9.2 fails", ALONE),
    "Resize without a mode": (resize(mode=None), "9.0 partial, 9.1 accelerated"),
    "round_prefer_floor": (
        resize(2, "nearest", "half_pixel", "round_prefer_floor"),
        "10.1 unknown, 11.0 partial, 11.2 accelerated",
    ),
    "align_corners": (resize(2, "linear", "align_corners"), "10.1 wrong, 11.0 partial, 11.2 wrong, 12.0 wrong"),
    "Pad": (one("Pad", pads=[0, 0, 1, 1] * 2, opset=9), "1.0 fails, 8.2 accelerated"),
    "Pad at opset 13": (one("Pad", [0, 0, 1, 1] * 2, opset=13), "9.0 partial, 9.1 accelerated"),
    "reflecting Pad": (one("Pad", [0, 0, 1, 1] * 2, mode="reflect"), "9.0 wrong, 9.2 partial, 10.0 wrong"),
    "Pad with ones": (one("Pad", [0, 0, 1, 1] * 2, 1.0), "9.0 wrong, 11.0 unknown, 11.2 partial"),
    # Data movement
    "Concat on H": (
        one("Concat", variables=[IMAGE], axis=2),
        "8.2 partial, 09_02_07_00 partial, 09_02_09_00 accelerated",
    ),
    "Concat with a constant": (one("Concat", IMAGE, axis=1), "9.0 unknown, 9.1 accelerated"),
    "Slice": (cut(), "1.0 unknown, 8.2 partial, 8.6 accelerated"),
    "Slice at opset 13": (cut(opset=13), "9.0 partial, 9.1 accelerated"),
    "Slice at opset 17": (cut(opset=17), "9.2 wrong, 10.0 accelerated"),
    "Slice from the end": (cut(-1), "9.0 partial, 9.2 wrong, 10.0 accelerated"),
    "Slice of the batch": (cut(0, shape=(4, 4, 8, 8)), "9.0 partial, 9.2 partial"),
    "Slice in a batch": (cut(shape=(2, 4, 8, 8)), "9.2 accelerated, 10.1 partial, 11.0 accelerated"),
    "Slice with a step": (cut(step=2), "11.2 partial, 11.2.16 unknown, 12.0 accelerated"),
    "vector Slice with a step": (cut(0, 2, shape=(8,)), "12.0 partial"),
    "Split on H": (one("Split", axis=2, outputs=2), "8.2 partial, 8.6 accelerated"),
    "Split sizes as an input": (one("Split", [1, 3], axis=1, outputs=2, opset=13), "9.0 wrong, 9.1 accelerated"),
    "Reshape": (after("Relu", "Reshape", [1, 4, 4, 16]), "8.2 partial, 8.6 accelerated"),
    "Reshape of a pool": (after("GlobalAveragePool", "Reshape", [1, 4]), "8.2 accelerated"),
    "Reshape to 5 dims": (after("Relu", "Reshape", [1, 2, 2, 8, 8]), "9.0 partial, 9.1 accelerated"),
    "Reshape of the batch": (after("Relu", "Reshape", [2, 2, 8, 8]), "9.0 partial, 9.1 accelerated"),
    "Flatten from axis 2": (after("Relu", "Flatten", axis=2), "9.0 wrong, 9.1 accelerated"),
    "Squeeze": (after("Relu", "Squeeze", axes=[0]), "8.2 partial, 8.6 accelerated"),
    "Unsqueeze": (after("Relu", "Unsqueeze", axes=[0]), "10.1 partial, 11.0 accelerated"),
    "Cast inside": (after("Relu", "Cast", to=1), "8.2 partial, 8.6 accelerated, 9.2 accelerated, 10.0 partial"),
    "Dropout alone": (after("Relu", "Dropout"), "8.2 fails, 8.6 accelerated, 9.2 accelerated, 10.0 fails", ALONE),
    "Dropout": (after("Relu", "Dropout"), "9.2 partial"),
    "Identity": (
        after("Relu", "Identity"),
        "8.2 partial, 8.6 accelerated, 9.2 accelerated, 10.0 partial",
        {"ort_optimizer": "off"},
    ),
    "Identity alone": (after("Relu", "Identity"), "9.0 fails, 9.2 accelerated", ALONE),
    "Transpose": (one("Transpose", perm=[0, 2, 3, 1]), "9.0 partial, 9.1 accelerated"),
    "Transpose of a sequence": (transposed([1, 4, 64], [2, 0, 1]), "8.6 partial, 9.0 accelerated"),
    "Transpose of 4 dims behind a Reshape": (transposed([1, 4, 4, 16], [0, 2, 3, 1]), "9.0 partial"),
    "Transpose of 5 dims": (
        one("Transpose", shape=(2, 2, 3, 4, 5), perm=[0, 2, 1, 3, 4]),
        "9.1 partial, 9.2 accelerated",
    ),
    "Transpose of the batch": (one("Transpose", perm=[1, 0, 2, 3]), "10.1 partial, 11.0 accelerated"),
    "Transpose of the last of 5": (
        one("Transpose", shape=(2, 2, 3, 4, 5), perm=[0, 1, 2, 4, 3]),
        "10.1 partial, 11.0 accelerated",
    ),
    "Transpose of the last to the front": (
        one("Transpose", shape=(2, 2, 3, 4, 5), perm=[4, 3, 2, 1, 0]),
        "11.0 accelerated, 11.2 partial",
    ),
    "DepthToSpace": (one("DepthToSpace", blocksize=2, opset=9), "1.0 fails, 8.2 accelerated"),
    "DepthToSpace as DCR": (
        one("DepthToSpace", blocksize=2, shape=(1, 8, 4, 4)),
        "9.0 wrong, 9.2 unknown, 11.2 accelerated",
    ),
    "DepthToSpace by 3": (one("DepthToSpace", blocksize=3, shape=(1, 9, 4, 4)), "10.1 partial, 11.0 accelerated"),
    "DepthToSpace on a small device": (
        one("DepthToSpace", blocksize=2),
        "8.6 accelerated, 9.0 partial, 10.1 partial, 11.0 accelerated",
        SMALL,
    ),
    "SpaceToDepth": (one("SpaceToDepth", blocksize=2), "10.1 partial, 11.0 accelerated"),
    "Gather of rows": (one("Gather", [0, 2], shape=(6, 4), axis=0), "9.0 partial, 9.1 accelerated"),
    "Gather of planes": (one("Gather", [0, 2], axis=1), "10.1 partial, 11.0 accelerated"),
    "Gather inside": (one("Gather", [0, 1], axis=2), "11.0 partial, 11.2 accelerated"),
    "ScatterND": (scatter(0), "9.1 accelerated"),
    "ScatterND onto data": (scatter(), "9.2 wrong, 10.0 accelerated"),
    "ScatterND adding": (scatter(0, reduction="add"), "10.1 partial, 11.0 accelerated"),
    "ScatterND into channels": (scatter(0, channels=2), "10.1 partial, 11.0 accelerated"),
    "GridSample": (one("GridSample", (1, 4, 4, 2), mode="nearest", **GRID), "9.2 partial, 10.0 accelerated"),
    "bilinear GridSample": (one("GridSample", (1, 4, 4, 2), mode="bilinear", **GRID), "10.1 partial, 11.0 accelerated"),
    "variable grid": (
        one("GridSample", variables=[(1, 4, 4, 2)], mode="nearest", **GRID),
        "10.1 partial, 11.0 accelerated",
    ),
    "DeformConv": (one("DeformConv", (4, 4, 3, 3), (1, 18, 6, 6), opset=19), "10.1 fails, 11.0 unknown"),
    "names of 500 bytes": (long_outputs(500), "9.0 warned", ALONE),
    "names of 501 bytes": (long_outputs(501), "9.0 fails, 9.1 warned", ALONE),
    "file names of 223 bytes": (long_outputs(223), "9.0 warned"),
    "file names of 224 bytes": (long_outputs(224), "8.2 fails, 9.0 fails, 9.1 warned"),
    "no stored shapes": (after("Relu", "Relu").model(shapes=False), "8.2 fails, 8.6 fails, 9.0 partial"),
    "batch of large maps": (one("Relu", shape=(2, 16, 224, 224)), "8.6 warned, 9.0 accelerated"),
    "one large map": (one("Relu", shape=(1, 16, 224, 224)), "8.6 accelerated"),
    # Newer than 11.2
    "Tile": (one("Tile", [1, 2, 2, 2]), "11.2 partial, 11_02_08_00 unknown, 11_02_12_00 accelerated, 12.0 accelerated"),
    "Tile on four axes": (one("Tile", [2, 2, 2, 2]), "12.0 partial"),
    "LSTM": (lstm(), "11_02_13_00 partial, 11_02_14_00 unknown, 11_02_16_00 accelerated, 11_02_17_00 accelerated"),
    "GRU": (recurrent("GRU", 3, linear_before_reset=1), "11.2.12 partial, 11.2.16 accelerated"),
    "GRU of named activations": (recurrent("GRU", 3, activations=["Sigmoid", "Tanh"]), "11.2.16 accelerated"),
    "GRU of other activations": (recurrent("GRU", 3, activations=["Tanh", "Tanh"]), "11.2.16 partial"),
    "RNN": (recurrent("RNN", 1, activations=["Tanh"]), "11.2.12 partial, 11.2.16 accelerated"),
    "RNN with a Relu": (recurrent("RNN", 1, activations=["Relu"]), "11.2.16 partial"),
    "RNN with a clip": (recurrent("RNN", 1, clip=1.0), "11.2.16 partial"),
    "GatherND": (one("GatherND", [[0, 1]]), "11.2.12 partial, 11.2.16 accelerated"),
    "GatherElements": (one("GatherElements", [[0, 1]], shape=(3, 2)), "11.2.12 partial, 11.2.16 accelerated"),
    "Mod": (one("Mod", 3.0, fmod=1), "11.2 partial, 11.2.12 unknown, 11.2.16 accelerated"),
    "Shape": (after("Relu", "Shape"), "11.2.16 accelerated", {"ort_optimizer": "off"}),
    "Cast inside, on newer tools": (after("Relu", "Cast", to=1), "11.2.12 partial, 11.2.16 accelerated"),
    "LSTM with a clip": (lstm(clip=1.0), "12.0 partial"),
    "LSTM of whole sequences": (lstm((1, 32), np.array([5], "int32")), "12.0 accelerated"),
    "LSTM of shorter sequences": (lstm((1, 32), np.array([4], "int32")), "12.0 partial"),
    "Greater": (typed("Greater", "float32", "float32"), "11.2 partial, 12.0 accelerated"),
    "Equal on int64": (typed("Equal", "int64", "int64"), "12.0 partial"),
    "And": (typed("And", "bool", "bool"), "11.2 partial, 12.0 accelerated"),
    "IsNaN": (typed("IsNaN", "float32"), "11.2 partial, 12.0 accelerated"),
    "Where": (typed("Where", "bool", "float32", "float32"), "11.2 partial, 12.0 accelerated"),
    "Softplus": (one("Softplus"), "11.2 partial, 12.0 partial"),
    **{op: (one(op, opset=13), "11.2.16 partial, 12.0 partial") for op in ("Selu", "Celu", "Softsign", "Sign")},
    **{op: (one(op, opset=13), "11.2.12 partial, 11.2.16 accelerated") for op in ("Ceil", "Round")},
}


@pytest.mark.parametrize("name", CASES)
def test_verdicts_on_both_sides(name):
    model, expected, *settings = CASES[name]
    releases = expected.split()[::2]
    reports = [(release, in_float(lint(model, release=release, **dict(*settings)))) for release in releases]

    def verdict(report):
        warnings = [
            found
            for found in report.findings
            if found.severity == "warning" and not found.code.startswith(("G202", "G212"))
        ]
        return "warned" if report.verdict == "accelerated" and warnings else report.verdict

    said = ", ".join(f"{release} {verdict(report)}" for release, report in reports)
    assert said == expected, [(release, [found.message for found in report.findings]) for release, report in reports]


def test_gathering_from_a_constant_is_refused_from_10_1():
    said = {
        release: " ".join(f.message for f in lint(lookup(), release=release).findings) for release in ("10.0", "10.1")
    }
    assert ["its data is a constant" in text for text in said.values()] == [False, True]


@pytest.mark.parametrize(
    ("release", "opset", "ir_version"),
    [
        ("8.2", 13, 7),
        ("9.0", 13, 7),
        ("9.1", 18, 8),
        ("10.0", 18, 8),
        ("10.1", 19, 9),
        ("11.1", 19, 9),
        ("11_02_13_00", 19, 9),
        ("11_02_14_00", 21, 10),
        ("11_02_16_00", 21, 10),
        ("12.0", 21, 10),
    ],
)
def test_the_newest_versions_that_the_runtime_loads(release, opset, ir_version):
    def verdict(*versions):
        model = one("Relu").model()
        model.opset_import[0].version, model.ir_version = versions
        return lint(model, release=release).verdict

    assert verdict(opset, ir_version) == "accelerated"
    assert verdict(opset + 1, ir_version) == verdict(opset, ir_version + 1) == "fails"


@pytest.mark.parametrize(
    ("release", "opset", "warns"),
    [
        ("1.0", 9, False),
        ("1.0", 11, True),
        ("8.6", 9, False),
        ("8.6", 10, True),
        ("9.0", 11, False),
        ("9.1", 10, False),
    ],
)
def test_an_opset_that_ti_does_not_name_draws_a_warning(release, opset, warns):
    assert bool(named(lint(one("Relu", opset=opset), release=release), "unvalidated-opset")) == warns


@pytest.mark.parametrize(
    ("device", "without", "within"),
    [
        ("am68a", "8.2", "8.6"),
        ("am69a", "8.5", "8.6"),
        ("am62a", "8.2", "8.6"),
        ("am67a", "9.1", "9.2"),
        ("am62a", "11.0", "10.1"),
        ("am62a", "11.2", "11.1"),
        ("am67a", "11.2", "11.1"),
        ("am67a", "11_02_04_00", "11_02_12_00"),
        ("tda4vm", "11_02_12_00", "11_02_13_00"),
        ("am62a", "11_00_06_00", "11_00_07_00"),
        ("am62a", "11_02_04_00", "11_02_05_00"),
        ("am62a", "11_02_12_00", "11_02_14_00"),
        ("am62a", "11_02_12_00", "11_02_16_00"),
        ("am62a", "11_02_12_00", "11_02_17_00"),
    ],
)
def test_the_devices_of_each_release(device, without, within):
    assert named(lint(one("Relu"), device=device, release=without), "unsupported-device")
    assert not named(lint(one("Relu"), device=device, release=within), "unsupported-device")
