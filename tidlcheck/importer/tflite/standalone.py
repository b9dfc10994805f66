"""The stand-alone TFLite importer: the first subgraph as one network, which any refusal sinks."""

from tidlcheck.graph import Node
from tidlcheck.importer.tflite.judge import Judge
from tidlcheck.importer.tflite.patterns import check_dilations


def run_standalone(judge: Judge) -> tuple[list[list[Node]], list[Node]]:
    """The network, and the nodes that the importer refuses. It starts from every result that nothing reads."""
    subject = judge.subject
    accepted: list[Node] = []
    refused: list[Node] = []
    for node in subject.nodes:
        reasons = judge.refusals(node, "fails")
        subject.findings += reasons
        (refused if reasons else accepted).append(node)
    check_dilations(subject, accepted)
    judge.compile(accepted)
    return [accepted] if accepted else [], refused
