"""verify, extract and bisect on TFLite files."""

import numpy as np
import pytest

import tidlcheck
from support.tflite_models import Net, corpus, interpreter, run
from support.verifying import names
from tidlcheck.formats import read_model

pytest.importorskip("ai_edge_litert")


def network(alpha=0.2):
    net = Net(1, 8, 10, 3)
    middle = net.op("LEAKY_RELU", net.conv(net.x, (3, 3)), alpha=alpha)
    net.conv(net.op("TANH", net.conv(middle, (3, 3))), (1, 1))
    return net.file(), middle


@pytest.fixture
def model(tmp_path):
    (tmp_path / "a.tflite").write_bytes(network()[0])
    return tmp_path / "a.tflite"


@pytest.fixture
def quantized(tmp_path):
    """The first converted file with integer inputs and outputs, and weights."""
    path = tmp_path / "q.tflite"
    for name in sorted(name for name in corpus() if "int8" in name):
        path.write_bytes(corpus()[name])
        graph = read_model(path)
        if graph.stored[graph.inputs[0]].dtype == "int8" and any(node.op == "CONV_2D" for node in graph.nodes):
            return path
    pytest.fail("the corpus has no such file")


def test_the_guilty_node(model):
    faulty, middle = network(0.6)
    model.with_name("b.tflite").write_bytes(faulty)
    assert tidlcheck.verify(model, model).matches
    result = tidlcheck.verify(model, model.with_name("b.tflite"))
    assert [layer.output for layer in result.layers if layer.role == "makes"] == [middle]
    assert names(result) == ["changed-node"]


def test_traces_are_nchw(model, tmp_path):
    x = np.random.default_rng(1).uniform(-8, 8, (1, 8, 10, 3)).astype("float32")
    ((name, values),) = run(model.read_bytes()).items()
    values.transpose(0, 3, 1, 2).tofile(tmp_path / "tidl_trace_7_0001_0001_0001_00001_00004_00010x00008_float.bin")
    (tmp_path / "7_tidl_net.bin.layer_info.txt").write_text(f"1 1 {name} \n")
    assert tidlcheck.verify(model, tmp_path, data=x).matches


def test_a_quantised_model_takes_and_gives_its_own_integers(quantized):
    loaded = interpreter(quantized.read_bytes())
    (place,), (end,) = loaded.get_input_details(), loaded.get_output_details()
    x = np.random.default_rng(0).integers(-128, 128, place["shape"], dtype="int8")
    loaded.set_tensor(place["index"], x)
    loaded.invoke()
    y, (scale, zero) = loaded.get_tensor(end["index"]), place["quantization"]
    for data in (x, (x.astype("float32") - zero) * scale):
        assert tidlcheck.verify(quantized, y, data=data).outputs[0].measure.error == 0
    assert not tidlcheck.verify(quantized, y[:, ::-1], data=x).matches


def test_a_part_holds_nothing_of_the_rest(model):
    graph = read_model(model)
    weights = [graph.constants[node.inputs[1]].value().tobytes() for node in graph.nodes if node.op == "CONV_2D"]
    part = tidlcheck.extract(model, network()[1], graph.nodes[-2].output)
    assert ([op for op, _ in part.nodes], part.notes) == (["CONV_2D", "TANH"], ())
    assert [data in part.data for data in weights] == [False, True, False]
    assert [values.shape for values in run(part.data).values()] == [(1, 8, 10, 4)]
    np.testing.assert_array_equal(
        run(tidlcheck.extract(model, scrub=True).data)["output0"], *run(model.read_bytes()).values()
    )


def test_a_disguised_quantised_model(quantized, tmp_path):
    graph, part = read_model(quantized), tidlcheck.extract(quantized, scrub=True, random_weights=True)
    assert not [name for name in (*graph.inputs, *graph.producers, *graph.constants) if name.encode() in part.data]
    weights = graph.constants[next(node for node in graph.nodes if node.op == "CONV_2D").inputs[1]]
    assert weights.value().tobytes() not in part.data
    assert weights.native.quantization.scales.astype("float32").tobytes()[:8] not in part.data
    assert run(part.data)["output0"].std() > 0


def test_bisect(model):
    part = tidlcheck.bisect(model, "false {}").part
    assert len(part.nodes) == len(run(part.data)) == 1
    graph = read_model(model)
    weights = [graph.constants[node.inputs[1]].value().tobytes() for node in graph.nodes if node.op == "CONV_2D"]
    assert sum(data in part.data for data in weights) <= 1 and not part.notes
