"""An opset and an IR version that the release's tools load."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import onnx

from tidlcheck.analysis.inference import InvalidNode
from tidlcheck.analysis.shapes import contradicts
from tidlcheck.analysis.validity import FORMAL_TYPE
from tidlcheck.edit.apply import apply_edits
from tidlcheck.edit.base import DynamicShape
from tidlcheck.edit.builder import Builder, EditContext
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.onnx.tidy.inline import called, inner_nodes, with_nodes
from tidlcheck.fixes.onnx.tidy.opsets_10_to_17 import STOPS
from tidlcheck.fixes.onnx.tidy.opsets_from_18 import older_form
from tidlcheck.fixes.rewrite import Declined, one_line, require
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.formats.onnx.annotations import with_notes
from tidlcheck.formats.onnx.nodes import make_node, node_from_proto, node_to_proto, schema_for, standard_domain
from tidlcheck.formats.onnx.read import read_proto
from tidlcheck.formats.onnx.tensors import dtype_number, type_to_proto
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import UNKNOWN, Graph, Node, Site, Types

PROVEN_OPSET, _PROVEN_IR = 17, 8
"""The newest for which the rewrites' forms were measured on TI's importer."""
_OLDEST_OPSET = 7
_NEWEST_KNOWN_OPSET = 29
"""Up to here, each change of an operator's meaning is covered by this module and opsets_from_18."""
_CHANGED_IN_28 = ("BitShift", "Mod")
_CHANGED_IN_29 = ("Gemm", "HammingWindow", "ScatterElements", "ScatterND")
"""Operators whose meaning changed without a new attribute or type to show it."""
_NEWEST_TYPE_BY_IR = {8: 16, 9: 20, 10: 22}
_TYPE_NAMES = {"float32": "float", "float64": "double"}

# Attributes that later opsets added, each with the value at which it changes nothing; None for any value.
_IDLE: Mapping[str, Any] = {
    **dict.fromkeys(("saturate", "round_mode", "stash_type")),
    **dict.fromkeys(("antialias", "block_size", "ceil_mode", "output_dtype", "precision"), 0),
    **dict.fromkeys(("batch_dims", "layout", "select_last_index", "start", "training_mode"), 0),
    **dict.fromkeys(("largest", "sorted"), 1),
    "mode": "DCR",
    "reduction": "none",
}
_NEW_VALUES = {("reduction", "max"): 18, ("reduction", "min"): 18, ("mode", "wrap"): 19}
_NEW_VALUES["coordinate_transformation_mode", "half_pixel_symmetric"] = 19


@step("lower-opset")
def lower_opset(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Lower the opset to one that TI's tools load."""
    if graph.opset <= _wanted_opset(graph, analyses):
        return None
    loads = not _must_change(graph, analyses) and graph.ir_version <= analyses.profile.release.versions.max_ir
    if loads and analyses.predict(graph).verdict == "accelerated":
        return None
    return further_lowered(graph, analyses)


def further_lowered(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """The graph at the best opset within reach. Raises Declined if the release needs a lower one, and there is none."""
    versions, best = analyses.profile.release.versions, _best_opsets(analyses)
    lowest = _wanted_opset(graph, analyses)
    if graph.opset <= lowest:
        return None
    must_change = _must_change(graph, analyses)
    if not best and _has_newer_layer(graph, analyses, lowest):
        lowest += 1
    highest = min(graph.opset - 1, versions.max_opset if must_change else lowest)
    reason = ""
    for target in sorted(range(lowest, highest + 1), key=lambda opset: opset not in versions.documented_opsets):
        try:
            return Rebuilt(_lowered_by_stages(graph, analyses, target), detail=f"{graph.opset} to {target}")
        except Declined as declined:
            reason = reason if best and reason else str(declined)
    require(not must_change and not best, reason)
    return None


def _wanted_opset(graph: Graph, analyses: AnalysisCache) -> int:
    otherwise = min(PROVEN_OPSET, analyses.profile.release.versions.max_opset)
    return max((opset for opset in _best_opsets(analyses) if opset <= graph.opset), default=otherwise)


def _must_change(graph: Graph, analyses: AnalysisCache) -> bool:
    return graph.opset > _limit(analyses) or _is_undocumented(graph, analyses)


def _best_opsets(analyses: AnalysisCache) -> set[int]:
    """Those that every release asked for reads best; empty where any will do."""
    named = [set(best) for profile in analyses.profiles if (best := profile.release.versions.best_opsets)]
    return set.intersection(*named) if named else set()


def _is_undocumented(graph: Graph, analyses: AnalysisCache) -> bool:
    documented = analyses.profile.release.versions.documented_opsets
    return bool(documented) and graph.opset not in documented


def _lowered_by_stages(graph: Graph, analyses: AnalysisCache, target: int) -> Graph:
    for stop in (*(stop for stop in STOPS if target < stop < graph.opset), target):
        graph = _lowered(graph, analyses, stop)
    return graph


def _has_newer_layer(graph: Graph, analyses: AnalysisCache, opset: int) -> bool:
    """Whether one more opset keeps an operator that TIDL runs as a single layer, as it does Mish, at no cost."""
    layers = analyses.profile.release.onnx
    ops = {node.op for node in graph.nodes if not node.domain and node.op in layers and layers[node.op].supported}
    return (
        opset < _limit(analyses)
        and any(schema_for(op, "", opset + 1) and not schema_for(op, "", opset) for op in ops)
        and not any(found.name == "pattern-crash" for found in analyses.predict(graph).findings)
    )


def _limit(analyses: AnalysisCache) -> int:
    versions = analyses.profile.release.versions
    return (
        versions.max_opset
        if all(one.is_osrt for one in analyses.profiles)
        else min(versions.max_opset, versions.standalone_opset)
    )


def _lowered(graph: Graph, analyses: AnalysisCache, target: int) -> Graph:
    require(graph.opset <= _NEWEST_KNOWN_OPSET, f"opset {graph.opset} is newer than any that tidlcheck knows")
    require(not graph.functions, "its local functions are not inlined")
    for inner in map(node_from_proto, inner_nodes(graph.nodes)):
        is_respelt = inner.op in ("GridSample", "DFT", "GroupNormalization") and target < 21 and graph.opset >= 20
        is_respelt |= inner.op in _CHANGED_IN_29 and graph.opset >= 29
        is_respelt |= inner.op in _CHANGED_IN_28 and graph.opset >= 28
        is_respelt |= target < PROVEN_OPSET and older_form(inner.op, inner.attrs, graph.opset, target) is not None
        if not inner.domain and (is_respelt or _in_older_opset(inner, {}, target) is not inner):
            raise Declined(f"the {inner.op} in a nested graph has another form at opset {target}")
    types = analyses.types(graph)
    older = dataclasses.replace(graph, opsets={**graph.opsets, "": target})
    edit_context, edits = EditContext(older, types), []
    for node in graph.nodes:
        if not node.domain and (form := older_form(node.op, node.attrs, graph.opset, target)) is not None:
            builder = Builder(edit_context, node)
            try:
                form(Site(graph, node, types), builder)
            except (Declined, DynamicShape, InvalidNode) as declined:
                raise Declined(f"{node.op} node {node.label!r}: {declined}") from declined
            edits.append(builder.edit)
    older = apply_edits(older, edits)
    older = dataclasses.replace(older, nodes=tuple(_in_older_opset(node, types, target) for node in older.nodes))
    found = analyses.infer_shapes(older)
    for node, fault in found.invalid.items():
        raise Declined(f"{node.op} node {node.label!r} would be invalid at opset {target}: {fault}")
    for name in older.producers:
        is_same = not contradicts(types.get(name, UNKNOWN), found.types.get(name, UNKNOWN))
        require(is_same, f"the tensor {name!r} would have another shape or type at opset {target}")
    return older


def _in_older_opset(node: Node, types: Types, target: int) -> Node:
    """The node without the attributes that the opset lacks, or Declined if it needs anything newer."""
    if node.domain:
        return node
    about = f"{node.op} node {node.label!r}"
    schema = schema_for(node.op, "", target)
    if schema is None:
        raise Declined(f"{about} does not exist at opset {target}")
    require(len(node.inputs) <= schema.max_input, f"{about} has more inputs than opset {target} takes")
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    for formal, name in (*zip(schema.inputs, node.inputs, strict=False), (schema.outputs[0], node.outputs[0])):
        dtype = types.get(name, UNKNOWN).dtype or ""
        formal_type = getattr(formal, FORMAL_TYPE)
        fits = f"tensor({_TYPE_NAMES.get(dtype, dtype)})" in allowed.get(formal_type, [formal_type])
        require(fits or not dtype, f"{about} cannot work on {dtype} at opset {target}")
    known, kept = schema.attributes, {}
    for key, value in node.attrs.items():
        is_new_value = isinstance(value, str) and _NEW_VALUES.get((key, value), 0) > target
        is_idle = (key in _IDLE and _IDLE[key] in (None, value)) or (key == "dilations" and set(value) == {1})
        require(not is_new_value and (key in known or is_idle), f"{about} cannot have this {key} at opset {target}")
        if key in known:
            kept[key] = value
    if len(kept) == len(node.attrs):
        return node
    # An empty list means the same as none, and `onnx` cannot write one without being told its type.
    kept = {key: value for key, value in kept.items() if value != ()}
    return with_notes(make_node(node.op, node.inputs, node.outputs, node.name, **kept), node)


@step("expand-new-operators")
def expand_new_operators(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Replace operators that are too new for TI's tools, such as Attention, by the bodies that ONNX defines."""
    limit = max(analyses.profile.release.versions.max_opset, PROVEN_OPSET)
    if graph.opset <= limit:
        return None
    edit_context, types = EditContext(graph, {}), analyses.types(graph)
    nodes, expanded = [], []
    for node in graph.nodes:
        is_new = not node.domain and not schema_for(node.op, "", limit)
        schema = schema_for(node.op, "", graph.opset) if is_new else None
        if schema and not older_form(node.op, node.attrs, graph.opset, limit) and (body := _body(node, schema, types)):
            defaults = [entry.default_value for entry in schema.attributes.values() if entry.default_value.name]
            nodes += called(node, body, edit_context, defaults)
            expanded.append(node.label)
        else:
            nodes.append(node)
    return Rebuilt(with_nodes(graph, nodes), expanded) if expanded else None


def _body(node: Node, schema: Any, types: Types) -> onnx.FunctionProto | None:
    if not schema.has_context_dependent_function:
        return schema.function_body if schema.has_function else None
    operands = [type_to_proto(types.get(name, UNKNOWN)) if name else onnx.TypeProto() for name in node.inputs]
    serialized = schema.get_context_dependent_function(
        node_to_proto(node).SerializeToString(), [operand.SerializeToString() for operand in operands]
    )
    body = onnx.FunctionProto.FromString(serialized)
    return body if body.node else None


@step("raise-opset")
def raise_opset(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Raise an opset that is too old for ONNX Runtime, or for the release."""
    oldest = min(_best_opsets(analyses), default=_OLDEST_OPSET)
    if not 0 < graph.opset < oldest:
        return None
    from onnx import version_converter

    try:
        raised = read_proto(version_converter.convert_version(to_proto(analyses.with_shapes(graph)), oldest))
    except (RuntimeError, version_converter.ConvertError) as error:
        raise Declined(f"onnx cannot convert it: {one_line(error)}") from error
    # The converter drops what it has no view of.
    nodes = tuple(with_notes(node, graph.producers.get(node.output, node)) for node in raised.nodes)
    raised = dataclasses.replace(raised, nodes=nodes, native=graph.native, new_names=graph.new_names)
    return Rebuilt(raised, detail=f"{graph.opset} to {oldest}")


@step("lower-ir-version")
def lower_ir_version(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Lower the IR version to one that TI's tools load."""
    limit = analyses.profile.release.versions.max_ir
    if graph.ir_version <= limit:
        return None
    newest = max((type_.dtype for type_ in analyses.types(graph).values()), key=dtype_number)
    for version in range(min(_PROVEN_IR, limit), limit + 1):
        if dtype_number(newest) <= _NEWEST_TYPE_BY_IR.get(max(version, _PROVEN_IR), 0):
            return Rebuilt(dataclasses.replace(graph, ir_version=version), detail=f"{graph.ir_version} to {version}")
    raise Declined(f"IR version {limit} has no type {newest}")


@step("sort-domains")
def sort_domains(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """List the standard operator domain first, and drop the unused ones."""
    used = {"", *(node.domain for node in graph.nodes), *(standard_domain(n.domain) for n in inner_nodes(graph.nodes))}
    domains = sorted((domain for domain in graph.opsets if domain in used or graph.functions), key=bool)
    if domains == list(graph.opsets) or not domains:
        return None
    return Rebuilt(dataclasses.replace(graph, opsets={domain: graph.opsets[domain] for domain in domains}))
