"""Products of 8-bit codes, and those whose sums become no code: they stay as they are, or turn into floats."""

import dataclasses
from typing import Any

import numpy as np

from refops.arithmetics import wide
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Kernel, Operands
from refops.arithmetics.kernels.products import Product, channel_axis
from refops.arithmetics.rescale import Scaling
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import FLOAT32, Encoding, TensorInfo

_SUMS = Encoding("int32", 1)


def has_bytes(encoding: Encoding) -> bool:
    return encoding.format.kind == "quantized" and encoding.format.bits == 8


def _has_byte_factors(call: Call) -> bool:
    x, weights, *bias = call.inputs
    by_channel = weights.encoding.axis is None or weights.encoding.axis % weights.ndim == channel_axis(call)
    are_bytes = has_bytes(x.encoding) and has_bytes(weights.encoding) and not weights.encoding.block
    return are_bytes and by_channel and x.encoding.axis is None and all(b.encoding.dtype == "int32" for b in bias)


class ByteProduct(Product):
    """QLinearConv, QLinearMatMul and QGemm."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and _has_byte_factors(call) and has_bytes(call.to)


class BareSums(Product):
    """MatMulInteger and ConvInteger: with every scale 1, the result is what the accumulator holds."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.to == _SUMS and all(np.all(x.encoding.scale == 1) for x in call.inputs[:2])

    def scaling(self, repeats: int) -> Scaling:
        return lambda xp, sums: wide.to_int32(sums if len(sums) < 3 else wide.saturated(xp, sums, 32))


class ScaledSums(Kernel):
    """MatMulIntegerToFloat, and QGemm with no output scale: float32(Σ x·w + bias)·(sx·sw)."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.to == FLOAT32 and _has_byte_factors(call)

    def setup(self) -> None:
        x, weights, *_ = self.call.inputs
        output = TensorInfo(self.call.outputs[0].shape, _SUMS)
        self.sums = BareSums(dataclasses.replace(self.call, outputs=(output,), then=None), self.arithmetic)
        scale = np.float32(x.encoding.scale) * np.float32(weights.encoding.scale)
        self.scale: Array = np.reshape(scale, (-1, *[1] * (output.ndim - 1 - self.sums.axis % output.ndim)))

    def parameters(self) -> dict[str, Any]:
        return {"scale": self.scale.ravel()}

    def prepare(self, xp: Maths, operands: Operands) -> Operands:
        return self.sums.prepare(xp, operands)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return (xp.mul(xp.cast(self.sums.run(xp, operands)[0], "float32"), xp.constant(self.scale)),)
