"""What `lint` says of fixed point without data, held to the simulator."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from support.hazards import HAZARDS, SHAPE, attention, head, stem, worst_snr
from support.linting import lint, named
from support.models import Net
from tidlcheck.render.text import render_report

WARNINGS = {"uneven-weights", "prequantized-depthwise", "coarse-coordinates", "capped-softmax", "lopsided-quantizer"}
EFFECTS = {**dict.fromkeys(WARNINGS, "warning"), "pool-widths": "fails"}


def found(model, **settings):
    return {(one.name, one.effect) for one in lint(model, **settings).findings if one.group == "quantization"}


@pytest.mark.parametrize("name", HAZARDS)
def test_a_finding_holds_on_one_side_of_its_limit(name):
    build, settings = HAZARDS[name]
    report = lint(build(True), **settings)
    assert {one.effect for one in named(report, name)} == {EFFECTS.get(name, "wrong")}
    assert report.verdict == ("accelerated" if name in WARNINGS else EFFECTS.get(name, "wrong"))
    near_miss = lint(build(False), **settings)
    assert not named(near_miss, name)
    assert near_miss.verdict in ("accelerated", "partial")


NOT_SHOWN_BY_SNR = {*EFFECTS, "uneven-concat", "lost-indices", "missing-range"}


@pytest.mark.parametrize("name", sorted({*HAZARDS} - NOT_SHOWN_BY_SNR | {"capped-softmax"}))
def test_the_simulator_agrees_with_an_error(name):
    build, settings = HAZARDS[name]
    with_it, without_it = (worst_snr(build(on), **settings) for on in (True, False))
    assert with_it < min(22, without_it - 8)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clipped-weights", {"flow": "standalone"}),
        ("clipped-weights", {"accuracy_level": 2}),
        ("clipped-weights", {"accuracy_level": 9, "weight_clipping": False}),
        ("clipped-weights", {"bits": 16}),
        ("clipped-weights", {"params_16bit": ["t0"]}),
        ("unapplied-clip", {"device": "am68a", "quantization_scale_type": 4}),
        ("unapplied-clip-on-sum", {"accuracy_level": 1}),
        ("uneven-concat", {"bits": 16}),
        ("uneven-concat", {"deny_types": ["Concat"]}),
        ("straightened-floor", {"bits": 8}),
        ("straightened-floor", {"device": "am62a", "release": "11.2"}),
        ("skipped-table", {"outputs_16bit": ["t0", "t1"]}),
        ("pool-widths", {"outputs_16bit": ["t0", "t1"]}),
        ("pool-widths", {"bits": 16}),
        ("capped-softmax", {"bits": 8}),
        ("uneven-weights", {"accuracy_level": 9, "channel_wise_quantization": True}),
        ("uneven-weights", {"params_16bit": ["t1"]}),
        ("prequantized-depthwise", {"device": "am68a"}),
        ("lost-indices", {"bits": 16}),
        ("pool-gain", {"release": "1.0"}),
    ],
)
def test_a_finding_holds_only_under_its_target_and_options(name, settings):
    build, usual = HAZARDS[name]
    assert not named(lint(build(True), **{**usual, **settings}), name)


@pytest.mark.parametrize(
    ("settings", "evidence"), [({}, "measured"), ({"device": "am68a"}, "source"), ({"release": "11.0"}, "inferred")]
)
def test_only_one_device_and_release_were_measured(settings, evidence):
    (finding,) = named(lint(HAZARDS["unapplied-clip"][0](True), **settings), "unapplied-clip")
    assert finding.evidence == evidence


@pytest.mark.parametrize("activation", [("Relu",), ("Sigmoid",), ("Clip", 0.0, 6.0)])
def test_a_norm_is_unsigned_through_pools_and_reshapes(activation):
    net = Net()
    x = net(activation[0], stem(net), *activation[1:])
    x = net("Reshape", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), [1, 4, 16])
    net("LayerNormalization", x, net.random(16), net.random(16), axis=-1)
    assert found(net) == {("unsigned-norm", "wrong")}


@pytest.mark.parametrize(
    ("before", "bounds", "expected"),
    [
        ("Sigmoid", (1e-6, 1.0), set()),
        ("Sigmoid", (0.25, 1.0), {("unapplied-clip", "wrong")}),
        ("Tanh", (-1.0, 2.0), set()),
        ("Tanh", (-1000.0, 1000.0), {("wide-clip", "wrong")}),
        (None, (-100.0, 100.0), {("wide-clip", "warning")}),
        (None, (-65504.0, 65504.0), {("wide-clip", "wrong")}),
        (None, (-20.0, 20.0), set()),
    ],
)
def test_proved_bounds_decide_a_clip(before, bounds, expected):
    net = Net()
    head(net, net("Clip", net(before, stem(net)) if before else stem(net), *bounds))
    assert {one for one in found(net, flow="standalone") if "clip" in one[0]} == expected


def test_a_far_bound_in_a_min_is_as_bad_as_in_a_clip():
    net = Net()
    head(net, net("Min", stem(net), 65504.0))
    assert ("wide-clip", "wrong") in found(net)
    assert worst_snr(net.model(), accuracy_level=0) < 3


@pytest.mark.parametrize(
    ("penalty", "bits", "effect"),
    [
        (-16, 8, None),
        (-20, 8, "warning"),
        (-64, 8, "wrong"),
        (-100, 16, None),
        (-1e4, 16, "warning"),
        (-1e9, 16, "wrong"),
    ],
)
def test_a_mask_is_judged_by_the_steps_that_it_leaves(penalty, bits, effect):
    net = Net()
    attention(net, penalty)
    assert found(net, bits=bits, accuracy_level=0) == ({("large-constant", effect)} if effect else set())


def test_a_mask_is_found_behind_a_position_bias():
    net = Net()
    scores = net("Add", net("MatMul", net.input(1, 8, 8), net.random(8, 8)), net.random(8, 8))
    net("Softmax", net("Add", scores, np.triu(np.full((8, 8), -100, "float32"), 1)), axis=-1)
    assert [one.node for one in named(lint(net), "large-constant")] == ["Add_2"]


def test_a_mask_on_the_cpu_ruins_the_softmax_behind_it():
    net = Net()
    net("Softmax", net("Where", net.input(1, 8, 8, dtype="bool"), net.input(1, 8, 8), -1e9), axis=-1)
    (finding,) = named(lint(net), "large-constant")
    assert (finding.op, finding.effect) == ("Softmax", "wrong")


def joined(net):
    x = stem(net)
    grid = np.arange(64, dtype="float32").reshape(8, 8)
    boxes = net("Mul", net("Add", head(net, x), grid), 8.0)
    return net("Concat", boxes, net("Sigmoid", head(net, x)), axis=1, name="join")


def test_scores_that_were_joined_on_the_cpu_are_lost_when_they_come_back():
    net = Net()
    net("MaxPool", joined(net), kernel_shape=[2, 2], strides=[2, 2])
    assert [one.op for one in named(lint(net, accuracy_level=0), "uneven-concat")] == ["Concat"]
    assert [one.op for one in named(lint(net, deny_nodes=["join"]), "uneven-concat")] == ["MaxPool"]


@pytest.mark.parametrize(("start", "is_lost"), [(0, True), (4, False)])
def test_a_slice_takes_the_size_of_the_part_that_it_cuts_out(start, is_lost):
    net = Net()
    moved = net("Transpose", net("Reshape", joined(net), [1, 8, 64]), perm=[0, 2, 1])
    part = net("Slice", moved, [start], [start + 4], [2])
    net("Concat", part, net("Sigmoid", net.input(1, 64, 2)), axis=2, name="again")
    report = lint(net, deny_types=["Reshape", "Transpose", "Slice"], deny_nodes=["join"])
    assert bool([one for one in named(report, "uneven-concat") if one.node == "again"]) == is_lost


def test_a_factor_for_each_channel_joins_sizes_as_a_concat_does():
    net = Net()
    net("Mul", net("Sigmoid", stem(net)), np.array([640, 640, 1, 1], "float32").reshape(4, 1, 1))
    assert ("uneven-concat", "wrong") in found(net, accuracy_level=0)


def test_logits_beside_pixels_are_only_a_likely_loss():
    net = Net()
    x = stem(net)
    net("Concat", net("Mul", net("Sigmoid", x), 320.0), head(net, x), axis=1)
    assert ("uneven-concat", "warning") in found(net)


def test_large_weights_are_not_read():
    net = Net()
    weights = net.random(4200, 4, 1, 1) / 16
    weights[0, 0] = 16
    net("Conv", net.input(*SHAPE), weights, kernel_shape=[1, 1])
    assert not found(net)
    assert "Accuracy at 8 bits was not simulated" in render_report(lint(net))


def test_the_checks_import_no_runtime(tmp_path):
    onnx.save(HAZARDS["uneven-concat"][0](True), str(tmp_path / "model.onnx"))
    code = (
        "import sys, tidlcheck; report = tidlcheck.lint('model.onnx', config=False); "
        "print(report.verdict, 'onnxruntime' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["wrong", "False"]


def test_a_max_pool_behind_a_conversion_is_a_doubt():
    net = Net()
    x = stem(net)
    model = net.model(head(net, net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])), net("Tanh", x))
    assert found(model, outputs_16bit=["t1", "t2"]) == {("pool-widths", "unknown")}
    assert found(model, outputs_16bit=["t0", "t1"]) == set()


def test_a_softmax_of_one_row_that_ends_the_network_is_not_capped():
    net = Net()
    net("Softmax", net("Mul", net.input(1, 1000), 8.0), axis=-1)
    assert found(net, bits=16) == set()
    assert worst_snr(net.model(), bits=16) > 40


@pytest.mark.parametrize("behind", [("Relu", {}), ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]})])
@pytest.mark.parametrize(("penalty", "is_lost"), [(-1e4, True), (-12, False)])
def test_a_mask_ahead_of_a_maximum_or_a_relu(behind, penalty, is_lost):
    net = Net()
    mask = np.zeros((8, 8), "float32")
    mask[:, 0] = penalty
    net(behind[0], net("Add", stem(net), mask), **behind[1])
    assert (("large-constant", "wrong") in found(net, accuracy_level=0)) == is_lost
    assert (worst_snr(net.model(), accuracy_level=0) < 10) == is_lost


@pytest.mark.parametrize("bias", [-128.0, np.linspace(-128, 0, 8, dtype="float32")])
def test_a_large_bias_ahead_of_a_relu_is_no_mask(bias):
    net = Net()
    net("Relu", net("Add", net.input(*SHAPE), bias))
    assert not named(lint(net), "large-constant")


@pytest.mark.parametrize(("terms", "warns"), [(7, True), (8, False)])
def test_a_sum_of_few_squares_comes_near_zero(terms, warns):
    net = Net()
    x = net.input(1, 16, terms)
    net("Pow", net("MatMul", net("Mul", x, x), np.ones((terms, 1), "float32")), -0.5)
    assert bool(named(lint(net), "infinite-result")) == warns


@pytest.mark.parametrize(("bounds", "warns"), [([100.0] * 4, True), ([100.0, 6.0, 20.0, 6.0], False)])
def test_a_far_bound_that_differs_by_channel_is_taken_as_fitted(bounds, warns):
    net = Net()
    head(net, net("Min", stem(net), np.array(bounds, "float32").reshape(4, 1, 1)))
    assert bool(named(lint(net), "wide-clip")) == warns


@pytest.mark.parametrize(("heads", "names", "is_cured"), [(1, ["t1"], False), (1, ["t2"], True), (2, ["t1"], True)])
def test_the_input_of_a_softmax_over_one_plane_cannot_be_named(heads, names, is_cured):
    net = Net()
    scores = net("MatMul", net.input(1, heads, 8, 8), net.random(8, 8) / 2)
    net("Softmax", net("Add", scores, np.triu(np.full((8, 8), -1e4, "float32"), 1)), axis=-1)
    settings = {"accuracy_level": 0, "outputs_16bit": names}
    assert (("large-constant", "wrong") not in found(net, **settings)) == is_cured
    assert (worst_snr(net.model(), **settings) > 15) == is_cured
