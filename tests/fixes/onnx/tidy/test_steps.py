"""Each step of the tidying, alone, with the model run before and after."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import tidlcheck
from support.extremes import tidied
from support.models import Net, assert_same_results, ops
from tidlcheck.errors import ModelError
from tidlcheck.fixes.onnx.tidy import constants

sizes = st.integers(4, 9)
four_pads = st.lists(st.integers(0, 2), min_size=4, max_size=4)


def padded(net, x, pads, value=0.0, mode="constant"):
    full = [0, 0, *pads[:2], 0, 0, *pads[2:]]
    if net.opset < 11:
        return net("Pad", x, pads=full, value=value, mode=mode)
    return net("Pad", x, full, value, mode=mode)


@given(sizes, four_pads, four_pads, st.sampled_from([1, 3, 4]), st.integers(1, 2), st.sampled_from([9, 13, 18]))
def test_pad_and_conv_keep_their_results(size, pads, own, kernel, stride, opset):
    net = Net(opset)
    net.conv(padded(net, net.input(1, 2, size, 7), pads), 2, 3, kernel, pads=own, strides=[stride] * 2)
    tidied(net.model(), "fold-pad")


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
@given(sizes, four_pads, st.integers(0, 1), st.integers(2, 3), st.integers(1, 2), st.lists(st.booleans(), min_size=3))
def test_pad_and_pool_keep_their_results(op, size, pads, own, kernel, stride, flags):
    ceil_mode, includes, relu = map(int, flags[:3])
    net = Net()
    x = net.input(1, 2, size, 7)
    x = padded(net, net("Relu", x) if relu else x, pads)
    attrs = {"count_include_pad": includes} if op == "AveragePool" else {}
    net(
        op, x, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[own] * 4, ceil_mode=ceil_mode * (not own), **attrs
    )
    tidied(net.model(), "fold-pad")


@pytest.mark.parametrize(
    ("reader", "relu", "value", "mode", "folds"),
    [
        ("Conv", False, 0.0, "constant", True),
        ("Conv", False, 1.0, "constant", False),
        ("Conv", False, 0.0, "reflect", False),
        ("AveragePool", False, 0.0, "constant", True),
        ("MaxPool", True, 0.0, "constant", True),
        ("MaxPool", False, 0.0, "constant", False),
        ("MaxPool", False, -np.inf, "constant", True),
    ],
)
def test_pad_folds_just_where_that_is_exact(reader, relu, value, mode, folds):
    net = Net()
    x = net.input(1, 2, 8, 8)
    x = padded(net, net("Relu", x) if relu else x, [1] * 4, value, mode)
    net.conv(x, 2, 3, pads=[0] * 4) if reader == "Conv" else net(reader, x, kernel_shape=[3, 3], strides=[2, 2])
    assert ("Pad" not in ops(tidied(net.model(), "fold-pad"))) == folds


@given(st.sampled_from(["Conv", "ConvTranspose"]), st.sampled_from([1, 2, 4]), st.booleans(), st.integers(1, 2))
def test_batch_norm_folds_into_convolutions_that_share_weights(op, group, bias, rank):
    net = Net()
    x = net.input(1, 4, *[5] * rank)
    weights = net.constant(net.random(*((8, 4 // group) if op == "Conv" else (4, 8 // group)), *[3] * rank))
    operands = [weights, *[net.constant(net.random(8))] * bias]
    branches = [net.batch_norm(net(op, x, *operands, group=group), 8) for _ in range(2)]
    model = net.model(*branches, net(op, x, *operands, group=group))
    assert ops(tidied(model, "fold-batch-norm")) == [op] * 3


@given(st.booleans(), st.sampled_from([None, (), (5,), (1, 5), (2, 1), (2, 5)]), st.sampled_from([None, 0.5]))
def test_batch_norm_folds_into_gemm(transposed, bias, factor):
    net = Net()
    operands = [net.random(*((5, 3) if transposed else (3, 5))), *([] if bias is None else [net.random(*bias)])]
    net.batch_norm(net("Gemm", net.input(2, 3), *operands, transB=int(transposed), alpha=factor, beta=factor), 5)
    assert ops(tidied(net.model(), "fold-batch-norm")) == ["Gemm"]


def test_a_folded_layer_keeps_its_own_name_and_takes_that_of_the_tensor_that_it_now_makes():
    net = Net()
    normalised = net.batch_norm(net.conv(net.input(1, 2, 4, 4), 2, 2), 2)
    net("Relu", normalised)
    conv = tidied(net.model(), "fold-batch-norm").graph.node[0]
    assert (conv.name, conv.output) == ("Conv_0", [normalised])


def test_batch_norm_stays_when_the_conv_has_another_reader():
    net = Net()
    conv = net.conv(net.input(1, 2, 4, 4), 2, 2)
    assert "BatchNormalization" in ops(tidied(net.model(conv, net.batch_norm(conv, 2)), "fold-batch-norm"))


NO_OPS = [
    lambda net, x: net("Identity", x),
    lambda net, x: net("Dropout", x),
    lambda net, x: net("Cast", x, to=TensorProto.FLOAT),
    lambda net, x: net("Pad", x, [0] * 8),
    lambda net, x: net("Slice", x, [0], [2**63 - 1], [2]),
    lambda net, x: net("Concat", x, axis=1),
    lambda net, x: net("Transpose", x, perm=[0, 1, 2, 3]),
    lambda net, x: net("Mul", 1.0, x),
    lambda net, x: net("Add", x, np.zeros((2, 1, 1), "float32")),
    lambda net, x: net("Reshape", x, [1, 2, 3, -1]),
    lambda net, x: net("Expand", x, [1, 1]),
    lambda net, x: net("Resize", x, "", [1.0] * 4),
]


@given(st.lists(st.sampled_from(NO_OPS), max_size=6), st.lists(st.sampled_from(NO_OPS), min_size=1, max_size=6))
def test_no_ops_go_and_the_interface_stays(before, after):
    net = Net()
    x = net.input(1, 2, 3, 3)
    for add in [*before, lambda net, x: net("Relu", x), *after]:
        x = add(net, x)
    assert ops(tidied(net.model(), "remove-no-ops")) == ["Relu"]


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net("LeakyRelu", x, alpha=1.0),
        lambda net, x: net("Reshape", net("ReduceMean", x, axes=[1]), [1, 1, 3, 3]),
        lambda net, x: net("Slice", x, [-1], [-9], [2], [-1]),
        lambda net, x: net("Mul", x, np.ones((2, 2, 3, 3), "float32")),
        lambda net, x: net("Sub", 0.0, x),
        lambda net, x: net("Pad", x, [0, 0, 1, 0, 0, 0, -1, 0]),
        lambda net, x: net("Transpose", x, perm=[0, 1, 3, 2]),
    ],
)
def test_cures_and_look_alikes_stay(build):
    net = Net()
    net("Relu", build(net, net.input(1, 2, 3, 3)))
    assert ops(tidied(net.model(), "remove-no-ops")) == ops(net.model())


def test_one_tensor_can_be_two_outputs():
    net = Net()
    x = net("Relu", net.input(2))
    model = net.model(net("Identity", x), net("Identity", x))
    # In osrt both stay: an output that the CPU reads too would fail the import.
    fixed = tidlcheck.fix(model, select=["remove-no-ops"], flow="standalone").model
    assert ops(fixed) == ["Relu", "Identity"]
    assert_same_results(model, fixed)


@given(sizes, sizes, st.sampled_from([13, 17]))
def test_slopes_and_shape_arithmetic_are_folded(channels, size, opset):
    net = Net(opset)
    x = net("PRelu", net.input(1, channels, size, 2), net("Unsqueeze", net.random(channels), [1, 2]))
    rows = net("Unsqueeze", net("Gather", net("Shape", x), 1), net("Constant", value_ints=[0]))
    net("Reshape", x, net("Concat", rows, [-1], axis=0))
    model = net.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(model.graph.output[0].name, 1, ["a", "b"]))
    fixed = tidied(model, "store-constants", "fold-constants")
    assert ops(fixed) == ["PRelu", "Reshape"]
    assert [dim.dim_value for dim in fixed.graph.output[0].type.tensor_type.shape.dim] == [channels, size * 2]


def test_quantised_weights_stay_quantised():
    net = Net()
    net("MatMul", net.input(1, 2), net("DequantizeLinear", np.ones((2, 2), "int8"), 0.5, np.int8(0)))
    assert ops(tidied(net.model(), "fold-constants")) == ["DequantizeLinear", "MatMul"]


def test_a_constant_of_gigabytes_is_refused():
    net = Net()
    net("Add", net.input(1), net("ConstantOfShape", [2**17, 2**17]))
    with pytest.raises(ModelError, match=r"would fold to 64\.0 GB"):
        tidlcheck.fix(net.model())


@pytest.mark.parametrize("all_needed", [False, True])
def test_only_the_folded_values_that_are_needed_count_towards_the_limit(monkeypatch, all_needed):
    monkeypatch.setattr(constants, "_SPARE_BYTES", 100_000)
    net = Net()
    chain = [net("ConstantOfShape", [10_000])]
    for _ in range(8):
        chain.append(net("Cos", chain[-1]))
    net("Sum", net.input(1), *(chain if all_needed else chain[-1:]))
    if all_needed:
        with pytest.raises(ModelError, match="too large"):
            tidlcheck.fix(net.model())
    else:
        assert ops(tidied(net.model(), "fold-constants")) == ["Sum"]


def test_initializers_leave_the_input_list():
    net = Net(opset=8, ir_version=3)
    net("Add", net.input(2), net.random(2))
    net.inputs.append(helper.make_tensor_value_info("c0", TensorProto.FLOAT, [2]))
    assert [value.name for value in tidied(net.model(), "store-constants").graph.input] == ["x0"]


@given(st.integers(1, 4))
def test_an_if_on_a_fixed_shape_becomes_its_branch(size):
    def branch(op):
        weights = helper.make_tensor("w", TensorProto.FLOAT, [1], [2.0])
        result = helper.make_tensor_value_info("r", TensorProto.FLOAT, [size])
        return helper.make_graph([helper.make_node(op, ["x0", "w"], ["r"])], op, [], [result], [weights])

    net = Net()
    is_long = net("Greater", net("Size", net.input(size)), 2)
    net("If", is_long, then_branch=branch("Add"), else_branch=branch("Mul"))
    assert ops(tidied(net.model(), "store-constants", "fold-constants", "fold-branches")) == [
        "Add" if size > 2 else "Mul"
    ]


def with_functions(net, *functions):
    graph = helper.make_graph(
        net.nodes, "test", net.inputs, [helper.make_tensor_value_info(net.nodes[-1].output[0], 1, [4])]
    )
    opsets = [helper.make_opsetid("local", 1), helper.make_opsetid("", 17)]
    defined = [helper.make_function("local", name, ["a"], ["b"], body, opsets, ["slope"]) for name, body in functions]
    return helper.make_model(graph, opset_imports=opsets, functions=defined, ir_version=8)


@given(st.floats(0.125, 0.75, width=32), st.integers(1, 3))
def test_nested_functions_are_inlined_with_their_attributes(slope, calls):
    leaky, inner = helper.make_node("LeakyRelu", ["a"], ["b"]), helper.make_node("Inner", ["a"], ["m"], domain="local")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    inner.attribute.add(name="slope", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    net = Net()
    x = net.input(4)
    for _ in range(calls):
        x = net("Outer", x, domain="local", slope=slope)
    model = with_functions(net, ("Inner", [leaky]), ("Outer", [inner, helper.make_node("Add", ["m", "a"], ["b"])]))
    fixed = tidied(model, "inline-functions", "sort-domains")
    assert ops(fixed) == ["LeakyRelu", "Add"] * calls
    assert not fixed.functions
    assert [entry.domain for entry in fixed.opset_import] == [""]


def test_names_become_unique_and_safe_and_good_ones_stay():
    net = Net()
    x = net.input(2, name="left image")
    for name in ("good", "twin", "twin", "", "a, b", "n" * 600):
        x = net("Tanh", x, name=name)
    net.nodes[0].output[0] = net.nodes[1].input[0] = "inner, tensor"
    result = tidlcheck.fix(net.model(), select=["mend-names"])
    nodes = result.model.graph.node
    names = [node.name for node in nodes]
    assert result.verified
    assert names[:2] == ["good", "twin"]
    assert len(set(names)) == 6
    assert all(0 < len(name) <= 200 and " " not in name for name in [*names, nodes[0].output[0]])
    assert nodes[0].input == ["left image"]


def test_nodes_are_sorted_dead_ones_go_and_stale_shapes_are_replaced():
    net = Net()
    x = net("Relu", net.input(1, 4))
    net("Neg", x)
    net("Tanh", x)
    sound, model = net.model(), net.model()
    del model.graph.node[:]
    model.graph.node.extend(reversed(sound.graph.node))
    model.graph.value_info[0].type.tensor_type.shape.dim[1].dim_value = 9
    result = tidlcheck.fix(model)
    assert [change.name for change in result.applied] == ["sort-nodes", "remove-dead-nodes", "write-shapes"]
    assert list(result.model.graph.value_info) == [sound.graph.value_info[0]]
    assert_same_results(sound, result.model)


def open_model(*dims):
    net = Net()
    net.conv(net.input(*dims), 3, 4)
    return net.model()


@pytest.mark.parametrize("batch", ["N", -1, None])
def test_an_open_batch_becomes_one_with_a_note(batch):
    result = tidlcheck.fix(open_model(batch, 3, 8, 8))
    assert "batch taken as 1" in result.applied[0].detail
    assert [dim.dim_value for dim in result.model.graph.output[0].type.tensor_type.shape.dim] == [1, 4, 8, 8]
    assert (result.verified, result.report.verdict) == (True, "accelerated")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "`input_shapes` x0=1,3,N,N"),
        ({"x": (1, 3, 8, 8)}, "did you mean 'x0'"),
        ({"x0": (1, 4, 8, 8)}, "does not fit"),
        ({"x0": (3, 8, 8)}, "does not fit"),
        ({"x0": (1, 3, 0, 8)}, "must be from 1"),
        ({"x0": "1,3,8,8"}, "whole numbers"),
    ],
)
def test_other_open_dims_need_a_fitting_shape(shapes, message):
    with pytest.raises(ModelError, match=message):
        tidlcheck.fix(open_model("N", 3, "H", "W"), shapes)


def test_a_given_shape_settles_the_symbols_of_other_inputs():
    net = Net()
    net("Add", net.input("N", "L"), net.input("N", "L"))
    fixed = tidlcheck.fix(net.model(), {"x0": (2, 5)}).model
    assert [dim.dim_value for dim in fixed.graph.input[1].type.tensor_type.shape.dim] == [2, 5]
