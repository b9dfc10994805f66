"""Other forms of SiLU, HardSwish and Relu6, through which a factor on each channel can pass.

    SiLU(x)       x * Sigmoid(1 * x)
    HardSwish(x)  x * HardSigmoid(1 * x)
    Relu6(x)      Min(Relu(x), 6)

Each new constant has a value for every channel, and takes up that channel's factor. So the gate sees the true value.

A gate is flat far from 0, so a Clip before it changes nothing in float. It keeps the scale of the gate's input fine,
however large the input gets, and fixes that of its output. The gates of squeeze-and-excite get such a Clip too.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tidlcheck.edit.apply import apply_edits, renamed
from tidlcheck.edit.base import Edit, EditContext, safe_stem
from tidlcheck.edit.builder import Builder
from tidlcheck.graph import Graph, Node, Site, Types
from tidlcheck.graph.views import clip_bounds

_SIGMOID_REACH = 16 * 256 / 255
"""Beyond 16, a Sigmoid is within one float32 step at 1 of its limit. The fraction makes the gate's scale 255."""
_HARD_SWISH_SLOPE = 1 / 6


@dataclass(frozen=True, eq=False)
class Activation:
    """One that has another form."""

    kind: Literal["SiLU", "HardSwish", "Clip", "Gate"]
    node: Node
    """The node to replace: the gate, if the product is a node of its own."""
    input: str
    output: str


def find_activations(graph: Graph, types: Types) -> Iterator[Activation]:
    for node in graph.nodes:
        site = Site(graph, node, types)
        shape = site.shape()
        if node.domain or shape is None or len(shape) != 4 or shape[1] < 2 or site.dtype() != "float32":
            continue
        source = node.input(0)
        if node.op == "HardSwish":
            yield Activation("HardSwish", node, source, node.output)
        elif node.op == "Clip":
            low, high = clip_bounds(site)
            is_constant = all(name in graph.constants for name in node.inputs[1:] if name)
            if is_constant and low == 0 and high is not None and 0 < high < 1e6 and not _is_a_gate(graph, node):
                yield Activation("Clip", node, source, node.output)
        elif node.op in ("Sigmoid", "HardSigmoid"):
            product = graph.sole_reader(node.output)
            if product is not None and product.op == "Mul" and source in product.inputs:
                yield Activation("SiLU" if node.op == "Sigmoid" else "HardSwish", node, source, product.output)
            elif _follows_a_conv(graph, source) and node.output not in graph.output_set:
                yield Activation("Gate", node, source, node.output)
        elif node.op == "Add" and (product := _spelled_out_gate(site)) is not None:
            yield Activation("HardSwish", node, source, product.output)


def _follows_a_conv(graph: Graph, tensor: str) -> bool:
    """Whether a Clip on the tensor would merge into its producer, and so cost no layer."""
    producer = graph.producers.get(tensor)
    return producer is not None and producer.op == "Conv" and graph.sole_reader(tensor) is not None


def _spelled_out_gate(site: Site) -> Node | None:
    """The Mul of x * Clip(x + c, ...), if this is its Add."""
    clip = site.graph.sole_reader(site.node.output)
    if site.scalar(1) is None or clip is None or clip.op != "Clip":
        return None
    product = site.graph.sole_reader(clip.output)
    if product is not None and product.op == "Div" and site.at(product).scalar(1) is not None:
        product = site.graph.sole_reader(product.output)
    if product is not None and product.op == "Mul" and site.node.input(0) in product.inputs:
        return product
    return None


def _is_a_gate(graph: Graph, clip: Node) -> bool:
    producer = graph.producers.get(clip.input(0))
    is_offset = producer is not None and producer.op == "Add" and producer.input(1) in graph.constants
    return is_offset and all(consumer.op in ("Mul", "Div") for consumer in graph.readers(clip.output))


def opened(graph: Graph, types: Types, activations: Collection[Activation], peaks: Mapping[str, float]) -> Graph:
    """`peaks` has the largest magnitude that an input was seen to reach. It only chooses among exact forms."""
    context = EditContext(graph, types)
    edits = [
        _open(Builder(context, one.node), Site(graph, one.node, types), one, peaks.get(one.input, 0.0))
        for one in activations
    ]
    result = apply_edits(graph, edits)
    # Under its old name, a gate's clipped input would be taken for the original's, and compared with that.
    gates = (one.node.output for one in activations if one.node.op in ("Sigmoid", "HardSigmoid"))
    return with_suffix(result, gates, "/gate")


def with_suffix(graph: Graph, tensors: Iterable[str], suffix: str) -> Graph:
    """The graph with these inner tensors renamed."""
    context = EditContext(graph, {})
    names = {name: context.fresh_name(safe_stem(name) + suffix) for name in tensors}
    if not names:
        return graph
    stored = {names.get(name, name): type_ for name, type_ in graph.stored.items()}
    return dataclasses.replace(graph, nodes=tuple(renamed(node, names) for node in graph.nodes), stored=stored)


def _open(builder: Builder, site: Site, activation: Activation, peak: float) -> Edit:
    x, op = activation.input, activation.node.op
    ones = np.ones((1, builder.shape(x)[1], 1, 1))
    if op == "Clip":
        builder.replace(builder.op("Min", builder.op("Relu", x), np.full_like(ones, clip_bounds(site)[1])))
        return builder.edit
    true_value = x if activation.kind == "Gate" else builder.op("Mul", x, ones)
    if op == "Add":
        result = builder.op("Add", true_value, activation.node.input(1))
    elif op == "Sigmoid":
        if peak > _SIGMOID_REACH:
            true_value = builder.clip(true_value, -_SIGMOID_REACH, _SIGMOID_REACH)
        result = builder.op("Sigmoid", true_value)
    elif op == "HardSigmoid":
        result = _hard_gate(builder, true_value, site.attr("alpha", 0.2), site.attr("beta", 0.5))
    else:
        result = builder.op("Mul", x, _hard_gate(builder, true_value, _HARD_SWISH_SLOPE, 0.5))
    builder.replace(result)
    return builder.edit


def _hard_gate(builder: Builder, x: str, slope: float, offset: float) -> str:
    """The Clip alone could be the gate, but TIDL's bound and bias would then hang on the last bit of a scale."""
    if slope:
        reach = max(abs(offset), abs(1 - offset)) / abs(slope)
        # The fraction makes the gate's scale 127, at which 1 is exact.
        bound = 2.0 ** math.ceil(math.log2(reach)) * 128 / 127
        x = builder.clip(x, -bound, bound)
    return builder.op("HardSigmoid", x, alpha=slope, beta=offset)
