"""Transposes, which TIDL bypasses. A converter from ONNX leaves a pair around every convolution and pool."""

from functools import partial

from tidlcheck.analysis.tensorflow.inference import BINARY
from tidlcheck.edit.tensorflow import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.rewrite import AnyBuild
from tidlcheck.fixes.step import step
from tidlcheck.graph import Graph, Node, Shape, Site
from tidlcheck.graph.tensorflow import BATCH_NORMS, CONVOLUTIONS, POOLS, is_channels_first, permutation

_CELL_BY_CELL = (
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Identity"),
    *("Neg", "Abs", "Sqrt", "Rsqrt", "Square", "Exp", "Log", *BINARY),
)
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_MAX_DISTANCE = 32


@step("cancel-transposes")
def cancel_transposes(graph: Graph, analyses: AnalysisCache) -> list[tuple[Node, AnyBuild]]:
    """Move Transposes past the nodes that do not mind the layout, until they meet and cancel."""
    builds = ((node, _plan(Site(graph, node, analyses.types(graph)))) for node in graph.nodes if len(node.outputs) == 1)
    return [(node, build) for node, build in builds if build is not None]


def _plan(site: Site) -> AnyBuild | None:
    node, graph = site.node, site.graph
    if node.op in (*CONVOLUTIONS, *POOLS, *BATCH_NORMS, "BiasAdd") and is_channels_first(site) and site.rank() == 4:
        return partial(_channels_last, node)
    producers = [graph.producers.get(name) for name in node.inputs if name not in graph.constants]
    orders = {producer and permutation(site.at(producer)) for producer in producers}
    if len(orders) != 1 or not (order := orders.pop()) or site.out_shape() is None:
        return None
    sources = {producer.output: producer.inputs[0] for producer in producers if producer}
    if (own := permutation(site)) is not None:
        return lambda builder: builder.replace(builder.transpose(sources[node.inputs[0]], [order[at] for at in own]))
    if node.op == "Mean":
        return partial(_mean, site, order, sources)
    is_free = node.op in (*_CELL_BY_CELL, "Pad", "ConcatV2") and len(site.out_shape() or ()) == len(order)
    return partial(_sink, site, order, sources) if is_free else None


def _sink(site: Site, order: Shape, sources: dict[str, str], builder: Builder) -> None:
    node, back = site.node, [order.index(axis) for axis in range(len(order))]
    inputs, attrs = [], {}
    for at, name in enumerate(node.inputs):
        if (values := site.value(at)) is None:
            inputs.append(sources[name])
        elif node.op == "Pad":
            inputs.append(builder.ints(values[back]))
            attrs["Tpaddings"] = "int32"
        elif node.op == "ConcatV2" and at == len(node.inputs) - 1:
            inputs.append(builder.ints(order[values.item()]))
            attrs["Tidx"] = "int32"
        else:
            full = values.reshape((1,) * (len(order) - values.ndim) + values.shape)
            inputs.append(builder.constant(full.transpose(back), values.dtype.name))
    builder.replace(builder.transpose(builder.like(node, inputs, **attrs), order))


def _mean(site: Site, order: Shape, sources: dict[str, str], builder: Builder) -> None:
    axes = sorted({order[axis] for axis in site.ints(1) or ()})
    kept = [axis for axis in order if axis not in axes or site.attr("keep_dims")]
    result = builder.like(site.node, [sources[site.node.inputs[0]], builder.ints(axes)], Tidx="int32")
    builder.replace(builder.transpose(result, [sorted(kept).index(axis) for axis in kept]))


def _channels_last(node: Node, builder: Builder) -> None:
    lists = {name: node.attrs[name] for name in ("strides", "dilations", "ksize") if node.attrs.get(name)}
    attrs = {name: [sizes[axis] for axis in _TO_NHWC] for name, sizes in lists.items()}
    if pads := node.attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = [pads[2 * axis + side] for axis in _TO_NHWC for side in (0, 1)]
    inputs = [builder.transpose(node.inputs[0], _TO_NHWC), *node.inputs[1:]]
    builder.replace(builder.transpose(builder.like(node, inputs, data_format="NHWC", **attrs), _TO_NCHW))


def meets_its_inverse(site: Site) -> bool:
    """Whether a Transpose lies near one that undoes it, with only nodes between that it can pass."""
    if (order := permutation(site)) is None:
        return False
    graph = site.graph
    for forwards in (True, False):
        node: Node | None = site.node
        for _ in range(_MAX_DISTANCE):
            if node is None:
                break
            producers = (graph.producers.get(name) for name in node.inputs if name not in graph.constants)
            node = next(iter(graph.readers(node.output) if forwards else producers), None)
            if node is not None and (other := permutation(site.at(node))) is not None and len(other) == len(order):
                if [order[axis] for axis in other] == sorted(order):
                    return True
                break
            if node is not None and node.op not in (*_CELL_BY_CELL, "Pad", "ConcatV2"):
                break
    return False
