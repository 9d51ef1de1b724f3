"""Integer activation functions."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier, multiplier_and_shift, round_shift, round_twice
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.kernels.lookup import Lookup, libm, round_away
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import codec


class Relu(IntegerKernel):
    variants: ClassVar[tuple[str, ...]] = ("relu", "bounded_relu")
    tabulated = True

    def setup(self) -> None:
        self.to_output = Multiplier(self.ratio(self.x.scale))
        self.low, self.high = (codec.code(bound, self.to) - self.to.offset for bound in self.op.bounds)

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"clamp_min": self.low + self.to.offset, "clamp_max": self.high + self.to.offset}

    def compute(self, xp: Maths, x: Array) -> Array:
        return xp.clip(self.to_output(xp, x), self.low, self.high)


class ClampCodes(Relu):
    """Clamps the input's codes, whatever encoding the output declares."""

    variants = ("bounded_relu",)

    def check(self) -> None:
        super().check()
        self.need_output(self.x.scale, self.x.offset, checked=False)


class LeakyRelu(IntegerKernel):
    variants, tabulated = ("leaky_relu",), True

    def setup(self) -> None:
        slope = self.ratio(self.x.scale, np.float32(self.op.a))
        self.above, self.below = Multiplier(self.ratio(self.x.scale)), Multiplier(abs(slope))
        self.sign = int(math.copysign(1, slope))

    def compute(self, xp: Maths, x: Array) -> Array:
        return xp.where(x < 0, self.sign * self.below(xp, x), self.above(xp, x))


class HardSwish(IntegerKernel):
    """x·clamp((x + 3) / 6, 0, 1), in 16 bits."""

    variants, types, tabulated = ("hard_swish",), EIGHT_BITS, True

    def check(self) -> None:
        super().check()
        self.expect(self.x.scale < 128 * self.to.scale, "the output", self.to, "a scale over 1/128 of the input's")

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed, x, unit = Fixed(xp, 16), x << 7, np.float32(self.x.scale) / 128

        def short(real: Any) -> tuple[Array, int]:
            multiplier, shift = map(int, multiplier_and_shift(real))
            return xp.constant(min(multiplier + 2**15 >> 16, fixed.one), "int32"), shift

        (to_output, output_shift), (to_gate, shift) = short(unit / self.to.scale), short(unit / (3 / 32768))
        gate = fixed.mul(fixed.shift_left(x, shift - 1) if shift > 0 else x, to_gate)
        gate = fixed.shift_left(gate, 1) if shift > 0 else round_shift(xp, gate, -shift)
        product = (gate + 2**15 >> 1) * fixed.mul(x, to_output)
        return round_shift(xp, xp.sign(product) * (abs(product) >> 15), -output_shift)


class _Sigmoid(IntegerKernel):
    """The logistic function or tanh."""

    variants, tabulated = ("sigmoid", "tanh"), True

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_short = call.inputs[0].encoding.storage == "int16"
        return super().fits(call, arithmetic) and is_short == ("int16" in cls.types)

    def check(self) -> None:
        super().check()
        self.is_tanh = self.op.function == "tanh"
        self.expect(not self.is_tanh or self.op.a == self.op.b == 1, "a or b", (self.op.a, self.op.b), 1)


class FloatSigmoid(_Sigmoid, Lookup):
    """A table made in float."""

    types = EIGHT_BITS

    def function(self, x: Array) -> Array:
        return libm(np.tanh, x) if self.is_tanh else 1 / (1 + libm(np.exp, -x))


class FixedPointSigmoid(_Sigmoid):
    """gemmlowp's, with four integer bits."""

    types = EIGHT_BITS

    def check(self) -> None:
        super().check()
        self.need_output(*((2**-7, 0) if self.is_tanh else (2**-8, -128)), checked=False)

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed, real = Fixed(xp), self.x.scale * 2**27
        y = (fixed.tanh if self.is_tanh else fixed.logistic)(round_twice(xp, x, real), 4)
        radius = input_radius(4, real)
        return xp.where(x <= -radius, -256, xp.where(x >= radius, 256, round_shift(xp, y, 23 + self.is_tanh)))


class InterpolatedSigmoid(_Sigmoid):
    types = ("int16",)

    def check(self) -> None:
        super().check()
        self.need_output(2**-15, 0)

    def compute(self, xp: Maths, x: Array) -> Array:
        return interpolated_sigmoid(xp, _to_table_scale(x, self.x.scale, self.is_tanh), self.is_tanh)


def input_radius(whole: int, real: float) -> int:
    """The largest input that is taken to fit `whole` integer bits once it is multiplied by `real`."""
    return math.floor(math.ldexp(2**whole - 1, 31 - whole - int(multiplier_and_shift(real)[1])))


def _to_table_scale(x: Array, scale: float, is_tanh: bool) -> Array:
    power = math.log2(scale) + 12
    if abs(power - round(power)) < 1e-3 and 0 <= round(power) <= is_tanh:
        return x * (3 << round(power))
    real = scale * 3 * 4096
    shift = next((n for n in range(31) if real * 2**n > 32767 / 2), 31)
    return (x * int(real * 2**shift) + (1 << shift >> 1)) >> shift


def interpolated_sigmoid(xp: Maths, x: Array, is_tanh: bool) -> Array:
    """The logistic function, or tanh, of x / (3·4096), with 15 fractional bits."""
    bits, table = 9 - is_tanh, xp.constant(_logistic_table(), "int32")
    cell, rest = xp.clip(abs(x) >> bits, 0, 255), abs(x) & (1 << bits) - 1
    low, high = xp.adapter.pick(table, cell, 0), xp.adapter.pick(table, cell + 1, 0)
    y = xp.where(cell == 255, 0xFFFF << 8 if is_tanh else 0x7FFF << 10, (low << bits) + rest * (high - low))
    if is_tanh:
        return xp.where(x >= 0, y - 2**23 + 2**7, 2**23 - y + 2**7 - 1) >> 8
    return xp.where(x >= 0, y + 2**9, 2**25 - y + 2**9 - 1) >> 10


@functools.cache
def _logistic_table() -> Array:
    """At every 1/24, each entry raised by half of what interpolation loses in the middle of its cell."""
    here, middle, after = (65536 / (1 + np.exp(-(np.arange(255) + step) / 24)) for step in (0, 0.5, 1))
    return np.append(round_away(here + (middle - (here + after) / 2) / 2), [65535, 65535])


@functools.cache
def sigmoid_table(is_tanh: bool, whole: int) -> Array:
    """LiteRT's LSTM activations, for each 16-bit code from the lowest up."""
    fixed = Fixed(Maths(backends.HOST), 16)
    return (fixed.tanh if is_tanh else fixed.logistic)(np.arange(-(2**15), 2**15, dtype=np.int32), whole)
