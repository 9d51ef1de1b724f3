"""Kernels with a vector loop that rounds in one way, and a scalar loop for the last few elements in another.

LiteRT's optimized kernels are like this, so a result depends on its position.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Multiplier, high_multiply
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels import elementwise
from refops.arithmetics.kernels.dynamic_range import DynamicProduct
from refops.arithmetics.kernels.in_float32 import gain, is_in_bytes
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.kernels.products import TFLiteProduct
from refops.arithmetics.rescale import Rescale, Scaling
from refops.arrays.adapter import Array, Arrays, Shape
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call
from refops.storage.rounding import round_whole


@dataclass(frozen=True)
class Loop:
    """A loop over each `run` of a tensor's elements, `width` at a time, and then over the rest one by one."""

    run: int
    width: int

    @property
    def tail(self) -> int:
        return self.run % self.width

    def __call__(self, xp: Maths, vector: Callable[[], Array], scalar: Callable[[], Array]) -> Array:
        """Each element from the loop that reaches it."""
        if self.tail in (0, self.run):
            return scalar() if self.tail else vector()
        body, tail = vector(), scalar()
        in_body = xp.arange(self.run) < self.run - self.tail
        y = xp.where(in_body, xp.reshape(body, (-1, self.run)), xp.reshape(tail, (-1, self.run)))
        return xp.reshape(y, body.shape)

    def within(self, batch: Batch, shape: Shape) -> Batch:
        """`batch`, less the axes along which a cut would fall inside a run."""
        axes = batch.axes
        if self.tail not in (0, self.run):
            while axes and math.prod(shape[axes:]) < self.run:
                axes -= 1
        return batch._replace(axes=axes)


class _Looping(IntegerKernel):
    loop: Loop

    def batch(self) -> Batch:
        return self.loop.within(super().batch(), self.call.outputs[0].shape)


class ScatteredProduct(_Looping, TFLiteProduct):
    """A depthwise or transposed convolution, rescaled apart from its sums. Only the vector loop takes halves up."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        rescale = arithmetic.rescale and arithmetic.rescale.for_call(call)
        return super().fits(call, arithmetic) and rescale == Rescale(rounding="twice_half_up")

    def setup(self) -> None:
        super().setup()
        y = self.call.outputs[0]
        self.loop = Loop(y.size, 16) if self.x.storage == "uint8" else Loop(y.shape[self.axis], 8)

    def scaling(self, repeats: int) -> Scaling:
        vector = super().scaling(repeats)
        scalar = Rescale(rounding="twice").by(np.tile(self.real, repeats) if self.real.ndim else self.real)
        return lambda xp, sums: self.loop(xp, lambda: vector(xp, sums), lambda: scalar(xp, sums))


class Add(_Looping, elementwise.AddOrSubtract):
    """The vector loops do not round the shift that aligns an operand."""

    variants = ("add",)

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        if not super().fits(call, arithmetic) or elementwise.ShiftAndAdd.fits(call, arithmetic):
            return False
        return len(_broadcast_patterns(call)) == 1 if call.to.storage == "int16" else _has_five_loops(call)

    def setup(self) -> None:
        super().setup()
        run, has_scalar = _inner_run(self.call)
        self.shifts_first = self.x.storage != "uint8" and not has_scalar
        self.loop = Loop(run, 16 if self.shifts_first else 8)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return IntegerKernel.read(self, xp, name, data) << self.shift

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        def total(align: Callable[[Maths, Multiplier, Array], Array]) -> Array:
            return align(xp, self.multipliers["x"], operands["x"]) + align(xp, self.multipliers["y"], operands["y"])

        y = self.loop(xp, lambda: total(self._truncating), lambda: total(lambda xp, by, x: by(xp, x)))
        return (self.store(xp, self.to_output(xp, y)),)

    def _truncating(self, xp: Maths, by: Multiplier, x: Array) -> Array:
        multiplier, shift = xp.constant(by.multiplier, "int32"), -int(by.shift)
        if self.shifts_first:
            return high_multiply(xp, x >> shift, multiplier)
        return high_multiply(xp, x, multiplier) >> shift


class HugeMultiply(_Looping, elementwise.Multiply):
    """With a multiplier beyond 2^31, as a real model's dead layers have. The vector loop shifts every bit out."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        fits = super().fits(call, arithmetic) and is_in_bytes(call)
        return fits and gain(call, "x", "y") >= 2**31 and _has_five_loops(call)

    def setup(self) -> None:
        super().setup()
        self.loop = Loop(_inner_run(self.call)[0], 8 if self.x.storage == "uint8" else 16)

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        scalar = super().compute(xp, x, y)
        return self.loop(xp, lambda: xp.zeros_like(scalar), lambda: scalar)


def _broadcast_patterns(call: Call) -> list[tuple[str, int]]:
    """From the last axis back, which operand is repeated and over how many elements. The first repeats neither."""
    shape = call.outputs[0].shape
    xs, ys = ((1,) * (len(shape) - x.ndim) + x.shape for x in call.inputs)
    patterns = [("", 1)]
    for n, x, y in reversed(list(zip(shape, xs, ys, strict=True))):
        repeated = "" if x == y else "x" if x == 1 else "y"
        if n == 1 or repeated == patterns[-1][0]:
            patterns[-1] = patterns[-1][0], patterns[-1][1] * n
        else:
            patterns.append((repeated, n))
    return patterns


def _inner_run(call: Call) -> tuple[int, bool]:
    """The length of the innermost loop, and whether one operand is a scalar in it."""
    (_, shared), *others = _broadcast_patterns(call)
    return (others[0][1], True) if shared == 1 and others else (shared, False)


def _has_five_loops(call: Call) -> bool:
    """BinaryBroadcastFiveFold repeats each operand over one stretch of axes at most."""
    repeated = [name for name, _ in _broadcast_patterns(call) if name]
    return len(repeated) == len(set(repeated))


class Requantize(_Looping):
    """Between 8-bit types. The vector loop takes halves up."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        has_bytes = all(e.is_quantized and e.storage in EIGHT_BITS and e.axis is None for e in call.encodings)
        return has_bytes and gain(call, "x") < 1  # only a shift to the right has halves

    def check(self) -> None:
        self.need("x", self.call.inputs[0], *EIGHT_BITS)
        self.need("the output", self.call.outputs[0], *EIGHT_BITS)

    def setup(self) -> None:
        real = self.ratio(self.x.scale)
        self.vector, self.scalar = Multiplier(real, half_up=True), Multiplier(real)
        self.loop = Loop(self.call.outputs[0].size, 16)

    def compute(self, xp: Maths, x: Array) -> Array:
        return self.loop(xp, lambda: self.vector(xp, x), lambda: self.scalar(xp, x))


class Quantize(_Looping):
    """The vector loop multiplies by the scale's reciprocal, halves to even. The other divides in float64."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        x, to = call.inputs[0].encoding, call.to
        has_codes = to.is_quantized and to.format.kind != "small float" and to.format.bits in (8, 16)
        return x.dtype == "float32" and has_codes and to.axis is None

    def check(self) -> None:
        self.need("the output", self.call.outputs[0], *self.types)

    def setup(self) -> None:
        self.loop = Loop(self.call.outputs[0].size, 8)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.where(data == data, data, 0.0)

    def compute(self, xp: Maths, x: Array) -> Array:
        reciprocal = float(1 / np.float32(self.to.scale))
        steps = self.loop(xp, lambda: xp.round(x * reciprocal), lambda: xp.sign(x) * self._quotient(xp, abs(x)))
        return xp.cast(xp.clip(steps, -(2.0**17), 2.0**17), "int32")

    def _quotient(self, xp: Maths, x: Array) -> Array:
        """x / scale, halves up. Where float32 finds a half, the exact remainder says whether it is one."""
        steps, remainder, rest = xp.div(x, self.to.scale), x, self.to.scale
        while rest:  # six bits of the scale at a time, so that each product is exact
            part = math.ldexp(math.floor(math.frexp(rest)[0] * 64), math.frexp(rest)[1] - 6)
            remainder, rest = remainder - xp.mul(steps, part), rest - part
        nearest = round_whole(xp, steps, "half_up")
        return xp.where((nearest - steps == 0.5) & (remainder < 0), nearest - 1, nearest)


class ImageMean(_Looping):
    """Over height and width. The offset is rounded apart from the sum, and the vector loop takes halves up."""

    types = EIGHT_BITS

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        op: Any = call.op
        x = call.inputs[0]
        is_image = x.ndim == 4 and x.size > 0 and op.keep_dims and sorted(op.axes(x.shape)) == [1, 2]
        return is_image and is_in_bytes(call)

    def setup(self) -> None:
        _, height, width, channels = self.call.inputs[0].shape
        scale, output_scale = np.float32(self.x.scale), np.float32(self.to.scale)
        real = scale / (np.float32(height * width) * output_scale)
        self.vector, self.scalar = Multiplier(real, half_up=True), Multiplier(real)
        offset = np.clip(self.x.offset * scale / output_scale, -(2.0**30), 2.0**30)
        self.offset, self.loop = int(offset + np.copysign(0.5, offset)), Loop(channels, 16)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.cast(data, "int32")

    def compute(self, xp: Maths, x: Array) -> Array:
        total = self.op.sum(xp, x)
        return self.loop(xp, lambda: self.vector(xp, total), lambda: self.scalar(xp, total)) - self.offset


class DynamicDepthwise(DynamicProduct):
    """The two loops over the channels apply the two scales in opposite orders."""

    def rescale(self, xp: Maths, sums: Array, scale: Array) -> Array:
        own = self.weight_scales(xp)
        loop = Loop(self.call.inputs[1].shape[-1], 1 if self.op.channels_first else 4)
        return loop(xp, lambda: xp.mul(xp.mul(sums, own), scale), lambda: xp.mul(xp.mul(sums, scale), own))
