"""What an encoding is: a format, with scales and offsets that have been checked."""

import numbers
import reprlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array, Shape
from refops.errors import expect, refusal
from refops.storage import calibration
from refops.storage.formats import FORMATS, Format, format_named
from refops.storage.tiling import Tiling

LARGEST_OFFSET = 2**22  # keeps codes less the offset, and twice that, exact in float32
_BIASES = (FORMATS["int32"], FORMATS["int64"])
_SHOWN = 6


@dataclass(frozen=True, init=False, repr=False, eq=False)
class BaseEncoding:
    """All that the codec needs of an `Encoding`, which adds the methods that take and give tensors."""

    dtype: str
    scale: Any
    """None, a float, or a read-only array. That is float64 as a float is, so products of scales round alike."""
    offset: Any
    """An integer, or a read-only array like the scales if they are not all the same."""
    axis: int | None
    block: int | None
    format: Format
    tiling: Tiling
    storage: str
    """The name of the array type that holds the values."""
    is_quantized: bool
    """Whether it has a scale. A small float always has: 1, if it was given none."""
    is_float: bool
    """Whether the values are plain float32, float16 or bfloat16."""
    is_integer: bool
    """Whether the values are plain, unscaled integers."""
    is_bare: bool
    """Whether its tensors are arrays with no QTensor. Not 8- and 16-bit integers, which could be taken for codes."""
    _key: Any
    _hash: int

    def __init__(
        self, dtype: str, scale: Any = None, offset: Any = 0, axis: int | None = None, block: int | None = None
    ) -> None:
        format, tiling = format_named(dtype), as_tiling(axis, block)
        if format in _BIASES and isinstance(scale, numbers.Real) and scale == 0:
            scale = None  # Arm NN's way to say unscaled
        if format.kind == "small float" and scale is None and axis is None:
            scale = 1
        if format.kind in ("quantized", "small float") or (format in _BIASES and scale is not None):
            scale = _checked_scale(scale, tiling)
        else:
            expect(scale is None, "scale", reprlib.repr(scale), f"none for {dtype}")
            expect(axis is None, "axis", axis, "none without scales")
        offset = _checked_offset(offset, format, tiling, getattr(scale, "shape", ()))
        self._fill(format, scale, offset, tiling, (dtype, _comparable(scale), _comparable(offset), tiling))

    @classmethod
    def unchecked(cls, format: Format, scale: Any, offset: Any, tiling: Tiling) -> Self:
        """An encoding for the codec alone, equal to no other. Its numbers may be of any library, and traced."""
        encoding = object.__new__(cls)
        encoding._fill(format, scale, offset, tiling, object())
        return encoding

    def _fill(self, format: Format, scale: Any, offset: Any, tiling: Tiling, key: object) -> None:
        is_integer = scale is None and format.kind == "integer"
        vars(self).update(
            dtype=format.name,
            scale=scale,
            offset=offset,
            axis=tiling.axis,
            block=tiling.block,
            format=format,
            tiling=tiling,
            storage=format.container,
            is_quantized=scale is not None,
            is_float=format.kind == "float",
            is_integer=is_integer,
            is_bare=scale is None and not (is_integer and format.bits <= 16),
            _key=key,
            _hash=hash(key),
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, BaseEncoding) and self._hash == other._hash and self._key == other._key
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        scale = self.scale if self.axis is None else self.scale.astype(np.float32)
        return type(self), (self.dtype, scale, self.offset, self.axis, self.block)

    def __repr__(self) -> str:
        parts = [repr(self.dtype)]
        if self.is_quantized:
            parts.append(f"scale={_listed(self.scale, np.float32)}")
        parts += [f"{name}={value}" for name, value in self.tiling._asdict().items() if value is not None]
        if self.has_offset:
            parts.append(f"offset={_listed(self.offset, int)}")
        return f"Encoding({', '.join(parts)})"

    def __str__(self) -> str:
        if not self.is_quantized:
            return self.dtype
        if self.axis is None:
            text = f"{self.scale:.4g}"
        else:
            counted = "scales" if isinstance(self.offset, int) else "scales and offsets"
            blocks = f" for blocks of {self.block}" if self.block else ""
            text = f"{self.scale.size} {counted}{blocks} on axis {self.axis}"
        if isinstance(self.offset, int) and self.offset:
            text += f", {self.offset}"
        return f"{self.dtype}({text})"

    @property
    def has_offset(self) -> bool:
        return not isinstance(self.offset, int) or self.offset != 0

    @property
    def code_range(self) -> tuple[int, int]:
        """The lowest and the highest stored integer."""
        return self.format.code_range

    def check_shape(self, shape: Shape) -> None:
        if self.axis is not None:
            self.tiling.check(self.scale.shape, shape)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def as_tiling(axis: Any, block: Any) -> Tiling:
    expect(axis is None or is_integer(axis), "axis", repr(axis), "an integer or None")
    if block is None:
        return Tiling(None if axis is None else int(axis))
    expect(is_integer(block) and block > 0, "block", repr(block), "a positive integer or None")
    expect(axis is not None, "axis", axis, "the one that the blocks lie along")
    return Tiling(int(axis), int(block))


def check_scale_rank(shape: Shape, tiling: Tiling) -> None:
    if tiling.axis is None:
        fits, expected = not shape, "one number, as there is no axis"
    elif tiling.block is None:
        fits, expected = len(shape) == 1, "a sequence of numbers, as there is an axis and no block"
    else:
        fits, expected = -len(shape) <= tiling.axis < len(shape), f"the tensor's rank, with an axis {tiling.axis}"
    expect(fits, "scale", f"of shape {shape}" if shape else "one number", expected)


def _checked_scale(scale: Any, tiling: Tiling) -> Any:
    if type(scale) in (int, float) and tiling.axis is None and calibration.SMALLEST_SCALE <= scale < 2.0**127:
        return float(np.float32(scale))  # the usual case, without arrays
    values = _as_numbers("scale", scale, "float32", "a number, or an array of them")
    check_scale_rank(values.shape, tiling)
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    usable = np.isfinite(rounded) & (rounded >= calibration.SMALLEST_SCALE)
    if not usable.all():
        raise refusal("scale", values[~usable][0], "a positive and finite float32, not subnormal")
    return _read_only(rounded, np.float64) if values.ndim else float(rounded)


def takes_offset(format: Format, tiling: Tiling) -> bool:
    return format.asymmetric or (format.kind == "quantized" and tiling.axis is None)


def _checked_offset(offset: Any, format: Format, tiling: Tiling, tiles: Shape) -> Any:
    if type(offset) is int and abs(offset) <= (LARGEST_OFFSET if takes_offset(format, tiling) else 0):
        return offset
    expected = "an integer within ±2^22"
    values = _as_numbers("offset", offset, "int64", expected)
    expect(values.shape in ((), tiles), "the shape of the offsets", values.shape, f"one number, or the scales' {tiles}")
    beyond = (values < -LARGEST_OFFSET) | (values > LARGEST_OFFSET)
    if beyond.any():
        raise refusal("offset", values[beyond][0], expected)
    if values.any() and not takes_offset(format, tiling):
        described = format.name if tiling.axis is None else f"per-axis {format.name}"
        raise refusal("offset", values[values != 0][0], f"0 for {described}")
    first = int(values.flat[0]) if values.size else 0
    return first if np.all(values == first) else _read_only(values, np.int32)


def _as_numbers(name: str, given: Any, like: str, expected: str) -> Array:
    """A NumPy array of numbers of the kind of the type `like`, or integers."""
    if hasattr(given, "shape") and not backends.owner(given).is_known(given):
        raise refusal(name, "traced", "known numbers; refops.fake_quantize takes traced ones")
    try:
        values = backends.to_host(given) if hasattr(given, "shape") else np.asarray(given)
    except (TypeError, ValueError):
        raise refusal(name, reprlib.repr(given), expected) from None
    if values.dtype == bool or (values.size and not np.can_cast(values.dtype, like, "same_kind")):
        raise refusal(name, reprlib.repr(given), expected)
    return values if values.dtype.kind in "fiu" else values.astype(like)  # as for the types of ml_dtypes


def _read_only(values: Array, dtype: Any) -> Array:
    return np.frombuffer(values.astype(dtype).tobytes(), dtype).reshape(values.shape)


def _comparable(value: Any) -> Any:
    """An array's shape with the bytes that `_read_only` made it from, which hash and compare in one call."""
    return (value.shape, value.base.base) if hasattr(value, "shape") else value


def _listed(value: Any, kind: Any) -> str:
    if not isinstance(value, np.ndarray):
        return str(kind(value))
    shown = [str(kind(item)) for item in value.flat[:_SHOWN]]
    if value.size > _SHOWN or value.ndim > 1:
        shown.append(f"... {'x'.join(map(str, value.shape))} in all")
    return f"[{', '.join(shown)}]"
