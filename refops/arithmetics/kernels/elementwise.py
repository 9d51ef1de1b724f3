"""Integer kernels of two operands, and conversions."""

import operator
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Multiplier, round_shift
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call


class _Aligned(IntegerKernel):
    """Both operands are shifted left, and brought to twice the larger scale."""

    def align(self, shift: int) -> float:
        """Gives the scale that they then have."""
        common = 2 * max(self.scale("x"), self.scale("y"))
        self.shift = shift
        self.multipliers = {name: Multiplier(self.precision(self.scale(name)) / common) for name in "xy"}
        return float(common / 2**shift)

    def parameters(self) -> dict[str, Any]:
        inputs = self.multipliers["x"].parameters("input_") | self.multipliers["y"].parameters("input2_")
        return {"left_shift": self.shift} | inputs | super().parameters()

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.multipliers[name](xp, super().read(xp, name, data) << self.shift)


class AddOrSubtract(_Aligned):
    variants: ClassVar[tuple[str, ...]] = ("add", "sub")

    def setup(self) -> None:
        self.combine = getattr(operator, self.op.operation)
        self.to_output = Multiplier(self.ratio(self.align(15 if self.x.storage == "int16" else 20)))

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return self.to_output(xp, self.combine(x, y))


class ShiftAndAdd(IntegerKernel):
    """16 bits with scales that are powers of two, where a model asks for it: one operand is only shifted."""

    variants = ("add", "sub")

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_short = all(encoding.is_quantized and encoding.storage == "int16" for encoding in call.encodings)
        if not (super().fits(call, arithmetic) and is_short and vars(call.op)["shift_int16"]):
            return False
        if any(encoding.axis is not None for encoding in call.encodings):
            return False
        *powers, output = np.log2([call.data["x"].scale, call.data["y"].scale, call.to.scale])
        are_whole = all(abs(power - round(power)) < 1e-3 for power in (*powers, output))
        return are_whole and round(max(powers)) == round(output)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return round_shift(xp, super().read(xp, name, data), round(np.log2(self.to.scale / self.scale(name))))

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return getattr(operator, self.op.operation)(x, y)


class SquaredDifference(_Aligned):
    variants = ("sq_diff",)
    types: ClassVar[tuple[str, ...]] = ("int8", "int16")

    def setup(self) -> None:
        unit = self.align(0 if self.x.storage == "int16" else 7)
        self.to_output = Multiplier(self.ratio(unit, unit))

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return self.to_output(xp, (x - y) * (x - y))


class ByteSquaredDifference(SquaredDifference):
    types = ("int8",)


class Multiply(IntegerKernel):
    variants = ("mul",)

    def setup(self) -> None:
        self.to_output = Multiplier(self.ratio(self.x.scale, self.scale("y")))

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return self.to_output(xp, x * y)


class Prelu(IntegerKernel):
    def check(self) -> None:
        self.check_types({})
        types = ["int16", "int8"] if self.x.storage == "int16" else [self.x.storage]
        self.need("alpha", self.call.inputs[1], *types)

    def setup(self) -> None:
        self.above = Multiplier(self.ratio(self.x.scale))
        self.below = Multiplier(self.ratio(self.x.scale, self.scale("alpha")))

    def parameters(self) -> dict[str, Any]:
        return self.above.parameters() | self.below.parameters("alpha_") | super().parameters()

    def compute(self, xp: Maths, x: Array, alpha: Array) -> Array:
        return xp.where(x < 0, self.below(xp, x * alpha), self.above(xp, x))


class Compare(IntegerKernel):
    """Real values with eight fractional bits, so codes less than 1/256 apart may count as equal."""

    def check(self) -> None:
        for name, x in self.call.operands.items():
            self.need(name, x, *self.offered(*EIGHT_BITS))
            self.expect(x.encoding.scale < 1, f"the scale of {name}", x.encoding.scale, "less than 1")

    def setup(self) -> None:
        self.multipliers = {name: Multiplier(self.scale(name)) for name in "xy"}

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.multipliers[name](xp, super().read(xp, name, data) << 8)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return self.call.apply(self.op.kernel, xp, operands)


class Requantize(IntegerKernel):
    tabulated = True

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return not call.inputs[0].encoding.is_float

    def check(self) -> None:
        self.need("x", self.call.inputs[0], *self.types, "int32")
        self.need("the output", self.call.outputs[0], *self.types, "int32")

    def setup(self) -> None:
        self.to_output = Multiplier(self.ratio(self.x.scale))

    def compute(self, xp: Maths, x: Array) -> Array:
        return self.to_output(xp, x)
