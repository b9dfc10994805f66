"""Attention masks: a large negative constant before Softmax sets the scale of the scores that it is added to."""

from collections.abc import Mapping, Sequence

from tidlcheck.analysis.roles import MOVES, PICKS
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.findings import Effect
from tidlcheck.graph import Graph, Node
from tidlcheck.importer import faults
from tidlcheck.quantization.hazards.survey import Survey
from tidlcheck.quantization.layers import Kind

_CARRY = MOVES | PICKS | {"Cast"}
_MASKING = ("Add", "Sub", "Where", "Concat")
"""A Concat with a constant, and a Gather behind it, is how `fix` writes a Where."""
_LONGEST_CHAIN = 12
_LARGEST_MASK = 2**22
_POOR_STEP = 0.125
_RUINOUS_STEP = 0.5
"""Of the scores. A step of 0.5 changes a weight of the attention by up to 28%."""


def check_masks(survey: Survey) -> None:
    masked = masked_tensors(survey.graph, survey.inferred)
    if not masked:
        return
    for layer in survey.subgraph.layers:
        if layer.kind in (Kind.INPUT, Kind.CONSTANT) or layer.is_inner:
            continue
        # Report where masked scores first get a scale: at their sum, or where they come from the CPU.
        own_size = masked.get(layer.output, 0.0)
        sources = (source for source in survey.subgraph.sources(layer) if source.output in masked)
        inputs = [source for source in sources if masked[source.output] >= own_size]
        if any(source.kind is not Kind.INPUT for source in inputs):
            continue
        holder = inputs[0] if inputs else layer
        if holder.output not in masked:
            continue
        size, bits = masked[holder.output], survey.bits(holder)
        step = size / 2 ** (bits - 1)
        if step > _POOR_STEP:
            effect: Effect = "wrong" if step >= _RUINOUS_STEP else "warning"
            message = f"the mask of {-size:.3g} before Softmax leaves the scores steps of {step:.2g} at {bits} bits"
            survey.report(faults.LARGE_CONSTANT, layer.nodes[0], message, effect=effect)


def masked_tensors(graph: Graph, inferred: InferredShapes) -> Mapping[str, float]:
    """The tensors from a mask's Add or Where up to the Softmax, each with the size of the mask."""
    masked: dict[str, float] = {}
    for softmax in graph.nodes:
        if softmax.op not in ("Softmax", "LogSoftmax"):
            continue
        path = _path_to(graph, inferred, softmax.input(0))
        size = 0.0
        for node in reversed(path):
            if node.op in _MASKING:
                size = max(size, _mask_size(graph, inferred, node))
            if size:
                masked[node.output] = max(size, masked.get(node.output, 0.0))
    return masked


def _path_to(graph: Graph, inferred: InferredShapes, tensor: str) -> list[Node]:
    """The nodes that pass the scores on to this tensor, last first."""
    path: list[Node] = []
    while len(path) < _LONGEST_CHAIN and tensor in graph.producers and tensor not in inferred.values:
        node = graph.producers[tensor]
        if node.op not in _CARRY and node.op not in _MASKING:
            break
        path.append(node)
        operands = node.inputs[1:] if node.op == "Where" else node.inputs
        tensor = next((name for name in operands if name not in inferred.values), "")
    return path


def _mask_size(graph: Graph, inferred: InferredShapes, node: Node) -> float:
    if node.op == "Sub":
        return _penalty(graph, inferred, node.input(1), sign=1)
    operands = node.inputs[1:] if node.op == "Where" else node.inputs
    return max(_penalty(graph, inferred, name, sign=-1) for name in operands)


def _penalty(graph: Graph, inferred: InferredShapes, tensor: str, sign: int) -> float:
    """The largest value of that sign in a constant, or in a mask that is computed from one; 0 for other tensors."""
    for _ in range(_LONGEST_CHAIN):
        node = graph.producers.get(tensor)
        if tensor in inferred.values or node is None:
            break
        if node.op == "Sub" and node.input(1) in inferred.values:
            return _largest(inferred, [node.input(1)], -sign)
        is_gate = node.op == "Mul" and _largest(inferred, node.inputs[1:], 1) == 1
        if node.op not in _CARRY and not is_gate:
            break
        tensor = node.input(0)
    names = [tensor]
    node = graph.producers.get(tensor)
    if tensor not in inferred.values and node is not None and node.op in ("Where", "Mul", "Add"):
        names = list(node.inputs[-2:])
    return _largest(inferred, names, sign)


def _largest(inferred: InferredShapes, names: Sequence[str], sign: int) -> float:
    """Among those of these tensors that are constant."""
    constants = (inferred.values[name] for name in names if name in inferred.values)
    sizes = (
        float((sign * constant.value()).max())
        for constant in constants
        if constant.dtype.startswith("float") and 0 < constant.size <= _LARGEST_MASK
    )
    return max([0.0, *sizes])
