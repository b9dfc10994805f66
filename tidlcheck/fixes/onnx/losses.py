"""Where a rewrite's form loses so much in fixed point that its node is better left on the CPU.

These are the losses that no finding on the result shows. Each function gives the reason, or None.
benchmarks/rewrite_accuracy.py has the measurements.
"""

import math

from tidlcheck.analysis.roles import MOVES
from tidlcheck.fixes.rewrite import Match
from tidlcheck.graph import Node
from tidlcheck.graph.site import Site
from tidlcheck.graph.views import softmax_axis
from tidlcheck.quantization.hazards.functions import NOTICEABLE_CAP, softmax_cap

_FEWEST_STATE_VALUES = 32
_FEWEST_RESULTS = 3
_LONGEST_8BIT_SOFTMAX = 160
"""Even probabilities then have 1.6 steps, and a Softmax of standard normal values keeps about 20 dB."""
_KEEP_ZEROS = frozenset({"Abs", "AveragePool", "Div", "LeakyRelu", "MaxPool", "Mul", "Neg", "Relu", "Sqrt", "Tanh"})
_AVERAGED_RANGE = "TIDL's range for {what} is the mean of each frame's extremes, which clips so few values badly"


def loss_of_recurrence(match: Match) -> str | None:
    """Each step has layers of its own, and so ranges of its own."""
    shape, weights = match.shape(0), match.shape(2)
    if shape is None or weights is None:
        return None
    directions, _, hidden = weights
    values = shape[1 - match.attr("layout", 0)] * directions * hidden
    if values < _FEWEST_STATE_VALUES:
        return _AVERAGED_RANGE.format(what=f"a state of {values} values")
    return None


def loss_of_reduction(match: Match) -> str | None:
    shape, result = match.shape(), match.out_shape()
    if shape is None or result is None or match.node.op in ("ReduceMax", "ReduceMin"):
        return None
    count = math.prod(result)
    if match.node.op == "ReduceProd" and math.prod(shape) > 2 * count:
        return "a few large products take up the range, and the others round to 0"
    if count < _FEWEST_RESULTS and math.prod(shape) > count:
        return _AVERAGED_RANGE.format(what="its result")
    return None


def loss_of_length(match: Match) -> str | None:
    """Of an LpNormalization, whose lengths are a layer's output."""
    shape = match.shape()
    if shape and math.prod(shape) < _FEWEST_RESULTS * shape[match.attr("axis", -1)]:
        return _AVERAGED_RANGE.format(what="its length")
    return None


def loss_of_softmax(match: Match) -> str | None:
    length = _softmax_length(match)
    if match.profile.target.bits == 8 and length > _LONGEST_8BIT_SOFTMAX:
        return f"probabilities come in steps of 1/256, which is too coarse for {length:,} of them"
    if softmax_cap(length) < NOTICEABLE_CAP:
        return f"no probability over {length:,} values can exceed {softmax_cap(length):.2g}"
    return None


def _softmax_length(softmax: Site) -> int:
    """How many values share the sum of 1. It is 1 where the shape is not known."""
    shape = softmax.shape()
    if not shape:
        return 1
    axis = softmax_axis(softmax) % len(shape)
    return shape[axis] if softmax.graph.opset >= 13 else math.prod(shape[axis:])


def loss_of_activation(match: Match) -> str | None:
    """A tensor that calibration sees as zeros gets no usable scale, and the layers behind it lose their constants."""
    softmax = _long_softmax_ahead(match) if match.profile.target.bits == 8 else None
    if softmax is not None:
        return f"the small values of Softmax '{softmax.label}' can all round to 0, which leaves its layers no scale"
    return loss_of_steps(match)


def _long_softmax_ahead(match: Match) -> Node | None:
    """A Softmax too long for 8 bits, if the node's input is 0 wherever that one's output is."""
    graph, tensor = match.graph, match.node.input(0)
    while producer := graph.producers.get(tensor):
        if producer.op == "Softmax":
            return producer if _softmax_length(match.at(producer)) > _LONGEST_8BIT_SOFTMAX else None
        is_doubling = producer.op == "Add" and producer.input(0) == producer.input(1)
        if not is_doubling and producer.op not in MOVES and producer.op not in _KEEP_ZEROS:
            return None
        tensor = producer.input(0)
    return None


def loss_of_steps(match: Match) -> str | None:
    if match.node.op in ("Ceil", "Sign"):
        producer = match.graph.producers.get(match.node.input(0))
        if producer is not None and producer.op == "Softmax":
            return f"the small values of Softmax '{producer.label}' would round to 0, which is another step"
        if _rounds_an_input(match):
            return "rounding the model's input would move values across the steps"
    if match.node.op == "Round":
        return "the rounding errors of its 20 layers move values across the steps"
    if match.node.op == "Hardmax":
        return "values that round to the same integer would all count as the largest"
    return None


def loss_of_ranking(match: Match) -> str | None:
    if _rounds_an_input(match):
        return "rounding the model's input would make ties, and change the indices"
    return None


def _rounds_an_input(match: Match) -> bool:
    """Whether 8 bits would round what so far reaches the node in float, from a model's input.

    Behind a layer that computes on the accelerator, its input is rounded wherever it runs.
    """
    graph, tensor = match.graph, match.node.input(0)
    supported = match.profile.release.operators(graph.format)
    while producer := graph.producers.get(tensor):
        if producer.op in supported and producer.op not in MOVES:
            return False
        tensor = producer.input(0)
    return match.profile.target.bits == 8 and tensor in graph.inputs
