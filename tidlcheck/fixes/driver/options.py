"""The options for TIDL that cure what is wrong in fixed point, where no rewrite does."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec

from tidlcheck.findings import Finding
from tidlcheck.fixes.driver.deny import deny_list
from tidlcheck.formats.carried import CarriedOptions, carried_by, carrying
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction, faults
from tidlcheck.importer.frontends.deny_lists import is_listable
from tidlcheck.quantization.hazards import find_hazards, judge
from tidlcheck.target import Profile

_CUSTOM_LEVEL = 9
_WIDENED_IN_ANY_FLOW = (faults.LARGE_CONSTANT.name,)
"""A model has many masks, and would fall into as many subgraphs if they went to the CPU."""
_WIDENED_WITHOUT_A_CPU = (faults.UNEVEN_CONCAT.name, faults.LOST_INDICES.name, faults.WIDE_CLIP.name)


def tuned(prediction: Prediction) -> tuple[dict[str, Any], tuple[Finding, ...]]:
    """The changes to `Options` that cure errors and move no node to the CPU, and the findings that are left."""
    profile = prediction.context.profile
    hazards = find_hazards(prediction, profile)
    chosen: dict[str, Any] = {}
    for cure in (_wider_outputs, _no_weight_clipping):
        changes = cure(profile, hazards)
        if not changes:
            continue
        left = find_hazards(prediction, profile.with_options(**chosen, **changes))
        if _errors(left) < _errors(hazards):
            chosen.update(changes)
            hazards = left
    return chosen, hazards


def _errors(hazards: Sequence[Finding]) -> int:
    return sum(hazard.effect == "wrong" for hazard in hazards)


def _wider_outputs(profile: Profile, hazards: Sequence[Finding]) -> dict[str, Any]:
    if profile.target.bits == 16 or "outputs_16bit" in profile.given_options:
        return {}
    names = _WIDENED_IN_ANY_FLOW if profile.is_osrt else _WIDENED_IN_ANY_FLOW + _WIDENED_WITHOUT_A_CPU
    outputs = [hazard.output for hazard in hazards if hazard.name in names and hazard.effect == "wrong"]
    if not outputs:
        return {}
    return {"outputs_16bit": tuple(dict.fromkeys([*profile.options.outputs_16bit, *outputs]))}


def _no_weight_clipping(profile: Profile, hazards: Sequence[Finding]) -> dict[str, Any]:
    """Level 9 with its other switches at their defaults is level 1."""
    if not any(hazard.name == faults.CLIPPED_WEIGHTS.name and hazard.effect == "wrong" for hazard in hazards):
        return {}
    is_level_free = "accuracy_level" not in profile.given_options or profile.options.accuracy_level == _CUSTOM_LEVEL
    if not is_level_free or "weight_clipping" in profile.given_options:
        return {}
    return {"accuracy_level": _CUSTOM_LEVEL, "weight_clipping": False}


def is_only_the_opset_wrong(prediction: Prediction) -> bool:
    """Whether every error is at a node that the release reads only at another opset, and that the CPU can take."""
    errors = {found.name for found in prediction.findings if found.effect in ("fails", "wrong")}
    return errors == {"operator-opset"}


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
    float_errors = {found.name for found in prediction.findings if found.effect in ("fails", "wrong")}
    # No rewrite can cure arithmetic on an integer input, so the CPU is its only cure.
    is_right_otherwise = float_errors <= {faults.INTEGER_INPUT.name}
    has_errors = bool(float_errors) or _errors(hazards) > 0
    needs_the_cpu = (has_errors and is_right_otherwise) or is_only_the_opset_wrong(prediction)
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
