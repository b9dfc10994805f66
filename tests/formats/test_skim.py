"""A skimmed ONNX file gives the graph or the error that a full read gives, without reading its large weights."""

import io

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import tidlcheck
from tidlcheck.errors import ModelError
from tidlcheck.formats import read_model, skimmed_model
from tidlcheck.formats.onnx.skim import skim
from tidlcheck.formats.onnx.write import to_proto

LARGE = 2**15


def weights(name, size=LARGE, dtype="float32"):
    values = np.arange(size // np.dtype(dtype).itemsize) % 101 + 1
    return numpy_helper.from_array(values.astype(dtype), name)


def model_with(*tensors):
    nodes = [helper.make_node("Add", ["x", tensors[0].name], ["y"])]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, tensors[0].dims) for name in "xy")
    graph = helper.make_graph(nodes, "main", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def field(number, value):
    """A length-delimited field, for encodings that protobuf reads and never writes."""
    as_raw_data = TensorProto(raw_data=value).SerializeToString()
    return bytes([number << 3 | 2]) + as_raw_data[1:]


def with_initializer(encoded):
    """In a second `graph` field, which protobuf merges into the first."""
    return model_with(weights("w")).SerializeToString() + field(7, field(5, encoded))


def outcomes(path):
    """Of a full read and of skimming: the model as it would be written, or the error."""

    def written(graph):
        return to_proto(graph).SerializeToString()

    try:
        full = written(read_model(path))
    except ModelError as error:
        full = str(error)
    try:
        with skimmed_model(path) as graph:
            skimmed = written(graph)
    except ModelError as error:
        skimmed = str(error)
    return full, skimmed


def test_only_large_weights_stay_in_the_file():
    tensors = [weights("small", LARGE - 4), weights("large"), weights("bytes", 40 * LARGE, "int8")]

    class CountingFile(io.BytesIO):
        bytes_read = 0

        def read(self, size):
            self.bytes_read += size
            return super().read(size)

    file = CountingFile(model_with(*tensors).SerializeToString())
    model, left_in_file = skim(file)
    assert [tensor.HasField("raw_data") for tensor in model.graph.initializer] == [True, False, False]
    assert set(left_in_file) == {1, 2}
    assert file.bytes_read < 2 * LARGE
    for index, constant in left_in_file.items():
        np.testing.assert_array_equal(constant.value(), numpy_helper.to_array(tensors[index]))


def changed(**fields):
    tensor = weights("v")
    tensor.MergeFrom(TensorProto(**fields))
    return tensor.SerializeToString()


VALID = {
    "plain": changed(),
    "a doc string behind the data": changed(doc_string="notes"),
    "large data twice": changed() + field(9, bytes(LARGE)),
    "large data over small": field(9, b"1234") + changed(),
    "many fields": field(12, b"x") * 100 + changed(),
    "typed values": helper.make_tensor("v", TensorProto.FLOAT, [LARGE], np.ones(LARGE)).SerializeToString(),
    "a type that NumPy lacks": changed(data_type=TensorProto.BFLOAT16, dims=[2]),
    "an unknown field of fixed size": b"\xfd\x01\x00\x00\x00\x00" + changed(),
    "a name that is taken": changed(name="w", raw_data=bytes(LARGE)),
}
INVALID = {
    "small data over large": changed() + field(9, b"1234"),
    "too few values": changed(dims=[2]),
    "negative dims": changed(dims=[-1, -1]),
    "too many dims": changed(dims=[1] * 40),
    "an unknown type": changed(data_type=99),
    "external as well": changed(data_location=TensorProto.EXTERNAL),
    "data that overruns the tensor": changed()[:-1],
    "a stray zero": changed() + b"\x00",
    "a stray end of a group": b"\x0c" + changed(),
}


@pytest.mark.parametrize("case", [*VALID, *INVALID])
def test_any_encoding_is_read_as_protobuf_reads_it(tmp_path, case):
    path = tmp_path / "model.onnx"
    path.write_bytes(with_initializer((VALID | INVALID)[case]))
    full, skimmed = outcomes(path)
    assert skimmed == full
    assert isinstance(full, bytes) == (case in VALID)


SOUND = model_with(weights("w"), weights("v")).SerializeToString()
# Damage to the weights themselves changes nothing of interest.
SECOND_TENSOR = SOUND.rindex(weights("v").SerializeToString())
HEADERS = [*range(80), *range(SECOND_TENSOR - 8, SECOND_TENSOR + 20), *range(len(SOUND) - 60, len(SOUND))]


@settings(max_examples=10 * settings().max_examples)
@given(st.sampled_from(HEADERS), st.binary(max_size=2), st.sampled_from([0, 1, 2, len(SOUND)]))
def test_a_damaged_file_is_read_or_refused_alike(tmp_path, position, inserted, removed):
    path = tmp_path / "model.onnx"
    path.write_bytes(SOUND[:position] + inserted + SOUND[position + removed :])
    full, skimmed = outcomes(path)
    assert skimmed == full


def test_lint_reads_the_weights_that_it_checks(tmp_path):
    values = np.ones((128, 128, 1, 1), np.float32)
    values[-1, -1] = np.nan
    model = model_with(numpy_helper.from_array(values, "w"))
    model.graph.node[0].op_type = "Conv"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, tmp_path / "model.onnx")
    report = tidlcheck.lint(tmp_path / "model.onnx")
    assert "bad-weights" in [finding.name for finding in report.findings]


def test_a_file_that_is_cut_short_meanwhile_is_an_error(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(SOUND)
    with skimmed_model(path) as graph:
        path.write_bytes(b"")
        with pytest.raises(ModelError, match="became shorter"):
            graph.constants["w"].value()
