import numpy as np
import pytest
from onnx import TensorProto

from support.models import Net
from tidlcheck.analysis.shapes import sweep
from tidlcheck.errors import SettingsError
from tidlcheck.formats import read_model
from tidlcheck.numeric.compare import compare
from tidlcheck.numeric.feeds import seeded_feeds, user_feeds
from tidlcheck.numeric.reference import Reference


@pytest.mark.parametrize(
    ("expected", "actual", "matches"),
    [
        ([100.0, 0.0], [100.0, 0.009], True),
        ([100.0, 0.0], [100.0, 0.011], False),
        ([1e-9, 0.0], [0.0, 1e-9], False),
        ([np.inf, 1.0], [np.inf, 2.0], False),
        ([np.inf, 1.0], [-np.inf, 1.0], False),
        ([np.nan, 1.0], [np.nan, 1.0], True),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([0.0, 1.0], [np.nan, 1.0], False),
        ([10**6, 1], [10**6, 2], False),
        ([1.0], [[1.0]], False),
        ([1.0], [1], False),
        (1.0, 1.0, True),
    ],
)
def test_compare(expected, actual, matches):
    assert compare("y", np.array(expected), np.array(actual)).matches == matches


def graph_of(build, shape=(4, 64), **input_options):
    net = Net()
    build(net, net.input(*shape, **input_options))
    return read_model(net.model())


def mismatches(first, second):
    reference = Reference(first, sweep(first).types)
    return [difference.tensor for difference in reference.differences(second) if not difference.matches]


def test_inputs_have_both_signs():
    assert mismatches(graph_of(lambda net, x: net("Relu", x)), graph_of(lambda net, x: net("Abs", x))) == ["t0"]


def test_a_flip_behind_rounding_noise_is_no_mismatch():
    def floored(factor):
        return graph_of(lambda net, x: net("Floor", net("Mul", x, factor)))

    assert mismatches(floored(1e6), floored(1e6 + 1)) == []


def test_an_error_that_argmax_hides_is_found_ahead_of_it():
    def classes(factor):
        return graph_of(lambda net, x: net("ArgMax", net("Mul", x, factor), axis=1))

    assert mismatches(classes(2.0), classes(3.0)) == ["t0"]


def test_an_error_behind_such_a_step_is_found_too():
    def scaled(factor):
        return graph_of(lambda net, x: net("Mul", net("Floor", net("Neg", x)), factor))

    assert mismatches(scaled(2.0), scaled(3.0)) == ["t2"]


def test_the_original_s_own_noise_is_allowed_for_and_no_more():
    def wave(factor):
        return graph_of(lambda net, x: net("Sin", net("Mul", x, factor)))

    assert mismatches(wave(4000.0), wave(4000.0005)) == []
    assert mismatches(wave(4000.0), wave(4000.05)) == ["t1"]


def test_random_draws_are_handed_over():
    def noisy(op):
        return graph_of(lambda net, x: net(op, x, net("RandomNormalLike", x)))

    assert mismatches(noisy("Add"), noisy("Sum")) == []
    assert mismatches(noisy("Add"), noisy("Sub")) == ["t1"]


def test_tamer_inputs_follow_when_the_first_give_nan():
    graph = graph_of(lambda net, x: net("ReduceSum", net("Log", x)))
    reference = Reference(graph, sweep(graph).types)
    assert (reference.samples, reference.blank_outputs()) == (2, [])


def test_seeded_indices_are_in_range_and_divisors_are_not_zero():
    lookup = graph_of(
        lambda net, x: net("Gather", net.random(3, 2), net("Cast", x, to=TensorProto.INT64)), dtype="int32"
    )
    assert set(next(seeded_feeds(lookup, sweep(lookup).types))["x0"].ravel()) == {0, 1, 2}
    division = graph_of(lambda net, x: net("Div", 7, x), dtype="int64")
    assert all(feeds["x0"].all() for feeds in seeded_feeds(division, sweep(division).types))


@pytest.mark.parametrize(("shape", "count"), [((1, 3), 1), ((5, 3), 5), ((2, 1, 3), 2)])
def test_a_file_may_hold_several_samples(tmp_path, shape, count):
    np.savez(tmp_path / "data.npz", x0=np.ones(shape))
    feeds = user_feeds(tmp_path / "data.npz", graph_of(lambda net, x: net("Relu", x), (1, 3)))
    assert [(sample["x0"].shape, sample["x0"].dtype) for sample in feeds] == [((1, 3), np.float32)] * count


def test_bad_data_is_refused(tmp_path):
    graph = graph_of(lambda net, x: net("Relu", x), (1, 3))
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    for data, message in [
        (tmp_path / "absent.npy", "cannot read"),
        (tmp_path / "pickled.npy", "not a sound"),
        (np.ones((1, 4)), r"is \[1,4\]; the input is \[1,3\]"),
        ({"a": [1], "b": [2]}, "one array for each input"),
    ]:
        with pytest.raises(SettingsError, match=message):
            user_feeds(data, graph)
