"""Fixed-point arithmetic, on int32 arrays alone, so that it is exact on JAX without 64-bit mode.

A number with `whole` integer bits is held as its value times 2^(bits - 1 - whole).
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.integer import wide


def multiplier_and_shift(real: Any) -> tuple[Array, Array]:
    """On the host: real = multiplier·2^(shift - 31), with a multiplier of 31 bits."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = np.trunc(fraction * 2**31 + np.copysign(0.5, fraction))
    multiplier, shift = np.where(multiplier == 2**31, 2**30, multiplier), shift + (multiplier == 2**31)
    return np.where(shift < -31, 0, multiplier).astype(np.int32), np.where(shift < -31, 0, shift).astype(np.int32)


def round_shift(xp: Maths, x: Array, n: Any) -> Array:
    """x / 2^n, halves away from zero, for n from 0 to 31."""
    mask = ~(-1 << n)
    return (x >> n) - (((mask >> 1) - (x >> 31) - (x & mask)) >> 31)


def scale_by(xp: Maths, x: Array, multiplier: Array, shift: Array) -> Array:
    """x·multiplier·2^(shift - 31), rounded twice: in the high multiply, and in the shift."""
    left = (shift + abs(shift)) >> 1
    return round_shift(xp, xp.adapter.high_multiply(x << left, multiplier), left - shift)


class Multiplier:
    """A real number, or one for each index of the last axis, and the runtimes' three ways to multiply by it."""

    def __init__(self, real: Any) -> None:
        self.real = np.asarray(real, np.float64)
        self.multiplier, self.shift = multiplier_and_shift(real)

    def twice(self, xp: Maths, x: Array) -> Array:
        """Rounding twice, as both runtimes rescale 32-bit values."""
        if self.shift.max(initial=0) > 0:
            # Real models have multipliers beyond 2^31. On x86-64 the runtimes then shift by the count modulo 32.
            x = x << xp.constant(np.maximum(self.shift, 0) % 32, "int32")
        x = xp.adapter.high_multiply(x, xp.constant(self.multiplier, "int32"))
        return round_shift(xp, x, xp.constant(np.maximum(-self.shift, 0), "int32"))

    def once(self, xp: Maths, x: wide.Wide) -> Array:
        """With 15 bits of the multiplier, halves up, as both runtimes rescale 64-bit sums."""
        return self._short.rounded_product(xp, x)

    def in_float64(self, xp: Maths, x: wide.Wide) -> Array:
        """As round(x·real) does in float64, where the product is itself rounded to 53 bits first."""
        estimate = wide.to_float(xp, x) * xp.constant(self.real)
        sign, size = xp.cast(xp.sign(estimate), "int32"), xp.clip(abs(estimate), 1.0, 2.0**17)
        # Only next to a half can that first rounding show, and there the estimate has the product's exponent.
        half_ulp = xp.where(size > 1, 4 << xp.cast(xp.log2(size), "int32"), 1)
        exact = self._full.rounded_product(xp, wide.carry([limb * sign for limb in x]), half_ulp)
        return sign * xp.where(size < 2.0**17, exact, 2**17)

    @functools.cached_property
    def _short(self) -> wide.Fraction:
        short = np.minimum((self.multiplier.astype(np.int64) + 2**15) >> 16, 0x7FFF)
        return wide.Fraction(np.ldexp(short, self.shift - 15))

    @functools.cached_property
    def _full(self) -> wide.Fraction:
        return wide.Fraction(self.real, places=4)


def round_twice(xp: Maths, x: Array, real: Any) -> Array:
    return Multiplier(real).twice(xp, x)


def leading_zeros(xp: Maths, x: Array) -> Array:
    """Of a positive int32."""
    count = xp.zeros_like(x)
    for step in (16, 8, 4, 2, 1):
        count = xp.where((x << count) >> (32 - step) == 0, count + step, count)
    return count


@dataclass(frozen=True)
class Fixed:
    """Functions of numbers of 16 or 32 bits."""

    xp: Maths
    bits: int = 32

    @property
    def one(self) -> int:
        """The nearest to 1 without an integer bit."""
        return (1 << self.bits - 1) - 1

    def number(self, value: float, whole: int = 0) -> Array:
        return self.xp.constant(round(math.ldexp(value, self.bits - 1 - whole)), "int32")

    def mul(self, a: Array, b: Array) -> Array:
        """The saturating high multiply. The product has as many integer bits as both factors together."""
        product = self.xp.adapter.high_multiply(a, b) if self.bits == 32 else (a * b + 2**14) >> 15
        return self.xp.where((a == ~self.one) & (b == ~self.one), self.one, product)

    def shift_left(self, x: Array, n: int) -> Array:
        limit = self.one >> n
        return self.xp.where(x > limit, self.one, self.xp.where(x < -limit, ~self.one, x << n))

    def exp(self, x: Array, whole: int) -> Array:
        """eˣ for x ≤ 0: a series around -1/8, times one factor for each bit from a quarter up."""
        xp, quarter = self.xp, 1 << self.bits - 3 - whole
        small = (x & quarter - 1) - quarter
        t = self.shift_left(small, whole) + self.number(1 / 8)
        square = self.mul(t, t)
        higher = self.mul(round_shift(xp, self.mul(square, square), 2) + self.mul(square, t), self.number(1 / 3))
        centre = self.number(math.exp(-1 / 8))
        y = centre + self.mul(centre, t + round_shift(xp, higher + square, 1))
        y = xp.clip(y, 0, self.one)
        for bit in range(min(whole + 2, 7)):
            y = xp.where((small - x) & (quarter << bit) != 0, self.mul(y, self.number(math.exp(-(2**bit) / 4))), y)
        return xp.where(x == 0, self.one, xp.where(x < -128 * quarter, 0, y) if whole > 5 else y)

    def reciprocal(self, x: Array) -> Array:
        """1 / (1 + x) for x from 0 to 1."""
        return self.shift_left(self._twice_reciprocal(x), 1)

    def _twice_reciprocal(self, x: Array) -> Array:
        """Three of Newton's steps, with two integer bits."""
        half = (x >> 1) + self.number(1 / 2)
        y = self.number(48 / 17, 2) + self.mul(half, self.number(-32 / 17, 2))
        for _ in range(3):
            y = y + self.shift_left(self.mul(y, self.number(1, 2) - self.mul(half, y)), 2)
        return y

    def logistic(self, x: Array, whole: int) -> Array:
        y = self.reciprocal(self.exp(-abs(x), whole))
        return self.xp.where(x == 0, self.number(1 / 2), self.xp.where(x > 0, y, self.one - y))

    def tanh(self, x: Array, whole: int) -> Array:
        y = self.shift_left(self._twice_reciprocal(self.exp(-abs(x), whole + 1)) - self.number(1, 2), 2)
        return self.xp.sign(x) * y

    def inverse_root(self, x: Array) -> tuple[Array, Array]:
        """1 / √x for an integer x, as a multiplier and a shift. Five of Newton's steps, with three integer bits."""
        xp, usable = self.xp, x > 1
        x = xp.where(usable, x, 2)
        pairs = ((leading_zeros(xp, x) - 1) >> 1) - 1
        x = xp.where(pairs < 0, x >> 2, x << 2 * xp.clip(pairs, 0, 15))
        half, y = round_shift(xp, x >> 1, 1), self.number(1, 3)
        for _ in range(5):
            cube = self.shift_left(self.mul(self.mul(y, y), y), 6)
            y = self.shift_left(self.mul(self.number(3 / 2, 3), y) - self.mul(half, cube), 3)
        y = self.mul(y, self.number(math.sqrt(1 / 2))) << xp.clip(pairs - 11, 0, 15)
        return xp.where(usable, y, self.one), xp.where(usable, xp.clip(pairs - 11, -31, 0), 0)
