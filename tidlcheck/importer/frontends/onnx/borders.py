"""The lists of inputs and outputs that TI's execution provider draws up for each subgraph (GetCapability)."""

from collections.abc import Mapping, Sequence

from tidlcheck.findings import Edge
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.network import named


def check_borders(context: ImportContext, findings: FindingCollector, subgraphs: Sequence[Sequence[Node]]) -> None:
    for nodes in subgraphs:
        members = set(nodes)
        for node in nodes:
            _check_repeated_output(context.graph, findings, node, members)
            if len(node.outputs) > 1:
                _check_unlisted_output(context.graph, findings, node, members)
    is_calibrated = not context.profile.is_float and not context.prequantized
    if is_calibrated and len(subgraphs) > 1:
        _check_shared_inputs(context.graph, findings, subgraphs)


def _check_repeated_output(graph: Graph, findings: FindingCollector, node: Node, members: set[Node]) -> None:
    """A tensor is listed once for being read outside the subgraph, and again for being an output of the graph."""
    for name in node.outputs:
        if name not in graph.output_set:
            continue
        outside = next((consumer for consumer in graph.readers(name) if consumer not in members), None)
        if outside is not None:
            message = (
                f"'{name}' is an output of the model, and {named(outside)} reads it outside its subgraph; "
                "TI's provider lists it twice"
            )
            findings.report_fault(faults.REPEATED_OUTPUT, node, message, Edge(name, outside.output))


def _check_unlisted_output(graph: Graph, findings: FindingCollector, node: Node, members: set[Node]) -> None:
    """With more uses than outputs the provider goes by the uses, and otherwise drops what the subgraph itself reads."""
    uses = sum(consumer.reads.count(name) for name in node.outputs if name for consumer in graph.readers(name))
    for name in filter(None, node.outputs):
        consumers = graph.readers(name)
        inside = [consumer for consumer in consumers if consumer in members]
        if uses > len(node.outputs):
            is_lost = name in graph.output_set and not consumers
        else:
            is_lost = 0 < len(inside) < len(consumers) and name not in graph.output_set
        if is_lost:
            message = f"TI's provider leaves '{name}' out of its subgraph's outputs"
            findings.report_fault(faults.UNLISTED_OUTPUT, node, message)


def _check_shared_inputs(graph: Graph, findings: FindingCollector, subgraphs: Sequence[Sequence[Node]]) -> None:
    """Calibration looks up each subgraph's inputs in the list of the last one (tidl_getbufIdxFromDataNamesList)."""
    *earlier, last = subgraphs
    places = {name: place for place, name in enumerate(_inputs(graph, last))}
    for nodes in earlier:
        inputs = _inputs(graph, nodes)
        for place, name in enumerate(inputs):
            if places.get(name, place) == place:
                continue
            consumer = next(node for node in nodes if name in node.inputs)
            message = (
                f"'{name}' is input {place + 1} of its subgraph and input {places[name] + 1} of the last one, "
                "whose list TIDL uses to calibrate both"
            )
            # A later place pushes the inputs behind it past the list's end. Other mix-ups need not crash.
            is_certain = _overruns(inputs, places) and _runs_last(graph, last, earlier)
            findings.report_fault(faults.SHARED_INPUT, consumer, message, effect="fails" if is_certain else "unknown")


def _overruns(inputs: Sequence[str], places: Mapping[str, int]) -> bool:
    """An input that the last subgraph lacks gets the place after that of the input before it."""
    place = -1
    for name in inputs:
        place = places.get(name, place + 1)
        if place >= len(inputs):
            return True
    return False


def _runs_last(graph: Graph, last: Sequence[Node], earlier: Sequence[Sequence[Node]]) -> bool:
    """Whether it depends on all the others. If not, the order is ONNX Runtime's to choose."""
    ancestors = set(last)
    for node in reversed(graph.nodes):
        if node in ancestors:
            ancestors.update(graph.producers[name] for name in node.reads if name in graph.producers)
    return all(not ancestors.isdisjoint(nodes) for nodes in earlier)


def _inputs(graph: Graph, nodes: Sequence[Node]) -> list[str]:
    """In the order of their last uses."""
    produced = {name for node in nodes for name in node.outputs}
    uses = [name for node in nodes for name in node.inputs if name]
    from_the_end = dict.fromkeys(reversed(uses))
    return [name for name in reversed(from_the_end) if name not in produced and name not in graph.constants]
