"""Float layers that treat infinities and NaN as XNNPACK does. With no activation nothing is clamped."""

import math
from typing import Any, ClassVar

import numpy as np

from refops import ops
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels import floats
from refops.arithmetics.kernels.in_float32 import MOST_AXES, strides_fit_window
from refops.arithmetics.kernels.one_shift import clamped_places
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.layout import channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.ops.pooling import pixels


class Formula(floats.OnFloats):
    """The operator's own, so NaN passes through a maximum."""

    variants: ClassVar[tuple[str | None, ...]] = (None, "add", "sub", "mul", "div", "max", "min")

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        if not super().fits(call, arithmetic) or call.outputs[0].ndim > MOST_AXES:
            return False
        if isinstance(call.op, ops.Pooling2d):
            return strides_fit_window(call.op)
        if isinstance(call.op, ops.ElementwiseBinary | ops.FullyConnected):
            return True
        return not (call.irregular or call.computed - {"x"})


class AveragePool(Formula):
    """Its clamp turns NaN into the lower bound."""

    variants = ("average",)

    def write(self, xp: Maths, slot: int, y: Array) -> Array:
        return super().write(xp, slot, xp.where(xp.isnan(y), -math.inf, y))


class MaximumOrMinimum(floats.MaximumOrMinimum):
    """An operand that is one value along the innermost loop goes second. One constant is a clamp, which NaN passes."""

    def setup(self) -> None:
        super().setup()
        call = self.call
        self.is_clamp = any(x.size == 1 and name not in call.computed for name, x in call.operands.items())
        sizes = zip(*(x.shape[::-1] + (1,) * MOST_AXES for x in call.inputs), strict=False)
        self.swaps = next((x == 1 for x, y in sizes if x * y != 1), False)

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        x, y = operands["x"], operands["y"]
        if self.is_clamp:
            return (getattr(xp, self.op.operation)(x, y),)
        return super().compute(xp, {"x": y, "y": x} if self.swaps else operands)


class Rsqrt(floats.OnFloats):
    """An estimate and one of Newton's steps, which makes NaN of zero and the subnormals."""

    variants = ("rsqrt",)

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        (y,) = super().compute(xp, operands)
        return (xp.where(operands["x"] < float(np.finfo(np.float32).tiny), math.nan, y),)


class Bilinear(Formula):
    """Each blend is the first pixel plus a share of the difference, so an infinity makes NaN."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and not call.op.rule.moves

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        return (_blend_differences(self.op, xp, operands["x"]),)


@channels_last
def _blend_differences(op: Any, xp: Maths, x: Array) -> Array:
    for axis in (2, 1):
        low, share = clamped_places(op, x, axis)
        first, second = pixels(xp, x, low, axis), pixels(xp, x, low + 1, axis)
        x = first + xp.mul(second - first, xp.constant(share))
    return x
