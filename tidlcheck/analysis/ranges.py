"""What can be said of a tensor's sign without running the model."""

from tidlcheck.graph import Graph, Site
from tidlcheck.graph.views import clip_bounds, padding

_NEVER_NEGATIVE = frozenset({"Relu", "Sigmoid", "HardSigmoid", "Abs", "Exp", "Sqrt", "Softmax", "Softplus"})
_KEEP_THE_SIGN = frozenset(
    {
        *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceSum", "ReduceMax"),
        *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather", "Expand", "Tile"),
        *("DepthToSpace", "SpaceToDepth", "Identity", "Upsample", "LeakyRelu", "PRelu", "Elu", "Tanh", "HardSwish"),
    }
)
_COMBINE = frozenset({"Add", "Sum", "Mul", "Div", "Concat", "Min"})
_MAX_SCANNED = 4096


def non_negative_tensors(graph: Graph) -> frozenset[str]:
    """The tensors that hold no negative value, whatever the input."""
    found: set[str] = set()

    def holds(name: str) -> bool:
        constant = graph.constants.get(name)
        if constant is None:
            return name in found
        return constant.size <= _MAX_SCANNED and constant.dtype == "float32" and bool((constant.value() >= 0).all())

    for node in graph.nodes:
        site, op = Site(graph, node, {}), node.op
        if node.domain:
            continue
        if op == "Clip":
            low, high = clip_bounds(site)
            result = low is not None and high is not None and high >= 0 and (low >= 0 or holds(node.input(0)))
        elif op == "Pad":
            pad = padding(site)
            result = pad is not None and pad.value is not None and pad.value >= 0 and holds(node.input(0))
        elif op in _KEEP_THE_SIGN or (op == "Resize" and site.attr("mode") != "cubic"):
            result = holds(node.input(0)) or (op == "LeakyRelu" and site.attr("alpha") == 0)
        elif op == "Mul" and node.input(0) == node.input(1):
            result = True
        elif op == "Max":
            result = any(map(holds, node.reads))
        else:
            result = op in _NEVER_NEGATIVE or (op in _COMBINE and all(map(holds, node.reads)))
        if result:
            found.update(node.outputs)
    return frozenset(found)
