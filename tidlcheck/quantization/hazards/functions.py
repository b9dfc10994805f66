"""Layers without weights whose fixed-point kernel computes something else: norms, tables, pools and scatters."""

import math

from tidlcheck.analysis.roles import AVERAGES, MOVES, PRODUCTS
from tidlcheck.findings import Edge, Effect
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.importer import faults
from tidlcheck.quantization.hazards.survey import Survey, node_of
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.precision import input_bits, skipped_tables, unrunnable_pools

WRONG_GAIN = 0.08
"""An error that leaves 22 dB, before any rounding."""
POOR_GAIN = 0.025
NOTICEABLE_CAP = 0.9
_SOFTMAX_STEPS_PER_VALUE = 254
_POOL_UNIT = 4096
_TOO_FEW_STEPS = 4
_HARMLESS_DIVISOR = 2.0
"""Up to it, an 8-bit reciprocal keeps 32 steps."""
_SMALL_FLOOR_RANGE = 4.0
_SUMS = AVERAGES | PRODUCTS | {"ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceMax"}
_KEEP_THE_SPREAD = MOVES | {"Add", "Max", "Mul", "Div", "Sqrt", "Pow", "Clip", "Relu", "LeakyRelu"}
_LONGEST_CHAIN = 12
_BEYOND_ACTIVATIONS = 64
_MANY_TERMS = 8


def check_norms(survey: Survey) -> None:
    for layer in survey.layers(Kind.NORMALIZATION):
        source = survey.source(layer)
        if survey.signed[source]:
            continue
        origin = survey.scale_source(source)
        behind = f"{origin.nodes[-1].op} '{origin.nodes[-1].label}'" if origin.nodes else f"'{origin.output}'"
        node = node_of(layer, "LayerNormalization", "InstanceNormalization", "ReduceMean")
        message = f"its input is unsigned, behind {behind}, so its output is too, and the negative half is lost"
        # Under scale type 4 a zero point saves it, if all its consumers can take one.
        effect: Effect = "warning" if survey.scheme.asymmetric else "wrong"
        survey.report(faults.UNSIGNED_NORM, node, message, effect=effect, edge=Edge(node.input(0), node.output))


def check_tables(survey: Survey) -> None:
    for layer in survey.layers(Kind.TABLE):
        assert layer.function is not None
        name = layer.function.name
        if name == "Reciprocal":
            node = node_of(layer, "Div")
            _check_reciprocal(survey, layer, node)
            _check_pole(survey, layer, node, node.input(1))
        elif name == "Log" or (name == "Pow" and layer.function.alpha < 0):
            node = node_of(layer, name)
            _check_pole(survey, layer, node, node.input(0))
        elif name == "Tan":
            _check_tangent(survey, node_of(layer, name))
        elif name == "Floor" and survey.bits(layer) == 16:
            _check_floor(survey, node_of(layer, name))


def _check_reciprocal(survey: Survey, layer: Layer, node: Node) -> None:
    """The reciprocal of d keeps the scale of d, and so has limit / d² steps."""
    if survey.scheme.asymmetric:
        return
    divisor, bits = survey.bounds(node.input(1)), survey.bits(layer)
    least = max(divisor.low, -divisor.high, 0.0)
    if least * least * _TOO_FEW_STEPS > 2**bits:
        message = f"the divisor is {least:.3g} or more, and at {bits} bits its reciprocal rounds to 0 or nearly"
        survey.report(faults.COARSE_RECIPROCAL, node, message)
    elif bits == 8 and divisor.magnitude > _HARMLESS_DIVISOR:
        message = "at 8 bits, the reciprocal of a divisor that reaches d has only 127 / d² steps"
        survey.report(faults.COARSE_RECIPROCAL, node, message, effect="warning")


def _check_pole(survey: Survey, layer: Layer, node: Node, operand: str) -> None:
    values, steps = survey.bounds(operand), survey.limit(survey.source(layer))
    least = max(values.low, -values.high, 0.0)
    if least * steps >= values.magnitude:
        return
    bits = survey.bits(layer)
    chain = _chain_to(survey.graph, operand)
    origin = chain[-1] if chain else None
    if origin is not None and origin.op in _SUMS and _is_a_length(survey, origin):
        return
    if least * steps >= _BEYOND_ACTIVATIONS and (origin is None or origin.op != "Exp"):
        return
    if origin is not None and _reaches_zero(survey.graph, origin) and least * steps < 1:
        message = f"the small values of {origin.op} '{origin.label}' round to 0, where its result is infinite"
        survey.report(faults.INFINITE_RESULT, node, message)
        # With that node alone on the CPU, it would still be given the zeros.
        offloaded = {member for other in survey.subgraph.layers for member in other.nodes}
        for member in chain:
            if member in offloaded and member.op not in ("Relu", "Abs"):
                survey.report(
                    faults.INFINITE_RESULT, member, f"it rounds small values to 0 for {node.op} '{node.label}'"
                )
    elif bits == 8 or not least:
        message = f"an input that rounds to 0 at {bits} bits gives the lowest value of the type"
        survey.report(faults.INFINITE_RESULT, node, message, effect="warning")


def _chain_to(graph: Graph, tensor: str) -> list[Node]:
    """The offsets, factors and roots that make a tensor, last first, and the node that decides how near 0 it comes."""
    chain: list[Node] = []
    while tensor in graph.producers and len(chain) < _LONGEST_CHAIN:
        node = graph.producers[tensor]
        chain.append(node)
        variables = [name for name in node.reads if name not in graph.constants]
        if node.op not in _KEEP_THE_SPREAD or _reaches_zero(graph, node) or len(variables) != 1:
            break
        tensor = variables[0]
    return chain


def _reaches_zero(graph: Graph, node: Node) -> bool:
    """Whether it folds or cuts the output of a trained layer at 0, so that many values lie there."""
    is_square = node.op == "Mul" and node.input(0) == node.input(1)
    is_square = is_square or (node.op == "Pow" and Site(graph, node, {}).scalar(1) == 2)
    if not is_square and node.op not in ("Relu", "Abs"):
        return False
    producer = graph.producers.get(node.input(0))
    return producer is None or producer.op in PRODUCTS or producer.op == "BatchNormalization"


def _is_a_length(survey: Survey, total: Node) -> bool:
    """A sum of many terms of one sign varies little, and so stays away from 0."""
    site = Site(survey.graph, total, survey.inferred.types)
    shape = site.shape() or (1,)
    if total.op == "MatMul":
        if shape[-1] < _MANY_TERMS:
            return False
    elif total.op not in PRODUCTS and math.prod(shape) < _MANY_TERMS * math.prod(site.out_shape() or ()):
        return False
    operands = total.inputs[:2] if total.op in PRODUCTS else total.inputs[:1]
    return total.op.startswith("ReduceL") or all(survey.bounds(name).low >= 0 for name in operands)


def _check_tangent(survey: Survey, node: Node) -> None:
    if survey.bounds(node.input(0)).magnitude >= math.pi / 2:
        message = "an input near a pole sets the range of the result, and leaves nothing of the other values"
        survey.report(faults.INFINITE_RESULT, node, message, effect="warning")


def _check_floor(survey: Survey, node: Node) -> None:
    magnitude = survey.bounds(node.input(0)).magnitude
    if magnitude <= _SMALL_FLOOR_RANGE:
        message = f"its input stays within {magnitude:g}, where the 16-bit approximation of Floor breaks down"
        survey.report(faults.STRAIGHTENED_FLOOR, node, message)
    else:
        message = "at 16 bits Floor is approximated, and that breaks down if its input stays within a few units"
        survey.report(faults.STRAIGHTENED_FLOOR, node, message, effect="warning")


def global_pool_gain(count: int) -> float:
    """What TIDL gives for the average of so many ones."""
    return math.floor(_POOL_UNIT / count + 0.5) * count / _POOL_UNIT if count else 1.0


def check_global_pools(survey: Survey) -> None:
    for layer in survey.layers(Kind.GLOBAL_POOL):
        gain = global_pool_gain(layer.pooled)
        error = abs(gain - 1)
        if error < POOR_GAIN:
            continue
        message = f"TIDL divides by {layer.pooled:,} with a rounded factor, and gives {gain:.0%} of each average"
        effect: Effect = "wrong" if error >= WRONG_GAIN else "warning"
        survey.report(faults.POOL_GAIN, node_of(layer, "GlobalAveragePool"), message, effect=effect)


def check_scatters(survey: Survey) -> None:
    for layer in survey.layers(Kind.SCATTER):
        data, updates = survey.subgraph.sources(layer)[:2]
        if survey.signed[updates] == survey.signed[data]:
            continue
        if survey.signed[data]:
            message = "its updates are unsigned, so TIDL reads the negative values of its data as large positive ones"
            survey.report(faults.SCATTER_SCALES, layer.nodes[0], message)
        elif survey.scale_source(data).kind is not Kind.CONSTANT:
            # A constant uses only the lower half of an unsigned type, which reads the same as a signed one.
            message = "its updates are signed, so its unsigned data wraps round where it is larger than they are"
            survey.report(faults.SCATTER_SCALES, layer.nodes[0], message, effect="warning")


def check_widths(survey: Survey) -> None:
    if not survey.scheme.outputs_16bit and not survey.scheme.params_16bit:
        return
    for layer in skipped_tables(survey.subgraph, survey.widths):
        bits = survey.bits(layer)
        message = f"the 16-bit lists make it read {24 - bits} bits and write {bits}, so TIDL skips the activation"
        survey.report(faults.SKIPPED_TABLE, layer.nodes[0], message)
    for layer in survey.layers(Kind.AVERAGE_POOL):
        read, written = input_bits(survey.widths, layer, survey.source(layer)), survey.bits(layer)
        if read != written:
            message = f"the 16-bit lists make it read {read} bits and write {written}, and TIDL's network does not run"
            survey.report(faults.POOL_WIDTHS, node_of(layer, "AveragePool"), message)
    for layer in unrunnable_pools(survey.widths):
        # Of the networks of this form that were tried, some ran.
        message = "the 16-bit lists make it read 8 bits through a conversion, which TIDL can lose"
        survey.report(faults.POOL_WIDTHS, node_of(layer, "MaxPool"), message, effect="unknown")


def check_softmaxes(survey: Survey) -> None:
    if survey.scheme.asymmetric:
        return
    for layer in survey.layers(Kind.SOFTMAX):
        length = layer.shape[layer.axes[0]]
        if survey.bits(layer) == 8 or softmax_cap(length) >= NOTICEABLE_CAP or _gives_floats(survey, layer):
            continue
        message = f"at 16 bits, no probability over its {length:,} values can exceed {softmax_cap(length):.2g}"
        survey.report(faults.CAPPED_SOFTMAX, node_of(layer, "Softmax"), message)


def softmax_cap(length: int) -> float:
    """The largest value that the output of a 16-bit Softmax over so many values holds."""
    return 2**16 / (_SOFTMAX_STEPS_PER_VALUE * max(length, 1))


def _gives_floats(survey: Survey, softmax: Layer) -> bool:
    """A Softmax over one row does, where it ends the network."""
    is_row = softmax.axes == (len(softmax.shape) - 1,) and math.prod(softmax.shape[-5:-1]) == 1
    return is_row and not survey.subgraph.consumers[softmax]
