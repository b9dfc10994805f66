"""The rule by which an output is usable."""

import numpy as np
import pytest

from tidlcheck.quantization.outputs import judge_outputs


def judge(expected, actual, min_snr=None):
    return judge_outputs({"y": expected.astype("float32")}, {"y": actual.astype("float32")}, min_snr)[0]


def noisy(values, snr):
    noise = np.random.default_rng(1).normal(size=values.shape)
    return values + noise * np.sqrt(np.square(values).sum() / np.square(noise).sum()) * 10 ** (-snr / 20)


def logits(count, classes=None):
    values = np.random.default_rng(0).normal(size=(count, 1, 100))
    values[np.arange(count), 0, np.arange(count) % (classes or 100)] = 8
    return values


def with_wrong_classes(values, count):
    values = values.copy()
    values[:count, 0, 99] = values[:count].max((1, 2)) + 0.1
    return values


def detector(count=2):
    """As YOLOv8 gives it: centres and sizes, and then the scores of 3 classes, for 200 anchors."""
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 0.01, (count, 1, 3, 200))
    scores[:, :, 1, ::10] = 0.9
    centres = rng.uniform(60, 700, (count, 1, 2, 200))
    return np.concatenate([centres, rng.uniform(90, 110, centres.shape), scores], 2)


@pytest.mark.parametrize(("snr", "is_usable"), [(20.2, True), (19.8, False)])
def test_the_default_limit(snr, is_usable):
    values = np.random.default_rng(0).normal(size=(4, 1, 3, 16, 16))
    output = judge(values, noisy(values, snr))
    assert output.snr == pytest.approx(snr, abs=0.01) and output.is_usable == is_usable


@pytest.mark.parametrize(
    ("count", "wrong", "snr", "is_usable"),
    [
        (60, 2, 15, True),
        (60, 4, 15, False),
        (30, 0, 15, True),
        (29, 0, 15, False),
        (60, 0, 10.5, True),
        (60, 0, 9.5, False),
    ],
)
def test_a_classifier_below_the_limit_is_judged_by_its_classes(count, wrong, snr, is_usable):
    values = logits(count)
    output = judge(values, with_wrong_classes(noisy(values, snr), wrong))
    assert (output.agreement.kind, output.agreement.agreeing) == ("top-1", count - wrong)
    assert output.is_usable == output.is_decided_by_agreement == is_usable


def test_a_given_limit_is_not_overruled():
    values = logits(60)
    assert not judge(values, noisy(values, 15), min_snr=20).is_usable
    assert judge(values, with_wrong_classes(noisy(values, 15), 10), min_snr=8).is_usable


def test_always_the_same_class_shows_nothing():
    values = logits(60, classes=1)
    assert not judge(values, noisy(values, 15)).is_usable


def test_a_column_of_scores_has_no_classes():
    values = logits(60)[..., None]
    assert judge(values, noisy(values, 15)).agreement is None


def test_a_common_offset_does_not_hide_lost_classes():
    values = logits(60) + 1000
    output = judge(values, noisy(values, 40))
    assert output.agreement.share < 0.5 and not output.is_usable


@pytest.mark.parametrize("min_snr", [None, 20, 5])
@pytest.mark.parametrize("count", [1, 2, 12])
def test_lost_scores_fail_beside_good_boxes(min_snr, count):
    values = detector(count)
    lost = values.copy()
    lost[:, :, 4:] = 0
    output = judge(values, lost, min_snr)
    assert output.snr > 50 and not output.is_usable
    assert [(str(part.channels), part.is_lost) for part in output.parts] == [
        ("channels 0 to 3 of axis 1", False),
        ("channels 4 to 6 of axis 1", True),
    ]
    assert (output.agreement.agreeing, output.agreement.total) == (0, 20 * count)


def test_moved_boxes_and_false_detections_are_counted():
    values = detector()
    changed = values.copy()
    changed[0, 0, 0, 0] += 2000
    changed[1, 0, 6, 5] = 0.8
    agreement = judge(values, changed).agreement
    assert (agreement.kind, agreement.agreeing, agreement.total, agreement.invented) == ("detections", 39, 40, 2)


def test_classes_that_all_but_tie_lose_no_detection():
    values = detector()
    values[:, :, 4:] = np.random.default_rng(0).uniform(0.49, 0.51, (2, 1, 3, 200))
    changed = values.copy()
    changed[:, :, 4:] = values[:, :, :3:-1]
    output = judge(values, changed)
    assert output.is_usable and output.agreement.share == 1


def test_scores_find_their_boxes_in_another_output():
    values = detector().astype("float32")
    reference = {"boxes": values[:, :, :4], "scores": values[:, :, 4:]}
    _, scores = judge_outputs(reference, reference | {"scores": reference["scores"] * 0.1})
    assert (scores.agreement.agreeing, scores.agreement.total) == (0, 40)


def test_a_ranked_table_may_change_its_order():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 500, (2, 1, 40, 2))
    scores = np.broadcast_to(np.linspace(0.9, 0.8, 40)[:, None], (2, 1, 40, 1))
    table = np.concatenate([corners, corners + 50, scores, rng.integers(0, 80, scores.shape)], 3)
    output = judge(table, table[:, :, ::-1])
    assert output.snr < 10 and output.is_usable


def test_only_probabilities_are_saved_by_their_mask():
    classes = np.random.default_rng(0).integers(0, 3, (2, 1, 16, 16))
    probabilities = np.moveaxis(np.eye(3)[classes], 4, 2)
    assert judge(probabilities, noisy(probabilities, 15)).is_usable
    picture = judge(probabilities * 0.7, noisy(probabilities * 0.7, 15))
    assert picture.agreement.share > 0.99 and not picture.is_usable


@pytest.mark.parametrize(("wrong", "is_usable"), [(1, True), (3, False)])
def test_labels_are_counted(wrong, is_usable):
    labels = np.random.default_rng(0).integers(0, 50, (2, 1, 16, 16))
    changed = labels.copy()
    changed[:, :, :wrong] += 500
    (output,) = judge_outputs({"y": labels}, {"y": changed})
    assert output.agreement.share == 1 - wrong / 16 and output.is_usable == is_usable


def test_results_of_another_size_or_none():
    assert not judge(detector()[..., :50], detector()[..., :20]).is_usable
    assert judge(np.zeros((2, 0, 6)), np.zeros((2, 0, 6))).is_dead
