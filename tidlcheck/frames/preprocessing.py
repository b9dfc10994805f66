"""How the user's images and arrays become a model's values. Every command that takes frames has these options."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidlcheck.errors import Option, SettingsError, unknown_name
from tidlcheck.graph import Array, Shape
from tidlcheck.keywords import Numbers, PreprocessingKeywords, keywords_of, pick

RESIZES = keywords_of(PreprocessingKeywords)["resize"].choices


@dataclass(frozen=True)
class Preprocessing:
    """(pixel - mean) x scale, on pixels of 0..255, as TIDL's `inMean` and `inScale`. Values follow the fed order."""

    mean: Sequence[float] = (0.0,)
    scale: Sequence[float] = (1.0,)
    bgr: bool = False
    resize: str = "stretch"
    is_stated: bool = False
    """Whether the user gave a mean or a scale. A scale of 1 is their word that the model takes plain pixels."""
    allow_nan: bool = False

    def __post_init__(self) -> None:
        if self.resize not in RESIZES:
            raise unknown_name("way to resize", self.resize, RESIZES)
        if not np.isfinite([*self.mean, *self.scale]).all() or not all(self.scale):
            raise SettingsError(
                Option("mean"), " and ", Option("scale"), " must be finite numbers, and no scale may be 0"
            )

    @property
    def changes_values(self) -> bool:
        return any(self.mean) or set(self.scale) != {1.0}

    @property
    def needs_frames(self) -> bool:
        """Whether it asks for anything that would be lost on seeded inputs."""
        return self.changes_values or self.bgr or self.resize != "stretch"

    def __str__(self) -> str:
        return f"{'BGR' if self.bgr else 'RGB'}, mean {numbers(self.mean)}, scale {numbers(self.scale)}"


def preprocessing(
    mean: Numbers | None = None,
    scale: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool | None = None,
    resize: str | None = None,
    allow_nan: bool | None = None,
) -> Preprocessing:
    """From the flags or keywords of these names, any of which may be left out."""
    means = _floats("mean", mean)
    scales = _floats("scale", scale)
    deviations = _floats("std", std)
    if deviations:
        if scales or not all(deviations):
            raise SettingsError("give either ", Option("scale"), " or ", Option("std"), ", and no 0")
        scales = tuple(1 / deviation for deviation in deviations)
    return Preprocessing(
        mean=means or (0.0,),
        scale=scales or (1.0,),
        bgr=bool(bgr),
        resize=(resize or "stretch").lower(),
        is_stated=bool(means or scales),
        allow_nan=bool(allow_nan),
    )


def preprocessing_from(keywords: Mapping[str, Any]) -> Preprocessing:
    """From the keywords or flags of a call, among which may be others."""
    return preprocessing(**pick(PreprocessingKeywords, keywords))


def _floats(keyword: str, given: Numbers | None) -> tuple[float, ...]:
    if given is None:
        return ()
    if isinstance(given, Iterator):
        given = list(given)
    try:
        return tuple(np.asarray(given, np.float64).ravel().tolist())
    except (TypeError, ValueError) as error:
        raise SettingsError(Option(keyword), f" takes a number or a list of numbers, not {given!r}") from error


def numbers(values: Sequence[float] | Array) -> str:
    """As --mean and --scale take them."""
    texts = [f"{value + 0.0:.5g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else ",".join(texts)


def channel_axis(shape: Shape, prefer_last: bool = False) -> int | None:
    """The axis of the channels, first or last, if this is the shape of an image of one or three."""
    if len(shape) not in (3, 4):
        return None
    axes = [len(shape) - 3, len(shape) - 1]
    if prefer_last:
        axes.reverse()
    for channels in (3, 1):
        for axis in axes:
            if shape[axis] == channels:
                return axis
    return None


def along(values: Sequence[float] | Array, axis: int, rank: int) -> Array:
    """The values, shaped so that they broadcast along one axis."""
    return np.asarray(values, np.float64).reshape([-1 if at == axis else 1 for at in range(rank)])
