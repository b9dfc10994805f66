"""The rules for weights, biases and ranges on both sides of their limits, and the exactness of the sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidlcheck.graph.views import Window
from tidlcheck.importer.layers.parameters import Parameters
from tidlcheck.quantization import operators, spool, weights
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.numbers import Format, Range
from tidlcheck.quantization.statistics import RunningRange, integer_range


def with_outlier(median, outlier):
    return np.array([median] * 9 + [outlier], np.float32)


@pytest.mark.parametrize(
    ("median", "outlier", "bits", "high"),
    [
        (0.5, 15, 8, 15),
        (0.5, 16, 8, 7),
        (1.0, 16, 8, 16),
        (1 / 16, 16, 8, 0),
        (0.5, 4095, 16, 4095),
        (0.5, 4096, 16, 7),
    ],
)
def test_weight_clipping_needs_a_large_weight_and_a_small_median(median, outlier, bits, high):
    assert weights.clipped_range(with_outlier(median, outlier), bits).high == high


def test_weights_round_away_from_zero_and_the_largest_loses_a_step():
    values = np.array([-1, -2.5 / 128, 2.5 / 128, 1], np.float32)
    assert weights.to_integers(values, Range.of(values), 128.0, 8).tolist() == [-128, -3, 3, 127]


@pytest.mark.parametrize(
    ("factor", "added"),
    [(0.5, [50, -1]), (2.9, [200, -6]), (255, [25500, -765]), (300, [117 * 255, -765]), (1e4, [127 * 255, -117 * 255])],
)
def test_a_bias_is_a_product_of_two_small_integers(factor, added):
    assert weights.accumulator_bias(np.array([100, -3], np.float32), factor, 8, 255).tolist() == added


def test_a_range_is_the_mean_of_the_frames_extremes():
    running = RunningRange()
    running.add(Range(-1, 2))
    running.add(Range(-3, 6))
    assert (running.mean, running.extremes) == (Range(-2, 4), Range(-3, 6))


@pytest.mark.parametrize(("size", "high"), [(19_999, 128), (20_001, 64)])
def test_histogram_clipping_starts_at_20000_values(size, high):
    integers = np.zeros(size, np.float32)
    integers[[5, 77]] = 128, 64
    assert integer_range(integers, Format(8, is_signed=False), clips=True).high == high


@given(st.integers(30_000, 90_000), st.integers(0, 2**31))
def test_histogram_clipping_cuts_a_ten_thousandth_at_each_end(size, seed):
    integers = np.random.default_rng(seed).normal(0, 25, size).round().clip(-128, 127).astype(np.float32)
    ordered, count = np.sort(integers), (size - 1) // 10_000
    span = integer_range(integers, Format(8, is_signed=True), clips=True)
    assert span.low == pytest.approx(ordered[count - 1], abs=1)
    assert span.high == pytest.approx(ordered[-count], abs=1)


@pytest.mark.parametrize(("kernel", "group", "side"), [(1, 1, 6), (3, 1, 6), (3, 8, 6), (3, 8, 50)])
def test_16_bit_sums_are_exact(kernel, group, side):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**16, (1, 8, side, side))
    filters = rng.integers(-(2**15), 2**15, (8, 8 // group, kernel, kernel))
    patches = np.lib.stride_tricks.sliding_window_view(values[0], (kernel, kernel), axis=(1, 2))
    patches = patches.reshape(group, -1, *patches.shape[1:])
    wanted = np.einsum("gchwij,gocij->gohw", patches, filters.reshape(group, -1, *filters.shape[1:]))
    shape, stored = (1, 8, *wanted.shape[2:]), filters.astype(np.float32)
    window = Window((kernel, kernel), (1, 1), (1, 1), (0, 0), (0, 0))
    layer = Layer(
        Kind.CONVOLUTION, "y", ("x",), shape, (), parameters=Parameters.of(stored), window=window, group=group
    )

    sums = operators.wide_convolver(layer, stored, is_input_wide=True)(values.astype(np.float32))

    np.testing.assert_array_equal(sums, wanted.reshape(shape))


@pytest.mark.parametrize("most_bytes", [1, 1 << 20])
def test_frames_come_back_from_memory_and_from_disk(monkeypatch, most_bytes):
    monkeypatch.setattr(spool, "_MOST_BYTES_IN_MEMORY", most_bytes)
    frames = [{"a": np.full((2, 3), at, np.float32), "b": np.array(at)} for at in range(3)]
    kept = spool.Spool()
    for frame in frames:
        kept.append(frame)
    for _ in range(2):
        np.testing.assert_equal(list(kept), frames)
