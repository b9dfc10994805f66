"""The refusals that TIDL's parsers share, whatever a node's own rules say."""

from tidlcheck.checks.registry import effective_rank
from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.graph import Node, Shape, format_shape
from tidlcheck.importer.context import ImportContext


def refusal_effect(context: ImportContext) -> Effect:
    """A refused node stays on the CPU in osrt. The stand-alone importer has no fallback."""
    return "partial" if context.profile.is_osrt else "fails"


def operator_refusal(context: ImportContext, node: Node, message: str) -> Finding:
    """The finding on a node whose operator the release does not have."""
    evidence = context.profile.evidence_on(node.op)
    return finding("unsupported-operator", refusal_effect(context), node, message, evidence)


def rank_refusal(
    context: ImportContext, node: Node, dims: Shape, *, drops_leading_ones: bool = False
) -> Finding | None:
    """The finding on a node whose input, of these dims, has more of them than TIDL holds."""
    limits = context.profile.release.limits
    rank = effective_rank(dims) if drops_leading_ones else len(dims)
    if rank <= limits.rank:
        return None
    message = f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {limits.rank}"
    return finding("rank-limit", refusal_effect(context), node, message, limits.evidence)
