"""The ways to multiply sums by a real number, or by one for each index of the last axis, and round.

Each works out its constants once. Its results are right once they are clamped to ±`reach`.
"""

import functools
import math

import numpy as np

from refops.arithmetics import wide
from refops.arithmetics.fixed_point import Multiplier
from refops.arithmetics.wide import Wide
from refops.arrays import bits
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.storage.rounding import Rounding


class Once:
    """x·multiplier / 2^shift, rounded once."""

    def __init__(
        self, multiplier: Array, shift: Array, rounding: Rounding, reach: int = 2**31, places: int = 1
    ) -> None:
        # Beyond these exponents every product is below a half, or saturates, just as it does at them.
        size = np.frexp(multiplier)[1]
        self.multiplier, self.shift = np.broadcast_arrays(multiplier, np.clip(shift, size - 34, size + 66))
        self.rounding, self.places = rounding, max(places, wide.limbs_for(int(self.shift.max(initial=0))))

        # A sum beyond its limit is out of reach, as the limit is. So it can be clamped, and keep its product small.
        real = np.ldexp(np.maximum(self.multiplier, 1).astype(np.float64), -self.shift)
        limit = np.ceil((reach + 1) / real) + 1
        self.limit = np.minimum(limit, 2.0**62).astype(np.int64)
        self.stays_small = bool(np.all(limit * real < 2**31))
        self.fits_int64 = bool(np.all((self.shift >= 1) & (self.shift <= 61) & (limit * self.multiplier < 2.0**62)))
        self._limbs = functools.cache(self._split)

    def __call__(self, xp: Maths, x: Wide, *plus: Wide) -> Array:
        if len(x) == 1 and self.stays_small:
            if xp.wide and self.fits_int64:
                return self._in_64_bits(xp, x[0])
            if not wide.is_int64(xp, x) and self.limit.max(initial=0) < 2**31:
                limbs = wide.limbs_for(int(self.limit.max(initial=0)).bit_length() + 1)
                return wide.to_int32(self.rounded(xp, wide.of(self.clamped(xp, x[0], "int32"), limbs), *plus))
        y = self.rounded(xp, wide.in_limbs(xp, x), *plus)
        return wide.to_int32(y if len(y) < 3 else wide.saturated(xp, y, 32))

    def clamped(self, xp: Maths, x: Array, dtype: str) -> Array:
        limit = xp.constant(self.limit, dtype)
        return xp.minimum(xp.maximum(xp.cast(x, dtype), -limit), limit)

    def rounded(self, xp: Maths, x: Wide, *plus: Wide) -> Wide:
        """The quotient of carried limbs, with all its bits. The terms in `plus` join the product first."""
        unit, is_negative = 2 ** (self.places * wide.BITS), (x[-1] >> 31) & 1
        # Each rounding is a floor, after something is added.
        match self.rounding:
            case "floor":
                nudge = self._constant(0)
            case "toward_zero":
                nudge = [is_negative * limb for limb in self._constant(unit - 1)]
            case "half_up" | "half_even":
                nudge = self._constant(unit // 2)
            case "half_away":
                lowest, *higher = self._constant(unit // 2)
                nudge = [lowest - is_negative, *higher]
        product = wide.multiply(x, [xp.constant(limb, "int32") for limb in self._limbs()], nudge, *plus)
        fraction, whole = product[: self.places], product[self.places :]
        if self.rounding == "half_even":
            was_tie = sum(fraction) == 0
            whole[0] = xp.where(was_tie, whole[0] & ~1, whole[0])
        return whole

    def _in_64_bits(self, xp: Maths, x: Array) -> Array:
        y, shift = self.clamped(xp, x, "int64"), xp.constant(self.shift, "int64")
        y *= xp.constant(self.multiplier, "int64")
        half = 1 << (shift - 1)
        match self.rounding:
            case "toward_zero":
                y += (y >> 63) & (2 * half - 1)
            case "half_up":
                y += half
            case "half_away":
                y += (y >> 63) + half
            case "half_even":
                y += ((y >> shift) & 1) + (half - 1)
        y >>= shift
        return xp.cast(y, "int32")

    def _split(self) -> Wide:
        """The multipliers, each with the same whole number of limbs after the point."""
        spare = self.places * wide.BITS - np.ravel(self.shift)
        fraction = np.ravel(self.multiplier).astype(object) << spare.astype(object)
        limbs = wide.of(fraction, wide.limbs_for(int(fraction.max(initial=1)).bit_length()))
        return [limb.astype(np.int32).reshape(self.shift.shape) for limb in limbs]

    def _constant(self, value: int) -> Wide:
        return wide.of(value, self.places + 2)


class Twice:
    """MultiplyByQuantizedMultiplier, for sums of any width."""

    def __init__(self, multiplier: Multiplier) -> None:
        self.multiplier = multiplier
        self._steps = functools.cache(self._two_steps)

    def __call__(self, xp: Maths, x: Wide) -> Array:
        if len(x) == 1 and not wide.is_int64(xp, x):
            return self.multiplier(xp, x[0])
        high_multiply, shift_right = self._steps()  # no runtime has sums this wide, but a user's accumulator may
        return shift_right(xp, high_multiply.rounded(xp, wide.in_limbs(xp, x)))

    def _two_steps(self) -> tuple[Once, Once]:
        multiplier, shift = self.multiplier.multiplier, self.multiplier.shift
        second: Rounding = "half_up" if self.multiplier.half_up else "half_away"
        return Once(multiplier, 31 - np.maximum(shift, 0), "half_up"), Once(
            np.ones_like(shift), np.maximum(-shift, 0), second
        )


class InFloat64:
    """round(x·real) as float64 gives it, where the product is itself rounded to 53 bits first."""

    def __init__(self, real: Array, reach: int) -> None:
        self.real = np.minimum(real, 2.0**40)
        fraction, exponent = np.frexp(self.real)
        self.exact = Once(np.ldexp(fraction, 53).astype(np.int64), 53 - exponent, "half_up", reach, places=4)

    def __call__(self, xp: Maths, x: Wide) -> Array:
        if xp.wide:
            y = xp.cast(x[0] if len(x) == 1 else wide.to_int64(xp, x), "float64")
            y = xp.clip(y * xp.constant(self.real, "float64"), -(2.0**31), 2.0**31 - 1)
            return xp.cast(xp.trunc(y + y) - xp.trunc(y), "int32")
        sign = (x[-1] >> 31) | 1
        if len(x) == 1 and self.exact.limit.max(initial=0) < 2**31:
            size = [abs(self.exact.clamped(xp, x[0], "int32"))]
        else:
            size = wide.carry([limb * sign for limb in wide.add(x)])
        # Only next to a half can that first rounding show, and there an estimate has the product's exponent.
        estimate = xp.clip(wide.to_float(xp, size) * xp.constant(self.real), 1.0, 2.0**22)
        half_ulp = xp.where(estimate > 1, 8 << bits.exponent(xp.adapter, estimate), 2)  # in units of 2^-56
        return sign * self.exact(xp, size, [*[0] * (self.exact.places - 4), half_ulp])


class InFloat32:
    """Halves go to even. Within a reach of 2^24 the results stay float32."""

    def __init__(self, real: Array, reach: int) -> None:
        self.real, self.is_near = np.minimum(real, 2.0**127).astype(np.float32), reach < 2**24

    def __call__(self, xp: Maths, x: Wide) -> Array:
        y = wide.to_float(xp, x)
        y *= xp.constant(self.real)
        largest = math.ldexp(2**24 - 1, 7)  # the last float32 that int32 holds
        return xp.round(y) if self.is_near else xp.cast(xp.round(xp.clip(y, -(2.0**31), largest)), "int32")
