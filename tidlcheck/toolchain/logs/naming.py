"""With the model at hand: the nodes that a log names only by tensor, by operator, by form, or not at all."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from tidlcheck.findings import Finding, finding
from tidlcheck.graph import Graph, Node
from tidlcheck.toolchain.logs.outcome import Entry

_OPS = {
    "batch norm": ("BatchNormalization",),
    "conv": ("Conv",),
    "deconv": ("ConvTranspose",),
    "prelu": ("PRelu",),
    "inner product": ("Gemm", "MatMul"),
    "pad": ("Pad", "PAD"),
    "reshape": ("Reshape", "RESHAPE"),
}
_WITH_CHANNELS = ("BatchNormalization", "Conv", "ConvTranspose")
_CURED_BY_LINT = ("import-error", "importer-crash", "refused-node", "broken-graph", "cpu-nodes")
"""The findings whose usual help is to ask lint."""


def with_help(entries: Sequence[Entry], help: str) -> list[Entry]:
    """Other help in place of "ask lint", for when lint has nothing to say."""
    helped = []
    for entry in entries:
        has_own_help = entry.event is not None and entry.event.rule.help is not None
        if entry.finding.name in _CURED_BY_LINT and not has_own_help:
            entry = replace(entry, finding=msgspec.structs.replace(entry.finding, help=help))
        helped.append(entry)
    return helped


def with_names(entries: Sequence[Entry], graph: Graph) -> list[Entry]:
    by_name = {**graph.producers, **{node.name: node for node in graph.nodes if node.name}}
    named: list[Entry] = []
    nameless: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        found = entry.finding
        if found.node is None:
            nameless[found.name, found.message].append(entry)
        else:
            node = by_name.get(found.node) or by_name.get(re.sub(r"_+\d+$", "", found.node))
            named.append(entry if node is None else _at(entry, node))
    for group in nameless.values():
        suspects = list(_suspects(group[0], graph))
        named += [_at(group[0], node, why) for node, why in suspects] or group
    if any(name == "substitute-weights" for name, _ in nameless):
        named += _computed_slopes(graph)
    return sorted(named, key=lambda entry: entry.event.at if entry.event else -1)


def _at(entry: Entry, node: Node, why: str | None = None) -> Entry:
    changes = {} if why is None else {"message": why or entry.finding.message, "evidence": "inferred"}
    found = msgspec.structs.replace(entry.finding, node=node.label, op=node.op, output=node.output, **changes)
    return replace(entry, finding=found)


def _suspects(entry: Entry, graph: Graph) -> Iterator[tuple[Node, str]]:
    """Each with a message of its own, where the model tells more than the log."""
    groups = entry.event.groups if entry.event else {}
    ops = _OPS.get(groups.get("layer", "").lower(), ())
    if "op" in groups:
        yield from ((node, "") for node in graph.nodes if node.op == groups["op"])
    elif "form" in groups:
        numbers = tuple(map(int, re.findall(r"\d+", groups["form"])))
        yield from ((node, "") for node in graph.nodes if node.op == "Conv" and _form(node, graph) == numbers)
    elif entry.finding.name == "leftover-layer":
        yield from ((node, "") for node in graph.nodes if node.op in ops)
    elif entry.finding.name == "substitute-weights":
        behind = _behind_pads(graph)
        for node in (node for node in graph.nodes if node.op in ops):
            if (source := _computed_parameter(node, graph)) is not None:
                yield node, f"it got random weights, as a parameter is computed by {source.op} '{source.label}'"
            elif node in behind:
                pad = behind[node].label
                yield node, f"it is among those that can get random weights, as the Pad '{pad}' spoils its channels"


def _form(conv: Node, graph: Graph) -> tuple[int, ...]:
    weights = graph.constants.get(conv.input(1))
    kernel = conv.attrs.get("kernel_shape") or (weights.shape[2:] if weights else ())
    return (*kernel, *conv.attrs.get("strides", (1, 1)), *conv.attrs.get("dilations", (1, 1)))


def _computed_parameter(node: Node, graph: Graph) -> Node | None:
    computed = (graph.producers.get(name) for name in node.inputs[1:] if name and name not in graph.constants)
    return next(filter(None, computed), None)


def _behind_pads(graph: Graph) -> dict[Node, Node]:
    """By layer, the Pad from which it takes its channel count. A Conv gives a count of its own again."""
    spoilt: dict[str, Node] = {}
    layers = {}
    for node in graph.nodes:
        pad = node if node.op == "Pad" else next((spoilt[name] for name in node.reads if name in spoilt), None)
        if pad is not None and node.op in _WITH_CHANNELS:
            layers[node] = pad
        if pad is not None and node.op not in ("Conv", "ConvTranspose"):
            spoilt.update(dict.fromkeys(node.outputs, pad))
    return layers


def _computed_slopes(graph: Graph) -> Iterator[Entry]:
    """Old releases say nothing of a slope that they cannot find, and crash later."""
    for node in graph.nodes:
        if node.op == "PRelu" and (source := _computed_parameter(node, graph)) is not None:
            message = f"its slope is computed by {source.op} '{source.label}', and the importer reads only constants"
            yield Entry(finding("computed-parameter", "wrong", node, message, "reported"))


def settled(entries: Sequence[Entry], predicted: Sequence[Finding]) -> list[Entry]:
    """A neutral scale is harmless exactly where lint expects no wrong result."""
    if any(found.effect in ("fails", "unknown") for found in predicted):
        return list(entries)
    if any(found.effect == "wrong" for found in predicted):
        changes = {"effect": "wrong", "severity": "error", "help": "'tidlcheck lint' names the cause."}
    else:
        changes = {"effect": "note", "severity": "note", "message": "its scale of 1 and shift of 0 are right"}
    return [
        replace(entry, finding=msgspec.structs.replace(entry.finding, **changes))
        if entry.finding.name == "neutral-scale"
        else entry
        for entry in entries
    ]


def predicted_causes(entries: Sequence[Entry], predicted: Sequence[Finding]) -> list[Entry]:
    """Lint's causes, for a failure of which the log gives none."""
    errors = [entry for entry in entries if entry.finding.severity == "error"]
    if any(entry.role == "cause" and entry.finding.node is not None for entry in errors):
        return []
    causes = [found for found in predicted if found.effect == "fails" and found.node is not None]
    return [Entry(msgspec.structs.replace(found, message=f"predicted: {found.message}")) for found in causes]


def is_open_after_import(predicted: Finding) -> bool:
    """Whether lint has a doubt that a clean log leaves standing. A log shows only which operators were taken."""
    return predicted.effect == "unknown" and predicted.name != "unknown-support"


def unlogged_faults(entries: Sequence[Entry], predicted: Sequence[Finding], remark: str) -> list[Entry]:
    """What lint holds against a model whose log shows no failure. `remark` says what the prediction assumed."""
    logged = {entry.finding.name for entry in entries if entry.finding.severity == "error"}
    faults = []
    for found in predicted:
        message = f"{found.name}: {found.message}{remark}"
        if found.effect == "wrong" and found.name not in logged:
            fault = finding("unlogged-fault", "wrong", None, message, found.evidence)
        elif found.effect == "fails":
            help = "lint predicts a failure that this log does not show. Is it the log of this model and these options?"
            fault = finding("unlogged-fault", "unknown", None, message, found.evidence, help=help)
        elif is_open_after_import(found):
            help = "A log cannot settle this. Compare the results with the model's, by 'tidlcheck verify'."
            fault = finding("unlogged-fault", "unknown", None, message, found.evidence, help=help)
        else:
            continue
        faults.append(Entry(msgspec.structs.replace(fault, node=found.node, op=found.op, output=found.output)))
    return faults
