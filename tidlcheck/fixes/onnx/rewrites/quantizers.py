"""Q/DQ graphs, in forms that TIDL's pre-quantised mode can merge."""

import math

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer.layers.passes.quantizers import REJOINED_COPIES, earlier_twin, quantizer_range

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e30
"""Between these, quantising a dequantised value gives back the same code."""
_SAFELY_ROUNDED = 0.49
"""A value that is nearer than so many steps to a code is rounded to it by any runtime."""


@rewrite("clip-after-dequantizing", cures=["quantized-clip", "clip-range"], ops=["Clip"], priority=20)
def clip_after_dequantizing(match: Match) -> Build:
    """Replace a Clip between QuantizeLinear and DequantizeLinear by Max and Min on the dequantised values."""
    graph = match.graph
    quantize, dequantize = graph.producers.get(match.node.input(0)), graph.sole_reader(match.node.output)
    reason = "it does not lie between a QuantizeLinear and one DequantizeLinear"
    quantize, dequantize = known(quantize, reason), known(dequantize, reason)
    require((quantize.op, dequantize.op) == ("QuantizeLinear", "DequantizeLinear"), reason)
    require(quantize.input(0) not in graph.constants, "it clips a weight")
    known(match.shape())
    _require_round_trip(match, quantize, dequantize)
    codes = np.iinfo(known(match.dtype()))
    low, high = (known(bound, "its bounds are computed while the model runs") for bound in clip_bounds(match))
    scale, zero = np.float32(known(match.at(quantize).scalar(1))), match.at(quantize).scalar(2) or 0
    # A float Clip would not do: the QuantizeLinear behind it merges into it, and replaces its bounds.
    limits = []
    if low > codes.min:
        limits.append(("Max", np.float32(low - zero) * scale))
    if high < codes.max:
        limits.append(("Min", np.float32(high - zero) * scale))

    def build(b: Builder) -> None:
        x = b.op("DequantizeLinear", quantize.output, *dequantize.inputs[1:])
        for op, bound in limits:
            limited = b.op(op, x, np.full(b.shape(x)[-1:], bound, np.float32))
            x = b.op("DequantizeLinear", b.op("QuantizeLinear", limited, *quantize.inputs[1:]), *dequantize.inputs[1:])
        b.edit.removed.append(match.node)
        b.edit.is_proven = True
        b.replace(x, node=dequantize)

    return build


@rewrite("clamp-between-quantizers", ops=["Relu", "Clip"], priority=10)
def clamp_between_quantizers(match: Match) -> Build:
    """Write a Relu or Clip before a QuantizeLinear as LeakyRelu(alpha=0), Max or Min, between Q/DQ pairs."""
    graph, node = match.graph, match.node
    reason = "it does not lead to one Q/DQ pair alone"
    quantize = known(graph.sole_reader(node.output), reason)
    dequantize = known(graph.sole_reader(quantize.output), reason)
    require((quantize.op, dequantize.op) == ("QuantizeLinear", "DequantizeLinear"), reason)
    require(graph.output_set.isdisjoint((node.output, quantize.output)), reason)
    require(match.dtype() == "float32" and known(match.shape()), "it is a scalar, or not float32")
    _require_round_trip(match, quantize, dequantize)
    low, high = (0.0, math.inf) if node.op == "Relu" else clip_bounds(match)
    require(low is not None and high is not None and low <= high, "its bounds are computed, or out of order")
    lowest, highest = quantizer_range(match.at(quantize))
    limits = []
    if known(low) > known(lowest):
        limits.append(("Max", known(low)))
    if known(high) < known(highest):
        limits.append(("Min", known(high)))
    producer = graph.producers.get(node.input(0))
    is_quantized = producer is not None and producer.op == "DequantizeLinear"

    def requantized(b: Builder, x: str) -> str:
        return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *quantize.inputs[1:]), *dequantize.inputs[1:])

    def build(b: Builder) -> None:
        # Rounding keeps the order of values, so it gives the same codes before the clamp as after it.
        x = node.input(0)
        for index, (op, bound) in enumerate(limits):
            if index or not is_quantized:
                x = requantized(b, x)
            if (op, bound) == ("Max", 0):
                x = b.op("LeakyRelu", x, alpha=0.0)
            else:
                x = b.op(op, x, np.full(b.shape(x)[-1:], bound, np.float32))
        b.edit.removed += [node, quantize]
        b.edit.is_proven = True
        b.replace(requantized(b, x), node=dequantize)

    return build


@rewrite("extreme-by-saturation", cures=["unsupported-operator"], ops=["Max", "Min"], priority=15)
def extreme_by_saturation(match: Match) -> Build:
    """Write a Max or Min between Q/DQ pairs by quantising the distance to its bound, which saturates at 0."""
    graph, node = match.graph, match.node
    reason = "it does not lie between a DequantizeLinear and one QuantizeLinear"
    dequantize = known(graph.producers.get(node.input(0)), reason)
    quantize = known(graph.sole_reader(node.output), reason)
    require((dequantize.op, quantize.op) == ("DequantizeLinear", "QuantizeLinear"), reason)
    require(quantize.input(0) == node.output and node.output not in graph.output_set, reason)
    require(len(node.inputs) == 2 and known(match.shape()) == match.out_shape(), "it broadcasts its first operand")
    bounds = np.unique(known(match.value(1), "its bound is computed while the model runs"))
    require(bounds.size == 1 and np.isfinite(bounds[0]), "its bound is not one finite number")
    _require_round_trip(match, quantize, dequantize)
    scale = known(match.at(quantize).scalar(1))
    steps = float(bounds[0]) / scale
    require(abs(steps - round(steps)) < _SAFELY_ROUNDED, "its bound lies about halfway between two codes")
    bound = float(np.float32(round(steps)) * np.float32(scale))
    lowest, highest = quantizer_range(match.at(quantize))
    require(known(lowest) <= bound <= known(highest), "its bound lies outside the quantised range")
    sign = 1.0 if node.op == "Max" else -1.0

    def build(b: Builder) -> None:
        # All values are whole steps, so the QuantizeLinear behind rounds any error away. Of a quantiser's bounds,
        # TIDL's symmetric scales apply only a minimum of 0, so a shifted zero point would not do.
        unsigned = (quantize.inputs[1], b.constant(0, "uint8"))
        distance = b.op("Add", b.scale(node.inputs[0], sign), -sign * bound)
        clamped = b.op("DequantizeLinear", b.op("QuantizeLinear", distance, *unsigned), *unsigned)
        b.edit.is_proven = True
        b.replace(b.op("Add", b.scale(clamped, sign), bound))

    return build


@rewrite("share-quantizer", ops=["QuantizeLinear", "DequantizeLinear"], priority=10)
def share_quantizer(match: Match) -> Build:
    """Use one QuantizeLinear or DequantizeLinear in place of several equal ones on the same tensor."""
    twin = known(earlier_twin(match.graph, match.node), "no other such node reads its input")
    is_equal = _same_parameters(match, twin, match.node) and twin.attrs == match.node.attrs
    require(is_equal, "the other node on this tensor has another scale or zero point")
    require(match.node.output not in match.graph.output_set, "its output is an output of the graph")

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        b.replace(twin.output)

    return build


@rewrite("spread-dequantizer", ops=["DequantizeLinear"], priority=10)
def spread_dequantizer(match: Match) -> Build:
    """Give the further readers of a DequantizeLinear their own Q/DQ pairs, with the same scale."""
    graph, node = match.graph, match.node
    quantize = known(graph.producers.get(node.input(0)))
    is_weight = quantize.op == "QuantizeLinear" and quantize.input(0) in graph.constants
    readers = graph.readers(node.output)
    require(not any(node.output in reader.captures for reader in readers), "a nested graph reads it")
    require(quantize.op == "QuantizeLinear" or node.output not in graph.output_set, "it is an output of the graph")
    require(quantize.op != "Clip", "the Clip before it must go first")
    if not is_weight:
        _require_round_trip(match, node, node)
        require(node.input(2) or match.dtype() == "uint8", "it has no zero point")

    def copy_of(b: Builder, x: str) -> str:
        if is_weight:
            codes = b.op("QuantizeLinear", *quantize.inputs, **quantize.attrs)
        else:
            codes = b.op("QuantizeLinear", b.barrier(x), *node.inputs[1:])
        return b.op("DequantizeLinear", codes, *node.inputs[1:], **node.attrs)

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        uses = _uses(graph, node.output)
        inputs = {reader: list(reader.inputs) for reader in readers}
        current = node.output
        # Only a DequantizeLinear straight behind a QuantizeLinear can serve one use and feed the next pair too.
        if quantize.op != "QuantizeLinear":
            current = copy_of(b, current)
        for served, use in enumerate(uses):
            if use is not None:
                reader, index = use
                inputs[reader][index] = current
            if len(uses) - served > REJOINED_COPIES or (is_weight and served + 1 < len(uses)):
                current = copy_of(b, current)
        for reader, names in inputs.items():
            if tuple(names) != reader.inputs:
                b.update(reader, names)

    return build


def _uses(graph: Graph, tensor: str) -> list[tuple[Node, int] | None]:
    """Each reader with the input's index. None stands for an output of the graph, and comes first."""
    uses: list[tuple[Node, int] | None] = [None] if tensor in graph.output_set else []
    for reader in graph.readers(tensor):
        uses += [(reader, index) for index, name in enumerate(reader.inputs) if name == tensor]
    return uses


def _require_round_trip(site: Site, quantize: Node, dequantize: Node) -> None:
    scale = known(site.at(dequantize).scalar(1), "its scale is not one stored number")
    require(site.at(dequantize).dtype(1) == "float32", "its scale is not float32")
    require(site.at(dequantize).dtype(0) in ("int8", "uint8"), "it is not quantised to 8 bits")
    require(_SMALLEST_SCALE <= scale <= _LARGEST_SCALE, f"its scale is {scale:g}")
    require(_same_parameters(site, quantize, dequantize), "its scales or zero points differ, or are not stored")


def _same_parameters(site: Site, one: Node, other: Node) -> bool:
    """Whether both have the same stored scale and zero point."""
    for index in (1, 2):
        if not one.input(index) and not other.input(index):
            continue
        left, right = site.at(one).value(index), site.at(other).value(index)
        if left is None or right is None or left.dtype != right.dtype or not np.array_equal(left, right):
            return False
    return True
