"""Pad nodes, folded into the Conv or pool that reads them."""

import operator
from collections.abc import Set
from functools import partial

from tidlcheck.analysis.ranges import non_negative_tensors
from tidlcheck.edit.apply import apply_edits
from tidlcheck.edit.builder import Builder, EditContext
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import Build
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.views import Window, padding, window
from tidlcheck.importer import Prediction

_LOWEST_FLOAT32 = -3.4028234e38


@step("fold-pad")
def fold_pad(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Put a Pad's padding on the Conv or pool that reads it."""
    pads = analyses.sites(graph, "Pad")
    non_negative = non_negative_tensors(graph) if pads else frozenset()
    proposals: Proposals = [
        (reader, build)
        for pad in pads
        for reader in graph.readers(pad.node.output)
        if (build := plan_fold(pad, pad.at(reader), non_negative)) is not None
    ]
    return _harmless(graph, analyses, proposals) if proposals else []


def plan_fold(pad: Site, reader: Site, non_negative: Set[str]) -> Build | None:
    """The fold, where it is exact."""
    node, added = reader.node, padding(pad)
    if node.op not in ("Conv", "AveragePool", "MaxPool") or node.domain or pad.node.output in node.inputs[1:]:
        return None
    own = window(reader)
    if added is None or added.value is None or own is None or added.mode != "constant":
        return None
    if any(added.begin[:2] + added.end[:2]) or min(added.begin + added.end, default=0) < 0:
        return None
    is_resolved = reader.shape() is not None or not reader.attr("auto_pad", "").startswith("SAME")
    if len(added.begin) != len(own.kernel) + 2 or not is_resolved:
        return None
    total = tuple(map(operator.add, own.pads, added.begin[2:] + added.end[2:]))
    attrs: dict[str, object] = {"pads": list(total), "auto_pad": None}
    if node.op == "MaxPool":
        # A pool's own padding never wins the maximum, and the indices would count from another corner.
        never_wins = added.value <= _LOWEST_FLOAT32 or (added.value <= 0 and pad.node.inputs[0] in non_negative)
        if not never_wins or any(node.outputs[1:]) or set(own.dilations) != {1}:
            return None
    elif added.value != 0:
        return None
    if node.op == "AveragePool":
        if any(own.pads) and not reader.attr("count_include_pad"):
            return None
        attrs["count_include_pad"] = 1
    if node.op != "Conv":
        if any(map(operator.ge, total, own.kernel * 2)) or (reader.attr("ceil_mode") and _overhangs(reader, own)):
            return None
        attrs["ceil_mode"] = None
    return partial(_fold, node, pad.node.inputs[0], attrs)


def _overhangs(pool: Site, own: Window) -> bool:
    """Whether `ceil_mode` adds a window. Runtimes disagree on such windows where they meet a pool's own padding."""
    shape = pool.shape()
    if shape is None:
        return True
    axes = zip(shape[2:], own.begin, own.end, own.extent, own.strides, strict=True)
    return any((size + begin + end - extent) % stride for size, begin, end, extent, stride in axes)


def _fold(reader: Node, source: str, attrs: dict[str, object], builder: Builder) -> None:
    builder.update(reader, [source, *reader.inputs[1:]], **attrs)


def _harmless(graph: Graph, analyses: AnalysisCache, proposals: Proposals) -> Proposals:
    """Without the folds that would break a pair which TIDL gets right: a rewrite would only take them apart again."""
    edit_context = EditContext(graph, analyses.types(graph))
    edits = []
    for reader, build in proposals:
        builder = Builder(edit_context, reader)
        build(builder)
        edits.append(builder.edit)
    after = _faulted(analyses.predict(apply_edits(graph, edits)))
    if not any(reader.output in after for reader, _ in proposals):
        return proposals
    before = _faulted(analyses.predict(graph))
    return [
        (reader, build)
        for reader, build in proposals
        if reader.output not in after or reader.output in before or reader.inputs[0] in before
    ]


def _faulted(prediction: Prediction) -> set[str | None]:
    return {found.output for found in prediction.findings if found.effect not in ("warning", "note")}
