"""A file that lacks shapes which ONNX's shape inference would give it. TI's provider reads only the stored ones."""

import dataclasses
from collections.abc import Sequence

from tidlcheck.findings import Effect, Finding, finding, verdict_of
from tidlcheck.graph import UNKNOWN, Types
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.prediction import Prediction


def tensors_without_shapes(context: ImportContext) -> list[str]:
    """The computed tensors whose shapes are absent or symbolic in the file, and fixed after shape inference."""
    graph = context.graph
    computed = (name for node in context.nodes for name in node.outputs if name and name not in graph.constants)
    return [
        name
        for name in computed
        if graph.stored.get(name, UNKNOWN).shape is None and context.recorded.get(name, UNKNOWN).shape is not None
    ]


def stored_types(context: ImportContext) -> Types:
    """The types that the provider finds in the file as it is."""
    graph = context.graph
    types = dict(context.recorded)
    for name in graph.producers:
        if name not in graph.constants:
            types[name] = graph.stored.get(name, UNKNOWN)
    return types


def with_missing_shapes(inferred: Prediction, as_stored: Prediction, missing: Sequence[str]) -> Prediction:
    """The placements of the file as it is, with one finding for all the nodes that lack a shape.

    The findings that hold once the shapes are stored are kept, since storing them is the user's next step.
    """
    findings = [_summary(inferred, as_stored, missing), *inferred.findings]
    for reported in as_stored.findings:
        if reported.severity == "error" and (reported.output, reported.effect) not in inferred.troubles:
            findings.append(reported)
    return dataclasses.replace(
        as_stored, verdict=verdict_of(findings), findings=tuple(findings), optimizer_level=inferred.optimizer_level
    )


def _summary(inferred: Prediction, as_stored: Prediction, missing: Sequence[str]) -> Finding:
    offloadable = [node for group in inferred.subgraphs for node in group]
    lost = [node for node in offloadable if as_stored.placements[node] != "accelerator"]
    if len(missing) == 1:
        message = f"the file has no fixed shape for '{missing[0]}', and TIDL infers no shapes"
    else:
        message = (
            f"the file has no fixed shapes for {len(missing):,} tensors, such as '{missing[0]}', and TIDL infers none"
        )
    if crash := inferred.context.profile.fault(faults.SHAPES_NOT_STORED.name):
        message += "; on this release, the process can die of that"
        return finding("shapes-not-stored", faults.SHAPES_NOT_STORED.effect, None, message, crash.evidence)
    absent = set(missing)
    effect: Effect = "warning"
    if lost:
        effect = "partial"
        message += f": {len(lost):,} of the {len(offloadable):,} nodes that it could offload stay on the CPU"
    elif any(not absent.isdisjoint(node.inputs + node.outputs) for nodes in as_stored.patterns for node in nodes):
        effect = "unknown"
        message += "; it admits their nodes as a fused pattern, and may not be able to compile them"
    return finding("shapes-not-stored", effect, None, message, "measured")
