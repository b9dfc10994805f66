"""The partition explained: what cuts the graph, what crosses each cut, and which cure wins back the most work."""

from collections.abc import Iterable, Mapping

from tidlcheck.analysis.cost import multiply_accumulates
from tidlcheck.findings import Cure, Cut, Finding, Tensor, Work, codes
from tidlcheck.findings.order import PARTITION_EFFECTS
from tidlcheck.graph import UNKNOWN, Node
from tidlcheck.importer.partition import partitioner_for
from tidlcheck.importer.prediction import Prediction

_MAX_CURES = 8


def find_cuts(prediction: Prediction) -> tuple[Cut, ...]:
    """Each set of connected CPU nodes that touches the accelerator."""
    graph, placements = prediction.context.graph, prediction.placements
    if not prediction.context.profile.is_osrt:
        return ()
    place = {node: at for at, node in enumerate(graph.nodes)}
    unvisited = dict.fromkeys(node for node in graph.nodes if placements[node] == "cpu")
    cuts = []
    for start in list(unvisited):
        if unvisited.pop(start, True):
            continue
        island = [start]
        entering: dict[str, None] = {}
        leaving: dict[str, None] = {}
        for node in island:
            links = [(name, graph.producers[name], entering) for name in node.reads if name in graph.producers]
            links += [(name, reader, leaving) for name in node.outputs for reader in graph.readers(name)]
            for name, other, crossing in links:
                if placements[other] == "accelerator":
                    crossing[name] = None
                elif not unvisited.pop(other, True):
                    island.append(other)
        if entering or leaving:
            names = tuple(node.output for node in sorted(island, key=place.__getitem__))
            cuts.append(Cut(names, _tensors(prediction, entering), _tensors(prediction, leaving)))
    return tuple(cuts)


def _tensors(prediction: Prediction, names: Iterable[str]) -> tuple[Tensor, ...]:
    types = ((name, prediction.types.get(name, UNKNOWN)) for name in names)
    return tuple(Tensor(name, tensor.dtype, tensor.dims, tensor.nbytes) for name, tensor in types)


def measure_work(prediction: Prediction) -> Work:
    context = prediction.context
    costs = {node: multiply_accumulates(context.site(node)) for node in context.nodes}
    total = sum(costs.values())
    if not total:
        return Work(0, None)
    share = sum(costs[node] for group in prediction.subgraphs for node in group) / total
    return Work(total, share, _cures(prediction, costs, total) if context.profile.is_osrt else ())


def _kind(prediction: Prediction, found: Finding) -> tuple[str, str, str | None]:
    """What has to be cured. One folding of constants cures many findings, on any operator."""
    context = prediction.context
    parameters = context.graph.producers[found.output or ""].reads[1:]
    folds = found.name == "computed-parameter" and all(name in context.inferred.values for name in parameters)
    if folds or found.name == "unfolded-arithmetic":
        return codes()["unfolded-arithmetic"].code, "unfolded-arithmetic", None
    return found.code, found.name, found.op


def _cures(prediction: Prediction, costs: Mapping[Node, int], total: int) -> tuple[Cure, ...]:
    """Partition again for each kind of refusal, as if it and its knock-on effects were gone."""
    context = prediction.context
    refusals = [
        f for f in prediction.findings if f.effect == "partial" and f.output and f.name not in PARTITION_EFFECTS
    ]
    if not refusals:
        return ()
    roots = {found.output: _kind(prediction, found) for found in refusals if found.cause is None}
    roots.update((f.cause, (f.code, f.name, None)) for f in prediction.findings if f.name == "dynamic-input")
    kinds: dict[str | None, set[tuple[str, str, str | None]]] = {}
    for found in refusals:
        own = _kind(prediction, found)
        kinds.setdefault(found.output, set()).add(own if found.cause is None else roots.get(found.cause, own))
    weights: dict[tuple[str, str, str | None], list[int]] = {}
    for node in context.nodes:
        for kind in kinds.get(node.output, ()):
            weights.setdefault(kind, []).append(costs[node])
    partitioner = partitioner_for(context, prediction.patterns)
    cures = []
    for kind in sorted(weights, key=lambda kind: (-sum(weights[kind]), -len(weights[kind])))[:_MAX_CURES]:
        remaining = {output for output, reasons in kinds.items() if reasons != {kind}}
        groups = partitioner.partition(remaining).subgraphs
        share = sum(costs[node] for group in groups for node in group) / total
        cures.append(Cure(*kind, nodes=len(weights[kind]), accelerated_share=share, subgraphs=len(groups)))
    return tuple(sorted(cures, key=lambda cure: (-round(cure.accelerated_share, 4), cure.subgraphs)))
