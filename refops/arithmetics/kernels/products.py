"""Convolutions and matrix products, in integers."""

import math
from typing import Any

import numpy as np

from refops import ops
from refops.arithmetics import sums, wide
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.byte_sums import ByteSums
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import IntegerKernel
from refops.arithmetics.rescale import Rescale, Scaling
from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call

_SHORTEST_ROW, _LONGEST_ROW = 256, 2048
_STARTS = ("bias", "correction")
PRODUCTS = (
    ops.BatchMatMul,
    ops.Convolution2d,
    ops.Convolution3d,
    ops.DepthwiseConvolution2d,
    ops.FullyConnected,
    ops.TransposeConvolution2d,
)


def channel_axis(call: Call) -> int:
    """The axis of the second operand that the output's channels come from."""
    op, rank = call.op, call.inputs[1].ndim
    if isinstance(op, ops.FullyConnected):
        return 0 if op.transpose_weights else 1
    if isinstance(op, ops.BatchMatMul):
        columns = rank - 2 if op.channels_last else rank - 1
        return columns - 1 if op.transpose_y else columns
    return rank - 1 if isinstance(op, ops.DepthwiseConvolution2d | ops.Convolution3d) else 0


def terms(call: Call) -> int:
    """The most products in one sum."""
    x, weights, *_ = call.inputs
    if isinstance(call.op, ops.BatchMatMul):
        return call.op.matrices("x", x.shape)[-1]
    return weights.size // max(weights.shape[channel_axis(call)], 1)


class Product(IntegerKernel):
    """Σ x·w + bias in the arithmetic's accumulator, rescaled by sx·sw/so. The bias's scale is taken to be sx·sw."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return arithmetic.rescale is not None and super().fits(call, arithmetic)

    def check(self) -> None:
        x, weights, *bias = self.call.inputs
        self.need("the input", x, *self.offered(*self.types))
        self.need(self.call.names[1], weights, *self.types, axis=channel_axis(self.call))
        self.need("the output", self.call.outputs[0], *self.types, "int32")
        for b in bias:
            self.expect(b.encoding.storage in ("int32", "int64"), "bias", b.encoding, "int32 or int64")
        if isinstance(self.op, ops.BatchMatMul):
            self.expect(not (self.op.adjoint_x or self.op.adjoint_y), "an operand", "an adjugate", "a plain matrix")

    def setup(self) -> None:
        weights = self.call.inputs[1].encoding
        self.sums = sums.Sums.of(self.x, weights, terms(self.call))
        self.accumulator = self.arithmetic.accumulator.for_call(self.call)
        self.rescale = (self.arithmetic.rescale or Rescale()).for_call(self.call)
        self.real = self.rescale.real(self.x.scale, weights.scale, self.to.scale)
        """The real multiplier, or one for each channel."""
        self.axis = 1 if getattr(self.op, "channels_first", False) else -1
        """The output's channels."""
        if isinstance(self.op, ops.BatchMatMul) and self.op.channels_last:
            self.axis = -2
        wraps = self.accumulator.overflow == "wrap" and self.accumulator.bits <= 32
        self.byte_sums = ByteSums(self.call, channel_axis(self.call)) if wraps and ByteSums.fits(self.call) else None
        self.repeats = self._repeats()
        """Loops over a few channels are slow, so a row of sums holds each channel this many times."""
        self._scaling: Scaling | None = None

    def batch(self) -> Batch:
        """Leaves enough of each item whole to make long rows of."""
        axes, operands = super().batch()
        shape = self.call.outputs[0].shape
        while axes > 1 and math.prod(shape[axes:]) < _SHORTEST_ROW:
            axes -= 1
        return Batch(axes, operands)

    def _repeats(self) -> int:
        shape, whole = self.call.outputs[0].shape, Product.batch(self).axes
        channels = max(shape[self.axis], 1)
        places = math.prod(shape[whole:]) // channels if whole <= self.axis % len(shape) else 1
        return max(n for n in range(1, max(_LONGEST_ROW // channels, 1) + 1) if places % n == 0)

    def prepare(self, xp: Maths, operands: Operands) -> Operands:
        if self.byte_sums is None:
            prepared = super().prepare(xp, operands)
        else:
            prepared = self._prepare_bytes(xp, operands, self.byte_sums)
        for name in prepared.keys() & _STARTS:
            prepared[name] = xp.tile(prepared[name], (self.repeats,))
        return prepared

    def _prepare_bytes(self, xp: Maths, operands: Operands, byte_sums: ByteSums) -> Operands:
        prepared = dict(operands)
        if "x" in operands:
            prepared["x"] = byte_sums.read_input(xp, operands["x"])
        if "weights" in operands:
            prepared["weights"] = byte_sums.read_weights(xp, operands["weights"])
            correction = byte_sums.correction(xp, operands["weights"])
            if "bias" in operands:
                prepared["bias"] = operands["bias"] + correction
            else:
                prepared["correction"] = correction
        return prepared

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        encoding = self.call.operands[name].encoding
        if name == "bias":
            return sums.read_bias(xp, data, encoding)
        return self.op.arrange(xp, name, sums.read_factor(xp, data, encoding))

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        x, weights = operands["x"], operands[self.call.names[1]]
        total = [self.byte_sums(xp, x, weights)] if self.byte_sums else self.sums(xp, self.op.kernel, x, weights)
        if self.axis != -1:
            total = [xp.moveaxis(limb, self.axis, -1) for limb in total]
        shape = total[0].shape
        rows = [xp.reshape(limb, (-1, self.repeats * shape[-1])) for limb in total]
        starts = [sums.bias_limbs(xp, operands[name]) for name in _STARTS if name in operands]

        self._scaling = self._scaling or self.scaling(self.repeats)
        y = xp.reshape(self.store(xp, self._scaling(xp, self.accumulator.add(xp, rows, *starts))), shape)
        return (xp.moveaxis(y, -1, self.axis) if self.axis != -1 else y,)

    def parameters(self) -> dict[str, Any]:
        real = np.broadcast_to(self.real, self.call.outputs[0].shape[self.axis])
        register = {"accumulator_bits": self.accumulator.bits, "accumulator_overflow": self.accumulator.overflow}
        return self.rescale.parameters(real) | register | super().parameters()

    def exact_sums(self, operands: Operands) -> Array:
        """Σ x·w + bias of stored NumPy operands, as int64 in the output's shape, before the accumulator holds it."""
        xp, factors = self.maths(backends.HOST), self.call.names[:2]
        x, weights = (self.read(xp, name, operands[name]) for name in factors)
        limbs = self.sums(xp, self.op.kernel, x, weights)
        total: Array = sum(np.asarray(limb, np.int64) << (wide.BITS * i) for i, limb in enumerate(limbs))
        return np.moveaxis(np.moveaxis(total, self.axis, -1) + operands.get("bias", 0), -1, self.axis)

    def scaling(self, repeats: int) -> Scaling:
        """For rows that hold each channel `repeats` times."""
        reach = self.bounds[0] - self.to.offset, self.bounds[1] - self.to.offset
        return self.rescale.by(np.tile(self.real, repeats) if self.real.ndim else self.real, reach)


class TFLiteProduct(Product):
    """A product of the types that TFLite's kernels have."""

    mixed: tuple[tuple[str, str, str], ...] = ()
    """More types that it takes, with one scale or one for each channel: those of x, the weights and the output."""

    def check(self) -> None:
        _, weights, *bias = self.call.inputs
        if (self.x.storage, weights.encoding.storage, self.to.storage) not in self.mixed:
            self._check_usual_types()
        self._check_offsets()
        for b in bias:
            self.expect(b.encoding.storage in self._bias_types(), "bias", b.encoding, " or ".join(self._bias_types()))
        super().check()

    def _check_usual_types(self) -> None:
        if isinstance(self.op, ops.BatchMatMul):
            self.check_types(self.call.operands)
        else:
            self.check_types({})
            kind = "uint8" if self.x.storage == "uint8" else "int8"
            self.need("weights", self.call.inputs[1], kind, axis=channel_axis(self.call))

    def _check_offsets(self) -> None:
        """Those that the runtimes would ignore."""
        weights, is_convolution = self.call.inputs[1].encoding, hasattr(self.op, "stride")
        if weights.axis is not None or (is_convolution and weights.storage == "int8"):
            self.expect(not weights.has_offset, "the offset of weights", weights.offset, 0)
        if is_convolution and self.x.storage == "int16":
            self.expect(not (self.x.offset or self.to.offset), "an offset of int16", self.x.offset or self.to.offset, 0)

    def _bias_types(self) -> list[str]:
        if self.x.storage != "int16":
            return ["int32"]
        return ["int64"] if isinstance(self.op, ops.DepthwiseConvolution2d) else ["int32", "int64"]


def has_wide_sums(call: Call) -> bool:
    """TFLite sums 16-bit products in 64 bits, unless the bias has 32."""
    bias = call.operands.get("bias")
    return call.inputs[0].encoding.storage == "int16" and (bias is None or bias.encoding.storage == "int64")
