"""The stand-alone TFLite importer: the first subgraph as one network, whose import fails on any refused node."""

from tidlcheck.graph import Node
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.tflite.parser import TfliteParser
from tidlcheck.importer.frontends.tflite.patterns import check_dilations
from tidlcheck.importer.prediction import Offload


def run_standalone(context: ImportContext, findings: FindingCollector) -> Offload:
    """Every node is parsed, since the importer starts from every result that nothing reads."""
    parser = TfliteParser(context, findings)
    accepted: list[Node] = []
    refused: list[Node] = []
    for node in context.nodes:
        if refusals := parser.refusals(node):
            findings.add(*refusals)
            refused.append(node)
        else:
            accepted.append(node)
    check_dilations(context, findings, accepted)
    parser.compile(accepted)
    return Offload.of_one_network(accepted, refused)
