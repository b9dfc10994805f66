"""Which of one side's tensors stands for which of the other's: by name, and then by shape and content."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tidlcheck.compare.statistics import correlation
from tidlcheck.errors import SettingsError
from tidlcheck.graph import Array, format_shape
from tidlcheck.verification.reshaping import from_trace, long_dims, reshaped
from tidlcheck.verification.saved import Saved, typed


def by_name(names: Iterable[str], others: Collection[str]) -> dict[str, str]:
    """A file's name cannot hold `/` or `:`, and converters add `:0`. So names also pair if they differ only so."""
    names = list(names)
    found = {name: name for name in names if name in others}
    primary = [name for name in names if name not in found]
    secondary = [name for name in others if name not in found]
    counts = Counter(map(_key, primary + secondary))
    keys = {_key(name): name for name in secondary}
    loose = {name: keys[_key(name)] for name in primary if _key(name) in keys and counts[_key(name)] == 2}
    return {name: other for name in names if (other := found.get(name, loose.get(name))) is not None}


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.removesuffix(":0")).strip("_")


def by_content(primary: Mapping[str, Array], secondary: Mapping[str, Array]) -> dict[str, str]:
    """The likeliest pairs first. Among equals, the order decides."""
    scores = {(a, b): _likeness(primary[a], secondary[b]) for a in primary for b in secondary}
    found: dict[str, str] = {}
    for a, b in sorted(scores, key=scores.__getitem__, reverse=True):
        if a not in found and b not in found.values():
            found[a] = b
    return found


def _likeness(a: Array, b: Array) -> tuple[bool, float, float]:
    if a.size != b.size:
        return False, min(a.size, b.size) / max(a.size, b.size), 0.0
    with np.errstate(all="ignore"):
        # Sorted values are alike in any layout.
        content = max(correlation(a, b), 0.9 * correlation(np.sort(a, None), np.sort(b, None)))
        gap = float(np.nan_to_num(np.abs(np.subtract(a.ravel(), b.ravel(), dtype=float)).sum(), nan=np.inf))
    return True, round(content + (long_dims(a.shape) == long_dims(b.shape)) / 2 + (gap == 0), 6), -gap


class Sample:
    """One sample's share of saved results. Several samples are stacked on a first axis, or follow one another."""

    def __init__(self, saved: Saved, index: int = 0, count: int = 1) -> None:
        if count > 1 and saved.source.kind == "traces":
            raise SettingsError(f"traces are of the last frame alone, and {count} samples were given; give that one")
        self.saved = saved
        self._index, self._count = index, count

    def load(self, name: str, like: Sequence[Array]) -> Array:
        """`like` is what it may stand for."""
        values = self.saved.loaders[name]()
        if name in self.saved.raw:
            values = typed(values, like, self._count)
        if self._count == 1:
            return values
        if not values.ndim or len(values) % self._count:
            raise SettingsError(
                f"{name!r} in {self.saved.source.path} is {format_shape(values.shape)}, "
                f"which does not hold results for {self._count} samples"
            )
        share = np.split(values, self._count)[self._index]
        return share[0] if len(share) == 1 and any(share.shape[1:] == other.shape for other in like) else share

    def formed(self, values: Array, like: Array) -> Array:
        """Only what says nothing of its shape is given one."""
        if self.saved.source.kind == "traces":
            return from_trace(values, like)
        return reshaped(values, like) if values.ndim == 1 else values

    def split(self, outputs: Mapping[str, Array]) -> dict[str, Array] | None:
        """One bare buffer that holds all the outputs, one after another."""
        if not self.saved.is_single or len(outputs) < 2:
            return None
        joined = np.concatenate([values.ravel() for values in outputs.values()])
        values = self.load(next(iter(self.saved.loaders)), [joined])
        if values.shape != joined.shape:
            return None
        ends = np.cumsum([output.size for output in outputs.values()])
        return dict(zip(outputs, np.split(values, ends[:-1]), strict=True))
