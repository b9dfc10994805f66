"""Each rule of TIDL's TensorFlow reader, on both sides."""

import numpy as np
import pytest

from support.graphdefs import Frozen, lint


def between(body, size=12):
    """`body(net, x)` between two plain layers, on four channels."""
    net = Frozen()
    body(net, net("Relu", net.conv(net.input(1, size, size, 3), 3, 4)))
    return net


def dense(net, x, shape=(4, 5), **attrs):
    return net("MatMul", net("Mean", x, [1, 2]), net.weights(*shape), **attrs)


def resize(op, size, **attrs):
    return lambda n, x: n(op, x, size, **attrs)


def sized_like(factor):
    """The size is computed, and not by a Mul."""
    return lambda n, x: n("ResizeNearestNeighbor", x, n("AddV2", [12 * factor] * 2, [0, 0], T="int32"))


def scaled_concat(barrier):
    def body(n, x):
        joined = n("ConcatV2", *(n("BiasAdd", n.conv(x, 4, 2), n.weights(2)) for _ in range(2)), 3, N=2)
        return n.batch_norm(n.conv(joined, 4, 4, 1) if barrier else joined, 4)

    return body


def explicit(pad):
    return lambda n, x: n.conv(x, 4, 4, padding="EXPLICIT", explicit_paddings=[0, 0, *[pad] * 4, 0, 0])


NEAREST, BILINEAR = "ResizeNearestNeighbor", "ResizeBilinear"
# The finding, its verdict, a graph that has it, and the nearest one that passes.
LIMITS = [
    ("bypassed-operator", "fails", lambda n, x: n("AddV2", x, n("Tanh", x)), lambda n, x: n("Add", x, n("Tanh", x))),
    (
        "bypassed-operator",
        "fails",
        lambda n, x: n.batch_norm(x, 4, "FusedBatchNormV3"),
        lambda n, x: n.batch_norm(x, 4),
    ),
    ("constant-operand", "fails", lambda n, x: n("Add", x, n.weights(4)), lambda n, x: n("BiasAdd", x, n.weights(4))),
    ("unsupported-operator", "fails", lambda n, x: n("Mul", x, n("Sigmoid", x)), lambda n, x: n("Sigmoid", x)),
    ("operand-count", "fails", lambda n, x: n("Add", x, n("Tanh", x), f"^{x}"), lambda n, x: n("Tanh", x, f"^{x}")),
    ("slice-form", "fails", lambda n, x: n("Slice", x, [0] * 4, [1, 12, 12, 2]), lambda n, x: n.conv(x, 4, 2, 1)),
    ("conv-shape", "fails", lambda n, x: n.conv(x, 4, 4, 9, 2), lambda n, x: n.conv(x, 4, 4, 7, 2)),
    ("conv-shape", "fails", lambda n, x: n.conv(x, 4, 4, 5, 4), lambda n, x: n.conv(x, 4, 4, 11, 4, "VALID")),
    ("conv-shape", "fails", lambda n, x: n.conv(x, 4, 4, 3, (1, 2)), lambda n, x: n.conv(x, 4, 4, 3, 2)),
    ("depthwise-shape", "fails", lambda n, x: n.depthwise(x, 4, 9), lambda n, x: n.depthwise(x, 4, 7)),
    ("depthwise-shape", "fails", lambda n, x: n.depthwise(x, 4, multiplier=2), lambda n, x: n.depthwise(x, 4)),
    ("pool-shape", "fails", lambda n, x: n.pool("MaxPool", x, 3, 1), lambda n, x: n.pool("MaxPool", x, 3, 1, "SAME")),
    ("pool-shape", "fails", lambda n, x: n.pool("AvgPool", x, 11, 1), lambda n, x: n.pool("AvgPool", x, 12, 1)),
    ("pool-shape", "fails", *(lambda n, x, op=op: n.pool(op, x, 1, 1) for op in ("AvgPool", "MaxPool"))),
    ("concat-form", "fails", *(lambda n, x, a=a: n("ConcatV2", x, n("Tanh", x), a, N=2) for a in (-1, 3))),
    ("reduce-form", "fails", lambda n, x: n("ArgMax", x, 2), lambda n, x: n("ArgMax", x, 3)),
    ("resize-form", "fails", *(resize(NEAREST, [24, 24], half_pixel_centers=flag) for flag in (False, True))),
    ("resize-form", "fails", *(resize(NEAREST, [24, 24], align_corners=flag) for flag in (True, False))),
    ("unsafe-name", "fails", lambda n, x: n("Tanh", x, name="a" * 512), lambda n, x: n("Tanh", x, name="a" * 511)),
    (
        "computed-parameter",
        "fails",
        lambda n, x: n("BiasAdd", x, n("Neg", n.weights(4))),
        lambda n, x: n("BiasAdd", x, n("Identity", n.weights(4))),
    ),
    ("unread-constant", "fails", lambda n, x: n.const(n.weights(4)), lambda n, x: x),
    ("dead-node", "unknown", lambda n, x: n.input(1, 12, 12, 4), lambda n, x: n("Add", x, n.input(1, 12, 12, 4))),
    ("bad-weights", "fails", *(lambda n, x, v=v: n("BiasAdd", x, np.array([1, 2, 3, v])) for v in (np.nan, 4.0))),
    (
        "unpacked-constant",
        "wrong",
        lambda n, x: n("BiasAdd", n.conv(x, 4, 4), n.uniform(1, 4)),
        lambda n, x: n("BiasAdd", n.conv(x, 4, 4), np.ones(4)),
    ),
    ("substitute-weights", "wrong", lambda n, x: n.conv(x, 2, 4), lambda n, x: n.conv(x, 4, 4)),
    ("misread-window", "wrong", *(lambda n, x, d=d: n.conv(x, 4, 4, dilations=[1, d, d, 1]) for d in (2, 1))),
    ("misread-window", "wrong", lambda n, x: n.conv(x, 4, 4, (1, 3)), lambda n, x: n.conv(x, 4, 4, (3, 3))),
    ("misread-window", "wrong", explicit(1), lambda n, x: n.conv(n.pad(x, 1, 1), 4, 4, padding="VALID")),
    ("misread-window", "wrong", *(lambda n, x, k=k: n.conv(x, 4, 4, k, k, "VALID") for k in (4, 3))),
    ("shifted-window", "wrong", *(lambda n, x, k=k: n.conv(x, 4, 4, k, 2) for k in (4, 5))),
    ("shifted-window", "wrong", *(lambda n, x, p=p: n.pool("MaxPool", x, 3, 2, p) for p in ("SAME", "VALID"))),
    ("pad-merge", "wrong", *(lambda n, x, p=p: n.conv(n.pad(x, p, p), 4, 4, 3, 1, "VALID") for p in (2, 1))),
    ("pad-merge", "wrong", *(lambda n, x, p=p: n.conv(n.pad(x, p, 2), 4, 4, 5, 1, "VALID") for p in (0, 1))),
    ("pad-merge", "wrong", *(lambda n, x, p=p: n.pool("MaxPool", n.pad(x, p, 1), 3, 2) for p in (1, 0))),
    ("depthwise-fold-crash", "fails", *(lambda n, x, k=k: n.conv(n.depthwise(x, 4, k), 4, 4) for k in (1, 3))),
    ("shifted-window", "wrong", lambda n, x: n.conv(x, 4, 4, 2), lambda n, x: n.conv(x, 4, 4, 2, 2)),
    (
        "data-format",
        "wrong",
        *(lambda n, x, f=f, c=c: n.batch_norm(x, c, data_format=f) for f, c in (("NCHW", 12), ("NHWC", 4))),
    ),
    ("attribute-value", "wrong", lambda n, x: n.batch_norm(x, 4, is_training=None), lambda n, x: n.batch_norm(x, 4)),
    ("average-divisor", "wrong", *(lambda n, x, p=p: n.pool("AvgPool", x, 3, 2, p) for p in ("SAME", "VALID"))),
    ("reduce-form", "wrong", *(lambda n, x, a=a: n("Mean", x, a, keep_dims=True) for a in ([1, 3], [2, 1]))),
    ("pad-form", "wrong", lambda n, x: n("Pad", x, [[0, 0], [0, 0], [0, 0], [1, 1]]), lambda n, x: n.pad(x, 1, 1)),
    ("pad-merge", "wrong", *(lambda n, x, p=p: n.conv(n.pad(x, 1, 1), 4, 4, 3, 2, p) for p in ("SAME", "VALID"))),
    (
        "pad-merge",
        "wrong",
        *(lambda n, x, a=a: n.pool("MaxPool", n.pad(n(a, n.conv(x, 4, 4)), 1, 1), 3, 1) for a in ("Tanh", "Relu")),
    ),
    (
        "pad-merge",
        "wrong",
        lambda n, x: n.pool("AvgPool", n.pad(x, 1, 1), 3, 1),
        lambda n, x: n.pool("AvgPool", x, 2, 2),
    ),
    (
        "shift-before-padded-conv",
        "wrong",
        *(lambda n, x, p=p: n.conv(n.batch_norm(x, 4), 4, 4, padding=p) for p in ("SAME", "VALID")),
    ),
    (
        "scale-before-grouped-conv",
        "wrong",
        lambda n, x: n.depthwise(n.pool("MaxPool", n.batch_norm(x, 4), 1, 1), 4),
        lambda n, x: n.depthwise(n.conv(n.batch_norm(x, 4), 4, 4, 1), 4),
    ),
    ("scale-through-concat", "wrong", scaled_concat(False), scaled_concat(True)),
    (
        "no-op-activation",
        "wrong",
        *(lambda n, x, v=v: n("Relu", n("BiasAdd", n("Tanh", n.conv(x, 4, 4)), np.full(4, v))) for v in (0.0, 0.1)),
    ),
    (
        "softmax-other-axis",
        "wrong",
        lambda n, x: n("Softmax", x),
        lambda n, x: n("Softmax", dense(n, x, transpose_b=False)),
    ),
    (
        "matmul-form",
        "wrong",
        lambda n, x: dense(n, x, (5, 4), transpose_b=True),
        lambda n, x: dense(n, x, transpose_b=False),
    ),
    ("resize-sampling", "wrong", resize(BILINEAR, [24, 24]), resize(BILINEAR, [24, 24], half_pixel_centers=True)),
    ("resize-chain", "wrong", *(resize(BILINEAR, [side, side], half_pixel_centers=True) for side in (96, 48))),
    ("guessed-size", "wrong", sized_like(4), sized_like(2)),
    ("reshape-form", "unknown", lambda n, x: n("Reshape", x, [1, 144, 4]), lambda n, x: n("Reshape", x, [1, 576])),
    (
        "reshape-form",
        "unknown",
        *(lambda n, x, d=d: n("Squeeze", n("Mean", x, [1, 2], keep_dims=True), squeeze_dims=d) for d in ([1], [1, 2])),
    ),
]


@pytest.mark.parametrize(("name", "verdict", "beyond", "within"), LIMITS, ids=[row[0] for row in LIMITS])
def test_a_limit_is_reported_beyond_it_and_not_within(name, verdict, beyond, within):
    report = lint(between(beyond))
    assert report.verdict == verdict
    assert name in {found.name for found in report.findings if found.effect == verdict}
    assert lint(between(within)).verdict == "accelerated"


WARNINGS = [
    ("global-pool-size", *(between(lambda n, x: n("Mean", x, [1, 2]), size) for size in (33, 32))),
    ("depthwise-shape", *(between(lambda n, x, k=k: n.depthwise(x, 4, k, 2)) for k in (5, 3))),
    ("conv-shape", *(between(lambda n, x, k=k: n.conv(x, 4, 4, k)) for k in (9, 7))),
    ("resize-form", *(between(resize(NEAREST, [side, side])) for side in (36, 48))),
]


@pytest.mark.parametrize(("name", "beyond", "within"), WARNINGS, ids=[row[0] for row in WARNINGS])
def test_a_warning_does_not_stop_the_model(name, beyond, within):
    assert [(found.name, found.effect) for found in lint(beyond).findings] == [(name, "warning")]
    assert not lint(within).findings


def test_a_pad_that_stays_a_layer_is_noted():
    unmerged, merged = (between(lambda n, x, k=k: n.conv(n.pad(x, 1, 1), 4, 4, k, 1, "VALID")) for k in (1, 3))
    assert [(found.name, found.effect) for found in lint(unmerged).findings] == [("unmerged-pad", "note")]
    assert not lint(merged).findings


def test_a_hazard_is_only_likely():
    (found,) = lint(between(lambda n, x: n.conv(x, 4, 4, dilations=[1, 2, 2, 1]))).findings
    assert found.evidence == "source"
    assert "likely" in found.message


@pytest.mark.parametrize(
    ("body", "strict", "lenient"),
    [
        (lambda n, x: n.conv(x, 4, 4, 3, 3), {"device": "am62a", "release": "11.2"}, {}),
        (lambda n, x: n.pool("MaxPool", x, 5, 1, "SAME"), {}, {"bits": 16}),
    ],
)
def test_limits_follow_the_target(body, strict, lenient):
    assert [lint(between(body), **target).verdict for target in (strict, lenient)] == ["fails", "accelerated"]


def test_an_open_batch_passes_and_an_open_plane_does_not():
    for shape, verdict in (((None, 8, 8, 3), "accelerated"), ((1, None, None, 3), "unknown")):
        net = Frozen()
        net.conv(net.input(*shape), 3, 4)
        assert lint(net).verdict == verdict
