"""An ONNX part, in its disguise."""

import dataclasses
from collections.abc import Mapping

import onnx
from onnx import AttributeProto, numpy_helper

from tidlcheck.formats.onnx.nodes import has_nested_graphs, schema_for, standard_domain
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import Graph, Node
from tidlcheck.parts.disguise import Disguise, neutral_texts, would_stay
from tidlcheck.parts.weights import Drawer

_CONTRIB_OPERATORS = frozenset(
    {"QuantizeLinear", "DequantizeLinear", "QGemm", "Gelu", "FastGelu", "QuickGelu", "BiasGelu", "GridSample"}
    | {f"QLinear{op}" for op in ("Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "Softmax")}
    | {"QLinearAveragePool", "QLinearGlobalAveragePool", "FusedConv", "FusedGemm", "FusedMatMul"}
)
"""ONNX Runtime's own, in the domain com.microsoft. They are as public as the standard ones."""
_CHOICES = frozenset(
    {"auto_pad", "mode", "coordinate_transformation_mode", "nearest_mode", "keep_aspect_ratio_policy", "padding_mode"}
    | {"direction", "activation", "activations", "equation", "reduction", "approximate", "round_mode"}
    | {"norm", "post_transform"}
)
"""The attributes whose text is one of a few words of the standard."""
_FLOAT_SETTINGS = frozenset({"epsilon", "momentum", "scales", "spatial_scale", "cubic_coeff_a"})
_TABLE_OPERATORS = ("TfIdfVectorizer",)
_LISTS = (AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS, AttributeProto.TENSOR)


def packed(graph: Graph, disguise: Disguise) -> bytes:
    nests = [node for node in graph.nodes if has_nested_graphs(node) or (node.domain, node.op) in graph.functions]
    if nests and disguise.hides_anything:
        raise would_stay(nests[0].op, nests[0].label, "a graph of its own (`tidlcheck fix` can often inline it)")
    if not nests and (disguise.names is not None or graph.functions):
        domains = {"", *(node.domain for node in graph.nodes)}
        opsets = {domain: version for domain, version in graph.opsets.items() if domain in domains}
        graph = dataclasses.replace(graph, functions={}, opsets=opsets)
    model = to_proto(graph)
    model.ClearField("training_info")  # It has the weights of the whole model.
    if disguise.hides_anything:
        _drop_annotations(model.graph, graph)
        for node, proto in zip(graph.nodes, model.graph.node, strict=True):
            _disguise_node(graph, node, proto, disguise)
    if disguise.names is not None:
        model = _scrubbed(model, disguise.names)
    return bytes(model.SerializeToString())


def _drop_annotations(body: onnx.GraphProto, graph: Graph) -> None:
    """They name scales and zero points that no node reads, and that were not drawn anew."""
    body.ClearField("quantization_annotation")
    for index in reversed(range(len(body.initializer))):
        if body.initializer[index].name not in graph.constants:
            del body.initializer[index]


def _disguise_node(graph: Graph, node: Node, proto: onnx.NodeProto, disguise: Disguise) -> None:
    schema = schema_for(node.op, node.domain, graph.opsets.get(node.domain, 1))
    if schema is None and not (node.domain == "com.microsoft" and node.op in _CONTRIB_OPERATORS):
        proto.op_type = disguise.custom_operator(node.op)
        proto.ClearField("attribute")
        if disguise.names is not None:
            proto.domain = "custom"
        return
    if node.output in graph.constants:
        return
    is_table = node.domain == "ai.onnx.ml" or node.op in _TABLE_OPERATORS
    for attribute in proto.attribute:
        is_text = attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS)
        if schema is not None and attribute.name not in schema.attributes:
            raise would_stay(node.op, node.label, f"the unknown attribute {attribute.name!r}")
        if is_table and attribute.type in _LISTS:
            raise would_stay(node.op, node.label, f"weights or labels in {attribute.name!r}")
        if is_text and disguise.names is not None and attribute.name not in _CHOICES:
            raise would_stay(node.op, node.label, f"text in {attribute.name!r}")
        is_default = schema is not None and _is_default(attribute, schema.attributes[attribute.name].default_value)
        if disguise.drawer is not None and attribute.name not in _FLOAT_SETTINGS and not is_default:
            _redraw(attribute, disguise.drawer)


def _is_default(attribute: AttributeProto, default: AttributeProto) -> bool:
    return default.HasField("f") and attribute.f == default.f


def _redraw(attribute: AttributeProto, drawer: Drawer) -> None:
    """A slope or a clipping level may have been learned too."""
    if attribute.HasField("f"):
        attribute.f = drawer.number(attribute.f)
    attribute.floats[:] = [drawer.number(value) for value in attribute.floats]
    if attribute.HasField("t"):
        values = numpy_helper.to_array(attribute.t)
        drawn = drawer.scalar(values) if values.size == 1 else drawer.array(values)
        attribute.t.CopyFrom(numpy_helper.from_array(drawn))


def _scrubbed(model: onnx.ModelProto, names: Mapping[str, str]) -> onnx.ModelProto:
    """Built anew from the fields that matter, so that none of a newer ONNX's is overlooked."""
    clean = onnx.ModelProto(ir_version=model.ir_version)
    versions = {standard_domain(entry.domain): entry.version for entry in model.opset_import}
    for domain in dict.fromkeys(["", *(standard_domain(node.domain) for node in model.graph.node)]):
        if domain or domain in versions:
            clean.opset_import.add(domain=domain, version=versions.get(domain, 1))
    body = clean.graph
    body.name = "part"
    for index, node in enumerate(model.graph.node):
        new = body.node.add(name=f"{node.op_type}_{index}", op_type=node.op_type, domain=standard_domain(node.domain))
        new.input.extend(names.get(name, "") for name in node.input)
        new.output.extend(names.get(name, "") for name in node.output)
        new.attribute.extend(node.attribute)
        for attribute in new.attribute:
            _scrub_attribute(attribute)
    body.initializer.extend(model.graph.initializer)
    for tensor in body.initializer:
        _scrub_tensor(tensor, names[tensor.name])
    body.sparse_initializer.extend(model.graph.sparse_initializer)
    for sparse in body.sparse_initializer:
        _scrub_sparse(sparse, names[sparse.values.name])
    symbols: dict[str, str] = {}
    for field in ("input", "output", "value_info"):
        for value in getattr(model.graph, field):
            _scrub_type(getattr(body, field).add(name=names[value.name], type=value.type).type, symbols)
    clean.DiscardUnknownFields()
    return clean


def _scrub_attribute(attribute: AttributeProto) -> None:
    attribute.ClearField("doc_string")
    attribute.ClearField("ref_attr_name")
    if attribute.HasField("t"):
        _scrub_tensor(attribute.t, "")
    if attribute.HasField("sparse_tensor"):
        _scrub_sparse(attribute.sparse_tensor, "")
    if attribute.HasField("tp"):
        _scrub_type(attribute.tp, {})
    if attribute.name == "value_string":
        (attribute.s,) = neutral_texts(1)
    if attribute.name == "value_strings":
        attribute.strings[:] = neutral_texts(len(attribute.strings))


def _scrub_sparse(sparse: onnx.SparseTensorProto, name: str) -> None:
    _scrub_tensor(sparse.values, name)
    _scrub_tensor(sparse.indices, "")


def _scrub_tensor(tensor: onnx.TensorProto, name: str) -> None:
    tensor.name = name
    tensor.string_data[:] = neutral_texts(len(tensor.string_data))
    for field, _ in tensor.ListFields():
        if field.name in ("doc_string", "metadata_props", "external_data"):
            tensor.ClearField(field.name)


def _scrub_type(declared: onnx.TypeProto, symbols: dict[str, str]) -> None:
    """`symbols` gathers the new name of each dynamic dim."""
    while True:
        declared.ClearField("denotation")
        kind = declared.WhichOneof("value")
        if kind == "map_type":
            declared = declared.map_type.value_type
        elif kind in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        else:
            break
    if kind in ("tensor_type", "sparse_tensor_type"):
        for dim in getattr(declared, kind).shape.dim:
            dim.ClearField("denotation")
            if dim.dim_param:
                dim.dim_param = symbols.setdefault(dim.dim_param, f"d{len(symbols)}")
    elif kind is not None:
        getattr(declared, kind).Clear()
