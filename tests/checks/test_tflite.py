"""TFLite's limits and hazards, each from both sides."""

import pytest
import tflite

from support.tflite_models import FLOWS, Net, converted, lint, outcome, with_sound_anchors
from tidlcheck.errors import SettingsError

PASS = ("accelerated", set())
IMAGE = (1, 8, 10, 4)


def wrong(*names):
    return "wrong", set(names)


def partial(*names):
    return "partial", set(names)


def fails(*names):
    return "fails", set(names)


def net_of(build, shape=IMAGE):
    net = Net(*shape)
    build(net)
    return net


@pytest.mark.parametrize(
    ("name", "in_osrt", "alone"),
    [
        ("keras-mobilenet-dynamic", PASS, PASS),
        ("quantised-int8-inverted_residual", PASS, PASS),
        ("squeeze_excite-sigmoid", PASS, PASS),
        ("flatten_dense-1x1_map", PASS, PASS),
        ("flatten_dense-one_channel", PASS, PASS),
        ("flatten_dense-map", wrong("element-order"), wrong("element-order")),
        ("dense_tokens", wrong("element-order"), wrong("element-order", "dropped-activation")),
        ("reshape-regroup_h_w", PASS, PASS),
        ("reshape-1_hw_c", PASS, PASS),
        ("reshape-change_c", wrong("element-order"), wrong("element-order")),
        ("softmax-rank2-axism1", PASS, PASS),
        ("softmax-rank3-axism1", wrong("softmax-other-axis"), wrong("softmax-other-axis")),
        ("softmax-rank4-axism1", wrong("softmax-other-axis"), wrong("softmax-other-axis")),
        ("dense-bias-none", PASS, PASS),
        ("dense-bias-relu", PASS, wrong("dropped-activation")),
        ("conv_activation-relu6", PASS, PASS),
        ("conv_activation-relu_n1_to_1", wrong("dropped-activation"), wrong("dropped-activation")),
        ("two_variables-mul-same-relu6", PASS, wrong("dropped-activation")),
        ("conv_grouped-groups2", wrong("substitute-weights"), wrong("substitute-weights")),
        ("deconv-k2-s2-valid-no_bias", PASS, PASS),
        ("deconv-k3-s2-same-no_bias", wrong("deconv-result"), fails("deconv-shape")),
        ("mean-axes1x2-no_keep_dims", PASS, PASS),
        ("mean-axes3-keep_dims", wrong("reduce-form"), wrong("reduce-form")),
        ("bilinear-factor2-half_pixel", PASS, PASS),
        ("bilinear-factor2-none", wrong("resize-sampling"), wrong("resize-sampling")),
        ("nearest-factor4-none", PASS, PASS),
        ("strided_slice-w", PASS, PASS),
        ("strided_slice-negative_end", wrong("slice-bounds"), wrong("slice-bounds")),
        ("with_constant-sub-c", wrong("lost-sign"), PASS),
        ("with_constant-add-scalar", PASS, PASS),
        ("with_constant-add-one", PASS, wrong("substitute-weights")),
        ("with_constant-mul-w_c", wrong("broadcast-shape"), fails("broadcast-shape")),
        ("with_constant-div-c-first", wrong("swapped-operands"), fails("unsupported-operator")),
        ("pad_before-amounts1x1x1x1-conv_s2_valid", PASS, PASS),
        ("pad_before-amounts1x1x1x1-conv_same", wrong("pad-merge"), wrong("pad-merge")),
        ("space_to_batch-conv_relu_same", wrong("false-pattern"), wrong("false-pattern")),
        ("quantised-int8_per_tensor-classifier", PASS, PASS),
        ("quantised-int8-classifier", wrong("quantization-form"), wrong("quantization-form")),
    ],
)
def test_a_hazard_is_reported_on_its_condition_only(name, in_osrt, alone):
    assert [outcome(converted(name), flow=flow) for flow in FLOWS] == [in_osrt, alone]
    for found in lint(converted(name)).findings:
        assert found.effect != "wrong" or (found.evidence == "source" and "likely" in found.message)


def dense(net, x, **attrs):
    return net.op("FULLY_CONNECTED", x, net.weights(5, net.shape(x)[-1]), net.weights(5), **attrs)


def pooled(net):
    return net.op("MEAN", net.x, net.ints([1, 2]))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n: n.conv(n.x, (2, 2), padding="VALID"), PASS),
        (lambda n: n.conv(n.x, (2, 2)), wrong("shifted-window")),
        (lambda n: n.op("SOFTMAX", pooled(n), beta=1.0), PASS),
        (lambda n: n.op("SOFTMAX", pooled(n), beta=2.0), wrong("attribute-value")),
        (lambda n: n.op("MUL", dense(n, pooled(n)), 2.0), PASS),
        (lambda n: n.op("MUL", pooled(n), 2.0), wrong("substitute-weights")),
        (lambda n: n.op("DIV", n.x, n.weights(4)), PASS),
        (lambda n: n.op("DIV", n.x, n.weights(*IMAGE)), wrong("swapped-operands")),
        (lambda n: n.conv(n.add(n.x, 1.0), (3, 3), padding="VALID"), PASS),
        (lambda n: n.conv(n.add(n.x, 1.0), (3, 3)), wrong("shift-before-padded-conv")),
        (lambda n: n.op("TANH", n.add(n.x, 1.0, "RELU6")), PASS),
        (lambda n: n.op("TANH", n.add(n.x, 0.0, "RELU6")), wrong("no-op-activation")),
        (lambda n: n.op("ELU", n.x), wrong("wrong-default")),
        (lambda n: n.op("PACK", n.x, n.x, axis=3), fails("unsupported-operator")),
    ],
)
def test_the_delegate_on_built_nodes(build, expected):
    assert outcome(net_of(build)) == expected


@pytest.mark.parametrize(("width", "expected"), [(4, wrong("broadcast-shape")), (5, partial("broadcast-shape"))])
def test_a_vector_off_the_channels_is_taken_only_if_it_is_as_long(width, expected):
    assert outcome(net_of(lambda n: n.add(n.x, n.weights(width, 1)), (1, 8, width, 4))) == expected


@pytest.mark.parametrize(("axes", "expected"), [((3, 2), PASS), ((1, 1), wrong("false-pattern"))])
def test_two_packs_and_a_reshape_are_taken_for_an_upsampling(axes, expected):
    net = Net(*IMAGE)
    once = net.op("PACK", net.x, net.x, axis=axes[0], values_count=2)
    net.op("RESHAPE", net.op("PACK", once, once, axis=axes[1], values_count=2), net.ints([1, 16, 20, 4]))
    assert outcome(net) == expected


@pytest.mark.parametrize(
    ("settings", "dilation", "expected"),
    [
        ({"device": "am62a", "release": "11.2"}, 32, PASS),
        ({"device": "am62a", "release": "11.2"}, 33, partial("conv-padding")),
        ({"bits": 16}, 32, PASS),
        ({"bits": 16}, 33, fails("conv-padding")),
    ],
)
def test_depthwise_padding_by_device_and_bits(settings, dilation, expected):
    net = net_of(lambda n: n.conv(n.x, (3, 3), depthwise=True, dilation=dilation), (1, 70, 70, 2))
    assert outcome(net, **settings) == expected


@pytest.mark.parametrize(
    ("height", "expected"), [(7, wrong("shifted-window")), (8, fails("shifted-window", "empty-tensor"))]
)
def test_a_window_must_fit_the_plane_that_tidl_has_shrunk(height, expected):
    net = net_of(lambda n: n.conv(n.conv(n.x, (2, 2)), (height, 1), padding="VALID"))
    assert outcome(net, flow="standalone") == expected


def test_any_max_pool_passes_the_final_check_at_16_bits():
    model = converted("max_pool-k5-s1-same")
    assert [outcome(model, flow="standalone", bits=bits) for bits in (8, 16)] == [fails("pool-shape"), PASS]


@pytest.mark.parametrize(("version", "expected"), [(7, PASS), (8, fails("version-too-new"))])
def test_an_operator_version_beyond_the_runtimes(tmp_path, version, expected):
    data = bytearray(converted("quantised-int8-convolutions"))
    model = tflite.Model.GetRootAs(data, 0)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    table = next(code for code in codes if code.BuiltinCode() == tflite.BuiltinOperator.CONV_2D)._tab
    data[table.Pos + table.Offset(8)] = version
    assert [outcome(bytes(data), flow=flow) for flow in FLOWS] == [expected, PASS]


def test_a_custom_operator_needs_a_kernel():
    known = converted("unrelated_custom")
    assert lint(known).verdict == "partial"
    assert "unloadable-operator" in outcome(known.replace(b"AudioSpectrogram", b"OtherSpectrogram"))[1]


def test_the_advice_on_a_quantised_model_goes_by_device():
    def advice(name, device):
        return [f.help for f in lint(converted(name), device=device).findings if f.name == "quantized-model"]

    assert "Do not ask for scale type 3" in advice("quantised-int8-convolutions", "tda4vm")[0]
    assert "quantization_scale_type to 3" in advice("quantised-int8-convolutions", "am68a")[0]
    assert advice("conv_plain", "tda4vm") == []


@pytest.mark.parametrize(("zero_point", "expected"), [(0, PASS), (10, wrong("quantization-form"))])
def test_weights_at_twice_their_zero_point_are_lost(zero_point, expected):
    data = bytearray(converted("quantised-int8-convolutions"))
    model = tflite.Model.GetRootAs(data, 0)
    weights = model.Subgraphs(0).Tensors(model.Subgraphs(0).Operators(0).Inputs(1))
    weights.Quantization().ZeroPointAsNumpy()[:] = zero_point
    model.Buffers(weights.Buffer()).DataAsNumpy()[0] = 20
    assert outcome(bytes(data)) == expected


def test_ssd_post_processing_is_taken_over_if_its_heads_are_together():
    assert outcome(with_sound_anchors("ssd-sigmoid")) == PASS
    assert "split-heads" in outcome(with_sound_anchors("ssd-sigmoid-split_heads"))[1]
    assert "split-heads" not in outcome(with_sound_anchors("ssd-sigmoid-split_heads"), deny_types="32")[1]


@pytest.mark.parametrize("listed", ["14", "LOGISTIC"])
def test_a_type_is_denied_by_number_or_name(listed):
    assert outcome(converted("activation-logistic"), deny_types=listed) == partial("denied-node")


def test_the_first_subgraphs_are_kept():
    report = lint(converted("islands-count3"), max_num_subgraphs=2)
    assert (report.subgraphs, report.nodes[0].placement, report.nodes[-1].placement) == (2, "accelerator", "cpu")


def test_repeated_names_mislead_only_the_stand_alone_importer():
    net = net_of(lambda n: n.op("TANH", n.op("TANH", n.op("TANH", n.x))))
    data = net.file().replace(b"n/tanh_1", b"n/tanh_2")
    assert [outcome(data, flow=flow) for flow in FLOWS] == [PASS, wrong("unsafe-name")]


def test_a_shared_rule_follows_the_onnx_table(tmp_path):
    model, table = converted("mean-axes1x2-keep_dims-size32x32"), tmp_path / "ours.toml"
    table.write_text("onnx.GlobalAveragePool.rules.plane.limits.cells = 1023")
    assert [outcome(model), outcome(model, rules=table)] == [PASS, partial("global-pool-size")]
    table.write_text('tflite.MEAN.rules.plane.like = "Nothing.plane"')
    with pytest.raises(SettingsError, match="is like no rule"):
        lint(model, rules=table)
