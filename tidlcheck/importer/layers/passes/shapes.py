"""Where the importer's own idea of a shape parts from the true one, and what it then builds wrongly."""

import math

from tidlcheck.checks.registry import SLOTS
from tidlcheck.graph import Shape, format_shape
from tidlcheck.graph.views import cuts, permutation
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, WIDTH, Layer, Network, named, slots

_FALSE_AT_FIRST = (LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM, LayerKind.EXPAND)
_ELEMENT_WISE = frozenset(
    {
        LayerKind.ACTIVATION,
        LayerKind.RELU,
        LayerKind.CLIP,
        LayerKind.SIGMOID,
        LayerKind.ERF,
        LayerKind.SQRT,
        LayerKind.LOG,
        LayerKind.POW,
        LayerKind.IDENTITY,
        LayerKind.QUANTIZE,
    }
)
_OWN_DIMS = {
    LayerKind.CONVOLUTION: (CHANNELS,),
    LayerKind.DECONVOLUTION: (CHANNELS,),
    LayerKind.GEMM: (WIDTH,),
    LayerKind.MATMUL: (WIDTH,),
}
_KEEP_THE_SHAPE = _ELEMENT_WISE | {
    LayerKind.BATCH_NORM,
    LayerKind.SOFTMAX,
    LayerKind.LAYER_NORM,
    LayerKind.INSTANCE_NORM,
}


def propagate_first_shapes(network: Network) -> None:
    """The first pass sizes layers as if reductions and Expand kept their input's shape."""
    false: dict[str, tuple[Shape, Layer]] = {}
    reported: set[Layer] = set()
    for layer in network:
        tainted = [name for name in layer.inputs if name in false]
        if layer.kind == LayerKind.OUTPUT or not (tainted or layer.kind in _FALSE_AT_FIRST):
            continue
        true = [network.shape(name) or () for name in layer.inputs]
        if not all(true):
            continue
        seen = [false[name][0] if name in false else shape for name, shape in zip(layer.inputs, true, strict=True)]
        origin = false[tainted[0]][1] if tainted else layer
        if tainted and origin not in reported and (harm := _harm(network, layer, seen, true)):
            reported.add(origin)
            shape = format_shape(network.site(origin).shape())
            message = f"TIDL first takes its output for {shape}, like its input, so {named(layer.node)} {harm}"
            network.report(faults.FALSE_SHAPE, origin.node, message)
        for name in layer.outputs:
            result = network.shape(name)
            if result is not None and (guess := _false_output(network, layer, seen, true, result)) != result:
                false[name] = guess, layer if layer.kind in _FALSE_AT_FIRST else origin


def _harm(network: Network, layer: Layer, seen: list[Shape], true: list[Shape]) -> str | None:
    site, node = network.site(layer), layer.node
    other_channels = seen[0][CHANNELS] != true[0][CHANNELS]
    if layer.kind in (LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM):
        return "is built for the wrong size"
    if layer.kind in (LayerKind.CONVOLUTION, LayerKind.DECONVOLUTION) and other_channels:
        return "gets random weights"
    if node.op == "BatchNormalization":
        return "gets the wrong size" if site.rank() != 4 else None
    if (
        layer.kind == LayerKind.BATCH_NORM
        and other_channels
        and layer.activation not in (ActivationType.SILU, ActivationType.GELU, ActivationType.LOGIT)
    ):
        return "is lost"
    if node.op == "PRelu" and other_channels and site.scalar(1) is None:
        return "uses its first slope for all channels"
    if (
        layer.kind == LayerKind.MATMUL
        and node.input(1) in layer.inputs
        and [s[WIDTH] for s in seen] != [s[WIDTH] for s in true]
    ):
        return "multiplies the wrong number of columns"
    if node.op == "Slice" and (cut := next(iter(cuts(site) or ()), None)) is not None:
        axis = cut.axis % (site.rank() or 1) - (site.rank() or 1)
        taken, meant = cut.indices(seen[0][axis]), cut.indices(true[0][axis])
        return (
            "takes other elements"
            if (taken.start, min(len(taken), true[0][axis])) != (meant.start, len(meant))
            else None
        )
    return None


def _false_output(network: Network, layer: Layer, seen: list[Shape], true: list[Shape], result: Shape) -> Shape:
    site = network.site(layer)
    if layer.kind in _KEEP_THE_SHAPE or layer.kind in _FALSE_AT_FIRST:
        return seen[0]
    if layer.kind == LayerKind.ELEMENT_WISE:
        constants = [slots(c.shape) for at in range(len(layer.node.inputs)) if (c := site.constant(at)) is not None]
        return tuple(map(max, zip(*seen, *constants, strict=True)))
    if layer.kind == LayerKind.TRANSPOSE:
        perm = permutation(site) or ()
        lead = SLOTS - len(perm)
        return seen[0][:lead] + tuple(seen[0][lead + axis] for axis in perm)
    if layer.kind == LayerKind.FLATTEN:
        axis = site.attr("axis", 1)
        axis = axis - (site.rank() or 0) if axis >= 0 else axis
        return slots((math.prod(seen[0][: SLOTS + axis]), math.prod(seen[0][SLOTS + axis :])))
    if layer.kind == LayerKind.RESHAPE:
        return result
    # Other layers work out some dims themselves, and hand the rest on.
    own = (HEIGHT, WIDTH) if layer.node.op == "GlobalAveragePool" else _OWN_DIMS.get(layer.kind, ())
    errors = [
        next((s[at] - t[at] for s, t in zip(seen, true, strict=True) if s[at] != t[at]), 0) for at in range(SLOTS)
    ]
    if layer.kind == LayerKind.CONCAT:
        axis = network.context.as_read(layer.node).from_end(site.attr("axis"))
        errors = [
            sum(s[at] - t[at] for s, t in zip(seen, true, strict=True))
            if at - SLOTS == axis
            else seen[0][at] - true[0][at]
            for at in range(SLOTS)
        ]
    return tuple(dim if at - SLOTS in own else max(dim + errors[at], 1) for at, dim in enumerate(result))


def shape_readers(network: Network, tensor: str) -> list[Layer]:
    """The layers whose values depend on a tensor's shape, looking through activations that work on any shape."""
    found, pending = [], [tensor]
    while pending:
        for reader in network.readers_of(pending.pop()):
            if (
                reader.kind in _ELEMENT_WISE or reader.activation in (ActivationType.SILU, ActivationType.LOGIT)
            ) and reader.node.op != "PRelu":
                pending.append(reader.output)
            elif reader.kind not in (LayerKind.RESHAPE, LayerKind.FLATTEN, LayerKind.OUTPUT):
                found.append(reader)
    return found


def convert_pooled_convs(network: Network) -> None:
    """A 1x1 Conv on a pooled 1x1 plane becomes a dense layer, whose channels lie along W."""
    dense_readers = network.context.profile.release.merges.dense_readers
    for layer in network.of_kind(LayerKind.CONVOLUTION):
        pool, site = network.source(layer), network.site(layer)
        if pool.node.op not in ("AveragePool", "GlobalAveragePool") or pool.readers != 1:
            continue
        weights, plane = site.shape(1) or (), (network.shape(layer.inputs[0]) or ())[-2:]
        if weights[2:] != (1, 1) or plane != (1, 1) or network.first_reader(layer, *dense_readers) is None:
            continue
        layer.kind = LayerKind.GEMM
        network.dissolved.add(layer.node)
        others = [reader for reader in shape_readers(network, layer.output) if reader.kind not in dense_readers]
        message = "after the global average, TIDL makes it a dense layer"
        if site.attr("group", 1) > 1:
            message += " and ignores its groups"
        elif others and weights[0] > 1:
            message += f" with its channels along W, where {named(others[0].entry)} misreads them"
        else:
            continue
        network.report(faults.POOLED_CONV, layer.node, message, network.edge_into(layer.entry))


def merge_flattens(network: Network) -> None:
    for layer in network.of_kind(LayerKind.FLATTEN):
        source = network.source(layer)
        kept, meant = network.shape(layer.inputs[0]), network.shape(layer.output)
        others = [reader for reader in network.readers_of(layer.inputs[0]) if reader is not layer]
        if kept is None or meant is None:
            continue
        if others and kept == meant and math.prod(kept) == kept[WIDTH]:
            message = f"TIDL removes it by renaming its input, which {named(others[0].entry)} still reads"
            network.report(faults.SHARED_RESHAPE, layer.node, message, network.edge_into(layer.node))
        if (
            others
            or kept == meant
            or source.kind not in (LayerKind.RESHAPE, LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM)
        ):
            continue
        # A lone long dim is moved to W for these readers, which here is right.
        if max(kept) == meant[WIDTH] == math.prod(meant) and network.first_reader(
            layer, LayerKind.SOFTMAX, LayerKind.GEMM, LayerKind.MATMUL
        ):
            continue
        if victims := shape_readers(network, layer.output):
            shape = format_shape(network.site(layer).shape())
            message = f"TIDL drops it after {named(source.node)}, so {named(victims[0].entry)} sees {shape}"
            network.report(faults.DROPPED_FLATTEN, layer.node, message, network.edge_into(layer.node))


def check_moved_columns(network: Network) -> None:
    """Before a Softmax or a product with a constant, a Reshape (or a reduction's) moves a lone long dim to W."""
    for layer in network.of_kind(LayerKind.RESHAPE, LayerKind.REDUCE_MEAN, LayerKind.REDUCE_SUM):
        shape, reader = (
            network.shape(layer.output),
            network.first_reader(layer, LayerKind.SOFTMAX, LayerKind.GEMM, LayerKind.MATMUL),
        )
        if (
            shape is None
            or reader is None
            or len(reader.inputs) > 1
            or shape[WIDTH] != 1
            or not 1 < max(shape) == math.prod(shape)
        ):
            continue
        message = f"TIDL turns the column {format_shape(network.site(layer).out_shape())} that it reads into a row"
        network.report(faults.COLUMN_AS_ROW, reader.node, message, network.edge_into(reader.entry, layer.nodes))


def join_transposes(network: Network) -> None:
    for first in network.of_kind(LayerKind.TRANSPOSE):
        second = network.first_reader(first, LayerKind.TRANSPOSE)
        if second is None or len(network.readers_of(second.output)) > 1:
            continue
        edge = network.edge_into(second.node)
        there, back = permutation(network.site(first)) or (), permutation(network.site(second)) or ()
        others = [reader for reader in network.readers_of(first.output) if reader is not second]
        if others and list(back) != sorted(back):
            message = f"TIDL joins it into {named(first.node)}, so {named(others[0].entry)} gets the joined order too"
            network.report(faults.SHARED_TRANSPOSE, second.node, message, edge)
        elif network.first_reader(second, LayerKind.OUTPUT) and [
            there[axis] for axis in back if axis < len(there)
        ] == sorted(back):
            message = f"it cancels {named(first.node)}; TIDL removes both, and '{second.output}' comes back empty"
            network.report(faults.LOST_OUTPUT, second.node, message, edge)
