"""Where the importer's merges of layers change the result. They are the ones that it runs on ONNX models too."""

from collections.abc import Sequence

import msgspec

from tidlcheck.analysis.tensorflow.affines import Affine, affine
from tidlcheck.findings import Edge, Effect, finding
from tidlcheck.graph import Node, Shape, Site
from tidlcheck.graph.tensorflow import (
    CONVOLUTIONS,
    POOLS,
    is_non_negative,
    plane_pads,
    positions,
    sole_user,
    source_of,
    window,
)
from tidlcheck.graph.views import Window
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.passes.unsupported_pads import report_leftover
from tidlcheck.target.schema import StrictPads

_APART = "Put a 1x1 Conv2D after the Pad, or do without the Pad."
_AFFINES = ("BiasAdd", "FusedBatchNorm")


def check_merges(context: ImportContext, network: Sequence[Node]) -> None:
    accepted = set(network)
    first_left: Node | None = None
    for node in (node for node in network if node.op in ("Pad", "DepthwiseConv2dNative", *_AFFINES)):
        reader = sole_user(context.graph, node.output)
        reader = reader if reader in accepted else None
        rules = context.profile.release.strict_pads
        if node.op == "Pad" and rules and ((obstacle := _obstacle(context, node, reader, rules)) or first_left):
            report_leftover(context, node, obstacle, first_left)
            first_left = first_left or node
        elif node.op == "Pad":
            _check_pad(context, node, reader)
        elif _is_channel_scale(context, node) and reader is not None and reader.op in CONVOLUTIONS:
            message = f"TIDL folds it into '{reader.label}', and crashes on the bias that it lacks"
            edge = Edge(reader.inputs[0], reader.output)
            _report(context, "depthwise-fold-crash", "fails", node, message, "Use a FusedBatchNorm instead.", edge)
        elif node.op in _AFFINES and (reader is None or reader.op not in _AFFINES):
            _check_affine(context, node, reader)


def _is_channel_scale(context: ImportContext, node: Node) -> bool:
    """The importer makes a batch norm of a 1x1 depthwise convolution."""
    seen = window(context.site(node)) if node.op == "DepthwiseConv2dNative" else None
    return seen is not None and seen.kernel == seen.strides == (1, 1)


def as_merged(context: ImportContext, node: Node) -> Node:
    """A pool that takes over a Pad is judged as a padded one."""
    pad = _sole_source(context, node) if node.op in POOLS else None
    if pad is None or pad.op != "Pad" or not (merged := _merged_window(context, pad, node)) or not any(merged.pads):
        return node
    return msgspec.structs.replace(node, attrs={**node.attrs, "padding": "SAME"})


def _report(
    context: ImportContext, name: str, effect: Effect, node: Node, message: str, help: str, edge: Edge | None
) -> None:
    if context.profile.fault(name) is not None:
        context.findings.append(finding(name, effect, node, message, "source", help=help, edge=edge))


def _sole_source(context: ImportContext, node: Node) -> Node | None:
    source = source_of(context.graph, node.input(0))
    return source if source is not None and sole_user(context.graph, source.output) is node else None


def _merged_window(context: ImportContext, pad: Node, reader: Node) -> Window | None:
    """The reader's window with the Pad's amounts in place of its own, if the importer merges the two."""
    amounts = plane_pads(context.site(pad))
    seen = window(context.site(reader)) if reader.op in (*CONVOLUTIONS, *POOLS) else None
    if amounts is None or seen is None:
        return None
    if reader.op != "AvgPool" and tuple(map(max, *amounts)) != tuple(side // 2 for side in seen.kernel):
        return None
    return Window(seen.kernel, seen.strides, (1, 1), *amounts)


def _obstacle(context: ImportContext, pad: Node, reader: Node | None, rules: StrictPads) -> str | None:
    """Why a release without a layer for Pad does not merge this one."""
    merged = None if reader is None else _merged_window(context, pad, reader)
    if reader is not None and merged is not None:
        is_strided = min(merged.strides) > 1 or not rules.strided_only
        if (reader.op == "AvgPool" and "tensorflow" in rules.into_averages) or (
            reader.op in CONVOLUTIONS and is_strided
        ):
            return None
    return "it merges only into an average pool, or by half the kernel into a strided convolution"


def _check_pad(context: ImportContext, pad: Node, reader: Node | None) -> None:
    merged = None if reader is None else _merged_window(context, pad, reader)
    if reader is None or merged is None:
        help = "Use SAME padding where that is the same, or pad by half the kernel before a VALID convolution."
        context.findings.append(
            finding("unmerged-pad", "warning", pad, "it stays a layer of its own", "measured", help=help)
        )
        for after in context.graph.readers(pad.output) if reader is None else [reader]:
            seen = window(context.site(after)) if after.op in CONVOLUTIONS else None
            if seen is not None and after.attrs["padding"] == "VALID" and max(seen.kernel) > 2:
                message = f"TIDL does not merge it into '{after.label}', and shifts that node's windows all the same"
                _report(context, "pad-merge", "wrong", pad, message, _APART, Edge(after.inputs[0], after.output))
    elif fault := _pad_fault(context.site(pad), context.site(reader), merged):
        message = f"TIDL merges it into {reader.op} '{reader.label}', and {fault}"
        _report(context, "pad-merge", "wrong", pad, message, _APART, Edge(reader.inputs[0], reader.output))


def _pad_fault(pad: Site, reader: Site, merged: Window) -> str | None:
    own, sizes = window(reader), (pad.shape() or ())[1:3]
    if own is None or not any(merged.pads):
        return None
    if any(own.pads):
        return "drops that node's own padding"
    if reader.node.op == "AvgPool":
        return "does not count all of its zeros in the divisor"
    if reader.node.op == "MaxPool" and not is_non_negative(pad.graph, pad.node.inputs[0]):
        return "no longer counts its zeros towards the maximum"
    is_shifted = sizes and _starts(merged, sizes, reader.node.op in POOLS) != merged.begin
    return "starts the windows at another pixel" if is_shifted else None


def _starts(seen: Window, sizes: Shape, is_pool: bool) -> Shape:
    """The importer works out the pads afresh from the sizes."""
    larger_first = not is_pool and all(begin >= end for begin, end in zip(seen.begin, seen.end, strict=True))
    if larger_first and (max(seen.strides) == 1 or seen.kernel == seen.strides == (2, 2)):
        return seen.begin
    axes = zip(positions(seen, sizes), seen.strides, seen.kernel, sizes, strict=True)
    return tuple((max((count - 1) * s + k - n, 0) + larger_first) // 2 for count, s, k, n in axes)


def _check_affine(context: ImportContext, last: Node, reader: Node | None) -> None:
    """A run of them is one layer, which goes into a convolution before it, or else into one after it."""
    whole: Affine | None = None
    node: Node | None = last
    while node is not None and node.op in _AFFINES:
        if (step := affine(context.site(node))) is None:
            return
        whole, node = step if whole is None else whole.after(step), _sole_source(context, node)
    is_absorbed = node is not None and node.op in (*CONVOLUTIONS, "MatMul") and not _is_channel_scale(context, node)
    if whole is None or is_absorbed:
        return
    if node is not None and node.op == "ConcatV2" and _check_concat(context, node, last, whole):
        return
    if reader is None:
        return
    if reader.op in ("Relu", "Relu6") and whole.changes_nothing:
        message = f"it changes nothing, and TIDL removes it together with {reader.op} '{reader.label}'"
        _report(context, "no-op-activation", "wrong", last, message, "Delete the no-op.", None)
    _check_fold(context, last, reader, whole)


def _check_fold(context: ImportContext, last: Node, reader: Node, whole: Affine) -> None:
    conv = sole_user(context.graph, reader.output) if reader.op == "Pad" else reader
    if conv is None or conv.op not in CONVOLUTIONS or whole.changes_nothing:
        return
    seen = window(context.site(conv)) if conv is reader else _merged_window(context, reader, conv)
    help = "Set foldPreBnConv2D = 0 in the import config, or put a 1x1 Conv2D between them."
    edge = Edge(reader.inputs[0], reader.output)
    if seen is not None and conv.op == "DepthwiseConv2dNative":
        message = f"TIDL folds it into the depthwise '{conv.label}' as if that were dense"
        _report(context, "scale-before-grouped-conv", "wrong", last, message, help, edge)
    elif seen is not None and any(seen.pads) and whole.shift.any():
        message = f"TIDL folds its shift into '{conv.label}', whose zero padding is then shifted too"
        _report(context, "shift-before-padded-conv", "wrong", last, message, help, edge)


def _check_concat(context: ImportContext, concat: Node, last: Node, whole: Affine) -> bool:
    """Whether the layer goes into the convolutions that the concat joins."""
    graph, biased = context.graph, False
    for at, name in enumerate(concat.inputs[:-1]):
        part = source_of(graph, name)
        if part is not None and sole_user(graph, part.output) is not concat:
            return False
        while part is not None and part.op in _AFFINES:
            part, biased = _sole_source(context, part), biased or at > 0
        if part is None or part.op not in CONVOLUTIONS:
            return False
    if biased and (whole.scale != whole.scale[:1]).any():
        message = f"TIDL merges it into the convolutions before '{concat.label}', and scales their biases wrongly"
        edge = Edge(concat.output, graph.readers(concat.output)[0].output)
        _report(context, "scale-through-concat", "wrong", last, message, "Put a 1x1 Conv2D after the concat.", edge)
    return True
