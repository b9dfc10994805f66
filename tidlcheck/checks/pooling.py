"""MaxPool, AveragePool and GlobalAveragePool."""

import math

from tidlcheck.checks.convolution import Form, outside_forms, planar
from tidlcheck.checks.registry import CheckSite, check, size
from tidlcheck.graph import format_shape
from tidlcheck.graph.views import padding, window


def _taken_for_global(site: CheckSite) -> bool:
    """osrt compares the kernel with the plane's sides swapped; the stand-alone importer compares them rightly."""
    plane = (site.true.shape() or ())[-2:]
    kernel = site.attr("kernel_shape", ())
    if len(kernel) > 2:
        return True
    if site.profile.is_osrt:
        plane = plane[::-1]
    return site.node.op == "AveragePool" and kernel == plane


@check("pool-shape", "it is none of {forms}; an average over the whole plane is exempt")
def pool_form(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = planar(site)
    if geometry is None or _taken_for_global(site):
        return None
    producer = site.graph.producers.get(site.node.input(0))
    pads = set(geometry.pads)
    if site.merged and producer is not None and producer.op == "Pad" and (merged := padding(site.at(producer))):
        pads = {own + added for own, added in zip(geometry.begin, merged.begin[-2:], strict=False)}
    if any(
        form.admits(geometry.kernel, geometry.strides) and (form.pad is None or pads == {form.pad}) for form in forms
    ):
        return None
    return "it has " + outside_forms(geometry, forms)


@check("ignored-attribute", "`ceil_mode` adds a row or column")
def rounds_down(site: CheckSite) -> str | None:
    geometry = window(site.true)
    before = site.true.shape()
    after = site.true.out_shape()
    if not site.attr("ceil_mode") or geometry is None or before is None or after is None:
        return None
    axes = zip(before[2:], geometry.begin, geometry.end, geometry.extent, geometry.strides, strict=True)
    floored = tuple((length + begin + end - extent) // stride + 1 for length, begin, end, extent, stride in axes)
    return None if floored == after[2:] else f"without ceil_mode its output is {size(floored)}, not {size(after[2:])}"


@check("pool-shape", "its kernel has three entries, the last being 1; it is run as a global pool")
def planar_pool(site: CheckSite) -> str | None:
    return "it is 3-dimensional, and TIDL pools the whole plane instead" if len(site.attr("kernel_shape")) > 2 else None


@check("global-pool-size", "it averages a whole plane of more than {cells} cells, or of a tensor above rank {rank}")
def global_pool_size(site: CheckSite, *, cells: int, rank: int) -> str | None:
    dims = site.dims(0)
    if site.node.op == "AveragePool" and not _taken_for_global(site):
        return None
    if len(dims) > rank and site.node.op == "GlobalAveragePool":
        return f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {rank}"
    if math.prod(dims[2:]) > cells:
        return f"it averages {size(dims[2:])} = {math.prod(dims[2:])} cells; the limit is {cells}"
    return None
