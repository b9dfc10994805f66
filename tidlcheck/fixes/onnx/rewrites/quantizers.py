"""Q/DQ graphs, in forms that TIDL's pre-quantised mode can merge."""

import math
from collections.abc import Sequence

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Array, Graph, Node, Site
from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer.layers.passes.quantizers import REJOINED_COPIES, earlier_twin, quantizer_range

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e30
"""Between these, quantising a dequantised value gives back the same code."""
_SAFELY_ROUNDED = 0.49
"""A value that is nearer than so many steps to a code is rounded to it by any runtime."""
_ROUNDING_MARGIN = 1.01
"""On the largest sum that a filter can reach, for its rounding in float32."""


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


@rewrite("uint8-quantizer", ops=["QuantizeLinear"], priority=10)
def uint8_quantizer(match: Match) -> Build:
    """Quantise to uint8 in place of int8, with the zero point moved so that the values stay the same."""
    node = match.node
    require(match.dtype(2) == "int8" and not node.attrs.get("output_dtype"), "its zero point does not make it int8")
    dequantizers = _dequantizers_of(match, node)
    zero_point = int(known(match.scalar(2))) + 128

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        zero = b.constant(zero_point, "uint8")
        codes = b.op("QuantizeLinear", node.input(0), node.input(1), zero)
        for dequantize in dequantizers:
            b.replace(b.op("DequantizeLinear", codes, dequantize.input(1), zero), node=dequantize)
        b.edit.removed.append(node)

    return build


@rewrite("saturated-channels", ops=["Conv"], priority=10)
def saturated_channels(match: Match) -> Build:
    """Give the channels that always saturate their quantiser weights of 0, and the quantiser's bound for a bias."""
    graph, node = match.graph, match.node
    reason = "it does not lead to one QuantizeLinear alone"
    consumer = quantize = known(graph.sole_reader(node.output), reason)
    if consumer.op == "Relu":
        quantize = known(graph.sole_reader(consumer.output), reason)
    require(quantize.op == "QuantizeLinear", reason)
    require(graph.output_set.isdisjoint((node.output, quantize.input(0))), reason)
    require(match.dtype() == "float32", "it is not float32")
    require(match.at(quantize).dtype(2) in ("int8", "uint8"), "its output is not quantised to 8 bits")
    dequantizers = _dequantizers_of(match, quantize)
    low, high = (known(bound) for bound in quantizer_range(match.at(quantize)))
    weights, bias = _stored_floats(match, 1), _stored_floats(match, 2)
    source = match.at(known(graph.producers.get(node.input(0)), "its input is not quantised"))
    is_quantized = source.node.op == "DequantizeLinear" and source.dtype(2) in ("int8", "uint8")
    require(is_quantized, "its input is not quantised to 8 bits")
    largest_input = max(abs(known(bound)) for bound in quantizer_range(source))
    reach = np.abs(weights).reshape(len(weights), -1).sum(axis=1, dtype=np.float64) * largest_input * _ROUNDING_MARGIN
    is_below, is_above = bias + reach < low, bias - reach > high
    is_saturated = is_below | is_above
    require(is_saturated[np.abs(bias).argmax()], "the channel with the largest bias does not always saturate")
    weights[is_saturated] = 0
    bias[is_below] = low
    bias[is_above] = high

    def build(b: Builder) -> None:
        # The tensors ahead of the quantiser change, so the edit reaches to the dequantised values, which do not.
        x = b.op("Conv", node.input(0), b.constant(weights, "float32"), b.constant(bias, "float32"), **node.attrs)
        b.edit.removed.append(node)
        if consumer is not quantize:
            x = b.op("Relu", x)
            b.edit.removed.append(consumer)
        b.edit.is_proven = True
        codes = b.op("QuantizeLinear", x, *quantize.inputs[1:])
        b.edit.removed.append(quantize)
        for dequantize in dequantizers:
            b.replace(b.op("DequantizeLinear", codes, *dequantize.inputs[1:]), node=dequantize)

    return build


def _dequantizers_of(site: Site, quantize: Node) -> Sequence[Node]:
    """The consumers of a QuantizeLinear, all of which must undo it."""
    require(quantize.output not in site.graph.output_set, "its codes are an output of the graph")
    consumers = site.graph.readers(quantize.output)
    for consumer in consumers:
        is_dequantizer = consumer.op == "DequantizeLinear" and consumer.input(0) == quantize.output
        require(is_dequantizer, "something other than a DequantizeLinear reads its codes")
        _require_round_trip(site, quantize, consumer)
    return consumers


def _stored_floats(site: Site, index: int) -> Array:
    """A copy of a constant input, or of what a DequantizeLinear makes of one."""
    reason = "its weights or biases are not stored"
    producer = site.graph.producers.get(site.node.input(index))
    if producer is None or producer.op != "DequantizeLinear":
        return np.array(known(site.value(index), reason), np.float32)
    dequantize = site.at(producer)
    codes, scale = known(dequantize.value(0), reason), known(dequantize.value(1), reason)
    zero_point = known(dequantize.value(2), reason) if producer.input(2) else np.zeros(1, np.int64)
    is_by_filter = scale.ndim == 1 and producer.attrs.get("axis", 1) in (0, -codes.ndim)
    require(scale.size == 1 or is_by_filter, "its weights are not quantised by filter")
    by_filter = (-1,) + (1,) * (codes.ndim - 1)
    steps = codes.astype(np.int64) - zero_point.reshape(by_filter)
    return np.asarray(steps.astype(np.float32) * scale.reshape(by_filter), np.float32)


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
