"""Finding the boxes in a tail, whatever its layout: change a few candidates' values, and see which numbers move."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tidlcheck.analysis.detectors.decoding import Scores
from tidlcheck.analysis.detectors.heads import Head
from tidlcheck.analysis.detectors.tail import Tail
from tidlcheck.graph import Array

_COLD, _HOT = -12.0, 6.0
"""Scores that make a tail drop a candidate, and keep it."""
_CELLS = 5


@dataclass(frozen=True)
class HeadLayout:
    """A guess at what the channels of the heads mean. Those of one anchor lie together."""

    levels: Sequence[Sequence[Head]]
    """In the order of `Level.heads`."""
    anchors: Sequence[int]
    box_channels: int
    classes: int

    @property
    def has_objectness(self) -> bool:
        return len(self.levels[0]) != 2


@dataclass(frozen=True)
class Sighting:
    """The boxes that one tensor holds for the sampled candidates: at raw values of zero, and at `raw`."""

    levels: Array
    anchors: Array
    cells: Array
    raw: Array
    at_rest: Array
    moved: Array


class Probe:
    """Samples every anchor of every level, in the first cell, the last, and a few between."""

    def __init__(self, tail: Tail, layout: HeadLayout) -> None:
        self._tail, self._layout = tail, layout
        rng = np.random.default_rng(0)
        samples = []
        for level, (heads, count) in enumerate(zip(layout.levels, layout.anchors, strict=True)):
            height, width = heads[0].shape[2:]
            for anchor in range(count):
                cells = {0, height * width - 1, *rng.integers(height * width, size=_CELLS - 2)}
                samples += [(level, anchor, cell % width, cell // width) for cell in sorted(cells)]
        self._samples = np.array(samples)
        shape = (len(samples), layout.box_channels)
        self._raw = rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape)
        self._logits = rng.uniform(-2, 1, (len(samples), layout.classes))
        self._logits[np.arange(len(samples)), np.arange(len(samples)) % layout.classes] += _HOT / 2
        self._scores = self._score_heads()
        self._at_rest = self._run(np.zeros(len(samples), bool))

    def _score_heads(self) -> dict[str, Array]:
        layout = self._layout
        arrays = {head.tensor: np.full(head.shape, _COLD, np.float32) for heads in layout.levels for head in heads}
        for heads, count in zip(layout.levels, layout.anchors, strict=True):
            _by_anchor(arrays[heads[0].tensor], count)[:, : layout.box_channels] = 0
        for (level, anchor, x, y), logits in zip(self._samples, self._logits, strict=True):
            views = [_by_anchor(arrays[head.tensor], layout.anchors[level]) for head in layout.levels[level]]
            views[-1][anchor, -layout.classes :, y, x] = logits
            if layout.has_objectness:
                views[len(views) // 2][anchor, 4 if len(views) == 1 else 0, y, x] = _HOT
        return arrays

    def _run(self, moved: Array) -> dict[str, Array]:
        layout = self._layout
        boxes = {heads[0].tensor: self._scores[heads[0].tensor].copy() for heads in layout.levels}
        for (level, anchor, x, y), raw in zip(self._samples[moved], self._raw[moved], strict=True):
            view = _by_anchor(boxes[layout.levels[level][0].tensor], layout.anchors[level])
            view[anchor, : layout.box_channels, y, x] = raw
        return self._tail.run({**self._scores, **boxes})

    def sightings(self) -> Iterator[Sighting]:
        """One for each tensor in which four numbers follow each sample, the last tensor first."""
        numbers = np.arange(1, len(self._samples) + 1)
        moved = self._run(numbers > 0)
        places = {name: found for name in reversed(moved) if (found := _fours(self._at_rest, moved, name)) is not None}
        # Run k moves the samples whose number has bit k, so the runs in which a box moves spell its number.
        spelt = {name: np.zeros(len(found), int) for name, found in places.items()}
        for bit in range(len(numbers).bit_length() if places else 0):
            tensors = self._run(numbers >> bit & 1 == 1)
            for name, found in places.items():
                if name in tensors and tensors[name].shape == moved[name].shape:
                    spelt[name] |= (tensors[name].take(found) != self._at_rest[name].take(found)).any(1) << bit
        wanted = {(level, anchor) for level, anchor, _, _ in self._samples}
        for name, found in places.items():
            if spelt[name].min() > 0 and spelt[name].max() <= len(numbers):
                samples = self._samples[spelt[name] - 1]
                if {(level, anchor) for level, anchor, _, _ in samples} == wanted:
                    boxes = (tensors[name].take(found).astype(float) for tensors in (self._at_rest, moved))
                    yield Sighting(samples[:, 0], samples[:, 1], samples[:, 2:], self._raw[spelt[name] - 1], *boxes)

    def scores(self) -> tuple[Scores | None, int | None]:
        """What the tail makes of the class values, if it is one of the two, and the class that it drops."""
        logits, classes = self._logits[0], self._layout.classes
        seen = {name: np.unique(values[(values > 1e-4) & (values < 1)]) for name, values in self._at_rest.items()}

        def holds(name: str, expected: Array) -> Array:
            return np.asarray(np.isclose(seen[name][None], expected[:, None], rtol=1e-4, atol=1e-6).any(1))

        if any(holds(name, 1 / (1 + np.exp(-logits))).all() for name in seen):
            return "sigmoid", None
        shares = np.exp(logits) / np.exp(logits).sum()
        if not any(holds(name, shares).all() for name in seen):
            return None, None
        for name in (name for name in seen if classes - 1 in self._at_rest[name].shape):
            absent = np.flatnonzero(~holds(name, shares))
            if len(absent) == 1 and absent[0] in (0, classes - 1):
                return "softmax", int(absent[0])
        return "softmax", self._unpicked_class(seen, shares)

    def _unpicked_class(self, seen: Mapping[str, Array], shares: Array) -> int | None:
        """The first or last class, if the tail takes each other one's scores out by itself, as torchvision's does."""
        picked = set()
        for values in seen.values():
            held = np.flatnonzero(np.isclose(values[None], shares[:, None], rtol=1e-4, atol=1e-6).any(1))
            if len(held) == 1:
                picked.add(int(held[0]))
        absent = set(range(len(shares))) - picked
        if picked and absent in ({0}, {len(shares) - 1}):
            return absent.pop()
        return None


def _by_anchor(head: Array, anchors: int) -> Array:
    """A view of the first image as anchor, channel, row, column."""
    return np.reshape(head[0], (anchors, -1, *head.shape[2:]))


def _fours(before: Mapping[str, Array], after: Mapping[str, Array], name: str) -> Array | None:
    """The flat positions of the changed numbers, a row for each box, if they come in fours along one axis."""
    if name not in before or before[name].shape != after[name].shape:
        return None
    changed = np.flatnonzero(before[name] != after[name])
    shape = before[name].shape
    if not changed.size or changed.size % 4:
        return None
    for axis in reversed(range(len(shape))):
        pitch = int(np.prod(shape[axis + 1 :]))
        along = changed // pitch % shape[axis]
        places = changed[along == along.min()][:, None] + np.arange(4) * pitch
        if np.ptp(along) == 3 and np.array_equal(np.sort(places, axis=None), changed):
            return np.asarray(places)
    return None
