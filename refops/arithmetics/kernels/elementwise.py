"""Integer kernels of two operands, and conversions."""

import operator
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics import faults
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier, high_multiply, leading_zeros, round_shift
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import EIGHT_BITS, IntegerKernel
from refops.arithmetics.kernels.table import every_code, look_up
from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call


class _Aligned(IntegerKernel):
    """Both operands are shifted left, and brought to twice the larger scale."""

    def align(self, shift: int) -> float:
        """Gives the scale that they then have."""
        common = 2 * max(self.scale("x"), self.scale("y"))
        self.shift = shift
        self.multipliers = {name: Multiplier(self.precision(self.scale(name) / common)) for name in "xy"}
        self._tables: dict[str, Array] = {}
        return float(common / 2**shift)

    def parameters(self) -> dict[str, Any]:
        inputs = self.multipliers["x"].parameters("input_") | self.multipliers["y"].parameters("input2_")
        return {"left_shift": self.shift} | inputs | super().parameters()

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        if xp.adapter.compiles or self.x.storage not in EIGHT_BITS:
            return self._aligned(xp, name, data)
        if name not in self._tables:  # one pass for several, where nothing fuses them
            self._tables[name] = self._aligned(Maths(backends.HOST), name, every_code(self.x.storage))
        return look_up(xp.adapter, xp.adapter.from_host(self._tables[name]), data)

    def _aligned(self, xp: Maths, name: str, data: Array) -> Array:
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


class MultiplyFractions(IntegerKernel):
    """From 16 bits to 8. Whatever the scales, the codes are taken for fractions from -1 to 1."""

    variants = ("mul",)

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        narrows = call.inputs[0].encoding.storage == "int16" and call.to.storage in EIGHT_BITS
        return super().fits(call, arithmetic) and narrows

    def check(self) -> None:
        for name, x in self.call.operands.items():
            self.need(name, x, "int16")
            self.expect(not x.encoding.offset, f"the offset of {name}", x.encoding.offset, 0)
        self.need("the output", self.call.outputs[0], *EIGHT_BITS)

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return round_shift(xp, Fixed(xp, 16).mul(x, y), 8)


class Divide(IntegerKernel):
    """x, shifted left as far as it goes, times the reciprocal of y. It refuses a zero, as the runtimes do."""

    variants = ("div",)

    def setup(self) -> None:
        x, y, to = map(self.precision, (self.x.scale, self.scale("y"), self.to.scale))
        with np.errstate(all="ignore"):
            self.to_output = Multiplier(min(float(x / (y * to)), 2.0**100))
        self.faults = (_division_by_zero,)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        y = operands["y"]
        return (*super().run(xp, operands), faults.report(xp, y == 0, y + self.call.data["y"].offset))

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        x, divisor = xp.where(y < 0, -x, x), xp.where(y == 0, 1, abs(y))
        reciprocal, exponent = Fixed(xp).normalized_reciprocal(divisor, 31)
        headroom = leading_zeros(xp, xp.where(x < 0, ~x, x) * 2 + 1)  # CountLeadingSignBits
        quotient = high_multiply(xp, x << headroom, reciprocal)

        scaled = high_multiply(xp, quotient, xp.constant(self.to_output.multiplier, "int32"))
        shift = exponent + headroom - int(self.to_output.shift)
        return xp.where(shift > 31, 0, round_shift(xp, scaled, xp.clip(shift, 0, 31)))


def _division_by_zero(code: int) -> str:
    return f"y holds the code {code}, which stands for zero, expected a value to divide by"


class ByteDivide(Divide):
    types = EIGHT_BITS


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

    types: ClassVar[tuple[str, ...]] = EIGHT_BITS

    def check(self) -> None:
        for name, x in self.call.operands.items():
            self.need(name, x, *self.offered(*self.types))
            self.check_scale(name)

    def check_scale(self, name: str) -> None:
        self.expect(self.scale(name) < 1, f"the scale of {name}", self.scale(name), "less than 1")

    def setup(self) -> None:
        self.multipliers = {name: Multiplier(self.scale(name)) for name in "xy"}

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.multipliers[name](xp, super().read(xp, name, data) << 8)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return self.call.apply(self.op.kernel, xp, operands)


class CompareAnyScales(Compare):
    """A scale above 1 makes LiteRT shift right by a negative count, which on x86-64 leaves only the sign."""

    def check_scale(self, name: str) -> None:
        """Any will do."""

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        x = super().read(xp, name, data)
        return (x >> 31) | 1 if self.scale(name) > 1 else x


class CompareAligned(_Aligned):
    """16 bits on one scale, as for adding them."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.inputs[0].encoding.storage == "int16"

    def check(self) -> None:
        for name, x in self.call.operands.items():
            self.need(name, x, "int16")

    def setup(self) -> None:
        self.align(14)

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
