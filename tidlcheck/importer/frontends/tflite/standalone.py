"""The stand-alone TFLite importer: the first subgraph as one network, which any refusal sinks."""

from tidlcheck.graph import Node
from tidlcheck.importer.frontends.tflite.judge import Judge
from tidlcheck.importer.frontends.tflite.patterns import check_dilations


def run_standalone(judge: Judge) -> tuple[list[list[Node]], list[Node]]:
    """The network, and the nodes that the importer refuses. It starts from every result that nothing reads."""
    context = judge.context
    accepted: list[Node] = []
    refused: list[Node] = []
    for node in context.nodes:
        reasons = judge.refusals(node, "fails")
        context.findings += reasons
        (refused if reasons else accepted).append(node)
    check_dilations(context, accepted)
    judge.compile(accepted)
    return [accepted] if accepted else [], refused
