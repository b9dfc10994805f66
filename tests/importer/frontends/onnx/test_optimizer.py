"""Stored shapes, and ONNX Runtime's optimiser: what `lint` predicts of it, and how `fix` keeps it out."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.fixing import assert_cured
from support.linting import PASS, lint, named, outcome
from support.models import Net, assert_same_results, ops, run
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.formats import read_model
from tidlcheck.importer import predict
from tidlcheck.importer.frontends.onnx.optimizer import optimize
from tidlcheck.target.profile import Options, Target, resolve

IMAGE = (1, 4, 6, 8)
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
BY_THE_OPTIMIZER = {"runtime-optimizer"}


def start():
    net = Net()
    return net, net.conv(net.input(*IMAGE), 4, 4)


def cnn():
    net, x = start()
    y = net("Relu", net.batch_norm(net.conv(net("Relu", x), 4, 4), 4))
    net("Add", x, y)
    return net


def channel_softmax():
    net, x = start()
    net.conv(net("Transpose", net("Softmax", net("Transpose", x, perm=TO_LAST), axis=-1), perm=TO_FIRST), 4, 4)
    return net


def product_plus_variable():
    net = Net()
    product = net("MatMul", net("Tanh", net.input(4, 6)), net.random(6, 6))
    net("Tanh", net("Add", product, net("Tanh", net.input(4, 6))))
    return net


def product_bias_relu():
    net = Net()
    net("Tanh", net("Relu", net("Add", net("MatMul", net("Tanh", net.input(4, 6)), net.random(6, 6)), net.random(6))))
    return net


def equal_slices():
    """Once the two first Slices are one, it has two readers, and TIDL joins it with each of them."""
    net, x = start()
    crops = [net("Slice", net("Slice", x, [0], [4], [2]), [left], [left + 4], [3]) for left in (0, 2)]
    net("Add", *crops)
    return net


def pool_behind_dequantize():
    net = Net()
    quantization = (0.05, np.array(128, "uint8"))
    x = net("DequantizeLinear", net("QuantizeLinear", net.input(*IMAGE), *quantization), *quantization)
    x = net("Tanh", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    net("DequantizeLinear", net("QuantizeLinear", x, *quantization), *quantization)
    return net


def optimized(model, release="11.2"):
    graph = read_model(model)
    return optimize(graph, infer_shapes(graph), resolve(Target(release=release)))


def test_a_file_without_shapes_gets_one_finding_and_no_pass():
    model = cnn().model(shapes=False)
    report = lint(model)
    assert [(found.name, found.effect) for found in report.findings] == [("shapes-not-stored", "partial")]
    assert {node.placement for node in report.nodes} == {"cpu"} and not report.passes()
    assert outcome(model, shape_inference=True) == PASS
    assert_cured(model, "write-shapes")


@pytest.mark.parametrize("how", ["absent", "symbolic"])
def test_one_unusable_shape_leaves_only_its_nodes_on_the_cpu(how):
    model = cnn().model()
    if how == "absent":
        del model.graph.value_info[2]
    else:
        model.graph.value_info[2].type.tensor_type.shape.dim[0].dim_param = "batch"
    report = lint(model)
    assert outcome(model) == ("partial", {"shapes-not-stored"})
    assert [node.op for node in report.nodes if node.placement == "cpu"] == ["Conv", "BatchNormalization"]
    assert outcome(model, shape_inference=True) == PASS


def test_the_optimizer_completes_the_shapes_that_are_listed_and_adds_none():
    model = cnn().model()
    for value in model.graph.value_info:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert lint(model, ort_optimizer="on").passes() and not lint(model, ort_optimizer="off").passes()
    assert not lint(cnn().model(shapes=False), ort_optimizer="on").passes()


def test_a_file_without_shapes_still_gets_its_other_findings():
    net, x = start()
    net("Tanh", net("Softsign", x))
    assert outcome(net.model(shapes=False)) == ("partial", {"shapes-not-stored", "unsupported-operator"})


@pytest.mark.parametrize("level", [None, "on", "off"])
def test_an_ordinary_cnn_passes_at_any_level(level):
    report = lint(cnn(), ort_optimizer=level)
    assert not report.findings
    assert {(node.placement, node.subgraph) for node in report.nodes} == {("accelerator", 0)}


HARMED = [
    (channel_softmax, "partial", "Transpose"),
    (product_plus_variable, "partial", "MatMul"),
    (product_bias_relu, "wrong", "MatMul"),
    (equal_slices, "fails", "Slice"),
    (pool_behind_dequantize, "fails", "MaxPool"),
]


@pytest.mark.parametrize(("build", "verdict", "op"), HARMED)
def test_a_pass_must_hold_with_the_optimizer_on(build, verdict, op):
    model = build().model()
    assert outcome(model, ort_optimizer="off") == PASS
    assert outcome(model) == outcome(model, ort_optimizer="on") == (verdict, BY_THE_OPTIMIZER)
    found = named(lint(model), "runtime-optimizer")[0]
    assert found.op == op and "optimiser" in found.message
    assert predict(read_model(model), resolve()).optimizer_level == "off"
    assert predict(read_model(model), resolve(options=Options(ort_optimizer="on"))).optimizer_level == "on"
    assert not named(lint(model, flow="standalone"), "runtime-optimizer")


@pytest.mark.parametrize("build", [build for build, _, _ in HARMED])
def test_fix_leaves_the_optimizer_nothing_to_do(build):
    model = build().model()
    assert all(found.fix for found in named(lint(model), "runtime-optimizer"))
    fixed = assert_cured(model, flows=("osrt",)).model
    assert not optimized(fixed).edits
    assert predict(read_model(fixed), resolve()).optimizer_level == "on"
    assert ops(tidlcheck.fix(model, ort_optimizer="off").model) == ops(model)


def test_a_model_that_needs_the_optimizer_off_says_so_and_promises_no_cure():
    net = Net()
    quantization = (0.01, np.array(0, "uint8"))
    x = net("QuantizeLinear", net("Clip", net.input(*IMAGE), 0.0, 6.0), *quantization)
    net.conv(net("DequantizeLinear", x, *quantization), 4, 4)
    (found,) = named(tidlcheck.fix(net.model()).report, "runtime-optimizer")
    assert found.fix is None and "--ort-optimizer off" in found.help


def test_a_limit_that_is_hit_only_with_the_optimizer_off_stops_a_default_pass():
    net, x = start()
    net("Conv", x, net("Identity", net.random(4, 4, 1, 1)), kernel_shape=[1, 1])
    report = lint(net, ort_optimizer="on")
    assert report.passes() and [node.placement for node in report.nodes] == ["accelerator", "constant", "accelerator"]
    assert not lint(net).passes() and not lint(net, ort_optimizer="off").passes()


def test_what_the_optimizer_makes_of_a_transpose_depends_on_the_runtime():
    model = channel_softmax().model()
    assert optimized(model, "10.0").edits and not optimized(model, "9.0").edits


def test_a_pass_of_a_newer_runtime_that_is_not_modelled_gives_unknown():
    net, x = start()
    net("Tanh", net("Add", net("MatMul", x, net.random(8, 8)), net.random(8)))
    assert outcome(net) == outcome(net, release="12.0", ort_optimizer="off") == PASS
    assert outcome(net, release="12.0") == ("unknown", BY_THE_OPTIMIZER)


@pytest.mark.parametrize(("on_the_input", "verdict"), [(True, "fails"), (False, "accelerated")])
def test_the_runtime_throws_on_a_redundant_clip_of_a_graph_input(on_the_input, verdict):
    net = Net()
    x = net.input(*IMAGE) if on_the_input else net.conv(net.input(*IMAGE), 4, 4)
    quantization = (0.01, np.array(0, "uint8"))
    x = net("QuantizeLinear", net("Clip", x, 0.0, 6.0), *quantization)
    net.conv(net("DequantizeLinear", x, *quantization), 4, 4)
    assert bool(optimized(net.model()).record.failures) == (verdict == "fails")
    assert bool(named(lint(net), "runtime-optimizer")) == (verdict == "fails")


def test_fix_folds_a_scale_and_a_shift_into_the_conv():
    net, x = start()
    net("Relu", net("Add", net("Mul", x, net.random(4, 1, 1)), net.random(1, 4, 1, 1)))
    assert ops(assert_cured(net.model(), "apply-optimizer", flows=("osrt",)).model) == ["Conv", "Relu"]


def test_fix_folds_nothing_that_would_overflow_or_flip_a_tie():
    net = Net()
    x = net("Conv", net.input(*IMAGE), np.full((4, 4, 1, 1), 1e30, "float32"), kernel_shape=[1, 1])
    net("Tanh", net("Mul", x, np.full((4, 1, 1), 1e30, "float32")))
    assert "Mul" in ops(tidlcheck.fix(net.model()).model)
    net, x = start()
    net("Equal", net("Mul", x, net.random(4, 1, 1)), net.input(*IMAGE))
    assert "Mul" in ops(tidlcheck.fix(net.model()).model)


def test_fix_keeps_a_node_that_the_deny_list_names():
    net, x = start()
    net("Relu", net("Mul", x, net.random(4, 1, 1), name="scale"))
    assert "scale" in [node.name for node in tidlcheck.fix(net.model(), deny_nodes=["scale"]).model.graph.node]


def test_a_block_keeps_every_value():
    net = Net()
    x = net("Transpose", net.input(*IMAGE), perm=TO_LAST)
    net("Transpose", net("Slice", x, [0], [2], [3]), perm=TO_FIRST)
    net("Concat", "t2", "t2", axis=1)
    result = tidlcheck.fix(net.model())
    assert "block-optimizer" in [change.name for change in result.applied]
    feeds = {"x0": np.resize(np.array([np.inf, -np.inf, np.nan, -0.0, 1e38], "float32"), IMAGE)}
    assert run(result.model, feeds)[0].tobytes() == run(net.model(), feeds)[0].tobytes()


def test_a_block_keeps_a_written_out_layer_norm_whole():
    net, x = start()
    y = net("LayerNormalization", net("Transpose", x, perm=TO_LAST), net.random(4), net.random(4), axis=-1)
    net.conv(net("Transpose", y, perm=TO_FIRST), 4, 4)
    assert_cured(net.model(), "block-optimizer", flows=("osrt",), release="9.2")


def test_a_long_chain_of_folded_weights_does_not_recurse():
    net = Net()
    weights = net.constant(net.random(40, 40))
    for _ in range(1200):
        weights = net("Neg", weights)
    net("MatMul", net.input(1, 40), weights)
    work = optimized(net.model())
    np.testing.assert_array_equal(work.constants[weights].value(), onnx.numpy_helper.to_array(net.initializers[0]))


@st.composite
def small_networks(draw):
    """Transposes among the nodes that they can and cannot pass, with branches, equal nodes and foldable constants."""
    net = Net(draw(st.sampled_from([11, 13, 18])))
    tensors = {net("Tanh", net.input(1, 4, 4, 4)): False}
    for _ in range(draw(st.integers(2, 7))):
        x, other = (draw(st.sampled_from(list(tensors)[-3:])) for _ in range(2))
        tensors[x] = True
        match draw(st.sampled_from(["Transpose", "Transpose", "Relu", "Elu", "Clip", "Softmax", "Conv", "Mul", "Add"])):
            case "Transpose":
                y = net("Transpose", x, perm=draw(st.sampled_from([[0, 1, 3, 2], [0, 2, 1, 3], TO_LAST, TO_FIRST])))
            case "Clip":
                y = net("Clip", x, -1.0, 6.0)
            case "Softmax":
                y = net("Softmax", x, axis=3)
            case "Conv":
                y = net.conv(x, 4, 4, 1, bias=draw(st.booleans()))
            case "Mul":
                y = net("Mul", x, draw(st.sampled_from([1.0, 2.0, net.random(4, 1, 1)])))
            case "Add":
                y = net("Add", x, other)
                tensors[other] = True
            case op:
                y = net(op, x)
        tensors[y] = False
    return net.model(*(name for name, is_read in tensors.items() if not is_read))


def as_model(work, original):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for field in ("node", "initializer", "value_info"):
        model.graph.ClearField(field)
    for op in work.order():
        model.graph.node.append(onnx.helper.make_node(op.type, op.inputs, op.outputs, **op.attrs))
    for name, constant in work.constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(constant.value()), name))
    return model


@given(small_networks())
def test_the_optimized_graph_computes_the_same(model):
    assert_same_results(model, as_model(optimized(model), model))


@pytest.mark.skipif(not onnxruntime.__version__.startswith("1.15."), reason="the model is of ONNX Runtime 1.15")
@given(model=small_networks())
def test_the_runtime_makes_the_same_nodes_and_keeps_the_same_names(model, tmp_path_factory):
    work = optimized(model)
    if work.record.failures:
        return
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path_factory.getbasetemp() / "optimized.onnx")
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    names = {node.output[0] for node in model.graph.node}

    def nodes(of):
        return Counter((node.op_type, node.output[0] if node.output[0] in names else None) for node in of.graph.node)

    assert nodes(as_model(work, model)) == nodes(onnx.load(options.optimized_model_filepath))
