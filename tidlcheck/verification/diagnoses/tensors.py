"""The hypotheses that need nothing but the tensors, tried from the plainest on."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from tidlcheck.compare import closeness
from tidlcheck.graph import Array
from tidlcheck.verification.diagnoses.explanation import Explanation, remainder
from tidlcheck.verification.diagnoses.layout import rearrangements
from tidlcheck.verification.diagnoses.regions import at_the_border, in_some_columns, shifted
from tidlcheck.verification.diagnoses.values import dead, rescaled, saturated
from tidlcheck.verification.reshaping import reshaped
from tidlcheck.verification.results import MismatchCause
from tidlcheck.verification.tensor_pair import Pair, is_cured

_LISTED = 3


def explain(pair: Pair) -> list[Explanation]:
    """The first hypothesis that leaves no error, or else the one that leaves least. It may have two parts."""
    with np.errstate(all="ignore"):
        # The pads of a buffer may hold anything.
        dead_output = dead(pair)
        if (dead_output and pair.actual.size <= pair.expected.size) or not pair.expected.size:
            return [dead_output] if dead_output else []
        partial = []
        for parts in _hypotheses(pair):
            if (left := parts[-1].left) is not None and left.matches:
                return parts
            partial.append(parts)
    best = max(partial, key=lambda parts: closeness(parts[-1].left or pair.measure), default=None)
    return best or ([dead_output] if dead_output else [])


def _hypotheses(pair: Pair) -> Iterator[list[Explanation]]:
    is_aligned = pair.expected.shape == pair.actual.shape
    if is_aligned and pair.measure.channels and (found := in_some_columns(pair)):
        yield [found]
    if is_aligned and (found := rescaled(pair, pair.actual)):
        yield [found]
    for moved, values in rearrangements(pair):
        if left := pair.cured_by(values):
            yield [dataclasses.replace(moved, left=left)]
        if (found := rescaled(pair, values)) and not _is_mere_noise(pair, values, found):
            yield [moved, found]
    for test in (shifted, saturated, at_the_border, in_some_columns) if is_aligned else ():
        if found := test(pair):
            yield [found]


def _is_mere_noise(pair: Pair, values: Array, found: Explanation) -> bool:
    """Whether the rearrangement alone does about as well."""
    return found.left is None or not is_cured(pair.between(pair.expected, values), found.left)


def swaps(pairs: Sequence[Pair]) -> list[MismatchCause]:
    """Outputs that hold another output's values."""
    holds = {
        holder.name: other.name
        for holder in pairs
        for other in pairs
        if other is not holder and other.between(other.expected, reshaped(holder.actual, other.expected)).matches
    }
    if not holds:
        return []
    message = "; ".join(
        f"the candidate's {holder!r} holds the reference's {other!r}" for holder, other in holds.items()
    )
    remedy = "Fetch outputs by name, and not by position: converters and TIDL may list them in another order."
    return [MismatchCause("swapped-outputs", message, remedy, tuple(holds))]


def grouped(found: Sequence[tuple[str, Explanation]]) -> list[MismatchCause]:
    """One diagnosis for all the tensors that share a hypothesis; the message is the first one's."""
    groups: dict[str, list[tuple[str, Explanation]]] = {}
    for tensor, explanation in found:
        groups.setdefault(explanation.name, []).append((tensor, explanation))
    diagnoses = []
    for name, ((tensor, first), *others) in groups.items():
        listed = ", ".join(repr(other) for other, _ in others[:_LISTED]) + ", ..." * (len(others) > _LISTED)
        message = f"{tensor!r} {first.claim}{remainder(first.left)}" + f". Likewise {listed}" * bool(others)
        diagnoses.append(MismatchCause(name, message, first.help, (tensor, *(other for other, _ in others))))
    return diagnoses
