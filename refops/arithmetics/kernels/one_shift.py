"""8-bit kernels that multiply by short integers and round in one shift, halves up, as XNNPACK's do.

Each fits only the ratios of scales that its integers can hold, and leaves the others to the next kernel.
"""

import math
from typing import Any

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels import spatial
from refops.arithmetics.kernels.in_float32 import RoundsToEven, gain, is_regular
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.ops.pooling import pixels


def _fixed(real: Any, shift: int) -> int:
    return round(math.ldexp(real, shift))


def _shift_half_up(x: Array, shift: int) -> Array:
    return (x + (1 << shift - 1)) >> shift


class AddOrSubtract(RoundsToEven):
    """(x·m + y·n) / 2^shift, where the larger multiplier has 21 bits."""

    variants = ("add", "sub")

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        fits = super().fits(call, arithmetic) and is_regular(call)
        return fits and all(2**-10 <= gain(call, name) < 256 for name in "xy")

    def setup(self) -> None:
        gains = {name: gain(self.call, name) for name in "xy"}
        self.shift = 21 - math.frexp(max(gains.values()))[1]
        self.multipliers = {name: _fixed(real, self.shift) for name, real in gains.items()}
        if self.op.operation == "sub":
            self.multipliers["y"] *= -1
        offsets = sum(self.call.data[name].offset * multiplier for name, multiplier in self.multipliers.items())
        self.bias = 2 ** (self.shift - 1) - offsets

    def parameters(self) -> dict[str, Any]:
        own = {"input_factor": self.multipliers["x"], "input2_factor": self.multipliers["y"], "right_shift": self.shift}
        return own | super().parameters()

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        term = xp.cast(data, "int32") * self.multipliers[name]
        return term + self.bias if name == "y" else term  # y is the one that is often a constant

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return (x + y) >> self.shift


class Requantize(RoundsToEven):
    """With a multiplier of 15 bits, of which those before the point are as few as can be."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return is_regular(call) and 2**-8 <= gain(call, "x") <= 128

    def setup(self) -> None:
        real = gain(self.call, "x")
        self.shift = 15 - min(max(math.frexp(real)[1], 0), 7)
        self.multiplier = _fixed(real, self.shift)
        if self.shift == 8:  # otherwise 2^15 is held as 2^14, with one place fewer
            self.multiplier = min(self.multiplier, 2**15 - 1)

    def parameters(self) -> dict[str, Any]:
        return {"input_factor": self.multiplier, "right_shift": self.shift} | super().parameters()

    def compute(self, xp: Maths, x: Array) -> Array:
        return _shift_half_up(x * self.multiplier, self.shift)


class LeakyRelu(RoundsToEven):
    """Each slope has eight bits after the point."""

    variants, tabulated = ("leaky_relu",), True

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        if not (super().fits(call, arithmetic) and is_regular(call)):
            return False
        slopes = cls.slopes(call)
        return all(abs(slope) >= 2**-8 and 2**-8 - 128 <= slope <= 128 for slope in slopes)

    @staticmethod
    def slopes(call: Call) -> tuple[float, float]:
        above = gain(call, "x")
        return above, above * np.float32(vars(call.op)["a"])

    def compute(self, xp: Maths, x: Array) -> Array:
        above, below = (_fixed(slope, 8) for slope in self.slopes(self.call))
        return _shift_half_up(xp.where(x > 0, x * above, x * below), 8)


class Bilinear(spatial.Bilinear):
    """Weights of eleven bits on each axis, from places that are worked out in float32."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and is_regular(call)

    def compute(self, xp: Maths, x: Array) -> Array:
        for axis in (2, 1):
            low, share = clamped_places(self.op, x, axis)
            weight = xp.constant(np.rint(share * 2048), "int32")
            x = pixels(xp, x, low, axis) * (2048 - weight) + pixels(xp, x, low + 1, axis) * weight
        return _shift_half_up(x, 22)


def clamped_places(op: Any, x: Array, axis: int) -> tuple[Array, Array]:
    """On the host, for each output along an axis of a resize: the pixel before it, and the share of the next."""
    n, m = x.shape[axis], op.size[axis - 1]
    ends = int(op.align_corners and m > 1)
    ratio = np.float32(n - ends) / np.float32(m - ends)
    first = ratio / 2 - 0.5 if op.half_pixel_centers else 0
    places = np.clip(np.arange(m, dtype=np.float32) * ratio + first, 0, n - 1)
    return np.floor(places), (places % 1).reshape(-1, *[1] * (3 - axis))
