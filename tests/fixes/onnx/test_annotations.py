"""What a model says about its parts survives `fix`."""

import onnx
import pytest

import tidlcheck
from support.models import Net

HAS_METADATA = hasattr(onnx.NodeProto(), "metadata_props")


def note(message, text):
    message.doc_string = text
    if HAS_METADATA:
        message.metadata_props.add(key="note", value=text)


def notes(messages):
    kept = {message.doc_string for message in messages}
    if HAS_METADATA:
        kept &= {entry.value for message in messages for entry in message.metadata_props}
    return kept


@pytest.mark.parametrize("inner", ["t0", "a name, with a comma"])
def test_notes_and_annotations_are_kept(inner):
    net = Net()
    shifted = net("Add", net.input(1, 4, 8, 8), net.random(4, 1, 1))
    net("Softsign", net("Relu", net.batch_norm(net.conv(shifted, 4, 4, 1), 4)))
    scale = net.constant(0.1)
    model = net.model()
    graph = model.graph
    graph.node[0].output[0] = graph.node[1].input[0] = graph.value_info[0].name = inner
    graph.input[0].type.denotation = "IMAGE"
    graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    graph.quantization_annotation.add(tensor_name=inner).quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value=scale
    )
    note(graph, "graph")
    note(graph.value_info[0], "value")
    note(graph.initializer[0], "constant")
    for node in graph.node:
        note(node, node.op_type)

    fixed = tidlcheck.fix(model, config=False).model
    after = fixed.graph
    assert (
        notes([after]) == {"graph"}
        and notes(after.value_info) == {"value"}
        and notes(after.initializer) == {"constant"}
    )
    assert notes(after.node) == {"Add", "Conv", "Relu", "Softsign"}
    assert after.input[0].type == graph.input[0].type
    (annotation,) = after.quantization_annotation
    assert annotation.tensor_name == after.node[0].output[0]
    assert scale in {tensor.name for tensor in after.initializer}
    assert tidlcheck.fix(fixed, config=False).model == fixed
