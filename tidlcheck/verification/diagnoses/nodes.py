"""What the comparison of the layers shows by itself."""

from collections.abc import Iterator

import numpy as np

from tidlcheck.compare import closeness
from tidlcheck.graph import Array, Graph, Node, format_shape
from tidlcheck.verification.layers import Layers
from tidlcheck.verification.results import LayerComparison, MismatchCause

_LISTED = 3
_SHOWN_VALUES = 8


def changed_node(layer: LayerComparison, reference: Graph, candidate: Graph) -> list[MismatchCause]:
    """For a node that gives other results on equal inputs: how it differs in the two files."""
    expected, actual = reference.producers.get(layer.output), candidate.producers.get(layer.output)
    if expected is None or actual is None or layer.merged or reference.format != candidate.format:
        return []
    if not (changes := list(_changes(expected, actual, reference, candidate))):
        return []
    message = f"{layer.op} {layer.node!r} is another node in the candidate: {'; '.join(changes[:_LISTED])}"
    remedy = "Check the step that made the candidate from the reference, and that both come from one checkpoint."
    return [MismatchCause("changed-node", message, remedy, (layer.output,))]


def _changes(expected: Node, actual: Node, reference: Graph, candidate: Graph) -> Iterator[str]:
    if expected.op != actual.op:
        yield f"{actual.op} makes its output"
        return
    for key in sorted({*expected.attrs, *actual.attrs}):
        a, b = expected.attrs.get(key, "unset"), actual.attrs.get(key, "unset")
        if all(isinstance(value, int | float | str | tuple) for value in (a, b)) and a != b:
            yield f"{key} is {b}, not {a}"
    if len(expected.inputs) != len(actual.inputs):
        yield f"it has {len(actual.inputs)} inputs, not {len(expected.inputs)}"
    for name, other in zip(expected.inputs, actual.inputs, strict=False):
        if name in reference.constants and other in candidate.constants:
            a, b = reference.constants[name].value(), candidate.constants[other].value()
            if np.array_equal(a, b):
                continue
            if max(a.size, b.size) <= _SHOWN_VALUES:
                yield f"{other!r} is {_shown(b)}, not {_shown(a)}"
            elif a.shape != b.shape:
                yield f"{other!r} is {format_shape(b.shape)}, not {format_shape(a.shape)}"
            else:
                yield f"{np.count_nonzero(a != b)} of the {a.size} values of {other!r} differ"
        elif name != other and other in reference.producers:
            yield f"it reads {other!r}, not {name!r}"


def _shown(values: Array) -> str:
    return "[" + ", ".join(f"{value:.5g}" for value in values.ravel().tolist()) + "]"


def hidden(layer: LayerComparison) -> MismatchCause:
    message = f"the outputs agree on these inputs, but {layer.node!r} computes something else, and nothing undoes it"
    remedy = "Try real inputs, with --data or --image. To judge by the outputs alone, use --no-layers."
    return MismatchCause("hidden-difference", message, remedy, (layer.output,))


def whole_run_only(outputs: list[str]) -> MismatchCause:
    message = "the outputs differ when the models run whole, and agree when they run with their inner tensors exposed"
    remedy = (
        "The back end's fusions or its reuse of memory are at fault. Turn its optimiser off, "
        "or shrink the model with `tidlcheck bisect`."
    )
    return MismatchCause("whole-run-only", message, remedy, tuple(outputs))


def accumulated(layers: Layers, precision: str) -> MismatchCause:
    judged = [(closeness(row.own), row.output) for row in layers.rows.values() if row.own is not None]
    noisiest = sorted(judged)[:_LISTED]
    listed = ", ".join(f"{name!r} ({snr:.0f} dB)" for snr, name in noisiest)
    message = f"on equal inputs every node is within the tolerance, but their errors add up; the noisiest are {listed}"
    remedy = "Calibrate on more inputs, or keep those tensors in 16 bits (output_feature_16bit_names_list)."
    if precision == "float":
        remedy = "The network amplifies rounding. Try real inputs, or allow more with --tolerance."
    return MismatchCause("accumulated-error", message, remedy, tuple(name for _, name in noisiest))
