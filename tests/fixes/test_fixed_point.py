"""`fix` without data: each finding on quantisation gets its cure, and no rewrite is worse than the CPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tidlcheck
from support.hazards import HAZARDS, attention, head, stem, worst_snr
from support.linting import lint, named
from support.models import Net, assert_same_results
from tidlcheck.fixes.driver.losses import widened
from tidlcheck.fixes.driver.record import EVERYWHERE, Skip
from tidlcheck.formats import read_model
from tidlcheck.formats.carried import applicable_options, carried_by
from tidlcheck.target.settings import load_settings

few = settings(max_examples=6)
USABLE = 20


def fix(model, **keywords):
    return tidlcheck.fix(model.model() if isinstance(model, Net) else model, config=False, **keywords)


def carried(result):
    return carried_by(read_model(result.model)).as_dict()


@pytest.mark.parametrize(
    ("name", "cure", "verdict"),
    [
        ("unsigned-norm", "signed-norm-input", "accelerated"),
        ("unapplied-clip", "clip-from-zero", "accelerated"),
        ("wide-clip", "drop-wide-bound", "accelerated"),
        ("clipped-weights", "carry-options", "accelerated"),
        ("large-constant", "carry-options", "accelerated"),
        ("cut-bias", "bias-as-tensor", "accelerated"),
        ("unapplied-clip-on-sum", "barrier", "accelerated"),
        ("coarse-reciprocal", "multiply-by-inverse", "accelerated"),
        ("infinite-result", "carry-options", "partial"),
        ("tiny-constant", "carry-options", "partial"),
        ("pool-gain", "pool-in-steps", "accelerated"),
        ("straightened-floor", "carry-options", "partial"),
        ("scatter-scales", "carry-options", "partial"),
        ("dropped-sign", "uint8-quantizer", "accelerated"),
        ("outsized-bias", "saturated-channels", "accelerated"),
    ],
)
def test_an_error_is_cured(name, cure, verdict):
    build, keywords = HAZARDS[name]
    model = build(True)
    result = fix(model, **keywords)
    assert cure in [change.name for change in result.applied]
    assert result.report.verdict == verdict
    assert_same_results(model, result.model)
    assert worst_snr(result.model, **keywords) > worst_snr(model, **keywords) + 6
    assert fix(result.model, **keywords).model.SerializeToString() == result.model.SerializeToString()


@few
@given(
    st.sampled_from([(0.1, 0.6), (-0.5, 0.0), (-0.7, -0.2), (-0.3, 0.9), (-20.0, 1.0)]), st.sampled_from([7, 11, 17])
)
def test_any_clip_is_applied_afterwards(bounds, opset):
    net = Net(opset)
    x = stem(net)
    head(net, net("Clip", x, *bounds) if opset >= 11 else net("Clip", x, min=bounds[0], max=bounds[1]))
    result = fix(net, flow="standalone")
    assert result.report.verdict == "accelerated"
    assert_same_results(net.model(), result.model)


@few
@given(st.sampled_from([(30, 30), (28, 28), (29, 31), (1, 907), (23, 41)]), st.sampled_from(["osrt", "standalone"]))
def test_any_global_average_keeps_its_size(plane, flow):
    net = Net()
    net("GlobalAveragePool", net("Sigmoid", stem(net, (1, 1, *plane))))
    result = fix(net, flow=flow)
    assert result.report.verdict == "accelerated"
    assert_same_results(net.model(), result.model)
    assert worst_snr(result.model, flow=flow) > 30


def test_a_written_out_layer_norm_gets_one_sign_for_both_its_readers():
    net = Net()
    x = net("Relu", net("MatMul", net.input(1, 16, 16), net.random(16, 16)))
    centred = net("Sub", x, net("ReduceMean", x, axes=[-1]))
    variance = net("ReduceMean", net("Pow", centred, 2.0), axes=[-1])
    net("Div", centred, net("Sqrt", net("Add", variance, 1e-5)))
    assert named(lint(net), "unsigned-norm")
    result = fix(net)
    assert result.report.verdict == "accelerated"
    assert worst_snr(result.model) > USABLE


def test_a_finite_bound_is_dropped_only_on_request():
    net = Net()
    head(net, net("Clip", stem(net), -65504.0, 65504.0))
    assert carried(fix(net)) == {"deny_nodes": ("Clip_1",)}
    assert fix(net, unsafe=True).report.verdict == "accelerated"


@pytest.mark.parametrize(("penalty", "verdict"), [(-100, "accelerated"), (-1e4, "accelerated"), (-3e38, "partial")])
def test_a_mask_gets_16_bits_where_those_hold_it(penalty, verdict):
    net = Net()
    attention(net, penalty)
    result = fix(net)
    assert result.report.verdict == verdict
    assert worst_snr(result.model) > 15


@pytest.mark.parametrize("flow", ["osrt", "standalone"])
@pytest.mark.parametrize("name", ["join", "", "a, b"])
def test_joined_scores_survive_with_the_same_interface(flow, name):
    model = HAZARDS["uneven-concat"][0](True)
    model.graph.node[-1].name = name
    result = fix(model, flow=flow)
    assert list(carried(result)) == ["deny_nodes" if flow == "osrt" else "outputs_16bit"]
    assert "right only with" in named(result.report, "carried-options")[0].message
    frames = np.random.default_rng(0).normal(size=(4, 1, 4, 8, 8)).astype("float32")

    def scores(model, **keywords):
        run = tidlcheck.simulate(model, frames, config=False, calibration_iterations=1, flow=flow, **keywords)
        return run.arrays[model.graph.output[0].name][:, :, 4:]

    exact = scores(HAZARDS["uneven-concat"][0](False), bits=16)
    assert np.abs(scores(result.model) - exact).mean() < 0.03
    assert np.abs(scores(model) - exact).mean() > 0.2


def test_the_users_own_options_are_not_replaced():
    result = fix(HAZARDS["clipped-weights"][0](True), accuracy_level=1)
    assert "accuracy_level" not in carried(result)


FORMS = {
    **{
        op: (lambda net, x, op=op: net(op, x))
        for op in ("Celu", "Hardmax", "LogSoftmax", "Reciprocal", "Round", "Sign")
    },
    "Softplus": lambda net, x: net("Softplus", x),
    "Softsign": lambda net, x: net("Softsign", x),
    "long LpNormalization": lambda net, x: net("LpNormalization", x, axis=-1),
    "short LpNormalization": lambda net, x: net("LpNormalization", x, axis=1),
    "ReduceProd": lambda net, x: net("ReduceProd", x, axes=[1]),
    "masked Softmax": lambda net, x: net("Softmax", net("Where", np.tri(8, dtype=bool), x, -np.inf), axis=-1),
    "GRU": lambda net, x: net(
        "GRU", net("Reshape", x, [4, 1, 64]), net.random(1, 24, 64) / 8, net.random(1, 24, 8) / 3, hidden_size=8
    ),
}


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("form", FORMS)
def test_a_node_leaves_the_cpu_only_for_a_form_that_keeps_its_accuracy(form, bits):
    net = Net()
    FORMS[form](net, stem(net))
    result = fix(net, bits=bits)
    assert worst_snr(result.model, bits=bits) > min(USABLE, worst_snr(net.model(), bits=bits) - 3)


@pytest.mark.parametrize(
    ("form", "bits", "rewrite"),
    [("GRU", 8, "unroll-recurrence"), ("Round", 8, "expand-activation"), ("Reciprocal", 8, "expand-activation")],
)
def test_a_lossy_rewrite_says_why_and_can_be_forced(form, bits, rewrite):
    net = Net()
    FORMS[form](net, stem(net))
    result = fix(net, bits=bits)
    assert result.report.verdict == "partial"
    assert [skip for skip in result.skipped if skip.name == rewrite and f"at {bits} bits" in skip.reason]
    for force in ({"unsafe": True}, {"select": [rewrite]}):
        assert rewrite in [change.name for change in fix(net, bits=bits, **force).applied]


def assert_stays_on_the_cpu(net, rewrite, reason, **keywords):
    result = fix(net, **keywords)
    assert result.report.verdict == "partial"
    assert [skip for skip in result.skipped if skip.name == rewrite and reason in skip.reason]


@pytest.mark.parametrize(("bits", "longest", "reason"), [(8, 160, "steps of 1/256"), (16, 286, "can exceed 0.9")])
def test_a_long_softmax_stays_on_the_cpu(bits, longest, reason):
    def softmax(length):
        net = Net(opset=11)
        net("Softmax", net("Tanh", net.input(2, 1, 1, length)), axis=1)
        return net

    assert_stays_on_the_cpu(softmax(longest + 1), "softmax-on-inner-axis", reason, bits=bits)
    assert fix(softmax(longest), bits=bits).report.verdict == "accelerated"


@pytest.mark.parametrize("op", ["Ceil", "Sign"])
@pytest.mark.parametrize("ahead", [None, "Selu", "Softmax", "Tanh"])
def test_a_step_leaves_the_cpu_only_where_its_input_is_rounded_anyway(op, ahead):
    net = Net()
    x = net.input(1, 4, 8, 8)
    net(op, net(ahead, x) if ahead else x)
    if ahead == "Tanh":
        assert fix(net).report.verdict == "accelerated"
    else:
        assert_stays_on_the_cpu(net, "expand-activation", "round")


def test_the_length_of_one_or_two_vectors_stays_on_the_cpu():
    def normalized(rows):
        net = Net()
        net("LpNormalization", net("Tanh", net.input(rows, 64)), axis=1)
        return net

    assert_stays_on_the_cpu(normalized(2), "expand-lp-norm", "its length")
    assert fix(normalized(3)).report.verdict == "accelerated"


@pytest.mark.parametrize("size", [0.01, 0.1, 1, 5])
def test_softsign_keeps_its_accuracy_on_small_values(size):
    net = Net()
    net("Softsign", net("Conv", net.input(1, 4, 8, 8), net.random(4, 4, 1, 1) * size, kernel_shape=[1, 1]))
    result = fix(net)
    assert result.report.verdict == "accelerated"
    assert worst_snr(result.model) > 25


@pytest.mark.parametrize(("offset", "is_inverted"), [(0.0, False), (1.0, True)])
def test_a_divisor_that_meets_zero_is_not_inverted(offset, is_inverted):
    net = Net()
    x = stem(net)
    net("Div", x, net("Floor", net("Add", net("Mul", net("Sigmoid", x), 6.0), offset)))
    assert ("multiply-by-inverse" in [change.name for change in fix(net).applied]) == is_inverted


def test_a_2x2_conv_that_fix_makes_has_no_pads_of_its_own():
    net = Net()
    x = net("Relu", net.input(1, 2, 3, 6, 5))
    net("ConvTranspose", x, net.random(2, 2, 3, 3, 3), pads=[1] * 6, strides=[2] * 3)
    result = fix(net)
    assert result.report.verdict == "accelerated"
    (conv,) = (node for node in read_model(result.model).nodes if node.op == "Conv")
    assert conv.attrs["kernel_shape"] == (2, 2)
    assert not any(conv.attrs["pads"])


@pytest.mark.parametrize(("length", "is_expanded"), [(160, True), (288, False)])
def test_an_activation_of_probabilities_that_round_to_zero_stays_on_the_cpu(length, is_expanded):
    net = Net()
    probabilities = net("Softmax", net("Tanh", net.input(1, 2, 4, length)), axis=-1)
    net("Softplus", net("Add", probabilities, probabilities))
    assert ("expand-activation" in [change.name for change in fix(net).applied]) == is_expanded


@pytest.mark.parametrize(("factor_shape", "stays"), [((1,), True), ((1, 3, 3, 3, 3, 3, 2), False)])
def test_what_an_input_of_one_value_scales_stays_on_the_cpu(factor_shape, stays):
    net = Net()
    x = net("Relu", net.input(1, 3, 3, 3, 3, 3, 2))
    net("Tanh", net("Mul", x, net.input(*factor_shape)))
    on_the_cpu = {found.op for found in fix(net).report.findings if found.effect == "partial"}
    assert on_the_cpu & {"Mul", "Tanh"} == ({"Mul", "Tanh"} if stays else set())


def test_a_pad_of_a_huge_value_stays_on_the_cpu():
    net = Net()
    net("Relu", net("Pad", stem(net), [0, 0, 1, 1, 0, 0, 1, 1], -1e30))
    assert_stays_on_the_cpu(net, "pad-from-supported", "Q805")


def selu(*shape, then=None):
    net = Net()
    x = net("Selu", net.input(*shape))
    if then:
        net(then, x)
    return net


@pytest.mark.parametrize(
    ("net", "keywords", "level"),
    [
        (selu(1, 255), {}, 2),
        (selu(1, 256), {}, None),
        (selu(1, 256, then="Exp"), {}, 2),
        (selu(1, 4, 50, 99, then="GlobalMaxPool"), {}, 2),
        (selu(1, 4, 50, 100, then="GlobalMaxPool"), {}, None),
        (selu(1, 8), {"accuracy_level": 1}, None),
        (selu(1, 8), {"release": "11.0"}, None),
        (selu(1, 8), {"flow": "standalone"}, None),
    ],
)
def test_a_small_network_gets_true_extremes_when_a_node_leaves_the_cpu(net, keywords, level):
    assert carried(fix(net, **keywords)).get("accuracy_level") == level


def test_true_extremes_keep_a_tensor_of_few_values():
    net = Net()
    net("PRelu", net.input(1, 2), [0.65, 0.7])
    result = fix(net)
    frames = np.random.default_rng(0).normal(size=(20, 1, 2)).astype("float32")

    def snr(**keywords):
        return (
            tidlcheck.simulate(result.model, frames, config=False, calibration_iterations=2, **keywords).outputs[0].snr
        )

    assert snr() > 25
    assert snr(accuracy_level=1) < 15
    assert fix(result.model).model.SerializeToString() == result.model.SerializeToString()


def test_a_level_that_the_release_may_lack_is_not_taken_from_the_model():
    graph = read_model(fix(selu(1, 4)).model)
    for release, level in (("11.2", 2), ("11.0", None)):
        assert applicable_options(load_settings(config=False, release=release).profile, graph).accuracy_level == level


def test_options_stay_as_they_are_where_no_node_leaves_the_cpu():
    net = Net()
    net("Clip", net.input(1, 4), 0.0)
    result = fix(net)
    assert "drop-wide-bound" in [change.name for change in result.applied]
    assert carried(result) == {}


def test_the_16_bits_of_a_mask_take_in_a_table_that_they_reach():
    net = Net()
    weights = attention(net, -100)
    values = net("Abs", net("MatMul", net.inputs[0].name, net.random(8, 8)))
    net("MatMul", weights, values)
    result = fix(net)
    assert result.report.verdict == "accelerated"
    assert values in carried(result)["outputs_16bit"]
    assert worst_snr(result.model) > USABLE


def test_the_16_bits_of_a_mask_name_its_softmax_too():
    net = Net()
    weights = attention(net, -1e4)
    assert weights in carried(fix(net))["outputs_16bit"]


def test_a_pool_between_two_widths_goes_to_the_cpu():
    build, keywords = HAZARDS["pool-widths"]
    assert carried(fix(build(True), **keywords)) == {"deny_nodes": ("AveragePool_1",)}


def test_an_input_that_two_subgraphs_list_differently_is_read_on_the_cpu():
    net = Net()
    x = stem(net)
    net("Add", net("Hardmax", x), net.inputs[0].name)
    assert named(lint(net), "shared-input")
    result = fix(net)
    assert result.report.verdict == "partial"
    assert carried(result) == {"deny_nodes": ("Conv_0",)}


def test_a_rewrite_that_comes_back_at_the_same_node_is_rolled_back_everywhere():
    skip = Skip("lower-neighbour", "worse", "it loses accuracy")
    lossy = {("lower-neighbour", "t1"): skip}
    assert widened(lossy, {}) == lossy
    assert widened(lossy, lossy) == {("lower-neighbour", EVERYWHERE): skip}
