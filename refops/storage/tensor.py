"""Tensors: descriptions of them, quantized ones, and the rules by which users' arrays become them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import array_api_compat
import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Shape
from refops.errors import RefopsError, blame, expect, refusal
from refops.storage import small_floats
from refops.storage.encoding import FLOAT32, PLAIN, Encoding, as_encoding, is_integer
from refops.storage.formats import FORMATS, Format, SmallFloat

Tensor: TypeAlias = Any
"""A plain array where the encoding `is_bare`, else a QTensor."""

_NARROW_INTEGERS = {"int2": (-2, 1), "uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}
_SMALL_FLOATS = {name: Encoding(name) for name, format in FORMATS.items() if isinstance(format, SmallFloat)}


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
            elif _holds_codes_of(name, encoding.format):
                data = _narrow_codes(adapter, data, encoding.format)
            elif encoding.storage != "int64" or data.dtype != adapter.dtype("int64"):
                advice = "quantize real values" if encoding.is_quantized else "convert it"
                raise refusal("the type", name, f"{encoding.storage}: {advice} with {encoding!r}.encode(x)")
        if data.shape[samples:] != self.shape or len(data.shape) < samples:
            raise refusal("the shape", tuple(data.shape), f"{self.shape}{' after an axis of samples' * samples}")
        if not encoding.format.fills_container:
            _check_codes(adapter, data, encoding.format)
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
        return _narrow_codes(adapter, native(tensor), FORMATS[name]), _SMALL_FLOATS[name]
    if name in PLAIN or name in _NARROW_INTEGERS:
        raise RefopsError(
            f"got a plain {name} array, whose scale is unknown: "
            "wrap it as refops.QTensor(data, refops.Encoding(dtype, scale, offset))"
            + (f", or with refops.Encoding({name!r}) for plain integers" if name in PLAIN else "")
        )
    raise refusal("the type", name, f"one of {', '.join(PLAIN)}")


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


def _holds_codes_of(name: str, format: Format) -> bool:
    """Whether `name` is the type that ml_dtypes has for the format, such as int4 or float8_e5m2."""
    return name == format.name or _NARROW_INTEGERS.get(name) == (format.low, format.high)


def _narrow_codes(adapter: Adapter, x: Array, format: Format) -> Array:
    """An array of such a type, in the format's container."""
    if not isinstance(format, SmallFloat):
        return adapter.astype(x, format.container)
    if format.fills_container:
        return x.view(adapter.dtype("uint8"))
    return small_floats.encode(adapter, adapter.astype(x, "float32"), format, "half_even")


def _check_codes(adapter: Adapter, codes: Array, format: Format) -> None:
    if adapter.is_known(codes) and not array_api_compat.is_dask_array(codes) and 0 not in codes.shape:
        low, high = format.code_range
        for code in int(adapter.xp.min(codes)), int(adapter.xp.max(codes)):
            expect(low <= code <= high, "a code", code, f"{low} to {high}, for {format.name}")


def _round_to_float32(adapter: Adapter, x: Array) -> Array:
    with np.errstate(over="ignore"):
        return adapter.astype(x, "float32")


def native(x: Array) -> Array:
    """NumPy's scalars, subclasses and foreign byte orders as ordinary arrays."""
    if (type(x) is np.ndarray and x.dtype.isnative) or not isinstance(x, np.ndarray | np.generic):
        return x
    return np.asarray(x, x.dtype.newbyteorder("="))
