"""A graph's nodes as the page describes them: tensors, attributes, and where each parameter comes from."""

from collections.abc import Iterator, Mapping
from typing import Any

from tidlcheck.analysis.routes import describe_route, fixed_tensors
from tidlcheck.errors import ModelError
from tidlcheck.graph import UNKNOWN, Constant, Graph, Node, Types, format_shape
from tidlcheck.render.html.view import Box, Look, Port

_SHOWN_VALUES = 8
_SHOWN_ITEMS = 32
BORDER = Look("border", "an input or output")


def boxes_of(
    graph: Graph, types: Types, looks: Mapping[Node, Look], input_looks: Mapping[str, Look]
) -> tuple[tuple[Box, ...], dict[str, int]]:
    """The inputs, the nodes that have a look, and the outputs; and the box of each tensor."""
    fixed = fixed_tensors(graph)
    nodes = [node for node in _drawing_order(graph, fixed) if node in looks]
    place = {name: at for at, name in enumerate(graph.inputs)}
    place.update((name, at) for at, node in enumerate(nodes, len(place)) for name in node.outputs if name)
    ends = {name: at for at, name in enumerate(graph.outputs, len(graph.inputs) + len(nodes))}

    def spelled(name: str) -> str:
        tensor = graph.constants[name].type if name in graph.constants else types.get(name, UNKNOWN)
        return f"{tensor.dtype or ''} {format_shape(tensor.dims)}".strip()

    def shape(name: str) -> str:
        dims = types.get(name, UNKNOWN).dims
        return "" if dims is None else format_shape(dims)

    def read(name: str) -> Port:
        return Port(name, spelled(name), _origin(graph, types, name, fixed), (place[name],) if name in place else ())

    def made(name: str) -> Port:
        readers = [place[reader.output] for reader in graph.readers(name) if reader.output in place]
        if name in ends:
            readers.append(ends[name])
        return Port(name, spelled(name), "", tuple(readers))

    boxes = [Box("input", name, shape(name), input_looks.get(name, BORDER), (), (made(name),)) for name in graph.inputs]
    for node in nodes:
        inputs = tuple(map(read, node.reads))
        outputs = tuple(made(name) for name in node.outputs if name)
        attributes = tuple(_attributes(node))
        boxes.append(Box(node.op, node.label, shape(node.output), looks[node], inputs, outputs, attributes))
    boxes += [Box("output", name, shape(name), BORDER, (read(name),)) for name in graph.outputs]
    return tuple(boxes), place


def _drawing_order(graph: Graph, fixed: set[str]) -> list[Node]:
    """The file's, but what only prepares a parameter waits for its first reader. Exporters put all that at the top."""
    order: dict[Node, None] = {}
    for root in sorted(graph.nodes, key=lambda node: node.output in fixed):
        pending = [(root, False)]
        visited = set()
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                order[node] = None
            elif node not in order and node not in visited:
                visited.add(node)
                producers = [graph.producers[name] for name in reversed(node.reads) if name in graph.producers]
                pending += [(node, True), *((producer, False) for producer in producers)]
    return list(order)


def _origin(graph: Graph, types: Types, name: str, fixed: set[str]) -> str:
    producer = graph.producers.get(name)
    if (constant := graph.constants.get(name)) is not None:
        where = "outside the file" if constant.file else "in the file"
        if producer is not None:
            where = f"in the Constant node {producer.label!r}"
        return f"stored {where}{_values(constant)}"
    if producer is None:
        return "an input of the graph"
    if name in fixed:
        return f"not stored, but computed from constants: {describe_route(graph, name)}"
    if (types.get(name, UNKNOWN).dtype or "").startswith("float"):
        return ""  # An activation's way is in the drawing. That of a computed shape is hard to follow there.
    return describe_route(graph, name)


def _values(constant: Constant) -> str:
    if constant.size > _SHOWN_VALUES or constant.file:
        return ""
    try:
        return ": " + ", ".join(map(_spelled, constant.value().ravel().tolist()[:_SHOWN_VALUES]))
    except ModelError:
        return ""


def _attributes(node: Node) -> Iterator[tuple[str, str]]:
    if node.domain:
        yield "domain", node.domain
    yield from ((name, _spelled(value)) for name, value in node.attrs.items())


def _spelled(value: Any) -> str:
    if isinstance(value, Constant):
        return f"{value.dtype} {format_shape(value.shape)}{_values(value)}"
    if isinstance(value, tuple):
        items = [_spelled(item) for item in value[:_SHOWN_ITEMS]]
        if len(value) > _SHOWN_ITEMS:
            items.append(f"and {len(value) - _SHOWN_ITEMS:,} more")
        return f"[{', '.join(items)}]"
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, int | str | bytes | None):
        return str(value)
    return f"a graph of {len(value.node)} nodes" if hasattr(value, "node") else "not shown"
