import numpy as np
import pytest

from support.cases import assert_declined, ending, source
from support.extremes import assert_cured
from support.models import Net


def test_image_is_cast_before_it_is_transposed():
    net = Net()
    x = net("Cast", net("Transpose", net.input(1, 4, 4, 3, dtype="uint8"), perm=[0, 3, 1, 2]), to=1)
    assert_cured(ending(net, x), "cast-at-input", feeds={"x0": np.arange(48, dtype="uint8").reshape(1, 4, 4, 3)})


def test_labels_are_cast_after_they_are_reshaped():
    net = Net()
    net("Squeeze", net("Cast", net("ArgMax", source(net, (1, 3, 4, 5)), axis=1, keepdims=1), to=6), [1])
    assert_cured(net.model(), "cast-at-output")


def test_narrow_integers_are_declined():
    net = Net()
    model = ending(net, net("Cast", net("Cast", net("Abs", net.input(1, 6, 8)), to=2), to=1))
    assert_declined(model, "truncate-with-floor", "int32 or int64")


@pytest.mark.parametrize("before", ["Neg", "Abs"])
def test_cast_there_and_back(before):
    net = Net()
    model = ending(net, net("Cast", net("Cast", net(before, net.input(1, 6, 8)), to=7), to=1))
    # No integer stands for these.
    assert_cured(model, "truncate-with-floor", without=["inf", "-inf", "nan"])
