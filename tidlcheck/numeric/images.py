"""An image file, pre-processed into a model's input."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.graph import Array, Shape, format_shape

RESIZES = ("stretch", "crop", "letterbox")
_LETTERBOX_GREY = 114


@dataclass(frozen=True)
class Preprocessing:
    """(pixel - mean) x scale, on pixels of 0..255, as TIDL's `inMean` and `inScale`. Values follow the fed order."""

    mean: Sequence[float] = (0.0,)
    scale: Sequence[float] = (1.0,)
    bgr: bool = False
    resize: str = "stretch"

    def __post_init__(self) -> None:
        if self.resize not in RESIZES:
            raise unknown_name("way to resize", self.resize, RESIZES)
        if not np.isfinite([*self.mean, *self.scale]).all() or not all(self.scale):
            raise SettingsError("--mean and --scale must be finite numbers, and no scale may be 0")

    def __str__(self) -> str:
        return f"{'BGR' if self.bgr else 'RGB'}, mean {numbers(self.mean)}, scale {numbers(self.scale)}"


def numbers(values: Sequence[float] | Array) -> str:
    """As --mean and --scale take them."""
    texts = [f"{value + 0.0:.5g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else ",".join(texts)


def channel_axis(shape: Shape) -> int | None:
    """Of an image of one or three channels, first or last."""
    if len(shape) not in (3, 4):
        return None
    first, last = len(shape) - 3, len(shape) - 1
    return next((axis for channels in (3, 1) for axis in (first, last) if shape[axis] == channels), None)


def along(values: Sequence[float] | Array, axis: int, rank: int) -> Array:
    return np.asarray(values, np.float64).reshape([-1 if at == axis else 1 for at in range(rank)])


def read_image(path: str | os.PathLike[str], shape: Shape, how: Preprocessing) -> Array:
    if (axis := channel_axis(shape)) is None:
        raise SettingsError(f"--image: the input is {format_shape(shape)}, which is no image of 1 or 3 channels")
    channels, is_last = shape[axis], axis == len(shape) - 1
    if {len(how.mean), len(how.scale)} - {1, channels}:
        raise SettingsError(f"--mean and --scale take one value, or one for each of the input's {channels} channels")
    height, width = shape[-3:-1] if is_last else shape[-2:]
    pixels = np.atleast_3d(_pixels(path, (width, height), "RGB" if channels == 3 else "L", how.resize))
    values = ((pixels[..., ::-1] if how.bgr else pixels) - np.asarray(how.mean)) * np.asarray(how.scale)
    return np.broadcast_to(values if is_last else values.transpose(2, 0, 1), shape).astype(np.float32)


def _pixels(path: str | os.PathLike[str], size: tuple[int, int], mode: str, resize: str) -> Array:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path, formats=("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP")) as file:
                if file.mode.startswith(("I", "F")):
                    raise SettingsError(f"--image {os.fspath(path)} has more than 8 bits; give it with --data")
                image: Any = (ImageOps.exif_transpose(file) or file).convert(mode)
    except SettingsError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is no sound PNG, JPEG, BMP, PPM, TIFF or WebP file"
        raise SettingsError(f"cannot read --image {os.fspath(path)}: {reason}") from error
    method = Image.Resampling.BILINEAR
    if resize == "letterbox":
        return np.asarray(ImageOps.pad(image, size, method, (_LETTERBOX_GREY,) * len(mode)))
    return np.asarray(ImageOps.fit(image, size, method) if resize == "crop" else image.resize(size, method))
