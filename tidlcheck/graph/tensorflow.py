"""Typed views of TensorFlow nodes."""

from tidlcheck.graph.model import Graph, Node
from tidlcheck.graph.site import Site
from tidlcheck.graph.tensors import Shape
from tidlcheck.graph.views import Window

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
POOLS = ("MaxPool", "AvgPool")
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
IDENTITIES = ("Identity", "ReadVariableOp", "StopGradient", "Snapshot")


def is_channels_first(site: Site) -> bool:
    return bool(site.attr("data_format") == "NCHW")


def data_inputs(node: Node) -> tuple[str, ...]:
    """The inputs that TIDL takes for other layers' outputs. The rest are parameters."""
    if node.op == "Add":
        return node.inputs
    if node.op == "ConcatV2":
        return node.inputs[:-1]
    return node.inputs[:1]


def plane(site: Site, sizes: Shape) -> Shape:
    """The entries for H and W, out of one for each axis."""
    return sizes[2:4] if is_channels_first(site) else sizes[1:3]


def window(site: Site) -> Window | None:
    """Of a convolution or pool. Without an input shape, SAME pads are those of stride 1."""
    kernel = plane(site, site.attr("ksize")) if site.node.op in POOLS else (site.shape(1) or ())[:2]
    if len(kernel) != 2:
        return None
    strides, dilations = plane(site, site.attr("strides")), plane(site, site.attr("dilations") or (1, 1, 1, 1))
    bare = Window(kernel, strides, dilations, (0, 0), (0, 0))
    if site.attr("padding") == "VALID":
        return bare
    if site.attr("padding") == "EXPLICIT":
        pads = site.attr("explicit_paddings")
        return Window(kernel, strides, dilations, plane(site, pads[::2]), plane(site, pads[1::2]))
    return padded_same(bare, plane(site, site.shape() or (1, 1, 1, 1)))


def padded_same(seen: Window, sizes: Shape) -> Window:
    totals = [max(e - (n % s or s), 0) for n, s, e in zip(sizes, seen.strides, seen.extent, strict=True)]
    begin, end = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return Window(seen.kernel, seen.strides, seen.dilations, begin, end)


def positions(seen: Window, sizes: Shape) -> Shape:
    """How many places the window takes on a plane of this size."""
    axes = zip(sizes, seen.begin, seen.end, seen.extent, seen.strides, strict=True)
    return tuple((n + b + e - k) // s + 1 for n, b, e, k, s in axes)


def _is_dropped(node: Node) -> bool:
    is_idle_pool = node.op in POOLS and node.attrs.get("ksize") == node.attrs.get("strides") == (1, 1, 1, 1)
    return node.op == "Identity" or is_idle_pool


def source_of(graph: Graph, tensor: str) -> Node | None:
    """The node that makes a tensor, looking through those that TIDL drops."""
    node = graph.producers.get(tensor)
    while node is not None and _is_dropped(node):
        node = graph.producers.get(node.input(0))
    return node


def sole_user(graph: Graph, tensor: str) -> Node | None:
    """The one node that reads a tensor, looking through those that TIDL drops."""
    node = graph.sole_reader(tensor)
    while node is not None and _is_dropped(node):
        node = graph.sole_reader(node.output)
    return node


def plane_pads(site: Site) -> tuple[Shape, Shape] | None:
    """The amounts before and after H and W, of a Pad of NHWC that pads nothing else."""
    amounts = site.constant(1)
    if amounts is None or amounts.file or amounts.shape != (4, 2) or amounts.dtype not in ("int32", "int64"):
        return None
    begin, end = map(tuple, amounts.value().T.tolist())
    return None if any(begin[::3] + end[::3]) else (begin[1:3], end[1:3])


def is_non_negative(graph: Graph, tensor: str) -> bool:
    source = source_of(graph, tensor)
    return source is not None and source.op in ("Relu", "Relu6", "Sigmoid")


def permutation(site: Site) -> Shape | None:
    """The order of a Transpose's axes, where that is stored."""
    order = site.constant(1) if site.node.op == "Transpose" else None
    if order is None or order.file or site.out_shape() is None:
        return None
    return tuple(axis % order.size for axis in site.ints(1) or ())
