"""TIDL takes a tensor of four dims for NHWC, and goes by fixed axes whatever the node says."""

from tidlcheck.checks.registry import CheckSite, check
from tidlcheck.graph import format_shape
from tidlcheck.graph.tensorflow import is_channels_first, sole_user, source_of


@check("data-format", "its `data_format` is NCHW")
def channels_last(site: CheckSite) -> str | None:
    return "its data_format is NCHW, and TIDL computes it as NHWC" if is_channels_first(site) else None


@check("rank-limit", "an operand does not have 4 dims")
def four_dims(site: CheckSite, *, operands: int = 1) -> str | None:
    for shape in map(site.shape, range(operands)):
        if shape is not None and len(shape) != 4:
            return f"its input is {format_shape(shape)}, and TIDL's axes for it fit only tensors of 4 dims"
    return None


@check("broadcast-shape", "its operands differ in rank")
def equal_ranks(site: CheckSite) -> str | None:
    a = site.shape(0)
    b = site.shape(1)
    if a is None or b is None or len(a) == len(b) or site.constants:
        return None
    return f"it adds {format_shape(a)} and {format_shape(b)}, whose axes TIDL orders differently"


@check("rank-limit", "its input neither has 4 dims, nor comes from a MatMul that nothing else reads")
def bias_has_channels(site: CheckSite) -> str | None:
    producer = source_of(site.graph, site.node.input(0))
    is_dense = producer is not None and producer.op == "MatMul" and sole_user(site.graph, producer.output) is site.node
    return None if is_dense else four_dims(site)


@check("softmax-other-axis", "its input has 4 dims")
def softmax_of_rows(site: CheckSite) -> str | None:
    shape = site.shape() or ()
    if len(shape) == 4 and shape[2:] != (1, 1):
        return f"TIDL normalises {format_shape(shape)} along W, instead of the channels"
    return None


@check("reshape-form", "its result has more than {most} dims; the importer then reads past the end of the shape")
def flat_result(site: CheckSite, *, most: int) -> str | None:
    shape = site.constant(1)
    if shape is None or shape.size <= most:
        return None
    return f"it makes {shape.size} dims; above {most}, TIDL takes sizes from uninitialised memory"


@check("reshape-form", "it drops other axes than H and W of 4")
def squeezes_plane(site: CheckSite) -> str | None:
    if sorted(site.attr("squeeze_dims", ())) == [1, 2] and site.rank() in (None, 4):
        return None
    return f"its squeeze_dims are {list(site.attr('squeeze_dims', ()))}; only [1, 2] of 4 dims is known to work"


@check("reduce-form", "its batch is above 1")
def single_batch(site: CheckSite) -> str | None:
    batch = (site.shape() or (1,))[0]
    return f"its batch is {batch}; TIDL takes 1 here" if batch > 1 else None


@check("pad-form", "it pads the batch or the channels; those amounts are ignored")
def pads_rows_and_columns(site: CheckSite) -> str | None:
    before = site.shape()
    after = site.out_shape()
    if before is None or after is None or before[::3] == after[::3]:
        return None
    return f"it pads {format_shape(before)} to {format_shape(after)}, and TIDL pads only H and W"


@check("reduce-form", "its axes are not H and W")
def averages_plane(site: CheckSite) -> str | None:
    shape = site.shape()
    axes = site.constant(1)
    if shape is None:
        return None
    if axes is not None and not axes.file and len(shape) == 4:
        listed = {axis % 4 for axis in site.ints(1) or ()}
        if all((at in listed) == (at in (1, 2)) or shape[at] == 1 for at in range(4)):
            return None
    return f"it averages {format_shape(shape)} to {format_shape(site.out_shape())}, and TIDL always averages H and W"
