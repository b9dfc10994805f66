"""TFLite operators that name axes or move data. TIDL keeps images as C,H,W, and transposes nothing at a reshape."""

import math

from tidlcheck.checks.registry import CheckSite, check, listing, size
from tidlcheck.graph import Site, format_shape
from tidlcheck.graph.tflite import reduced_axes

_RELABELLING = frozenset({"RESHAPE", "SQUEEZE"})
_MAX_LOOK_BACK = 64


def _is_channels_first(site: Site, tensor: str) -> bool:
    """Whether TIDL takes the last axis for channels: at rank 4, and at rank 3, 5 or 6 behind a reshape."""
    rank = len(site.type_of(tensor).dims or ())
    for _ in range(_MAX_LOOK_BACK if rank > 2 and rank != 4 else 0):
        source = site.graph.producers.get(tensor)
        if source is None or source.op in _RELABELLING:
            return source is not None
        tensor = next((name for name in source.reads if name not in site.graph.constants), "")
    return rank > 2


def _storage(site: Site, tensor: str) -> tuple[int, int] | None:
    """The positions and channels that TIDL stores transposed; None if its order is the model's."""
    shape = site.type_of(tensor).shape
    if shape is None or not _is_channels_first(site, tensor):
        return None
    positions = math.prod(shape[-3:-1])
    return (positions, shape[-1]) if positions > 1 and shape[-1] > 1 else None


@check("element-order", "the order of its elements depends on whether they are stored as H,W,C or as C,H,W")
def keeps_element_order(site: CheckSite) -> str | None:
    if _storage(site, site.node.input(0)) != _storage(site, site.node.output):
        shapes = f"{format_shape(site.shape())} to {format_shape(site.out_shape())}"
        return f"TIDL reshapes {shapes} in C,H,W order, and the model in H,W,C order"
    return None


@check("element-order", "its input is not one row, or is an image with several positions and channels")
def dense_input_flat(site: CheckSite) -> str | None:
    shape = site.dims(0)
    weights = site.dims(1)
    if len(weights) == 2 and math.prod(shape[1:]) != weights[1]:
        return f"TIDL takes all of {format_shape(shape)} for one row, and the model has rows of {weights[1]}"
    if _storage(site, site.node.input(0)):
        return f"TIDL flattens its input {format_shape(shape)} in C,H,W order, and the weights expect H,W,C"
    return None


@check("softmax-other-axis", "its input has rank 4, or is a reshaped tensor of rank 3 or more")
def softmax_on_width(site: CheckSite) -> str | None:
    shape = site.dims(0)
    if _is_channels_first(site, site.node.input(0)) and shape[-2:] != (1, 1) and set(shape[-3:-1]) != {1}:
        return f"TIDL normalises {format_shape(shape)} along its last axis but one, instead of the last"
    return None


@check("reduce-form", "its axes are not H and W")
def mean_over_plane(site: CheckSite) -> str | None:
    shape = site.dims(0)
    axes = reduced_axes(site)
    if (
        len(shape) == 4
        and axes is not None
        and all((at in axes) == (at in (1, 2)) or shape[at] == 1 for at in range(4))
    ):
        return None
    which = "that it computes" if axes is None else format_shape(axes)
    return f"it averages {format_shape(shape)} over the axes {which}, and TIDL always averages over H and W"


@check("reduce-form", "its axis is not the last of 4")
def arg_max_on_channels(site: CheckSite) -> str | None:
    axes = reduced_axes(site)
    rank = site.rank()
    if (axes, rank) == ((3,), 4):
        return None
    return f"its axis is {listing(axes or ['computed'])} of {rank} dims; TIDL takes the last of 4"


@check("concat-form", "its inputs do not have 4 dims")
def concat_rank(site: CheckSite) -> str | None:
    return None if site.rank() == 4 else f"it joins tensors of {site.rank()} dims; TIDL's axes fit only those of 4"


@check("concat-form", "its axis, as written, is not {axes}")
def concat_axis(site: CheckSite, *, axes: list[int]) -> str | None:
    axis = site.attr("axis", 0)
    return None if axis in axes else f"its axis is {axis}; TIDL takes {listing(axes)}"


@check("pad-form", "it pads the batch or the channels, or a tensor that does not have 4 dims")
def pads_plane_only(site: CheckSite) -> str | None:
    pads = site.ints(1)
    if pads is not None and (len(pads) != 8 or any(pads[:2] + pads[6:])):
        return f"its pads are {list(pads)}; TIDL pads only H and W of 4 dims"
    return None


def _cut_axes(site: CheckSite) -> dict[int, tuple[int, int]]:
    """The bounds as the importer reads them, on the axes where they are not those of the whole axis."""
    cuts = {}
    for axis, (length, start, end) in enumerate(
        zip(site.dims(0), site.ints(1) or (), site.ints(2) or (), strict=False)
    ):
        first, last = (site.attr(mask, 0) >> axis & 1 for mask in ("begin_mask", "end_mask"))
        if axis and (bounds := (0 if first else start, length if last else end)) != (0, length):
            cuts[axis] = bounds
    return cuts


@check("slice-form", "it does other than cut one of H, W and C of a single image, in steps of 1")
def one_plain_cut(site: CheckSite) -> str | None:
    shape = site.dims(0)
    steps = site.ints(3)
    if any(map(site.attr, ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"))):
        return "it has an ellipsis, or adds or removes an axis; TIDL takes none of these"
    if len(shape) != 4 or shape[0] != 1:
        return f"its input is {format_shape(shape)}; TIDL slices 4 dims with a batch of 1"
    if steps != (1, 1, 1, 1):
        return f"its steps are {'computed' if steps is None else size(steps)}; TIDL takes four steps of 1"
    if not all(0 <= site.attr(mask, 0) < 2 ** len(shape) for mask in ("begin_mask", "end_mask")):
        return "its masks name more than 4 axes"
    count = len(_cut_axes(site))
    return None if count == 1 else f"it has bounds on {count} axes; TIDL takes exactly one"


@check("slice-bounds", "a bound is negative or beyond the axis")
def bounds_inside(site: CheckSite) -> str | None:
    for axis, bounds in _cut_axes(site).items():
        if not 0 <= bounds[0] < bounds[1] <= site.dims(0)[axis] or site.attr("offset"):
            return f"TIDL takes its bounds {list(bounds)} as they stand, on an axis of {site.dims(0)[axis]}"
    return None
