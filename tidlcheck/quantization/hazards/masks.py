"""Masks: a large negative constant that a Softmax or a maximum is to ignore sets the scale of the values beside it."""

from collections.abc import Mapping, Sequence

import numpy as np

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
SOFTMAXES = ("Softmax", "LogSoftmax")
_IGNORE_LOW_VALUES = frozenset(
    {*SOFTMAXES, "Relu", "Sigmoid", "Exp", "Max", "MaxPool", "GlobalMaxPool", "ReduceMax", "ArgMax", "TopK"}
)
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
        # An activation that is merged into the sum gives the layer its name.
        size = max(masked.get(name, 0.0) for name in (holder.output, *(node.output for node in holder.nodes)))
        bits = survey.bits(holder)
        step = size / 2 ** (bits - 1)
        if step > _POOR_STEP:
            effect: Effect = "wrong" if step >= _RUINOUS_STEP else "warning"
            message = f"the mask of {-size:.3g} leaves the other values steps of {step:.2g} at {bits} bits"
            survey.report(faults.LARGE_CONSTANT, layer.nodes[0], message, effect=effect)


def masked_tensors(graph: Graph, inferred: InferredShapes) -> Mapping[str, float]:
    """The tensors from a mask's Add or Where up to the node that ignores it, each with the size of the mask."""
    masked: dict[str, float] = {}
    for last in graph.nodes:
        if last.op not in _IGNORE_LOW_VALUES:
            continue
        is_softmax = last.op in SOFTMAXES
        size = 0.0
        for node in reversed(_path_to(graph, inferred, last.input(0))):
            if node.op in _MASKING and (is_softmax or _is_plain_mask(inferred, node)):
                size = max(size, _mask_size(graph, inferred, node))
            if size:
                masked[node.output] = max(size, masked.get(node.output, 0.0))
    return masked


def _is_plain_mask(inferred: InferredShapes, node: Node) -> bool:
    """Whether it puts one constant value in some places. Ahead of a Relu, any other large constant is a bias."""
    operands = node.inputs[1:] if node.op == "Where" else node.inputs
    for name in operands:
        constant = inferred.values.get(name)
        if constant is None or not constant.dtype.startswith("float") or not 0 < constant.size <= _LARGEST_MASK:
            continue
        values = constant.value()
        low, high = values.min(), values.max()
        if node.op in ("Where", "Concat"):
            return bool(low == high)
        return bool(low != high and 0 in (low, high) and np.isin(values, (low, high)).all())
    return False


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
