"""Where a file keeps its weights, and which nodes TI's ONNX Runtime can run on the CPU."""

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import pytest
import tflite
from onnx import helper, numpy_helper

import tidlcheck
from support.linting import PASS, lint, named, outcome, single
from support.models import Net, assert_same_results, run
from support.tflite_models import on_disk
from tidlcheck.formats.onnx.read import read_file
from tidlcheck.formats.tflite.read import read_bytes
from tidlcheck.target import tables
from tidlcheck.target.onnx_runtimes import runtime_table

FLOWS = ("osrt", "standalone")


def convolution():
    net = Net()
    net.conv(net.input(1, 4, 8, 8), 4, 4)
    return net.model()


def saved_with_external_data(model, folder):
    path = folder / "model.onnx"
    onnx.save(model, str(path), save_as_external_data=True, location="model.data", size_threshold=0)
    return path


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({}, "wrong"),
        ({"release": "9.2"}, "wrong"),
        ({"release": "11_02_16_00"}, "unknown"),
        ({"release": "12.0"}, "unknown"),
        ({"release": "12.0", "flow": "standalone"}, "wrong"),
    ],
)
def test_external_weights_never_pass(tmp_path, target, verdict):
    path = saved_with_external_data(convolution(), tmp_path)
    assert outcome(path, **target) == (verdict, {"external-data"})
    assert tidlcheck.fix(path, **target).report.verdict == "accelerated"


def test_external_weights_are_harmless_on_the_cpu(tmp_path):
    path = saved_with_external_data(convolution(), tmp_path)
    assert outcome(path, deny_types=["Conv"]) == ("partial", {"denied-node"})


def test_the_verdict_on_a_model_too_large_to_inline_is_that_of_the_written_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tidlcheck.formats.onnx.save.INLINE_LIMIT", 4000)
    net = Net()
    net.conv(net.conv(net.input(1, 8, 4, 4), 8, 8), 8, 32)
    result = tidlcheck.fix(net.model())
    result.save(tmp_path / "fixed.onnx")
    assert result.report.verdict == lint(tmp_path / "fixed.onnx").verdict == "wrong"
    assert list(result.deny_nodes) == ["Conv_1"]
    assert lint(tmp_path / "fixed.onnx", deny_nodes=["Conv_1"]).verdict == "partial"


def test_external_data_needs_no_length(tmp_path):
    expected = {tensor.name: numpy_helper.to_array(tensor) for tensor in convolution().graph.initializer}
    path = saved_with_external_data(convolution(), tmp_path)
    model = onnx.load(str(path), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data.remove(next(entry for entry in tensor.external_data if entry.key == "length"))
    path.write_bytes(model.SerializeToString())
    for name, constant in read_file(path).constants.items():
        np.testing.assert_array_equal(constant.value(), expected[name])
    data = tmp_path / "model.data"
    data.write_bytes(data.read_bytes()[:-1])
    assert "truncated" in lint(path).findings[0].message


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(("flow", "verdict"), [("osrt", "partial"), ("standalone", "fails")])
def test_a_sparse_initializer_is_refused_and_made_dense(index, flow, verdict):
    model = convolution()
    dense = model.graph.initializer.pop(index)
    values = numpy_helper.to_array(dense).ravel()
    indices = numpy_helper.from_array(np.arange(values.size, dtype="int64"))
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(values, dense.name), indices, dense.dims)
    model.graph.sparse_initializer.append(sparse)
    assert outcome(model, flow=flow) == (verdict, {"constant-type"})
    assert "sparse" in named(lint(model, flow=flow), "constant-type")[0].message
    result = tidlcheck.fix(model, flow=flow)
    assert outcome(result.model, flow=flow) == PASS
    assert_same_results(convolution(), result.model)


def tflite_sum(addend, behind):
    """x + addend, whose bytes lie inside the flatbuffer or behind it."""
    start, builder = 1024, flatbuffers.Builder(0)

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def tables_of(*items):
        builder.Prep(4, 4 * len(items))
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        builder.PrependUint32(len(items))
        return builder.Offset()

    def ints(*values):
        return builder.CreateNumpyVector(np.array(values, "int32"))

    def tensor(name, shape, buffer=0):
        return table("Tensor", Name=builder.CreateString(name), Shape=ints(*shape), Buffer=buffer)

    if behind:
        stored = table("Buffer", Offset=start, Size=addend.nbytes)
    else:
        stored = table("Buffer", Data=builder.CreateByteVector(addend.tobytes()))
    tensors = tables_of(tensor("x", (1, 4, 4, 3)), tensor("c", addend.shape, 1), tensor("y", (1, 4, 4, 3)))
    options = {"BuiltinOptionsType": tflite.BuiltinOptions.AddOptions, "BuiltinOptions": table("AddOptions")}
    operators = tables_of(table("Operator", Inputs=ints(0, 1), Outputs=ints(2), **options))
    subgraph = table("SubGraph", Tensors=tensors, Inputs=ints(0), Outputs=ints(2), Operators=operators)
    parts = {
        "OperatorCodes": tables_of(table("OperatorCode")),
        "Subgraphs": tables_of(subgraph),
        "Buffers": tables_of(table("Buffer"), stored),
    }
    builder.Finish(table("Model", Version=3, **parts), b"TFL3")
    return bytes(builder.Output()).ljust(start, b"\0") + addend.tobytes()


@pytest.mark.parametrize("flow", FLOWS)
def test_tflite_weights_behind_the_flatbuffer_fail_and_are_moved_inside(flow):
    addend = np.array([1, 2, 3], "float32")
    assert outcome(on_disk(tflite_sum(addend, behind=False)), flow=flow) == PASS
    path = on_disk(tflite_sum(addend, behind=True))
    assert outcome(path, flow=flow) == ("fails", {"external-data"})
    fixed = tidlcheck.fix(path, flow=flow).model
    np.testing.assert_array_equal(read_bytes(fixed).constants["c"].value(), addend)
    assert outcome(on_disk(fixed), flow=flow) == PASS


def large_pool(opset):
    return single("AveragePool", (1, 2, 8, 8), kernel_shape=[5, 5], opset=opset)


def on_type(op, dtype, opset=17):
    net = Net(opset)
    x = net.input(1, 4, dtype=dtype)
    net(op, x, x)
    return net


def lacks_a_kernel(model, **settings):
    return bool(named(lint(model, **settings), "no-cpu-kernel"))


def test_a_cpu_node_needs_a_kernel_at_its_opset():
    assert outcome(large_pool(18)) == ("partial", {"pool-shape"})
    assert outcome(large_pool(19)) == ("fails", {"pool-shape", "no-cpu-kernel"})
    assert not lacks_a_kernel(large_pool(19), release="12.0")
    assert not lacks_a_kernel(large_pool(19), flow="standalone")
    assert not lacks_a_kernel(single("Softplus", (1, 4), opset=19))


def test_fix_cures_a_node_without_a_kernel():
    result = tidlcheck.fix(large_pool(19).model())
    assert outcome(result.model) == PASS
    assert_same_results(large_pool(18).model(), result.model)


def test_an_offloaded_node_needs_no_kernel_until_it_is_denied():
    net = single("AveragePool", (1, 2, 8, 8), kernel_shape=[2, 2], strides=[2, 2], opset=19)
    assert outcome(net) == PASS
    assert lacks_a_kernel(net, deny_types=["AveragePool"])


@pytest.mark.parametrize(("dtype", "lacks"), [("int32", False), ("int16", True)])
def test_a_cpu_node_needs_a_kernel_for_its_type(dtype, lacks):
    assert lacks_a_kernel(on_type("Greater", dtype)) == lacks


@pytest.mark.parametrize(("domain", "lacks"), [("com.microsoft", False), ("my.operators", True)])
def test_a_cpu_node_needs_a_domain_that_the_runtime_has(domain, lacks):
    model = single("Softplus", (1, 4)).model()
    model.graph.node[1].op_type, model.graph.node[1].domain = "FastGelu", domain
    model.opset_import.append(helper.make_opsetid(domain, 1))
    assert lacks_a_kernel(model) == lacks


@pytest.mark.parametrize(("inner", "lacks"), [("Softplus", False), ("Identity", True)])
def test_the_nodes_of_a_local_function_need_kernels_too(inner, lacks):
    model = single("Softplus", (1, 4), opset=19).model()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Mine", "local"
    body = [helper.make_node(inner, ["a"], ["b"])]
    model.functions.append(helper.make_function("local", "Mine", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert lacks_a_kernel(model, ort_optimizer="off") == lacks


def loads(net):
    model = net.model()
    feeds = {
        value.name: np.ones(
            [dim.dim_value for dim in value.type.tensor_type.shape.dim],
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
        )
        for value in model.graph.input
    }
    try:
        run(model, feeds)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return False
    return True


@pytest.mark.skipif(not onnxruntime.__version__.startswith("1.15."), reason="needs the runtime of TI's pins")
@pytest.mark.parametrize("op", ["Greater", "Equal", "Sub", "Max"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "float64"])
@pytest.mark.parametrize("opset", [14, 19])
def test_the_table_agrees_with_the_runtime(op, dtype, opset):
    net = on_type(op, dtype, opset)
    assert lacks_a_kernel(net, deny_types=[op]) != loads(net)


def test_every_release_names_a_runtime_of_the_table():
    assert {tables.release(key).versions.runtime for key in tables.releases()} == set(runtime_table().external_data)
