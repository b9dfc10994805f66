"""The options for TIDL that cure what is wrong in fixed point, where no rewrite does."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec

from tidlcheck.findings import Finding
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.deny import deny_list
from tidlcheck.formats.carried import CarriedOptions, carried_by, carrying
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction, faults
from tidlcheck.importer.frontends.deny_lists import is_listable
from tidlcheck.quantization.hazards import find_hazards, judge
from tidlcheck.quantization.hazards.extremes import gains_from_true_extremes
from tidlcheck.target import Profile
from tidlcheck.target.options import has_true_extremes

_EXTREMES_LEVEL = 2
_CUSTOM_LEVEL = 9
_CALIBRATION_OPTIONS = frozenset({"accuracy_level", "activation_clipping", "weight_clipping", "bias_calibration"})
_MAX_COMPLETIONS = 4
_TWO_WIDTHS = (faults.SKIPPED_TABLE.name, faults.POOL_WIDTHS.name)
_BORDER_FAULTS = (faults.REPEATED_OUTPUT.name, faults.UNLISTED_OUTPUT.name, faults.SHARED_INPUT.name)
"""They hang on where the subgraphs begin and end, which the deny list moves."""
_INTEGER_FAULTS = (faults.INTEGER_INPUT.name, "integer-constant", "dropped-cast")
"""Where no rewrite has removed it, arithmetic on integers has no cure but the CPU."""
_WIDENED_IN_ANY_FLOW = (faults.LARGE_CONSTANT.name,)
"""A model has many masks, and would fall into as many subgraphs if they went to the CPU."""
_WIDENED_WITHOUT_A_CPU = (faults.UNEVEN_CONCAT.name, faults.LOST_INDICES.name, faults.WIDE_CLIP.name)


def tuned(prediction: Prediction) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """The changes to `Options` that cure errors and move no node to the CPU, and the findings that are left."""
    profile = prediction.context.profile
    hazards = find_hazards(prediction, profile)
    chosen: dict[str, Any] = {}
    for cure in (_wider_outputs, _no_weight_clipping):
        changes = cure(prediction, hazards)
        if not changes:
            continue
        left = find_hazards(prediction, profile.with_options(**chosen, **changes))
        if _errors(left) < _errors(hazards):
            chosen.update(changes)
            hazards = left
    return chosen, hazards


def _errors(hazards: Sequence[Finding]) -> int:
    return sum(hazard.effect in ("fails", "wrong", "unknown") for hazard in hazards)


def _wider_outputs(prediction: Prediction, hazards: Sequence[Finding]) -> dict[str, Any]:
    profile = prediction.context.profile
    if profile.target.bits == 16 or "outputs_16bit" in profile.given_options:
        return {}
    names = _WIDENED_IN_ANY_FLOW if profile.is_osrt else _WIDENED_IN_ANY_FLOW + _WIDENED_WITHOUT_A_CPU
    outputs = [found.output for found in hazards if found.name in names and found.effect == "wrong" and found.output]
    if not outputs:
        return {}
    # TIDL can rename the tensor that a Softmax reads, and then ignores its name. The Softmax's own reaches it too.
    consumers = (node for name in outputs for node in prediction.context.graph.readers(name))
    softmaxes = [node.output for node in consumers if node.op in ("Softmax", "SOFTMAX")]
    return {"outputs_16bit": _completed(prediction, (*profile.options.outputs_16bit, *outputs, *softmaxes))}


def _completed(prediction: Prediction, outputs: Sequence[str]) -> tuple[str, ...]:
    """The 16-bit list, with both sides of each table or pool that its spreading would leave between two widths."""
    graph, profile = prediction.context.graph, prediction.context.profile
    names = tuple(dict.fromkeys(outputs))
    for _ in range(_MAX_COMPLETIONS):
        hazards = find_hazards(prediction, profile.with_options(outputs_16bit=names))
        nodes = [graph.producers[found.output] for found in hazards if found.name in _TWO_WIDTHS and found.output]
        sides = [name for node in nodes for name in (node.input(0), node.output) if name not in names]
        if not sides:
            break
        # The last name stays the last, as TIDL overlooks it when it places conversions.
        names = tuple(dict.fromkeys([*sides, *names]))
    return names


def _no_weight_clipping(prediction: Prediction, hazards: Sequence[Finding]) -> dict[str, Any]:
    """Level 9 with its other switches at their defaults is level 1."""
    profile = prediction.context.profile
    if not any(hazard.name == faults.CLIPPED_WEIGHTS.name and hazard.effect == "wrong" for hazard in hazards):
        return {}
    is_level_free = "accuracy_level" not in profile.given_options or profile.options.accuracy_level == _CUSTOM_LEVEL
    if not is_level_free or "weight_clipping" in profile.given_options:
        return {}
    return {"accuracy_level": _CUSTOM_LEVEL, "weight_clipping": False}


def with_true_extremes(graph: Graph, start: Graph, fixed: Graph, analyses: AnalysisCache) -> Graph:
    """The graph, carrying accuracy level 2 if nodes have left the CPU for a network that the default level clips.

    `start` and `fixed` are the model before and after the fixes, and `graph` is the latter as it will be written.
    """
    carried = carried_by(graph)
    if fixed is start or not all(map(_may_take_true_extremes, analyses.profiles)):
        return graph
    after = analyses.predict(fixed)
    if after.context.prequantized or not gains_from_true_extremes(after):
        return graph
    if _cpu_outputs(analyses.predict(start)) <= _cpu_outputs(after):
        return graph
    # This level clips no weights.
    return carrying(graph, msgspec.structs.replace(carried, accuracy_level=_EXTREMES_LEVEL, weight_clipping=None))


def _may_take_true_extremes(profile: Profile) -> bool:
    is_free = profile.options.accuracy_level is None and _CALIBRATION_OPTIONS.isdisjoint(profile.given_options)
    return is_free and profile.is_osrt and not profile.is_float and has_true_extremes(profile)


def _cpu_outputs(prediction: Prediction) -> set[str]:
    return {node.output for node, place in prediction.placements.items() if place == "cpu"}


def is_only_the_opset_wrong(prediction: Prediction) -> bool:
    """Whether every error is at a node that the release reads only at another opset, and that the CPU can take."""
    errors = {found.name for found in prediction.findings if found.effect in ("fails", "wrong")}
    return errors == {"operator-opset"}


def needs_only_a_deny_list(prediction: Prediction) -> bool:
    """Whether it has errors or doubts, and all of them on integers or at the borders of subgraphs."""
    errors = {found.name for found in prediction.findings if found.effect in ("fails", "wrong")}
    if errors:
        return errors <= {*_BORDER_FAULTS, *_INTEGER_FAULTS}
    return any(found.name == faults.SHARED_INPUT.name for found in prediction.findings)


def with_needed_options(graph: Graph, prediction: Prediction, profiles: Sequence[Profile]) -> Graph:
    """The graph, carrying the options that it needs besides those of `profiles`. `prediction` is for float."""
    if graph.format == "tensorflow":
        return graph
    chosen = carried_by(graph).as_dict()
    hazards: list[Finding] = []
    for part in prediction.parts or [prediction]:
        changes, left = tuned(part)
        chosen.update(changes)
        hazards += left
    if prediction.verdict in ("fails", "wrong"):
        needs_the_cpu = needs_only_a_deny_list(prediction) or is_only_the_opset_wrong(prediction)
    else:
        needs_the_cpu = needs_only_a_deny_list(prediction) or _errors(hazards) > 0
    if needs_the_cpu and "deny_nodes" not in profiles[0].given_options:
        graph = _with_listable_nodes(graph)
        free = {name: value for name, value in chosen.items() if name not in profiles[0].given_options}
        with_chosen = [profile.with_options(**free) for profile in profiles]
        findings = [found for profile in with_chosen for found in judge(graph, profile).findings]
        if denied := deny_list(graph, findings, with_chosen):
            chosen["deny_nodes"] = denied
    return carrying(graph, CarriedOptions(**chosen))


def _with_listable_nodes(graph: Graph) -> Graph:
    """The deny list goes by name, so each node of an ONNX graph gets one that the list can hold."""
    if graph.format != "onnx":
        return graph
    taken = {node.name for node in graph.nodes}
    used: set[str] = set()
    nodes = []
    for index, node in enumerate(graph.nodes):
        name = node.name
        if not name or name in used or not is_listable(name):
            name = f"{node.op}_{index}"
            while name in taken:
                name += "_"
        used.add(name)
        nodes.append(node if name == node.name else msgspec.structs.replace(node, name=name))
    return dataclasses.replace(graph, nodes=tuple(nodes))
