"""What the analysis says of a tensor holds when the model is run."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.models import Net, run
from tidlcheck.analysis.ranges import Risk, value_ranges
from tidlcheck.formats import read_model

UNARY = ["Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Relu", "Sigmoid", "Tanh", "Softplus", "Floor", "Sin", "Erf"]
UNARY += ["Elu", "Selu", "LeakyRelu", "HardSigmoid", "HardSwish", "Softmax", "Softsign", "Sign"]
STEPS = st.tuples(st.sampled_from(UNARY + ["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow"] * 3), st.integers(0, 99))
CONSTANTS = [0.0, 0.5, -1.0, 2.0, 3.0, 20.0, -255.0]
FEEDS = {
    "float32": np.array([[0, 1, -1, 0.3, 255, -1e9, 1e9, np.inf, -np.inf, np.nan]], "float32"),
    "uint8": np.array([[0, 1, 2, 3, 9, 50, 99, 128, 254, 255]], "uint8"),
}


@settings(max_examples=settings().max_examples * 10)
@given(st.sampled_from(list(FEEDS)), st.lists(STEPS, min_size=1, max_size=5))
def test_bounds_and_risks_hold(dtype, steps):
    net = Net()
    tensors = [net("Cast", net.input(1, 10, dtype=dtype), to=1)]
    for op, pick in steps:
        others = [*tensors, *CONSTANTS]
        tensors.append(net(op, tensors[-1]) if op in UNARY else net(op, tensors[-1], others[pick % len(others)]))
    model = net.model(*tensors)
    ranges = value_ranges(read_model(model))
    was_nan = np.zeros(FEEDS[dtype].shape, bool)
    for name, values in zip(tensors, run(model, {"x0": FEEDS[dtype]}), strict=True):
        # Some runtimes make a number of NaN, as 1.15 does in Erf. No bound is claimed for that.
        was_nan |= np.isnan(values)
        claim, numbers = ranges[name], values[~was_nan].astype(float)
        assert claim.nan or not np.isnan(values).any()
        assert claim.infinity or not np.isinf(values).any()
        for bound, outside in ((claim.low, numbers < claim.low), (claim.high, numbers > claim.high)):
            np.testing.assert_allclose(numbers[outside], bound, rtol=1e-3, atol=1e-5)


def test_pixel_coordinates_are_bounded():
    net = Net()
    offsets = net("Sigmoid", net.conv(net.input(1, 2, 1, 20), 2, 2, 1))
    pixels = net("Mul", net("Add", offsets, np.arange(20, dtype="float32")), 32.0)
    found = value_ranges(read_model(net.model()))[pixels]
    assert (found.low, found.high, found.infinity, found.nan) == (0, 640, Risk.NEVER, Risk.BEHIND_TRAINED_LAYER)


@pytest.mark.parametrize(("epsilon", "risk"), [(0.0, Risk.POSSIBLE), (1e-6, Risk.NEVER)])
def test_an_epsilon_removes_a_pole(epsilon, risk):
    net = Net()
    level = net("Log", net("Add", net("Cast", net.input(1, 4, dtype="uint8"), to=1), epsilon))
    assert value_ranges(read_model(net.model()))[level].non_finite == risk
