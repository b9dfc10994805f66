"""Lowering the opset. Operators that an old runtime cannot run are held to NumPy instead."""

import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import tidlcheck
from support.models import Net, assert_same_results, ops, random_feeds, run

STEPS = ["store-constants", "fold-constants", "expand-new-operators", "lower-opset", "lower-ir-version"]
SHAPE = (1, 4, 5, 6)


def newer(net, *shapes):
    """Without `onnx`'s help, since it may not know the opset."""
    names = net.nodes[-1].output
    outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in zip(names, shapes, strict=True)]
    graph = helper.make_graph(net.nodes, "test", net.inputs, outputs, net.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", net.opset)], ir_version=10)


def lowered(model, opset=17):
    result = tidlcheck.fix(model, select=STEPS)
    assert not result.skipped
    assert (result.model.opset_import[0].version, result.model.ir_version) == (opset, 8)
    onnx.checker.check_model(result.model, full_check=True)
    return result.model


def assert_lowered_alike(net, opset=17):
    """For opset 18, which every supported runtime has."""
    original, too_new = net.model(), net.model()
    too_new.ir_version = 10
    assert_same_results(original, lowered(too_new, opset))


def assert_lowered_computes(net, formula):
    fixed = lowered(newer(net, SHAPE))
    feeds = random_feeds(fixed)
    np.testing.assert_allclose(run(fixed, feeds)[0], formula(feeds["x0"].astype(float)), atol=1e-4)


@given(
    st.sampled_from(["Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]),
    st.sampled_from([None, [1], [-1, 2]]),
    st.integers(0, 1),
)
def test_reductions_take_their_axes_as_an_attribute(kind, axes, keepdims):
    net = Net(18)
    net(f"Reduce{kind}", net.input(1, 2, 3, 2), *([axes] if axes else []), keepdims=keepdims)
    assert_lowered_alike(net)


@given(st.sampled_from([6, 8, 9, 11]), st.integers(2, 3))
def test_split_gets_its_sizes(size, count):
    net = Net(18)
    net("Split", net.input(2, size), outputs=count, axis=-1, num_outputs=count)
    assert_lowered_alike(net)


@given(st.sampled_from(["", 0.0, 1.5]), st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_pad_gets_every_axis(value, pads):
    net = Net(18)
    net("Pad", net.input(*SHAPE), pads, value, [-1, 2])
    assert_lowered_alike(net)


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_wrapping_becomes_slices(pads):
    net = Net(19)
    net("Relu", net("Pad", net.input(*SHAPE), [0, 0, *pads[:2], 0, 0, *pads[2:]], mode="wrap"))
    fixed = lowered(newer(net, [1, 4, 5 + pads[0] + pads[2], 6 + pads[1] + pads[3]]))
    feeds = random_feeds(fixed)
    expected = np.pad(feeds["x0"], [(0, 0), (0, 0), pads[::2], pads[1::2]], "wrap").clip(0)
    np.testing.assert_array_equal(run(fixed, feeds)[0], expected)


@given(st.sampled_from(["nearest", "linear"]), st.booleans())
def test_resize_gets_every_axis(mode, by_sizes):
    net = Net(18)
    operands = ["", [9, 10]] if by_sizes else [[1.5, 2.0]]
    net("Resize", net.input(*SHAPE), "", *operands, axes=[3, 2], mode=mode, antialias=0)
    assert_lowered_alike(net)


def test_negative_resize_axes_do_not_kill_an_old_runtime():
    net = Net(18)
    net("Resize", net.input(*SHAPE), "", [2.0, 2.0], axes=[-2, -1])
    fixed = lowered(newer(net, [1, 4, 10, 12]))
    feeds = random_feeds(fixed)
    np.testing.assert_array_equal(run(fixed, feeds)[0], feeds["x0"].repeat(2, 2).repeat(2, 3))


def test_idle_attributes_are_dropped():
    net = Net(19)
    x = net("Cast", net.input(*SHAPE), to=TensorProto.FLOAT, saturate=1)
    net("AveragePool", x, kernel_shape=[1, 1], dilations=[1, 1])
    assert_lowered_computes(net, lambda x: x)


def test_mish_keeps_the_opset_in_which_it_is_one_layer():
    net = Net(19)
    net("Mish", net.input(*SHAPE))
    model = newer(net, SHAPE)
    assert ops(lowered(model, opset=18)) == ["Mish"]


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu(form):
    def gelu(x):
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
        return x / 2 * (1 + (np.tanh(inner) if form == "tanh" else np.vectorize(math.erf)(x / math.sqrt(2))))

    net = Net(20)
    net("Gelu", net.input(*SHAPE), approximate=form)
    assert_lowered_computes(net, gelu)


@pytest.mark.parametrize("alpha", [1.0, 1.7])
def test_swish(alpha):
    net = Net(24)
    net("Swish", net.input(*SHAPE), alpha=alpha)
    assert_lowered_computes(net, lambda x: x / (1 + np.exp(-alpha * x)))


@pytest.mark.parametrize("axis", [-1, 2])
def test_rms_normalization(axis):
    net = Net(23)
    scale, axes = net.random(*SHAPE[axis:]), tuple(range(axis % 4, 4))
    net("RMSNormalization", net.input(*SHAPE), scale, axis=axis, epsilon=0.1)
    assert_lowered_computes(net, lambda x: x / np.sqrt((x * x).mean(axes, keepdims=True) + 0.1) * scale)


@pytest.mark.parametrize(("opset", "terms"), [(18, 2), (21, 4)])
def test_group_normalization(opset, terms):
    net = Net(opset)
    scale, bias = net.random(terms), net.random(terms)

    def formula(x):
        x = x.reshape(2, -1)
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return (x.reshape(terms, -1) * scale[:, None] + bias[:, None]).reshape(SHAPE)

    net("GroupNormalization", net.input(*SHAPE), scale, bias, num_groups=2)
    assert_lowered_computes(net, formula)


@pytest.mark.parametrize(("new", "old"), [(None, None), ("linear", "bilinear"), ("cubic", "bicubic")])
def test_grid_sample_gets_its_old_mode_names(new, old):
    nets = Net(20), Net(16)
    for net, mode in zip(nets, (new, old), strict=True):
        net("GridSample", net.input(*SHAPE), net.random(1, 5, 6, 2), mode=mode)
    assert_same_results(nets[1].model(), lowered(newer(nets[0], SHAPE)))


@pytest.mark.skipif(not onnx.defs.has("Attention"), reason="this onnx has no Attention")
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_is_expanded_by_its_definition(causal):
    net = Net(23)
    net("Attention", *(net.input(*SHAPE) for _ in range(3)), is_causal=causal)
    model = newer(net, SHAPE)
    assert_same_results(model, lowered(model))


def test_the_opset_stops_at_the_lowest_that_has_every_form():
    net = Net(20)
    net("AveragePool", net("Gelu", net.input(*SHAPE)), kernel_shape=[2, 2], dilations=[2, 2])
    assert "Gelu" not in ops(lowered(newer(net, [1, 4, 3, 4]), opset=19))


def test_an_operator_without_an_older_form_is_named():
    net = Net(20)
    net("GridSample", net.input(1, 1, 2, 2, 2), net.random(1, 2, 2, 2, 3))
    result = tidlcheck.fix(newer(net, [1, 1, 2, 2, 2]))
    assert result.report.verdict == "fails"
    assert any(skip.name == "lower-opset" and "GridSample_0" in skip.reason for skip in result.skipped)


def opset_after_fix(net, dtype=TensorProto.FLOAT):
    model = newer(net, [3])
    model.graph.output[0].type.tensor_type.elem_type = dtype
    return tidlcheck.fix(model, select=STEPS).model.opset_import[0].version


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx lacks opset 29")
def test_the_opset_is_not_lowered_past_a_change_of_meaning():
    for op, indices in (("ScatterElements", [1, 1]), ("ScatterND", [[1], [1]])):
        for reduction, opset in (("add", 17), ("mean", 29)):
            net = Net(29)
            net(op, net.input(3), indices, net.input(2), reduction=reduction)
            assert opset_after_fix(net) == opset
    for shift, opset in ((7, 17), (8, 29)):
        net = Net(29)
        net("BitShift", net.input(3, dtype="uint8"), np.uint8(shift), direction="LEFT")
        assert opset_after_fix(net, TensorProto.UINT8) == opset


def test_a_very_old_opset_is_raised():
    net = Net(6, ir_version=3)
    net("Add", net("Relu", net.input(2, 3)), net.input(2, 3))
    fixed = tidlcheck.fix(net.model()).model
    feeds = random_feeds(fixed)
    assert fixed.opset_import[0].version == 7
    np.testing.assert_array_equal(run(fixed, feeds)[0], feeds["x0"].clip(0) + feeds["x1"])
