"""The differences between releases for TFLite files and frozen graphs."""

import numpy as np
import pytest

from support import graphdefs, tflite_models
from support.linting import named

DOUBTS = ("unsupported-operator", "bypassed-operator", "unknown-support")


def tflite(op, *operands, shape=(1, 8, 8, 4), result=None, **attrs):
    net = tflite_models.Net(*shape)
    net.raw(op, [net.x, *(net.constant(operand) for operand in operands)], result or shape, **attrs)
    return net


def support(report):
    """What the report says of the last operator."""
    doubts = [
        found.effect for found in report.findings if found.name in DOUBTS and found.output == report.nodes[-1].output
    ]
    return {"unknown": "unknown", "partial": "no", "fails": "no"}[doubts[0]] if doubts else "yes"


ROW, INTS = np.ones(4, "float32"), lambda *values: np.array(values, "int32")


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (tflite("LOGISTIC"), "1.0 no, 8.2 yes"),
        (tflite("TANH"), "9.1 no, 9.2 yes"),
        (tflite("ELU"), "9.1 no, 9.2 yes"),
        (tflite("RELU6"), "9.2 yes, 10.0 no"),
        (tflite("MINIMUM", np.float32(6)), "9.2 yes, 10.0 no"),
        (tflite("DIV", ROW), "9.2 no, 10.0 yes"),
        (tflite("SUB", ROW), "9.2 no, 10.0 yes"),
        (tflite("PRELU", ROW), "9.2 no, 10.0 yes"),
        (tflite("SPACE_TO_DEPTH", result=(1, 4, 4, 16), block_size=2), "10.1 no, 11.0 yes"),
        (
            tflite("DEPTH_TO_SPACE", result=(1, 16, 16, 1), block_size=2),
            "9.2 yes, 10.0 unknown, 10.1 unknown, 11.0 yes",
        ),
    ],
)
def test_the_builtins_of_each_release(net, expected):
    said = (f"{release} {support(tflite_models.lint(net, release=release))}" for release in expected.split()[::2])
    assert ", ".join(said) == expected


def test_transpose_is_read_from_9_1():
    net = tflite("TRANSPOSE", INTS(0, 2, 1, 3))
    assert [bool(named(tflite_models.lint(net, release=r), "unsupported-operator")) for r in ("9.0", "9.1")] == [
        True,
        False,
    ]


def test_a_tflite_layer_has_the_limits_of_its_onnx_twin():
    net = tflite_models.Net(1, 8, 8, 4)
    net.conv(net.x, (5, 5), (2, 2), "VALID", depthwise=True)
    for flow in tflite_models.FLOWS:
        assert tflite_models.outcome(net, release="9.2", flow=flow)[1] == {"depthwise-shape"}
        assert tflite_models.outcome(net, release="10.0", flow=flow) == ("accelerated", set())


def test_tflite_joins_only_channels_before_9_2():
    for axis, result, older in ((3, (1, 8, 8, 8), set()), (1, (1, 16, 8, 4), {"concat-form"})):
        net = tflite_models.Net(1, 8, 8, 4)
        net.raw("CONCATENATION", [net.x, net.x], result, axis=axis)
        assert [tflite_models.outcome(net, release=release)[1] for release in ("9.1", "9.2")] == [older, set()]


def test_tflite_softmax_needs_a_vector_up_to_9_0():
    net = tflite("SOFTMAX", shape=(1, 8, 4), beta=1.0)
    assert [tflite_models.outcome(net, release=release)[1] for release in ("9.0", "9.1")] == [{"softmax-axis"}, set()]


@pytest.mark.parametrize(("op", "too_old", "loads"), [("GELU", "9.1", "9.2"), ("REDUCE_ALL", "8.2", "8.5")])
def test_the_tflite_runtime_of_each_release(op, too_old, loads):
    net = tflite(op, *([INTS(0)] * (op != "GELU")), **({"keep_dims": True} if op != "GELU" else {}))
    assert named(tflite_models.lint(net, release=too_old), "version-too-new")
    assert not named(tflite_models.lint(net, release=loads), "version-too-new")


def frozen(body):
    net = graphdefs.Frozen()
    body(net, net("Relu", net.conv(net.input(1, 9, 9, 3), 3, 4)))
    return net


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("Sigmoid", "1.0 no, 8.2 yes"),
        ("Tanh", "8.6 no, 9.0 unknown, 11.0 unknown, 11.2 yes"),
        ("Mul", "8.6 unknown, 9.0 no"),
    ],
)
def test_the_tensorflow_operators_of_each_release(op, expected):
    net = frozen(lambda n, x: n(op, x, *[x] * (op == "Mul")))
    said = (f"{release} {support(graphdefs.lint(net, release=release))}" for release in expected.split()[::2])
    assert ", ".join(said) == expected


def test_on_1_0_no_list_of_operators_is_known_so_nothing_passes():
    net = frozen(lambda n, x: x)
    assert [graphdefs.lint(net, release=release).verdict for release in ("1.0", "8.2")] == ["unknown", "accelerated"]
    assert [tflite_models.lint(tflite("RELU"), release=release).verdict for release in ("1.0", "8.2")] == [
        "unknown",
        "accelerated",
    ]


@pytest.mark.parametrize(("stride", "is_left"), [(1, True), (2, False)])
def test_on_1_0_a_pad_merges_only_into_a_strided_convolution(stride, is_left):
    graph = frozen(lambda n, x: n.conv(n.pad(x, 1, 1), 4, 4, stride=stride, padding="VALID"))
    file = tflite_models.Net(1, 9, 9, 4)
    padded = file.raw("PAD", [file.x, file.constant(INTS(0, 0, 1, 1, 1, 1, 0, 0).reshape(4, 2))], (1, 11, 11, 4))
    file.conv(padded if isinstance(padded, str) else padded[0], (3, 3), (stride, stride), "VALID")
    for lint, model in ((graphdefs.lint, graph), (tflite_models.lint, file)):
        assert bool(named(lint(model, release="1.0"), "leftover-pad")) == is_left
        assert not named(lint(model, release="8.2"), "leftover-pad")
