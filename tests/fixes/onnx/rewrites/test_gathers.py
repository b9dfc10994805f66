import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.cases import assert_declined, axes_of, ending, few, opsets, shapes, source
from support.extremes import assert_cured
from support.models import Net, random_feeds


def assert_cured_with_integer_input(model, by=None, *, feeds):
    """In osrt TIDL takes an integer input only as indices, so there the node may have to stay on the CPU."""
    assert_cured(model, by, flows=("standalone",), feeds=feeds)
    assert tidlcheck.fix(model, flow="osrt").report.verdict in ("accelerated", "partial")


def drawn_indices(net, shape, size):
    return net.rng.integers(-size if net.opset >= 11 else 0, size, shape)


@few
@given(shapes(2, 5, smallest=2), st.sampled_from([(), (1,), (3,), (9,), (2, 3)]), opsets(), st.data())
def test_constant_indices(shape, picked, opset, data):
    net, axis = Net(opset), data.draw(axes_of(shape))
    assert_cured(ending(net, net("Gather", source(net, shape), drawn_indices(net, picked, shape[axis]), axis=axis)))


@few
@given(shapes(1, 4, smallest=2), st.sampled_from([(3,), (2, 3)]), st.data())
def test_computed_indices(shape, picked, data):
    net, axis = Net(), data.draw(axes_of(shape))
    model = ending(net, net("Gather", source(net, shape), net.input(*picked, dtype="int64"), axis=axis))
    assert_cured_with_integer_input(model, feeds={**random_feeds(model), "x1": drawn_indices(net, picked, shape[axis])})


@few
@given(shapes(3, 4, smallest=2), st.data())
def test_a_release_that_gathers_only_rows_of_a_matrix(shape, data):
    net, axis = Net(13), data.draw(axes_of(shape))
    # Too many runs for Slices.
    indices = [1, 1, 0, 0, 0, 1, 1, 1]
    net("Gather", net("Sigmoid", net.input(*shape)), indices, axis=axis)
    assert_cured(net.model(), "plain-gather", flows=("osrt",), release="9.2")


def test_small_table():
    net = Net()
    model = ending(net, net("Gather", net.random(10, 6), net.input(2, 10, dtype="int64"), axis=0))
    assert_cured_with_integer_input(model, "lookup-as-matmul", feeds={"x0": np.arange(-10, 10).reshape(2, 10)})


def test_large_table_is_declined():
    net = Net()
    model = ending(net, net("Gather", net.random(300, 6), net.input(1, 4, dtype="int64"), axis=0))
    assert_declined(model, "lookup-as-matmul", "8 bits cannot tell")


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_one_hot(axis):
    net = Net(13)
    model = ending(net, net("OneHot", net.input(2, 7, dtype="int64"), 5, [-0.5, 2.0], axis=axis))
    assert_cured_with_integer_input(model, "expand-one-hot", feeds={"x0": np.arange(-7, 7).reshape(2, 7)})


@few
@given(shapes(1, 4, smallest=2), st.booleans(), st.data())
def test_gather_elements_and_nd(shape, is_nd, data):
    net, axis = Net(13), data.draw(axes_of(shape))
    if is_nd:
        batch = data.draw(st.integers(0, axis))
        columns = [drawn_indices(net, (*shape[:batch], 3), size) for size in shape[batch : axis + 1]]
        y = net("GatherND", source(net, shape), np.stack(columns, -1), batch_dims=batch)
    else:
        y = net("GatherElements", source(net, shape), drawn_indices(net, [2] * len(shape), shape[axis]), axis=axis)
    assert_cured(ending(net, y), "constant-gather")


@few
@given(shapes(2, 4, smallest=2), st.sampled_from(["none", "add", "mul", "max", "min"]), st.booleans())
def test_scatter_with_constant_indices(shape, reduction, is_nd):
    net = Net(18)
    rows = np.array([1, 0] if reduction == "none" else [1, 0, -1, 1])
    updates = (len(rows), *shape[1:])
    spread = np.broadcast_to(rows.reshape(-1, *[1] * len(shape[1:])), updates)
    op, indices = ("ScatterND", rows[:, None]) if is_nd else ("ScatterElements", spread)
    model = ending(net, net(op, source(net, shape), indices, source(net, updates), reduction=reduction))
    # ONNX does not say where NaN comes in an order, and ONNX Runtime answers by the order in which it compares.
    assert_cured(model, without=["nan"] if reduction in ("max", "min") else [])


@pytest.mark.parametrize("shape", [(1, 4, 3, 2), (1, 4, 5, 3)])
def test_scatter_with_computed_indices(shape):
    net = Net()
    x, indices = source(net, shape), net.input(1, 2, 3, 2, dtype="int64")
    model = ending(net, net("ScatterElements", x, indices, source(net, (1, 2, 3, 2)), axis=1))
    feeds = {**random_feeds(model), indices: np.arange(12).reshape(1, 2, 3, 2) // 3}
    assert_cured_with_integer_input(model, "scatter-on-last-axis", feeds=feeds)


def test_sum_is_scattered_into_zeros():
    net = Net()
    x, indices = source(net, (4, 5)), net.input(1, 3, 1, dtype="int64")
    model = ending(net, net("ScatterND", x, indices, source(net, (1, 3, 5)), reduction="add"))
    assert_cured(model, "scatter-into-zeros", feeds={**random_feeds(model), indices: np.array([[[2], [0], [2]]])})


@few
@given(shapes(2, 5, smallest=3), st.sampled_from(["mul", "max"]), st.data())
def test_assignment_to_a_slice(shape, reduction, data):
    net = Net(18)
    box = tuple(data.draw(st.sampled_from([slice(None), slice(1, None), slice(1, 2)])) for _ in shape)
    indices = np.moveaxis(np.indices(shape), 0, -1)[box]
    y = net("ScatterND", source(net, shape), indices, source(net, indices.shape[:-1]), reduction=reduction)
    assert_cured(ending(net, y), "slice-assignment")
