"""Slice, Split, Gather and the scatters."""

import math
from itertools import pairwise

from tidlcheck.checks.registry import CheckSite, check, listing
from tidlcheck.graph import format_shape
from tidlcheck.graph.views import SliceAxis, cuts

_INT64_MAX = 2**63 - 1


@check("slice-form", "it cuts more than one axis")
def one_cut(site: CheckSite) -> str | None:
    starts = site.ints(1, "starts")
    return f"it cuts {len(starts)} axes at once; TIDL takes one" if starts is not None and len(starts) != 1 else None


@check("slice-form", "it gives its bounds as inputs, without `axes`")
def axes_given(site: CheckSite) -> str | None:
    return None if site.node.input(3) or "starts" in site.node.attrs else "it has no axes input, and TIDL needs that"


@check("slice-form", "its step is not 1")
def unit_step(site: CheckSite, *, free_from_rank: int | None = None) -> str | None:
    steps = [step for step in site.ints(4) or () if step != 1]
    is_free = free_from_rank is not None and len(site.dims(0)) >= free_from_rank
    return f"its step is {steps[0]}; TIDL takes 1" if steps and not is_free else None


def _cut_axis(site: CheckSite) -> int | None:
    """Of a Slice or Split, counted from the end."""
    if site.node.op == "Split":
        return site.from_end(site.attr("axis", 0))
    slices = cuts(site)
    return site.from_end(slices[0].axis) if slices else None


@check("slice-form", "it cuts the first axis of a tensor of rank {rank}")
def spares_first_slot(site: CheckSite, *, rank: int) -> str | None:
    return f"it cuts the first of {rank} axes, which TIDL keeps for the batch" if _cut_axis(site) == -rank else None


@check("slice-form", "it cuts an axis that, counted from the end, is not {allowed}")
def cuts_inner_axis(site: CheckSite, *, allowed: list[int]) -> str | None:
    axis = _cut_axis(site)
    return (
        None
        if axis in (None, *allowed)
        else f"it cuts axis {axis}, counted from the end; TIDL takes {listing(allowed)}"
    )


@check("slice-form", "its axis is negative")
def axis_from_the_front(site: CheckSite) -> str | None:
    axes = [site.attr("axis", 0)] if site.node.op == "Split" else [cut.axis for cut in cuts(site) or ()]
    return f"its axis is {min(axes)}, and TIDL counts only from the front" if min(axes, default=0) < 0 else None


@check("slice-form", "its batch is above 1")
def unbatched(site: CheckSite) -> str | None:
    dims = site.dims(0)
    return f"its input is {format_shape(dims)}; TIDL takes a batch of 1" if len(dims) >= 4 and dims[0] > 1 else None


@check("operator-opset", "an input gives unequal sizes; they are ignored")
def sizes_as_attribute(site: CheckSite) -> str | None:
    is_uneven = len(set(site.ints(1) or ())) > 1
    return "TIDL reads its sizes only from the attribute that opset 13 replaced by an input" if is_uneven else None


def _as_int32(bound: int, is_input: bool) -> int:
    return 2**31 - 1 if is_input and bound == _INT64_MAX else (bound + 2**31) % 2**32 - 2**31


def _misread_bounds(site: CheckSite) -> tuple[range, range] | None:
    """The positions meant and those that TIDL takes, if they differ."""
    slices = cuts(site)
    shape = site.shape()
    if not slices or not shape or slices[0].step != 1:
        return None
    cut = slices[0]
    is_input = "starts" not in site.node.attrs
    read = SliceAxis(cut.axis, _as_int32(cut.start, is_input), _as_int32(cut.end, is_input), 1)
    meant = cut.indices(shape[cut.axis])
    taken = read.indices(shape[cut.axis])
    return None if meant == taken else (meant, taken)


@check("slice-bounds", "a bound does not fit 32 bits, and is cut to another position")
def bounds_fit(site: CheckSite) -> str | None:
    if (misread := _misread_bounds(site)) is None:
        return None
    meant, taken = misread
    return (
        f"TIDL cuts its bounds to 32 bits, and takes {taken.start}:{taken.stop} instead of {meant.start}:{meant.stop}"
    )


@check("slice-bounds", "a bound that is cut to 32 bits leaves nothing")
def bounds_leave_something(site: CheckSite) -> str | None:
    misread = _misread_bounds(site)
    return "TIDL cuts its bounds to 32 bits, which leaves an empty tensor" if misread and not misread[1] else None


@check("outer-axis-slice", "it cuts an axis left of the last three, into unequal parts or with a dim above 1 before it")
def outer_cut(site: CheckSite) -> str | None:
    axis = _cut_axis(site)
    shape = site.shape()
    if axis is None or shape is None or axis >= -3:
        return None
    parts = [site.out_shape(index) for index in range(len(site.node.outputs))]
    if math.prod(shape[:axis]) > 1 and parts != [shape]:
        return f"TIDL ignores the dims before axis {axis + len(shape)} of {format_shape(shape)}, and takes one run"
    return "TIDL gives its unequal outputs one another's shapes" if parts != parts[::-1] else None


@check("gather-form", "its data is constant")
def variable_data(site: CheckSite) -> str | None:
    return "its data is a constant; TIDL picks from variables only" if 0 in site.constants else None


@check("gather-form", "its indices have a dim above 1 before their last")
def flat_indices(site: CheckSite) -> str | None:
    dims = site.dims(1)
    return f"its indices are {format_shape(dims)}; TIDL takes a vector" if set(dims[:-1]) - {1} else None


def is_one_run(indices: tuple[int, ...] | None) -> bool:
    return indices is not None and all(b - a == 1 for a, b in pairwise(indices))


def gather_becomes_slice(site: CheckSite) -> bool:
    dims = site.dims(0)
    axis = site.from_end(site.attr("axis", 0))
    indices = site.ints(1)
    if not indices or -axis > len(dims):
        return False
    is_run = is_one_run(tuple(index + dims[axis] if index < 0 else index for index in indices))
    return is_run and (axis >= -3 or math.prod(dims[:axis]) == 1 or (dims[axis] == 1 and len(indices) == 1))


@check("gather-form", "a dim before its axis is not 1, unless it amounts to a Slice or Reshape")
def gathers_outermost(site: CheckSite) -> str | None:
    dims = site.dims(0)
    axis = site.from_end(site.attr("axis", 0))
    indices = site.ints(1)
    if -axis > len(dims) or math.prod(dims[:axis]) == 1:
        return None
    if (axis >= -3 and is_one_run(indices)) or (dims[axis] == 1 and site.dims(1) in ((), (1,)) and indices):
        return None
    return f"it gathers along axis {axis + len(dims)} of {format_shape(dims)}; TIDL needs dims of 1 before the axis"


@check("gather-form", "a dim before its axis is not 1, or its indices are not a vector")
def gathers_leading(site: CheckSite) -> str | None:
    dims = site.dims(0)
    axis = site.attr("axis", 0)
    if math.prod(dims[:axis]) > 1:
        return f"it gathers along axis {axis} of {format_shape(dims)}; TIDL needs dims of 1 before the axis"
    return None if len(site.dims(1)) == 1 else f"its indices are {format_shape(site.dims(1))}; TIDL takes a vector"


def _gathers_inside(site: CheckSite) -> int | None:
    """The axis, from the end, of a Gather that stays one and has dims above 1 before that axis."""
    axis = site.from_end(site.attr("axis", 0))
    return axis if math.prod(site.dims(0)[:axis]) > 1 and not gather_becomes_slice(site) else None


@check("gather-form", "it stays a Gather, on an axis but -2, with a dim above 1 before that axis")
def gathers_lines(site: CheckSite) -> str | None:
    axis = _gathers_inside(site)
    return None if axis in (None, -2) else f"it gathers inside {format_shape(site.dims(0))}; TIDL gathers whole lines"


@check("gather-first-plane", "it stays a Gather, on axis -2, with a dim above 1 before that axis")
def gathers_one_plane(site: CheckSite) -> str | None:
    return (
        f"TIDL gathers from the first plane of {format_shape(site.dims(0))} only"
        if _gathers_inside(site) == -2
        else None
    )


@check("scatter-form", "it adds, all its inputs are variable, and its updates have more than one channel")
def scatter_one_channel(site: CheckSite) -> str | None:
    updates = site.dims(2)
    if site.attr("reduction") == "add" and len(site.variables) == 3 and len(updates) >= 3 and updates[-3] > 1:
        return f"it adds updates of {format_shape(updates)}; TIDL takes one channel"
    return None


@check("scatter-form", "its indices address neither single elements nor whole rows")
def scatter_depth(site: CheckSite) -> str | None:
    depth = site.dims(1)[-1:]
    rank = len(site.dims_of(site.node.output))
    if depth and depth[0] not in (rank, rank - 1):
        return f"its indices have a depth of {depth[0]} into {rank} dims; TIDL scatters elements or rows"
    return None


@check("scatter-form", "it has a reduction, and constant data that is not all zeros")
def scatter_into_zeros(site: CheckSite) -> str | None:
    data = site.value(0) if site.attr("reduction", "none") != "none" else None
    return "it reduces into a constant that is not all zeros" if data is not None and data.any() else None


@check("scatter-base", "it has a reduction and variable data, which is taken to be zero")
def scatter_base_constant(site: CheckSite) -> str | None:
    if site.attr("reduction", "none") != "none" and 0 in site.variables:
        return "TIDL warns that it takes the data for zeros; its reference kernel does not, but the device's may"
    return None


@check("scatter-form", "its updates have more than one channel")
def one_channel_updates(site: CheckSite) -> str | None:
    updates = site.dims(2)
    return f"its updates are {format_shape(updates)}; TIDL takes one channel" if updates[-3:-2] > (1,) else None


@check("scatter-base", "its data is not a constant of zeros, and is taken to be")
def scatters_onto_zeros(site: CheckSite) -> str | None:
    data = site.value(0)
    return "TIDL takes its data for zeros" if data is None or data.any() else None
