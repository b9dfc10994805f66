"""Where a tensor comes from."""

from tidlcheck.graph import Graph, Node

_MAX_STEPS = 6


def route(graph: Graph, tensor: str) -> tuple[list[Node], str]:
    """The last few nodes that lead to a tensor, earliest first, and the tensor at which they start."""
    nodes: list[Node] = []
    while tensor not in graph.constants and tensor in graph.producers and len(nodes) < _MAX_STEPS:
        nodes.append(graph.producers[tensor])
        reads = nodes[-1].reads
        if not reads:
            break
        tensor = next((name for name in reads if name not in graph.constants), reads[0])
    return nodes[::-1], tensor


def describe_route(graph: Graph, tensor: str) -> str:
    nodes, start = route(graph, tensor)
    if not nodes:
        return f"it is the graph input '{tensor}'"
    steps = " -> ".join(node.op for node in nodes) + f" '{nodes[-1].label}'"
    origin = "constant " if start in graph.constants else "graph input " if start not in graph.producers else ""
    return f"it comes from {origin}'{start}' through {steps}"


def fixed_tensors(graph: Graph) -> set[str]:
    """Those that depend on no input."""
    fixed = set(graph.constants)
    for node in graph.nodes:
        if fixed.issuperset(node.reads):
            fixed.update(node.outputs)
    return fixed
