"""Fixed-point arithmetic, on int32 arrays alone, so that it is exact on JAX without 64-bit mode.

A number with `whole` integer bits is held as its value times 2^(bits - 1 - whole).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refops.arrays.adapter import Array
from refops.arrays.bits import exponent
from refops.errors import expect
from refops.ops.core.maths import Maths


def multiplier_and_shift(real: Any, bits: int = 31) -> tuple[Array, Array]:
    """QuantizeMultiplier, on the host: real = multiplier·2^(shift - 31). Only the top `bits` of its 31 are used."""
    expect(np.all(np.isfinite(real)), "a multiplier", "infinite or NaN", "a finite one")
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = np.trunc(fraction * 2**bits + np.copysign(0.5, fraction)) * 2 ** (31 - bits)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, 2**30, multiplier), shift + carried
    vanishes = shift < -31
    return np.where(vanishes, 0, multiplier).astype(np.int32), np.where(vanishes, 0, shift).astype(np.int32)


def high_multiply(xp: Maths, a: Array, b: Array) -> Array:
    """RoundingDoublingHighMul: ⌊a·b / 2^31 + 1/2⌋."""
    if xp.wide:
        return xp.cast((xp.cast(a, "int64") * xp.cast(b, "int64") + 2**30) >> 31, "int32")
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    lowest = ((a_low * b_low) >> 16) & 0xFFFF
    middle = a_high * b_low + lowest + 2**14
    other_middle = a_low * b_high + (middle & 0x7FFF)  # apart, as their sum needs 33 bits
    return a_high * (b_high << 1) + (middle >> 15) + (other_middle >> 15)


def round_shift(xp: Maths, x: Array, n: Any) -> Array:
    """RoundingDivideByPOT: x / 2^n, halves away from zero, for n from 0 to 31."""
    mask = ~(-1 << n)
    threshold = (mask >> 1) - (x >> 31)
    return (x >> n) - ((threshold - (x & mask)) >> 31)


def scale_by(xp: Maths, x: Array, multiplier: Array, shift: Array) -> Array:
    """MultiplyByQuantizedMultiplier, for a multiplier and a shift that are computed."""
    left = (shift + abs(shift)) >> 1
    return round_shift(xp, high_multiply(xp, x << left, multiplier), left - shift)


class Multiplier:
    """MultiplyByQuantizedMultiplier by a real number, or by one for each index of the last axis.

    It rounds twice: halves up in the high multiply, and away from zero in the shift, or up with `half_up`.
    """

    def __init__(self, real: Any, bits: int = 31, *, half_up: bool = False) -> None:
        self.multiplier, self.shift = multiplier_and_shift(real, bits)
        self.half_up = half_up
        # Real models have multipliers beyond 2^31. On x86-64 the runtimes then shift by the count modulo 32.
        self._left = np.maximum(self.shift, 0) % 32 if np.any(self.shift > 0) else None
        self._right = np.maximum(-self.shift, 0)
        # In 64 bits both roundings are one shift, after adding both halves, less one where halves go down.
        right = self._right.astype(np.int64)
        self._wide = np.asarray(self.multiplier, np.int64), 2**30 + ((1 << right) >> 1 << 31), 31 + right
        self._sign_bit = None if half_up or not right.any() else np.where(right > 0, -(2**31), 0)

    def parameters(self, prefix: str = "") -> dict[str, Array]:
        return {f"{prefix}multiplier": self.multiplier, f"{prefix}shift": self.shift}

    def __call__(self, xp: Maths, x: Array) -> Array:
        if self._left is not None:
            x = x << xp.constant(self._left, "int32")
        if xp.wide:
            return self._in_64_bits(xp, x)
        x, right = high_multiply(xp, x, xp.constant(self.multiplier, "int32")), xp.constant(self._right, "int32")
        if self.half_up:
            mask = ~(-1 << right)
            return (x >> right) - (((mask >> 1) - (x & mask)) >> 31)
        return round_shift(xp, x, right)

    def _in_64_bits(self, xp: Maths, x: Array) -> Array:
        multiplier, halves, shift = self._wide
        y = xp.astype(x, xp.int64)
        y *= xp.constant(multiplier, "int64")
        if self._sign_bit is not None:
            y += (y >> 63) & xp.constant(self._sign_bit, "int64")
        y += xp.constant(halves, "int64")
        y >>= xp.constant(shift, "int64")
        return xp.cast(y, "int32")


def leading_zeros(xp: Maths, x: Array) -> Array:
    """Of a positive int32."""
    top = x & ~(x >> 1)  # with a zero after its first one, it cannot round up to the next power of two
    return 31 - exponent(xp.adapter, xp.cast(xp.clip(top, 1, 2**31 - 1), "float32"))


@dataclass(frozen=True)
class Fixed:
    """Functions of numbers of 16 or 32 bits."""

    xp: Maths
    bits: int = 32

    @property
    def one(self) -> int:
        """The nearest to 1 without an integer bit."""
        return (1 << (self.bits - 1)) - 1

    def number(self, value: float, whole: int = 0) -> Array:
        return self.xp.constant(round(math.ldexp(value, self.bits - 1 - whole)), "int32")

    def mul(self, a: Array, b: Array) -> Array:
        """SaturatingRoundingDoublingHighMul. The product has as many integer bits as both factors together."""
        if self.bits == 16:
            return self.xp.clip((a * b + 2**14) >> 15, ~self.one, self.one)
        product = high_multiply(self.xp, a, b)
        return product - self.xp.cast(product == ~self.one, "int32")  # only (−1)·(−1) gets there, by wrapping

    def shift_left(self, x: Array, n: int) -> Array:
        """SaturatingRoundingMultiplyByPOT."""
        limit = self.one >> n
        return self.xp.where(x > limit, self.one, self.xp.clip(x, ~limit, limit) << n)

    def exp(self, x: Array, whole: int) -> Array:
        """exp_on_negative_values. x is a part from -1/4 to 0 less some quarters, each bit of which is one factor."""
        xp, quarter = self.xp, 2 ** (self.bits - 3 - whole)
        part = (x & (quarter - 1)) - quarter
        quarters = part - x
        y = self._exp_of_part(self.shift_left(part, whole))
        for bit in range(min(whole + 2, 7)):
            factor = self.number(math.exp(-(2**bit) / 4))
            y = xp.where((quarters & (quarter << bit)) != 0, self.mul(y, factor), y)
        if whole > 5:
            y = xp.where(x < -128 * quarter, 0, y)
        return xp.where(x == 0, self.one, y)

    def _exp_of_part(self, x: Array) -> Array:
        """For x from -1/4 to 0: Taylor's series around -1/8, up to the fourth power."""
        xp, t = self.xp, x + self.number(1 / 8)
        square = self.mul(t, t)
        cube, fourth = self.mul(square, t), self.mul(square, square)
        beyond_square = self.mul(round_shift(xp, fourth, 2) + cube, self.number(1 / 3))
        beyond_one = t + round_shift(xp, beyond_square + square, 1)
        centre = self.number(math.exp(-1 / 8))
        return xp.clip(centre + self.mul(centre, beyond_one), 0, self.one)

    def reciprocal(self, x: Array) -> Array:
        """one_over_one_plus_x_for_x_in_0_1."""
        return self.shift_left(self._twice_reciprocal(x), 1)

    def normalized_reciprocal(self, x: Array, whole: int) -> tuple[Array, Array]:
        """GetReciprocal, of a positive x: 1 / x is the first result over 2 to the second."""
        zeros = leading_zeros(self.xp, x)
        return self.reciprocal((x << zeros) & self.one), whole - zeros

    def _twice_reciprocal(self, x: Array) -> Array:
        """Three of Newton's steps, with two integer bits. None of them can saturate."""
        xp, has_room = self.xp, self.bits == 16 or self.xp.wide

        def mul(a: Array, b: Array) -> Array:
            return (a * b + 2 ** (self.bits - 2)) >> (self.bits - 1) if has_room else high_multiply(xp, a, b)

        half = (xp.cast(x, "int64" if xp.wide else "int32") >> 1) + self.number(1 / 2)
        y, one = self.number(48 / 17, 2) + mul(half, self.number(-32 / 17, 2)), self.number(1, 2)
        for _ in range(3):
            y = y + (mul(y, one - mul(half, y)) << 2)
        return xp.cast(y, "int32")

    def logistic(self, x: Array, whole: int) -> Array:
        y = self.reciprocal(self.exp(-abs(x), whole))
        return self.xp.where(x == 0, self.number(1 / 2), self.xp.where(x > 0, y, self.one - y))

    def tanh(self, x: Array, whole: int) -> Array:
        y = self.shift_left(self._twice_reciprocal(self.exp(-abs(x), whole + 1)) - self.number(1, 2), 2)
        return self.xp.sign(x) * y

    def inverse_root(self, x: Array) -> tuple[Array, Array]:
        """GetInvSqrtQuantizedMultiplierExp: 1 / √x for an integer x, as a multiplier and a shift."""
        xp, usable = self.xp, x > 1
        x = xp.where(usable, x, 2)
        # Shifting by pairs of bits brings x to between 2^27 and 2^29, and its root by single bits.
        pairs = ((leading_zeros(xp, x) - 1) >> 1) - 1
        x = xp.where(pairs < 0, x >> 2, x << (2 * xp.clip(pairs, 0, 15)))

        # Five of Newton's steps, y ← 3y/2 - x·y³/2, with three integer bits.
        half, y = round_shift(xp, x >> 1, 1), self.number(1, 3)
        for _ in range(5):
            cube = self.shift_left(self.mul(self.mul(y, y), y), 6)
            y = self.shift_left(self.mul(self.number(3 / 2, 3), y) - self.mul(half, cube), 3)

        shift = pairs - 11
        multiplier = self.mul(y, self.number(math.sqrt(1 / 2))) << xp.clip(shift, 0, 15)
        return xp.where(usable, multiplier, self.one), xp.where(usable, xp.clip(shift, -31, 0), 0)
