"""Forms that compute the same in float as a node that TIDL gets wrong in fixed point."""

import math

import numpy as np

from tidlcheck.analysis.magnitudes import largest_magnitude
from tidlcheck.analysis.ranges import Range, Risk, value_ranges
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import doubt_at_infinity, doubt_near_zero
from tidlcheck.fixes.onnx.layout import Layout, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, exact_unless, known, require
from tidlcheck.graph.views import clip_bounds
from tidlcheck.quantization.hazards.clips import BEYOND_ANY_DATA
from tidlcheck.quantization.hazards.functions import POOR_GAIN, global_pool_gain
from tidlcheck.quantization.numbers import FLOAT_MAX

_COMPUTED_BOUNDS = "its bounds are computed while the model runs"
_LARGEST_SHIFT = 16.0
"""Adding this and taking it off again moves a value by up to 1e-6."""
_SMALL_MASK = -12.0
"""It leaves a weight of 6e-6, and is below the threshold of TIDL's weight clipping."""
_LEAST_GUARD = 1e-12


@rewrite("signed-norm-input", ops=["LayerNormalization", "InstanceNormalization", "ReduceMean"], priority=10)
def signed_norm_input(match: Match) -> Build:
    """Give a normalisation's unsigned input a sign, with LeakyRelu(alpha=1)."""
    require_float(match)
    node, x = match.node, match.node.inputs[0]
    # A written-out layer norm reads its input twice: for the mean, and to take that off.
    centring = [consumer for consumer in match.graph.readers(node.output) if consumer.inputs == (x, node.output)]
    consumers = [node, *centring] if node.op == "ReduceMean" else [node]

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        signed = b.barrier(x)
        for consumer in consumers:
            b.update(consumer, [signed, *consumer.inputs[1:]])

    return build


def _bounded(b: Builder, op: str, x: str, bound: float) -> str:
    """Max and Min broadcast only from opset 8 on."""
    return b.op(op, x, bound if b.opset >= 8 else np.full(b.shape(x), bound))


@rewrite("drop-wide-bound", ops=["Clip"], priority=5)
def drop_wide_bound(match: Match) -> Build:
    """Drop the bounds of a Clip that no value reaches, and write what is left as Relu, Max or Min."""
    require_float(match)
    low, high = (known(bound, _COMPUTED_BOUNDS) for bound in clip_bounds(match))
    x = match.node.inputs[0]
    values = value_ranges(match.graph)[x]
    if (size := largest_magnitude(match, x)) < min(-low, high):
        values = Range(-size, size, Risk.NEVER)
    keeps_low = low >= -BEYOND_ANY_DATA and values.low < low
    keeps_high = high <= BEYOND_ANY_DATA and values.high > high
    require(not (keeps_low and keeps_high), "its values may reach both bounds")

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        if keeps_low:
            b.replace(_bounded(b, "Max", x, low) if low else b.op("Relu", x))
        elif keeps_high:
            b.replace(_bounded(b, "Min", x, high))
        else:
            b.replace(b.barrier(x))

    reached = [bound for bound, is_kept in ((low, keeps_low), (high, keeps_high)) if not is_kept]
    reached = [bound for bound in reached if values.low < bound < values.high]
    if any(abs(bound) < FLOAT_MAX for bound in reached):
        return exact_unless(f"values beyond {min(reached, key=abs):g} would pass", build)
    # ONNX's Clip makes an infinity finite even where its bound is left out.
    return exact_unless(doubt_at_infinity(match, x) if FLOAT_MAX in map(abs, reached) else None, build)


@rewrite("clip-from-zero", ops=["Clip"], priority=6)
def clip_from_zero(match: Match) -> Build:
    """Write a Clip that TIDL does not apply as one from 0, with a shift on both sides or a Max behind it."""
    require_float(match)
    low, high = (known(bound, _COMPUTED_BOUNDS) for bound in clip_bounds(match))
    require(low < high, "its range is empty")
    x = match.node.inputs[0]
    # The shift back is a bias, which must not be larger than the range that it is added to.
    shifts = low < 0 < high and -low <= _LARGEST_SHIFT and not doubt_near_zero(match)

    def build(b: Builder) -> None:
        if shifts:
            b.replace(b.op("Add", b.clip(b.op("Add", x, -low), 0.0, high - low), low))
        elif low > 0:
            b.replace(_bounded(b, "Max", b.clip(x, 0.0, high), low))
        elif -low > high:
            b.replace(_bounded(b, "Min", b.clip(x, low, -low), high))
        else:
            b.replace(_bounded(b, "Max", b.clip(x, -high, high), low))

    return build


def _pooling_steps(count: int) -> list[int] | None:
    """Factors of `count` whose gains leave the least error together; None if that is still too large."""
    choices = [[size, count // size] for size in range(2, math.isqrt(count) + 1) if count % size == 0]

    def error(steps: list[int]) -> float:
        gains = [global_pool_gain(size) for size in steps]
        return max(abs(gain - 1) for gain in (*gains, math.prod(gains)))

    # The longer step goes first, which leaves the least data for the second.
    best = min(choices, key=error, default=None)
    return best[::-1] if best is not None and error(best) < POOR_GAIN else None


@rewrite("pool-in-steps", ops=["GlobalAveragePool"], priority=10)
def pool_in_steps(match: Match) -> Build:
    """Take a global average in two steps, over sizes that TIDL divides by accurately."""
    require_float(match)
    shape, result = shapes(match)
    planes, count = math.prod(shape[:2]), math.prod(shape[2:])
    steps = _pooling_steps(count)

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        x = match.node.inputs[0]
        if steps is None:
            x = b.op("MatMul", layout.view(x, (1, planes, count)), np.full((count, 1), 1 / count))
        else:
            first, second = steps
            x = b.op("GlobalAveragePool", layout.view(x, (1, planes * second, 1, first)))
            x = b.op("GlobalAveragePool", layout.view(x, (1, planes, 1, second)))
        b.replace(layout.view(x, result))

    return build


def _meets_zero(match: Match, divisor: str) -> bool:
    """Whether a divisor of 0 is to be expected: it is a whole number, or a Where stands by to drop the quotient."""
    values = value_ranges(match.graph)[divisor]
    if values.low > 0 or values.high < 0:
        return False
    producer = match.graph.producers.get(divisor)
    is_whole = producer is not None and producer.op in ("Floor", "Ceil", "Round")
    return is_whole or any(consumer.op == "Where" for consumer in match.graph.readers(match.node.output))


@rewrite("multiply-by-inverse", ops=["Div"], priority=10)
def multiply_by_inverse(match: Match) -> Build:
    """Write a division by a variable as a product with Pow(divisor, -1), which gets a scale of its own."""
    require_float(match)
    dividend, divisor = match.node.inputs
    require(not _meets_zero(match, divisor), "its divisor can be exactly 0, whose inverse would ruin calibration")
    return lambda b: b.replace(b.op("Mul", dividend, b.op("Pow", divisor, -1.0)))


@rewrite("bias-as-tensor", ops=["Add", "Sub"], priority=10)
def bias_as_tensor(match: Match) -> Build:
    """Add a large constant as a tensor with a value for each column, which TIDL does not take for a bias."""
    require_float(match)
    index = 1 if match.constant(1) else 0
    constant = known(match.constant(index), "it has no constant operand")
    require(index or match.node.op == "Add", "it subtracts from a constant")
    result = known(match.out_shape())
    require(result and result[-1] > 1, "its rows have one value")
    require(constant.shape[-1:] in ((), (1,)), "its constant has a value for each column already")

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        values = constant.value() if match.node.op == "Add" else -constant.value()
        row = np.broadcast_to(values, (*constant.shape[:-1], result[-1]))
        b.replace(b.op("Add", match.node.inputs[1 - index], row))

    return build


@rewrite("small-mask", ops=["Add"], safety="unsafe", priority=200)
def small_mask(match: Match) -> Build:
    """Raise the large negative values of a mask before Softmax to -12."""
    require_float(match)
    index = 1 if match.constant(1) else 0
    mask = known(match.constant(index), "its mask is computed while the model runs")

    def build(b: Builder) -> None:
        inputs = list(match.node.inputs)
        inputs[index] = b.constant(np.maximum(mask.value(), np.float32(_SMALL_MASK)))
        b.update(match.node, inputs)

    require(mask.value().min() < _SMALL_MASK, "its constant is not a large negative one")
    return build


@rewrite("larger-guard", ops=["Max"], safety="unsafe", priority=200)
def larger_guard(match: Match) -> Build:
    """Raise a guard against 0 that is below 1e-15 to 1e-12."""
    require_float(match)
    index = 1 if match.constant(1) else 0
    require(known(match.scalar(index), "its guard is not a scalar") > 0, "its guard is not positive")
    return lambda b: b.replace(b.op("Max", match.node.inputs[1 - index], _LEAST_GUARD))
