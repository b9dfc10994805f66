"""Hypotheses on saved arrays: each is found when it holds, and none when it does not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.verifying import in_8_bits, names

RNG = np.random.default_rng(0)
MAP = RNG.normal(0, 1, (1, 6, 10, 12)).astype("float32")
NOISE = RNG.normal(0, 1, MAP.shape).astype("float32")
TABLE = RNG.normal(0, 1, (1, 50, 9)).astype("float32")
NHWC = MAP.transpose(0, 2, 3, 1)


def changed(values, where, noise=2.0):
    values = values.copy()
    values[where] += np.random.default_rng(1).normal(0, noise, values[where].shape).astype("float32")
    return values


FAULTS = [
    (MAP, NHWC, "permuted-layout", "it is in NHWC, [1,10,12,6], and not in NCHW"),
    (NHWC, MAP, "permuted-layout", "it is in NCHW, [1,6,10,12], and not in NHWC"),
    (MAP[0], NHWC[0], "permuted-layout", "it is in NHWC"),
    (TABLE, TABLE.transpose(0, 2, 1), "permuted-layout", "(0, 2, 1)"),
    (NHWC, MAP.reshape(NHWC.shape), "relabelled-layout", "read as NHWC, [1,10,12,6], but its values lie in NCHW"),
    (MAP, MAP.reshape(NHWC.shape), "relabelled-layout", "labelled NHWC"),
    (
        NHWC,
        NHWC.reshape(MAP.shape).transpose(0, 2, 3, 1),
        "relabelled-layout",
        "already in NHWC, but was taken for NCHW",
    ),
    (MAP, MAP[None, None], "extra-axes", "[1,1,1,6,10,12]"),
    (MAP, MAP.reshape(1, 6, 120), "reshaped", "[1,6,120]"),
    (MAP, np.pad(MAP, [(0, 0), (0, 1), (1, 2), (3, 1)]), "padded-buffer", "element 19, with pitches of [208,16,1]"),
    (MAP, np.pad(MAP.reshape(6, 120), [(0, 0), (0, 8)]).ravel(), "padded-buffer", "pitches of [128,12,1]"),
    (MAP, np.full_like(MAP, 0.5), "constant-output", "is 0.5 throughout"),
    (MAP, np.full_like(MAP, -1), "sentinel-output", "nothing but -1"),
    (MAP, np.where(NOISE > 1, np.nan, MAP), "nan-output", f"in {np.count_nonzero(NOISE > 1)} of the candidate's"),
    (MAP, MAP * 4, "output-scale", "the reference x "),
    (MAP, MAP - 3, "output-scale", " - "),
    (MAP, np.clip(MAP, -0.5, 1), "saturation", "is clipped at -0."),
    (MAP, np.roll(MAP, (1, -1), (2, 3)), "pixel-shift", "by +1 pixel along axis 2 and -1 pixel along axis 3"),
    (NHWC, np.roll(NHWC, 2, 2), "pixel-shift", "by +2 pixels along axis 2"),
    (MAP, changed(MAP, np.s_[:, :2]), "some-columns", "axis 1: 0 to 1"),
    (NHWC, changed(NHWC, np.s_[..., :2]), "some-columns", "axis 3: 0 to 1"),
    (MAP, changed(changed(MAP, np.s_[:, :, -1]), np.s_[..., :2]), "border-errors", "bottom 1, left 2"),
    (TABLE, changed(TABLE, np.s_[..., :4]), "some-columns", "4 of the 9 entries of axis 2: 0 to 3"),
    (MAP[:, :3], MAP[:, 2::-1], "swapped-channels", "BGR"),
    (TABLE, TABLE[..., [1, 0, 3, 2, 4, 5, 6, 7, 8]], "reordered-columns", "axis 2"),
]


@pytest.mark.parametrize("rounds", [np.asarray, in_8_bits], ids=["float", "8 bits"])
@pytest.mark.parametrize(("reference", "candidate", "name", "words"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_named(reference, candidate, name, words, rounds):
    result = tidlcheck.verify(reference, rounds(candidate) if np.ptp(candidate) > 0 else candidate)
    assert not result.matches
    assert names(result) == [name]
    assert words in result.diagnoses[0].message
    assert result.diagnoses[0].help


@given(st.lists(st.integers(2, 6), min_size=2, max_size=5, unique=True), st.randoms(use_true_random=False))
def test_the_remedy_for_any_transposition_undoes_it(shape, random):
    values, order = np.random.default_rng(0).normal(size=shape), random.sample(range(len(shape)), len(shape))
    result = tidlcheck.verify(values, values.transpose(order))
    assert result.matches == (order == sorted(order))
    if not result.matches:
        assert f"Transpose it by {tuple(np.argsort(order).tolist())}" in result.diagnoses[0].help


def test_a_scale_and_offset_are_given():
    assert "x 2.5 + 0.75" in tidlcheck.verify(MAP, MAP * 2.5 + 0.75).diagnoses[0].message


def test_integers_that_were_never_dequantised_are_found_in_another_layout():
    result = tidlcheck.verify(MAP, np.rint(NHWC * 30 + 128).astype("uint8"))
    assert names(result) == ["permuted-layout", "output-scale"]
    assert "(value - 128) / " in result.diagnoses[1].help


def test_rows_in_another_order():
    assert names(tidlcheck.verify(TABLE, TABLE[:, RNG.permutation(50)])) == ["reordered-rows"]


def test_swapped_outputs():
    result = tidlcheck.verify({"a": MAP, "b": TABLE, "c": NOISE}, {"a": TABLE, "b": MAP, "c": NOISE})
    assert names(result) == ["swapped-outputs"]
    assert result.diagnoses[0].tensors == ("a", "b")


@pytest.mark.parametrize("strength", [0.002, 0.05, 1, 30])
@pytest.mark.parametrize("shape", [(1, 10), (1, 1000), (1, 50, 9), (1, 6, 10, 12), (1, 3, 4, 4)])
def test_noise_draws_no_diagnosis(shape, strength):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=shape)
        result = tidlcheck.verify(values, values + strength * rng.normal(size=shape))
        assert (result.matches, names(result)) == (False, [])


@pytest.mark.parametrize("where", [np.s_[0, 2, 0, 5], np.s_[0, 2, 4:6, 5:7]])
def test_a_stray_error_is_no_border_and_no_column(where):
    assert names(tidlcheck.verify(MAP, changed(MAP, where))) == []


def test_a_partial_cure_says_what_remains():
    result = tidlcheck.verify(MAP, NHWC + 0.01 * NOISE.transpose(0, 2, 3, 1))
    assert result.diagnoses[0].message.endswith("a smaller error remains (40 dB)")
