"""Where the windows of a convolution or pool start, and what an average divides by.

The importer does not keep a layer's pads. It works out their total afresh from the input's and output's sizes, and
splits it in two (tidl_setLRTBpad). The result is right only where that happens to give the model's start pads.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from tidlcheck.checks.registry import size
from tidlcheck.importer import faults
from tidlcheck.importer.faults import Fault
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named
from tidlcheck.importer.layers.passes import final_check
from tidlcheck.importer.layers.passes.window_axes import Axis, Pads, axes_of, is_2x2_of_stride_2, is_taken_for_global


class _Flaw(NamedTuple):
    fault: Fault
    action: str
    """What TIDL does, as the rest of a sentence."""


@final_check("onnx")
def check_windows(network: Network) -> None:
    """Where a Pad has been merged into the layer, a flaw is reported at the Pad, as keeping that apart cures it."""
    for layer in network.of_kind(LayerKind.CONVOLUTION, LayerKind.POOLING):
        flaw = _flaw(network, layer)
        if layer.pad is not None:
            if flaw is not None and flaw.fault is not faults.EMPTY_TENSOR:
                message = f"TIDL merges it into {named(layer.node)}, and then {flaw.action}"
                network.report(faults.PAD_MERGE, layer.pad, message, network.edge_into(layer.node))
                continue
            if layer.pad not in network.faulty:
                network.note("merged-pad", layer.pad, f"it merges into {named(layer.node)}")
        if flaw is not None:
            network.report(flaw.fault, layer.node, f"TIDL {flaw.action}")


@final_check("onnx")
def check_overruns(network: Network) -> None:
    """Behind the Pad layer that it adds, the importer gives a 2x2 kernel a start pad and no end pad.

    The PC kernels take the larger pad for both sides, and so write a row into the next channel. Most then compute that
    channel over it. The vectorised kernel for 8 bits comes back for each channel's last pixels, and the row stays.
    """
    profile = network.context.profile
    if profile.is_float or profile.target.bits != 8:
        return
    for layer in network.of_kind(LayerKind.CONVOLUTION):
        axes = axes_of(network, layer)
        if axes is None or any(axis.extent != 2 or axis.stride != 1 for axis in axes):
            continue
        if _grows(axes) and _convolution_flaw(layer, axes) is None:
            message = "its output is larger than its input, so TI's PC kernels can leave stray values in the first row"
            edge = None if layer.pad is None else network.edge_into(layer.node)
            network.report(faults.OVERRUN_CONV, layer.node, message, edge)


def _flaw(network: Network, layer: Layer) -> _Flaw | None:
    axes = axes_of(network, layer)
    if axes is None:
        return None
    if is_taken_for_global(network, layer, axes):
        if all(axis.output_length == 1 and axis.begin == 0 and axis.extent == axis.input_length for axis in axes):
            return None
        return _Flaw(faults.AVERAGE_AS_GLOBAL, "takes the pool for a global average, with a 1x1 output")
    window_is_too_large = any(axis.extent > axis.begin + axis.input_length + axis.end for axis in axes)
    if window_is_too_large and not layer.node.attrs.get("ceil_mode"):
        return _Flaw(faults.EMPTY_TENSOR, "makes an empty tensor of it, as the window is larger than the input")
    if layer.kind is LayerKind.POOLING:
        return _pool_flaw(layer, axes)
    return _convolution_flaw(layer, axes)


def _has_larger_end_pads(axes: list[Axis]) -> bool:
    """The importer then gives the odd cell of a total to the end (TIDL_StrideOffsetCenter), and else to the start."""
    return all(axis.own_pads.begin < axis.own_pads.end for axis in axes)


def _start_after_split(axis: Axis, odd_cell_at_end: bool) -> int:
    """The start pad that tidl_setLRTBpad gives: half of the total that the sizes call for."""
    total = axis.overhang
    if total > axis.begin + axis.end:
        # The window that ceil_mode adds does not count.
        total -= axis.stride
    total = max(total, 0)
    if odd_cell_at_end:
        return total // 2
    return (total + 1) // 2


def _shifted(axes: list[Axis]) -> _Flaw:
    meant = [axis.begin for axis in axes]
    return _Flaw(faults.SHIFTED_WINDOW, f"starts the windows at another pixel than the start pads {meant} call for")


# Pools


def _pool_flaw(layer: Layer, axes: list[Axis]) -> _Flaw | None:
    attributes = layer.node.attrs
    odd_cell_at_end = _has_larger_end_pads(axes) or attributes.get("auto_pad") == "SAME_UPPER"
    if any(_start_after_split(axis, odd_cell_at_end) != axis.begin for axis in axes):
        return _shifted(axes)
    if any(axis.last_start >= axis.input_length for axis in axes):
        return _Flaw(faults.SHIFTED_WINDOW, "makes a last window that lies wholly in the padding")
    if layer.node.op == "AveragePool":
        counts_own_pads = bool(attributes.get("count_include_pad"))
        if not all(_divides_rightly(axis, counts_own_pads, odd_cell_at_end) for axis in axes):
            action = "divides by other counts at the border, whatever count_include_pad says"
            return _Flaw(faults.AVERAGE_DIVISOR, action)
    return None


def _divides_rightly(axis: Axis, counts_own_pads: bool, odd_cell_at_end: bool) -> bool:
    """Whether the first and the last window count as many cells as in the model.

    TIDL counts all the start padding, and of the end padding only what the larger pad has over the start pad.
    """
    larger_pad = max(axis.own_pads) + max(axis.merged_pads)
    if larger_pad and odd_cell_at_end and axis.stride == 2 and axis.input_length % 2 == 0:
        # tidl_poolPadParams takes one cell off.
        larger_pad -= 1
    tidl_stop = axis.input_length + larger_pad - axis.begin

    # In the model a Pad's zeros are data, and so always count.
    model_start = -axis.merged_pads.begin
    model_stop = axis.input_length + axis.merged_pads.end
    if counts_own_pads:
        model_start -= axis.own_pads.begin
        model_stop += axis.own_pads.end

    for start in (-axis.begin, axis.last_start):
        stop = start + axis.extent
        model_count = min(stop, model_stop) - max(start, model_start)
        tidl_count = min(stop, tidl_stop) - start
        if tidl_count != model_count:
            return False
    return True


# Convolutions


def _convolution_flaw(layer: Layer, axes: list[Axis]) -> _Flaw | None:
    # The parser raises each end pad in a Conv's own list to its start pad.
    raises_end_pads = layer.pad is None and layer.node.attrs.get("auto_pad", "NOTSET") == "NOTSET"
    if raises_end_pads:
        lengths = tuple(_length_with_raised_end_pad(axis) for axis in axes)
        if lengths != tuple(axis.output_length for axis in axes):
            action = f"raises its end pads to its start pads, which makes its output {size(lengths)}"
            return _Flaw(faults.SHIFTED_WINDOW, action)
    if _grows(axes) and any(axis.stride > 1 for axis in axes):
        return _Flaw(faults.SHIFTED_WINDOW, "pads an output that is larger than the input as if the stride were 1")
    if not _convolution_starts_rightly(axes, raises_end_pads):
        return _shifted(axes)
    return None


def _length_with_raised_end_pad(axis: Axis) -> int:
    padded_length = axis.begin + axis.input_length + max(axis.own_pads)
    return (padded_length - axis.extent) // axis.stride + 1


def _grows(axes: list[Axis]) -> bool:
    """Whether the output is larger than the input. The importer then puts a Pad layer before the convolution."""
    differences = [axis.output_length - axis.input_length for axis in axes]
    return min(differences) >= 0 and max(differences) > 0


def _convolution_starts_rightly(axes: list[Axis], raises_end_pads: bool) -> bool:
    odd_cell_at_end = _has_larger_end_pads(axes)
    has_larger_start_pad = not raises_end_pads and any(axis.begin > axis.end for axis in axes)

    if all(axis.extent == 1 for axis in axes):
        strided = [axis for axis in axes if axis.stride != 1]
        return all(_start_after_split(axis, odd_cell_at_end) == axis.begin for axis in strided)

    if is_2x2_of_stride_2(axes):
        if has_larger_start_pad:
            # The kernel's new zeros and the extra pad go to the end, which must leave the start pad the larger.
            return all(axis.begin > axis.end for axis in axes)
        return all(_start_of_enlarged_kernel(axis, odd_cell_at_end) == axis.begin for axis in axes)

    if _grows(axes):
        has_uneven_pads = has_larger_start_pad or any(axis.begin < axis.end for axis in axes)
        if has_uneven_pads and all(axis.extent == 2 for axis in axes):
            return False
        return all(_start_behind_added_pad(axis, odd_cell_at_end) == axis.begin for axis in axes)

    return all(_usual_start(axis, odd_cell_at_end) == axis.begin for axis in axes)


def _usual_start(axis: Axis, odd_cell_at_end: bool) -> int:
    """The kernel takes the larger pad for both sides.

    With larger end pads it then moves the windows on, by what half the kernel has over half the overhang.
    """
    start = max(axis.begin, axis.end)
    if odd_cell_at_end:
        start -= axis.extent // 2 - math.trunc(axis.overhang / 2)
    return start


def _start_of_enlarged_kernel(axis: Axis, odd_cell_at_end: bool) -> int:
    """A 2x2 kernel of stride 2 becomes 3x3, with zeros in front and one more start pad (TIDL_tfOutReshapeConvLayer).

    It starts as usual for that kernel, and its own cells come one later.
    """
    enlarged = replace(axis, extent=axis.extent + 1, own_pads=Pads(axis.own_pads.begin + 1, axis.own_pads.end))
    return _usual_start(enlarged, odd_cell_at_end) - 1


def _start_behind_added_pad(axis: Axis, odd_cell_at_end: bool) -> int:
    """The Pad layer supplies half the growth, and the convolution pads as for an output of the same size."""
    added = math.ceil((axis.output_length - axis.input_length) / 2)
    start = added + (axis.extent - 1) // 2
    if odd_cell_at_end and axis.extent % 2 == 0:
        start -= 1
    return start
