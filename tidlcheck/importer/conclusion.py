"""The last step of every front end: from its findings and its offload to a prediction."""

from collections.abc import Iterable, Sequence

from tidlcheck.findings import Finding, Placement, finding, verdict_of
from tidlcheck.graph import Node
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.evidence import as_known, has_unknown_support, unknown_support_findings
from tidlcheck.importer.prediction import Offload, Prediction


def conclude(context: ImportContext, findings: Sequence[Finding], offload: Offload) -> Prediction:
    offloaded = [node for group in offload.subgraphs for node in group]
    doubtful = [node for node in offloaded if has_unknown_support(context, node)]
    subgraphs = _without(offload.subgraphs, set(doubtful))

    placements: dict[Node, Placement] = dict.fromkeys(context.graph.nodes, "constant")
    placements.update(dict.fromkeys(context.nodes, "unknown"))
    placements.update(dict.fromkeys(offload.on_cpu, "cpu"))
    for group in subgraphs:
        placements.update(dict.fromkeys(group, "accelerator"))

    final = final_findings(context, [*findings, *unknown_support_findings(context, doubtful)])
    return Prediction(
        verdict=verdict_of(final),
        findings=final,
        placements=placements,
        subgraphs=subgraphs,
        types=context.inferred.types,
        context=context,
        patterns=offload.patterns,
        networks=offload.networks,
        optimizer_level=context.profile.options.ort_optimizer or "on",
    )


def final_findings(context: ImportContext, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each finding once, with the evidence that it has on this release, and named for its root cause."""
    final = (_at_the_root(context, as_known(reported, context.profile)) for reported in findings)
    return tuple(dict.fromkeys(final))


def _without(subgraphs: Sequence[Sequence[Node]], left_out: set[Node]) -> list[list[Node]]:
    remainders = ([node for node in group if node not in left_out] for group in subgraphs)
    return [group for group in remainders if group]


def _at_the_root(context: ImportContext, reported: Finding) -> Finding:
    """On a node that only computes a constant, the limit that it happens to break is beside the point."""
    if reported.output is None or reported.output not in context.inferred.values:
        return reported
    if reported.name in (faults.CONSTANT_NODE.name, faults.BYPASSED_OPERATOR.name, "external-data"):
        return reported
    if reported.group in ("model", "partition"):
        return reported
    node = context.graph.producers[reported.output]
    message = f"it only computes a shape or constant, which TIDL does not fold ({reported.message})"
    return finding("unfolded-arithmetic", reported.effect, node, message, reported.evidence)
