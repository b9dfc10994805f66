"""The tables' rules on each ONNX node of a network, once the merges have settled what is left of it."""

from tidlcheck.checks import BoundRule
from tidlcheck.findings import Effect
from tidlcheck.graph import Node
from tidlcheck.importer import faults
from tidlcheck.importer.context import QUANTIZERS
from tidlcheck.importer.layers.network import Network
from tidlcheck.importer.layers.passes.batches import concats_in_batch_dim
from tidlcheck.importer.layers.passes.reshapes import shape_consumers
from tidlcheck.target.schema import Stage

EFFECTS: dict[Stage, Effect] = {"late": "fails", "unpredictable": "unknown", "silent": "wrong", "warning": "warning"}
"""The stages that follow the merges, in order, with what a broken rule of each does."""


def check_nodes(network: Network) -> None:
    batched_concats = concats_in_batch_dim(network)
    nodes = list(network.nodes)
    if not network.context.profile.is_osrt:
        # The stand-alone importer parses from the outputs back.
        nodes.reverse()
    for node in nodes:
        if node in network.fused:
            continue
        if node not in network.dissolved and not _check_constraints(network, node):
            continue
        if node.domain or ("", node.op) in network.context.graph.functions:
            _check_shadowing(network, node)
        _check_later_stages(network, node, is_batched_concat=node in batched_concats)


def _check_constraints(network: Network, node: Node) -> bool:
    """Whether the node passes the importer's model check."""
    broken = list(network.context.broken_rules(node, "constraint", merged=True))
    network.findings.report_rules(node, broken, "fails")
    return not broken


def _check_later_stages(network: Network, node: Node, is_batched_concat: bool) -> None:
    """Report the rules of the first stage at which any is broken."""
    for stage, effect in EFFECTS.items():
        broken = list(network.context.broken_rules(node, stage, merged=True))
        if is_batched_concat:
            broken = [(rule, message) for rule, message in broken if rule.finding != "outer-concat"]
        for rule, message in broken:
            if effect == "wrong" and (excuse := _why_harmless(network, node, rule)):
                network.findings.add(rule.report("warning", node, f"{message}; {excuse}"))
            else:
                network.findings.add(rule.report(effect, node, message))
        if broken:
            return


def _why_harmless(network: Network, node: Node, rule: BoundRule) -> str | None:
    """Why no value depends on a broken rule in this network, if none does."""
    if node.op == "PRelu" and node.input(0) in network.context.non_negative:
        return "here that changes nothing, as its input is never negative"
    if rule.finding == "wrong-default" and node.op.startswith("Reduce") and not shape_consumers(network, node.output):
        return "here that changes only the shape, and no value"
    return None


def _check_shadowing(network: Network, node: Node) -> None:
    """The importer goes by an operator's name alone, so it takes a custom operator or a function for its own."""
    context = network.context
    message = f"TIDL ignores its domain '{node.domain}', and runs its own {node.op}"
    function = context.graph.functions.get((node.domain, node.op))
    if function is None:
        if node.op not in QUANTIZERS:
            network.report(faults.SHADOWED_OPERATOR, node, message, effect="unknown")
        return
    # A wrapper of the very operator that TIDL runs, as a Logistic around Sigmoid, does no harm.
    body = [inner.op_type for inner in function.node]
    kind = context.profile.release.onnx[node.op].layer
    is_plain_wrapper = body in ([node.op], [kind.value]) and not function.node[0].attribute
    if not is_plain_wrapper:
        network.report(faults.SHADOWED_OPERATOR, node, f"{message} instead of the local function")
