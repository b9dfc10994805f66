"""The general cure for a faulty merge: a layer that TIDL merges with nothing."""

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.exactness import may_be_non_finite
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require


@rewrite("barrier", priority=100)
def barrier(match: Match) -> Build:
    """Keep two layers apart with LeakyRelu(alpha=1), or write a Relu as LeakyRelu(alpha=0)."""
    edge = known(match.finding.edge, "no single connection is at fault")
    reader = known(match.graph.producers.get(edge.reader), "the tensor at fault is read only as an output")
    require(edge.tensor in reader.inputs, "the connection at fault is inside a nested graph")
    require(match.type_of(edge.tensor).dtype == "float32", "the tensor at fault is not float32")
    producer = match.graph.producers.get(edge.tensor)
    is_apart = producer is not None and producer.op == "LeakyRelu" and producer.attrs.get("alpha") == 1
    require(not is_apart, "the layers are apart already")

    def build(b: Builder) -> None:
        # LeakyRelu(alpha=0) gives NaN for minus infinity, where Relu gives 0.
        if reader.op == "Relu" and not may_be_non_finite(match.graph, edge.tensor):
            b.replace(b.op("LeakyRelu", edge.tensor, alpha=0.0), node=reader)
        else:
            apart = b.barrier(edge.tensor)
            b.update(reader, [apart if name == edge.tensor else name for name in reader.inputs])

    return build
