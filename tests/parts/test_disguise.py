"""`extract` with both flags leaves no weight, label or name, or refuses."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import tidlcheck
from support import tflite_models
from support.graphdefs import Frozen
from support.models import run
from tidlcheck.formats import read_model
from tidlcheck.formats.tensorflow.nodes import make_node
from tidlcheck.formats.tensorflow.tensors import NUMBERS, set_shape

RNG = np.random.default_rng(3)
LEARNED = np.float32(0.3712345)


def model(text, opset=17, **constants):
    made = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return made


def disguised(source):
    return tidlcheck.extract(source, random_weights=True, scrub=True)


def constants_of(part):
    return [numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(part.data).graph.initializer]


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("(float[1,8] x) => (float[1,8] y) {y = PRelu(x, w)}", LEARNED[None]),
        ("(int32[1,16] x) => (int32[1,16] y) {y = Add(x, w)}", RNG.integers(-9999, 9999, 16, "int32")),
        ("(int32[1,16] x) => (int32[1,16] y) {y = Add(x, w)}", np.int32(987654)),
        ("(float[64] x) => (float[64] y) {n = Neg(x) y = Where(w, x, n)}", RNG.random(64) > 0.5),
        ("(float[1,12] x) => (float[1,12] y) {y = Gather<axis=1>(x, w)}", RNG.permutation(12)),
        ("(float[2,40] x) => (float[9] y) {y = GatherND(x, w)}", RNG.integers(0, (2, 40), (9, 2))),
        ("(float[1,9] x) => (int64[1] y) {a = ArgMax<axis=1,keepdims=0>(x) y = Gather(w, a)}", RNG.permutation(99)[:9]),
        ("(float[8] x) => (float[8] y) {s = Shape(w) y = Reshape(x, s)}", RNG.random(8, "float32")),
        ("(float[8] x) => (float[8] y) {q = QuantizeLinear(x, w) y = DequantizeLinear(q, w)}", LEARNED),
    ],
)
def test_no_learned_constant_stays_and_the_part_runs(text, secret):
    part = disguised(model(text, w=secret))
    assert secret.tobytes() not in part.data
    assert not [note for note in part.notes if "run" in note]


def test_shapes_and_the_numbers_of_formulas_stay():
    text = """(float[n,6,20] x) => (float[n,20,6] y) {
        d = Div(x, root) e = Erf(d) m = Mul(e, half) s = Shape(x) g = Gather(s, order) y = Reshape(m, g)}"""
    source = model(text, root=np.float32(2**0.5), half=np.float32(0.5), order=np.array([0, 2, 1]))
    part = tidlcheck.extract(source, random_weights=True)
    feeds = {"x": RNG.random((1, 6, 20), "float32")}
    np.testing.assert_array_equal(run(onnx.load_from_string(part.data), feeds)[0], run(source, feeds)[0])


def test_the_scales_and_zero_points_of_a_pair_change_together():
    text = "(float[8] x) => (float[8] y) {q = QuantizeLinear(x, a, b) y = DequantizeLinear(q, c, d)}"
    scale, point, same_scale, same_point = constants_of(
        disguised(model(text, a=LEARNED, b=np.uint8(77), c=LEARNED, d=np.uint8(77)))
    )
    assert (scale, point) == (same_scale, same_point) and scale != LEARNED and point != 77


def test_numbers_in_attributes():
    source = model("(float[8] x) => (float[8] y) {a = LeakyRelu<alpha=0.3712345>(x) y = Elu<alpha=0.1>(a)}")
    leaky, elu = onnx.load_from_string(disguised(source).data).graph.node
    assert leaky.attribute[0].f != LEARNED and elu.attribute[0].f == np.float32(0.1)


def test_text_in_constants_types_and_sparse_tensors():
    source = model("(float[1,2] x) => (string[1] y) {a = ArgMax<axis=1,keepdims=0>(x) y = Gather(w, a)}")
    source.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.STRING, [2], [b"secret", b"secret2"]))
    source.graph.input[0].type.denotation = source.graph.input[0].type.tensor_type.shape.dim[0].denotation = "secret"
    values = numpy_helper.from_array(LEARNED[None], "secret")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1]), "secret"), [4])
    source.graph.node.append(helper.make_node("Constant", [], ["s"], sparse_value=sparse))
    source.graph.node.append(helper.make_node("Constant", [], ["t"], value_strings=["secret"]))
    source.graph.input.append(helper.make_tensor_sequence_value_info("list", 1, ["secret"]))
    source.graph.node.append(helper.make_node("SequenceLength", ["list"], ["n"]))
    source.graph.output.extend(
        helper.make_tensor_value_info(*output) for output in (("s", 1, [4]), ("t", 8, [1]), ("n", 7, []))
    )
    assert b"secret" not in tidlcheck.extract(source, scrub=True).data
    assert b"secret" not in disguised(source).data and LEARNED.tobytes() not in disguised(source).data


def test_a_custom_operator_loses_its_name_and_attributes():
    source = model("(float[1,8] x) => (float[1,8] y) {y = Relu(x)}")
    attributes = {"secret": "secret", "weights": numpy_helper.from_array(LEARNED), "gains": [float(LEARNED)]}
    source.graph.node[0].CopyFrom(helper.make_node("secret", ["x"], ["y"], domain="com.secret", **attributes))
    source.opset_import.append(helper.make_opsetid("com.secret", 1))
    part = disguised(source)
    assert b"secret" not in part.data and "without attributes" in part.notes[0]
    assert LEARNED.tobytes() not in part.data + tidlcheck.extract(source, random_weights=True).data


@pytest.mark.parametrize(
    "text",
    [
        '(string[2] x) => (string[2] y) {y = StringNormalizer<stopwords=["secret"]>(x)}',
        '(string[2] x) => (int64[2] y) {y = ai.onnx.ml.LabelEncoder<keys_strings=["secret"],values_int64s=[1]>(x)}',
    ],
)
def test_text_that_an_operator_needs_is_refused(text):
    source = model(text)
    source.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    with pytest.raises(tidlcheck.ModelError, match="would stay"):
        tidlcheck.extract(source, scrub=True)


def test_a_frozen_graph(tmp_path):
    net = Frozen()
    x = net("Mul", net("CheckNumerics", net.input(1, 4), message="secret"), LEARNED)
    x = net("secret", net("LeakyRelu", x, alpha=float(LEARNED)), path="secret")
    labels = make_node("Const", (), "labels", dtype="string").native
    tensor = labels.attr.add(key="value").value.tensor
    tensor.dtype = NUMBERS["string"]
    tensor.string_val.append(b"secret")
    set_shape(tensor.tensor_shape, (1,))
    net.proto.node.append(labels)
    net("GatherV2", "labels", x, 0)
    (tmp_path / "m.pb").write_bytes(net.data())
    data = disguised(tmp_path / "m.pb").data
    assert b"secret" not in data and LEARNED.tobytes() not in data and b"GatherV2" in data


def test_no_scale_of_a_quantised_tflite_model_stays():
    pytest.importorskip("ai_edge_litert")
    checked = 0
    for name, data in tflite_models.corpus().items():
        if not name.endswith(".tflite") or checked == 8:
            continue
        path = tflite_models.on_disk(data)
        tensors = read_model(path).native.tensors.values()
        scales = [scale for tensor in tensors if tensor.quantization for scale in tensor.quantization.scales]
        learned = [np.float32(scale) for scale in scales if np.frexp(scale)[0] != 0.5 and abs(scale * 255 - 1) > 1e-5]
        if learned:
            part = disguised(path)
            assert not [scale for scale in learned if scale.tobytes() in part.data], name
            assert not [note for note in part.notes if "run" in note], name
            checked += 1
    assert checked
