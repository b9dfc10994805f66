"""Every rescaling keeps the outputs, whatever the factors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.models import Net, assert_same_results, ops, random_feeds
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.fixes.accuracy.channels import PINNED, find_channels
from tidlcheck.fixes.accuracy.gates import find_activations, opened
from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats import read_model

C = 4


def excite(net, x, gate):
    squeezed = net("Relu", net.conv(net("GlobalAveragePool", x), C, 2, 1))
    return net("Mul", net(gate, net.conv(squeezed, 2, C, 1)), x)


def shuffle(net, x):
    return net("Reshape", net("Transpose", net("Reshape", x, [1, 2, 2, 6, 6]), perm=[0, 2, 1, 3, 4]), [1, C, 6, 6])


def split_and_join(net, x):
    first, second = net("Split", x, [1, 3], axis=1, outputs=2)
    return net("Concat", net.conv(second, 3, 3), first, axis=1)


PASSING = {
    "relu": lambda net, x: net("Relu", x),
    "leaky": lambda net, x: net("LeakyRelu", x, alpha=0.1),
    "prelu": lambda net, x: net("PRelu", x, net.random(C, 1, 1)),
    "depthwise": lambda net, x: net.conv(x, C, C, group=C),
    "grouped": lambda net, x: net.conv(x, C, C, group=2, bias=False),
    "transposed": lambda net, x: net("ConvTranspose", x, net.random(C, 2, 1, 1), net.random(C), group=2),
    "batch norm": lambda net, x: net.batch_norm(x, C),
    "scale": lambda net, x: net("Mul", net.random(C, 1, 1), x),
    "scalars": lambda net, x: net("Sub", 0.5, net("Div", x, 3.0)),
    "bound": lambda net, x: net("Max", x, net.random(1, C, 1, 1)),
    "residual": lambda net, x: net("Add", x, net.conv(net("Relu", x), C, C)),
    "broadcast": lambda net, x: net("Add", x, net.conv(x, C, 1)),
    "max pool": lambda net, x: net("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "pad": lambda net, x: net("AveragePool", net("Pad", x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3]),
    "resize": lambda net, x: net("Resize", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1, 2, 2]),
    "excite": lambda net, x: excite(net, x, "Sigmoid"),
    "hard excite": lambda net, x: excite(net, x, "HardSigmoid"),
    "shuffle": shuffle,
    "split": split_and_join,
    "gather": lambda net, x: net("Gather", x, [3, 0, 0, 2], axis=1),
    "reverse": lambda net, x: net("Slice", x, [-1], [-9], [1], [-1]),
}
GATED = {
    "silu": lambda net, x: net("Mul", x, net("Sigmoid", x)),
    "hard swish": lambda net, x: net("HardSwish", x),
    "hard sigmoid": lambda net, x: net("Mul", net("HardSigmoid", x, alpha=0.3, beta=0.9), x),
    "spelled out": lambda net, x: net("Div", net("Mul", x, net("Clip", net("Add", x, 3.0), 0.0, 6.0)), 6.0),
    "relu6": lambda net, x: net("Clip", x, 0.0, 6.0),
}
PINNING = {
    "tanh": lambda net, x: net("Tanh", x),
    "square": lambda net, x: net("Mul", x, x),
    "softmax": lambda net, x: net("Softmax", x, axis=1),
    "filled pad": lambda net, x: net("MaxPool", net("Pad", x, [0, 0, 1, 1] * 2, 2.0), kernel_shape=[3, 3]),
    "offsets by pixel": lambda net, x: net("Add", x, net.random(6, 6)),
    "mean of channels": lambda net, x: net("Sub", x, net("ReduceMean", x, axes=[1])),
    "channels as rows": lambda net, x: net("Reshape", net("Relu", net("Reshape", x, [1, 3, 8, 6])), [1, C, 6, 6]),
}
BLOCKS = PASSING | GATED | PINNING


def network(names, seed=0, head="conv"):
    net = Net(seed=seed)
    x = net.conv(net.input(1, 3, 6, 6), 3, C)
    for name in names:
        x = BLOCKS[name](net, x)
    if head == "conv":
        return net.model(net.conv(x, C, 2, 1))
    weights = net.random(C * 36, 3)
    is_transposed = head == "transposed gemm"
    flat = net("Flatten", x)
    return net.model(net("Gemm", flat, weights.T if is_transposed else weights, 0.5, transB=int(is_transposed)))


def channels_of(model, *, open_gates=False):
    graph = read_model(model)
    if open_gates:
        types = infer_shapes(graph).types
        activations = list(find_activations(graph, types))
        graph = opened(graph, types, activations, {one.input: 100.0 for one in activations})
    return find_channels(graph, infer_shapes(graph).types)


def rescaled(channels, seed):
    factors = np.exp(np.random.default_rng(seed).uniform(-3, 3, channels.count))
    factors[PINNED] = 1
    return backend_for("onnx").model(channels.rescaled(factors))


@given(
    st.lists(st.sampled_from(sorted(BLOCKS)), min_size=1, max_size=4),
    st.sampled_from(["conv", "gemm", "transposed gemm"]),
    st.booleans(),
    st.integers(0, 999),
)
def test_any_factors_keep_the_outputs(names, head, open_gates, seed):
    model = network(names, seed, head)
    assert_same_results(model, rescaled(channels_of(model, open_gates=open_gates), seed))


@pytest.mark.parametrize("name", PASSING | GATED)
def test_factors_pass(name):
    model = network([name])
    channels = channels_of(model, open_gates=True)
    assert "t0" in channels.variables
    assert_same_results(model, rescaled(channels, 1))


@pytest.mark.parametrize("name", GATED | PINNING)
def test_factors_do_not_pass(name):
    assert "t0" not in channels_of(network([name])).variables


@pytest.mark.parametrize("name", GATED)
@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_the_other_form_holds_far_outside_any_calibration(name, size):
    model = network([name])
    feeds = {key: values * np.float32(size) for key, values in random_feeds(model).items()}
    assert_same_results(model, rescaled(channels_of(model, open_gates=True), 2), feeds)


@pytest.mark.parametrize("name", GATED)
@pytest.mark.parametrize("optimizer", ["on", "off"])
def test_the_other_form_imports_whole(name, optimizer):
    model = rescaled(channels_of(network([name, "residual", name]), open_gates=True), 3)
    report = tidlcheck.lint(
        model, ort_optimizer=optimizer, shape_inference=True, weight_clipping=False, accuracy_level=9
    )
    assert report.verdict == "accelerated", [finding.message for finding in report.findings]


def test_an_inner_tensor_that_is_an_output_keeps_its_values():
    net = Net()
    inner = net("Relu", net.conv(net.input(1, 3, 6, 6), 3, C))
    assert channels_of(net.model(inner, net.conv(inner, C, 2))).count == 1


def test_layers_that_share_weights_get_their_own():
    net = Net()
    shared = net.constant(net.random(C, C, 1, 1))
    x = net.input(1, C, 6, 6)
    for _ in range(3):
        x = net("Conv", net("Relu", x), shared)
    model = net.model()
    result = rescaled(channels_of(model), 4)
    assert ops(result) == ops(model)
    assert len(result.graph.initializer) == 3
    assert_same_results(model, result)
