"""Convolutions and pools outside TIDL's tables, from those inside."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from tidlcheck.edit.tflite import TfliteBuilder
from tidlcheck.fixes.limits import allowed_forms, upper_limit
from tidlcheck.fixes.rewrite import AnyBuild, Declined, Match, known, require
from tidlcheck.fixes.tflite.conditions import image_shape, require_float
from tidlcheck.fixes.tflite.rewrites import rewrite
from tidlcheck.graph import Array, Shape
from tidlcheck.graph.tflite import CONVOLUTIONS, activation, reduced_axes, same_pads, window
from tidlcheck.graph.views import Window
from tidlcheck.quantization.hazards.functions import POOR_GAIN, global_pool_gain

_MAX_TILES = 16


def _factors(number: int, primes: tuple[int, ...] = (2, 3)) -> list[int]:
    found = []
    for prime in primes:
        while number % prime == 0:
            found.append(prime)
            number //= prime
    require(number == 1, "a stride or kernel has a factor for which TIDL has no pool")
    return found


def _subsample(b: TfliteBuilder, x: str, strides: Shape) -> str:
    """Every nth row and column, from the first, by max pools of one cell."""
    rows, columns = map(_factors, strides)
    while 2 in rows and 2 in columns:
        rows, columns, x = rows[1:], columns[1:], b.pool("MAX_POOL_2D", x, (1, 1), (2, 2))
    for step in [(factor, 1) for factor in rows] + [(1, factor) for factor in columns]:
        x = b.pool("MAX_POOL_2D", x, (1, 1), step)
    return x


@dataclass(frozen=True)
class _Convolution:
    """A convolution in one of TIDL's forms: its kernel grown or cut into tiles, and its stride done after."""

    op: str
    seen: Window
    kernel: Shape
    strides: Shape

    @classmethod
    def plan(cls, match: Match, op: str, seen: Window) -> "_Convolution":
        is_depthwise = op == "DEPTHWISE_CONV_2D" or known(match.out_shape())[3] == 1
        forms = allowed_forms(match.profile, op, "depthwise-form" if is_depthwise else "conv-form")
        # Even kernels pad unevenly, and a stride of 3 is not on every device.
        usable = [
            (kernel, form.strides)
            for form in forms
            for kernel in form.kernels
            if math.prod(kernel) % 2
            and (form.strides == (1, 1) or (form.strides == seen.strides == (2, 2) and seen.dilations == (1, 1)))
        ]
        fitting = [entry for entry in usable if all(a >= b for a, b in zip(entry[0], seen.kernel, strict=True))]
        if fitting:
            kernel, strides = min(fitting, key=lambda entry: math.prod(entry[0]) / math.prod(entry[1]))
        else:
            whole = [entry for entry in usable if entry[1] == (1, 1) and math.prod(entry[0]) > 1]
            require(whole, "this target has no kernel to cut it into")
            kernel, strides = min(whole, key=lambda entry: (_tiles(seen.kernel, entry[0]), math.prod(entry[0])))
            require(_tiles(seen.kernel, kernel) <= _MAX_TILES, "its kernel would take too many convolutions")
        for stride in seen.strides if strides != seen.strides else ():
            _factors(stride)
        return cls(op, seen, kernel, strides)

    def build(self, b: TfliteBuilder, x: str, weights: Array, bias: str | None, fused: str) -> str:
        seen = self.seen
        options = {"stride_h": self.strides[0], "stride_w": self.strides[1]}
        options |= {"dilation_h_factor": seen.dilations[0], "dilation_w_factor": seen.dilations[1]}
        if (offsets := self._offsets_for_same(b.shape(x)[1:3])) is not None:
            grown = self._grown(weights, offsets, self.kernel)
            result = b.convolve(self.op, x, grown, bias, padding="SAME", fused_activation_function=fused, **options)
        else:
            result = self._tiled(b, x, weights, bias, fused, options)
        return result if self.strides == seen.strides else _subsample(b, result, seen.strides)

    def _offsets_for_same(self, plane: Shape) -> Shape | None:
        """Where the old kernel goes in the new one, if SAME then puts the windows where they were."""
        seen, offsets = self.seen, []
        for at, length in enumerate(plane):
            count = (length + seen.begin[at] + seen.end[at] - seen.extent[at]) // seen.strides[at] + 1
            begin = same_pads(length, (self.kernel[at] - 1) * seen.dilations[at] + 1, self.strides[at])[0]
            offset, rest = divmod(begin - seen.begin[at], seen.dilations[at])
            if rest or not 0 <= offset <= self.kernel[at] - seen.kernel[at] or count != -(-length // seen.strides[at]):
                return None
            offsets.append(offset)
        return tuple(offsets)

    def _grown(self, weights: Array, offsets: Shape, kernel: Shape) -> Array:
        margins = [(at, new - old - at) for at, old, new in zip(offsets, self.seen.kernel, kernel, strict=True)]
        return np.pad(weights, [(0, 0), *margins, (0, 0)])

    def _tiled(
        self, b: TfliteBuilder, x: str, weights: Array, bias: str | None, fused: str, options: dict[str, int]
    ) -> str:
        seen, (height, width) = self.seen, self.kernel
        full = tuple(-(-old // tile) * tile for old, tile in zip(seen.kernel, self.kernel, strict=True))
        grown = self._grown(weights, (0, 0), full)
        end = tuple(
            pad + (new - old) * d for pad, new, old, d in zip(seen.end, full, seen.kernel, seen.dilations, strict=True)
        )
        padded = b.pad(x, seen.begin, end)
        if padded != x:
            # TIDL would merge a lopsided PAD into the convolution, and start the windows elsewhere.
            padded = b.barrier(padded)
        corners, total = list(product(range(0, full[0], height), range(0, full[1], width))), ""
        for corner in corners:
            part = padded
            for at, start in enumerate(corner):
                spare = (full[at] - self.kernel[at] - start) * seen.dilations[at]
                part = b.slice(part, at + 1, start * seen.dilations[at], b.shape(padded)[at + 1] - spare)
            tile = grown[:, corner[0] : corner[0] + height, corner[1] : corner[1] + width]
            own = fused if len(corners) == 1 else "NONE"
            part = b.convolve(self.op, part, tile, None if total else bias, fused_activation_function=own, **options)
            total = b.add(total, part, fused if corner == corners[-1] else "NONE") if total else part
        return total


def _tiles(kernel: Shape, tile: Shape) -> int:
    return math.prod(-(-side // part) for side, part in zip(kernel, tile, strict=True))


@rewrite("rebuild-conv", cures=["conv-shape", "depthwise-shape"], ops=CONVOLUTIONS, priority=10)
def rebuild_conv(match: Match) -> AnyBuild:
    """Grow a kernel with zeros or cut it into tiles, and leave a stride that TIDL lacks to 1x1 max pools."""
    require_float(match, "use a kernel and stride from TIDL's table")
    is_unvalidated = (match.finding.name, match.finding.effect) == ("conv-shape", "warning")
    require(not is_unvalidated, "the importer takes it as it is, and the other forms cost more")
    node, weights = match.node, known(match.constant(1), "its weights are computed")
    require(node.op != "CONV_2D" or weights.shape[3] == image_shape(match)[3], "it has groups")
    plan = _Convolution.plan(match, node.op, known(window(match)))
    return lambda b: b.replace(plan.build(b, node.input(0), weights.value(), node.input(2) or None, activation(match)))


@rewrite("split-groups", cures=["substitute-weights"], ops=["CONV_2D"], priority=10)
def split_groups(match: Match) -> AnyBuild:
    """Write a grouped convolution as one for each group, between slices and a concatenation."""
    require_float(match, "write one convolution for each group")
    node, shape, weights = match.node, image_shape(match), known(match.constant(1), "its weights are computed")
    bias, depth = known(match.constant(2), "its bias is not stored"), weights.shape[3]
    groups = shape[3] // depth
    require(shape[0] == 1 and groups <= _MAX_TILES, f"its batch is not 1, or it has more than {_MAX_TILES} groups")

    def build(b: TfliteBuilder) -> None:
        pieces = zip(np.split(weights.value(), groups), np.split(bias.value(), groups), strict=True)
        parts = [
            b.like(node, [b.slice(node.input(0), 3, at * depth, (at + 1) * depth), *map(b.constant, piece)])
            for at, piece in enumerate(pieces)
        ]
        b.replace(b.op("CONCATENATION", *parts, axis=3))

    return build


@rewrite("chain-max-pools", cures=["pool-shape"], ops=["MAX_POOL_2D"], priority=10)
def chain_max_pools(match: Match) -> AnyBuild:
    """Build a max pool from smaller ones."""
    require_float(match, "use 2x2 or 3x3 pools")
    seen, plane, result = known(window(match)), image_shape(match)[1:3], known(match.out_shape())[1:3]
    x, side = match.node.input(0), seen.kernel[0]
    if seen.kernel == seen.strides and not any(seen.pads):
        rows, columns = map(_factors, seen.kernel)
        squares = min(rows.count(2), columns.count(2))
        steps = [(2, 2)] * squares + [(n, 1) for n in rows[squares:]] + [(1, n) for n in columns[squares:]]

        def tile(b: TfliteBuilder) -> None:
            pooled = x
            for step in steps:
                pooled = b.pool("MAX_POOL_2D", pooled, step, step)
            b.replace(b.activate(pooled, activation(match)))

        return tile
    require(side % 2 and seen.kernel == (side, side), "its kernel is neither an odd square nor its stride")
    starts = [side // 2 - begin for begin in seen.begin]
    for stride in seen.strides:
        _factors(stride)

    def slide(b: TfliteBuilder) -> None:
        pooled = x
        for _ in range(side // 2):
            pooled = b.pool("MAX_POOL_2D", pooled, (3, 3), (1, 1), "SAME")
        for at, start in enumerate(starts):
            pooled = b.slice(pooled, at + 1, start, min(start + result[at] * seen.strides[at], plane[at]))
        b.replace(b.activate(_subsample(b, pooled, seen.strides), activation(match)))

    return slide


@rewrite("rebuild-average", cures=["pool-shape", "average-divisor"], ops=["AVERAGE_POOL_2D"], priority=10)
def rebuild_average(match: Match) -> AnyBuild:
    """Write an average pool as a chain of 2x2 ones, or as a depthwise convolution."""
    require_float(match, "use 2x2 or 3x3 pools")
    seen, shape, x = known(window(match)), image_shape(match), match.node.input(0)
    side = seen.kernel[0]
    if seen.kernel == seen.strides == (side, side) and side > 2 and side.bit_count() == 1 and not any(seen.pads):
        return lambda b: b.replace(b.activate(_halved(b, x, side.bit_length() - 1), activation(match)))
    if seen.kernel == (1, 1):
        return lambda b: b.replace(b.activate(_subsample(b, x, seen.strides), activation(match)))
    plan, cells = _Convolution.plan(match, "DEPTHWISE_CONV_2D", seen), math.prod(seen.kernel)

    def build(b: TfliteBuilder) -> None:
        result = plan.build(b, x, np.full((1, *seen.kernel, shape[3]), 1 / cells, np.float32), None, "NONE")
        if any(seen.pads):
            # TFLite leaves the padding out of the count.
            rows, columns = (_cells_inside(seen, at, shape[at + 1], b.shape(result)[at + 1]) for at in (0, 1))
            factors = cells / np.outer(rows, columns)[None, :, :, None]
            result = b.op("MUL", result, factors)
        b.replace(b.activate(result, activation(match)))

    return build


def _cells_inside(seen: Window, at: int, length: int, count: int) -> Array:
    starts = np.arange(count) * seen.strides[at] - seen.begin[at]
    return np.asarray(np.minimum(starts + seen.kernel[at], length) - np.maximum(starts, 0))


def _halved(b: TfliteBuilder, x: str, times: int) -> str:
    for _ in range(times):
        x = b.pool("AVERAGE_POOL_2D", x, (2, 2), (2, 2))
    return x


@rewrite("shrink-global-pool", cures=["global-pool-size"], ops=["MEAN", "AVERAGE_POOL_2D"], priority=10)
def shrink_global_pool(match: Match) -> AnyBuild:
    """Halve a plane with 2x2 average pools until a global average can take it, and divides accurately."""
    require_float(match, "pool the plane down before averaging it")
    node, plane = match.node, image_shape(match)[1:3]
    is_global = reduced_axes(match) == (1, 2) if node.op == "MEAN" else known(match.out_shape())[1:3] == (1, 1)
    if not is_global:
        raise Declined("it is not an average over H and W")
    most = upper_limit(match.profile, node.op, "global-pool-size", "cells")
    times, small = 0, plane
    while not times or math.prod(small) > max(most, 1) or abs(global_pool_gain(math.prod(small)) - 1) >= POOR_GAIN:
        times += 1
        small = tuple(-(-side // 2) for side in small)
    spare = tuple(side * 2**times - old for side, old in zip(small, plane, strict=True))

    def build(b: TfliteBuilder) -> None:
        x = node.input(0)
        if any(spare):
            # The zeros that make the sides even are taken out of the count beforehand.
            x = b.barrier(b.pad(b.op("MUL", x, math.prod(small) * 4**times / math.prod(plane)), (0, 0), spare))
        x = _halved(b, x, times)
        if node.op == "MEAN":
            b.replace(b.like(node, [x, node.input(1)]))
        else:
            b.replace(b.activate(b.pool(node.op, x, small, (1, 1)), activation(match)))

    return build
