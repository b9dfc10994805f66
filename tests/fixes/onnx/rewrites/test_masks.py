import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cases import assert_declined, axes_of, ending, few, shapes, source
from support.extremes import assert_cured
from support.models import Net, ops


@few
@given(shapes(2, 4, smallest=2), st.sampled_from(["vv", "vc", "cv"]), st.data())
def test_constant_condition(shape, kinds, data):
    net = Net()
    mask = net.random(*shape[data.draw(axes_of(shape)) :]) > 0
    branches = [source(net, shape) if kind == "v" else data.draw(st.sampled_from([0.0, -3.0])) for kind in kinds]
    assert_cured(ending(net, net("Where", mask, *branches)), "constant-mask")


def test_hidden_nan_stays_hidden():
    net = Net()
    mask = np.eye(4, 5, dtype=bool)
    model = ending(net, net("Where", mask, net("Log", net.input(1, 4, 5)), 1.0))
    assert_cured(model, "constant-mask", feeds={"x0": np.where(mask, 2, -2).astype("f")[None]})


@few
@given(shapes(2, 4, smallest=2), st.integers(0, 1), st.integers(-1, 1))
def test_trilu(shape, upper, diagonal):
    net = Net()
    assert_cured(ending(net, net("Trilu", source(net, shape), diagonal, upper=upper)), "constant-mask")


@pytest.mark.parametrize("scale", [1, 1e4])
def test_causal_mask_needs_no_infinity(scale):
    net = Net()
    net("Softmax", net("Where", ~np.tri(5, dtype=bool), -np.inf, net.input(1, 2, 5, 5)), axis=-1)
    assert_cured(net.model(), "masked-softmax", feeds={"x0": net.random(1, 2, 5, 5) * np.float32(scale)})


def test_other_infinities_are_declined():
    net = Net()
    model = ending(net, net("Where", np.tri(5, dtype=bool), source(net, (1, 5, 5)), np.inf))
    assert_declined(model, "constant-mask", "infinities")


COMPARISONS = ["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"]


@pytest.mark.parametrize("op", COMPARISONS)
def test_comparisons_with_ties(op):
    net = Net()
    left, right = (net("Floor", net.input(1, 6, 8)) for _ in range(2))
    test = net(op, left, right)
    both = net("And", net("Not", test), net("Or", net(op, left, 1.0), net(op, 0.0, right)))
    model = ending(net, net("Where", test, source(net, (1, 6, 8)), 2.0), net("Cast", both, to=1))
    assert_cured(model, "comparison-as-step")


@pytest.mark.parametrize(("op", "swapped", "made"), [("Greater", 0, "Max"), ("Less", 0, "Min"), ("Less", 1, "Max")])
def test_larger_or_smaller(op, swapped, made):
    net = Net()
    pair = [source(net, (1, 3, 4)), 0.25]
    model = ending(net, net("Where", net(op, *pair), *(pair[::-1] if swapped else pair)))
    assert ops(assert_cured(model, "where-as-extreme").model) == ["Sin", made, "Atan"]


def test_guarded_division():
    net = Net()
    x = net("Floor", net.input(1, 6, 8))
    level = net("Log", net("Add", net("Mul", x, x), 1e-3))
    assert_cured(ending(net, net("Where", net("Equal", x, 0.0), 0.0, net("Div", level, x))), "guarded-division")


def test_branch_with_a_pole_is_declined():
    net = Net()
    x = net("Floor", net.input(1, 4, 4))
    model = ending(net, net("Where", net("Equal", x, 0.0), 1.0, net("Div", net("Cos", x), x)))
    assert_declined(model, "comparison-as-step", "infinities")
