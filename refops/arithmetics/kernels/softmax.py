"""Integer softmax, and its logarithm."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier, leading_zeros, round_shift
from refops.arithmetics.kernels.activation import input_radius
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.kernels.lookup import interpolate, libm, short_table
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import Encoding

# Integer bits, in the kernels of 8 bits.
_OF_DIFFERENCES = 5
_OF_THE_SUM = 12


class _Softmax(IntegerKernel):
    largest_term: ClassVar[int]
    """e⁰, as it enters the sum."""

    def check(self) -> None:
        self.need("x", self.call.inputs[0], *self.offered(*self.types))
        self.need("the output", self.call.outputs[0], self.x.storage, "int16")
        self.expect(self.op.beta > 0, "beta", self.op.beta, "more than 0")

    def below_maximum(self, xp: Maths, x: Array) -> Array:
        return xp.max(x, axis=self.op.axis, keepdims=True) - x

    def total(self, xp: Maths, terms: Array) -> Array:
        return xp.total(terms, [self.op.axis], keepdims=True)

    def unless_overflowed(self, xp: Maths, y: Array, x: Array, terms: Array) -> Array:
        """`y`; or where the terms' sum passes 31 bits, which the runtimes do not survive, the formula's steps."""
        if terms.shape[self.op.axis] * self.largest_term < 2**31:
            return y
        has_overflowed = (self.total(xp, terms) < 0) | (self.total(xp, xp.cast(terms, "float32")) > 1.5 * 2**31)
        real = self.op.kernel(xp, xp.mul(xp.cast(x, "float32"), self.x.scale))
        return xp.where(has_overflowed, xp.encode(real, Encoding("int32", self.to.scale)), y)


class _ByteExponentials(_Softmax):
    """A code is one of 256 distances below its row's maximum, so gemmlowp's exponential of each is in a table."""

    types = EIGHT_BITS
    largest_term = 2 ** (31 - _OF_THE_SUM)

    def setup(self) -> None:
        # PreprocessSoftmaxScaling. Differences beyond the radius would not fit, and count for nothing.
        real = min(float(np.float32(self.op.beta)) * self.x.scale * 2 ** (31 - _OF_DIFFERENCES), 2**31 - 1)
        self.to_difference, self.radius = Multiplier(real), input_radius(_OF_DIFFERENCES, real)

        host, distances = Maths(backends.HOST), np.arange(256, dtype=np.int32)
        self.counts = distances <= self.radius
        self.differences = self.to_difference(host, -distances)
        self.exponentials = np.where(self.counts, Fixed(host).exp(self.differences, _OF_DIFFERENCES), 0)

    def parameters(self) -> dict[str, Any]:
        return self.to_difference.parameters("input_") | {"diff_min": -self.radius}


class ByteSoftmax(_ByteExponentials):
    """Each exponential times the reciprocal of their sum."""

    def check(self) -> None:
        super().check()
        low, high = self.to.code_range
        self.need_output(1 / (high - low + 1), low, checked=self.x.storage != "uint8")

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed = Fixed(xp)
        exponentials = _look_up(xp, self.exponentials, self.below_maximum(xp, x))
        terms = round_shift(xp, exponentials, _OF_THE_SUM)
        reciprocal, exponent = fixed.normalized_reciprocal(self.total(xp, terms), _OF_THE_SUM)

        output_bits = 8 * self.call.outputs[0].dtype.itemsize
        shift = exponent + 31 - output_bits
        y = round_shift(xp, fixed.mul(reciprocal, exponentials), xp.clip(shift, 0, 31))
        return self.unless_overflowed(xp, xp.where(shift > 31, 0, y), x, terms)


class ByteLogSoftmax(_ByteExponentials):
    """Each difference less the logarithm of the sum, from -16 to 0 in sixteenths."""

    def check(self) -> None:
        super().check()
        self.need("the output", self.call.outputs[0], self.x.storage)
        self.need_output(1 / 16, self.to.code_range[1])

    def setup(self) -> None:
        super().setup()
        lowest = -16 << (31 - _OF_DIFFERENCES)  # all below it gives the lowest code too
        self.differences = np.where(self.counts, np.maximum(self.differences, lowest), lowest)

    def compute(self, xp: Maths, x: Array) -> Array:
        distances = self.below_maximum(xp, x)
        terms = round_shift(xp, _look_up(xp, self.exponentials, distances), _OF_THE_SUM)
        y = _look_up(xp, self.differences, distances) - _log_of_sum(xp, self.total(xp, terms))
        return self.unless_overflowed(xp, round_shift(xp, y, 31 - _OF_DIFFERENCES - 4), x, terms)


def _look_up(xp: Maths, table: Array, positions: Array) -> Array:
    return xp.adapter.pick(xp.constant(table, "int32"), positions, 0)


def _log_of_sum(xp: Maths, total: Array) -> Array:
    """log_x_for_x_greater_than_or_equal_to_1, with as many integer bits as a difference has.

    The total is 2^power·r/c, for c = 2^(-1/4) and an r within a quarter of an octave of it. A ratio of two
    polynomials gives log(r/c).
    """
    fixed, whole = Fixed(xp), _OF_DIFFERENCES + 1
    mul, number, c = fixed.mul, fixed.number, 2**-0.25

    zeros = leading_zeros(xp, total)
    mantissa = total << (zeros - 1)
    in_upper_half = leading_zeros(xp, mul(total, number(math.sqrt(0.5)))) == zeros  # of its octave
    r = xp.where(in_upper_half, mantissa, fixed.shift_left(mul(mantissa, number(math.sqrt(0.5))), 1))
    power = (_OF_THE_SUM - zeros) * number(1, whole) + xp.where(in_upper_half, number(0.75, whole), number(0.25, whole))

    gap = r - number(c)
    middle, twice_gap = number(c) + ((gap + 1) >> 1), gap + gap
    square = mul(twice_gap, twice_gap)
    numerator = mul(twice_gap, r) + mul(mul(twice_gap, square), number(11 / 240 / c))
    series = number(2 * c - 1 / c) + twice_gap + mul(number(1 / 20 / c), square)
    denominator_less_one = mul(middle, series) + mul(number(1 / 4 / c), twice_gap)

    near_one = mul(round_shift(xp, numerator, whole), fixed.reciprocal(denominator_less_one))
    return fixed.shift_left(mul(power, number(math.log(2))) + near_one, 1)


class ShortSoftmax(_Softmax):
    """The exponential and the reciprocal are each interpolated in a table."""

    types = ("int16",)
    largest_term = 2**15
    table_precision: ClassVar[Any] = np.float64
    precision: ClassVar[Any] = np.float32

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.inputs[0].encoding.storage == "int16"

    def check(self) -> None:
        super().check()
        self.need_output(2**-15, 0)

    def setup(self) -> None:
        scale = self.precision(self.x.scale) * np.float32(self.op.beta)
        self.to_table = Multiplier(float(scale) / (10 / 65535))
        self.exponentials, self.reciprocals = _short_tables(self.table_precision)

    def compute(self, xp: Maths, x: Array) -> Array:
        differences = self.to_table(xp, -self.below_maximum(xp, x))
        exponentials = interpolate(xp, self.exponentials, differences + 32767)
        total = self.total(xp, exponentials)

        # The total as a number from 1 to 2, with 16 fractional bits. The table's codes span that range.
        zeros = leading_zeros(xp, total)
        mantissa = _shift_half_up(total << (zeros - 1), 14)
        reciprocal = interpolate(xp, self.reciprocals, mantissa - 2**16 - 2**15)

        y = _shift_half_up(exponentials * reciprocal, 31 - zeros)
        return self.unless_overflowed(xp, y, x, exponentials)


class ShortSoftmaxOfFloatTables(ShortSoftmax):
    table_precision, precision = np.float32, np.float64


def _shift_half_up(x: Array, count: Any) -> Array:
    """x / 2^count, in two steps so that adding the half cannot overflow."""
    return ((x >> (count - 1)) + 1) >> 1


@functools.cache
def _short_tables(precision: Any) -> tuple[Array, Array]:
    """eˣ from -10 to 0, and 1 / (1 + x) from 0 to 1."""
    step = precision(2) / 65535
    exponentials = short_table(functools.partial(libm, np.exp), precision(10) / 65535, 32767, step)
    return exponentials, short_table(lambda x: 1 / (1 + x), precision(1) / 65535, -32768, step)
