"""ReduceL2 and `normalize` on a release without Sqrt and Div."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tidlcheck
from support.models import Net, assert_same_results, run

OLD = {"device": "am62a", "release": "9.2"}
SHAPES = st.lists(st.integers(2, 5), min_size=2, max_size=3).map(lambda dims: (1, *dims))


def bounded(net, shape):
    """An infinity would give NaN in place of an infinite length, so the rewrite needs a trained layer before it."""
    return net("MatMul", net.input(*shape), net.random(shape[-1], shape[-1]))


def normalized(shape, axis, least=1e-12, expands=True):
    net = Net(opset=13)
    x = bounded(net, shape)
    length = net("Clip", net("ReduceL2", x, axes=[axis]), least)
    net("Div", x, net("Expand", length, list(shape)) if expands else length)
    return net.model()


@settings(max_examples=4)
@given(SHAPES, st.sampled_from([[1], [-1], [-2, -1]]), st.booleans())
def test_a_length(shape, axes, keepdims):
    net = Net(opset=13)
    net("ReduceL2", bounded(net, shape), axes=axes, keepdims=int(keepdims))
    result = tidlcheck.fix(net.model(), **OLD)
    assert result.report.verdict == "accelerated"
    assert_same_results(net.model(), result.model)


@settings(max_examples=4)
@given(SHAPES, st.sampled_from([1, -1]), st.booleans())
def test_a_unit_vector(shape, axis, expands):
    model = normalized(shape, axis, expands=expands)
    result = tidlcheck.fix(model, **OLD)
    assert result.report.verdict == "accelerated"
    assert_same_results(model, result.model)
    assert not run(result.model, {"x0": np.zeros(shape, "float32")})[0].any()


def test_a_bound_on_the_length_that_matters_is_kept():
    model = normalized((1, 3, 4), -1, least=2.0)
    fixed = tidlcheck.fix(model, **OLD).model
    assert_same_results(model, fixed)
