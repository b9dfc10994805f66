"""Which constants say what a model does (shapes, axes, pads), and so were never learned.

Only what is listed here counts. A constant that an unknown operator reads is taken for a weight.
"""

from collections.abc import Container

from tidlcheck.graph import Graph, Node

_ALL_BUT_FIRST = range(1, 8)
_ONNX_SETTINGS: dict[str, Container[int]] = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Slice", "Squeeze", "Unsqueeze", "Split", "TopK"), _ALL_BUT_FIRST),
    **dict.fromkeys(("Resize", "Upsample", "OneHot", "CumSum", "Trilu", "Col2Im", "DFT"), _ALL_BUT_FIRST),
    **dict.fromkeys(("CenterCropPad", "AffineGrid", "SplitToSequence", "ReverseSequence"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (4,)),
    **dict.fromkeys(("MaxUnpool", "NonMaxSuppression"), (2,)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "Range": (0, 1, 2),
}
# TensorFlow's names and TFLite's, in lower case and without underscores.
_TENSORFLOW_SETTINGS: dict[str, Container[int]] = {
    **dict.fromkeys(("reshape", "transpose", "tile", "slice", "stridedslice", "splitv", "expanddims"), _ALL_BUT_FIRST),
    **dict.fromkeys(("resizebilinear", "resizenearestneighbor", "resizebicubic", "resizearea"), (1,)),
    **dict.fromkeys(("spacetobatchnd", "batchtospacend", "maxpoolv2"), (1, 2)),
    **dict.fromkeys(("mean", "sum", "max", "min", "prod", "all", "any", "argmax", "argmin", "cumsum"), (1,)),
    **dict.fromkeys(("pad", "padv2", "mirrorpad", "broadcastto", "reversev2", "topkv2", "onehot", "rfft2d"), (1,)),
    **dict.fromkeys(("split", "fill", "transposeconv", "conv2dbackpropinput", "conv3dtranspose"), (0,)),
    "scatternd": (2,),
    "cropandresize": (3,),
    "range": (0, 1, 2),
}
_READS_NO_VALUES = ("shape", "size", "rank")
_LONGEST_SHAPE = 16


def setting_constants(graph: Graph) -> set[str]:
    """Those that an operator takes as a setting, at once or after arithmetic on shapes."""
    from_data = _from_data(graph)
    direct = {name for node in graph.nodes for at, name in enumerate(node.inputs) if _is_setting(graph, node, at)}
    reached = set(direct)
    for node in reversed(graph.nodes):
        if _reads_values(node) and from_data.isdisjoint(node.outputs) and not reached.isdisjoint(node.outputs):
            reached.update(node.inputs)
    return {
        name
        for name, constant in graph.constants.items()
        if name in direct or (name in reached and constant.size <= _LONGEST_SHAPE)
    }


def _reads_values(node: Node) -> bool:
    return node.op.lower() not in _READS_NO_VALUES


def _from_data(graph: Graph) -> set[str]:
    """The tensors that depend on the values of an input, and not only on its shape."""
    tensors = set(graph.inputs)
    for node in graph.nodes:
        if _reads_values(node) and not tensors.isdisjoint(node.reads):
            tensors.update(node.outputs)
    return tensors


def _is_setting(graph: Graph, node: Node, position: int) -> bool:
    if node.domain:
        return False
    if node.op.lower().startswith("reduce"):
        return position == 1
    if graph.format == "onnx":
        return position in _ONNX_SETTINGS.get(node.op, ())
    return position in _TENSORFLOW_SETTINGS.get(node.op.lower().replace("_", ""), ())
