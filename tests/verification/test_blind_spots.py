"""What a figure over the whole tensor would overlook, and the honest rounding that must still match."""

import numpy as np
import pytest

import tidlcheck
from support.models import Net
from support.verifying import in_8_bits, names
from tidlcheck.compare import TOLERANCES, compare
from tidlcheck.render.verify import render_comparison

PRECISIONS = ["float", 16, 8]


def detections(rows=100, classes=3):
    rng = np.random.default_rng(0)
    columns = [rng.uniform(0, 640, (rows, 4)), rng.uniform(0, 1, (rows, 1)), rng.integers(0, classes, (rows, 1))]
    return np.concatenate(columns, 1).astype("float32")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("classes", [1, 3, 8, 80])
@pytest.mark.parametrize("rows", [2, 5, 100])
def test_lost_scores_count_beside_boxes_and_classes(precision, classes, rows):
    table = detections(rows, classes)
    lost = table * np.array([1, 1, 1, 1, 0, 1], "float32")
    assert not tidlcheck.verify(table, lost, precision=precision).matches
    assert tidlcheck.verify(table, table * np.float32(1 + 1e-6), precision=precision).matches


def test_a_lost_score_counts_in_a_single_detection():
    row = np.array([[210, 96, 400, 330, 0.9, 5]], "float32")
    assert not tidlcheck.verify(row, row * np.array([1, 1, 1, 1, 0, 1], "float32"), precision=8).matches


def test_a_class_column_is_counted():
    table = detections(classes=80)
    result = tidlcheck.verify(table, table + np.array([0, 0, 0, 0, 0, 1], "float32"), precision=8)
    assert (result.matches, result.outputs[0].measure.channels.indices) == (False, (5,))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("axis", [1, 3])
def test_small_channels_of_a_map_are_named(precision, axis):
    rng = np.random.default_rng(0)
    head = np.concatenate([rng.uniform(0, 640, (1, 4, 16, 16)), rng.uniform(0, 0.01, (1, 3, 16, 16))], 1)
    wrong = head * np.array([1, 1, 1, 1, 0.5, 0.5, 0.5]).reshape(-1, 1, 1)
    result = tidlcheck.verify(np.moveaxis(head, 1, axis), np.moveaxis(wrong, 1, axis), precision=precision)
    assert (result.matches, names(result)) == (False, ["some-columns"])
    assert f"axis {axis}: 4 to 6" in result.diagnoses[0].message


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fill", [-1e4, -1e9, -3e38, -np.inf])
@pytest.mark.parametrize("shape", [(1, 12), (16, 16)])
def test_logits_count_beside_a_mask(precision, fill, shape):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=shape)
    mask = np.where(rng.random(shape) < 0.5, fill, 0)
    assert not tidlcheck.verify(logits + mask, 0.7 * logits + mask, precision=precision).matches
    assert tidlcheck.verify(logits + mask, (1 + 1e-6) * logits + mask, precision=precision).matches


def test_one_lost_channel_among_many_counts():
    values = np.random.default_rng(0).normal(size=(1, 255, 8, 8))
    lost = values * (np.arange(255) != 7).reshape(-1, 1, 1)
    assert compare(values, lost, TOLERANCES["8"]).channels.indices == (7,)


@pytest.mark.parametrize("seed", range(20))
def test_honest_rounding_matches_in_channels_that_are_small_by_chance(seed):
    rng = np.random.default_rng(seed)
    before_relu = 30 * rng.normal(size=(1, 64, 5, 5)) - rng.uniform(0, 60, (64, 1, 1))
    biases = np.broadcast_to(30 * rng.normal(size=(1, 256, 1, 1)), (1, 256, 4, 4))
    logits = 5 * rng.normal(size=(1, 1000))
    for values, finish in ((before_relu, lambda x: np.maximum(x, 0)), (biases, np.array), (logits, np.array)):
        rounded = values + 1e-6 * np.abs(values).max() * rng.normal(size=values.shape)
        assert compare(finish(values), finish(rounded)).matches
    scores = np.exp(rng.normal(size=(1, 21, 8, 8)) - rng.uniform(0, 9, (21, 1, 1)))
    for values in (np.maximum(before_relu, 0), logits, scores / scores.sum(1, keepdims=True)):
        assert compare(values, in_8_bits(values), TOLERANCES["8"]).matches


@pytest.mark.parametrize("precision", [None, *PRECISIONS])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "int64", "float32"])
@pytest.mark.parametrize("foreground", [0.02, 0.5])
def test_an_inverted_or_blank_mask_is_no_match(precision, dtype, foreground):
    mask = np.random.default_rng(0).random((1, 1, 32, 32)) < foreground
    assert tidlcheck.verify(mask.astype(dtype), mask.astype(dtype), precision=precision).matches
    for wrong in (~mask, np.zeros_like(mask)):
        assert not tidlcheck.verify(mask.astype(dtype), wrong.astype(dtype), precision=precision).matches


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_a_class_map_may_differ_at_its_edges_but_not_in_a_class(dtype):
    classes = np.repeat(np.arange(20), 50).reshape(1, 1, 20, 50).astype(dtype)
    at_edges = np.roll(classes, 1)
    assert tidlcheck.verify(classes, at_edges, precision=8).matches
    assert not tidlcheck.verify(classes, classes + 1, precision=8).matches
    assert not tidlcheck.verify(classes, np.where(classes == 7, classes + 1, classes), precision=8).matches


def test_the_model_tells_that_its_bytes_are_classes():
    net = Net()
    model = net.model(net("Cast", net("ArgMax", net.input(1, 150, 8, 8), axis=1), to=2))
    x = np.random.default_rng(0).normal(size=(1, 150, 8, 8)).astype("float32")
    classes = x.argmax(1)[None].astype("uint8")
    assert tidlcheck.verify(model, classes, data=x).matches
    assert not tidlcheck.verify(model, classes + 1, data=x).matches


@pytest.mark.parametrize("values", [np.zeros((0, 6)), np.zeros((1, 4)), np.full((9, 6), -1.0), np.full(5, np.nan)])
def test_dead_outputs_compare_nothing(values):
    result = tidlcheck.verify(values, values)
    assert (result.matches, names(result)) == (False, ["nothing-compared"])
    assert "nothing was compared" in render_comparison(result).splitlines()[0]


def test_a_single_class_beside_live_outputs_is_no_fault():
    outputs = {"boxes": detections(), "classes": np.zeros(100, "int64")}
    assert tidlcheck.verify(outputs, outputs).matches
    outputs["scores"] = np.zeros(100, "float32")
    assert not tidlcheck.verify(outputs, outputs).matches


def model_of(build):
    net = Net()
    return net.model(build(net, net.input(1, 64)))


def test_seeded_inputs_grow_until_the_outputs_live():
    first, second = (model_of(lambda net, x, at=at: net("Relu", net("Sub", x, at))) for at in (10.0, 11.0))
    assert tidlcheck.verify(first, first).matches
    assert "nothing-compared" not in names(result := tidlcheck.verify(first, second, layers=False))
    assert not result.matches


def test_two_models_are_compared_on_several_kinds_of_input():
    result = tidlcheck.verify(*(model_of(lambda net, x, top=top: net("Min", x, top)) for top in (1e9, 6.0)))
    assert (result.matches, "0 to 255" in result.inputs) == (False, True)


def test_exact_ties_that_flip_are_no_near_ties():
    models = [model_of(lambda net, x, gain=gain: net("Floor", net("Mul", x, gain))) for gain in (1.0, 1 - 1e-7)]
    result = tidlcheck.verify(*models, data=np.arange(1, 65, dtype="float32")[None])
    assert (result.matches, "exactly on a tie" in result.notes[0]) == (False, True)


def test_a_noisy_model_does_not_excuse_a_wrong_node():
    def noisy(gain):
        return model_of(lambda net, x: net("Add", net("Sin", net("Mul", x, 2e3)), net("Mul", net("Tanh", x), gain)))

    for layers in (True, False):
        assert not tidlcheck.verify(noisy(0.01), noisy(0.011), layers=layers).matches
