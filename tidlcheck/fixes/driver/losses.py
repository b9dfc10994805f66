"""Rewrites that would move a node from the CPU, where it is right, into a form that fixed point gets wrong."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping

from tidlcheck.findings import Finding
from tidlcheck.fixes.driver.attempt import Attempt
from tidlcheck.fixes.driver.options import tuned
from tidlcheck.fixes.driver.record import EVERYWHERE, AppliedFix, Key, Skip
from tidlcheck.graph import Node
from tidlcheck.graph.site import Site
from tidlcheck.importer import Prediction, faults

_LIKELY_RUINOUS = frozenset({faults.INFINITE_RESULT.name, faults.STRAIGHTENED_FLOOR.name, faults.CUT_BIAS.name})
"""Warnings that are reason enough not to bring their cause into a model."""
_RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
_MOST_SINGLE_ROLLBACKS = 6


def lossy_fixes(attempt: Attempt, prediction: Prediction, forced: Container[str]) -> dict[Key, Skip]:
    """The fixes to roll back. `forced` names the rewrites that the user wants whatever they lose."""
    origins = _origins(attempt)
    if not origins:
        return {}
    rollbacks: dict[Key, Skip] = {}
    for part in prediction.parts or [prediction]:
        _, hazards = tuned(part)
        for hazard in hazards:
            fix = origins.get(hazard.node or "")
            if fix is not None and fix.name not in forced and _is_ruinous(hazard):
                reason = (
                    f"at {part.context.profile.target.bits} bits its result would be worse than on the CPU: "
                    f"{hazard.code} {hazard.name}, {hazard.message}"
                )
                rollbacks.setdefault(fix.key, fix.skipped("worse", reason, needs="unsafe"))
        for node, factor in _scaled_by_an_input(part, origins):
            fix = origins[node.label]
            if fix.name not in forced:
                reason = (
                    f"input '{factor}' scales a whole tensor, and has too few values for calibration to find its "
                    "range, so the node stays on the CPU"
                )
                rollbacks.setdefault(fix.key, fix.skipped("worse", reason, needs="unsafe"))
    return rollbacks


def _scaled_by_an_input(prediction: Prediction, moved: Container[str]) -> Iterator[tuple[Node, str]]:
    """The `moved` nodes that quantise a tensor which an input of one value scales, each with that input.

    Two in nine later frames lie outside the range of 8 calibration frames, and then much of the tensor is clipped.
    """
    context = prediction.context
    if context.profile.is_float or context.prequantized:
        return
    factors: dict[str, str] = {}
    for node in context.graph.nodes:
        is_offloaded = prediction.placements.get(node, "cpu") != "cpu"
        if is_offloaded and node.label not in moved:
            # It clips the tensor with or without the fixes.
            continue
        inherited = next((factors[name] for name in node.inputs if name in factors), None)
        factor = inherited or _input_factor(context.site(node))
        if factor is None:
            continue
        factors.update(dict.fromkeys(node.outputs, factor))
        if is_offloaded:
            yield node, factor


def _input_factor(site: Site) -> str | None:
    """The model's input of one value by which this node multiplies or divides a larger tensor."""
    if site.node.op not in ("Mul", "Div") or math.prod(site.out_shape() or ()) == 1:
        return None
    for index, tensor in enumerate(site.node.inputs):
        shape = site.shape(index)
        if shape is None or math.prod(shape) > 1:
            continue
        while (producer := site.graph.producers.get(tensor)) and producer.op in _RESHAPES:
            tensor = producer.input(0)
        if tensor in site.graph.inputs:
            return tensor
    return None


def widened(lossy: Mapping[Key, Skip], rolled_back: Mapping[Key, Skip]) -> dict[Key, Skip]:
    """A rewrite that comes back at the same node, or keeps turning up at new ones, is rolled back everywhere."""
    counts = Counter(name for name, _ in rolled_back)
    rollbacks = {}
    for (name, output), skip in lossy.items():
        comes_back = (name, output) in rolled_back or counts[name] >= _MOST_SINGLE_ROLLBACKS
        rollbacks[name, EVERYWHERE if comes_back else output] = skip
    return rollbacks


def _is_ruinous(hazard: Finding) -> bool:
    return hazard.effect == "wrong" or hazard.name in _LIKELY_RUINOUS


def _origins(attempt: Attempt) -> dict[str, AppliedFix]:
    """By the name of a node, the rewrite that took the node which it stems from off the CPU."""
    origins: dict[str, AppliedFix] = {}
    for fix in attempt.fixes:
        if fix.edit is None:
            continue
        origin = origins.get(fix.edit.anchor.label)
        if origin is None and fix.answers == "partial":
            origin = fix
        if origin is not None:
            origins.update((node.label, origin) for node in fix.edit.added)
    return origins
