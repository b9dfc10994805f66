"""Outputs that differ only because a step such as ArgMax fell the other way on tolerated rounding."""

from collections.abc import Sequence

import numpy as np

from tidlcheck.compare.ties import Flips, count_flips
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.verification.layers import Layers
from tidlcheck.verification.models import Model, Walk
from tidlcheck.verification.sides import Sides
from tidlcheck.verification.tensor_pair import Pair

_BEST = {"ArgMax": np.max, "ArgMin": np.min}


def flips_behind(wrong: Sequence[Pair], sides: Sides, frame: Frame, layers: Layers) -> list[Flips]:
    """The flips that account for all these outputs, or none if anything else may differ."""
    if sides.model is None or any(pair.tolerance.precision != "float" for pair in wrong):
        return []
    amplifiers = {row.output for row in layers.with_role("amplifies")}
    are_in_layers = all(pair.name in layers.rows and layers.rows[pair.name].measure == pair.measure for pair in wrong)
    if are_in_layers and amplifiers and amplifiers <= layers.flips.keys() and not layers.with_role("makes", "differs"):
        return list(layers.flips.values())

    flips = []
    for pair in wrong:
        indices = pair.actual if sides.reference_is_primary else pair.expected
        found = _flips_of_indices(sides.model, frame, pair, indices)
        if found is None:
            return []
        flips.append(found)
    return flips


def _flips_of_indices(model: Model, frame: Frame, pair: Pair, indices: Array) -> Flips | None:
    """Where the other side shows only its indices: by the model's values, each must be all but as good as the best."""
    step = model.origin(pair.name)
    max_error = pair.tolerance.max_error
    if step is None or step.op not in _BEST or model.graph.format != "onnx" or max_error is None:
        return None
    source = step.inputs[0]
    axis = step.attrs.get("axis", 0)
    if source not in model.tensors or pair.expected.shape != pair.actual.shape:
        return None
    values = Walk(model, frame, [source]).take([source])[source]
    best = _BEST[step.op](values, axis, keepdims=True)
    if values.dtype.kind != "f" or indices.size != best.size or not np.isin(indices, range(values.shape[axis])).all():
        return None
    chosen = np.take_along_axis(values, indices.astype(np.int64).reshape(best.shape), axis)
    # The widest gap that was jumped shows how large the other side's error is.
    error = float(np.abs(best - chosen).max())
    if not error <= max_error * np.abs(best).max():
        return None
    return count_flips(step, pair.expected, pair.actual, values, error)
