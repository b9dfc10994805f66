import json

import numpy as np
import pytest

import tidlcheck
from support.verifying import in_8_bits, names
from tidlcheck.render.verify import render_comparison, render_comparison_json

VALUES = np.random.default_rng(0).normal(size=(4, 250))
NOISE = np.random.default_rng(1).normal(size=VALUES.shape)
NOISE *= np.linalg.norm(VALUES) / np.linalg.norm(NOISE)


def test_the_figures():
    measure = tidlcheck.verify(np.array([3.0, 4.0]), np.array([4.0, 3.0])).outputs[0].measure
    assert (measure.error, measure.max_abs, measure.cosine) == pytest.approx((0.25, 1, 24 / 25))
    assert measure.snr == pytest.approx(10 * np.log10(25 / 2))


@pytest.mark.parametrize(("share", "matches"), [(0.99e-4, True), (1.01e-4, False)])
def test_the_limit_for_floats(share, matches):
    assert tidlcheck.verify(np.array([10.0, 1.0]), np.array([10, 1 + 10 * share])).matches == matches


@pytest.mark.parametrize(("options", "limit"), [({"precision": 8}, 20), ({"precision": 16}, 40), ({"min_snr": 9}, 9)])
def test_the_limits_on_snr(options, limit):
    for snr in (limit - 0.1, limit + 0.1):
        assert tidlcheck.verify(VALUES, VALUES + NOISE * 10 ** (-snr / 20), **options).matches == (snr > limit)


@pytest.mark.parametrize(("precision", "allowed"), [("float", 0), (16, 10), (8, 100)])
def test_indices_are_counted_and_not_subtracted(precision, allowed):
    labels = np.arange(1000) * 1000
    for wrong in (allowed, allowed + 1):
        result = tidlcheck.verify(labels, labels + (np.arange(1000) < wrong), precision=precision)
        assert result.matches == (wrong == allowed)
        assert (result.outputs[0].measure.equal, result.outputs[0].measure.snr) == (1 - wrong / 1000, None)


def test_labels_in_bytes_are_indices_on_request():
    labels = np.arange(100, 200, dtype="uint8")
    assert tidlcheck.verify({"y": labels}, {"y": labels + 1}).matches
    result = tidlcheck.verify({"y": labels}, {"y": labels + 1}, indices=["y"])
    assert (result.matches, result.diagnoses[0].message) == (False, "'y' holds indices that are all off by 1")


def test_a_zero_point_is_no_signal_and_one_step_is_rounding():
    assert not tidlcheck.verify(*((128 + 6 * values).astype("uint8") for values in (VALUES, NOISE))).matches
    assert tidlcheck.verify(np.array([3], "int8"), np.array([4], "int8")).matches
    assert not tidlcheck.verify(np.array([3], "int8"), np.array([5], "int8")).matches


def test_values_that_were_8_bits_are_judged_as_such():
    result = tidlcheck.verify(VALUES, in_8_bits(VALUES))
    assert (result.matches, result.tolerance.precision, names(result)) == (True, "8", [])
    assert not tidlcheck.verify(VALUES, in_8_bits(VALUES), precision="float").matches


def test_whole_numbers_on_both_sides_are_not_taken_for_8_bits():
    values = np.arange(100.0)
    assert not tidlcheck.verify(values, values + 1).matches


def test_scores_do_not_hide_behind_coordinates():
    rng = np.random.default_rng(0)
    table = np.concatenate([rng.uniform(0, 640, (1, 4, 300)), rng.uniform(0, 1, (1, 3, 300))], 1)
    result = tidlcheck.verify(table, in_8_bits(table))
    assert result.outputs[0].measure.snr > 40
    assert (result.matches, names(result)) == (False, ["some-columns"])
    assert "4 to 6" in result.diagnoses[0].message


def test_agreeing_on_nothing_but_nan_is_no_match():
    assert not tidlcheck.verify(np.full(5, np.nan), np.full(5, np.nan)).matches
    assert tidlcheck.verify(np.array([1, np.nan, -np.inf]), np.array([1, np.nan, -np.inf])).matches


def test_outputs_pair_by_name_and_then_by_content():
    reference = {"a": VALUES, "b": NOISE, "head/c:0": VALUES[0]}
    result = tidlcheck.verify(reference, {"head_c": VALUES[0], "arr_0": NOISE, "arr_1": VALUES})
    assert result.matches
    pairs = [(output.candidate, output.paired_by) for output in result.outputs]
    assert pairs == [("arr_1", "content"), ("arr_0", "content"), ("head_c", "name")]


def test_a_missing_output_fails_unless_one_array_was_given():
    assert names(tidlcheck.verify({"a": VALUES, "b": NOISE}, {"a": VALUES})) == ["missing-output"]
    result = tidlcheck.verify({"a": VALUES, "b": NOISE}, NOISE)
    assert result.matches
    assert result.notes == ("not compared, as only one side has them: 'a'",)


ODD = [
    *(np.zeros(0), np.zeros((2, 0, 3)), np.array(1.0), np.array(7), np.array([True, False]), np.zeros((1, 4, 4, 4))),
    *(np.array([1e308, -1e308, 0, 1]), np.array([1e-310, 0, 0, 0]), np.array([np.inf, np.nan, 0, 1])),
    *(np.array([-128, 127, 0, 1], "int8"), np.array([6e4, -6e4, 1, 2], "float16"), np.eye(4, dtype=bool)),
    np.arange(64).reshape(1, 4, 4, 4),
]


@pytest.mark.parametrize("reference", ODD)
def test_odd_arrays_give_a_report_in_strict_json(reference):
    for candidate in ODD:
        result = tidlcheck.verify(reference, candidate)
        document = json.loads(render_comparison_json(result), parse_constant=pytest.fail)
        assert ("mismatch" in render_comparison(result)) != document["matches"]
        assert document["matches"] or candidate is not reference or names(result) == ["nothing-compared"]
