"""Rescaling: from a sum of products to the output's steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from refops.arithmetics import wide
from refops.arithmetics.fixed_point import Multiplier, multiplier_and_shift
from refops.arithmetics.wide import Wide
from refops.arrays.adapter import Array
from refops.errors import blame, expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage.encoding import is_integer
from refops.storage.rounding import ROUNDINGS, Rounding

RescaleRounding: TypeAlias = Literal[Rounding, "twice", "twice_half_up", "reduced", "float32", "float64"]
Precision: TypeAlias = Literal["float64", "float32_product", "float32"]
Scaling: TypeAlias = Callable[[Maths, Wide], Array]
"""Multiplies by a real number, or by one for each index of the last axis, and rounds to int32."""


@dataclass(frozen=True)
class Rescale:
    """With the real multiplier as f·2^e, 0.5 ≤ f < 1, m is f·2^n to the nearest, for n = `multiplier_bits`.

    The result is sum·m / 2^(n − e), rounded once as `rounding` says. The runtimes have more ways:

    - "twice" is MultiplyByQuantizedMultiplier: a high multiply with halves up, and a shift with halves away;
    - "twice_half_up" takes halves up in that shift too, as ruy does;
    - "reduced" rounds a 31-bit multiplier to 15 bits, and then the product, halves up;
    - "float32" multiplies in float32, halves to even, and "float64" in float64, halves away.

    `precision` is what the real multiplier, sx·sw/so, is worked out in: "float32_product" rounds sx·sw alone.
    """

    multiplier_bits: int = 31
    rounding: RescaleRounding = "half_away"
    precision: Precision = "float64"
    exceptions: "Callable[[Call], Rescale | None] | None" = field(default=None, repr=False)
    """Gives another way for the calls that have one."""

    def __post_init__(self) -> None:
        with blame("Rescale"):
            for name, hint in ("rounding", RescaleRounding), ("precision", Precision):
                value, known = getattr(self, name), get_args(hint)
                expect(value in known, name, repr(value), f"one of {', '.join(map(repr, known))}")
            bits = self.multiplier_bits
            most = 53 if self.rounding in ROUNDINGS else 31
            expect(is_integer(bits) and 1 <= bits <= most, "multiplier_bits", repr(bits), f"from 1 to {most}")
            is_fixed = self.rounding in ("reduced", "float32", "float64")
            expect(bits == 31 or not is_fixed, "multiplier_bits", bits, f"none, as {self.rounding!r} has its own")
        vars(self)["multiplier_bits"] = int(bits)

    def for_call(self, call: Call) -> "Rescale":
        return (self.exceptions(call) if self.exceptions else None) or self

    def real(self, x: Any, weights: Any, output: Any) -> Array:
        """The real multiplier for these scales, as float64."""
        product = np.asarray(x, np.float64) * np.asarray(weights, np.float64)
        with np.errstate(all="ignore"):
            if self.precision != "float64":
                product = product.astype(np.float32).astype(np.float64)
            real = product / np.asarray(output, np.float64)
            if self.precision == "float32":
                real = real.astype(np.float32)
        return np.minimum(np.asarray(real, np.float64), 2.0**1000)

    def fixed_point(self, real: Array) -> tuple[Array, Array]:
        """Integers m and n, where m / 2^n is exactly what sums are multiplied by."""
        if self.rounding in ("twice", "twice_half_up", "reduced"):
            multiplier, shift = multiplier_and_shift(real, self.multiplier_bits)
            if self.rounding == "reduced":
                return np.minimum((multiplier.astype(np.int64) + 2**15) >> 16, 0x7FFF), 15 - shift
            return multiplier.astype(np.int64), 31 - shift
        bits = {"float32": 24, "float64": 53}.get(self.rounding, self.multiplier_bits)
        fraction, exponent = np.frexp(real)
        scaled = np.ldexp(fraction, bits)
        nearest = np.rint(scaled) if self.rounding == "float32" else np.floor(scaled) + (scaled % 1 >= 0.5)
        return nearest.astype(np.int64), bits - exponent

    def parameters(self, real: Array) -> dict[str, Any]:
        """As QuantizeMultiplier has them: real = multiplier·2^(shift − multiplier_bits)."""
        if self.rounding in ("twice", "twice_half_up", "reduced"):
            (multiplier, shift), bits = multiplier_and_shift(real, self.multiplier_bits), 31
        else:
            bits = {"float32": 24, "float64": 53}.get(self.rounding, self.multiplier_bits)
            multiplier, places = self.fixed_point(real)
            shift = bits - places
        return {"multiplier": multiplier, "shift": shift, "multiplier_bits": bits, "rounding": self.rounding}

    def multiply(self, xp: Maths, x: Array, real: float) -> Array:
        """An int32 array times a positive real number, rounded in this way: for a user's own kernel."""
        return _by_number(self, float(real))(xp, [xp.cast(x, "int32")])

    def by(self, real: Array, reach: tuple[int, int] = (-(2**31), 2**31 - 1)) -> Scaling:
        """The function that multiplies by `real` in this way. Its constants are worked out here, once.

        It is right once its results are clamped to `reach`. Within 2^24 they may be float32.
        """
        is_near = max(map(abs, reach)) < 2**24
        match self.rounding:
            case "twice" | "twice_half_up":
                half_up = self.rounding == "twice_half_up" or reach[0] >= 0  # they differ only below zero
                return _Twice(Multiplier(real, self.multiplier_bits, half_up=half_up))
            case "float32":
                return functools.partial(_in_float32, np.minimum(real, 2.0**127).astype(np.float32), is_near)
            case "float64":
                return _InFloat64(real)
        multiplier, shift = self.fixed_point(real)
        rounding = "half_up" if self.rounding == "reduced" else self.rounding
        return _OnceIn64Bits(multiplier, shift, rounding, max(map(abs, reach)))


@functools.lru_cache(1024)
def _by_number(rescale: Rescale, real: float) -> Scaling:
    expect(0 <= real < math.inf, "the multiplier", real, "a finite number, 0 or more")
    return rescale.by(np.asarray(real))


class _OnceIn64Bits:
    """What `_Once` gives, in a few steps where the library has int64 and the products that matter fit it."""

    def __init__(self, multiplier: Array, shift: Array, rounding: Rounding, reach: int) -> None:
        self.multiplier, self.shift, self.rounding = multiplier, shift, rounding
        # A sum beyond the limit is out of reach, as the limit is.
        limit = np.ceil(np.ldexp(reach + 1.0, np.clip(shift, 0, 100)) / np.maximum(multiplier, 1)) + 1
        self.fits = bool(np.all((shift >= 1) & (shift <= 61) & (limit * multiplier < 2.0**62)) and reach < 2**30)
        self.fits &= bool(np.all(np.ldexp(limit * multiplier, -shift) < 2**31))
        self.limit = np.minimum(limit, 2.0**62).astype(np.int64)
        self.in_limbs = functools.cache(lambda: _Once(multiplier, shift, rounding))

    def __call__(self, xp: Maths, x: Wide) -> Array:
        if not (xp.wide and self.fits and len(x) == 1):
            return self.in_limbs()(xp, x)
        limit, shift = xp.constant(self.limit, "int64"), xp.constant(self.shift, "int64")
        y = xp.minimum(xp.maximum(xp.cast(x[0], "int64"), -limit), limit)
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


class _Once:
    """x·multiplier / 2^shift, rounded once, and saturated to 32 bits."""

    def __init__(self, multiplier: Array, shift: Array, rounding: Rounding, places: int = 1) -> None:
        # Beyond these exponents every product is below a half, or saturates, just as it does at them.
        size = np.frexp(multiplier)[1]
        multiplier, shift = np.broadcast_arrays(multiplier, np.clip(shift, size - 34, size + 66))
        self.rounding, self.places = rounding, max(places, wide.limbs_for(int(shift.max(initial=0))))
        # The same number for all channels, with a whole number of limbs after the point.
        fraction = np.ravel(multiplier).astype(object) << (self.places * wide.BITS - np.ravel(shift)).astype(object)
        limbs = wide.of(fraction, wide.limbs_for(int(fraction.max(initial=1)).bit_length()))
        self.limbs = [limb.astype(np.int32).reshape(shift.shape) for limb in limbs]

    def __call__(self, xp: Maths, x: Wide) -> Array:
        return _to_int32(xp, self.rounded(xp, x))

    def rounded(self, xp: Maths, x: Wide, *plus: Wide) -> Wide:
        """The quotient with all its bits. The terms in `plus` join the product first."""
        x, unit = wide.in_limbs(xp, x), 2 ** (self.places * wide.BITS)
        factor = [xp.constant(limb, "int32") for limb in self.limbs]
        # Each rounding is a floor, after something is added.
        is_negative = (x[-1] >> 31) & 1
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
        product = wide.multiply(x, factor, nudge, *plus)
        fraction, whole = product[: self.places], product[self.places :]
        if self.rounding == "half_even":
            was_tie = sum(fraction) == 0
            whole[0] = xp.where(was_tie, whole[0] & ~1, whole[0])
        return whole

    def _constant(self, value: int) -> Wide:
        return wide.of(value, self.places + 2)


class _Twice:
    def __init__(self, multiplier: Multiplier) -> None:
        self.multiplier = multiplier
        self._wide: tuple[_Once, _Once] | None = None

    def __call__(self, xp: Maths, x: Wide) -> Array:
        if len(x) == 1 and not wide.is_int64(xp, x):
            return self.multiplier(xp, x[0])
        if self._wide is None:  # no runtime has sums this wide, but a user's accumulator may
            multiplier, shift = self.multiplier.multiplier, self.multiplier.shift
            second: Rounding = "half_up" if self.multiplier.half_up else "half_away"
            high_multiply = _Once(multiplier, 31 - np.maximum(shift, 0), "half_up")
            self._wide = high_multiply, _Once(np.ones_like(shift), np.maximum(-shift, 0), second)
        high_multiply, shift_right = self._wide
        return shift_right(xp, high_multiply.rounded(xp, x))


class _InFloat64:
    """round(x·real) as float64 gives it, where the product is itself rounded to 53 bits first."""

    def __init__(self, real: Array) -> None:
        self.real = np.minimum(real, 2.0**40)
        fraction, exponent = np.frexp(self.real)
        self.exact = _Once(np.ldexp(fraction, 53).astype(np.int64), 53 - exponent, "half_up", places=4)

    def __call__(self, xp: Maths, x: Wide) -> Array:
        if xp.wide:
            y = xp.cast(x[0] if len(x) == 1 else wide.to_int64(xp, x), "float64") * xp.constant(self.real, "float64")
            y = xp.clip(y, -(2.0**31), 2.0**31 - 1)
            return xp.cast(xp.trunc(y + y) - xp.trunc(y), "int32")
        sign = (x[-1] >> 31) | 1
        size = wide.carry([limb * sign for limb in wide.add(x)])
        # Only next to a half can that first rounding show, and there an estimate has the product's exponent.
        estimate = xp.clip(wide.to_float(xp, size) * xp.constant(self.real), 1.0, 2.0**22)
        half_ulp = xp.where(estimate > 1, 8 << xp.cast(xp.log2(estimate), "int32"), 2)  # in units of 2^-56
        nudge = [*[0] * (self.exact.places - 4), half_ulp]
        return sign * _to_int32(xp, self.exact.rounded(xp, size, nudge))


def _in_float32(real: Array, is_near: bool, xp: Maths, x: Wide) -> Array:
    y = wide.to_float(xp, x)
    y *= xp.constant(real)
    largest = math.ldexp(2**24 - 1, 7)  # the last float32 that int32 holds
    return xp.round(y) if is_near else xp.cast(xp.round(xp.clip(y, -(2.0**31), largest)), "int32")


def _to_int32(xp: Maths, x: Wide) -> Array:
    return wide.to_int32(x if len(x) < 3 else wide.saturated(xp, x, 32))
