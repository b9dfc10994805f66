"""Values that are dead, scaled or clipped."""

import numpy as np

from tidlcheck.compare.statistics import fit_line
from tidlcheck.graph import Array
from tidlcheck.verification.diagnoses.explanation import Explanation
from tidlcheck.verification.reshaping import is_fixed_point
from tidlcheck.verification.tensor_pair import Pair, is_cured

_MIN_VALUES = 4
"""Any two points lie on a line, and three may do so by chance."""
_HUGE = 1e9


def dead(pair: Pair) -> Explanation | None:
    expected, actual = pair.expected, pair.actual
    remedy = "Look for a division by 0, an overflow of float16, or a buffer read as another type."
    for side, values, other in (("candidate", actual, expected), ("reference", expected, actual)):
        bad = ~np.isfinite(values)
        count = np.count_nonzero(bad & np.isfinite(other) if values.shape == other.shape and not bad.all() else bad)
        if count:
            claim = f"is NaN or infinite in {count} of the {side}'s {values.size} values"
            return Explanation("nan-output", claim, remedy, kind="dead")
    if actual.size < 2 or not expected.size:
        return None
    for side, values, other in (("candidate", actual, expected), ("reference", expected, actual)):
        if values.size < 2 or values.min() != values.max() or (side == "reference" and other.min() == other.max()):
            continue
        value, span = float(values.flat[0]), f"the other side's values run from {other.min():.4g} to {other.max():.4g}"
        if value in (-1, -999, -9999) or abs(value) >= _HUGE:
            claim = f"holds nothing but {value:g} in the {side}, the filler for 'no result'; {span}"
            remedy = "No detection passed the score threshold, or NMS failed on that back end."
            return Explanation("sentinel-output", claim, remedy, kind="dead")
        if other.min() != other.max():
            remedy = "Check that the run finished without an error, and that this buffer was written."
            claim = f"is {value:g} throughout in the {side}; {span}"
            return Explanation("constant-output", claim, remedy, kind="dead")
    return None


def rescaled(pair: Pair, actual: Array) -> Explanation | None:
    """`actual` has the reference's shape."""
    expected = pair.expected
    if pair.is_indices:
        step = float(np.median(np.subtract(actual, expected, dtype=np.float64)))
        if expected.size >= _MIN_VALUES and step and (left := pair.cured_by(actual - step)):
            remedy = f"Subtract {step:g}. One side may count a background class, or count from 1."
            return Explanation("output-scale", f"holds indices that are all off by {step:g}", remedy, left)
        return None
    if expected.size < _MIN_VALUES or len(np.unique(expected)) < 3 or not (line := fit_line(expected, actual)):
        return None
    gain, offset = line
    reference, candidate = expected.astype(np.float64), actual.astype(np.float64)
    lines = [
        (float((reference * candidate).sum() / (reference * reference).sum()), 0.0),
        (1.0, float(candidate.mean() - reference.mean())),
        line,
    ]
    cures = [(g, o, left) for g, o in lines if g and (left := pair.cured_by((candidate - o) / g))]
    if not cures:
        return None
    gain, offset, left = next((cure for cure in cures if cure[2].matches), cures[-1])
    if is_fixed_point(actual, expected):
        claim = f"holds {actual.dtype.name} values that were never turned back into real ones"
        remedy = f"Take (value - {round(offset)}) / {gain:.5g}: those are the output's zero point and scale, as fitted."
        return Explanation("output-scale", claim, remedy, left)
    terms = f" x {gain:.5g}" * (gain != 1) + f" {'+' if offset > 0 else '-'} {abs(offset):.5g}" * (offset != 0)
    remedy = "Look for a scale or zero point that is applied twice or not at all, or for pixels against shares of 1."
    return Explanation("output-scale", f"is the reference{terms}", remedy, left)


def saturated(pair: Pair) -> Explanation | None:
    expected, actual = pair.expected, pair.actual
    low, high = float(actual.min()), float(actual.max())
    slack = (high - low) / 255
    above, below = expected > high + slack, expected < low - slack
    clipped = above | below
    if pair.is_indices or not clipped.any() or np.count_nonzero(~clipped) < 2:
        return None
    # A value that is merely too small also lies beyond the largest; only a limit is met by several.
    if np.count_nonzero(clipped & ((actual == low) | (actual == high))) < 2:
        return None
    if not is_cured(pair.measure, left := pair.between(np.clip(expected, low, high), actual)):
        return None
    limits = " and ".join(f"{limit:.5g}" for limit, side in ((low, below), (high, above)) if side.any())
    claim = (
        f"is clipped at {limits}, in {np.mean(clipped):.1%} of its values; "
        f"the reference's run from {expected.min():.5g} to {expected.max():.5g}"
    )
    remedy = (
        "Calibrate on inputs like this one, with the same pre-processing; or keep this tensor in 16 bits "
        "(output_feature_16bit_names_list). In a float model, look for a Clip or ReLU that one side lacks."
    )
    return Explanation("saturation", claim, remedy, left)
