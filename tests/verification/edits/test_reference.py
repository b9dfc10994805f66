import numpy as np
import pytest

from support.models import Net
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.formats import read_model
from tidlcheck.verification.edits.reference import Reference
from tidlcheck.verification.edits.trial import compare_results


@pytest.mark.parametrize(
    ("expected", "actual", "matches"),
    [
        ([100.0, 0.0], [100.0, 0.009], True),
        ([100.0, 0.0], [100.0, 0.011], False),
        ([1e-9, 0.0], [0.0, 1e-9], False),
        ([np.inf, 1.0], [np.inf, 2.0], False),
        ([np.inf, 1.0], [-np.inf, 1.0], False),
        ([np.nan, 1.0], [np.nan, 1.0], True),
        ([np.nan, 1.0], [0.0, 1.0], True),
        ([0.0, 1.0], [np.nan, 1.0], False),
        ([10**6, 1], [10**6, 2], False),
        ([1.0], [[1.0]], False),
        ([1.0], [1], False),
        (1.0, 1.0, True),
    ],
)
def test_compare(expected, actual, matches):
    assert compare_results(np.array(expected), np.array(actual)).matches == matches


def graph_of(build, shape=(4, 64), **input_options):
    net = Net()
    build(net, net.input(*shape, **input_options))
    return read_model(net.model())


def check(first, second, frames=None):
    return Reference(first, infer_shapes(first).types, frames).check(second)


def outcome(make, right, other, frames=None):
    """The tensor or node that a mismatch names, or else "unverified" or "verified"."""
    found = check(make(right), make(other), frames)
    if found.mismatch:
        return found.mismatch.split("'")[1]
    return "unverified" if found.gap else "verified"


def test_inputs_have_both_signs():
    assert outcome(lambda op: graph_of(lambda net, x: net(op, x)), "Relu", "Abs") == "t0"


@pytest.mark.parametrize(
    ("make", "right", "wrong", "kind"),
    [
        (lambda net, x, top: net("Min", x, top), 1e9, 100.0, "0 to 255"),
        (lambda net, x, eps: net("Div", x, net("Add", net("ReduceL1", x), eps)), 1e-9, 0.0, "zeros"),
        (lambda net, x, op: net(op, x, -2.0), "Greater", "GreaterOrEqual", "-3 to 3"),
    ],
)
def test_each_kind_of_input_shows_a_fault_that_the_others_miss(make, right, wrong, kind):
    first, second = (graph_of(lambda net, x, value=value: make(net, x, value)) for value in (right, wrong))
    assert check(first, second).mismatch.endswith(kind)


def test_a_flip_behind_rounding_noise_is_no_mismatch():
    def floored(factor):
        return graph_of(lambda net, x: net("Floor", net("Mul", x, factor)))

    assert outcome(floored, 1e6, 1e6 + 1) == "verified"


@pytest.mark.parametrize("frames", [None, [{"x0": np.full((4, 64), 3, "float32")}]])
@pytest.mark.parametrize("step", [lambda net, x: net("Floor", x), lambda net, x: net("Less", x, 3.0)])
def test_a_flip_on_exact_ties_is_a_mismatch(step, frames):
    def stepped(factor):
        return graph_of(lambda net, x: step(net, net("Mul", x, factor)))

    assert "exactly on a tie" in check(stepped(1.0), stepped(1 - 1e-7), frames).mismatch


def test_a_choice_among_exact_ties_must_stay_on_the_user_s_frames():
    def classes(offset):
        return graph_of(lambda net, x: net("ArgMax", net("Add", x, [0.0, offset]), axis=1), (64, 2))

    assert outcome(classes, 0.0, 1e-6) == "verified"
    assert outcome(classes, 0.0, 1e-6, [{"x0": np.ones((64, 2), "float32")}]) == "ArgMax_1"


@pytest.mark.parametrize(
    "hide",
    [
        lambda net, y: net("ArgMax", y, axis=1),
        lambda net, y: net("Relu", net("Sub", y, 1e4)),
        lambda net, y: net("Sigmoid", net("Add", y, 1e4)),
        lambda net, y: net("Softmax", net("Add", y, [1e4] + [0.0] * 63)),
        lambda net, y: net("Add", y, 1e12),
    ],
)
def test_a_change_is_checked_ahead_of_what_hides_it(hide):
    def hidden(factor):
        return graph_of(lambda net, x: hide(net, net("Mul", x, factor)))

    assert outcome(hidden, 2.0, 2.01) == "t0"
    assert outcome(hidden, 2.0, 2.0000002) == "verified"


def test_an_error_behind_a_near_tie_is_found_too():
    def scaled(factors):
        return graph_of(lambda net, x: net("Mul", net("Floor", net("Mul", x, factors[0])), factors[1]))

    assert outcome(scaled, (1e6, 2.0), (1e6 + 1, 3.0)) == "t2"


@pytest.mark.parametrize("bias", [0.0, np.arange(64, dtype="float32")])
def test_a_change_behind_a_dead_layer_is_unverified(bias):
    def behind(op):
        return graph_of(lambda net, x: net("Add", x, net(op, bias, net("Relu", net("Sub", x, 1e4)))))

    assert outcome(behind, "Add", "Sub") == "unverified"


def test_a_tensor_that_is_empty_by_its_shape_needs_no_check():
    def joined(op):
        return graph_of(lambda net, x: net("Concat", x, net(op, net("Slice", x, [0], [0], [1]), 1.0), axis=1))

    assert outcome(joined, "Add", "Sum") == "verified"


def test_an_output_behind_weights_of_zero_is_checked_on_its_one_value():
    def head(op):
        return graph_of(lambda net, x: net(op, net("MatMul", x, np.zeros((64, 3), "float32")), [1.0, 2.0, 3.0]))

    assert outcome(head, "Add", "Sum") == "verified"
    assert outcome(head, "Add", "Sub") == "t1"


def test_a_change_in_an_unwritten_part_of_a_canvas_is_checked_where_data_joins_it():
    def filled(second_row):
        def build(net, x):
            canvas = net(
                "ScatterND", np.arange(512, dtype="float32").reshape(2, 4, 64), [[0]], net("Unsqueeze", x, [0])
            )
            net("Add", second_row(net, canvas), x)

        return graph_of(build)

    def sliced(start):
        return lambda net, canvas: net("Slice", canvas, [start], [start + 1], [0])

    def gathered(net, canvas):
        return net("Gather", canvas, [1], axis=0)

    assert outcome(filled, gathered, sliced(1)) == "verified"
    assert outcome(filled, gathered, sliced(0)) == "t3"


def test_a_mask_ahead_of_softmax_may_be_any_value_that_vanishes():
    def masked(fill):
        return graph_of(lambda net, x: net("Softmax", net("Where", np.arange(64) < 9, fill, x)))

    assert outcome(masked, -np.inf, -1e4) == "verified"
    assert outcome(masked, -np.inf, -1.0) == "t1"


def test_an_equal_that_never_held_is_unverified():
    def found(factor):
        return graph_of(lambda net, x: net("Equal", net("Mul", x, factor), 1234.5))

    assert outcome(found, 2.0, 2.0000002) == "unverified"


def test_the_original_s_own_noise_never_makes_a_pass():
    def wave(factor):
        return graph_of(lambda net, x: net("Sin", net("Mul", net("Add", x, 5.0), factor)))

    assert outcome(wave, 4000.0, 4000.0005) == "unverified"
    assert outcome(wave, 4000.0, 4000.2) == "t2"


def test_an_error_beside_noise_is_found():
    def noisy(factor):
        return graph_of(lambda net, x: net("Add", net("Mul", x, factor), net("Sin", net("Mul", x, 1e6))))

    assert outcome(noisy, 0.01, 0.011) == "t0"


def test_random_draws_are_handed_over():
    def noisy(op):
        return graph_of(lambda net, x: net(op, x, net("RandomNormalLike", x)))

    assert outcome(noisy, "Add", "Sum") == "verified"
    assert outcome(noisy, "Add", "Sub") == "t1"


def test_tamer_inputs_follow_when_the_first_give_nan():
    def angles(op):
        return graph_of(lambda net, x: net(op, net("ReduceSum", net("Acos", x)), 1.0))

    assert outcome(angles, "Add", "Sum") == "verified"
    assert outcome(angles, "Add", "Sub") == "t2"
