"""For each finding on quantisation, a small network that has it, and one just on the other side of the limit."""

import numpy as np

import tidlcheck
from support.models import Net

SHAPE = (1, 4, 8, 8)
HAZARDS = {}
"""By the finding's name: a function from a flag to a model, and the settings under which the flag decides."""


def hazard(name, **settings):
    def register(body):
        def build(on):
            net = Net()
            body(net, on)
            return net.model()

        HAZARDS[name] = build, settings
        return body

    return register


def worst_snr(model, **settings):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    frames = np.random.default_rng(0).normal(size=(4, *shape)).astype("float32")
    run = tidlcheck.simulate(model, frames, config=False, calibration_iterations=1, **settings)
    return min(output.snr for output in run.outputs)


def stem(net, shape=SHAPE):
    """A trained layer with outputs of a few units."""
    weights = net.random(4, shape[1], 3, 3) / 3
    return net("Conv", net.input(*shape), weights, net.random(4) / 4, kernel_shape=[3, 3], pads=[1] * 4)


def head(net, x):
    return net.conv(x, 4, 4, 1, bias=False)


@hazard("unsigned-norm")
def _(net, on):
    x = net("Relu" if on else "Tanh", stem(net))
    head(net, net("InstanceNormalization", x, np.ones(4, "float32"), np.zeros(4, "float32")))


@hazard("unapplied-clip")
def _(net, on):
    head(net, net("Clip", stem(net), -0.25 if on else -0.625, 0.625))


@hazard("wide-clip")
def _(net, on):
    head(net, net("Clip", stem(net), 0.0, *([] if on else [6.0])))


@hazard("clipped-weights")
def _(net, on):
    weights = net.random(4, 4, 3, 3) / 16
    weights[0, 0, 0, 0] = 15.5 if on else 15
    net("Conv", net.input(*SHAPE), weights, kernel_shape=[3, 3])


def attention(net, penalty):
    scores = net("MatMul", net.input(1, 8, 8), net.random(8, 8) / 2)
    mask = np.triu(np.full((8, 8), penalty, "float32"), 1)
    return net("Softmax", net("Add", scores, mask), axis=-1)


@hazard("large-constant", accuracy_level=0)
def _(net, on):
    attention(net, -1e4 if on else -12)


@hazard("cut-bias")
def _(net, on):
    net("Add", net("Sigmoid", stem(net)), 10.0 if on else 1.0)


@hazard("unapplied-clip-on-sum", accuracy_level=0)
def _(net, on):
    x = stem(net)
    total = net("Add", x, head(net, x))
    head(net, net("Clip", total if on else net("LeakyRelu", total, alpha=1.0), 0.0, 1.0))


@hazard("coarse-reciprocal")
def _(net, on):
    x = stem(net)
    divisor = net("Add", net("Mul", net("Sigmoid", x), 16.0 if on else 1.0), 12.0 if on else 1.0)
    net("Div", x, divisor)


@hazard("infinite-result")
def _(net, on):
    x = stem(net)
    base = net("Add", net("Mul", x, x), 1e-3) if on else net("Add", net("Sigmoid", x), 0.5)
    net("Pow", base, -0.5)


@hazard("tiny-constant")
def _(net, on):
    net("Max", net("Sigmoid", stem(net)), 1e-30 if on else 1e-12)


@hazard("uneven-concat")
def _(net, on):
    x = stem(net)
    boxes = net("Mul", net("Sigmoid", head(net, x)), 320.0 if on else 8.0)
    net("Concat", boxes, net("Sigmoid", head(net, x)), axis=1)


@hazard("pool-gain")
def _(net, on):
    side = 30 if on else 32
    net("GlobalAveragePool", net("Relu", stem(net, (1, 1, side, side))))


@hazard("straightened-floor", bits=16)
def _(net, on):
    net("Floor" if on else "Abs", net("Clip", stem(net), -0.5, 0.5))


@hazard("scatter-scales")
def _(net, on):
    x = stem(net)
    updates = net("Sigmoid" if on else "Tanh", net("Slice", x, [0], [1], [1]))
    net("ScatterND", x, np.array([[[[0, 0, row] for row in range(8)]]]), updates)


@hazard("top-k-range")
def _(net, on):
    scores = net.conv(net.input(*SHAPE), 4, 4)
    scores = net("Sigmoid", scores) if on else net("Relu", scores)
    values, _ = net("TopK", scores, [2], axis=-1, sorted=1, outputs=2)
    net("Neg", values)


@hazard("skipped-table", outputs_16bit=["t0"])
def _(net, on):
    head(net, net("HardSwish" if on else "Sigmoid", stem(net)))


@hazard("pool-widths", outputs_16bit=["t0"])
def _(net, on):
    head(net, net("AveragePool" if on else "MaxPool", stem(net), kernel_shape=[2, 2], strides=[2, 2]))


@hazard("capped-softmax", bits=16)
def _(net, on):
    net("Softmax", net("Mul", net.input(1, 2, 1000 if on else 286), 8.0), axis=-1)


@hazard("uneven-weights")
def _(net, on):
    sizes = np.array([1] + [1 / 64 if on else 1 / 8] * 3, "float32").reshape(4, 1, 1, 1)
    x = net("Conv", stem(net), net.random(4, 1, 3, 3) * sizes, group=4, kernel_shape=[3, 3])
    net("Conv", x, net.random(4, 4, 1, 1) / sizes.reshape(4, 1, 1), kernel_shape=[1, 1])


def requantized(net, x, scale=0.05, zero_point=0):
    scale, zero = np.float32(scale), np.int8(zero_point)
    return net("DequantizeLinear", net("QuantizeLinear", x, scale, zero), scale, zero)


def quantized_stem(net, bias=(0.1, -0.2, 0.3, 0.0)):
    x = requantized(net, net.input(*SHAPE), 0.03)
    return net("Conv", x, net.random(4, 4, 1, 1) / 2, np.array(bias, "float32"), kernel_shape=[1, 1])


@hazard("prequantized-depthwise")
def _(net, on):
    requantized(net, net.conv(requantized(net, net.input(*SHAPE)), 4, 4, group=4 if on else 1))


@hazard("dropped-sign")
def _(net, on):
    x = net("LeakyRelu", requantized(net, quantized_stem(net), 0.03), alpha=0.25)
    requantized(net, x, 0.03, -109 if on else -108)


@hazard("missing-range")
def _(net, on):
    x = net("Sigmoid", requantized(net, quantized_stem(net)))
    requantized(net, head(net, x if on else requantized(net, x, 1 / 256, -128)))


@hazard("outsized-bias")
def _(net, on):
    requantized(net, quantized_stem(net, (0.1, -0.2, 0.3, -1e5 if on else -50.0)), 0.03, -128)


@hazard("lopsided-quantizer")
def _(net, on):
    requantized(net, quantized_stem(net), 0.03, -44 if on else -42)


@hazard("lost-indices")
def _(net, on):
    x = stem(net)
    classes = net("Cast", net("ArgMax", net.conv(x, 4, 80, 1, bias=False), axis=1), to=1)
    net("Concat", net("Mul", net("Sigmoid", x), 320.0 if on else 100.0), classes, axis=1)


@hazard("coarse-coordinates")
def _(net, on):
    net("Mul", net("Sigmoid", stem(net)), 640.0 if on else 128.0)
