"""Encodings, tensors and their descriptions, each of which makes the others; and how arrays become tensors."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Shape
from refops.errors import RefopsError, blame, expect, refusal
from refops.storage import calibration, containers, conversion
from refops.storage.containers import native
from refops.storage.encoding import BaseEncoding, as_tiling, is_integer
from refops.storage.formats import FORMATS, SmallFloat, format_named
from refops.storage.rounding import Rounding, check_rounding

Tensor: TypeAlias = Any
"""A plain array where the encoding `is_bare`, else a QTensor."""


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Encoding(BaseEncoding):
    """How real values are stored. A code that holds the number q stands for (q - offset)·scale.

    `scale` is rounded to float32. With `axis` it is an array, with one for each index of that axis. With `block` too,
    it has the tensor's shape but ⌈n / block⌉ on that axis. `offset` is one integer, or one for each scale.
    The `q...` types need a scale; the small floats may have one; `int32` and `int64` take one when they hold a bias.

    >>> u8 = Encoding("qasymm_u8", scale=0.5, offset=128)
    >>> u8.encode(np.array([-0.25, 1.25, 100.0])).data
    array([127, 131, 255], dtype=uint8)
    >>> Encoding("qsymm_s4", [[0.5, 2]], axis=1, block=2).encode([[1, 9, 6]]).data
    array([[2, 7, 3]], dtype=int8)
    """

    def encode(self, values: Tensor, rounding: Rounding | None = None) -> Tensor:
        """Store real values: a plain array if the encoding `is_bare`, else a QTensor.

        Values out of range saturate, and NaN becomes zero where the format has none. Without `rounding`, integer
        codes take halves away from zero, plain integers go toward zero, and floats round to even.
        """
        self._check_rounding(rounding)
        return wrap(conversion.convert(*real_operand(values), self, rounding), self)

    def fake_quantize(self, values: Array, rounding: Rounding | None = None) -> Array:
        """`values` encoded and decoded again. The gradient is 1, or 0 where they saturate."""
        self._check_rounding(rounding)
        return conversion.round_trip(*real_operand(values), self, rounding)

    def _check_rounding(self, rounding: Rounding | None) -> None:
        if rounding is not None:
            check_rounding(rounding)
            rounds = self.is_quantized or self.is_integer or (self.is_float and rounding == "half_even")
            expect(rounds, "rounding", repr(rounding), f"none for {self.dtype}")

    @classmethod
    def from_range(
        cls,
        dtype: str,
        low: Any,
        high: Any,
        axis: int | None = None,
        block: int | None = None,
        *,
        power_of_two: bool = False,
    ) -> Self:
        """The finest encoding that covers `low` to `high`, and holds zero exactly. They have the scales' shape.

        With `power_of_two` the scales are OCP Microscaling's, under which the largest values may saturate.

        >>> Encoding.from_range("qasymm_u8", -1.0, 4.1)
        Encoding('qasymm_u8', scale=0.02, offset=50)
        """
        format = format_named(dtype)
        calibration.check_choice(format, power_of_two)
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        if low.shape != high.shape or not np.all(np.isfinite(low) & np.isfinite(high) & (low <= high)):
            raise refusal("the range", f"{low} to {high}", "finite, with low <= high")
        return cls(dtype, *calibration.covering(backends.HOST, format, low, high, power_of_two), axis, block)

    @classmethod
    def from_data(
        cls, dtype: str, values: Array, axis: int | None = None, block: int | None = None, *, power_of_two: bool = False
    ) -> Self:
        """`from_range` over the finite elements of sample data."""
        adapter, tiling = backends.owner(values), as_tiling(axis, block)
        if not adapter.is_known(values):
            raise RefopsError("the sample data is traced: use refops.choose_scale, and then refops.fake_quantize")
        values = adapter.to_host(values)
        values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
        if not np.isfinite(values).any():
            raise RefopsError("the sample data has no finite values")
        tiling.check_axis(values.shape)
        low, high = calibration.extremes(backends.HOST, values, tiling)
        return cls.from_range(dtype, low, high, axis, block, power_of_two=power_of_two)


PLAIN = {name: Encoding(name) for name, format in FORMATS.items() if format.kind in ("bool", "integer", "float")}
FLOAT32, INT32, INT64, BOOL = PLAIN["float32"], PLAIN["int32"], PLAIN["int64"], PLAIN["bool"]
_SMALL_FLOATS = {name: Encoding(name) for name, format in FORMATS.items() if isinstance(format, SmallFloat)}


def as_encoding(value: object, name: str) -> Encoding:
    """An encoding, or the name of a type that needs no scale."""
    if isinstance(value, Encoding):
        return value
    if isinstance(value, str):
        return Encoding(value)
    raise refusal(name, repr(value), "an Encoding")


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A tensor's shape and encoding, without its values."""

    shape: Shape
    encoding: Encoding

    def __init__(self, shape: Iterable[int], encoding: Encoding | str = FLOAT32) -> None:
        sizes = tuple(shape) if isinstance(shape, Iterable) else (None,)
        expect(all(is_integer(n) and n >= 0 for n in sizes), "shape", shape, "a sequence of sizes, none negative")
        vars(self).update(shape=tuple(map(int, sizes)), encoding=as_encoding(encoding, "encoding"))
        self.encoding.check_shape(self.shape)

    def __str__(self) -> str:
        return f"{self.encoding} {list(self.shape)}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        """The NumPy type of the stored values."""
        return backends.HOST.dtype(self.encoding.storage)

    @property
    def nbytes(self) -> int:
        return self.size * int(self.dtype.itemsize)

    def stored(self, tensor: Tensor, *, samples: bool = False) -> Array:
        """The stored values of a tensor that must fit this description, with a leading axis if `samples`."""
        encoding, data = self.encoding, tensor
        if isinstance(tensor, QTensor):
            data = tensor.data
            if tensor.encoding != (with_sample_axis(encoding) if samples else encoding):
                advice = "requantize it with encoding.encode(x)" if encoding.is_quantized else "use x.decode()"
                raise refusal("the encoding", repr(tensor.encoding), f"{encoding!r}: {advice}")
        adapter = backends.owner(data)
        name = adapter.type_name(data)
        if name != encoding.storage:
            if (name, encoding.dtype) == ("float64", "float32"):
                data = _round_to_float32(adapter, data)
            elif containers.holds_codes_of(name, encoding.format):
                data = containers.narrow_codes(adapter, data, encoding.format)
            elif encoding.storage != "int64" or data.dtype != adapter.dtype("int64"):
                advice = "quantize real values" if encoding.is_quantized else "convert it"
                raise refusal("the type", name, f"{encoding.storage}: {advice} with {encoding!r}.encode(x)")
        if data.shape[samples:] != self.shape or len(data.shape) < samples:
            raise refusal("the shape", tuple(data.shape), f"{self.shape}{' after an axis of samples' * samples}")
        if not encoding.format.fills_container:
            containers.check_codes(adapter, data, encoding.format)
        return native(data)


class QTensor:
    """Stored codes, of any array library, with the encoding that gives them meaning.

    >>> QTensor(np.array([0, 130], np.uint8), Encoding("qasymm_u8", scale=0.5, offset=128)).decode()
    array([-64.,   1.], dtype=float32)
    """

    __slots__ = ("_data", "_encoding")
    __array_ufunc__ = None  # arithmetic on codes would be silently wrong
    _data: Array
    _encoding: Encoding

    def __new__(cls, data: Array, encoding: Encoding) -> Self:
        with blame("QTensor"):
            if not isinstance(encoding, Encoding) or encoding.is_bare:
                raise refusal("encoding", repr(encoding), "a quantized Encoding; other tensors are plain arrays")
            backends.owner(data)
            return cls.unflatten(encoding, (TensorInfo(data.shape, encoding).stored(data),))

    @classmethod
    def unflatten(cls, encoding: Encoding, leaves: tuple[Array]) -> Self:
        """A QTensor, unchecked: a tracing library may put anything in the data's place."""
        tensor = object.__new__(cls)
        (tensor._data,), tensor._encoding = leaves, encoding
        return tensor

    def flatten(self) -> tuple[tuple[Array], Encoding]:
        return (self._data,), self._encoding

    def __reduce__(self) -> tuple[Any, ...]:
        return QTensor.unflatten, (self._encoding, (self._data,))

    def __repr__(self) -> str:
        return f"QTensor({self.data!r}, {self.encoding!r})"

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise RefopsError("a QTensor is not an array: take its codes with .data, or its values with .decode()")

    @property
    def data(self) -> Array:
        return self._data

    @property
    def encoding(self) -> Encoding:
        return self._encoding

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape, self.encoding)

    def decode(self) -> Array:
        """The real values, as float32."""
        return FLOAT32.encode(self)


def wrap(data: Array, encoding: Encoding) -> Tensor:
    return data if encoding.is_bare else QTensor.unflatten(encoding, (data,))


def unwrap(tensor: Tensor) -> tuple[Array, Encoding]:
    """An operand's stored values and their encoding."""
    if isinstance(tensor, QTensor):
        return tensor.data, tensor.encoding
    adapter = backends.owner(tensor)
    name = adapter.type_name(tensor)
    encoding = PLAIN.get(name)
    if encoding is not None and encoding.is_bare:
        return native(tensor), encoding
    if name == "float64":
        return _round_to_float32(adapter, native(tensor)), FLOAT32
    if name in _SMALL_FLOATS:
        return containers.narrow_codes(adapter, native(tensor), FORMATS[name]), _SMALL_FLOATS[name]
    if name in PLAIN or name in containers.NARROW_INTEGERS:
        raise RefopsError(
            f"got a plain {name} array, whose scale is unknown: "
            "wrap it as refops.QTensor(data, refops.Encoding(dtype, scale, offset))"
            + (f", or with refops.Encoding({name!r}) for plain integers" if name in PLAIN else "")
        )
    raise refusal("the type", name, f"one of {', '.join(PLAIN)}")


def real_operand(values: Tensor) -> tuple[Array, Encoding]:
    """As `unwrap`, but any numbers will do, as they are the values themselves; and float64 is not yet rounded."""
    if isinstance(values, list | tuple | int | float):
        values = np.asarray(values)
    if not isinstance(values, QTensor):
        name = backends.owner(values).type_name(values)
        if name in PLAIN or name == "float64":
            return native(values), PLAIN.get(name, FLOAT32)
    return unwrap(values)


def stored_values(tensor: Tensor) -> Array:
    return tensor.data if isinstance(tensor, QTensor) else tensor


def with_sample_axis(encoding: Encoding) -> Encoding:
    """The encoding of several such tensors, stacked."""
    if encoding.axis is None:
        return encoding
    axis = encoding.axis if encoding.axis < 0 else encoding.axis + 1
    scale, offset = encoding.scale, encoding.offset
    if encoding.block:
        scale, offset = scale[None], offset if isinstance(offset, int) else offset[None]
    return Encoding(encoding.dtype, scale, offset, axis, encoding.block)


def _round_to_float32(adapter: Adapter, x: Array) -> Array:
    with np.errstate(over="ignore"):
        return adapter.astype(x, "float32")
