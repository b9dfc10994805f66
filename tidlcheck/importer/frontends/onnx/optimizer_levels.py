"""One answer from two predictions: with ONNX Runtime's optimiser off, and with it on."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence

import msgspec

from tidlcheck.findings import VERDICTS, Finding, Placement, finding, verdict_of
from tidlcheck.findings.order import PARTITION_EFFECTS
from tidlcheck.graph import Node
from tidlcheck.importer.frontends.onnx.optimizer import Kind, Op, OptimizerChange, WorkingGraph
from tidlcheck.importer.frontends.onnx.optimizer.view import ProviderView
from tidlcheck.importer.prediction import OptimizerLevel, Prediction

_OPTIMIZER = "ONNX Runtime's optimiser"
_NEARBY_NODES = 12
"""How many nodes around a fault are searched for the change that brings it about."""


def under_the_chosen_level(off: Prediction, on: Prediction) -> Prediction:
    """The prediction for the level that the user named. Without one: the worse, with the findings of both."""
    chosen = off.context.profile.options.ort_optimizer
    if chosen == "on":
        return on
    worse = on if VERDICTS.index(on.verdict) < VERDICTS.index(off.verdict) else off
    further = (reported for reported in on.findings if _is_worth_adding(reported, off))
    findings = (*off.findings, *further)
    has_more_subgraphs = on.verdict == off.verdict and len(on.subgraphs) > len(off.subgraphs) > 0
    is_off_better = worse is on or has_more_subgraphs
    level: OptimizerLevel = "off" if is_off_better else "on"
    return dataclasses.replace(worse, verdict=verdict_of(findings), findings=findings, optimizer_level=level)


def _is_worth_adding(reported: Finding, off: Prediction) -> bool:
    if reported.name == "runtime-optimizer":
        return True
    if reported.effect == "note":
        return False
    if reported.output is None:
        return not any((other.name, other.effect) == (reported.name, reported.effect) for other in off.findings)
    if (reported.output, reported.effect) in off.troubles:
        return False
    is_knock_on = reported.name in PARTITION_EFFECTS or reported.name == "unknown-shape"
    return not is_knock_on or off.verdict == "accelerated"


class Restatement:
    """Turns a prediction about the optimised graph into one about the model's own nodes."""

    def __init__(self, off: Prediction, optimized: Prediction, work: WorkingGraph, view: ProviderView) -> None:
        self._off = off
        self._optimized = optimized
        self._work = work
        self._view = view
        self._graph = off.context.graph

    def prediction(self, about_the_file: Sequence[Finding]) -> Prediction:
        """`about_the_file` are the findings that hold before the optimiser runs."""
        findings = tuple(dict.fromkeys((*about_the_file, *self._findings(), *findings_of_the_run(self._work))))
        placements = self._placements()
        subgraphs = []
        placed: set[Node] = set()
        for group in self._optimized.subgraphs:
            origins = dict.fromkeys(origin for node in group for origin in self._view.ops[node].origins)
            members = [node for node in origins if placements[node] == "accelerator" and node not in placed]
            placed.update(members)
            if members:
                subgraphs.append(members)
        return dataclasses.replace(
            self._off, verdict=verdict_of(findings), findings=findings, placements=placements, subgraphs=subgraphs
        )

    def _placements(self) -> dict[Node, Placement]:
        """A node that is fused or removed goes with the one that takes its place. A folded one is a constant."""
        placements: dict[Node, Placement] = dict.fromkeys(self._graph.nodes, "constant")
        for node, op in self._view.ops.items():
            for origin in op.origins:
                if placements[origin] != "cpu":
                    placements[origin] = self._optimized.placements[node]
        return placements

    def _findings(self) -> Iterator[Finding]:
        """One finding for all the nodes that a change leaves without shapes, and none for what follows from that."""
        without_shapes: dict[tuple[Kind, Node], tuple[OptimizerChange, list[Op]]] = {}
        others: list[Finding] = []
        for reported in self._optimized.findings:
            op = self._work.producers.get(reported.output or "")
            if reported.name == "unknown-shape" and op is not None and op.change and self._has_new_tensor(op):
                without_shapes.setdefault((op.change.kind, op.change.node), (op.change, []))[1].append(op)
            else:
                others.append(reported)
        for change, ops in without_shapes.values():
            count = f"{len(ops)} nodes stay" if len(ops) > 1 else "a node stays"
            message = (
                f"{_OPTIMIZER} {change.describe(change.node)}; the new tensors have no shapes, so {count} on the CPU"
            )
            yield finding("runtime-optimizer", "partial", change.node, message, "measured", edge=change.edge)
        for reported in others:
            if reported.name not in PARTITION_EFFECTS or not without_shapes:
                yield self._restated(reported)

    def _has_new_tensor(self, op: Op) -> bool:
        computed = (name for name in (*op.inputs, *op.outputs) if name in self._work.producers)
        return any(name not in self._graph.producers for name in computed)

    def _restated(self, reported: Finding) -> Finding:
        op = self._work.producers.get(reported.output or "")
        if op is None:
            return reported
        for origin in op.origins:
            if (origin.output, reported.effect) in self._off.troubles:
                return self._moved(reported, origin, reported.message)
        origin = op.origins[0]
        change = self._nearest_change(op)
        if change is None or reported.effect == "note" or reported.name in PARTITION_EFFECTS:
            return self._moved(reported, origin, f"with {_OPTIMIZER} on, {reported.message}")
        where = f"the {reported.op}" if op.change is change else f"{origin.op} '{origin.label}'"
        outcome = f"{where} has {reported.code} {reported.name}: {reported.message}"
        message = f"{_OPTIMIZER} {change.describe(change.node)}. Then {outcome}"
        restated = finding("runtime-optimizer", reported.effect, change.node, "", reported.evidence, edge=change.edge)
        return msgspec.structs.replace(restated, message=message)

    def _moved(self, reported: Finding, node: Node, message: str) -> Finding:
        """The finding at one of the model's nodes, without references to tensors that only the optimiser has."""
        edge, cause = reported.edge, reported.cause
        reader = self._graph.producers.get(edge.reader) if edge else None
        if edge is None or reader is None or edge.tensor not in reader.inputs:
            edge = None
        if cause not in self._graph.producers and cause not in self._graph.inputs:
            cause = None
        return msgspec.structs.replace(
            reported, node=node.label, op=node.op, output=node.output, message=message, edge=edge, cause=cause
        )

    def _nearest_change(self, start: Op) -> OptimizerChange | None:
        """Folding constants causes no fault. It uncovers those that the model has once they are folded."""
        queue = deque([start])
        visited = {start}
        for _ in range(_NEARBY_NODES):
            if not queue:
                break
            op = queue.popleft()
            if op.change is not None and op.change.kind not in (Kind.FOLD_CONSTANT, Kind.REMOVE_NO_OP):
                return op.change
            neighbours = [self._work.producers[name] for name in op.inputs if name in self._work.producers]
            neighbours += [consumer for name in op.outputs for consumer in self._work.consumers(name)]
            queue.extend(other for other in dict.fromkeys(neighbours) if other not in visited)
            visited.update(neighbours)
        return None


def findings_of_the_run(work: WorkingGraph) -> list[Finding]:
    """Where the optimiser breaks the graph, or where it is not known what it does."""
    findings = []
    for change in work.record.failures:
        message = f"{_OPTIMIZER} {change.describe(change.node)}, and a fault in that pass breaks the graph"
        findings.append(finding("runtime-optimizer", "fails", change.node, message, "measured", edge=change.edge))
    for node, doubt in work.record.doubts.items():
        findings.append(finding("runtime-optimizer", "unknown", node, f"{_OPTIMIZER} {doubt}", "inferred"))
    return findings
