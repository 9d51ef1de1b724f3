"""Integer kernels that sum, blend or move codes."""

import math
from typing import Any

import numpy as np

from refops import ops
from refops.arithmetics import wide
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, multiplier_and_shift, round_shift, scale_by
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.rescale import Rescale
from refops.arrays.adapter import Array, Arrays, index
from refops.ops.core.layout import channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.ops.pooling import pixels
from refops.storage import Encoding


class MeanOrSum(IntegerKernel):
    """QuantizedMeanOrSum: the sum of the steps, rescaled once."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.op.variant in (None, "mean", "sum")

    def setup(self) -> None:
        multiplier, shift = map(int, multiplier_and_shift(self.ratio(self.x.scale)))
        count = self.op.count(self.call.inputs[0].shape)
        if count and self.op.variant != "sum":  # the count divides the multiplier, truncating
            more = min(count.bit_length() - 1, 31 + shift)
            multiplier, shift = (multiplier << more) // count, shift - more
        self.multiplier, self.shift = multiplier, shift % 32 if shift > 0 else shift

    def parameters(self) -> dict[str, Any]:
        return {"multiplier": self.multiplier, "shift": self.shift} | super().parameters()

    def compute(self, xp: Maths, x: Array) -> Array:
        multiplier, shift = xp.constant(self.multiplier, "int32"), xp.constant(self.shift, "int32")
        return scale_by(xp, self.op.sum(xp, x), multiplier, shift)


class Prod(IntegerKernel):
    """Each of the n factors brings an nth root of the rescaling with it, so that the running product stays small."""

    variants, types = ("prod",), ("int8", "int16")

    def setup(self) -> None:
        shape = self.call.inputs[0].shape
        self.count = self.op.count(shape)
        self.expect(self.count, "the shape of x", shape, "no empty axis in axis")
        self.scaled = Rescale(rounding="reduced").by(np.asarray(self.x.scale / self.to.scale ** (1 / self.count)))

    def compute(self, xp: Maths, x: Array) -> Array:
        def times(product: Array, factor: Array) -> Array:
            return self.scaled(xp, wide.multiply(wide.of(product), wide.of(factor)))

        axes = self.op.axes(x.shape)
        factors, axis = (xp.gather_axes(x, axes), axes[0]) if axes else (x[None], 0)
        product = index(factors, axis, 0)
        if self.count > 1:
            product = xp.fold(times, product, (index(factors, axis, slice(1, None)),), axis)
        return xp.reshape(self.scaled(xp, [product]), self.op.reduced(x.shape))


class L2Normalization(IntegerKernel):
    """x times the inverse root of its sum of squares, in 128ths."""

    types = EIGHT_BITS
    checks_output = True

    def check(self) -> None:
        super().check()
        self.need_output(2**-7, 128 if self.x.storage == "uint8" else 0, checked=self.checks_output)

    def compute(self, xp: Maths, x: Array) -> Array:
        multiplier, shift = Fixed(xp).inverse_root(xp.total(x * x, [self.op.axis], keepdims=True))
        if self.x.storage == "uint8":
            return scale_by(xp, x << 7, multiplier, shift)
        return scale_by(xp, x, multiplier, shift + 7)


class UncheckedL2Normalization(L2Normalization):
    checks_output = False


class OnCodes(IntegerKernel):
    """The runtimes work on the codes as they are, whatever the scales and offsets on either side."""

    fuses = False

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return data

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        y = channels_last(lambda op, xp, x: self.compute(xp, xp.cast(x, "int32")))(self.op, xp, operands["x"])
        return (xp.cast(y, self.to.storage),)


class AveragePool(OnCodes):
    """The sum of the codes over their count, with halves away from the code 0."""

    variants = ("average",)

    def compute(self, xp: Maths, x: Array) -> Array:
        counts = self.op.counts(tuple(x.shape[1:-1]), padded=self.op.padding_method == "ignore_value")
        total, counts = self.op.sums(xp, x), xp.constant(np.maximum(counts, 1), "int32")
        return xp.sign(total) * ((abs(total) + (counts >> 1)) // counts)


class Bilinear(OnCodes):
    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and not call.op.rule.moves

    def compute(self, xp: Maths, x: Array) -> Array:
        if self.x.storage == "uint8":
            return xp.plus(blend_four(self.op, xp, xp.cast(x, "float32")), 0.5)
        # Weights have ten bits on each axis, so the sum needs 36 bits: the first blend goes on in two parts.
        across = self._blend(xp, x, 2)
        high, low = self._blend(xp, across >> 10, 1), self._blend(xp, across & 1023, 1)
        upper_bits = high + (low >> 10)
        sticky_bit = xp.cast((low & 1023) != 0, "int32")  # tells a half from just over one
        return round_shift(xp, 2 * upper_bits + sticky_bit, 11)

    def _blend(self, xp: Maths, x: Array, axis: int) -> Array:
        """ComputeInterpolationValuesInteger: places have ten fractional bits, and the ratio is rounded to those."""
        inputs, outputs = x.shape[axis], self.op.size[axis - 1]
        steps = np.arange(outputs)
        if self.op.align_corners and outputs > 1:
            inputs, outputs = inputs - 1, outputs - 1
        ratio = (1024 * inputs + outputs // 2) // outputs
        places = steps * ratio
        if self.op.half_pixel_centers:
            places += ratio // 2 - 512

        before, after = pixels(xp, x, places >> 10, axis), pixels(xp, x, (places >> 10) + 1, axis)
        weight = xp.constant((places & 1023).reshape(-1, *[1] * (3 - axis)), "int32")
        return before * (1024 - weight) + after * weight


def neighbours(op: Any, x: Array, axis: int) -> list[tuple[Array, Array]]:
    """On the host, the place and the weight of the pixel on either side of each output of a resize."""
    places = op.places(x.shape[axis], op.size[axis - 1]) - 0.5 * op.half_pixel_centers
    low = np.maximum(np.floor(places), 0)
    weight = (places - low).reshape(-1, *[1] * (3 - axis))
    return [(low, 1 - weight), (np.ceil(places), weight)]


def blend_four(op: Any, xp: Maths, x: Array) -> Array:
    """A bilinear resize in float32, as the weighted sum of the pixels at the floor and the ceiling on each axis."""
    terms = []
    for columns, across in neighbours(op, x, 2):
        chosen = pixels(xp, x, columns, 2)
        for rows, down in neighbours(op, x, 1):
            terms.append(xp.mul(xp.mul(pixels(xp, chosen, rows, 1), xp.constant(down)), xp.constant(across)))
    return sum(terms[1:], terms[0])


class ScatterSum(IntegerKernel):
    """Adds the updates' codes, less the output's offset, whatever their own encoding. The sums wrap."""

    variants, types = ("add",), EIGHT_BITS

    def check(self) -> None:
        self.check_types({"updates": self.call.operands["updates"]})

    def setup(self) -> None:
        self.zero = self.to.offset
        """The code that it takes for zero."""

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.cast(data, "int32") - self.zero if name == "updates" else super().read(xp, name, data)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        (steps,) = self.call.apply(self.op.kernel, xp, operands)
        return (xp.cast(steps + self.zero, self.to.storage),)


class ScatterSumOfCodes(ScatterSum):
    def setup(self) -> None:
        self.zero = 0


class Move(OnCodes):
    """Codes that move to another encoding stay as they are. Only a concatenation of uint8 rescales them."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.op.rule.moves and call.is_quantized and len(call.encodings) > 1

    @property
    def domain(self) -> Encoding:
        return self.to

    def check(self) -> None:
        self.rescales = isinstance(self.op, ops.Concat) and self.to.storage == "uint8"
        for y in self.call.outputs:
            for name, x in self.call.data.items():
                self.expect(self._can_move(x, y.encoding), name, x, f"{y.encoding}, as the output is")

    def _can_move(self, x: Encoding, y: Encoding) -> bool:
        if x.storage != y.storage or x.axis is not None or y.axis is not None:
            return False
        is_checked = isinstance(self.op, ops.Concat | ops.Stack | ops.Reduce | ops.ScatterNd)  # by the runtimes
        if not is_checked or (isinstance(self.op, ops.Concat) and x.storage == "int16"):
            return True
        if not (x.is_quantized and y.is_quantized):
            return x == y
        return self.rescales or (x.offset == y.offset and math.isclose(x.scale, y.scale, rel_tol=1e-6))

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        source = self.call.operands[name].encoding
        if not self.rescales or source == self.to:
            return data
        ratio = np.float32(source.scale) * (1 / np.float32(self.to.scale))
        steps = xp.plus(xp.mul(xp.cast(data, "float32"), float(ratio)), float(-source.offset * ratio))
        return xp.encode(steps, Encoding(self.to.dtype, 1, self.to.offset))

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return self.call.apply(self.op.kernel, xp, operands)
