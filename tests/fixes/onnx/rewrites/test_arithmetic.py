import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.cases import assert_declined, ending, few, opsets, shapes, source
from support.extremes import assert_cured
from support.models import Net


@few
@given(st.sampled_from(["Sub", "Div", "Pow"]), shapes(), opsets(), st.data())
def test_constant_first(op, shape, opset, data):
    net = Net(opset)
    constant = net.random(*[size if data.draw(st.booleans()) else 1 for size in shape]) + 1.5
    assert_cured(ending(net, net(op, constant, source(net, shape))))


def test_negative_base_is_declined():
    net = Net()
    model = ending(net, net("Pow", -2.0, net("Floor", net.input(1, 4))))
    assert_declined(model, "variable-first", "not positive")


@few
@given(st.sampled_from(["Sum", "Max", "Min", "Mean"]), st.text("vc", max_size=4), shapes(), opsets())
def test_any_number_of_operands(op, kinds, shape, opset):
    net = Net(opset)
    operands = [source(net, shape) if kind == "v" else net.random(*shape) for kind in kinds + "v"]
    assert_cured(ending(net, net(op, *operands)))


@pytest.mark.parametrize("shape", [(1, 1, 4, 5), (4, 5), (1, 1, 1, 1)])
@pytest.mark.parametrize("op", ["Add", "Div", "Max"])
def test_constant_widens_the_channels(op, shape):
    net = Net()
    assert_cured(ending(net, net(op, source(net, shape), net.random(1, 3, 1, 1) + 2)))


@pytest.mark.parametrize(
    ("op", "constant"),
    [("Pow", 2), ("Pow", np.float64(3)), ("Pow", [[[2.0]]] * 3), ("Pow", [[[[[2.0]]]]]), ("Max", [[[[0.5]]]])],
)
def test_uniform_constant(op, constant):
    net = Net()
    stored = np.asarray(constant) if isinstance(constant, np.float64) else constant
    assert_cured(ending(net, net(op, source(net, (1, 3, 4, 5)), stored)), "scalar-operand")


@pytest.mark.parametrize("exponents", [[2.0, 3.0, 2.0, 1.0, 3.0], [[[3]], [[2]], [[2]]]])
def test_different_exponents(exponents):
    net = Net()
    assert_cured(ending(net, net("Pow", source(net, (1, 3, 4, 5)), exponents)), "pow-by-parts")


def test_computed_exponent_needs_unsafe():
    net = Net()
    model = ending(net, net("Pow", net("Sigmoid", net.input(1, 3, 4)), source(net, (1, 3, 4))))
    assert [skip.needs for skip in tidlcheck.fix(model).skipped if skip.name == "pow-by-logarithm"] == ["unsafe"]
    assert_cured(model, "pow-by-logarithm", unsafe=True)
