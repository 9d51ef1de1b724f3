"""Integer activation functions."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier, multiplier_and_shift, round_shift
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

    def check(self) -> None:
        super().check()
        self.expect(abs(self.op.a) * self.x.scale < 2**30 * self.to.scale, "a", self.op.a, "a slope under 2^30 steps")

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

    def setup(self) -> None:
        unit = np.float32(self.x.scale) / 128  # of the input, once it is shifted up to 16 bits
        self.output_multiplier, self.output_shift = _short_multiplier(unit / self.to.scale)
        self.gate_multiplier, self.gate_shift = _short_multiplier(unit / (3 / 32768))

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed, x = Fixed(xp, 16), x << 7
        gate = (self._third(fixed, x) + 2**15) >> 1  # from 0 to 1
        scaled = fixed.mul(x, xp.constant(self.output_multiplier, "int32"))
        product = gate * scaled
        truncated = xp.sign(product) * (abs(product) >> 15)  # SaturatingDoublingHighMul
        return round_shift(xp, truncated, -self.output_shift)

    def _third(self, fixed: Fixed, x: Array) -> Array:
        """x / 3, saturated to the range from -1 to 1."""
        multiplier = fixed.xp.constant(self.gate_multiplier, "int32")
        if self.gate_shift <= 0:
            return round_shift(fixed.xp, fixed.mul(x, multiplier), -self.gate_shift)
        # The last bit of the shift waits until after the multiplier, so that only the true result saturates.
        return fixed.shift_left(fixed.mul(fixed.shift_left(x, self.gate_shift - 1), multiplier), 1)


def _short_multiplier(real: Any) -> tuple[int, int]:
    """QuantizeMultiplier, and then DownScaleInt32ToInt16Multiplier."""
    multiplier, shift = map(int, multiplier_and_shift(real))
    return min((multiplier + 2**15) >> 16, 32767), shift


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
    """gemmlowp's, of an input with four integer bits. Beyond the radius it saturates."""

    types = EIGHT_BITS

    def check(self) -> None:
        super().check()
        if self.is_tanh:
            self.need_output(2**-7, 0, checked=False)
        else:
            self.need_output(2**-8, -128, checked=False)

    def setup(self) -> None:
        real = self.x.scale * 2**27
        self.to_input, self.radius = Multiplier(real), input_radius(4, real)

    def parameters(self) -> dict[str, Any]:
        return self.to_input.parameters("input_") | {"input_range_radius": self.radius} | super().parameters()

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed, scaled = Fixed(xp), self.to_input(xp, x)
        if self.is_tanh:
            y = round_shift(xp, fixed.tanh(scaled, 4), 24)
        else:
            y = round_shift(xp, fixed.logistic(scaled, 4), 23)
        return xp.where(abs(x) >= self.radius, xp.where(x > 0, 256, -256), y)


class InterpolatedSigmoid(_Sigmoid):
    types = ("int16",)

    def check(self) -> None:
        super().check()
        self.need_output(2**-15, 0)

    def setup(self) -> None:
        """A multiplier of 15 bits and a shift, to steps of 1 / (3·4096). Some powers of two need only the 3."""
        power = math.log2(self.x.scale) + 12
        if abs(power - round(power)) < 1e-3 and round(power) in ((0, 1) if self.is_tanh else (0,)):
            self.multiplier, self.shift = 3 << round(power), 0
        else:
            real = self.x.scale * 3 * 4096
            self.shift = next((n for n in range(31) if real * 2**n > 32767 / 2), 31)
            self.multiplier = int(real * 2**self.shift)

    def compute(self, xp: Maths, x: Array) -> Array:
        half = 2**self.shift // 2
        return interpolated_sigmoid(xp, (x * self.multiplier + half) >> self.shift, self.is_tanh)


def input_radius(whole: int, real: float) -> int:
    """CalculateInputRadius: the largest input that is taken to fit `whole` integer bits, multiplied by `real`."""
    _, shift = multiplier_and_shift(real)
    return math.floor(math.ldexp(2**whole - 1, 31 - whole - int(shift)))


def interpolated_sigmoid(xp: Maths, x: Array, is_tanh: bool) -> Array:
    """The logistic function, or tanh, of x / (3·4096), with 15 fractional bits.

    One table serves both, as tanh(x) = 2·logistic(2x) - 1. It has the positive half, which the other mirrors.
    """
    if is_tanh:
        size = _upper_logistic(xp, abs(x), 8, highest=0xFFFF << 8) - 2**23
        return xp.where(x >= 0, size + 2**7, 2**7 - 1 - size) >> 8
    upper = _upper_logistic(xp, abs(x), 9, highest=0x7FFF << 10)
    return xp.where(x >= 0, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10


def _upper_logistic(xp: Maths, x: Array, bits: int, highest: int) -> Array:
    """Interpolated in cells of 2^bits steps. The result has 16 + bits fractional bits."""
    table = xp.constant(_logistic_table(), "int32")
    cell, within = xp.clip(x >> bits, 0, 255), x & (2**bits - 1)
    start, end = xp.adapter.pick(table, cell, 0), xp.adapter.pick(table, cell + 1, 0)
    return xp.where(cell == 255, highest, (start << bits) + within * (end - start))


@functools.cache
def _logistic_table() -> Array:
    """At every 1/24, each entry raised by half of what interpolation loses in the middle of its cell."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + part) / 24)) for part in (0, 0.5, 1))
    loss = middle - (start + end) / 2
    return np.append(round_away(start + loss / 2), [65535, 65535])


@functools.cache
def sigmoid_table(is_tanh: bool, whole: int) -> Array:
    """gemmlowp's logistic function or tanh in 16 bits, at each code from the lowest up."""
    fixed, codes = Fixed(Maths(backends.HOST), 16), np.arange(-(2**15), 2**15, dtype=np.int32)
    return fixed.tanh(codes, whole) if is_tanh else fixed.logistic(codes, whole)
