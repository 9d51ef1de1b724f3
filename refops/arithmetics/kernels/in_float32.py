"""8-bit kernels that scale in float32 and round halves to even, as XNNPACK's do.

Each fits only the calls that its formula is used for, and leaves the others to the next kernel.
"""

from typing import Any, ClassVar

import numpy as np

from refops import ops
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.kernels.products import TFLiteProduct
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call

MOST_AXES = 6
SMALLEST_SCALE = 2.0**-126


def is_in_bytes(call: Call) -> bool:
    """Whether all its tensors are codes of one 8-bit type, each with one scale."""
    tensors = [*call.inputs, *call.outputs]
    has_bytes = all(x.encoding.is_quantized and x.encoding.storage == call.to.storage for x in tensors)
    is_simple = all(x.encoding.axis is None and x.ndim <= MOST_AXES for x in tensors)
    return call.to.storage in EIGHT_BITS and has_bytes and is_simple


def is_regular(call: Call) -> bool:
    return is_in_bytes(call) and not call.irregular


def gain(call: Call, *names: str) -> Any:
    """The product of these operands' scales over the output's, in float32."""
    with np.errstate(all="ignore"):
        return np.prod([call.data[name].scale for name in names], dtype=np.float32) / np.float32(call.to.scale)


class RoundsToEven(IntegerKernel):
    """Its activation's bounds are rounded after the offset is added."""

    types: ClassVar[tuple[str, ...]] = EIGHT_BITS

    def activation_range(self) -> tuple[int, int]:
        clamp: Any = self.call.activation
        if clamp is None:
            return self.to.code_range
        with np.errstate(all="ignore"):
            codes = np.float32(clamp.bounds) / np.float32(self.to.scale) + np.float32(self.to.offset)
        low, high = np.rint(np.clip(codes, *self.to.code_range))
        return int(low), int(high)


class _InFloat32(RoundsToEven):
    """`compute` gives the output's steps as float32."""

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        offset = self.call.operands[name].encoding.offset
        return xp.cast(data, "float32") - offset if offset else xp.cast(data, "float32")

    def store(self, xp: Maths, y: Array) -> Array:
        low, high = (float(bound - self.to.offset) for bound in self.bounds)
        return xp.cast(xp.cast(xp.round(xp.clip(y, low, high)), "int32") + self.to.offset, self.to.storage)


class _OffsetFirst(_InFloat32):
    """`compute` gives the output's codes as float32: the offset is added before they are rounded."""

    def store(self, xp: Maths, y: Array) -> Array:
        return xp.cast(xp.round(xp.clip(y, *map(float, self.bounds))), self.to.storage)

    def codes_of(self, xp: Maths, real: Array) -> Array:
        return xp.plus(xp.mul(real, float(1 / np.float32(self.to.scale))), self.to.offset)


def can_pack(call: Call) -> bool:
    """Whether a product has constant weights that a GEMM can pack ahead; or is of two plain matrices."""
    x, weights = call.inputs[:2]
    if x.encoding.storage not in EIGHT_BITS or call.to.storage != x.encoding.storage:
        return False
    if weights.encoding.has_offset and weights.encoding.storage == "int8":
        return False
    if isinstance(call.op, ops.BatchMatMul):
        return is_regular(call)
    has_scales = all(np.all(e.scale > SMALLEST_SCALE) for e in call.data.values() if e.is_quantized)
    return has_scales and has_packable_weights(call)


def has_packable_weights(call: Call) -> bool:
    """They and the bias must be constants. Only a dense layer takes fewer bits, in rows of whole bytes."""
    op, weights = call.op, call.inputs[1]
    if call.irregular or call.computed - {"x"}:
        return False
    bits = weights.encoding.format.bits
    if not isinstance(op, ops.FullyConnected):
        return bits == 8
    outputs, inputs = weights.shape if op.transpose_weights else weights.shape[::-1]
    return inputs * bits % 8 == 0 and (bits > 2 or np.size(weights.encoding.scale) == outputs)


class PackedProduct(RoundsToEven, TFLiteProduct):
    types = TFLiteProduct.types

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and can_pack(call)


class Multiply(_InFloat32):
    variants = ("mul",)

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and is_regular(call) and 2**-16 <= gain(call, "x", "y") < 256

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return xp.mul(x, y) * float(gain(self.call, "x", "y"))


class Square(_OffsetFirst):
    """A tensor times itself is a function of one real value."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.repeats_operand and Multiply.fits(call, arithmetic)

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        real = xp.mul(x, self.x.scale)
        return self.codes_of(xp, xp.mul(real, real))


class Function(_OffsetFirst):
    """A table of the real function. float64 stands in for a correctly rounded maths library."""

    variants, tabulated = ("sigmoid", "tanh", "elu"), True

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        op: Any = call.op
        is_plain = op.function == "sigmoid" or (op.a == 1 and (op.function == "elu" or op.b == 1))
        is_offered = op.function != "elu" or call.to.storage == "int8"
        return super().fits(call, arithmetic) and is_regular(call) and is_plain and is_offered

    def compute(self, xp: Maths, x: Array) -> Array:
        real = (x * np.float32(self.x.scale)).astype(np.float64)
        match self.op.function:
            case "sigmoid":
                y = 1 / (1 + np.exp(-real))
            case "tanh":
                y = np.tanh(real)
            case "elu":
                y = np.where(real < 0, np.expm1(real), real)
        return self.codes_of(xp, y.astype(np.float32))


class Quantize(_InFloat32):
    """x times the scale's reciprocal, which has x's type. NaN becomes the highest code."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        x, to = call.inputs[0], call.to
        has_bytes = to.is_quantized and to.format.kind != "small float" and to.format.bits == 8
        is_simple = x.ndim <= MOST_AXES and to.axis is None and not call.irregular
        return x.encoding.dtype in ("float32", "float16") and has_bytes and is_simple

    def check(self) -> None:
        """It takes all that it fits."""

    def compute(self, xp: Maths, x: Array) -> Array:
        steps = x * float((1 / np.float32(self.to.scale)).astype(self.x.storage))
        return xp.where(steps == steps, steps, np.inf)


class QuantizeHalfToUnsigned(_OffsetFirst, Quantize):
    """From float16 to uint8 there is only a generic kernel. NaN becomes the code 0."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        types = call.inputs[0].encoding.storage, call.to.storage
        return super().fits(call, arithmetic) and types == ("float16", "uint8")

    def compute(self, xp: Maths, x: Array) -> Array:
        return xp.where(x == x, self.codes_of(xp, x), 0.0)


class MeanOrSum(_OffsetFirst):
    """The sum of the codes themselves, scaled. The input's offset is taken from the output's."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_own = call.op.variant in (None, "mean", "sum") and call.inputs[0].size and call.inputs[0].ndim
        return bool(is_own) and is_regular(call)

    def setup(self) -> None:
        count, factor = self.op.count(self.call.inputs[0].shape), gain(self.call, "x")
        if self.op.variant != "sum":
            factor = factor * (1 / np.float32(count))
        self.factor = float(factor)
        self.offset = float(np.float32(self.to.offset) - np.float32(count * self.x.offset) * factor)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.cast(data, "int32")

    def compute(self, xp: Maths, x: Array) -> Array:
        return xp.plus(xp.mul(xp.cast(self.op.sum(xp, x), "float32"), self.factor), self.offset)


def strides_fit_window(op: Any) -> bool:
    """Whether a pooling leaves out no input between its windows."""
    return all(t <= k for t, k in zip(op.stride, op.size, strict=True))


class ClampedMaxPool(RoundsToEven):
    """The largest code, within the activation's bounds."""

    variants = ("max",)

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and is_regular(call) and strides_fit_window(call.op)

    def check(self) -> None:
        self.expect(self.x == self.to, "the output", self.to, f"{self.x}, as the input is")

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return data

    def compute(self, xp: Maths, x: Array) -> Array:
        return self.op.kernel(xp, x)

    def store(self, xp: Maths, y: Array) -> Array:
        return xp.clip(y, *self.bounds) if self.call.activation else y
