"""Dynamic range as XNNPACK has it: the input is always asymmetric, in float32, with halves to even."""

from collections.abc import Sequence

import numpy as np

from refops import ops
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels.dynamic_range import DynamicProduct, Quantized
from refops.arithmetics.kernels.in_float32 import has_packable_weights
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths, NativeMaths
from refops.ops.core.operator import Call
from refops.storage import FLOAT32, Encoding, codec


class PackedDynamicProduct(DynamicProduct):
    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_clamped = call.activation is None or getattr(call.activation, "bounds", None)
        is_signed = call.inputs[1].encoding.storage == "int8"
        return super().fits(call, arithmetic) and bool(is_clamped) and is_signed and has_packable_weights(call)

    def is_pointwise(self) -> bool:
        """Whether it is a convolution that runs as a dense layer, and so has a scale for each pixel."""
        op = self.op
        if not isinstance(op, ops.Convolution2d) or op.groups > 1 or op.stride != (1, 1) or np.any(op.padding):
            return False
        outputs, taps, inputs = op.split(self.call.inputs[1])
        return taps == (1, 1) and inputs + outputs > 2

    def quantize(self, xp: Maths, x: Array, axes: Sequence[int]) -> Quantized:
        if self.is_pointwise():
            axes = [1 if self.op.channels_first else -1]
        low, high = xp.min(x, axis=tuple(axes), keepdims=True), xp.max(x, axis=tuple(axes), keepdims=True)
        low, high = xp.where(low < 0, low, 0.0), xp.where(high > 0, high, 0.0)
        factor = xp.div(255.0, xp.where(low == high, 255.0, high - low))

        # The offset is counted from the nearer end of the range.
        low, high = xp.mul(low, factor), xp.mul(high, factor)
        from_low = xp.plus(low, -128.0) + xp.plus(high, 127.0) > 0
        offset = xp.round(xp.clip(xp.where(from_low, -128 - low, 127 - high), -128.0, 127.0))

        steps = xp.minimum(xp.maximum(xp.round(x * factor), -128 - offset), 127 - offset)
        return Quantized(steps, xp.div(1.0, factor))

    def finish(self, xp: Maths, sums: Array, scale: Array, bias: Array | None) -> Array:
        y = xp.mul(sums, scale)
        if bias is None:
            return xp.mul(y, self.weight_scales(xp))
        return multiply_add(xp, y, self.weight_scales(xp), bias)


class BlockDynamicProduct(PackedDynamicProduct):
    """A dense layer whose 4-bit weights have a scale for each block of a row. Those are rounded to bfloat16."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and bool(call.inputs[1].encoding.block)

    def check(self) -> None:
        weights, op = self.call.inputs[1].encoding, self.op
        in_rows = isinstance(op, ops.FullyConnected) and weights.axis in ((1, -1) if op.transpose_weights else (0, -2))
        has_codes = weights.dtype == "qsymm_s4" and (weights.block or 1) % 32 == 0
        self.expect(in_rows and has_codes, "weights", "qsymm_s4, with a multiple of 32 inputs in each block")
        self.check_bias()

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        if name != "weights":
            return data
        scales = codec.recode(backends.HOST, np.asarray(self.weights.scale, np.float32), FLOAT32, Encoding("bfloat16"))
        codes = xp.cast(data, "float32")
        return self.op.arrange(xp, name, codes * codec.spread(xp.adapter, scales, self.weights, codes))

    def sums(self, xp: Maths, steps: Array, weights: Array) -> Array:
        return self.op.kernel(NativeMaths(xp.adapter), steps, weights)

    def finish(self, xp: Maths, sums: Array, scale: Array, bias: Array | None) -> Array:
        return xp.mul(sums, scale) if bias is None else xp.mul(sums, scale) + bias


def multiply_add(xp: Maths, a: Array, b: Array, c: Array) -> Array:
    """a·b + c with the product unrounded, as a fused multiply-add has it. Its last bit decides later layers' codes."""
    if xp.wide:
        return xp.cast(xp.cast(a, "float64") * xp.cast(b, "float64") + c, "float32")
    (a_high, a_low), (b_high, b_low), product = _halves(xp, a), _halves(xp, b), xp.mul(a, b)
    lost_in_product = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part) + lost_in_product
    return xp.where(xp.isfinite(lost), total + lost, total)


def _halves(xp: Maths, x: Array) -> tuple[Array, Array]:
    """Veltkamp's split, into two numbers of twelve bits."""
    large = xp.mul(x, 4097.0)
    high = large - (large - x)
    return high, x - high
