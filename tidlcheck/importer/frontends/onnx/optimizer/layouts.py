"""How a node's settings change when it works on a Transpose's input instead of its output.

Each function takes the node and the Transpose's `perm`. It answers None where the optimiser leaves the node alone.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np

from tidlcheck.graph import Array, Shape
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph

T = TypeVar("T")


class Relayout(msgspec.Struct, frozen=True):
    """A node's new settings, and the Transpose that restores the layout of its outputs."""

    output_perm: Shape
    attrs: dict[str, Any] = msgspec.field(default_factory=dict)
    inputs: dict[int, Array] = msgspec.field(default_factory=dict)
    """New constants, by the input's position."""


Handler: TypeAlias = Callable[[WorkingGraph, Op, Shape], Relayout | None]


def inverse(perm: Shape) -> Shape:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def permuted(items: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def unsqueezed(perm: Shape, axes: Sequence[int]) -> Shape:
    """The same Transpose on a tensor with new axes, which stay in their places."""
    rank = len(perm) + len(axes)
    added = {axis % rank for axis in axes}
    old_axes = [axis for axis in range(rank) if axis not in added]
    moved = iter(permuted(old_axes, perm))
    return tuple(axis if axis in added else next(moved) for axis in range(rank))


def _squeezed(perm: Shape, removed: Sequence[int]) -> Shape:
    kept = [axis for axis in range(len(perm)) if axis not in removed]
    return tuple(kept.index(axis) for axis in perm if axis in kept)


def _with_list(op: Op, name: str, index: int, values: Sequence[int], output_perm: Shape) -> Relayout:
    """A list is an attribute in older opsets, and an input in newer ones."""
    if name in op.attrs:
        return Relayout(output_perm, attrs={name: tuple(values)})
    return Relayout(output_perm, inputs={index: np.array(values, np.int64)})


def _element_wise(work: WorkingGraph, op: Op, perm: Shape) -> Relayout:
    return Relayout(perm)


def _along_axis(work: WorkingGraph, op: Op, perm: Shape) -> Relayout:
    return Relayout(perm, {"axis": perm[op.attrs.get("axis", 0)]})


def _softmax(work: WorkingGraph, op: Op, perm: Shape) -> Relayout | None:
    if work.opset >= 13:
        return Relayout(perm, {"axis": perm[op.attrs.get("axis", -1)]})
    # The older one flattens the tensor at its axis, so no dim may cross that.
    axis = op.attrs.get("axis", 1) % len(perm)
    return Relayout(perm) if all(source < axis for source in perm[:axis]) else None


def _quantizer(work: WorkingGraph, op: Op, perm: Shape) -> Relayout | None:
    if work.opset < 13 or work.dims(op.inputs[1]) == ():
        return Relayout(perm)
    axis = op.attrs.get("axis", 1)
    return Relayout(perm, {"axis": perm[axis]}) if -len(perm) <= axis < len(perm) else None


def _arg_extreme(work: WorkingGraph, op: Op, perm: Shape) -> Relayout:
    axis = perm[op.attrs.get("axis", 0)]
    return Relayout(perm if op.attrs.get("keepdims", 1) else _squeezed(perm, [axis]), {"axis": axis})


def _reduce(work: WorkingGraph, op: Op, perm: Shape) -> Relayout | None:
    axes, keeps_dims = work.ints(op, 1, "axes"), op.attrs.get("keepdims", 1)
    if axes is None and op.input(1):
        return None
    if not axes:
        return Relayout(perm if keeps_dims or op.attrs.get("noop_with_empty_axes") else ())
    moved = sorted(permuted(perm, axes))
    return _with_list(op, "axes", 1, moved, perm if keeps_dims else _squeezed(perm, moved))


def _squeeze(work: WorkingGraph, op: Op, perm: Shape) -> Relayout | None:
    if not (axes := work.ints(op, 1, "axes")):
        return None
    moved = sorted(permuted(perm, axes))
    return _with_list(op, "axes", 1, moved, _squeezed(perm, moved))


def _unsqueeze(work: WorkingGraph, op: Op, perm: Shape) -> Relayout | None:
    axes = work.ints(op, 1, "axes")
    return None if axes is None else Relayout(unsqueezed(perm, axes))


def _slice(work: WorkingGraph, op: Op, perm: Shape) -> Relayout | None:
    axes = work.ints(op, 3, "axes")
    if axes is None:
        count = (len(op.attrs["starts"]),) if work.opset < 10 else work.type_of(op.inputs[1]).shape
        if op.input(3) or not count:
            return None
        axes = list(range(count[0]))
    if work.opset < 10:
        return Relayout(perm, {"axes": permuted(perm, axes)})
    return Relayout(perm, inputs={3: np.array(permuted(perm, axes), work.type_of(op.inputs[1]).dtype)})


def _per_axis(work: WorkingGraph, op: Op, perm: Shape) -> Relayout:
    """Pad, Tile and Resize, whose lists have one or two entries for each axis."""
    rank = len(perm)

    def reordered(values: Array) -> Array:
        return values.reshape(-1, rank)[:, inverse(perm)].ravel()

    if "pads" in op.attrs:
        return Relayout(perm, {"pads": tuple(reordered(np.array(op.attrs["pads"])).tolist())})
    inputs = {}
    for index in range(1, len(op.inputs) if op.type == "Resize" else 2):
        constant = work.constant(op.inputs[index])
        if constant is not None and constant.size in (rank, 2 * rank):
            inputs[index] = reordered(constant.value())
    if "axes" in op.attrs or (op.type == "Pad" and op.input(3)):
        work.record.doubts[op.origins[0]] = "moves a Transpose past it, and ignores its axes in doing so"
    return Relayout(perm, inputs=inputs)


def _left_alone(work: WorkingGraph, op: Op, perm: Shape) -> None:
    """A Shape is folded before this pass if TIDL could use it at all. It still counts as a node that lets one pass."""


BROADCASTING = frozenset(
    {
        *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Mean", "Sum", "PRelu", "Where", "BitShift"),
        *("And", "Or", "Xor", "Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"),
    }
)
_UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cast", "CastLike", "Ceil", "Celu", "Clip", "Cos"),
    *("Cosh", "Erf", "Exp", "Floor", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Log"),
    *("Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus"),
    *("Softsign", "Sqrt", "Tan", "Tanh", "ThresholdedRelu"),
)
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((*_UNARY, *BROADCASTING), _element_wise),
    **dict.fromkeys(("Concat", "Split"), _along_axis),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantizer),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS), _reduce),
    **dict.fromkeys(("Pad", "Tile", "Resize"), _per_axis),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Slice": _slice,
    "Shape": _left_alone,
}
