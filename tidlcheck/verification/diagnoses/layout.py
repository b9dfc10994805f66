"""The right values in the wrong places: layouts, extra axes, padding, and the order of channels, columns or rows."""

import itertools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from tidlcheck.compare.statistics import correlation
from tidlcheck.graph import Array, Shape, format_shape
from tidlcheck.verification.diagnoses.explanation import Explanation
from tidlcheck.verification.diagnoses.padding import paddings
from tidlcheck.verification.reshaping import TO_NCHW, TO_NHWC, long_dims, permuted
from tidlcheck.verification.tensor_pair import Pair

Rearranged: TypeAlias = tuple[Explanation, Array]
"""A hypothesis, and the candidate's values as they are once it is undone."""

_LAYOUTS: dict[Shape, tuple[str, str]] = {
    **dict.fromkeys((TO_NHWC, (1, 2, 0)), ("NCHW", "NHWC")),
    **dict.fromkeys((TO_NCHW, (2, 0, 1)), ("NHWC", "NCHW")),
}
"""By the order of the reference's axes: its layout, and the one that results."""
_MAX_AXES = 5
_MAX_COLUMNS = 32
_GLANCE = 512
_PROMISING = 0.5
_SETTINGS = "; TIDL has outLayout for this"


def rearrangements(pair: Pair) -> Iterator[Rearranged]:
    expected, actual = pair.expected, pair.actual
    if actual.size > expected.size:
        yield from paddings(expected, actual)
    if actual.size != expected.size:
        return
    if actual.shape != expected.shape:
        yield _reshaped(expected.shape, actual.shape), actual.reshape(expected.shape)
    yield from _permutations(expected, actual)
    if actual.shape == expected.shape:
        yield from _reorderings(expected, actual)


def _reshaped(wanted: Shape, seen: Shape) -> Explanation:
    shapes, remedy = f"{format_shape(seen)}, not {format_shape(wanted)}", f"Reshape it to {format_shape(wanted)}"
    if long_dims(seen) == long_dims(wanted):
        six = ". TIDL's buffers have six dims; with TIDL_RT_ONNX_VARDIM=1 and all calibration frames fed, it drops them"
        claim = f"has the right values, and other axes of size 1: it is {shapes}"
        return Explanation("extra-axes", claim, remedy + six * (len(seen) == 6) + ".")
    for order, (real, label) in _LAYOUTS.items():
        if len(order) == len(wanted) and long_dims(permuted(wanted, order)) == long_dims(seen):
            claim = f"is labelled {label} ({shapes}), but its values still lie in {real} order"
            remedy += f" to get {real} back. Only a transpose by {order}, and no reshape, turns that into {label}."
            return Explanation("relabelled-layout", claim, remedy)
    return Explanation("reshaped", f"has the right values in the right order, but is {shapes}", f"{remedy}.")


def _orders(shape: Shape) -> Iterator[Shape]:
    """Each way in which the axes can lie in memory, once; those with a name first."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    short_axes = tuple(axis for axis in range(len(shape)) if axis not in long_axes)
    named = [order for order in _LAYOUTS if len(order) == len(shape) and len(long_axes) >= 6 - len(order)]
    others = itertools.permutations(long_axes) if len(long_axes) <= _MAX_AXES else ()
    seen = {tuple(long_axes)}
    for order in (*named, *(short_axes + order for order in others)):
        if (key := tuple(axis for axis in order if axis in long_axes)) not in seen:
            seen.add(key)
            yield order


def _permutations(expected: Array, actual: Array) -> Iterator[Rearranged]:
    shape = expected.shape
    if expected.size < 2:
        return
    # Most orders are ruled out at a glance: on the largest values, and on as many others.
    largest = np.argsort(np.abs(expected.ravel(), dtype=np.float32))[-_GLANCE:]
    at = np.unravel_index(np.append(largest, np.random.default_rng(0).integers(0, expected.size, _GLANCE)), shape)
    for order in _orders(shape):
        back, moved = tuple(map(int, np.argsort(order))), permuted(shape, order)
        undone = actual.reshape(moved).transpose(back)
        if correlation(undone[at], expected[at]) > _PROMISING:
            yield _permutation(shape, actual.shape, order, back), undone
        if long_dims(actual.shape) == long_dims(shape):
            undone = actual.reshape(shape).transpose(order).reshape(shape)
            if correlation(undone[at], expected[at]) > _PROMISING:
                yield _needless_transpose(order, moved), undone


def _permutation(wanted: Shape, seen: Shape, order: Shape, back: Shape) -> Explanation:
    moved = permuted(wanted, order)
    right, real = _LAYOUTS.get(order, ("the reference's order", f"the order {order}"))
    settings = _SETTINGS * (order in _LAYOUTS)
    if long_dims(seen) == long_dims(moved):
        claim = f"is transposed: it is in {real}, {format_shape(seen)}, and not in {right}, {format_shape(wanted)}"
        if seen == wanted and order not in _LAYOUTS:
            claim = f"is transposed: its axes are in {real}"
        reshape = f"Reshape it to {format_shape(moved)} and transpose" if seen != moved else "Transpose"
        return Explanation("permuted-layout", claim, f"{reshape} it by {back}{settings}.")
    claim = f"is read as {right}, {format_shape(wanted)}, but its values lie in {real}"
    remedy = f"Read it as {format_shape(moved)} and transpose that by {back}: a reshape moves no values{settings}."
    return Explanation("relabelled-layout", claim, remedy)


def _needless_transpose(order: Shape, moved: Shape) -> Explanation:
    right, taken = _LAYOUTS.get(order, ("the reference's order", f"the order {order}"))
    claim = f"was already in {right}, but was taken for {taken}, {format_shape(moved)}, and transposed from that"
    return Explanation("relabelled-layout", claim, "Leave out that reshape and transpose.")


def _reorderings(expected: Array, actual: Array) -> Iterator[Rearranged]:
    long_axes = [axis for axis, size in enumerate(expected.shape) if size > 1]
    for axis in long_axes:
        if expected.shape[axis] <= _MAX_COLUMNS and len(long_axes) > 1 and (order := _nearest(expected, actual, axis)):
            is_shift = len(long_axes) > 2 and len(order) > 3 and order == np.roll(sorted(order), -order[0]).tolist()
            if not is_shift:
                yield _reordered(order, axis, len(long_axes)), actual.take(order, axis)
    if 1 <= len(long_axes) <= 2:
        axis = max(long_axes, key=expected.shape.__getitem__)
        tables = [np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1) for values in (expected, actual)]
        mix = np.random.default_rng(0).uniform(1, 2, tables[0].shape[1])
        reference_order, candidate_order = (np.argsort(table @ mix, kind="stable") for table in tables)
        rows = candidate_order[np.argsort(reference_order)]
        # Many numbers of one distribution are alike once sorted, and that shows nothing.
        if tables[0].shape[1] > 1 or np.allclose(tables[0], tables[1][rows], rtol=1e-5, atol=0):
            claim = f"holds the right entries, in another order along axis {axis}"
            remedy = "TopK and NMS may order near ties either way: sort both results before you compare them."
            yield Explanation("reordered-rows", claim, remedy), actual.take(rows, axis)


def _nearest(expected: Array, actual: Array, axis: int) -> list[int] | None:
    """For each of the reference's columns, the candidate's nearest; if that makes another order of them all."""
    a, b = (np.moveaxis(v, axis, 0).reshape(v.shape[axis], -1).astype(np.float64) for v in (expected, actual))
    gaps = np.einsum("ij,ij->i", b, b) - 2 * np.einsum("ik,jk->ij", a, b)
    order = [at if row[at] <= row.min() else int(row.argmin()) for at, row in enumerate(gaps)]
    return order if order != sorted(order) == list(range(len(order))) else None


def _reordered(order: list[int], axis: int, long_axes: int) -> Explanation:
    if order == [2, 1, 0] and long_axes > 2:
        claim = f"has its colour channels (axis {axis}) reversed: BGR for RGB, or the other way"
        return Explanation("swapped-channels", claim, "Reverse that axis. OpenCV holds images as BGR.")
    boxes = " Boxes come as x, y from some detectors and as y, x from others." * (order[:4] == [1, 0, 3, 2])
    claim = f"holds the right values, in another order along axis {axis}"
    return Explanation("reordered-columns", claim, f"Take the entries of that axis in the order {order}.{boxes}")
