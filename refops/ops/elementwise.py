"""Arithmetic, comparison and logic on each element."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from refops.arrays.adapter import Array, Shape
from refops.ops.activation import erf
from refops.ops.core import rules
from refops.ops.core.fields import broadcast
from refops.ops.core.maths import Maths
from refops.ops.core.pointwise import Pointwise
from refops.ops.core.rules import Rule
from refops.storage import FLOAT32, INT32, Encoding, TensorInfo

__all__ = ["Comparison", "ElementwiseBinary", "ElementwiseUnary", "LogicalBinary"]


def _int32_as_codes(data: rules.Operands, to: Encoding) -> tuple[rules.Operands, Encoding]:
    if all(encoding.dtype == "int32" for encoding in (*data.values(), to)):
        return dict.fromkeys(data, INT32), INT32
    return data, to


def _shared_unless_quantized(data: rules.Operands) -> Encoding:
    shared = rules.holding(data.values())
    return FLOAT32 if shared.is_quantized else shared


_ARITHMETIC = dataclasses.replace(rules.EXACT, default=_shared_unless_quantized, view=_int32_as_codes)
_EXTREME = dataclasses.replace(rules.SELECTS, view=_int32_as_codes)
_BITWISE = dataclasses.replace(rules.EXACT, takes=rules.INTEGERS, gives=rules.INTEGERS)


class _Binary(Pointwise):
    def infer_shape(self, x: TensorInfo, y: TensorInfo) -> Shape:
        return broadcast(x=x.shape, y=y.shape)


class ElementwiseBinary(_Binary):
    """x and y combined, with NumPy's broadcasting. sq_diff is (x − y)².

    Integers are computed as integers, whatever their scale, and wrap on overflow: div truncates toward
    zero, as a negative power does, and x/0 is 0. mod is what div leaves, with the sign of x, and floor_mod what
    floor_div leaves. atan2 is the angle of the point (y, x). The bitwise ones take plain integers, and a shift's count
    is clamped to the bits that there are.

    `shift_int16` is TFLite's pot_scale_int16, and matters in "litert" arithmetic alone: a 16-bit add or sub
    whose scales are all powers of two then shifts one operand instead of rescaling both.
    """

    armnn = "ElementwiseBinary, Elementwise"
    operation: Literal[
        "add", "sub", "mul", "div", "maximum", "minimum", "sq_diff", "power", "floor_div", "mod", "floor_mod", "atan2",
        "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
    ]  # fmt: skip
    shift_int16: bool = False

    @property
    def rule(self) -> Rule:
        if self.operation == "atan2":
            return rules.REAL
        if self.operation not in _ON_FLOATS:
            return _BITWISE
        return _EXTREME if self.operation in ("maximum", "minimum") else _ARITHMETIC

    def kernel(self, xp: Maths, x: Array, y: Array) -> Array:
        return (_ON_FLOATS if xp.is_float(x) else _ON_INTEGERS)[self.operation](xp, x, y)


def _floor_of_quotient(xp: Maths, x: Array, y: Array) -> Array:
    """The floor of the true x/y. A float32 quotient may have rounded up to an integer; the remainder tells."""
    quotient = xp.div(x, y)
    whole, rest = xp.floor(quotient), xp.remainder(abs(x), abs(y))
    rounded_up = xp.where((x < 0) == (y < 0), rest + rest > abs(y), (rest > 0) & (rest + rest < abs(y)))
    return xp.where((whole == quotient) & rounded_up & (abs(whole) <= 2.0**24) & xp.isfinite(y), whole - 1, whole)


def _integer_quotient(xp: Maths, x: Array, y: Array, *, truncate: bool) -> Array:
    traps = (y <= 0) & ((y == 0) | (y + 1 == 0))  # 0 does, and -1 under the lowest value; y may be unsigned
    divisor = xp.where(traps, 1, y)
    quotient = x // divisor
    if truncate:
        quotient = xp.where((quotient < 0) & (x % divisor != 0), quotient + 1, quotient)
    return xp.where(divisor == y, quotient, x * y)


def _integer_power(xp: Maths, x: Array, y: Array) -> Array:
    """By squaring. A negative power truncates to 0, unless x is 1 or -1."""
    power, square = xp.ones_like(x * y), x
    for bit in range(xp.iinfo(y.dtype).bits - 1):
        power = xp.where((y >> bit) & 1 == 1, power * square, power)
        square = square * square
    return xp.where((y >= 0) | (abs(x) == 1), power, 0)


def _remainder(xp: Maths, x: Array, y: Array) -> Array:
    """With the sign of x: C's fmod and %."""
    if xp.is_float(x):
        return xp.copysign(xp.remainder(abs(x), abs(y)), x)
    return x - _integer_quotient(xp, x, y, truncate=True) * y


def _floor_remainder(xp: Maths, x: Array, y: Array) -> Array:
    rest = _remainder(xp, x, y)
    return xp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _shift_count(xp: Maths, y: Array) -> Array:
    return xp.clip(y, 0, xp.iinfo(y.dtype).bits - 1)


_ON_FLOATS: dict[str, Callable[[Maths, Array, Array], Array]] = {
    "add": lambda xp, x, y: x + y,
    "sub": lambda xp, x, y: x - y,
    "mul": lambda xp, x, y: xp.mul(x, y),
    "div": lambda xp, x, y: xp.div(x, y),
    "maximum": lambda xp, x, y: xp.larger(x, y),
    "minimum": lambda xp, x, y: xp.smaller(x, y),
    "sq_diff": lambda xp, x, y: xp.mul(x - y, x - y),
    "power": lambda xp, x, y: xp.pow(x, y),
    "floor_div": _floor_of_quotient,
    "mod": _remainder,
    "floor_mod": _floor_remainder,
    "atan2": lambda xp, x, y: xp.atan2(x, y),
}
_ON_INTEGERS = _ON_FLOATS | {
    "div": lambda xp, x, y: _integer_quotient(xp, x, y, truncate=True),
    "power": _integer_power,
    "floor_div": lambda xp, x, y: _integer_quotient(xp, x, y, truncate=False),
    "bitwise_and": lambda xp, x, y: x & y,
    "bitwise_or": lambda xp, x, y: x | y,
    "bitwise_xor": lambda xp, x, y: x ^ y,
    "left_shift": lambda xp, x, y: x << _shift_count(xp, y),
    "right_shift": lambda xp, x, y: x >> _shift_count(xp, y),
}


class ElementwiseUnary(Pointwise):
    """One function of each element. rsqrt is 1/√x. Outside a function's domain the result is NaN or infinite.

    round takes halves to the even neighbour, and the sign of NaN is 0.
    """

    armnn = "ElementwiseUnary, LogicalUnary, Floor"
    operation: Literal[
        "abs", "exp", "sqrt", "rsqrt", "neg", "log", "sin", "cos", "erf",
        "ceil", "floor", "round", "sign", "logical_not",
    ]  # fmt: skip

    @property
    def rule(self) -> Rule:
        if self.operation == "logical_not":
            return rules.LOGICAL
        return rules.EXACT if self.operation in ("abs", "neg", "ceil", "floor", "round", "sign") else rules.REAL

    @property
    def tabulated(self) -> bool:
        return self.operation in ("exp", "log", "sin", "cos", "erf")

    def infer_shape(self, x: TensorInfo) -> Shape:
        return x.shape

    def kernel(self, xp: Maths, x: Array) -> Array:
        match self.operation:
            case "neg":
                return -x
            case "erf":
                return erf(xp, x)
            case "sign":
                return xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype)
            case "rsqrt":
                return xp.div(1.0, xp.sqrt(x))
        return getattr(xp, self.operation)(x)


class Comparison(_Binary):
    """Compares real values, so the two encodings may differ. The result is bool."""

    operation: Literal["equal", "not_equal", "greater", "greater_or_equal", "less", "less_or_equal"]

    @property
    def rule(self) -> Rule:
        return rules.COMPARES

    def kernel(self, xp: Maths, x: Array, y: Array) -> Array:
        return getattr(xp, self.operation.replace("_or", ""))(x, y)


class LogicalBinary(_Binary):
    """x and y, or x or y, on bool tensors that broadcast."""

    operation: Literal["and", "or"]

    @property
    def rule(self) -> Rule:
        return rules.LOGICAL

    def kernel(self, xp: Maths, x: Array, y: Array) -> Array:
        return xp.logical_and(x, y) if self.operation == "and" else xp.logical_or(x, y)
