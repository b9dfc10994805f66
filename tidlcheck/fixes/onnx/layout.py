"""Moving data about in the forms that TIDL takes, whatever the rank, axis or number of parts."""

import math
import sys
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

from tidlcheck.checks import lowest_limit
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.limits import has_check
from tidlcheck.fixes.rewrite import Match, require
from tidlcheck.graph import Array, Shape

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
IMAGE_RANK = 4
"""Every layer takes tensors of this rank, and every Transpose of it is accepted."""

_INNER_AXES = 3
_FEW_RUNS = 4
"""Up to here, Slices and a Concat are cheaper than a Gather between two Transposes."""


def fixed_shape(match: Match, tensor: str) -> Shape:
    shape = match.type_of(tensor).shape
    require(shape is not None, "its shapes are not fixed")
    require(0 not in (shape or ()), "one of its tensors is empty")
    return shape or ()


def shapes(match: Match) -> tuple[Shape, Shape]:
    """Those of the node's first input and first output."""
    return fixed_shape(match, match.node.input(0)), fixed_shape(match, match.node.output)


def require_float(match: Match) -> None:
    require(match.type_of(match.node.output).dtype == "float32", "it does not compute in float32")


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The sizes before, on and after an axis."""
    require(-len(shape) <= axis < len(shape), "its axis is out of range")
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis:][1:])


def simplest_transpose(shape: Shape, perm: Sequence[int]) -> tuple[Shape, Shape]:
    """The same movement, without dims of 1 and with neighbours that stay together joined."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    blocks = _runs([long.index(axis) for axis in perm if axis in long])
    ordered = sorted(blocks, key=lambda block: block.start)
    sizes = tuple(math.prod(shape[long[index]] for index in block) for block in ordered)
    return sizes, tuple(map(ordered.index, blocks))


def _runs(indices: Sequence[int]) -> list[range]:
    groups = ([index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    return [range(group[0], group[-1] + 1) for group in groups]


class Layout:
    """Adds nodes to a builder. Constants are rearranged on the spot, and Reshapes in a row become one."""

    def __init__(self, match: Match, b: Builder) -> None:
        self._b = b
        self._graph = match.graph
        self._profile = match.profile
        # Joining fewer than two at a time would never end.
        self._most_inputs = max(lowest_limit(match.profile, "Concat", "input-count", "most") or sys.maxsize, 2)
        self._most_outputs = lowest_limit(match.profile, "Split", "output-count", "most") or sys.maxsize
        self._free_rank = lowest_limit(match.profile, "Transpose", "transpose-order", "free_rank") or IMAGE_RANK
        self._batch_stays = has_check(match.profile, "Transpose", "batch-stays")
        self._gathers_only_rows = has_check(match.profile, "Gather", "long-dims")
        self._sources: dict[str, str] = {}

    def view(self, x: str, shape: Sequence[int]) -> str:
        b = self._b
        if b.shape(x) == tuple(shape):
            return x
        if (values := b.values(x)) is not None:
            return b.constant(values.reshape(shape), values.dtype.name)
        source = self.source(x)
        result = b.reshape(source, shape)
        if result != source:
            self._sources[result] = source
        return result

    def source(self, x: str) -> str:
        """The tensor that `x` is a reshaping of."""
        x = self._sources.get(x, x)
        while (
            (producer := self._graph.producers.get(x)) is not None and producer.op in RESHAPES and not producer.domain
        ):
            before = self._b.type_of(producer.inputs[0]).shape
            # A Reshape that changes nothing is there to correct the importer's idea of the shape.
            if before is None or before == self._b.type_of(x).shape:
                break
            x = producer.inputs[0]
        return x

    def permute(self, x: str, shape: Shape, perm: Sequence[int], result: Sequence[int] | None = None) -> str:
        """Transpose `x`, seen as `shape`, and give the outcome the shape `result`."""
        b = self._b
        result = [shape[axis] for axis in perm] if result is None else result
        if (values := b.values(x)) is not None:
            return b.constant(values.reshape(shape).transpose(perm).reshape(result), values.dtype.name)
        sizes, order = simplest_transpose(shape, perm)
        if len(order) < 2:
            return self.view(x, result)
        if b.shape(x) == shape and self._is_small_transpose(perm):
            return self.view(b.transpose(x, perm), result)
        rank = len(order)
        # At the highest rank the first dim would be taken for a batch, and some Reshapes of a batch go wrong.
        is_free = rank < self._profile.release.limits.rank and rank - 1 not in order[: max(rank - self._free_rank, 0)]
        if self._is_small_transpose(order) or (is_free and not self._batch_stays):
            return self.view(b.transpose(self.view(x, sizes), order), result)
        # Putting one axis behind its final neighbour joins the two, which lowers the rank of what remains.
        left, right = order[-2:]
        step = [axis for axis in range(rank) if axis != right]
        step.insert(step.index(left) + 1, right)
        moved = self.permute(x, sizes, step)
        return self.permute(moved, b.shape(moved), [step.index(axis) for axis in order], result)

    def _is_small_transpose(self, perm: Sequence[int]) -> bool:
        return len(perm) < IMAGE_RANK or (len(perm) == IMAGE_RANK and not (self._batch_stays and perm[0]))

    def cut(self, x: str, axis: int, start: int, end: int) -> str:
        shape = self._b.shape(x)
        if end - start == shape[axis]:
            return x
        if self._b.values(x) is not None:
            return self.take(x, axis, range(start, end))
        inner, at = self._inner(x, axis)
        return self.view(self._b.slice(inner, at, start, end), resized(shape, axis, end - start))

    def split(self, x: str, axis: int, sizes: Sequence[int]) -> list[str]:
        b, shape = self._b, self._b.shape(x)
        inner, at = self._inner(x, axis)
        most = self._most_outputs
        groups = [sizes[first : first + most] for first in range(0, len(sizes), most)]
        parts: list[str] = []
        for group, (start, end) in zip(groups, pairwise([0, *accumulate(map(sum, groups))]), strict=True):
            chunk = b.slice(inner, at, start, end)
            parts += b.split(chunk, at, group) if len(group) > 1 else [chunk]
        return [self.view(part, resized(shape, axis, size)) for part, size in zip(parts, sizes, strict=True)]

    def join(self, parts: Sequence[str], axis: int) -> str:
        """A Concat. At least one part must be variable."""
        b = self._b
        if len(parts) == 1:
            return parts[0]
        shape = resized(b.shape(parts[0]), axis, sum(b.shape(part)[axis] for part in parts))
        at = self._inner(parts[0], axis)[1]
        inner = {part: self._inner(part, axis)[0] for part in dict.fromkeys(parts)}
        pending: list[str] = []
        for is_variable, run in groupby((inner[part] for part in parts), lambda part: b.values(part) is None):
            names = list(run)
            stored = [values for values in map(b.values, names) if values is not None]
            keep = is_variable or len(names) == 1
            pending += names if keep else [b.constant(np.concatenate(stored, at), stored[0].dtype.name)]
        while len(pending) > 1:
            groups: list[list[str]] = [[]]
            for part in pending:
                constants = sum(b.values(name) is not None for name in (*groups[-1], part))
                if len(groups[-1]) == self._most_inputs or constants > 1:
                    groups.append([])
                groups[-1].append(part)
            pending = [b.concat(group, at) for group in groups]
        return self.view(pending[0], shape)

    def overwrite(self, x: str, starts: Sequence[int], part: str) -> str:
        """`x` with the box that begins at `starts` replaced by `part`."""
        shape, box = self._b.shape(x), self._b.shape(part)
        axis = next((axis for axis, size in enumerate(shape) if box[axis] < size), None)
        if axis is None:
            return part
        start, end = starts[axis], starts[axis] + box[axis]
        is_last = resized(shape, axis, box[axis]) == box
        middle = part if is_last else self.overwrite(self.cut(x, axis, start, end), starts, part)
        before = [self.cut(x, axis, 0, start)] if start else []
        after = [self.cut(x, axis, end, shape[axis])] if end < shape[axis] else []
        return self.join([*before, middle, *after], axis)

    def box(self, x: str, starts: Sequence[int], sizes: Shape) -> str:
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            x = self.cut(x, axis, start, start + size)
        return x

    def repeat(self, x: str, axis: int, count: int) -> str:
        """Copies of `x` along an axis. Many are made in stages, so that the nodes stay few."""
        most = self._most_inputs
        if count <= most:
            return self.join([x] * count, axis)
        blocks = self.repeat(self.join([x] * most, axis), axis, count // most)
        return self.join([blocks, *[x] * (count % most)], axis)

    def take(self, x: str, axis: int, indices: Sequence[int]) -> str:
        """The entries at these non-negative positions of one axis."""
        b, shape = self._b, self._b.shape(x)
        if (values := b.values(x)) is not None:
            return b.constant(values.take(list(indices), axis), values.dtype.name)
        runs, result = _runs(indices), resized(shape, axis, len(indices))
        if len(runs) == 1:
            return self.cut(x, axis, runs[0].start, runs[0].stop)
        steps = {after - before for before, after in pairwise(indices)}
        if len(steps) == 1 and min(steps) > 1:
            return self._every(x, axis, indices, min(steps))
        if len(runs) > _FEW_RUNS and len(set(runs)) > 1:
            return self.gather(x, axis, b.ints(indices), result)
        inner, at = self._inner(x, axis)
        if len(set(runs)) == 1:
            return self.view(self.repeat(b.slice(inner, at, runs[0].start, runs[0].stop), at, len(runs)), result)
        pieces = {run: b.slice(inner, at, run.start, run.stop) for run in dict.fromkeys(runs)}
        return self.view(self.join([pieces[run] for run in runs], at), result)

    def gather(self, x: str, axis: int, indices: str, result: Shape) -> str:
        """A Gather by a flat tensor of indices, on an axis that has been brought to the front."""
        outer, size, inner = around(self._b.shape(x), axis)
        front = (size, outer * inner) if self._gathers_only_rows else (size, outer, inner)
        rows = self.permute(x, (outer, size, inner), (1, 0, 2), front)
        if self._is_later_output(self.source(rows)):
            # TIDL's Gather would read the first output of a Split instead.
            rows = self._b.barrier(rows)
        picked = self._b.op("Gather", rows, indices, axis=0)
        return self.permute(picked, (self._b.shape(picked)[0], outer, inner), (1, 0, 2), result)

    def pick(self, x: str, positions: Array) -> str:
        """The elements at these flat positions, in the shape of `positions`. Whole rows move together."""
        flat, size = positions.ravel(), math.prod(self._b.shape(x))
        runs = _runs(flat.tolist())
        row = math.gcd(size, *(run.start for run in runs), *map(len, runs))
        rows = self.view(x, (size // row, 1, row))
        return self.view(self.take(rows, 0, (flat[::row] // row).tolist()), positions.shape)

    def expand(self, x: str, shape: Shape) -> str:
        b = self._b
        if (values := b.values(x)) is not None:
            return b.constant(np.broadcast_to(values, shape), values.dtype.name)
        if math.prod(b.shape(x)) == math.prod(shape):
            return self.view(x, shape)
        # An Expand is an Add of zeros to TIDL too, but this one has its true shape from the start.
        padded = (1,) * (len(shape) - len(b.shape(x))) + b.shape(x)
        small, large = fewest_dims([padded, shape])
        if max(small) == 1 or len(large) > IMAGE_RANK or not self._broadcasts(small, large):
            for axis in reversed(range(len(large))):
                if small[axis] < large[axis]:
                    x = self.repeat(self.view(x, around(small, axis)), 1, large[axis])
                    small = resized(small, axis, large[axis])
            return self.view(x, shape)
        return self.view(b.op("Add", self.view(x, small), np.zeros(large)), shape)

    def _broadcasts(self, small: Shape, large: Shape) -> bool:
        """Whether the release's Add takes a variable of the one shape with a constant of the other."""
        if has_check(self._profile, "Add", "same-shapes"):
            return False
        return small[-1] == large[-1] or not has_check(self._profile, "Add", "same-width")

    def _is_later_output(self, x: str) -> bool:
        producer = self._graph.producers.get(x)
        return any(x in node.outputs[1:] for node in ([producer] if producer else self._b.edit.added))

    def _inner(self, x: str, axis: int) -> tuple[str, int]:
        """`x` in a shape where the axis is one of the last three and nothing lies to the left of those."""
        shape = self._b.shape(x)
        axis %= len(shape)
        is_plain = len(shape) <= self._profile.release.limits.rank and math.prod(shape[:-_INNER_AXES]) == 1
        if is_plain and axis >= len(shape) - _INNER_AXES:
            return x, axis
        outer, size, inner = around(shape, axis)
        if outer == 1 and inner > 1:
            return self.view(x, (size, inner // shape[-1], shape[-1])), 0
        return self.view(x, (outer, size, inner)), 1

    def _every(self, x: str, axis: int, indices: Sequence[int], step: int) -> str:
        """Fold the axis into rows of `step` entries, and slice one column."""
        shape, count = self._b.shape(x), len(indices)
        outer, size, inner = around(shape, axis)
        if count * step > size:
            return self.join([self.take(x, axis, indices[:-1]), self.take(x, axis, indices[-1:])], axis)
        first = min(indices[0] // step * step, size - count * step)
        first = max(first, indices[0] - step + 1)
        rows = self.view(self.cut(x, axis, first, first + count * step), (outer, count, step * inner))
        start = (indices[0] - first) * inner
        return self.view(self._b.slice(rows, 2, start, start + inner), resized(shape, axis, count))


def fewest_dims(operands: Sequence[Shape]) -> list[Shape]:
    """Shapes that broadcast as these do, with neighbouring axes joined wherever all operands allow it."""
    rank = max(map(len, operands))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in operands), strict=True)
    alike = groupby((column for column in columns if max(column) > 1), lambda column: [size > 1 for size in column])
    joined = [[math.prod(sizes) for sizes in zip(*group, strict=True)] for _, group in alike]
    return [tuple(column[index] for column in joined) or (1,) for index in range(len(operands))]
