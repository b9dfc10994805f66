"""Copies of tensors that TI's execution provider lists wrongly at a subgraph's border."""

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require


@rewrite("copy-outputs", priority=10)
def copy_outputs(match: Match) -> Build:
    """Pass a node's results through LeakyRelu(alpha=1), so that each leaves the subgraph for one purpose."""
    graph, node = match.graph, match.node
    is_repeated = match.finding.edge is not None
    if is_repeated:
        copied = [known(match.finding.edge).tensor]
    else:
        copied = [name for name in node.outputs if name in graph.output_set or len(graph.readers(name)) > 1]
    require(all(match.type_of(name).dtype == "float32" for name in copied), "the tensor at fault is not float32")
    consumers = list(dict.fromkeys(consumer for name in copied for consumer in graph.readers(name)))
    require(not any(consumer.captures for consumer in consumers), "a nested graph may read the tensor at fault")

    def build(b: Builder) -> None:
        results = b.multi(node.op, *node.inputs, count=len(node.outputs), **node.attrs)
        sources = dict(zip(node.outputs, results, strict=True))
        b.replace(*(b.barrier(sources[name]) if name in copied else sources[name] for name in node.outputs))
        if is_repeated:
            for consumer in consumers:
                b.update(consumer, [sources[name] if name in copied else name for name in consumer.inputs])

    return build
