"""Every TFLite rewrite, run before and after, and what a fixed file keeps."""

import dataclasses
import io
import sys
import zipfile

import msgspec
import numpy as np
import pytest
import tflite
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from support import tflite_models
from support.extremes import assert_exact, finite_inputs
from support.tflite_models import (
    Net,
    assert_same_results,
    converted,
    fix,
    interpreter,
    lint,
    on_disk,
    outcome,
    run,
    run_on,
)
from tidlcheck.analysis.tflite.shapes import infer_shapes
from tidlcheck.cli import main
from tidlcheck.formats.tflite.read import read_bytes
from tidlcheck.formats.tflite.write import to_bytes
from tidlcheck.graph import Constant, Node

images = st.tuples(st.just(1), st.integers(2, 9), st.integers(2, 9), st.integers(2, 4))
planes = st.tuples(st.just(1), st.integers(12, 17), st.integers(12, 17), st.integers(2, 3))
paddings = st.sampled_from(["SAME", "VALID"])
fused = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
few = settings(max_examples=settings().max_examples * 3 // 10)


def assert_cured(model, by=None, *flows, **settings):
    """For finite inputs; and whatever is applied is exact at extreme values too."""
    with finite_inputs():
        result = tflite_models.assert_cured(model, by, *flows, **settings)
    if isinstance(model, Net) and "input_shapes" not in settings:
        data = model.file()
        assert_exact(on_disk(data), run_on, original=data, flow=settings.get("flows", ["osrt"])[0])
    return result


@pytest.mark.parametrize(
    ("op", "by"),
    [
        ("RELU6", "fuse-relu6"),
        ("HARD_SWISH", "expand-hard-swish"),
        ("RELU_N1_TO_1", "expand-clip"),
        ("RELU_0_TO_1", "expand-clip"),
    ],
)
@few
@given(images, st.booleans(), st.sampled_from([None, False, True]))
def test_activations(op, by, shape, after_conv, then_depthwise):
    net = Net(*shape)
    y = net.op(op, net.conv(net.x, (3, 3)) if after_conv else net.x)
    if then_depthwise is not None:
        net.conv(y, (3, 3), depthwise=then_depthwise)
    assert_cured(net, by)


@few
@given(images, st.sampled_from(["one", "channels", "columns", "all"]))
def test_prelu(shape, kind):
    net = Net(*shape)
    slopes = {"one": (1,), "channels": (1, 1, shape[3]), "columns": (shape[3],), "all": shape[1:]}[kind]
    net.conv(net.op("PRELU", net.x, net.weights(*slopes)), (3, 3))
    assert_cured(net, "expand-prelu")


@given(images, st.sampled_from(["scalar", "one", "channels", "all", "variable"]), st.booleans(), fused)
def test_sub(shape, kind, is_first, act):
    net = Net(*shape)
    shapes = {"scalar": (), "one": (1,), "channels": shape[3:], "all": shape}
    other = net.op("TANH", net.x) if kind == "variable" else net.weights(*shapes[kind])
    net.op("SUB", *((other, net.x) if is_first else (net.x, other)), fused_activation_function=act)
    assert_cured(net, "sub-to-add")


@few
@given(images, st.sampled_from([0, 1, 4]), fused)
def test_div(shape, rank, act):
    net = Net(*shape)
    net.op("DIV", net.x, np.asarray(net.weights(*shape[4 - rank :]) + np.float32(2)), fused_activation_function=act)
    assert_cured(net, "div-to-mul")


@few
@given(images, st.sampled_from(["ADD", "MUL"]))
def test_a_constant_of_one_value(shape, op):
    net = Net(*shape)
    net.op(op, net.x, net.weights(1))
    assert_cured(net, "spread-scalar")


@given(images, st.sampled_from(["MAX_POOL_2D", "AVERAGE_POOL_2D", "MUL", "CONV_2D"]), fused.filter("NONE".__ne__))
def test_dropped_activations(shape, op, act):
    net = Net(*shape)
    if op == "CONV_2D":
        net.conv(net.x, (3, 3), act="RELU_N1_TO_1")
    elif op == "MUL":
        net.op(op, net.x, net.op("TANH", net.x), fused_activation_function=act)
    else:
        sizes = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
        net.op(op, net.x, padding="VALID", fused_activation_function=act, **sizes)
    assert_cured(net, "unfuse-activation")


@few
@given(st.integers(1, 6), st.sampled_from(["NONE", "RELU", "RELU6"]))
def test_a_dense_layer_without_bias(width, act):
    net = Net(1, width)
    net.op("FULLY_CONNECTED", net.x, net.weights(3, width), "", fused_activation_function=act)
    assert_cured(net, "zero-bias")


@few
@given(images, st.sampled_from(["NONE", "RELU"]))
def test_a_deconvolutions_bias(shape, act):
    net = Net(*shape)
    size = net.ints([1, 2 * shape[1], 2 * shape[2], 3])
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2, "fused_activation_function": act}
    net.op("TRANSPOSE_CONV", size, net.weights(3, 2, 2, shape[3]), net.x, net.weights(3), **options)
    assert_cured(net, "split-off-bias")


@given(images, st.sampled_from([1, 2, 3, -1]), st.booleans())
def test_splits_and_their_concatenation(shape, axis, is_even):
    assume(not is_even or shape[axis] % 2 == 0)
    net, first = Net(*shape), shape[axis] // 2 if is_even else 1
    parts = [[size if at == axis % 4 else n for at, n in enumerate(shape)] for size in (first, shape[axis] - first)]
    where = net.constant(axis, "int32")
    inputs = [where, net.x] if is_even else [net.x, net.ints([first, -1]), where]
    halves = net.raw("SPLIT" if is_even else "SPLIT_V", inputs, *parts, num_splits=2)
    net.op("CONCATENATION", *reversed(halves), axis=axis)
    applied = {change.name for change in assert_cured(net, "one-axis-slices").applied}
    assert ("positive-axis" in applied) == (axis < 0)


@given(images, st.booleans(), st.data())
def test_slices(shape, is_strided, data):
    net = Net(*shape)
    begin = [data.draw(st.integers(0, n - 1)) for n in shape]
    end = [data.draw(st.integers(start + 1, n)) for start, n in zip(begin, shape, strict=True)]
    if is_strided:
        net.op("STRIDED_SLICE", net.x, net.ints(np.subtract(begin, shape)), net.ints(end), net.ints([1] * 4))
    else:
        net.op("SLICE", net.x, net.ints(begin), net.ints(np.subtract(end, begin)))
    assert_cured(net, "one-axis-slices")


@few
@given(images)
def test_a_reshape_without_a_shape_input(shape):
    net = Net(*shape)
    net.op("RESHAPE", net.x, new_shape=(1, shape[2], -1, shape[3]))
    assert_cured(net, "shape-as-input")


@given(
    planes,
    st.tuples(st.integers(1, 11), st.integers(1, 11)),
    st.sampled_from([(1, 1), (2, 2), (3, 3), (4, 4), (2, 1), (1, 3)]),
    paddings,
    st.booleans(),
    st.integers(1, 2),
    fused,
)
@example((1, 12, 13, 2), (5, 5), (2, 2), "SAME", True, 1, "RELU6")
@example((1, 12, 12, 2), (4, 4), (4, 4), "VALID", False, 1, "RELU")
def test_kernels_and_strides(shape, kernel, strides, padding, depthwise, dilation, act):
    assume(dilation == 1 or max(kernel) < 6)
    net = Net(*shape)
    net.conv(net.x, kernel, strides, padding, depthwise=depthwise, dilation=dilation, act=act)
    assert_cured(net)


@few
@given(st.integers(2, 5), st.integers(1, 3), st.sampled_from([2, 4]))
def test_groups(side, depth, groups):
    net = Net(1, side, side, depth * groups)
    net.conv(net.x, (3, 3), groups=groups, act="RELU")
    assert_cured(net, "split-groups")


@given(planes, st.sampled_from([1, 3, 5, 7, 9]), st.sampled_from([1, 2, 3, 4]), paddings)
def test_sliding_max_pools(shape, side, stride, padding):
    net = Net(*shape)
    net.pool("MAX_POOL_2D", net.x, (side, side), (stride, stride), padding)
    assert_cured(net)


@few
@given(planes, st.tuples(st.sampled_from([4, 6, 8]), st.sampled_from([1, 2, 3, 4])))
def test_tiling_max_pools(shape, kernel):
    net = Net(*shape)
    net.pool("MAX_POOL_2D", net.x, kernel, kernel)
    assert_cured(net, "chain-max-pools")


@given(planes, st.tuples(st.integers(1, 8), st.integers(1, 8)), st.sampled_from([1, 2, 3, 4]), paddings)
@example((1, 12, 13, 2), (4, 4), 4, "VALID")
@example((1, 13, 13, 2), (2, 2), 2, "SAME")
@example((1, 13, 13, 2), (1, 1), 2, "VALID")
def test_average_pools(shape, kernel, stride, padding):
    net = Net(*shape)
    net.pool("AVERAGE_POOL_2D", net.x, kernel, (stride, stride), padding)
    assert_cured(net)


@pytest.mark.parametrize(("side", "stride", "is_wrong"), [(8, 1, True), (9, 2, True), (8, 2, False)])
def test_an_average_pool_with_start_pads(side, stride, is_wrong):
    net = Net(1, side, side, 4)
    net.pool("AVERAGE_POOL_2D", net.x, (3, 3), (stride, stride), "SAME")
    assert tflite_models.outcome(net) == (("wrong", {"average-divisor"}) if is_wrong else ("accelerated", set()))
    assert_cured(net, "rebuild-average" if is_wrong else None)


def test_a_large_average_pool():
    net = Net(1, 12, 12, 2)
    net.pool("AVERAGE_POOL_2D", net.x, (4, 4), (1, 1), "SAME")
    assert_cured(net, "rebuild-average")


@few
@given(st.integers(33, 80), st.integers(32, 80), st.sampled_from([None, False, True]))
def test_large_global_averages(height, width, keep_dims):
    net = Net(1, height, width, 2)
    if keep_dims is None:
        net.pool("AVERAGE_POOL_2D", net.x, (height, width), (1, 1))
    else:
        net.op("MEAN", net.x, net.ints([1, 2]), keep_dims=keep_dims)
    assert_cured(net, "shrink-global-pool")


@pytest.mark.parametrize("flow", ["osrt", "standalone"])
@pytest.mark.parametrize("plane", [(30, 30), (56, 56), (45, 61)])
def test_global_averages_that_fixed_point_scales_wrongly(plane, flow):
    net = Net(1, *plane, 2)
    net.op("MEAN", net.x, net.ints([1, 2]), keep_dims=True)
    assert {"pool-gain", "global-pool-size"} & {found.name for found in lint(net.file(), flow=flow).findings}
    result = assert_cured(net, "shrink-global-pool", [flow])
    assert "pool-gain" not in {found.name for found in result.report.findings}


@few
@given(images, st.booleans(), st.booleans())
def test_faulty_merges(shape, is_pad, depthwise):
    net = Net(*shape)
    x = net.pad(net.x, (1, 1), (1, 1)) if is_pad else net.add(net.x, net.weights(shape[3]))
    net.conv(x, (3, 3), depthwise=depthwise)
    assert_cured(net, "barrier")


@pytest.mark.parametrize("name", ["quantised-float16-classifier", "quantised-float16-convolutions"])
def test_float16_weights(name):
    assert_cured(converted(name), "fold-constants")


def test_computed_sizes_are_stored_for_the_given_input():
    data = converted("resize_computed-shape_times_2-dynamic")
    result = fix(data, input_shapes={"input": (1, 6, 10, 3)})
    assert (lint(data).verdict, outcome(result.model)) == ("fails", ("accelerated", set()))
    assert [values.shape[1:3] for values in run(result.model).values()] == [(12, 20)]


def test_verification_sees_through_a_saturated_softmax():
    net = Net(1, 4, 4, 3)
    logits = net.op(
        "FULLY_CONNECTED",
        net.op("MEAN", net.op("HARD_SWISH", net.x), net.ints([1, 2])),
        1e6 * net.weights(5, 3),
        net.weights(5),
    )
    net.op("SOFTMAX", logits, beta=1.0)
    assert logits in {difference.tensor for difference in assert_cured(net).verification.differences}


def test_a_denied_convolution_stays_denied():
    net = Net(1, 4, 4, 3)
    denied = net.conv(net.x, (3, 3))
    net.op("RELU6", denied)
    report = fix(net.file(), deny_nodes=[denied]).report
    assert [node.output for node in report.nodes if node.placement == "cpu"] == [denied]


def test_a_loud_failure_is_not_traded_for_a_silent_fault():
    result = fix(converted("keras-cnn-dynamic"))
    assert result.report.verdict == "fails"
    assert [skip.name for skip in result.skipped if "element-order" in skip.reason] == ["fold-constants"]


def patched(data, op, change):
    copy = bytearray(data)
    model = tflite.Model.GetRootAs(copy, 0)
    operators = map(model.Subgraphs(0).Operators, range(model.Subgraphs(0).OperatorsLength()))
    change(next(o for o in operators if model.OperatorCodes(o.OpcodeIndex()).BuiltinCode() == op).BuiltinOptions())
    return bytes(copy)


def test_a_quantised_file_is_told_what_to_change_and_left_alone():
    def stride_across(options):
        options.Bytes[options.Pos + options.Offset(6)] = 4

    data = patched(converted("quantised-int8-convolutions"), tflite.BuiltinOperator.CONV_2D, stride_across)
    result = fix(data, select="rebuild-conv")
    assert "before converting" in next(skip.reason for skip in result.skipped if skip.name == "rebuild-conv")
    assert result.applied == ()


def test_signatures_metadata_appended_files_and_alignment_survive():
    archive = io.BytesIO(converted("activation-hard_swish"))
    with zipfile.ZipFile(archive, "a") as appended:
        appended.writestr("labels.txt", "cat\ndog")
    before = archive.getvalue()
    after = fix(before).model

    def metadata(data):
        model = tflite.Model.GetRootAs(data, 0)
        entries = map(model.Metadata, range(model.MetadataLength()))
        return {e.Name(): model.Buffers(e.Buffer()).DataAsNumpy().tobytes() for e in entries}, model.Description()

    def offsets(data):
        model = tflite.Model.GetRootAs(data, 0)
        tables = [model.Buffers(at)._tab for at in range(model.BuffersLength()) if model.Buffers(at).DataLength()]
        return [table.Vector(table.Offset(4)) % 16 for table in tables]

    assert after != before
    assert metadata(after) == metadata(before) and metadata(before)[0]
    assert offsets(after) == [*offsets(before), 0, 0]
    assert zipfile.ZipFile(io.BytesIO(after)).read("labels.txt") == b"cat\ndog" and after.endswith(before[-22:])


def test_a_signature_gives_the_same_results():
    def call(data):
        runner = interpreter(data).get_signature_runner()
        return runner(
            **{name: np.ones(place["shape"], np.float32) for name, place in runner.get_input_details().items()}
        )

    before = converted("two_variables-sub-same")
    after = assert_cured(before, "sub-to-add").model
    assert call(before).keys() == call(after).keys()
    np.testing.assert_allclose(*(next(iter(call(data).values())) for data in (before, after)), atol=1e-5)


def test_other_subgraphs_survive_an_edit_of_the_first():
    before = converted("keras-lstm-batch1")
    graph = read_bytes(before)
    edited = dataclasses.replace(graph, nodes=(msgspec.structs.replace(graph.nodes[0], native=None), *graph.nodes[1:]))
    after = to_bytes(edited, infer_shapes(edited).types)
    assert after != before and tflite.Model.GetRootAs(after, 0).SubgraphsLength() == 3
    assert_same_results(before, after)


def test_a_quantised_slice_is_rewritten_bit_for_bit():
    graph = read_bytes(converted("quantised-int8-convolutions"))
    last, [output] = graph.nodes[-1], graph.outputs
    channels = graph.stored[last.inputs[0]].shape[3]
    bounds = {"begin": Constant.of(np.int32([0, 0, 0, 1])), "size": Constant.of(np.int32([1, -1, -1, channels - 1]))}
    cut = Node("", "SLICE", (last.inputs[0], *bounds), (output,))
    sliced = dataclasses.replace(graph, nodes=(*graph.nodes[:-1], cut), constants={**graph.constants, **bounds})
    before = to_bytes(sliced, infer_shapes(sliced).types)
    after = assert_cured(before, "one-axis-slices").model
    assert run(before)[output].dtype == np.int8 and (run(before)[output] == run(after)[output]).all()


def test_without_litert_the_file_is_written_and_marked_unverified(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    arguments = ["fix", "--isolated", str(on_disk(converted("activation-hard_swish"))), "-o", str(tmp_path / "out")]
    assert main(arguments) == 1
    assert "pip install ai-edge-litert, in another environment" in capsys.readouterr().out
    assert outcome((tmp_path / "out").read_bytes()) == ("accelerated", set())
    assert main([*arguments, "--no-require-verified"]) == 0


def test_the_runtime_prints_nothing(capfd):
    interpreter(converted("conv_plain"))
    assert fix(converted("integer_constant-add-int64")).verified
    assert capfd.readouterr() == ("", "")
