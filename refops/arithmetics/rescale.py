"""Rescaling: from a sum of products to the output's steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from refops.arithmetics import scalings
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
        farthest = max(map(abs, reach))
        match self.rounding:
            case "twice" | "twice_half_up":
                half_up = self.rounding == "twice_half_up" or reach[0] >= 0  # they differ only below zero
                return scalings.Twice(Multiplier(real, self.multiplier_bits, half_up=half_up))
            case "float32":
                return scalings.InFloat32(real, farthest)
            case "float64":
                return scalings.InFloat64(real, farthest)
        rounding = "half_up" if self.rounding == "reduced" else self.rounding
        return scalings.Once(*self.fixed_point(real), rounding, farthest)


@functools.lru_cache(1024)
def _by_number(rescale: Rescale, real: float) -> Scaling:
    expect(0 <= real < math.inf, "the multiplier", real, "a finite number, 0 or more")
    return rescale.by(np.asarray(real))
