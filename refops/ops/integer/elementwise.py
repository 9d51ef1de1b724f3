"""Integer kernels of two operands, and conversions."""

import operator

import numpy as np

from refops.arrays.adapter import Array, Arrays
from refops.ops.core.call import Call
from refops.ops.core.maths import Maths
from refops.ops.integer.fixed_point import round_shift, round_twice
from refops.ops.integer.kernel import IntegerKernel, store


class AddOrSubtract(IntegerKernel):
    """Both operands are shifted left, and brought to twice the larger scale."""

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        combine = operator.add if self.op.operation == "add" else operator.sub
        powers = np.log2([self.to.scale / self.scale(name) for name in "xy"])
        if self._in_powers_of_two() and powers.min().round() == 0:
            return combine(*(round_shift(xp, v, round(n)) for v, n in zip((x, y), powers.tolist(), strict=True)))
        shift = 15 if self.x.storage == "int16" else 20
        x, y, unit = self.aligned(xp, x, y, shift)
        return round_twice(xp, combine(x, y), unit / self.to.scale)

    def aligned(self, xp: Maths, x: Array, y: Array, shift: int) -> Arrays:
        """The operands on one scale, and that scale."""
        common = 2 * max(self.scale("x"), self.scale("y"))
        x, y = (round_twice(xp, v << shift, self.scale(name) / common) for v, name in ((x, "x"), (y, "y")))
        return x, y, common / 2**shift

    def _in_powers_of_two(self) -> bool:
        """LiteRT then only shifts one of the operands."""
        powers = np.log2([self.scale("x"), self.scale("y"), self.to.scale])
        whole = bool(np.all(abs(powers - powers.round()) < 1e-3))
        return whole and self.op.shift_int16 and self.x.storage == "int16" and not self.runtime.microcontroller


class SquaredDifference(AddOrSubtract):
    def check(self) -> None:
        self.check_types(self.call.operands)
        self.need("x", self.call.inputs[0], "int8", *["int16"] * self.runtime.microcontroller)

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        x, y, unit = self.aligned(xp, x, y, 0 if self.x.storage == "int16" else 7)
        return round_twice(xp, (x - y) * (x - y), unit * unit / self.to.scale)


class Multiply(IntegerKernel):
    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return round_twice(xp, x * y, self.x.scale * self.scale("y") / self.to.scale)


class Prelu(IntegerKernel):
    def check(self) -> None:
        self.check_types({})
        self.need("alpha", self.call.inputs[1], self.x.storage, *["int8"] * (self.x.storage == "int16"))

    def compute(self, xp: Maths, x: Array, alpha: Array) -> Array:
        below = round_twice(xp, x * alpha, self.x.scale * self.scale("alpha") / self.to.scale)
        return xp.where(x < 0, below, round_twice(xp, x, self.x.scale / self.to.scale))


class Compare(IntegerKernel):
    """Real values with eight fractional bits, so codes less than 1/256 apart may count as equal."""

    def check(self) -> None:
        for name, x in self.call.operands.items():
            self.need(name, x, "int8", *["uint8"] * (not self.runtime.microcontroller))
            self.expect(x.encoding.scale < 1, f"the scale of {name}", x.encoding.scale, "less than 1")

    def evaluate(self, xp: Maths, call: Call, operands: Arrays) -> Arrays:
        x, y = (round_twice(xp, v << 8, self.scale(name)) for v, name in zip(operands, "xy", strict=True))
        return (self.op.kernel(xp, x, y),)


class Requantize(IntegerKernel):
    tabulated = True

    def check(self) -> None:
        self.need("x", self.call.inputs[0], *self.types, "int32")
        self.need("the output", self.call.outputs[0], *self.types, "int32")

    def evaluate(self, xp: Maths, call: Call, operands: Arrays) -> Arrays:
        return (store(xp, round_twice(xp, operands[0], self.x.scale / self.to.scale), self.to),)
