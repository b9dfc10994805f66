"""Where a rewrite's form loses so much in fixed point that its node is better left on the CPU.

These are the losses that no finding on the result shows. Each function gives the reason, or None.
benchmarks/rewrite_accuracy.py has the measurements.
"""

import math

from tidlcheck.fixes.rewrite import Match

_FEWEST_STATE_VALUES = 32
_FEWEST_RESULTS = 3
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


def loss_of_steps(match: Match) -> str | None:
    if match.node.op == "Round":
        return "the rounding errors of its 20 layers move values across the steps"
    if match.node.op == "Hardmax":
        return "values that round to the same integer would all count as the largest"
    return None


def loss_of_ranking(match: Match) -> str | None:
    """Behind a layer on the accelerator, its input is rounded wherever it runs."""
    if match.profile.target.bits == 8 and match.node.input(0) in match.graph.inputs:
        return "rounding the model's input would make ties, and change the indices"
    return None
