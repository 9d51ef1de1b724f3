"""Encodings: a data type with its scale and offset."""

import functools
import numbers
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array, Shape
from refops.errors import RefopsError, expect, refusal
from refops.storage.rounding import Rounding, check_rounding

if TYPE_CHECKING:
    from refops.storage.tensor import Tensor

_QUANTIZED = {"qasymm_u8": "uint8", "qasymm_s8": "int8", "qsymm_s8": "int8", "qsymm_s16": "int16"}
_PLAIN = ("float32", "float16", "bfloat16", "int32", "int64", "bool")
_LARGEST_OFFSET = 2**22  # keeps codes less the offset, and twice that, exact in float32


@dataclass(frozen=True, init=False, repr=False)
class Encoding:
    """How real values are stored. A quantized code q stands for (q - offset)·scale.

    `scale` is rounded to float32. With `axis` it is a sequence, one for each index of that axis.
    The four `q...` types need a scale; `int32` and `int64` take one when they hold a bias.

    >>> u8 = Encoding("qasymm_u8", scale=0.5, offset=128)
    >>> u8.encode(np.array([-0.25, 1.25, 100.0])).data
    array([127, 131, 255], dtype=uint8)
    """

    dtype: str
    scale: Any  # None, a float or a tuple of them
    offset: int
    axis: int | None
    storage: str = field(compare=False)
    """The name of the array type that holds the values."""
    _hash: int = field(compare=False)

    def __init__(self, dtype: str, scale: Any = None, offset: int = 0, axis: int | None = None) -> None:
        names = (*_PLAIN, *_QUANTIZED)
        expect(isinstance(dtype, str) and dtype in names, "dtype", repr(dtype), f"one of {', '.join(names)}")
        expect(is_integer(offset) and abs(int(offset)) <= _LARGEST_OFFSET, "offset", offset, "an integer within ±2^22")
        expect(axis is None or is_integer(axis), "axis", repr(axis), "an integer or None")
        if dtype in ("int32", "int64") and isinstance(scale, numbers.Real) and scale == 0:
            scale = None  # Arm NN's way to say unscaled
        if dtype in _QUANTIZED or (dtype in ("int32", "int64") and scale is not None):
            scale = _float32_scale(scale, per_axis=axis is not None)
        else:
            expect(scale is None, "scale", scale, f"none for {dtype}")
            expect(axis is None, "axis", axis, "none without scales")
        if not dtype.startswith("qasymm" if axis is not None else "q"):
            expect(offset == 0, "offset", offset, f"0 for {'per-axis ' * (axis is not None)}{dtype}")
        values = (dtype, scale, int(offset), None if axis is None else int(axis))
        vars(self).update(zip(("dtype", "scale", "offset", "axis"), values, strict=True))
        vars(self).update(storage=_QUANTIZED.get(dtype, dtype), _hash=hash(values))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (self.dtype, self.scale, self.offset, self.axis)

    def __repr__(self) -> str:
        parts = [repr(self.dtype)]
        if self.axis is not None:
            shown = [str(np.float32(s)) for s in self.scale[:6]] + [f"... {len(self.scale)} in all"] * (
                len(self.scale) > 6
            )
            parts.append(f"scale=[{', '.join(shown)}], axis={self.axis}")
        elif self.is_quantized:
            parts.append(f"scale={np.float32(self.scale)!s}")
        return f"Encoding({', '.join(parts + [f'offset={self.offset}'] * bool(self.offset))})"

    def __str__(self) -> str:
        if not self.is_quantized:
            return self.dtype
        scale = f"{self.scale:.4g}" if self.axis is None else f"{len(self.scale)} scales on axis {self.axis}"
        return f"{self.dtype}({scale}{f', {self.offset}' * bool(self.offset)})"

    @property
    def is_quantized(self) -> bool:
        return self.scale is not None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_integer(self) -> bool:
        """Whether the values are plain, unscaled integers."""
        return self.scale is None and self.dtype.startswith("int")

    @property
    def code_range(self) -> tuple[int, int]:
        """The lowest and the highest stored integer."""
        return _code_range(self.storage)

    def check_shape(self, shape: Shape) -> None:
        if self.axis is not None:
            expect(-len(shape) <= self.axis < len(shape), "the encoding's axis", self.axis, f"an axis of {shape}")
            expected = f"{shape[self.axis]}, for axis {self.axis} of {shape}"
            expect(len(self.scale) == shape[self.axis], "the number of scales", len(self.scale), expected)

    def encode(self, values: "Tensor", rounding: Rounding | None = None) -> "Tensor":
        """Store real values: a QTensor if this encoding is quantized, else a plain array.

        Values out of range saturate, and NaN becomes the offset. Without `rounding`, codes take halves away from
        zero, plain integers go toward zero, and floats round to even.
        """
        from refops.storage.tensor import convert

        if rounding is not None:
            check_rounding(rounding)
            rounds = self.is_quantized or self.is_integer or (self.is_float and rounding == "half_even")
            expect(rounds, "rounding", repr(rounding), f"none for {self.dtype}")
        return convert(values, self, rounding)

    def fake_quantize(self, values: Array) -> Array:
        """`values` encoded and decoded again. The gradient is 1, or 0 where they saturate."""
        from refops.storage.tensor import fake_quantize

        return fake_quantize(values, self)

    @classmethod
    def from_range(cls, dtype: str, low: Any, high: Any, axis: int | None = None) -> Self:
        """The finest encoding that covers `low` to `high`, and holds zero exactly.

        With `axis`, `low` and `high` are sequences, and the encoding is symmetric.

        >>> Encoding.from_range("qasymm_u8", -1.0, 4.1)
        Encoding('qasymm_u8', scale=0.02, offset=50)
        """
        kinds = _QUANTIZED if axis is None else ("qsymm_s8", "qsymm_s16")
        expect(dtype in kinds, "dtype", repr(dtype), f"one of {', '.join(kinds)}")
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        ordered = low.shape == high.shape and np.all(np.isfinite(low) & np.isfinite(high) & (low <= high))
        expect(ordered, "the range", f"{low} to {high}", "finite, with low <= high")
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        first, last = _code_range(_QUANTIZED[dtype])
        symmetric = dtype.startswith("qsymm")
        scale = np.maximum(-low, high) / last if symmetric else (high - low) / (last - first)
        scale = np.where(scale > 0, np.maximum(scale, np.finfo(np.float32).tiny), 1)
        return cls(dtype, scale, 0 if symmetric else first + round(float(np.sum(-low / scale))), axis)

    @classmethod
    def from_data(cls, dtype: str, values: Array, axis: int | None = None) -> Self:
        """`from_range` over the finite elements of sample data."""
        values = np.asarray(backends.to_host(values), np.float64)
        finite = np.isfinite(values)
        if not finite.any():
            raise RefopsError("the sample data has no finite values")
        others = None
        if axis is not None:
            expect(-values.ndim <= axis < values.ndim, "axis", axis, f"an axis of {values.shape}")
            others = tuple(i for i in range(values.ndim) if i != axis % values.ndim)
        low, high = values.min(others, where=finite, initial=0), values.max(others, where=finite, initial=0)
        return cls.from_range(dtype, low, high, axis)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def as_encoding(value: object, name: str) -> Encoding:
    """An encoding, or the name of an unquantized type."""
    if isinstance(value, Encoding):
        return value
    if isinstance(value, str):
        return Encoding(value)
    raise refusal(name, repr(value), "an Encoding")


@functools.cache
def _code_range(storage: str) -> tuple[int, int]:
    bits = int(storage.removeprefix("u").removeprefix("int"))
    return (0, 2**bits - 1) if storage.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _float32_scale(scale: Any, *, per_axis: bool) -> Any:
    expected = "a sequence of numbers, as there is an axis" if per_axis else "one number, as there is no axis"
    try:
        values = np.asarray(scale)
    except (TypeError, ValueError):
        raise refusal("scale", repr(scale), expected) from None
    if values.dtype.kind not in "fiu" or values.ndim != per_axis:
        raise refusal("scale", repr(scale), expected)
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    usable = np.isfinite(rounded) & (rounded >= np.finfo(np.float32).tiny)
    if not usable.all():
        raise refusal("scale", values[~usable][0], "a positive and finite float32, not subnormal")
    return tuple(rounded.tolist()) if per_axis else float(rounded)


PLAIN = {name: Encoding(name) for name in _PLAIN}
FLOAT32, INT32, INT64, BOOL = PLAIN["float32"], PLAIN["int32"], PLAIN["int64"], PLAIN["bool"]
