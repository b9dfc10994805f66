"""A model that is serialised in parts, for a runtime, parses as the model that would be written."""

import numpy as np
import onnx
import pytest

from support.models import Net
from tidlcheck.formats import read_model
from tidlcheck.formats.onnx.write import serialized_in_parts, to_proto


@pytest.mark.parametrize("ir_version", [3, 8])
@pytest.mark.parametrize("is_external", [False, True])
def test_the_parts_parse_as_the_whole(ir_version, is_external, tmp_path):
    net = Net(ir_version=ir_version)
    x = net.conv(net.input(1, 2, 4, 4), 2, 3)
    net("Reshape", x, net.constant(np.array([1, -1])))
    model = net.model()
    model.graph.initializer[0].doc_string = "the weights"
    onnx.save(model, str(tmp_path / "model.onnx"), save_as_external_data=is_external, size_threshold=0)
    graph = read_model(tmp_path / "model.onnx")
    parsed = onnx.load_model_from_string(serialized_in_parts(graph))
    assert len(parsed.graph.initializer) == 3
    assert parsed == to_proto(graph)
