"""Names that ONNX Runtime loads and TIDL can hold."""

import dataclasses

import msgspec

from tidlcheck.edit.apply import renamed
from tidlcheck.edit.builder import EditContext, safe_stem
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.graph import Graph
from tidlcheck.target import Profile


def is_safe_name(name: str, profile: Profile) -> bool:
    limits = profile.release.limits
    return (
        len(name.encode()) <= limits.safe_name_bytes
        and "/duplicated" not in name
        and not any(separator in name for separator in limits.name_separators)
    )


@step("mend-names")
def mend_names(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Give each node a name of its own, and replace inner names that TIDL cannot hold."""
    edit_context = EditContext(graph, {})
    kept = {*graph.inputs, *graph.outputs, *(name for node in graph.nodes for name in node.captures)}
    tensors = {
        name: edit_context.fresh_name(safe_stem(name))
        for name in {**graph.constants, **graph.producers}
        if name not in kept and not is_safe_name(name, analyses.profile)
    }
    seen = {""}
    nodes, touched = [], list(tensors)
    for node in graph.nodes:
        if node.name in seen or not is_safe_name(node.name, analyses.profile):
            touched.append(node.label)
            wanted = safe_stem(node.name or f"{node.output}/{node.op}")
            node = msgspec.structs.replace(node, name=edit_context.fresh_name(wanted))
        seen.add(node.name)
        nodes.append(renamed(node, tensors))
    if not touched:
        return None
    mended = dataclasses.replace(
        graph,
        nodes=tuple(nodes),
        constants={tensors.get(name, name): value for name, value in graph.constants.items()},
        stored={tensors.get(name, name): value for name, value in graph.stored.items()},
        new_names={**graph.new_names, **tensors},
        listed_constants=frozenset(tensors.get(name, name) for name in graph.listed_constants),
    )
    return Rebuilt(mended, touched)
