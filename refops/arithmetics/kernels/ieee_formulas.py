"""Float layers where float16 overflows to infinity, and two whose formulas have another order."""

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.formula import Formula
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call


class Overflowing(Formula):
    """The operator's own formula, where a float16 result does not saturate."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.to.dtype == "float16"

    def write(self, xp: Maths, slot: int, y: Array) -> Array:
        if self.call.outputs[slot].encoding.dtype == "float16" and self.domain.is_float:
            return xp.cast(y, "float16")
        return super().write(xp, slot, y)


class GatedHardSwish(Overflowing):
    """x·HardSigmoid(x)."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.op.variant == "hard_swish"

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        x = operands["x"]
        return (xp.mul(x, xp.clip(xp.plus(xp.mul(x, 1 / 6), 0.5), 0.0, 1.0)),)


class PreciseLogSoftmax(Overflowing):
    """The largest term is 1, and stays out of the sum, so that a log-probability near 0 keeps its digits."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return True

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        u, exponentials, _ = self.op.terms(xp, operands["x"])
        peaks = xp.total(xp.cast(u == 0, "float32"), [self.op.axis], keepdims=True)
        others = xp.total(xp.where(u == 0, 0.0, exponentials), [self.op.axis], keepdims=True)
        return (u - xp.log1p(others + xp.plus(peaks, -1.0)),)
