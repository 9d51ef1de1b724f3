"""Integer absolute values and roots."""

from typing import ClassVar

import numpy as np

from refops.arithmetics import faults
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Fixed, Multiplier, scale_by
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import IntegerKernel
from refops.arithmetics.kernels.lookup import Lookup
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call


class Abs(IntegerKernel):
    variants, types, tabulated = ("abs",), ("int8", "int16"), True

    def setup(self) -> None:
        self.to_output = Multiplier(self.ratio(self.x.scale))

    def compute(self, xp: Maths, x: Array) -> Array:
        return self.to_output(xp, abs(x))


class _Root(IntegerKernel):
    """It refuses a negative value, as the runtimes do."""

    types: ClassVar[tuple[str, ...]] = ("int8", "int16")
    tabulated = True

    def setup(self) -> None:
        super().setup()
        if self.x.code_range[0] < self.x.offset:
            self.faults = (self._negative,)

    def _negative(self, code: int) -> str:
        return f"x holds the code {code}, expected none below {self.x.offset}, as a negative value has no root"

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        x = operands["x"]
        results = super().run(xp, {"x": xp.where(x < 0, 0, x)})
        return (*results, faults.report(xp, x < 0, x + self.x.offset)) if self.faults else results


class Sqrt(_Root):
    """In float32. The result is truncated, not rounded."""

    variants = ("sqrt",)

    def compute(self, xp: Maths, x: Array) -> Array:
        steps = xp.div(xp.sqrt(xp.mul(xp.cast(x, "float32"), self.x.scale)), self.to.scale)
        return xp.cast(xp.clip(steps, 0.0, 2.0**24), "int32")


class Rsqrt(_Root):
    """GetInvSqrtQuantizedMultiplierExp of the steps, with 20 fractional bits. Zero gives the highest code."""

    variants = ("rsqrt",)

    def setup(self) -> None:
        super().setup()
        root = np.sqrt(self.precision(self.x.scale))
        self.to_output = Multiplier(2**-20 / float(root * self.precision(self.to.scale)))

    def compute(self, xp: Maths, x: Array) -> Array:
        multiplier, shift = Fixed(xp).inverse_root(x)
        y = self.to_output(xp, scale_by(xp, xp.ones_like(x), multiplier, shift + 20))
        return xp.where(x == 0, self.to.code_range[1] - self.to.offset, y)


class InterpolatedRsqrt(_Root, Lookup):
    variants, types = ("rsqrt",), ("int16",)

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and call.inputs[0].encoding.storage == "int16"

    def function(self, x: Array) -> Array:
        return np.where(x > 0, 1 / np.sqrt(x), 32767 * np.float32(self.to.scale))
