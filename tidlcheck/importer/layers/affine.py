"""A scale and a shift per channel: TIDL's BatchNorm layer, and what is folded into a convolution."""

import msgspec
import numpy as np

from tidlcheck.graph import Array


class Affine(msgspec.Struct, frozen=True, eq=False):
    """x * scale + shift. Each is a flat array, of one value for all channels or of one for each."""

    scale: Array
    shift: Array

    @classmethod
    def identity(cls) -> "Affine":
        return cls(np.ones(1, np.float32), np.zeros(1, np.float32))

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all()) and not self.shift.any()

    @property
    def is_uniform(self) -> bool:
        """Whether it treats all channels alike."""
        return bool(np.ptp(self.scale) == 0 and np.ptp(self.shift) == 0)

    def fits(self, values: Array) -> bool:
        """Whether it has as many channels as these values, which a malformed model need not."""
        return 1 in (self.scale.size, values.size) or self.scale.size == values.size

    def applied_to(self, values: Array) -> Array:
        result: Array = values * self.scale + self.shift
        return result

    def then(self, later: "Affine") -> "Affine":
        return Affine(self.scale * later.scale, later.applied_to(self.shift))

    def channels(self, start: int, count: int) -> "Affine":
        if self.scale.size == 1:
            return self
        return Affine(self.scale[start : start + count], self.shift[start : start + count])
