"""What an integer runtime leaves to the operator's own formula, at times under other encodings than those declared."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.kernels.integer import has_float_activations, no_kernel, refuse_unless_clamp
from refops.arrays.adapter import Array
from refops.errors import expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import Encoding, TensorInfo


class Unscaled(Formula):
    """Floats, plain integers, and codes that only move. A quantized layer is refused, never computed in float."""

    def check(self) -> None:
        call = self.call
        refuse_unless_clamp(call, self.arithmetic)
        if not call.is_quantized or (self.op.rule.moves and len(call.encodings) == 1):
            return
        if has_float_activations(call):
            raise no_kernel(f"{self.op.label} with quantized weights under float activations", self.arithmetic)
        raise no_kernel(f"a quantized {self.op.label}", self.arithmetic)


def recoded(call: Call, change: Callable[[Encoding], Encoding]) -> Call:
    """The call on the same stored values, with each of its data's encodings changed."""

    def changed(x: TensorInfo) -> TensorInfo:
        return TensorInfo(x.shape, change(x.encoding))

    inputs = tuple(changed(x) if name in call.data else x for name, x in call.operands.items())
    return dataclasses.replace(call, inputs=inputs, outputs=tuple(map(changed, call.outputs)))


def _bare(encoding: Encoding) -> Encoding:
    has_codes = encoding.format.kind in ("quantized", "integer") and encoding.format.fills_container
    return Encoding(encoding.storage) if has_codes else encoding


class BareCodes(Unscaled):
    """Takes the codes for plain integers, whatever their scales and offsets."""

    variants: ClassVar[tuple[str, ...]] = ("neg", "floor_div", "floor_mod")
    types: ClassVar[tuple[str, ...]] = ("int8", "int16")

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.op.variant in cls.variants and all(encoding.storage in cls.types for encoding in call.data.values())

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(recoded(call, _bare), arithmetic)


class Cast(Formula):
    """A cast of the stored values, as C's: integers wrap, and float16 overflows to infinity. Floats saturate."""

    nan: ClassVar[float] = 0.0
    """What NaN counts as, on its way to an integer."""

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(recoded(call, _bare), arithmetic)

    def write(self, xp: Maths, slot: int, y: Array) -> Array:
        if self.call.to.dtype == "float16":
            return xp.cast(y, "float16")
        if self.call.to.is_integer and xp.is_float(y):
            y = xp.where(xp.isnan(y), self.nan, y)
        return super().write(xp, slot, y)


class CastOfNanToHighest(Cast):
    nan = math.inf


def first_scale(encoding: Encoding) -> Encoding:
    if encoding.axis is None:
        return encoding
    offset: Any = encoding.offset
    return Encoding(encoding.dtype, encoding.scale.flat[0], offset if isinstance(offset, int) else offset.flat[0])


class DequantizeByFirstScale(Formula):
    """Of several scales and offsets, it reads only the first."""

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(recoded(call, first_scale), arithmetic)


def _signed(encoding: Encoding) -> Encoding:
    if encoding.storage != "uint8":
        return encoding
    return Encoding("qsymm_s8", encoding.scale, axis=encoding.axis, block=encoding.block)


class EmbeddingLookup(Formula):
    """Rows of a quantized table as floats. As in all dynamic range, a uint8 table holds signed codes."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.data["x"].format.kind == "quantized" and call.to.is_float

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(recoded(call, _signed), arithmetic)

    def check(self) -> None:
        table = self.call.data["x"]
        expected = f"8 bits or fewer and no offset, for dynamic range in {self.arithmetic.name!r}"
        expect(table.storage == "int8" and not table.has_offset, "x", table, expected)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return super().read(xp, name, xp.cast(data, "int8") if name == "x" else data)


class EmbeddingLookupByFirstScale(EmbeddingLookup):
    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(recoded(call, first_scale), arithmetic)
