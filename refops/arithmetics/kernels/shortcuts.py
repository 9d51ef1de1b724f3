"""Kernels that take a quicker way than the reference's, and so give other codes, as LiteRT's optimized ones do."""

import math

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier
from refops.arithmetics.kernels import activation, spatial
from refops.arithmetics.kernels.dynamic_range import DynamicProduct
from refops.arithmetics.kernels.in_float32 import gain
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.kernels.products import terms
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.ops.pooling import pixels
from refops.storage import Encoding


def _round_away(xp: Maths, steps: Array) -> Array:
    return xp.cast(xp.encode(steps, Encoding("qsymm_s16", 1.0)), "int32")


class _OfExponentials(IntegerKernel):
    """Looks up the exponential of each code's distance from the largest, and adds them in order, in float32."""

    types = EIGHT_BITS

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.inputs[0].encoding.storage in EIGHT_BITS

    def setup(self) -> None:
        exponents = np.float32(-self.x.scale) * np.float32(self.op.beta) * np.arange(256, dtype=np.float32)
        self.table = np.exp(exponents.astype(np.float64)).astype(np.float32)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.cast(data, "int32")

    def exponentials(self, xp: Maths, x: Array) -> tuple[Array, Array, Array]:
        """The largest code, the exponentials, and their sum."""
        largest = xp.max(x, axis=self.op.axis, keepdims=True)
        terms = xp.adapter.pick(xp.constant(self.table), largest - x, 0)
        return largest, terms, xp.total(terms, [self.op.axis], keepdims=True)


class Softmax(_OfExponentials):
    def check(self) -> None:
        self.need("x", self.call.inputs[0], *EIGHT_BITS)
        self.need("the output", self.call.outputs[0], *EIGHT_BITS, "int16")
        self.expect(self.op.beta >= 0, "beta", self.op.beta, "0 or more")
        if self.to.storage == "uint8":
            self.need_output(self.to.scale, 0, checked=False)

    def compute(self, xp: Maths, x: Array) -> Array:
        _, terms, total = self.exponentials(xp, x)
        steps = xp.mul(terms, xp.div(xp.ones_like(total), xp.mul(total, self.to.scale)))
        steps = xp.clip(steps, 0.0, 2.0**17)
        if self.to.storage == "uint8":
            return xp.cast(xp.plus(steps, 0.5), "int32")
        return xp.cast(steps + steps, "int32") - xp.cast(steps, "int32")  # halves up, exactly


class LogSoftmax(_OfExponentials):
    def check(self) -> None:
        super().check()
        self.need_output(2**-4, self.to.code_range[1])
        self.expect(self.op.beta == 1, "beta", self.op.beta, 1)

    def compute(self, xp: Maths, x: Array) -> Array:
        largest, _, total = self.exponentials(xp, x)
        shift = (xp.mul(xp.cast(largest, "float32"), self.x.scale) + xp.log(total)) * 16
        steps = xp.mul(xp.cast(x, "float32"), self.x.scale * 16) - shift
        return xp.cast(xp.round(xp.clip(steps, -512.0, 512.0)), "int32")


class Sum(IntegerKernel):
    """The sum of the codes themselves, scaled in float32."""

    variants = ("sum",)

    def setup(self) -> None:
        factor, count = gain(self.call, "x"), self.op.count(self.call.inputs[0].shape)
        self.factor, self.bias = float(factor), float(-self.x.offset * factor * np.float32(count))

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.cast(data, "int32")

    def compute(self, xp: Maths, x: Array) -> Array:
        return _round_away(xp, xp.plus(xp.mul(xp.cast(self.op.sum(xp, x), "float32"), self.factor), self.bias))


class LoneFactor(spatial.Prod):
    """A product of one factor is a copy of its code, whatever the output's encoding."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.outputs[0].size == call.inputs[0].size > 0

    def compute(self, xp: Maths, x: Array) -> Array:
        return xp.reshape(x + self.x.offset - self.to.offset, self.op.reduced(x.shape))


class PowerOfTwoSigmoid(activation.InterpolatedSigmoid):
    """gemmlowp's in 16 bits, for an input with three integer bits; or with four, saturated, for tanh."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        if not super().fits(call, arithmetic) or call.inputs[0].encoding.axis is not None:
            return False
        power = math.log2(call.inputs[0].encoding.scale)
        return abs(power - round(power)) < 1e-3 and round(power) in (-12, -11 if call.op.variant == "tanh" else -12)

    def compute(self, xp: Maths, x: Array) -> Array:
        fixed = Fixed(xp, 16)
        x = fixed.shift_left(x, round(math.log2(self.x.scale)) + 12)
        return fixed.tanh(x, 3) if self.is_tanh else fixed.logistic(x, 3)


class SignedLeakyRelu(activation.LeakyRelu):
    """In 16 bits, where the multiplier has the slope's sign."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.to.storage == "int16"

    def setup(self) -> None:
        super().setup()
        self.below, self.sign = Multiplier(self.ratio(self.x.scale, np.float32(self.op.a))), 1


class Nearest(spatial.OnCodes):
    """Of 8-bit codes, with a ratio of sizes that has 16 bits after the point, and is rounded up."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        op = vars(call.op)
        is_plain = op["method"] == "nearest" and not (op["align_corners"] or op["half_pixel_centers"])
        return super().fits(call, arithmetic) and is_plain and call.to.storage in EIGHT_BITS

    def compute(self, xp: Maths, x: Array) -> Array:
        for axis, m in zip((1, 2), self.op.size, strict=True):
            x = pixels(xp, x, np.arange(m) * ((x.shape[axis] << 16) // m + 1) >> 16, axis)
        return x


class Bilinear(spatial.Bilinear):
    """Of uint8 codes, in float32, with the two weights of each neighbour multiplied first."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.to.storage == "uint8"

    def compute(self, xp: Maths, x: Array) -> Array:
        x = xp.cast(x, "float32")
        first, *rest = (
            xp.mul(pixels(xp, pixels(xp, x, rows, 1), columns, 2), xp.constant(down * across))
            for rows, down in spatial.neighbours(self.op, x, 1)
            for columns, across in spatial.neighbours(self.op, x, 2)
        )
        return xp.plus(sum(rest, first), 0.5)


class SymmetricDense(DynamicProduct):
    """Dynamic range with constant 4-bit weights, of at least 4 rows of 32. It never gives the input an offset."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        weights, inputs = call.inputs[1], terms(call)
        is_packed = weights.encoding.format.bits == 4 and "weights" not in call.computed and inputs % 2 == 0
        return super().fits(call, arithmetic) and is_packed and inputs >= 32 and weights.size >= 4 * inputs

    @property
    def is_asymmetric(self) -> bool:
        return False
