"""The words for why a layer loses accuracy, and for what cures that."""

from tidlcheck.findings.registry import codes
from tidlcheck.quantization.results import Cause, LayerResult, Reason

_WIDEN = "Name its output in --outputs-16bit."
_WIDEN_OR_EQUALIZE = "Name its output in --outputs-16bit, or equalize its channels with those of the next layer."
_ADVICE: dict[Cause, tuple[str, str]] = {
    Cause.UNSIGNED_NORM: (
        "its input is unsigned, so TIDL makes its output unsigned too, and the negative half is lost",
        "Put a LeakyRelu with alpha 1 before it, which makes the input signed.",
    ),
    Cause.UNAPPLIED_CLIP: (
        "TIDL applies a Clip only if it starts at 0 or is symmetric, so values pass these bounds",
        "Shift the values, clip from 0 and shift back; or use Max and Min.",
    ),
    Cause.WIDE_CLIP: (
        "TIDL takes a Clip's bounds for its range, and these lie far beyond the values",
        "Use Relu for clamp(min=0). Drop any other such Clip, or tighten its bounds.",
    ),
    Cause.CLIPPED_WEIGHTS: (
        "TIDL's weight clipping cuts off its largest weights",
        "Use --accuracy-level 9 --no-weight-clipping, or keep the weights' magnitudes at 15 or less.",
    ),
    Cause.LARGE_CONSTANT: (
        "a large constant, such as an attention mask, sets the scale of the sum, and the other input vanishes",
        "Use a smaller constant: -12 is enough for a mask before Softmax.",
    ),
    Cause.CUT_BIAS: (
        "its bias is too large for the accumulator, and is cut",
        "Avoid --accuracy-level 0, and add a large constant in a Conv. 16 bits do not help.",
    ),
    Cause.COARSE_BIAS: (
        "its biases share one scale, and are off by up to {facts.bias_error:.0f} steps of the output",
        _WIDEN,
    ),
    Cause.UNAPPLIED_CLIP_ON_SUM: (
        "the upper bound of a Clip behind an Add, Mul or Concat is not applied",
        "Avoid --accuracy-level 0.",
    ),
    Cause.COARSE_RECIPROCAL: (
        "TIDL divides by way of a reciprocal that keeps the divisor's scale, and so has few steps",
        "Multiply by Pow(divisor, -1) in place of the Div.",
    ),
    Cause.INFINITE_RESULT: (
        "small inputs round to 0, and the infinite result becomes the lowest value of the type",
        "Add at least one quantization step to its input, or use 16 bits.",
    ),
    Cause.TINY_CONSTANT: (
        "a constant below 1e-15 gets the scale 1, which puts a gain error of {facts.gain_error:.0%} on the other input",
        "Use a constant of 1e-12 or more.",
    ),
    Cause.UNEVEN_CONCAT: (
        "it joins tensors of very different size under one scale, so the small ones round to 0 or nearly",
        "Make them separate outputs, or run this node on the CPU (--deny-nodes).",
    ),
    Cause.POOL_GAIN: (
        "TIDL divides the sum by a rounded factor, which is off by {facts.gain_error:.0%} for this size",
        "Pool in steps. 16 bits do not help.",
    ),
    Cause.STRAIGHTENED_FLOOR: (
        "at 16 bits TIDL approximates Floor by straight pieces, which blur its steps",
        "Keep it at 8 bits, or run it on the CPU (--deny-nodes).",
    ),
    Cause.SCATTER_SCALES: (
        "its data and its updates have different scales or signs, which TIDL does not convert",
        "Run it on the CPU (--deny-nodes).",
    ),
    Cause.DOUBLED_BOUND: (
        "rounding in TIDL's choice of scale doubles the bound of its Clip, so that ReLU6 passes values up to 12",
        "It hangs on the exact weights and the input's scale: other calibration options or frames may undo it.",
    ),
    Cause.SKIPPED_TABLE: (
        "its input and its output have different widths, so TIDL skips the activation",
        "Name both it and its producer in --outputs-16bit, or neither.",
    ),
    Cause.UNEVEN_WEIGHTS: (
        "one scale serves all its filters, and the largest is {facts.weight_spread:.0f} times the median one",
        _WIDEN_OR_EQUALIZE,
    ),
    Cause.UNEVEN_CHANNELS: (
        "one scale serves all its channels, and the largest is {facts.channel_spread:.0f} times the median one",
        _WIDEN_OR_EQUALIZE,
    ),
    Cause.CLIPPED_RANGE: (
        "{saturated} of its values lie beyond the range that calibration found, {range.low:.3g} to {range.high:.3g}",
        "Calibrate on frames like the data, or use --accuracy-level 2, which takes the extremes over all frames.",
    ),
    Cause.COARSE_MULTIPLIER: (
        "its inputs differ so much in scale that the smaller one gets a gain error of {facts.gain_error:.0%}",
        _WIDEN,
    ),
    Cause.BIAS_GUARD: (
        "it gives up {facts.guard_bits} of its bits so that the next layer's bias fits",
        _WIDEN,
    ),
}
_ROUNDING = "rounding"


def reasons_for(layer: LayerResult) -> tuple[Reason, ...]:
    """At least one: without a particular cause, it is rounding."""
    if not layer.causes:
        return (_rounding(layer),)
    saturated = f"{100 * layer.facts.saturated_share:.2g}%" if layer.facts.saturated_share < 0.99 else "all"
    reasons = []
    for cause in layer.causes:
        template, remedy = _ADVICE[cause]
        message = template.format(facts=layer.facts, range=layer.range, saturated=saturated)
        code = codes().get(cause.value)
        reasons.append(Reason(cause.value, None if code is None else code.code, message, remedy))
    return tuple(reasons)


def _rounding(layer: LayerResult) -> Reason:
    message = f"it rounds to {layer.bits} bits"
    if layer.facts.weight_snr is not None:
        message += f", and its {layer.weight_bits}-bit weights have an SNR of {layer.facts.weight_snr:.0f} dB"
    if layer.facts.unused_bits >= 2:
        message += f"; {layer.facts.unused_bits:.0f} of its bits are unused on these frames"
    return Reason(_ROUNDING, None, message, _WIDEN if layer.bits == 8 else "Run it on the CPU (--deny-nodes).")
