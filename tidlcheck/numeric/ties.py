"""Indices that differ only where the values behind them all but tie."""

import numpy as np

from tidlcheck.graph import Array, Node
from tidlcheck.numeric.feeds import Feeds
from tidlcheck.numeric.models import Model, Walk

_CHOOSERS = {"ArgMax": np.max, "ArgMin": np.min}
_KEEPING_ORDER = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})


def tied_chooser(guide: Model, feeds: Feeds, output: str, indices: Array, max_error: float) -> Node | None:
    """The ArgMax or ArgMin behind an output, if by the guide's values each of these indices is as good as its own."""
    node = guide.graph.producers.get(output)
    while node is not None and node.op in _KEEPING_ORDER:
        node = guide.graph.producers.get(node.inputs[0])
    if guide.graph.format != "onnx" or node is None or node.op not in _CHOOSERS:
        return None
    source, axis = node.inputs[0], node.attrs.get("axis", 0)
    if source not in guide.tensors:
        return None
    values = Walk(guide, feeds, [source]).take([source])[source]
    best = _CHOOSERS[node.op](values, axis, keepdims=True)
    if values.dtype.kind != "f" or indices.size != best.size or not np.isin(indices, range(values.shape[axis])).all():
        return None
    chosen = np.take_along_axis(values, indices.astype(np.int64).reshape(best.shape), axis)
    return node if np.abs(best - chosen).max() <= max_error * np.abs(values).max() else None
