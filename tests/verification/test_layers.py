import weakref

import numpy as np
import pytest
from onnx import helper

import tidlcheck
from support.models import Net, random_feeds, run
from support.verifying import classifier, copy, every_tensor, in_8_bits, names, node_of, with_weights_changed
from tidlcheck.render.verify import render_comparison
from tidlcheck.runtimes import onnx as runtime
from tidlcheck.verification import models
from tidlcheck.verification.layers import WINDOW_TENSORS


def roles(result):
    return {layer.node: layer.role for layer in result.layers}


@pytest.mark.parametrize("backend", ["onnxruntime", "onnxruntime-optimized"])
def test_a_clean_pair(backend):
    result = tidlcheck.verify(classifier(), classifier(), candidate_backend=backend)
    assert (result.matches, result.first_divergence, result.diagnoses) == (True, None, ())
    assert [layer.role for layer in result.layers] == ["agrees"] * 11


def test_the_nodes_that_make_an_error_are_told_from_those_that_pass_it_on():
    model = classifier(8)
    result = tidlcheck.verify(model, with_weights_changed(with_weights_changed(model, "conv1"), "conv6"))
    assert (result.first_divergence.node, result.first_divergence.output) == ("conv1", "t4")
    assert [node for node, role in roles(result).items() if role == "makes"] == ["conv1", "conv6"]
    assert (roles(result)["add0"], roles(result)["act1"], roles(result)["head"]) == ("agrees", "passes", "passes")
    assert names(result) == ["changed-node"]
    assert sum(line.partition("|")[2].count("X") for line in render_comparison(result).splitlines()) == 2


@pytest.mark.parametrize("is_reference", [True, False])
def test_saved_tensors_serve_on_either_side_and_bring_their_input(is_reference):
    model = classifier()
    feeds = random_feeds(model)
    saved = {**feeds, **every_tensor(with_weights_changed(model, "conv2"), feeds)}
    result = tidlcheck.verify(*((saved, model) if is_reference else (model, saved)))
    assert result.first_divergence.node == "conv2"
    assert list(roles(result).values()).count("makes") == 1


def test_two_saved_runs_are_layers_on_request():
    model = classifier()
    runs = [dict(sorted(every_tensor(m, random_feeds(m)).items(), key=lambda item: int(item[0][1:])))
            for m in (model, with_weights_changed(model, "conv1"))]  # fmt: skip
    assert tidlcheck.verify(*runs).first_divergence is None
    assert tidlcheck.verify(*runs, layers=True).first_divergence.output == "t4"


def test_the_first_tensor_that_parts_is_diagnosed():
    model = classifier()
    shifted = copy(model)
    next(a for a in node_of(shifted, "conv1").attribute if a.name == "pads").ints[:] = [2, 1, 0, 1]
    result = tidlcheck.verify(model, shifted)
    assert names(result) == ["pixel-shift", "changed-node"]
    assert "pads is (2, 1, 0, 1), not (1, 1, 1, 1)" in result.diagnoses[1].message


def test_nodes_without_a_counterpart_are_named_with_the_next():
    model = classifier()
    feeds = random_feeds(model)
    saved = every_tensor(with_weights_changed(model, "conv1"), feeds)
    del saved["t4"]
    first = tidlcheck.verify(model, saved, data=feeds).first_divergence
    assert (first.node, first.merged) == ("act1", ("conv1",))


def chain(*steps):
    net = Net()
    x = net("Neg", net.input(1, 40))
    for op, *operands in steps:
        x = net(op, x, *operands)
    return net.model()


def test_a_name_that_means_something_else_is_no_mismatch():
    result = tidlcheck.verify(
        chain(("Mul", 2.0), ("Relu",), ("Mul", 3.0)), chain(("Mul", 3.0), ("Relu",), ("Mul", 2.0))
    )
    assert (result.matches, result.first_divergence) == (True, None)
    assert list(roles(result).values()) == ["agrees", "undone", "undone", "agrees"]


def test_a_fault_that_these_inputs_hide_is_a_mismatch():
    models = chain(("Add", 50.0), ("Tanh",)), chain(("Add", 60.0), ("Tanh",))
    result = tidlcheck.verify(*models)
    assert (result.matches, result.first_divergence.node, names(result)[-1]) == (False, "Add_1", "hidden-difference")
    assert tidlcheck.verify(*models, layers=False).matches


@pytest.mark.parametrize(("nudge", "matches"), [(1e-6, True), (1e-2, False)])
def test_a_near_tie_may_fall_either_way(nudge, matches):
    def ranking(offsets):
        net = Net()
        return net.model(net("ArgMax", net("Add", net.input(1, 2), offsets), axis=1))

    result = tidlcheck.verify(ranking([nudge, 0.0]), ranking([0.0, nudge]), data=np.ones((1, 2), "float32"))
    assert (result.outputs[0].measure.equal, result.matches) == (0, matches)


def test_noise_that_adds_up_is_named():
    model = chain(*[("Add", np.float32(at)) for at in (0, 0, 0, 0, 0, 0, 0, 0, 0)])
    feeds = random_feeds(model)
    values, rng = -feeds["x0"], np.random.default_rng(0)
    saved = {f"t{at}": (values := values + rng.normal(0, 0.12, values.shape).astype("float32")) for at in range(10)}
    result = tidlcheck.verify(model, saved, data=feeds, precision=8)
    assert (names(result), result.first_divergence.role) == (["accumulated-error"], "amplifies")


def test_rounding_to_8_bits_makes_no_node_guilty():
    model = classifier()
    feeds = random_feeds(model)
    result = tidlcheck.verify(model, {n: in_8_bits(v) for n, v in every_tensor(model, feeds).items()}, data=feeds)
    assert (result.matches, set(roles(result).values())) == (True, {"agrees"})


def test_a_fault_of_the_optimiser_that_exposing_the_tensors_prevents(monkeypatch):
    class Faulty(runtime.Session):
        def run(self, feeds):
            results = super().run(feeds)
            return {name: np.sin(values) for name, values in results.items()} if len(results) == 1 else results

    monkeypatch.setattr(models, "Session", Faulty)
    result = tidlcheck.verify(classifier(), classifier(), candidate_backend="onnxruntime-optimized")
    assert (result.matches, names(result)) == (False, ["whole-run-only"])


def test_a_sequence_may_cross_a_cut():
    def model(factor):
        net = Net()
        x = net("Neg", net.input(2, 6))
        pieces = net("SplitToSequence", x)
        for _ in range(WINDOW_TENSORS + 2):
            x = net("Sin", x)
        return net.model(net("Add", x, net("Mul", net("SequenceAt", pieces, 1), factor, name="guilty")))

    assert tidlcheck.verify(model(1.0), model(2.0)).first_divergence.node == "guilty"


def test_the_tensors_in_memory_do_not_grow_with_depth(monkeypatch):
    alive, peaks, run_nodes = weakref.WeakValueDictionary(), [], models.Model.run_nodes

    def counted(*arguments):
        results = run_nodes(*arguments)
        alive.update((id(values), values) for values in results.values())
        peaks[-1] = max(peaks[-1], len(alive))
        return results

    monkeypatch.setattr(models.Model, "run_nodes", counted)
    for blocks in (15, 60):
        peaks.append(0)
        model = classifier(blocks, side=4)
        assert len(tidlcheck.verify(model, with_weights_changed(model, "conv0")).layers) == 3 * blocks + 2
    assert WINDOW_TENSORS < peaks[0] <= peaks[1] <= min(peaks[0] + 2, 2 * WINDOW_TENSORS + 10)


def test_a_candidate_in_nhwc_is_fed_transposed():
    model = classifier()
    other = copy(model)
    node_of(other, "stem").input[0] = "planes"
    other.graph.node.insert(0, helper.make_node("Transpose", ["pixels"], ["planes"], perm=[0, 3, 1, 2]))
    other.graph.input[0].CopyFrom(helper.make_tensor_value_info("pixels", 1, (1, 12, 12, 3)))
    other.graph.node.append(helper.make_node("Transpose", ["t10"], ["scores"], perm=[0, 2, 3, 1]))
    other.graph.output[0].CopyFrom(helper.make_tensor_value_info("scores", 1, (1, 12, 12, 5)))
    assert run(other)[0].shape == (1, 12, 12, 5)
    assert names(tidlcheck.verify(model, other)) == ["permuted-layout"]
    assert tidlcheck.verify(model, other, any_layout=True).matches


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("gap", "index", "matches"), [(5e-5, 1, True), (2e-4, 1, False), (5e-5, 7, False)])
def test_saved_indices_may_differ_on_a_near_tie_only(op, gap, index, matches):
    net = Net()
    model = net.model(net("Flatten", net(op, net("Relu", net.input(1, 3, 2, name="x")), axis=1)))
    x = np.array([[[1, 0.5], [1 - gap, 0.7], [0.5, 0.9]]], "float32")
    x = x if op == "ArgMax" else np.float32(1.5) - x
    result = tidlcheck.verify(model, np.array([[index, 2]]), data={"x": x})
    assert (result.matches, any("near ties" in note for note in result.notes)) == (matches, matches)
