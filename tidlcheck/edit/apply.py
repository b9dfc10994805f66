"""Applying a batch of edits, which gives a new graph and leaves the old one as it was."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import msgspec

from tidlcheck.edit.base import Edit
from tidlcheck.formats.onnx.annotations import quantization_annotations, with_notes
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Graph, Node
from tidlcheck.graph.order import topological

Copy: TypeAlias = Callable[[Graph, str, str], Node]
"""Makes the node that hands a tensor's value on to another tensor, whose producer in the graph was removed."""


def onnx_identity(graph: Graph, source: str, target: str) -> Node:
    producer = graph.producers[target]
    return with_notes(make_node("Identity", [source], [target], producer.name), producer)


def apply_edits(graph: Graph, edits: Sequence[Edit], copy: Copy = onnx_identity) -> Graph:
    """No two edits may remove the same node. Graph inputs and outputs keep their names."""
    removed = {node for edit in edits for node in edit.removed}
    if len(removed) != sum(len(edit.removed) for edit in edits):
        raise ValueError("two edits remove the same node")
    added: dict[Node, list[Node]] = {}
    for edit in edits:
        added.setdefault(edit.anchor, []).extend(edit.added)
    nodes = [new for old in graph.nodes for new in (*added.get(old, ()), *(() if old in removed else (old,)))]
    aliases = {old: new for edit in edits for old, new in edit.aliases.items()}
    constants = {**graph.constants, **{name: value for edit in edits for name, value in edit.constants.items()}}
    renames, copies = _settle_names(graph, nodes, aliases, copy)
    nodes = [renamed(node, renames) for node in nodes] + copies
    constants = {renames.get(name, name): value for name, value in constants.items()}
    stored = {renames.get(name, name): type_ for edit in edits for name, type_ in edit.stored.items()} | {
        **graph.stored
    }
    return pruned(dataclasses.replace(graph, nodes=topological(nodes), constants=constants, stored=stored))


def _settle_names(
    graph: Graph, nodes: Sequence[Node], aliases: Mapping[str, str], copy: Copy
) -> tuple[dict[str, str], list[Node]]:
    """Which tensors to rename, and the Identity nodes needed where two names must both stay."""
    pinned = {*graph.inputs, *graph.outputs, *(name for node in nodes for name in node.captures)}
    made = {name for node in nodes for name in node.outputs}
    groups: dict[str, list[str]] = {}
    sources = dict(aliases)
    for old in aliases:
        path = [old]
        while sources[path[-1]] in sources:
            path.append(sources[path[-1]])
        source = sources[path[-1]]
        sources.update(dict.fromkeys(path, source))
        groups.setdefault(source, []).append(old)
    renames: dict[str, str] = {}
    copies = []
    for source, olds in groups.items():
        must_stay = [old for old in olds if old in pinned]
        if source in pinned or source not in made:
            name = source
        elif must_stay:
            name = must_stay.pop(0)
        else:
            name = source if source in graph.producers else olds[0]
        renames.update((old, name) for old in (source, *olds) if old != name and old not in must_stay)
        copies += [copy(graph, name, old) for old in must_stay]
    return renames, copies


def renamed(node: Node, renames: Mapping[str, str]) -> Node:
    if not any(name in renames for name in node.inputs + node.outputs):
        return node
    inputs, outputs = (tuple(renames.get(name, name) for name in names) for names in (node.inputs, node.outputs))
    return msgspec.structs.replace(node, inputs=inputs, outputs=outputs)


def pruned(graph: Graph) -> Graph:
    """Without the nodes, constants and stored types on which no output depends. Annotations keep their constants."""
    nodes = graph.live_nodes
    used = {*graph.inputs, *graph.outputs, *(name for node in nodes for name in node.reads + node.outputs)}
    for annotation in quantization_annotations(graph):
        if annotation.tensor_name in used:
            used.update(entry.value for entry in annotation.quant_parameter_tensor_names)
    return dataclasses.replace(
        graph,
        nodes=nodes,
        constants={name: value for name, value in graph.constants.items() if name in used},
        stored={name: value for name, value in graph.stored.items() if name in used},
        listed_constants=graph.listed_constants & used,
    )
