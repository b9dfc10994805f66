"""What the stand-alone importer misreads when a shape is missing from the file, or is symbolic there."""

import math

from tidlcheck.checks import CheckSite
from tidlcheck.graph import format_shape
from tidlcheck.graph.views import cuts, resize_operands, window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.network import CHANNELS, Network, slots


def check_unrecorded_shapes(network: Network) -> None:
    context = network.context
    if not faults.UNRECORDED_SHAPE.affects(context.profile):
        return
    for node in network.nodes:
        read = context.as_read(node)
        true = CheckSite(context.graph, node, context.inferred.types, context.profile, context.inferred.types)
        if node in network.fused or true.shape(true.first_variable) is None:
            continue
        if node.op == "Reshape":
            harm = _open_reshape(read, true)
        elif read.rank(read.first_variable) is None or (
            node.op == "BatchNormalization" and not read.dims_of(node.output)
        ):
            harm = _without_shape(read, true)
            harm = harm and f"the file has no shape for its input, so {harm}"
        else:
            continue
        if harm:
            network.report(faults.UNRECORDED_SHAPE, node, harm)


def _without_shape(read: CheckSite, true: CheckSite) -> str | None:
    op, shape = read.node.op, true.dims(true.first_variable)
    if op in ("Add", "Sub", "Mul", "Div", "Sum") and read.constants and read.scalar(read.constants[0]) is not None:
        return (
            "TIDL sizes the scalar for one channel, and the operation is lost" if slots(shape)[CHANNELS] > 1 else None
        )
    if op == "BatchNormalization" and len(shape) != 4:
        return f"TIDL takes axis -3 of {format_shape(shape)} for the channels"
    if op == "Resize" and read.ints(resize_operands(read)[1] or 9) and true.out_shape() != shape:
        return "TIDL finds no scale, and drops the Resize"
    if op in ("Conv", "MaxPool", "AveragePool") and window(read) != window(true):
        return "TIDL pads both sides equally for auto_pad"
    if op == "Softmax" and read.attr("axis", -1) >= 0 and sum(dim > 1 for dim in shape) > 1:
        return None if read.attr("axis") == len(shape) - 2 else "TIDL normalises the last axis but one"
    if op == "Unsqueeze":
        made = list(slots(shape)[-4:])
        for axis in sorted(axis % (4 + len(_axes(read))) for axis in _axes(read)):
            made.insert(axis, 1)
        if slots(tuple(made)) == slots(true.out_shape() or ()):
            return None
    if len(shape) != 4 and any(axis >= 0 for axis in _axes(read)):
        return f"TIDL counts its axis as for 4 dims, and it has {len(shape)}"
    return None


def _axes(site: CheckSite) -> tuple[int, ...]:
    op = site.node.op
    if op == "Slice":
        return tuple(cut.axis for cut in cuts(site) or ())
    if op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "Squeeze", "Unsqueeze"):
        return site.ints(1, "axes") or ()
    return (site.attr("axis", 0),) if op in ("Concat", "Split", "Flatten", "ArgMax", "ArgMin", "Gather") else ()


def _open_reshape(read: CheckSite, true: CheckSite) -> str | None:
    """An entry that the importer cannot resolve copies the input's dim at the same place, counted from the right."""
    wanted, recorded, meant = read.ints(1), read.dims(0), true.out_shape()
    if wanted is None or meant is None or (recorded and 0 not in recorded):
        return None
    before = slots(true.dims(0))
    unresolved = [
        (dim == 0 and not any(recorded[at : at + 1])) or (dim == -1 and bool(recorded)) for at, dim in enumerate(wanted)
    ]
    made = tuple(
        before[at - len(wanted)] if is_open else meant[at]
        for at, is_open in enumerate(unresolved)
        if len(wanted) <= len(before)
    )
    if not made or made == meant or not math.prod(meant):
        return None
    stored = format_shape(read.type_of(read.node.input(0)).dims)
    return f"the file stores its input as {stored}, so TIDL gives {format_shape(made)} for {format_shape(meant)}"
