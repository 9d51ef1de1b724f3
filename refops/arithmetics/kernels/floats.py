"""Float layers that treat infinities and NaN as TFLite's reference kernels do."""

import math
from typing import Any, ClassVar

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.spatial import blend_four
from refops.arithmetics.kernels.unscaled import Unscaled
from refops.arrays.adapter import Array, Arrays, index
from refops.ops.core.layout import channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import FLOAT32

_LARGEST = FLOAT32.format.high


class OnFloats(Unscaled):
    variants: ClassVar[tuple[str | None, ...]] = ()
    """The functions of its operator that it computes, if not all."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_own = not cls.variants or call.op.variant in cls.variants
        return is_own and all(encoding.is_float for encoding in call.data.values()) and not call.is_quantized


class Clamped(OnFloats):
    """ActivationFunctionWithMinMax. With no activation it still clamps, to the finite floats. NaN passes."""

    fuses = True
    variants: ClassVar[tuple[str | None, ...]] = (None, "add", "sub", "mul", "div", "average", "l2")

    def setup(self) -> None:
        super().setup()
        activation: Any = self.call.activation
        low, high = activation.bounds if activation else (-math.inf, math.inf)
        self.bounds = max(low, -_LARGEST), min(high, _LARGEST)

    def write(self, xp: Maths, slot: int, y: Array) -> Array:
        return super().write(xp, slot, xp.clip(y, *self.bounds))


class MaximumOrMinimum(OnFloats):
    """x if it wins the comparison, else y; so only a NaN in y comes through."""

    variants = ("maximum", "minimum")

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        x, y = operands["x"], operands["y"]
        return (xp.where(x > y if self.op.operation == "maximum" else x < y, x, y),)


class Gelu(OnFloats):
    """At minus infinity it multiplies that by zero."""

    variants = ("gelu",)

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        return (xp.where(operands["x"] == -math.inf, math.nan, super().compute(xp, operands)[0]),)


class Extreme(OnFloats):
    """A maximum starts at the lowest finite float, a minimum at the highest, and NaN never replaces either."""

    variants: ClassVar[tuple[str | None, ...]] = ("max", "min")

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        x, largest = super().read(xp, name, data), self.domain.format.high
        if self.op.variant == "max":
            return xp.where(x > -largest, x, -largest)
        return xp.where(x < largest, x, largest)


class MaxPool(Extreme, Clamped):
    variants = ("max",)


class ArgExtreme(OnFloats):
    """The first index of the largest or smallest value that is not NaN; or 0."""

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        return (xp.argmax(xp.cast(self.winners(xp, operands["x"]), "int8"), axis=self.op.axis),)

    def winners(self, xp: Maths, x: Array) -> Array:
        x = x if self.op.function == "max" else -x
        return x == xp.max(xp.where(xp.isnan(x), -math.inf, x), axis=self.op.axis, keepdims=True)


class ArgExtremeFromFirst(ArgExtreme):
    """It starts from the first value, and nothing compares above a NaN there."""

    def winners(self, xp: Maths, x: Array) -> Array:
        return super().winners(xp, x) | xp.isnan(index(x, self.op.axis, slice(0, 1)))


class Bilinear(OnFloats):
    """At a whole position it reads one pixel twice, so an infinity next to that does not reach it."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and not call.op.rule.moves

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        return (channels_last(blend_four)(self.op, xp, operands["x"]),)
