"""An image file as the pixels for one input."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tidlcheck.errors import SettingsError
from tidlcheck.frames.inputs import Input
from tidlcheck.frames.preprocessing import Preprocessing
from tidlcheck.graph import Array, format_shape

_LETTERBOX_GREY = 114
_WHITE_AT_16_BITS = 65535
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow only recognises these, or has another program decode them.
_NOT_DECODED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})


@cache
def image_formats() -> dict[str, str]:
    """The formats that Pillow reads, by suffix."""
    from PIL import Image

    Image.init()  # Older versions list only the common formats once one of those has been used.
    known = Image.registered_extensions()
    readable = {suffix: name for suffix, name in known.items() if name in Image.OPEN and name not in _NOT_DECODED}
    return {**readable, ".mpo": "JPEG"}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from PIL import Image

    suffixes = image_formats().values()
    formats = [name for name in Image.ID if name in suffixes]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path, formats=formats) as image:
                yield image
    except (SettingsError, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own for a damaged file.
        reason = getattr(error, "strerror", None) or "it is no sound PNG, JPEG or other image that Pillow reads"
        raise SettingsError(f"cannot read {path}: {reason}") from error


def is_image(path: Path) -> bool:
    """By its content, for a file whose name does not tell."""
    try:
        with _opened(path):
            return True
    except SettingsError:
        return False


@dataclass(frozen=True)
class ImageStack:
    """One image as one frame: upright, resized, from 0 to 255, and in the input's layout. It fills the whole batch."""

    path: Path
    input: Input
    how: Preprocessing
    count = 1
    is_image = True

    @property
    def label(self) -> str:
        return str(self.path)

    def notes(self) -> list[str]:
        with _opened(self.path) as image:
            notes = []
            if getattr(image, "is_animated", False):
                notes.append("Of an image with several pages, only the first is used.")
            if image.mode == "F":
                notes.append("The values of floating-point images are taken as they are.")
            elif image.mode.startswith("I") and not self._keeps_16_bits:
                notes.append("16-bit images are scaled so that white is 255.")
            return notes

    @property
    def _keeps_16_bits(self) -> bool:
        return self.input.dtype == "uint16" and self.input.quantization is None

    def read(self, start: int = 0) -> Iterator[Array]:
        shape, axis = self.input.shape, self.input.channel_axis
        if axis is None or shape[axis] not in _MODES:
            raise SettingsError(
                f"{self.path}: {self.input} is {format_shape(shape)}, which is no image of 1, 3 or 4 channels"
            )
        is_last = axis == len(shape) - 1
        height, width = shape[-3:-1] if is_last else shape[-2:]
        pixels = self._pixels((width, height), shape[axis])
        if self.how.bgr and shape[axis] > 1:
            pixels = pixels[..., [2, 1, 0, 3][: shape[axis]]]
        if not is_last:
            pixels = pixels.transpose(2, 0, 1)
        yield np.broadcast_to(pixels, shape)

    def _pixels(self, size: tuple[int, int], channels: int) -> Array:
        """Rows, columns and channels."""
        from PIL import Image, ImageOps

        with _opened(self.path) as file:
            upright = ImageOps.exif_transpose(file) or file
            if not upright.mode.startswith(("I", "F")):
                colours = upright.convert(_MODES[channels])
                border = (_LETTERBOX_GREY, _LETTERBOX_GREY, _LETTERBOX_GREY, 255)[:channels]
                return np.atleast_3d(_resized(colours, size, self.how.resize, border))
            # These modes have one channel, and Pillow's own conversion would clip it at 255.
            values = np.asarray(upright, np.float32)
            if upright.mode != "F":
                if values.min() < 0 or values.max() > _WHITE_AT_16_BITS:
                    raise SettingsError(f"{self.path} has values beyond 16 bits; save them as a .npy file")
                if not self._keeps_16_bits:
                    values = values / np.float32(_WHITE_AT_16_BITS / 255)
            grey = _resized(Image.fromarray(values), size, self.how.resize, _LETTERBOX_GREY)
        pixels = np.repeat(grey[..., None], channels, axis=2)
        pixels[..., 3:] = 255
        return pixels


def _resized(image: Any, size: tuple[int, int], way: str, border: int | tuple[int, ...]) -> Array:
    from PIL import Image, ImageOps

    method = Image.Resampling.BILINEAR
    if way == "letterbox":
        # Versions of Pillow round the size and the place differently in ImageOps.pad.
        factor = min(size[0] / image.width, size[1] / image.height)
        width = max(round(image.width * factor), 1)
        height = max(round(image.height * factor), 1)
        padded = Image.new(image.mode, size, border)
        corner = (round((size[0] - width) / 2), round((size[1] - height) / 2))
        padded.paste(image.resize((width, height), method), corner)
        return np.asarray(padded)
    if way == "crop":
        return np.asarray(ImageOps.fit(image, size, method))
    return np.asarray(image.resize(size, method))
