"""Cast, which TIDL takes only on the graph's border, and then ignores."""

from tidlcheck.analysis.ranges import non_negative_tensors
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import RESHAPES, require_float
from tidlcheck.fixes.onnx.masking import ceiling
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Node

_MOVES = RESHAPES | {"Transpose", "Slice", "Gather"}
"""They give the same result before or after a Cast of their first input."""


def _repeated(b: Builder, chain: list[Node], x: str) -> str:
    for node in chain:
        x = b.op(node.op, x, *node.inputs[1:], **node.attrs)
    return x


@rewrite("cast-at-input", cures=["pass-through"], ops=["Cast"], priority=10)
def cast_at_input(match: Match) -> Build:
    """Move a Cast to float32 ahead of the nodes that only rearrange a graph input."""
    require_float(match)
    graph, x = match.graph, match.node.inputs[0]
    chain: list[Node] = []
    while (producer := graph.producers.get(x)) is not None and producer.op in _MOVES and not producer.domain:
        chain.insert(0, producer)
        x = producer.inputs[0]
    require(chain and x in graph.inputs, "its input is more than a rearranged graph input")
    return lambda b: b.replace(_repeated(b, chain, b.op("Cast", x, **match.node.attrs)))


@rewrite("cast-at-output", cures=["pass-through"], ops=["Cast"], priority=20)
def cast_at_output(match: Match) -> Build:
    """Move a Cast of indices behind the nodes that only reshape them into a graph output."""
    require(match.dtype() == "int64", "it does not cast indices")
    graph, y = match.graph, match.node.output
    chain: list[Node] = []
    while (reader := graph.sole_reader(y)) is not None and reader.op in RESHAPES and reader.inputs[0] == y:
        chain.append(reader)
        y = reader.output
    require(chain and y in graph.output_set, "its result is more than reshaped into a graph output")
    x = match.node.inputs[0]
    return lambda b: b.replace(b.op("Cast", _repeated(b, chain, x), **match.node.attrs), node=chain[-1])


@rewrite("truncate-with-floor", cures=["dropped-cast", "pass-through"], ops=["Cast"], priority=30)
def truncate_with_floor(match: Match) -> Build:
    """Truncate with Floor where a float is cast to a wide integer, and drop a cast there and back."""
    graph, node = match.graph, match.node
    is_back = match.dtype() in ("int32", "int64") and match.type_of(node.output).dtype == "float32"
    there = graph.producers.get(node.inputs[0]) if is_back else node
    there = known(there if there is not None and there.op == "Cast" else None, "its integers do not come from floats")
    x, whole = there.inputs[0], there.output
    is_wide = match.type_of(x).dtype == "float32" and match.type_of(whole).dtype in ("int32", "int64")
    require(is_wide, "it does not cast from float32 to int32 or int64")
    readers = graph.readers(whole)
    backs = [r for r in readers if r.op == "Cast" and match.type_of(r.output).dtype == "float32"]
    require(backs, "its integers are not cast back to floats")

    def build(b: Builder) -> None:
        if x in non_negative_tensors(graph):
            result = b.op("Floor", x)
        else:
            result = b.op("Max", b.op("Floor", x), b.op("Min", ceiling(b, x), 0.0))
        for back in backs:
            b.replace(result, node=back)

    return build
