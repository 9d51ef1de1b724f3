"""Functions that a runtime works out in float beforehand, and then looks up: LUTPopulate and LUTLookup."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.storage.rounding import round_whole

_CELLS = 512


def round_away(x: Array) -> Array:
    return round_whole(np, x, "half_away")


def libm(function: Callable[[Array], Array], x: Array) -> Array:
    """float64 stands in for a correctly rounded maths library."""
    return function(x.astype(np.float64)).astype(x.dtype)


def short_table(function: Callable[[Array], Array], scale: Any, offset: int, output_scale: Any) -> Array:
    """LUTPopulateInt16: the ends of 512 cells over the 16-bit codes. It works in the type that the scales have.

    Each entry is moved by half of the error that interpolation makes in the middle of its cell.
    """
    codes = np.array([-32768, 32767], scale.dtype)
    with np.errstate(all="ignore"):
        low, high = scale * (codes - offset)
        width, gain = (high - low) / _CELLS, 65536 / np.diff(output_scale * codes)
        places = low + np.arange(_CELLS + 1, dtype=scale.dtype) * width
        ends, middles = function(places) * gain, function(places[:-1] + width / 2) * gain

        starts = round_away(ends[:-1])
        errors = round_away((starts + ends[1:]) / 2) - round_away(middles)
        entries = np.where(np.isfinite(errors), starts - round_away(errors / 2), starts)
        last = round_away(function(np.array([high])) * gain)
    return np.nan_to_num(np.append(entries, last)).clip(*codes).astype(np.int32)


def interpolate(xp: Maths, table: Array, x: Array) -> Array:
    """LUTLookup of 16-bit codes in a `short_table`. The top nine bits pick the cell."""
    x, table = xp.clip(x, -32768, 32767), xp.constant(table, "int32")
    cell, within = (x >> 7) + _CELLS // 2, x & 127
    start, end = xp.adapter.pick(table, cell, 0), xp.adapter.pick(table, cell + 1, 0)
    return start + (((end - start) * within + 64) >> 7)


class Lookup(IntegerKernel):
    """`function`, of float32 NumPy arrays: for 8 bits at each code, and for 16 interpolated."""

    tabulated = True
    types: ClassVar[tuple[str, ...]] = ("int8", "int16")

    def function(self, x: Array) -> Array:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        if self.x.storage == "int16":
            self.expect(not (self.x.offset or self.to.offset), "an offset", self.x.offset or self.to.offset, 0)

    def setup(self) -> None:
        if self.x.storage == "int16":
            self.table = short_table(self.function, np.float32(self.x.scale), 0, np.float32(self.to.scale))

    def compute(self, xp: Maths, x: Array) -> Array:
        if self.x.storage == "int16":
            return interpolate(xp, self.table, x)
        # LUTPopulateInt8. Being tabulated, this runs once, on NumPy.
        y = self.function(x.astype(np.float32) * np.float32(self.x.scale))
        return round_away(y * (1 / np.float32(self.to.scale))).clip(-(2**24), 2**24).astype(np.int32)


class Exp(Lookup):
    variants = ("exp",)

    def function(self, x: Array) -> Array:
        return libm(np.exp, x)


class Log(Lookup):
    """Where there is no logarithm it gives the lowest code."""

    variants = ("log",)

    def function(self, x: Array) -> Array:
        lowest = np.float32(self.to.code_range[0] - self.to.offset) * np.float32(self.to.scale)
        return np.where(x > 0, libm(np.log, x), lowest)


class Elu(Lookup):
    variants, types = ("elu",), ("int8",)

    def check(self) -> None:
        super().check()
        self.expect(self.op.a == 1, "a", self.op.a, 1)

    def function(self, x: Array) -> Array:
        return np.where(x < 0, libm(np.expm1, x), x)


class EluByExp(Elu):
    def function(self, x: Array) -> Array:
        return np.where(x < 0, libm(np.exp, x) - 1, x)


class Gelu(Lookup):
    variants, types = ("gelu", "gelu_tanh"), (*EIGHT_BITS, "int16")

    def function(self, x: Array) -> Array:
        if self.op.function == "gelu":
            return 0.5 * x * libm(np.vectorize(math.erfc), x * -math.sqrt(0.5))
        return 0.5 * x * (1 + libm(np.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
