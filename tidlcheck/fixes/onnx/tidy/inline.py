"""Bodies put in the place of their node: local functions, and the branch that an If always takes."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx

from tidlcheck.edit.apply import pruned
from tidlcheck.edit.builder import EditContext, safe_stem
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import require
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.formats.onnx.nodes import (
    constant_of,
    has_nested_graphs,
    make_node,
    nested_graphs,
    node_from_proto,
    schema_for,
    standard_domain,
)
from tidlcheck.formats.onnx.validate import validate
from tidlcheck.graph import Graph, Node
from tidlcheck.graph.order import topological


@step("inline-functions")
def inline_functions(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Replace each call of a local function by its body."""
    if not graph.functions:
        return None
    calls = [node for node in graph.nodes if (node.domain, node.op) in graph.functions]
    edit_context, opsets = EditContext(graph, {}), dict(graph.opsets)
    nodes, pending = [], list(reversed(graph.nodes))
    while pending:
        node = pending.pop()
        if (function := graph.functions.get((node.domain, node.op))) is None:
            nodes.append(node)
        else:
            _join_opsets(function, opsets)
            pending += reversed(called(node, function, edit_context))
    is_needed = any((standard_domain(inner.domain), inner.op_type) in graph.functions for inner in inner_nodes(nodes))
    if is_needed and not calls:
        return None
    inlined = dataclasses.replace(graph, opsets=opsets, functions=graph.functions if is_needed else {})
    return Rebuilt(with_nodes(inlined, nodes), [node.label for node in calls])


@step("fold-branches")
def fold_branches(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Replace each If whose condition is constant by the branch that it takes."""
    conditions = {site.node: value for site in analyses.sites(graph, "If") if (value := site.scalar(0)) is not None}
    if not conditions:
        return None
    edit_context = EditContext(graph, {})
    nodes: list[Node] = []
    for node in graph.nodes:
        if node in conditions:
            nodes += _branch(node, node.attrs["then_branch" if conditions[node] else "else_branch"], edit_context)
        else:
            nodes.append(node)
    return Rebuilt(with_nodes(graph, nodes), [node.label for node in conditions])


def inner_nodes(nodes: Iterable[Node]) -> list[onnx.NodeProto]:
    """The nodes of nested graphs, at any depth."""
    holders = filter(has_nested_graphs, nodes)
    return [inner for node in holders for body in nested_graphs(node.native) for inner in body.node]


def with_nodes(graph: Graph, nodes: Sequence[Node]) -> Graph:
    constants = dict(graph.constants)
    constants.update((node.output, value) for node in nodes if (value := constant_of(node)) is not None)
    result = pruned(dataclasses.replace(graph, nodes=topological(nodes), constants=constants))
    validate(result, {*result.inputs, *result.constants, *result.producers})
    return result


def called(
    call: Node, function: onnx.FunctionProto, edit_context: EditContext, defaults: Iterable[onnx.AttributeProto] = ()
) -> list[Node]:
    given = {entry.name: entry for entry in (*defaults, *function.attribute_proto, *call.native.attribute)}
    bound = {formal: call.input(index) for index, formal in enumerate(function.input)}
    protos = [_copy(proto) for proto in function.node]
    for proto in protos:
        for node in (proto, *(inner for body in nested_graphs(proto) for inner in body.node)):
            _bind_attributes(node, given)
    return _spliced(call, protos, bound, function.output, edit_context)


def _branch(node: Node, body: onnx.GraphProto, edit_context: EditContext) -> list[Node]:
    stored = [onnx.helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in body.initializer]
    stored += [onnx.helper.make_node("Constant", [], [t.values.name], sparse_value=t) for t in body.sparse_initializer]
    outer = {name: name for name in node.captures}
    return _spliced(node, [*stored, *map(_copy, body.node)], outer, [value.name for value in body.output], edit_context)


def _spliced(
    owner: Node,
    protos: Sequence[onnx.NodeProto],
    bound: Mapping[str, str],
    results: Sequence[str],
    edit_context: EditContext,
) -> list[Node]:
    """The body under fresh names, reading the `bound` tensors and making the owner's outputs."""
    stem, names = safe_stem(owner.label), {"": "", **bound}
    copies = []
    for result, output in zip(results, owner.outputs, strict=False):
        if output and names.setdefault(result, output) != output:
            copies.append(make_node("Identity", [names[result]], [output], edit_context.fresh_name(f"{stem}/Identity")))

    def rename(name: str) -> str:
        if name not in names:
            names[name] = edit_context.fresh_name(f"{stem}/{safe_stem(name)[:60]}")
        return names[name]

    for proto in protos:
        proto.name = edit_context.fresh_name(f"{stem}/{safe_stem(proto.name or proto.op_type)[:60]}")
        _rename_tensors(proto, rename)
    return [*map(node_from_proto, protos), *copies]


def _rename_tensors(proto: onnx.NodeProto, rename: Callable[[str], str]) -> None:
    bodies = list(nested_graphs(proto))
    for node in (proto, *(inner for body in bodies for inner in body.node)):
        node.input[:], node.output[:] = list(map(rename, node.input)), list(map(rename, node.output))
    for body in bodies:
        for value in (*body.input, *body.output, *body.value_info):
            value.name = rename(value.name)
        for tensor in (*body.initializer, *(sparse.values for sparse in body.sparse_initializer)):
            tensor.name = rename(tensor.name)


def _bind_attributes(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    for index in reversed(range(len(node.attribute))):
        attribute = node.attribute[index]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in given:
            attribute.CopyFrom(given[reference])
            attribute.name = name
        elif reference:
            del node.attribute[index]


def _copy(proto: onnx.NodeProto) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(proto)
    return copy


def _join_opsets(function: onnx.FunctionProto, opsets: dict[str, int]) -> None:
    for entry in function.opset_import:
        domain = standard_domain(entry.domain)
        version = opsets.setdefault(domain, entry.version)
        for node in function.node if version != entry.version else ():
            own, outer = (schema_for(node.op_type, domain, opset) for opset in (entry.version, version))
            require(
                getattr(own, "since_version", 0) == getattr(outer, "since_version", 0),
                f"{function.name} has its {node.op_type} from opset {entry.version}, and the model from {version}",
            )
