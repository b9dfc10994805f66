"""The partition explained: what cuts the graph, what crosses each cut, and which cure wins back the most work."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidlcheck.analysis.cost import multiply_accumulates
from tidlcheck.findings import Cure, Cut, Finding, Tensor, Work, codes
from tidlcheck.findings.order import PARTITION_EFFECTS
from tidlcheck.graph import UNKNOWN, Node
from tidlcheck.importer.partition import partitioner_for
from tidlcheck.importer.prediction import Prediction

_MAX_CURES = 8
_NO_SHAPES = "shapes-not-stored"
_LEAST_GAIN = 0.01
"""Of all multiply-accumulates. A cure that wins less, and saves no subgraph, is not worth naming."""


class _Obstacle(NamedTuple):
    """What has to be cured to win nodes back: a kind of finding, on one operator or on any."""

    code: str
    name: str
    op: str | None


def find_cuts(prediction: Prediction) -> tuple[Cut, ...]:
    """Each set of connected CPU nodes that touches the accelerator."""
    if not prediction.context.profile.is_osrt:
        return ()
    nodes = prediction.context.graph.nodes
    position = {node: index for index, node in enumerate(nodes)}
    visited: set[Node] = set()
    cuts = []
    for start in nodes:
        if prediction.placements[start] != "cpu" or start in visited:
            continue
        island, entering, leaving = _island(prediction, start)
        visited.update(island)
        if entering or leaving:
            names = tuple(node.output for node in sorted(island, key=position.__getitem__))
            cuts.append(Cut(names, _tensors(prediction, entering), _tensors(prediction, leaving)))
    return tuple(cuts)


def _island(prediction: Prediction, start: Node) -> tuple[set[Node], list[str], list[str]]:
    """The CPU nodes connected to `start`, the tensors that come from the accelerator, and those that go to it."""
    graph = prediction.context.graph
    island = {start}
    pending = deque([start])
    entering: list[str] = []
    leaving: list[str] = []
    while pending:
        node = pending.popleft()
        links = [(name, graph.producers[name], entering) for name in node.reads if name in graph.producers]
        links += [(name, consumer, leaving) for name in node.outputs for consumer in graph.readers(name)]
        for name, neighbour, crossing in links:
            placement = prediction.placements[neighbour]
            if placement == "accelerator":
                crossing.append(name)
            elif placement == "cpu" and neighbour not in island:
                island.add(neighbour)
                pending.append(neighbour)
    return island, entering, leaving


def _tensors(prediction: Prediction, names: Iterable[str]) -> tuple[Tensor, ...]:
    types = ((name, prediction.types.get(name, UNKNOWN)) for name in dict.fromkeys(names))
    return tuple(Tensor(name, tensor.dtype, tensor.dims, tensor.nbytes) for name, tensor in types)


def measure_work(prediction: Prediction) -> Work:
    """The multiply-accumulates, the accelerator's share of them, and what would raise that share."""
    context = prediction.context
    costs = {node: multiply_accumulates(context.site(node)) for node in context.nodes}
    total = sum(costs.values())
    if not total:
        return Work(0, None)
    share = sum(costs[node] for group in prediction.subgraphs for node in group) / total
    return Work(total, share, _cures(prediction, costs, total) if context.profile.is_osrt else ())


def _obstacle(prediction: Prediction, refusal: Finding, folding: _Obstacle) -> _Obstacle:
    """One folding of constants cures many findings, on any operator, and `folding` stands for them all."""
    context = prediction.context
    parameters = context.graph.producers[refusal.output or ""].reads[1:]
    folds = refusal.name == "computed-parameter" and all(name in context.inferred.values for name in parameters)
    if folds or refusal.name == "unfolded-arithmetic":
        return folding
    return _Obstacle(refusal.code, refusal.name, refusal.op)


def _obstacles_by_node(prediction: Prediction) -> dict[str | None, set[_Obstacle]]:
    """For each refused node, by its first output. A refusal that follows from another counts as that one."""
    has_arithmetic = any(finding.name == "unfolded-arithmetic" for finding in prediction.findings)
    name = "unfolded-arithmetic" if has_arithmetic else "computed-parameter"
    folding = _Obstacle(codes()[name].code, name, None)
    refusals = []
    roots: dict[str | None, _Obstacle] = {}
    for finding in prediction.findings:
        if finding.effect == "partial" and finding.output and finding.name not in PARTITION_EFFECTS:
            refusals.append(finding)
            if finding.cause is None:
                roots[finding.output] = _obstacle(prediction, finding, folding)
        elif finding.name == "dynamic-input":
            roots[finding.cause] = _Obstacle(finding.code, finding.name, None)
    obstacles: dict[str | None, set[_Obstacle]] = {}
    for refusal in refusals:
        obstacle = _obstacle(prediction, refusal, folding)
        if refusal.cause is not None:
            obstacle = roots.get(refusal.cause, obstacle)
        obstacles.setdefault(refusal.output, set()).add(obstacle)
    return obstacles


def _cures(prediction: Prediction, costs: Mapping[Node, int], total: int) -> tuple[Cure, ...]:
    """Partition again for each of the costliest obstacles, as if it and all that follows from it were gone."""
    obstacles = _obstacles_by_node(prediction)
    lacks_shapes = any((found.name, found.effect) == (_NO_SHAPES, "partial") for found in prediction.findings)
    if not obstacles and not lacks_shapes:
        return ()
    held_back: dict[_Obstacle, list[int]] = {}
    for node in prediction.context.nodes:
        for obstacle in obstacles.get(node.output, ()):
            held_back.setdefault(obstacle, []).append(costs[node])
    costliest = sorted(held_back, key=lambda obstacle: (-sum(held_back[obstacle]), -len(held_back[obstacle])))
    partitioner = partitioner_for(prediction.context, prediction.patterns)
    accelerated = sum(costs[node] for group in prediction.subgraphs for node in group)
    if lacks_shapes:
        # No other cure gains anything until the shapes are stored.
        subgraphs = partitioner.partition(set(obstacles)).subgraphs
        work = sum(costs[node] for group in subgraphs for node in group)
        if work - accelerated >= _LEAST_GAIN * total:
            count = sum(prediction.placements[node] != "accelerator" for group in subgraphs for node in group)
            return (Cure(codes()[_NO_SHAPES].code, _NO_SHAPES, None, count, work / total, len(subgraphs)),)
    cures = []
    for obstacle in costliest[:_MAX_CURES]:
        # Nodes are denied for a reason, such as a wrong result, that their finding does not show.
        if obstacle.name == "denied-node":
            continue
        still_refused = {output for output, of_the_node in obstacles.items() if of_the_node != {obstacle}}
        subgraphs = partitioner.partition(still_refused).subgraphs
        work = sum(costs[node] for group in subgraphs for node in group)
        has_fewer_subgraphs = work >= accelerated and len(subgraphs) < len(prediction.subgraphs)
        if work - accelerated >= _LEAST_GAIN * total or has_fewer_subgraphs:
            count = len(held_back[obstacle])
            cures.append(Cure(*obstacle, nodes=count, accelerated_share=work / total, subgraphs=len(subgraphs)))
    return tuple(sorted(cures, key=lambda cure: (-round(cure.accelerated_share, 4), cure.subgraphs)))
