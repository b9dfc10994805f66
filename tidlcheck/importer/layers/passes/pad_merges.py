"""Pads that merge into a Conv or pool, and where the windows of those layers then start."""

import math
from dataclasses import dataclass

from tidlcheck.checks.registry import size
from tidlcheck.graph.views import Padding, padding, window
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named


@dataclass(frozen=True)
class _Axis:
    """One spatial axis of a Conv or pool, as the model means it."""

    length: int
    stride: int
    extent: int
    own: tuple[int, int]
    merged: tuple[int, int]
    count: int
    """The output's length."""

    @property
    def begin(self) -> int:
        return self.own[0] + self.merged[0]

    @property
    def end(self) -> int:
        return self.own[1] + self.merged[1]

    @property
    def overhang(self) -> int:
        """How far the windows reach beyond the input, both sides together."""
        return (self.count - 1) * self.stride + self.extent - self.length


def _axes(network: Network, layer: Layer) -> list[_Axis] | None:
    site = network.site(layer)
    seen, before, after = window(site), network.shape(layer.inputs[0]), site.out_shape()
    pad = None if layer.pad is None else padding(site.at(layer.pad))
    if seen is None or before is None or after is None or len(seen.kernel) != 2:
        return None
    return [
        _Axis(
            before[at],
            seen.strides[at],
            seen.extent[at],
            (seen.begin[at], seen.end[at]),
            (0, 0) if pad is None else (pad.begin[at], pad.end[at]),
            after[at],
        )
        for at in (-2, -1)
    ]


def reaches_padding(network: Network, layer: Layer) -> bool:
    return any(axis.begin > 0 or axis.overhang > 0 for axis in _axes(network, layer) or ())


def is_padding_layer(network: Network, layer: Layer) -> bool:
    """Whether the reference kernels give this layer's input a padded buffer."""
    if layer.kind == LayerKind.RESIZE:
        return True
    axes = (
        _axes(network, layer)
        if layer.kind in (LayerKind.CONVOLUTION, LayerKind.DECONVOLUTION, LayerKind.POOLING)
        else None
    )
    if axes is None or _is_global(network, layer, axes):
        return False
    if any(axis.begin or axis.end for axis in axes):
        return True
    if layer.kind == LayerKind.POOLING:
        return any(axis.extent == 3 or axis.overhang > 0 for axis in axes)
    return layer.kind == LayerKind.CONVOLUTION and all(axis.extent == axis.stride == 2 for axis in axes)


def merge_pads(network: Network) -> None:
    for layer in network.of_kind(LayerKind.PAD):
        pad, reader = (
            padding(network.site(layer)),
            network.first_reader(layer, LayerKind.CONVOLUTION, LayerKind.POOLING),
        )
        if pad is None or len(pad.begin) < 2:
            continue
        if reader is None or layer.readers != 1 or not _takes(network, reader, pad):
            network.note("unmerged-pad", layer.node, "it stays a layer of its own")
            continue
        reader.pad = layer.node
        edge = network.edge_into(reader.node)
        if _repeats_the_window(network, reader, pad):
            network.fused.add(layer.node)
        elif flaw := _merge_flaw(network, layer, reader, pad):
            network.report(faults.PAD_MERGE, layer.node, f"TIDL merges it into {named(reader.node)}, {flaw}", edge)
        network.absorb_source(reader, layer)


def convert_negative_pads(network: Network) -> None:
    """The importer does not reset its crop between Pads."""
    cropped: set[int] = set()
    for layer in network.of_kind(LayerKind.PAD):
        pad = padding(network.site(layer))
        sides = set() if pad is None else {at for at, amount in enumerate(pad.begin[-2:] + pad.end[-2:]) if amount < 0}
        shape = network.shape(layer.inputs[0])
        if (
            pad
            and shape
            and any(shape[at] + min(pad.begin[at], 0) + min(pad.end[at], 0) <= 0 for at in (-2, -1)[-len(pad.begin) :])
        ):
            network.report(faults.EMPTY_TENSOR, layer.node, "TIDL crops before it pads, which leaves nothing")
        elif sides and cropped - sides:
            network.report(faults.CARRIED_OVER_CROP, layer.node, "TIDL also crops the sides that another Pad crops")
        cropped |= sides


def _takes(network: Network, reader: Layer, pad: Padding) -> bool:
    if reader.node.op in ("AveragePool", "GlobalAveragePool"):
        return True
    seen = window(network.site(reader))
    return seen is not None and [k // 2 for k in seen.kernel[:2]] == list(map(max, pad.begin[-2:], pad.end[-2:]))


def _merge_flaw(network: Network, layer: Layer, reader: Layer, pad: Padding) -> str | None:
    amounts, seen = pad.begin + pad.end, window(network.site(reader))
    if any(pad.begin[:-2] + pad.end[:-2]) or (pad.value and any(amounts)) or min(amounts) < 0:
        return "as zeros on H and W only"
    if reader.kind == LayerKind.CONVOLUTION and seen is not None and any(seen.pads):
        return f"and drops that one's own pads {list(seen.pads)}"
    if reader.node.op == "GlobalAveragePool" and any(amounts):
        return "which then averages without the padding"
    if reader.node.op == "MaxPool" and any(amounts) and layer.inputs[0] not in network.context.non_negative:
        rectified = all(
            later.kind == LayerKind.RELU or (later.lowest >= 0 and later.kind == LayerKind.CLIP)
            for later in network.readers_of(reader.output)
        )
        return None if rectified else "where its zeros take no part in the maximum"
    return None


def _repeats_the_window(network: Network, reader: Layer, pad: Padding) -> bool:
    """Whether the padding only repeats cells that each maximum sees anyway, so that its mode does not matter."""
    seen = window(network.site(reader))
    if reader.node.op != "MaxPool" or seen is None or any(seen.pads + pad.begin[:-2] + pad.end[:-2]):
        return False
    is_centred = all(k % 2 for k in seen.kernel) and not reader.node.attrs.get("ceil_mode")
    return min(pad.begin + pad.end) >= 0 and (pad.mode == "edge" or (pad.mode == "reflect" and is_centred))


def check_windows(network: Network) -> None:
    for layer in network.of_kind(LayerKind.CONVOLUTION, LayerKind.POOLING):
        axes = _axes(network, layer)
        fault = None if axes is None else _window_fault(network, layer, axes)
        if layer.pad is not None:
            if fault is not None and fault[0] != faults.EMPTY_TENSOR:
                message = f"TIDL merges it into {named(layer.node)}, and then {fault[1]}"
                network.report(faults.PAD_MERGE, layer.pad, message, network.edge_into(layer.node))
                continue
            if layer.pad not in network.faulty:
                network.note("merged-pad", layer.pad, f"it merges into {named(layer.node)}")
        if fault is not None:
            network.report(fault[0], layer.node, f"TIDL {fault[1]}")


def _is_global(network: Network, layer: Layer, axes: list[_Axis]) -> bool:
    kernel, plane = [axis.extent for axis in axes], [axis.length for axis in axes]
    swapped = network.context.profile.is_osrt and kernel == plane[::-1] and layer.pad is None
    return layer.node.op == "AveragePool" and (kernel == plane or swapped)


def _window_fault(network: Network, layer: Layer, axes: list[_Axis]) -> tuple[faults.Fault, str] | None:
    """The finding's name, and what TIDL does."""
    if _is_global(network, layer, axes):
        exact = all(axis.count == 1 and not axis.begin and axis.extent == axis.length for axis in axes)
        return None if exact else (faults.AVERAGE_AS_GLOBAL, "takes the pool for a global average, with a 1x1 output")
    if any(axis.length + axis.begin + axis.end < axis.extent for axis in axes) and not layer.node.attrs.get(
        "ceil_mode"
    ):
        return faults.EMPTY_TENSOR, "makes an empty tensor of it, as the window is larger than the input"
    mode = layer.node.attrs.get("auto_pad", "NOTSET")
    end_heavy = all(axis.own[0] < axis.own[1] for axis in axes)
    if layer.kind == LayerKind.POOLING:
        end_heavy = end_heavy or mode == "SAME_UPPER"
        starts = [_pool_start(axis, end_heavy) for axis in axes]
    else:
        if layer.pad is None and mode == "NOTSET":
            sizes = tuple((a.length + a.begin + max(a.own) - a.extent) // a.stride + 1 for a in axes)
            if sizes != tuple(axis.count for axis in axes):
                return (
                    faults.SHIFTED_WINDOW,
                    f"raises its end pads to its start pads, which makes its output {size(sizes)}",
                )
        if _grows(axes) and any(axis.stride > 1 for axis in axes):
            return faults.SHIFTED_WINDOW, "pads an output that is larger than the input as if the stride were 1"
        starts = _conv_starts(axes, end_heavy, raises_ends=layer.pad is None and mode == "NOTSET")
    if starts != [axis.begin for axis in axes]:
        meant = [axis.begin for axis in axes]
        return faults.SHIFTED_WINDOW, f"starts the windows {starts} pixels before the input instead of {meant}"
    if layer.kind == LayerKind.POOLING and any(
        (axis.count - 1) * axis.stride >= axis.length + axis.begin for axis in axes
    ):
        return faults.SHIFTED_WINDOW, "makes a last window that lies wholly in the padding"
    if layer.node.op == "AveragePool" and not all(
        _same_divisors(a, layer.node.attrs.get("count_include_pad", 0), end_heavy) for a in axes
    ):
        return faults.AVERAGE_DIVISOR, "divides by other counts at the border, whatever count_include_pad says"
    return None


def _pool_start(axis: _Axis, end_heavy: bool) -> int:
    """The window that `ceil_mode` adds does not count."""
    overhang = axis.overhang - axis.stride * (axis.overhang > axis.begin + axis.end)
    return (max(overhang, 0) + (not end_heavy)) // 2


def _grows(axes: list[_Axis]) -> bool:
    return any(axis.count > axis.length for axis in axes) and all(axis.count >= axis.length for axis in axes)


def _conv_starts(axes: list[_Axis], end_heavy: bool, raises_ends: bool) -> list[int]:
    pads = [(axis.begin, max(axis.begin, axis.end) if raises_ends else axis.end) for axis in axes]
    if all(axis.extent == 1 for axis in axes):
        return [axis.begin if axis.stride == 1 else _pool_start(axis, end_heavy) for axis in axes]
    if all(axis.extent == axis.stride == 2 for axis in axes):
        if any(begin > end for begin, end in pads):
            return [max(begin, end + 1) for begin, end in pads]
        return [
            max(begin, end - 1) + end_heavy * (math.trunc((axis.overhang + 1) / 2) - 1)
            for axis, (begin, end) in zip(axes, pads, strict=True)
        ]
    if _grows(axes):
        if all(axis.extent == 2 for axis in axes) and any(begin != end for begin, end in pads):
            return [max(pad) + 1 for pad in pads]
        return [
            math.ceil((axis.count - axis.length) / 2) + (axis.extent - 1) // 2 - (end_heavy and axis.extent % 2 == 0)
            for axis in axes
        ]
    return [
        max(pad) + end_heavy * (math.trunc(axis.overhang / 2) - axis.extent // 2)
        for axis, pad in zip(axes, pads, strict=True)
    ]


def _same_divisors(axis: _Axis, counts_own_pads: bool, end_heavy: bool) -> bool:
    """TIDL counts all start padding, and of the end padding only what the larger pad has over the start."""
    larger = max(axis.own) + max(axis.merged)
    larger -= bool(larger and end_heavy and axis.stride == 2 and axis.length % 2 == 0)
    first = -axis.merged[0] - counts_own_pads * axis.own[0]
    last = axis.length + axis.merged[1] + counts_own_pads * axis.own[1]
    for start in (-axis.begin, (axis.count - 1) * axis.stride - axis.begin):
        stop = start + axis.extent
        if min(stop, last) - max(start, first) != min(stop, axis.length + larger - axis.begin) - start:
            return False
    return True
