"""Concat, Reshape, Flatten, Transpose and GridSample."""

import math
from itertools import pairwise

from tidlcheck.checks.registry import CheckSite, check, listing
from tidlcheck.graph import format_shape
from tidlcheck.graph.views import permutation


@check("concat-form", "it joins tensors that are not {allowed}")
def tensor_types(site: CheckSite, *, allowed: list[str]) -> str | None:
    for name in (*site.node.reads, site.node.output):
        if (dtype := site.type_of(name).dtype) not in (None, *allowed):
            return f"it joins {dtype} tensors; TIDL takes {listing(allowed)}"
    return None


@check("constant-node", "all its inputs are constants of a type that it takes")
def some_variable(site: CheckSite, *, types: list[str]) -> str | None:
    if not site.variables and site.dtype() in types:
        return "all its inputs are constant, which crashes TIDL's parser"
    return None


@check("concat-form", "it has more than {most} constant input")
def constant_count(site: CheckSite, *, most: int) -> str | None:
    count = len(site.constants)
    return f"it has {count} constant inputs; TIDL takes {most}" if count > most else None


@check("outer-concat", "a dim left of the last three is above 1")
def single_volume(site: CheckSite) -> str | None:
    dims = site.dims_of(site.node.output)
    if math.prod(dims[:-3]) > 1:
        return f"TI's float kernel gets a Concat of {format_shape(dims)} wrong, so calibration measures wrong values"
    return None


@check("reshape-form", "it has `allowzero` and a 0 in its shape")
def no_literal_zero(site: CheckSite) -> str | None:
    return "it has allowzero and a 0 in its shape" if site.attr("allowzero") and 0 in (site.ints(1) or ()) else None


@check("unrecorded-shape", "the volumes recorded for its input and output differ, an unrecorded one counting as 1")
def same_volume(site: CheckSite) -> str | None:
    before = site.dims(0)
    after = site.dims_of(site.node.output)
    if math.prod(before) == math.prod(after):
        return None
    shapes = " and ".join(format_shape(site.type_of(name).dims) for name in (site.node.input(0), site.node.output))
    return f"the file records its input and output as {shapes}, and TIDL needs equal volumes"


@check("wrong-default", "`axis` is left out and the first dim is above 1; it flattens from axis 0")
def flatten_axis_written(site: CheckSite) -> str | None:
    if "axis" not in site.node.attrs and site.dims(0)[:1] not in ((), (1,)):
        return "axis is left out, and TIDL then flattens the first dim too"
    return None


@check("wrong-default", "`keepdims` is left out, and the axis is dropped")
def keepdims_written(site: CheckSite) -> str | None:
    axes = site.ints(1, "axes")
    # With nothing but 1s to its left, dropping the axis changes none of TIDL's six right-aligned slots.
    if "keepdims" in site.node.attrs or not axes or math.prod(site.dims(0)[: axes[0]]) == 1:
        return None
    return "keepdims is left out, and TIDL then drops the axis"


@check(
    "transpose-order",
    "above rank {free_rank}, the last axis moves to the front and too few neighbouring axes stay together",
)
def transpose_order(site: CheckSite, *, free_rank: int) -> str | None:
    perm = permutation(site)
    if perm is None or len(perm) <= free_rank:
        return None
    last = len(perm) - 1
    needed = len(perm) - free_rank
    runs = sum(b == a + 1 for a, b in pairwise(perm))
    to_first = perm[0] == last and runs < needed
    to_second = needed > 1 and perm[1] == last and runs + (perm[0] == 0) < needed
    return f"its perm is {list(perm)}, which moves the last axis too far forward" if to_first or to_second else None


@check("attribute-value", "its grid's last dim is not {size}, or is not recorded")
def planar_grid(site: CheckSite, *, size: int) -> str | None:
    grid = site.dims(1)
    return (
        None if grid[-1:] == (size,) else f"its grid is {format_shape(grid or None)}; TIDL needs a last dim of {size}"
    )


@check("attribute-value", "its grid or offsets, input {index}, are variable; a PC build hung on that")
def constant_positions(site: CheckSite, *, index: int) -> str | None:
    if site.node.input(index) in site.graph.inputs:
        return "its positions are a graph input; TI's importer, built for a PC, hung while raising those to 16 bits"
    return None


@check("transpose-order", "it moves the first of four or more axes")
def batch_stays(site: CheckSite) -> str | None:
    perm = permutation(site) or ()
    return f"its perm is {list(perm)}, which moves the batch" if len(perm) >= 4 and perm[0] else None


@check("transpose-order", "above rank {free_rank}, it moves the last axis")
def last_axis_stays(site: CheckSite, *, free_rank: int) -> str | None:
    perm = permutation(site) or ()
    is_moved = len(perm) > free_rank and perm[-1] != len(perm) - 1
    return f"its perm is {list(perm)}; above {free_rank} dims, the last axis must stay" if is_moved else None


@check("reshape-form", "it changes the batch of a tensor of 4 dims")
def keeps_batch(site: CheckSite) -> str | None:
    before = site.true.shape() or ()
    after = site.true.out_shape() or ()
    if before and after and 4 in (len(before), len(after)) and before[0] != after[0]:
        return f"it makes {format_shape(after)} of {format_shape(before)}, which changes the batch"
    return None


@check("reshape-form", "it is neither in a shuffle nor makes a vector behind {after}")
def merges_away(site: CheckSite, *, after: list[str]) -> str | None:
    producer = site.graph.producers.get(site.node.input(0))
    shapes = (site.true.shape() or (), site.true.out_shape() or ())
    if producer is not None and producer.op in after and all(sum(dim > 1 for dim in shape) <= 1 for shape in shapes):
        return None
    return f"TIDL has no layer for Reshape, and merges one only behind {listing(after)}, or into a shuffle"


@check("ignored-attribute", "its `axis` gives another result than 1, which is used")
def flattens_each_image(site: CheckSite) -> str | None:
    before = site.true.shape()
    after = site.true.out_shape()
    if before and after and after[0] != before[0]:
        return f"TIDL ignores its axis of {site.attr('axis')}, and flattens from axis 1"
    return None


@check("ignored-attribute", "its mode is DCR, and it makes more than one channel")
def channel_major_blocks(site: CheckSite) -> str | None:
    if site.attr("mode", "DCR") == "DCR" and (site.true.out_shape() or ())[1:2] != (1,):
        return "its mode is DCR, and TIDL is only known to order the blocks as CRD does"
    return None


@check("attribute-value", "it repeats more than {most} axes")
def few_repeats(site: CheckSite, *, most: int) -> str | None:
    count = sum(times != 1 for times in site.ints(1) or ())
    return f"it repeats {count} axes; the limit is {most}" if count > most else None


@check("pattern-only", "it is not in a channel or pixel shuffle, nor of {rank} dims and behind a Reshape")
def follows_reshape(site: CheckSite, *, rank: int) -> str | None:
    producer = site.graph.producers.get(site.node.input(0))
    if producer is not None and producer.op == "Reshape" and len(site.true.shape() or ()) == rank:
        return None
    return f"TIDL is known to take Transpose only inside a channel or pixel shuffle, or of {rank} dims behind a Reshape"
