"""Integer softmax."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier, leading_zeros, round_shift, round_twice
from refops.arithmetics.kernels.activation import input_radius, round_away
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import Encoding


class _Softmax(IntegerKernel):
    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_short = call.inputs[0].encoding.storage == "int16"
        return super().fits(call, arithmetic) and is_short == ("int16" in cls.types)

    def check(self) -> None:
        self.need("x", self.call.inputs[0], *self.offered(*EIGHT_BITS, "int16"))
        self.need("the output", self.call.outputs[0], self.x.storage, "int16")
        self.expect(self.op.beta > 0, "beta", self.op.beta, "more than 0")

    def total(self, xp: Maths, terms: Array) -> Array:
        return xp.total(terms, [self.op.axis], keepdims=True)

    def unless_overflowed(self, xp: Maths, y: Array, terms: Array, total: Array, largest: int) -> Array:
        """`y`; or where the terms' sum passes 31 bits, which the runtimes do not survive, their true shares."""
        if terms.shape[self.op.axis] * largest < 2**31:
            return y
        terms = xp.cast(terms, "float32")
        estimate = xp.total(terms, [self.op.axis], keepdims=True)
        shares = xp.encode(xp.div(terms, estimate), Encoding("int32", self.to.scale))
        return xp.where((total < 0) | (estimate > 1.5 * 2**31), shares, y)


class ByteSoftmax(_Softmax):
    """gemmlowp's exponential of each difference from the maximum, times the reciprocal of their sum."""

    types = EIGHT_BITS

    def check(self) -> None:
        super().check()
        low, high = self.to.code_range
        self.need_output(1 / (high - low + 1), low, checked=self.x.storage != "uint8")

    def setup(self) -> None:
        host, differences = Maths(backends.HOST), -np.arange(256, dtype=np.int32)
        real = min(float(np.float32(self.op.beta)) * self.x.scale * 2**26, 2**31 - 1)  # five integer bits
        exponentials = Fixed(host).exp(round_twice(host, differences, real), 5)
        self.exponentials = np.where(differences >= -input_radius(5, real), exponentials, 0)
        self.real = real

    def parameters(self) -> dict[str, Any]:
        return Multiplier(self.real).parameters("input_") | {"diff_min": -input_radius(5, self.real)}

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed, below_maximum = Fixed(xp), xp.max(x, axis=self.op.axis, keepdims=True) - x
        exponentials = xp.adapter.pick(xp.constant(self.exponentials, "int32"), below_maximum, 0)
        terms = round_shift(xp, exponentials, 12)  # the sum has twelve integer bits
        total = self.total(xp, terms)

        # GetReciprocal: total = (1 + fraction)·2^exponent.
        zeros = leading_zeros(xp, total)
        fraction, exponent = (total << zeros) & fixed.one, 12 - zeros
        shares = fixed.mul(fixed.reciprocal(fraction), exponentials)

        shift = exponent + 31 - 8 * self.call.outputs[0].dtype.itemsize
        y = xp.where(shift > 31, 0, round_shift(xp, shares, xp.clip(shift, 0, 31)))
        return self.unless_overflowed(xp, y, terms, total, 2**19)


class ShortSoftmax(_Softmax):
    """The exponential and the reciprocal are each interpolated in a table."""

    types = ("int16",)
    table_precision: ClassVar[Any] = np.float64
    precision: ClassVar[Any] = np.float32

    def check(self) -> None:
        super().check()
        self.need_output(2**-15, 0)

    def setup(self) -> None:
        scale = self.precision(self.x.scale) * np.float32(self.op.beta)
        self.to_table = Multiplier(float(scale) / (10 / 65535))  # which spans -10 to 0
        self.exponentials = _table(_exp, 10, 32767, self.table_precision)
        self.reciprocals = _table(_reciprocal, 1, -32768, self.table_precision)

    def compute(self, xp: Maths, x: Array) -> Array:
        differences = x - xp.max(x, axis=self.op.axis, keepdims=True)
        exponentials = _interpolate(xp, self.exponentials, self.to_table(xp, differences) + 32767)
        total = self.total(xp, exponentials)

        # The total as a number from 1 to 2, with 16 fractional bits. The table's codes span that range.
        zeros = leading_zeros(xp, total)
        mantissa = _shift_half_up(total << (zeros - 1), 14)
        reciprocal = _interpolate(xp, self.reciprocals, mantissa - 2**16 - 2**15)

        y = _shift_half_up(exponentials * reciprocal, 31 - zeros)
        return self.unless_overflowed(xp, y, exponentials, total, 2**15)


class ShortSoftmaxOfFloatTables(ShortSoftmax):
    table_precision, precision = np.float32, np.float64


def _shift_half_up(x: Array, count: Any) -> Array:
    """x / 2^count, in two steps so that adding the half cannot overflow."""
    return ((x >> (count - 1)) + 1) >> 1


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
    errors = round_away((values[1:] + round_away(values[:-1])) / 2) - round_away(middles)
    last = round_away(function(np.array([high])) * gain)
    return np.append(round_away(values[:-1]) - round_away(errors / 2), last).clip(*ends)


def _interpolate(xp: Maths, table: Array, x: Array) -> Array:
    x, table = xp.clip(x, -32768, 32767), xp.constant(table, "int32")
    low, high = (xp.adapter.pick(table, (x >> 7) + first, 0) for first in (256, 257))
    return low + ((high - low) * (x & 127) + 64 >> 7)
