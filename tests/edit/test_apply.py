import pytest

from support.models import Net, assert_same_results
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.edit.apply import apply_edits
from tidlcheck.edit.builder import Builder, EditContext
from tidlcheck.formats import read_model
from tidlcheck.formats.onnx.write import to_proto


def chain(*ops, opset=17):
    net = Net(opset)
    x = net.input(1, 2, 4, 4)
    for op in ops:
        x = net(op, x)
    graph = read_model(net.model())
    edit_context = EditContext(graph, infer_shapes(graph).types)
    return net.model(), graph, [Builder(edit_context, node) for node in graph.nodes]


def test_neighbouring_edits_join_up_and_leave_the_old_graph_alone():
    model, graph, builders = chain("Neg", "Neg")
    for builder in builders:
        builder.replace(builder.op("Mul", builder.edit.anchor.inputs[0], -1.0))
    edited = apply_edits(graph, [builder.edit for builder in builders])
    assert [(node.name, node.output) for node in edited.nodes] == [("Neg_0/Mul", "t0"), ("Neg_1/Mul", "t1")]
    assert [node.op for node in graph.nodes] == ["Neg", "Neg"]
    assert_same_results(model, to_proto(edited))


def test_an_output_that_becomes_the_input_keeps_its_name():
    model, graph, builders = chain("Neg", "Neg")
    builders[1].replace("x0")
    edited = apply_edits(graph, [builders[1].edit])
    assert [(node.op, node.inputs, node.outputs) for node in edited.nodes] == [("Identity", ("x0",), ("t1",))]
    assert_same_results(model, to_proto(edited))


def test_two_edits_may_not_remove_one_node():
    _, graph, (builder,) = chain("Identity")
    builder.replace("x0")
    with pytest.raises(ValueError, match="same node"):
        apply_edits(graph, [builder.edit, builder.edit])


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_the_builder_spells_nodes_for_the_opset(opset):
    model, graph, (builder,) = chain("Relu", opset=opset)
    x = builder.slice(builder.pad("x0", [0, 0, 1, 0], [0, 0, 0, 0]), -2, 1, 5)
    x = builder.reduce("ReduceMax", builder.concat(builder.split(x, 1, [1, 1]), 1), 0)
    builder.replace(builder.clip(x, 0, 1e9))
    assert_same_results(model, to_proto(apply_edits(graph, [builder.edit])))
