"""The last steps of a fix: they leave ONNX Runtime's optimiser nothing to do, so that TIDL sees one graph at any level.

Each change of the optimiser's is either made here, with its shapes stored, or prevented. Neither is kept if TIDL takes
the result worse.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import msgspec
import numpy as np

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.edit.apply import apply_edits, pruned
from tidlcheck.edit.builder import Builder, EditContext, safe_stem
from tidlcheck.findings import Edge, Placement
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.exactness import doubt_of_rounding
from tidlcheck.fixes.step import Rebuilt, step
from tidlcheck.graph import UNKNOWN, Graph, Node, Types
from tidlcheck.graph.order import topological
from tidlcheck.importer import Prediction, predict
from tidlcheck.importer.frontends.onnx.optimizer import Kind, OptimizerChange, optimize
from tidlcheck.target import Profile

_ROUNDING_FUSIONS = frozenset({Kind.CONV_ADD, Kind.CONV_MUL, Kind.MATMUL_ADD, Kind.GEMM_SUM, Kind.GEMM_TRANSPOSE})
_APPLIED = _ROUNDING_FUSIONS | {Kind.MERGE_EQUAL_NODES, Kind.RELU_CLIP, Kind.MERGE_TRANSPOSES, Kind.INSERT_QUANTIZERS}
"""Constants, no-ops and BatchNormalization have their own steps. The other changes are harmful, or not exact."""
_BLOCKED = _ROUNDING_FUSIONS | {
    *(Kind.MOVE_TRANSPOSE, Kind.MERGE_TRANSPOSES, Kind.MERGE_EQUAL_NODES, Kind.RELU_CLIP, Kind.DIV_MUL)
}
_MAX_TRIALS = 16
_MAX_RANK = 6


@step("apply-optimizer")
def apply_optimizer(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Make the fusions and merges that ONNX Runtime's optimiser would make, where TIDL takes the result as well."""
    if (profile := _optimizing_profile(analyses)) is None:
        return None
    changes = [change for change in _pending(graph, analyses, profile) if _is_exact(change, graph, analyses)]
    return _with_harmless(graph, analyses, changes, lambda chosen: _applied(graph, analyses, profile, chosen))


@step("block-optimizer")
def block_optimizer(graph: Graph, analyses: AnalysisCache) -> Rebuilt | None:
    """Keep ONNX Runtime's optimiser from moving or fusing nodes, with two Reshapes that TIDL drops."""
    if (profile := _optimizing_profile(analyses)) is None:
        return None
    types, placements = analyses.types(graph), analyses.predict(graph).placements
    changes = []
    for change in _pending(graph, analyses, profile):
        if change.edge is not None and _is_blockable(change, graph, types):
            ends = (change.node, graph.producers[change.edge.reader])
            if any(placements[node] == "accelerator" for node in ends):
                changes.append(change)

    def build(chosen: Sequence[OptimizerChange]) -> Graph:
        return blocked(graph, types, _edges_to_block(graph, chosen, placements))

    return _with_harmless(graph, analyses, changes, build)


def curing_steps(graph: Graph, inferred: InferredShapes, profile: Profile, with_trial: bool) -> dict[Node, str | None]:
    """For each node that the optimiser changes at once, the step that deals with it. This reads no weights."""
    changes = optimize(graph, inferred, profile, allowed=()).record.changes
    blockable = [change for change in changes if _is_blockable(change, graph, inferred.types)]
    is_harmless = True
    if blockable and with_trial:
        options = msgspec.structs.replace(profile.options, shape_inference=True, ort_optimizer="off")
        off = dataclasses.replace(profile, options=options)
        before = predict(graph, off)
        edges = _edges_to_block(graph, blockable, before.placements)
        is_harmless = _is_no_worse(predict(blocked(graph, inferred.types, edges), off), before)
    steps: dict[Node, str | None] = {}
    for change in changes:
        if change.kind is Kind.INSERT_QUANTIZERS:
            steps[change.node] = apply_optimizer.name
        elif is_harmless and _is_blockable(change, graph, inferred.types):
            steps[change.node] = block_optimizer.name
        else:
            steps.setdefault(change.node, None)
    return steps


def _is_blockable(change: OptimizerChange, graph: Graph, types: Types) -> bool:
    return change.kind in _BLOCKED and change.edge is not None and can_block(graph, change.edge, types)


def _edges_to_block(
    graph: Graph, changes: Sequence[OptimizerChange], placements: Mapping[Node, Placement]
) -> list[Edge]:
    """The connections on which these changes are prevented.

    The consumers of a Transpose are rerouted together, as TIDL finds a written-out layer norm, GELU or SiLU only
    where both of its branches read one tensor.
    """
    edges = []
    for change in changes:
        if change.edge is None:
            continue
        edges.append(change.edge)
        if change.kind is not Kind.MOVE_TRANSPOSE:
            continue
        tensor = change.edge.tensor
        placement = placements[graph.producers[change.edge.reader]]
        for consumer in graph.readers(tensor):
            if tensor in consumer.inputs and placements[consumer] == placement:
                edges.append(Edge(tensor=tensor, reader=consumer.output))
    return edges


def _optimizing_profile(analyses: AnalysisCache) -> Profile | None:
    """The newest release under which the optimiser may run: it has the most passes."""
    running = [one for one in analyses.profiles if one.is_osrt and one.device.accelerator]
    return running[-1] if running and running[-1].options.ort_optimizer != "off" else None


def _pending(graph: Graph, analyses: AnalysisCache, profile: Profile) -> list[OptimizerChange]:
    """The changes that the optimiser can make on the graph as it stands."""
    return list(dict.fromkeys(optimize(graph, analyses.infer_shapes(graph), profile, allowed=()).record.changes))


def _is_exact(change: OptimizerChange, graph: Graph, analyses: AnalysisCache) -> bool:
    if change.kind not in _ROUNDING_FUSIONS or change.edge is None:
        return change.kind in _APPLIED
    is_float32 = analyses.types(graph).get(change.edge.reader, UNKNOWN).dtype == "float32"
    return is_float32 and doubt_of_rounding(graph, change.edge.reader) is None


def _with_harmless(
    graph: Graph,
    analyses: AnalysisCache,
    changes: Sequence[OptimizerChange],
    build: Callable[[Sequence[OptimizerChange]], Graph | None],
) -> Rebuilt | None:
    """Try all the changes at once. A group that adds a finding is tried kind by kind, and then by halves."""
    if not changes:
        return None
    before = analyses.predict(graph)
    kept: list[OptimizerChange] = []
    best, groups = None, [list(changes)]
    for _ in range(_MAX_TRIALS):
        if not groups:
            break
        group = groups.pop(0)
        trial = build(kept + group)
        if trial is not None and _is_no_worse(analyses.predict(trial), before):
            best, kept = trial, kept + group
        elif len(kinds := dict.fromkeys(change.kind for change in group)) > 1:
            groups += [[change for change in group if change.kind is kind] for kind in kinds]
        elif len(group) > 1:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return None if best is None else Rebuilt(best, list(dict.fromkeys(change.node.label for change in kept)))


def _is_no_worse(after: Prediction, before: Prediction) -> bool:
    def tally(prediction: Prediction) -> Counter[tuple[str, str]]:
        return Counter((found.name, found.effect) for found in prediction.findings if found.effect != "note")

    return tally(after) <= tally(before) and len(after.subgraphs) <= len(before.subgraphs)


def _applied(
    graph: Graph, analyses: AnalysisCache, profile: Profile, changes: Collection[OptimizerChange]
) -> Graph | None:
    """None if the changes would overflow a weight, or lose a node that a deny or allow list names."""
    work = optimize(graph, analyses.infer_shapes(graph), profile, allowed=set(changes))
    position = {node: index for index, node in enumerate(graph.nodes)}
    names = EditContext(graph, work.types)
    nodes = [node for node in graph.nodes if node.output in graph.constants]
    for op in sorted(work.ops, key=lambda op: position[op.origins[0]]):
        node = op.as_node()
        if op.source is None and op.type in ("QuantizeLinear", "DequantizeLinear"):
            node = msgspec.structs.replace(node, name=names.fresh_name(f"{safe_stem(op.origins[0].label)}/{op.type}"))
        nodes.append(node)
    lost = {node.name for node in graph.nodes} - {node.name for node in nodes}
    if not lost.isdisjoint((*profile.options.deny_nodes, *profile.options.allow_nodes)):
        return None
    result = pruned(dataclasses.replace(graph, nodes=topological(nodes), constants=work.constants))
    new = (constant for name, constant in result.constants.items() if name not in graph.constants)
    if not all(np.isfinite(constant.value()).all() for constant in new):
        return None
    scaled = {change.edge.reader for change in changes if change.kind is Kind.CONV_MUL and change.edge}
    return _with_biases(result, work.types, scaled)


def _with_biases(graph: Graph, types: Types, outputs: Collection[str]) -> Graph:
    """The Convs that make these outputs get a bias of zeros if they have none.

    TIDL gives them one when it merges a Mul itself, and a patch embedding is wrong without it.
    """
    convs = [node for node in graph.nodes if node.op == "Conv" and node.output in outputs and not node.input(2)]
    if not convs:
        return graph
    edit_context = EditContext(graph, types)
    edits = []
    for conv in convs:
        weights = graph.constants[conv.inputs[1]]
        builder = Builder(edit_context, conv)
        builder.update(conv, [*conv.inputs[:2], builder.constant(np.zeros(weights.shape[0]), weights.dtype)])
        edits.append(builder.edit)
    return apply_edits(graph, edits)


def can_block(graph: Graph, edge: Edge, types: Types) -> bool:
    """Whether the graph has this connection, with a fixed shape. One that earlier changes make cannot be blocked."""
    consumer = graph.producers.get(edge.reader)
    if consumer is None or edge.tensor not in consumer.inputs:
        return False
    shape = types.get(edge.tensor, UNKNOWN).shape
    return shape is not None and len(shape) > 0 and 0 not in shape


def blocked(graph: Graph, types: Types, edges: Sequence[Edge]) -> Graph:
    """The graph with a Reshape to another rank and one back on each connection, which the optimiser does not cross.

    TIDL pads every shape to six dims, so to it these are Reshapes that change nothing.
    """
    edit_context = EditContext(graph, types)
    detours: dict[str, str] = {}
    rerouted: dict[Node, set[str]] = {}
    edits = []
    for edge in edges:
        consumer = graph.producers[edge.reader]
        if edge.tensor not in detours:
            builder = Builder(edit_context, graph.producers.get(edge.tensor, consumer))
            shape = builder.shape(edge.tensor)
            detours[edge.tensor] = builder.reshape(builder.reshape(edge.tensor, _at_another_rank(shape)), shape)
            edits.append(builder.edit)
        rerouted.setdefault(consumer, set()).add(edge.tensor)
    for consumer, tensors in rerouted.items():
        builder = Builder(edit_context, consumer)
        builder.update(consumer, [detours[name] if name in tensors else name for name in consumer.inputs])
        edits.append(builder.edit)
    return apply_edits(graph, edits)


def _at_another_rank(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < _MAX_RANK:
        return (1, *shape)
    return (shape[0] * shape[1], *shape[2:])
