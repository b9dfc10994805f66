"""The graph, back into a GraphDef."""

from typing import Any

from tidlcheck.formats.tensorflow.nodes import drop_attrs, make_node
from tidlcheck.formats.tensorflow.schema import GraphDef, NodeDef
from tidlcheck.formats.tensorflow.tensors import constant_to_proto, set_shape
from tidlcheck.graph import Graph

# They name nodes that may be gone, and shapes that may have changed.
_STALE_ATTRS = ("_class", "_output_shapes")


def spellings(graph: Graph) -> dict[str, str]:
    """How a GraphDef refers to each output past a node's first, whatever an edit has named it."""
    return {name: f"{node.output}:{at}" for node in graph.nodes for at, name in enumerate(node.outputs) if at}


def to_proto(graph: Graph) -> Any:
    """A node takes the name of its first output. What the graph has no view of is kept from its file."""
    model = GraphDef()
    model.CopyFrom(graph.native.proto)
    model.ClearField("node")
    if not _uses_functions(graph):
        model.ClearField("library")
    for name in graph.inputs:
        proto = model.node.add()
        declared = graph.stored[name]
        native = graph.native.placeholders.get(name)
        proto.CopyFrom(native or make_node("Placeholder", (), name, dtype=declared.dtype).native)
        proto.name, proto.op = name, "Placeholder"
        proto.ClearField("input")
        drop_attrs(proto, ["shape"])
        set_shape(proto.attr.add(key="shape").value.shape, declared.dims)
    model.node.extend(constant_to_proto(constant, name) for name, constant in graph.constants.items())
    spelled = spellings(graph)
    for node in graph.nodes:
        proto = NodeDef()
        proto.CopyFrom(node.native)
        proto.name, proto.op = node.output, node.op
        proto.input[:] = [*(spelled.get(name, name) for name in node.inputs), *(f"^{name}" for name in node.captures)]
        model.node.append(proto)
    for proto in model.node:
        drop_attrs(proto, _STALE_ATTRS)
    return model


def _uses_functions(graph: Graph) -> bool:
    values = (attr.value for node in graph.nodes for attr in node.native.attr)
    return any(value.HasField("func") or value.list.func for value in values)
