"""Operators that work along an axis: reductions, Softmax, ArgMax, TopK and the normalisations."""

import math

from tidlcheck.checks.registry import CheckSite, check, effective_rank, listing
from tidlcheck.graph import format_shape
from tidlcheck.graph.views import reduced_axes, softmax_axis


def _axis_among(site: CheckSite, given: int, allowed: list[int]) -> str | None:
    if site.from_end(given) in allowed:
        return None
    rank = len(site.dims(site.first_variable))
    axis = f"{given} of {rank}" if rank else str(given)
    return f"its axis is {axis}; TIDL takes {listing(allowed)}, counted from the end"


@check("reduce-form", "its axis, counted from the end, is not {allowed}")
def axis(site: CheckSite, *, allowed: list[int], default: int, needs_rank: bool = False) -> str | None:
    given = site.attr("axis", default)
    if needs_rank and given >= 0 and not site.dims(site.first_variable):
        return f"its axis is {given}, and its input's shape is not in the file"
    return _axis_among(site, given, allowed)


@check("reduce-form", "`axes` does not name exactly one axis")
def single_axis(site: CheckSite) -> str | None:
    axes = site.ints(1, "axes")
    if (axes is None and site.node.input(1)) or (axes is not None and len(axes) == 1):
        return None
    reduced = f"axes {list(axes)}" if axes else "all axes"
    return f"it reduces {reduced}; TIDL takes exactly one, named"


@check("reduce-form", "the reduced axis, counted from the end, is not {allowed}")
def reduced_axis(site: CheckSite, *, allowed: list[int]) -> str | None:
    axes = site.ints(1, "axes")
    return _axis_among(site, axes[0], allowed) if axes else None


@check("column-as-row", "it reduces a last axis of 1, or the only dim above 1 when that is not the last")
def not_a_column(site: CheckSite) -> str | None:
    shape = site.shape()
    axes = reduced_axes(site)
    if not shape or not axes:
        return None
    long = [at for at, dim in enumerate(shape) if dim > 1]
    if long and shape[-1] == 1 and (axes[0] == len(shape) - 1 or long == [axes[0]]):
        return f"TIDL turns its input {format_shape(shape)} into a row before reducing it"
    return None


@check("value-range", "it picks among more than {most} elements, so that the index wraps")
def index_fits(site: CheckSite, *, most: int) -> str | None:
    dims = site.dims(0)
    count = dims[site.attr("axis", 0)] if dims else 0
    return f"it picks among {count} elements, and its index wraps at {most}" if count > most else None


@check("softmax-axis", "its axis, counted from the end, is not {allowed}")
def softmax_axis_allowed(site: CheckSite, *, allowed: list[int]) -> str | None:
    # Before the model check, any Softmax over more than a vector has its axis set to H.
    if site.merged and sum(dim != 1 for dim in site.true.shape() or ()) != 1:
        return None
    return axis(site, allowed=allowed, default=-1, needs_rank=True)


@check("softmax-other-axis", "TIDL's one axis covers other elements than the model's, as below opset 13")
def softmax_same_elements(site: CheckSite) -> str | None:
    shape = site.shape()
    if not shape:
        return None
    rank = len(shape)
    meant = softmax_axis(site) % len(shape)
    # Only osrt's compilation sees ONNX's default axis.
    used = meant if site.profile.is_osrt else site.attr("axis", -1) % rank
    if used < rank - 1 and sum(dim != 1 for dim in shape) != 1:
        used = rank - 2
    covered = range(meant, rank) if site.graph.opset < 13 else [meant]
    if [at for at in covered if shape[at] > 1] == [at for at in [used] if shape[at] > 1]:
        return None
    wanted = f"axes {meant} to {rank - 1} together" if len(covered) > 1 else f"axis {meant}"
    return f"TIDL normalises axis {used} of {format_shape(shape)} instead of {wanted}"


@check("norm-form", "its scale or bias has a dim above 1 before its last")
def flat_parameters(site: CheckSite) -> str | None:
    for index in site.constants:
        dims = site.dims(index)
        rank = effective_rank(dims)
        if index and rank > 1 and math.prod(dims[: rank - 1]) != 1:
            return f"its parameter is {format_shape(dims)}; TIDL takes a vector"
    return None


@check("wrong-default", "`epsilon` is left out or 0, and becomes {used}")
def epsilon_written(site: CheckSite, *, used: float) -> str | None:
    # Only osrt's compilation sees ONNX's default.
    has_default = site.profile.is_osrt and "epsilon" not in site.node.attrs
    if has_default or site.attr("epsilon"):
        return None
    return f"epsilon is {site.attr('epsilon', 'left out')}, and TIDL then uses {used:g}"


@check("instance-norm-abort", "its scale is not all 1 or its bias not all 0; the tool can abort")
def no_learnt_terms(site: CheckSite) -> str | None:
    scale = site.value(1)
    bias = site.value(2)
    if scale is None or bias is None or ((scale == 1).all() and not bias.any()):
        return None
    return "it has a learnt scale or bias, which TIDL frees twice; the tool aborts for most channel counts"
