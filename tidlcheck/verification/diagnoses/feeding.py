"""The ways in which an input gets fed wrongly, and the words for each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tidlcheck.frames.preprocessing import Preprocessing, along, channel_axis, numbers
from tidlcheck.graph import Array
from tidlcheck.verification.reshaping import permuted
from tidlcheck.verification.results import MismatchCause

_IMAGENET_MEAN, _IMAGENET_STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
CONVENTIONS: dict[str, tuple[Array, Array]] = {
    name: (np.atleast_1d(np.asarray(mean, float)), np.atleast_1d(np.asarray(scale, float)))
    for name, mean, scale in (
        ("0..255", 0, 1),
        ("0..1", 0, 1 / 255),
        ("-1..1", 127.5, 1 / 127.5),
        ("-128..127", 128, 1),
        ("ImageNet's mean and deviation", _IMAGENET_MEAN, 1 / _IMAGENET_STD),
        ("ImageNet's mean", _IMAGENET_MEAN, 1),
    )
}
"""The usual pre-processings, as mean and scale."""
_SHIFTS = {
    (0, 1): "right",
    (1, 0): "down",
    (1, 1): "down and right",
    (0, -1): "left",
    (-1, 0): "up",
    (-1, -1): "up and left",
}


@dataclass(frozen=True, eq=False)
class Alteration:
    """The input with its channels reversed or not, then times a gain and plus an offset for each channel."""

    gain: Array
    offset: Array
    reverses: bool = False


class Feeding:
    """The ways in which one input may have been fed wrongly to `side`."""

    def __init__(self, name: str, values: Array, how: Preprocessing | None, side: str) -> None:
        self.name = name
        self.values = values
        self._how = how
        self._side = side
        self._axis = channel_axis(values.shape)
        self.channels = 1 if self._axis is None else values.shape[self._axis]

    def _along(self, values: Array) -> Array:
        return along(values, self._axis or 0, self.values.ndim) if values.size > 1 else values.reshape(())

    def altered(self, change: Alteration) -> Array:
        values = np.flip(self.values, self._axis) if change.reverses else self.values
        return np.asarray(values * self._along(change.gain) + self._along(change.offset))

    def _diagnosis(self, name: str, claim: str, remedy: str) -> MismatchCause:
        return MismatchCause(name, f"the {self._side} {claim}", remedy, (self.name,))

    def plain_mistakes(self) -> Iterator[tuple[list[MismatchCause], Array]]:
        """Those without a number to fit, each with the input that it leads to."""
        remedy = (
            f"The data never reaches {self.name!r}. Check that the buffer is filled before the run, under the right "
            "name or index, with its size in bytes and not in values, and that it is copied to the device."
        )
        blanks = {"an input of zeros": np.zeros(self.values.shape)}
        if self._how is not None and any(self._how.mean):
            black = -self._along(np.array(self._how.mean)) * self._along(np.array(self._how.scale))
            blanks["a black image"] = np.broadcast_to(black, self.values.shape)
        for label, blank in blanks.items():
            yield [self._diagnosis("ignores-input", f"gives the results for {label}", remedy)], blank
        if self._axis is None:
            return
        if self.channels == 3:
            yield from self._reversals()
            yield from self._layouts()
        axes = tuple(axis for axis in range(self.values.ndim - 3, self.values.ndim) if axis != self._axis)
        for moves, way in _SHIFTS.items():
            claim = f"was fed {self.name!r} shifted 1 pixel {way}"
            remedy = "Check the crop, and the pads and pitch of the input buffer."
            yield [self._diagnosis("pixel-shift", claim, remedy)], np.roll(self.values, moves, axes)

    def _reversals(self) -> Iterator[tuple[list[MismatchCause], Array]]:
        """The channels may be reversed before the mean and scale are applied, or after."""
        yield [self._swapped()], np.flip(self.values, self._axis)
        for mean, scale in self._sources():
            if mean.size > 1 or scale.size > 1:
                yield [self._swapped()], self.altered(_between((mean, scale), (mean, scale), True))

    def _swapped(self) -> MismatchCause:
        orders = "BGR for RGB, or the other way"
        if self._how is not None:
            orders = "RGB, and not BGR" if self._how.bgr else "BGR, and not RGB"
        remedy = "Reverse the channels. OpenCV reads images as BGR, Pillow as RGB; TIDL's key is inDataFormat."
        return self._diagnosis("swapped-channels", f"was fed the colour channels of {self.name!r} as {orders}", remedy)

    def _layouts(self) -> Iterator[tuple[list[MismatchCause], Array]]:
        values, is_last = self.values, self._axis == self.values.ndim - 1
        wanted, other = ("NHWC", "NCHW") if is_last else ("NCHW", "NHWC")
        order = (*range(values.ndim - 3), *(values.ndim - n for n in ((1, 3, 2) if is_last else (2, 1, 3))))
        claim = f"was fed values in {other} order, and {self.name!r} takes {wanted}"
        remedy = f"Transpose the image to {wanted}; a reshape or a plain copy moves no values."
        yield [self._diagnosis("input-layout", claim, remedy)], values.transpose(order).reshape(values.shape)
        claim = f"took {self.name!r} for {other} and transposed it, though it was {wanted} already"
        again = values.reshape(permuted(values.shape, order)).transpose(np.argsort(order))
        yield [self._diagnosis("input-layout", claim, "Leave out that transpose.")], again

    def _sources(self) -> list[tuple[Array, Array]]:
        """The pre-processing that gave the input: known, or else the usual ones whose range it fills."""
        if self._how is not None:
            return [(np.array(self._how.mean, float), np.array(self._how.scale, float))]
        usable = [found for found in CONVENTIONS.values() if found[0].size in (1, self.channels)]
        fitting = []
        for mean, scale in usable:
            pixels = self.values / self._along(scale) + self._along(mean)
            if pixels.min() > -1 and pixels.max() < 256 and np.ptp(pixels) > 64:
                fitting.append((mean, scale))
        return fitting or usable[:3]

    def usual_alterations(self) -> Iterator[tuple[Alteration, Alteration]]:
        """From one usual pre-processing to another: as it is, and with the channels reversed."""
        seen = set()
        for source in self._sources():
            for target in (found for found in CONVENTIONS.values() if found[0].size in (1, self.channels)):
                change = _between(source, target, False)
                if (key := (numbers(change.gain), numbers(change.offset))) not in seen and key != ("1", "0"):
                    seen.add(key)
                    yield change, _between(source, target, True)

    def describe(self, change: Alteration) -> list[MismatchCause]:
        spread = float(np.abs(self.altered(change)).max())
        offset = np.where(np.abs(change.offset) < 1e-4 * spread, 0.0, change.offset)
        remedy = "Use the mean and scale of the training on both sides. TIDL computes (pixel - inMean) x inScale."
        if self._how is None:
            if np.allclose(change.gain, 1, atol=1e-4) and not offset.any():
                return [self._swapped()] * change.reverses
            claim = f"was fed {self.name!r} x {numbers(change.gain)}" + f" + {numbers(offset)}" * bool(offset.any())
            claim += f", which runs from {self.altered(change).min():.4g} to {self.altered(change).max():.4g}"
            claim += f" and not from {self.values.min():.4g} to {self.values.max():.4g}"
        else:
            ((mean, scale),) = self._sources()
            step = -1 if change.reverses else 1
            used_scale = scale[::step] * change.gain
            used_mean = np.round(mean[::step] - offset / used_scale, 2)
            if _is_near((used_mean, used_scale), (mean, scale)):
                return [self._swapped()] * change.reverses
            known = "".join(f" ({n})" for n, usual in CONVENTIONS.items() if _is_near((used_mean, used_scale), usual))
            claim = (
                f"was fed {self.name!r} with mean {numbers(used_mean)} and scale {numbers(used_scale)}{known}, "
                f"and not with mean {numbers(mean)} and scale {numbers(scale)}"
            )
        return [self._diagnosis("input-scale", claim, remedy), *[self._swapped()] * change.reverses]


def _is_near(a: tuple[Array, Array], b: tuple[Array, Array]) -> bool:
    return bool(np.allclose(a[0], b[0], atol=0.1) and np.allclose(a[1], b[1], rtol=1e-3, atol=0))


def _between(source: tuple[Array, Array], target: tuple[Array, Array], reverses: bool) -> Alteration:
    mean, scale = (values[:: -1 if reverses else 1] for values in source)
    return Alteration(target[1] / scale, (mean - target[0]) * target[1], reverses)
