"""Integer activation functions and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.integer.fixed_point import Fixed, leading_zeros, multiplier_and_shift, round_shift, round_twice
from refops.ops.integer.kernel import EIGHT_BITS, IntegerKernel
from refops.storage import Encoding


class Relu(IntegerKernel):
    tabulated = True

    def check(self) -> None:
        super().check()
        if self.runtime.microcontroller and self.op.function == "bounded_relu":
            self.need_output(self.x.scale, self.x.offset, checked=False)

    def compute(self, xp: Maths, x: Array) -> Array:
        y = round_twice(xp, x, self.x.scale / self.to.scale)
        if self.op.function != "leaky_relu":
            ends = (Maths(xp.adapter, self.to).stored(bound) - self.to.offset for bound in self.op.bounds)
            return xp.clip(y, *ends)
        slope = self.x.scale * float(np.float32(self.op.a)) / self.to.scale
        return xp.where(x < 0, int(math.copysign(1, slope)) * round_twice(xp, x, abs(slope)), y)


class HardSwish(IntegerKernel):
    """x·clamp((x + 3) / 6, 0, 1), in 16 bits."""

    types, tabulated = EIGHT_BITS, True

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


class Sigmoid(IntegerKernel):
    """The logistic function or tanh."""

    tabulated = True

    def check(self) -> None:
        super().check()
        self.is_tanh = self.op.function == "tanh"
        self.expect(not self.is_tanh or self.op.a == self.op.b == 1, "a or b", (self.op.a, self.op.b), 1)
        if self.x.storage == "int16":
            self.need_output(2**-15, 0)
        elif self.runtime.microcontroller:
            self.need_output(*((2**-7, 0) if self.is_tanh else (2**-8, -128)), checked=False)

    def compute(self, xp: Maths, x: Array) -> Array:
        if self.x.storage == "int16":
            return interpolated_sigmoid(xp, _to_table_scale(x, self.x.scale, self.is_tanh), self.is_tanh)
        if not self.runtime.microcontroller:
            # This runs on the host, for the table. float64 stands in for a correctly rounded maths library.
            real = (x.astype(np.float32) * np.float32(self.x.scale)).astype(np.float64)
            y = np.tanh(real).astype(np.float32) if self.is_tanh else 1 / (1 + np.exp(-real).astype(np.float32))
            return _round(y * (1 / np.float32(self.to.scale))).clip(-512, 512).astype(np.int32)
        fixed, real = Fixed(xp), self.x.scale * 2**27
        y = (fixed.tanh if self.is_tanh else fixed.logistic)(round_twice(xp, x, real), 4)
        radius = _radius(4, real)
        return xp.where(x <= -radius, -256, xp.where(x >= radius, 256, round_shift(xp, y, 23 + self.is_tanh)))


def _radius(whole: int, real: float) -> int:
    """The largest input that is taken to fit `whole` integer bits once it is multiplied by `real`."""
    return math.floor(math.ldexp(2**whole - 1, 31 - whole - int(multiplier_and_shift(real)[1])))


def _round(x: Array) -> Array:
    return np.trunc(x + x) - np.trunc(x)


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
    return np.append(_round(here + (middle - (here + after) / 2) / 2), [65535, 65535])


@functools.cache
def sigmoid_table(is_tanh: bool, whole: int) -> Array:
    """LiteRT's LSTM activations, for each 16-bit code from the lowest up."""
    fixed = Fixed(Maths(backends.HOST), 16)
    return (fixed.tanh if is_tanh else fixed.logistic)(np.arange(-(2**15), 2**15, dtype=np.int32), whole)


class Softmax(IntegerKernel):
    def check(self) -> None:
        self.need("x", self.call.inputs[0], "int8", "int16", *["uint8"] * (not self.runtime.microcontroller))
        self.need("the output", self.call.outputs[0], self.x.storage, "int16")
        self.expect(self.op.beta > 0, "beta", self.op.beta, "more than 0")
        low, high = self.to.code_range
        self.need_output(
            *((2**-15, 0) if self.x.storage == "int16" else (1 / (high - low + 1), low)),
            checked=self.x.storage != "uint8",
        )

    def compute(self, xp: Maths, x: Array) -> Array:
        x = x - xp.max(x, axis=self.op.axis, keepdims=True)
        return self._sixteen_bits(xp, x) if self.x.storage == "int16" else self._eight_bits(xp, x)

    def _eight_bits(self, xp: Maths, x: Array) -> Array:
        host, fixed = Maths(backends.HOST), Fixed(xp)
        real = min(float(np.float32(self.op.beta)) * self.x.scale * 2**26, 2**31 - 1)
        steps = -np.arange(256, dtype=np.int32)
        table = np.where(steps >= -_radius(5, real), Fixed(host).exp(round_twice(host, steps, real), 5), 0)
        exponentials = xp.adapter.pick(xp.constant(table, "int32"), -x, 0)
        terms = round_shift(xp, exponentials, 12)
        total = xp.total(terms, [self.op.axis], keepdims=True)
        zeros = leading_zeros(xp, total)
        y = fixed.mul(fixed.reciprocal((total << zeros) & fixed.one), exponentials)
        shift = 43 - 8 * self.call.outputs[0].dtype.itemsize - zeros
        y = xp.where(shift > 31, 0, round_shift(xp, y, xp.clip(shift, 0, 31)))
        return self._unless_overflowed(xp, y, terms, total, 2**19)

    def _sixteen_bits(self, xp: Maths, x: Array) -> Array:
        precision = np.float32 if self.runtime.microcontroller else np.float64
        scale = (np.float64 if self.runtime.microcontroller else np.float32)(self.x.scale) * np.float32(self.op.beta)
        x = round_twice(xp, x, float(scale) / (10 / 65535))
        exponentials = _interpolate(xp, _table(_exp, 10, 32767, precision), x + 32767)
        total = xp.total(exponentials, [self.op.axis], keepdims=True)
        zeros = leading_zeros(xp, total)
        fraction = ((total << zeros - 1 >> 13) + 1 >> 1) - 3 * 2**15
        y = exponentials * _interpolate(xp, _table(_reciprocal, 1, -32768, precision), fraction)
        return self._unless_overflowed(xp, (y >> 30 - zeros) + 1 >> 1, exponentials, total, 2**15)

    def _unless_overflowed(self, xp: Maths, y: Array, terms: Array, total: Array, largest: int) -> Array:
        """`y`; or where the terms' sum passes 31 bits, which the runtimes do not survive, their true shares."""
        if terms.shape[self.op.axis] * largest < 2**31:
            return y
        terms = xp.cast(terms, "float32")
        estimate = xp.total(terms, [self.op.axis], keepdims=True)
        shares = xp.encode(xp.div(terms, estimate), Encoding("int32", self.to.scale))
        return xp.where((total < 0) | (estimate > 1.5 * 2**31), shares, y)


def _exp(x: Array) -> Array:
    return np.exp(x.astype(np.float64)).astype(x.dtype)


def _reciprocal(x: Array) -> Array:
    return 1 / (1 + x)


@functools.cache
def _table(function: Callable[[Array], Array], span: int, offset: int, precision: Any) -> Array:
    """513 values over 16-bit codes, each moved by half of the error that interpolation makes beside it."""
    ends = np.array([-32768, 32767], precision)
    low, high = precision(span) / 65535 * (ends - offset)
    step, gain = (high - low) / 512, 65536 / np.diff(precision(2) / 65535 * ends)
    places = low + np.arange(513, dtype=precision) * step
    values, middles = function(places) * gain, function(places[:-1] + step / 2) * gain
    errors = _round((values[1:] + _round(values[:-1])) / 2) - _round(middles)
    last = _round(function(np.array([high])) * gain)
    return np.append(_round(values[:-1]) - _round(errors / 2), last).clip(*ends)


def _interpolate(xp: Maths, table: Array, x: Array) -> Array:
    x, table = xp.clip(x, -32768, 32767), xp.constant(table, "int32")
    low, high = (xp.adapter.pick(table, (x >> 7) + first, 0) for first in (256, 257))
    return low + ((high - low) * (x & 127) + 64 >> 7)
