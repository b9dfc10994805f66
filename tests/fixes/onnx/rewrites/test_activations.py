import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.cases import axes_of, ending, few, opsets, shapes, source
from support.extremes import assert_cured, assert_exact, finite_inputs
from support.models import Net, run

HARD = [
    -1e6,
    -100,
    -2.5,
    -1.5,
    -1,
    -0.5,
    -0.49999997,
    -1e-6,
    0,
    1e-6,
    0.49999997,
    0.5,
    1,
    1.0001,
    1.5,
    2.5,
    100,
    8388609,
]


@pytest.mark.parametrize(
    ("op", "opset", "attrs"),
    [
        *((op, 7, {}) for op in ("Softplus", "Softsign", "Selu", "Reciprocal", "Ceil")),
        *((op, 11, {}) for op in ("Sign", "Round", "Acosh", "Atanh", "ThresholdedRelu", "Shrink")),
        ("Selu", 13, {"alpha": 0.5, "gamma": 2.0}),
        ("Celu", 13, {"alpha": 2.0}),
        ("Shrink", 13, {"lambd": 1.0, "bias": 1.5}),
    ],
)
def test_expansion_holds_element_by_element(op, opset, attrs):
    net = Net(opset)
    net(op, net.input(1, len(HARD)), **attrs)
    model, feeds = net.model(), {"x0": np.array([HARD], "float32")}
    for flow in ("osrt", "standalone"):
        with finite_inputs():
            result = tidlcheck.fix(model, flow=flow)
        assert result.report.verdict == "accelerated", result.report.findings
        np.testing.assert_allclose(run(result.model, feeds), run(model, feeds), rtol=1e-5, atol=2e-7)
    assert_exact(model, run)


def test_written_out_mish():
    net = Net(13)
    x = net.input(1, 3, 4)
    net("Mul", x, net("Tanh", net("Softplus", x)))
    assert_cured(net.model(), "expand-activation")


@few
@given(st.sampled_from([(0.1, 0.6), (-0.5, 0.0), (-0.7, -0.2), (0.2, None), (None, -0.1)]), shapes(), opsets())
def test_clip_without_zero(bounds, shape, opset):
    net, (low, high) = Net(opset), bounds
    x = source(net, shape)
    operands = ["" if bound is None else bound for bound in bounds]
    assert_cured(ending(net, net("Clip", x, *operands) if opset >= 11 else net("Clip", x, min=low, max=high)))


@few
@given(shapes(1, 5, smallest=2), st.booleans(), st.data())
def test_any_prelu(shape, is_stored, data):
    net = Net()
    shape = [1, *shape]
    slope = [size if data.draw(st.booleans()) else 1 for size in shape[data.draw(axes_of(shape)) :]]
    assert_cured(ending(net, net("PRelu", source(net, shape), net.random(*slope) if is_stored else net.input(*slope))))


@pytest.mark.parametrize("op", ["Identity", "Dropout"])
def test_second_name_for_an_output(op):
    net = Net()
    x = source(net, (1, 3, 4))
    assert_cured(net.model(x, net(op, x)), "copy-as-layer")
