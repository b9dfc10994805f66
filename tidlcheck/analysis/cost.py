"""How much arithmetic a node does."""

import math

from tidlcheck.graph import Graph, Shape, Site, Types

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def multiply_accumulates(site: Site) -> int:
    """For convolutions, matrix products and recurrent layers; 0 for the rest. An open dim counts as 1."""
    op, node = site.node.op, site.node
    if site.graph.format == "tflite":
        return _in_tflite(site)
    if site.graph.format == "tensorflow":
        return _in_tensorflow(site)
    if op not in ("Conv", "DeformConv", "ConvTranspose", "MatMul", "Gemm", "Einsum", *_GATES):
        return 0
    data, weights, result = (_sizes(site, name) for name in (node.input(0), node.input(1), node.output))
    if not data or not weights:
        return 0
    if op in ("Conv", "DeformConv"):
        return math.prod(result) * math.prod(weights[1:])
    if op == "ConvTranspose":
        return math.prod(data) * math.prod(weights[1:])
    if op in _GATES:
        return math.prod(data[:2]) * (math.prod(weights) + math.prod(_sizes(site, node.input(2))))
    if op == "Einsum":
        terms = site.attr("equation", "").partition("->")[0].replace(" ", "").split(",")
        sizes: dict[str, int] = {}
        for term, shape in zip(terms, (data, weights), strict=False):
            sizes.update(zip(reversed(term.replace("...", "+*#")), reversed(shape), strict=False))
        return math.prod(sizes.values())
    return math.prod(result) * data[0 if site.attr("transA") else -1]


def _in_tensorflow(site: Site) -> int:
    weights = _sizes(site, site.node.input(1))
    inner = weights[1:] if site.attr("transpose_b") else weights[:1]
    depth = {"Conv2D": weights[:3], "DepthwiseConv2dNative": weights[:2], "MatMul": inner}.get(site.node.op)
    return math.prod(_sizes(site, site.node.output)) * math.prod(depth) if depth else 0


def _in_tflite(site: Site) -> int:
    node = site.node
    weights = _sizes(site, node.input(1))
    if node.op == "TRANSPOSE_CONV":
        return math.prod(_sizes(site, node.input(2))) * math.prod(weights[:3])
    depths = {"CONV_2D": weights[1:], "FULLY_CONNECTED": weights[1:], "DEPTHWISE_CONV_2D": weights[1:3]}
    depths["BATCH_MATMUL"] = _sizes(site, node.input(0))[-1:]
    return math.prod(_sizes(site, node.output)) * math.prod(depths[node.op]) if node.op in depths else 0


def total_multiply_accumulates(graph: Graph, types: Types) -> int:
    return sum(multiply_accumulates(Site(graph, node, types)) for node in graph.nodes)


def _sizes(site: Site, tensor: str) -> Shape:
    return tuple(dim if isinstance(dim, int) and dim >= 0 else 1 for dim in site.type_of(tensor).dims or ())
