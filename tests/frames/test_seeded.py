"""Seeded frames of each kind."""

import numpy as np
import pytest

from support.models import Net, run
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.formats import read_model
from tidlcheck.frames.seeded import DESCRIPTIONS, CannotSeed, seeded_frame


def frame_of(net, kind, seed=0):
    graph = read_model(net.model())
    return seeded_frame(graph, infer_shapes(graph).types, kind, seed)


@pytest.mark.parametrize(
    ("kind", "low", "high", "is_whole"),
    [
        ("signed", -4, 4, False),
        ("unit", 0, 1, False),
        ("pixels", 0, 255, True),
        ("zeros", 0, 0, True),
        ("whole", -3, 3, True),
    ],
)
def test_each_kind_fills_its_range(kind, low, high, is_whole):
    net = Net()
    net("Relu", net.input(1, 3, 64, 64))
    values = frame_of(net, kind)["x0"]
    assert values.dtype == np.float32
    np.testing.assert_allclose([values.min(), values.max()], [low, high], atol=0.01)
    assert np.array_equal(values, np.rint(values)) == is_whole
    np.testing.assert_array_equal(values, frame_of(net, kind)["x0"])


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_indices_stay_in_range_and_integer_divisors_are_never_zero(kind):
    net = Net()
    picked = net("Gather", net.random(3, 2), net.input(50, dtype="int64"))
    divided = net("Div", net.input(50, dtype="int32"), net.input(50, dtype="int32"))
    frame = frame_of(net, kind)
    assert frame["x2"].all()
    assert len(run(net.model(picked, divided), frame)) == 2


def test_integers_that_divide_nothing_may_be_zero():
    net = Net()
    net("Abs", net.input(50, dtype="int32"))
    assert not frame_of(net, "zeros")["x0"].any()


def test_a_dynamic_input_cannot_be_seeded():
    net = Net()
    net("Relu", net.input(1, "n"))
    with pytest.raises(CannotSeed, match="fixed shape"):
        frame_of(net, "signed")
