"""Strategies and assertions for the tests of layout and arithmetic rewrites."""

from hypothesis import settings
from hypothesis import strategies as st

import tidlcheck
from support.models import assert_same_results

few = settings(max_examples=settings().max_examples * 3 // 10)
"""Each case is fixed four times over."""


def shapes(least=1, most=4, smallest=1):
    return st.lists(st.integers(smallest, 4), min_size=least, max_size=most)


def opsets(least=7, most=18):
    return st.integers(least, most)


def axes_of(shape):
    return st.integers(0, len(shape) - 1)


def spelt(net, axis, shape, data):
    """The axis, at times counted from the end where the opset allows that."""
    return axis - len(shape) * (net.opset >= 11 and data.draw(st.booleans()))


def source(net, shape):
    """An inner tensor of both signs. TIDL treats nodes on a graph's border differently."""
    return net("Sin", net.input(*shape))


def ending(net, *tensors):
    """The model, with a layer behind each of these tensors."""
    return net.model(*(net("Atan", tensor) for tensor in tensors))


def assert_declined(model, by, reason, flow="osrt"):
    """The rewrite was tried and says why it does not apply, and the results are as before."""
    result = tidlcheck.fix(model, flow=flow)
    reasons = [skip.reason for skip in result.skipped if skip.name == by and skip.kind == "declined"]
    assert any(reason in text for text in reasons), result.skipped
    assert_same_results(model, result.model)
