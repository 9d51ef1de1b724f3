"""Tensors: descriptions of them, quantized ones, and the rules by which users' arrays become them."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Shape
from refops.errors import RefopsError, blame, expect, refusal
from refops.storage import codec
from refops.storage.encoding import FLOAT32, INT32, INT64, PLAIN, Encoding, as_encoding, is_integer
from refops.storage.rounding import Rounding

Tensor: TypeAlias = Any
"""A plain array where unquantized, else a QTensor."""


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
            elif encoding.storage != "int64" or data.dtype != adapter.dtype("int64"):
                advice = "quantize real values" if encoding.is_quantized else "convert it"
                raise refusal("the type", name, f"{encoding.storage}: {advice} with {encoding!r}.encode(x)")
        if data.shape[samples:] != self.shape or len(data.shape) < samples:
            raise refusal("the shape", tuple(data.shape), f"{self.shape}{' after an axis of samples' * samples}")
        return _native(data)


class QTensor:
    """Stored integers, of any array library, with the encoding that gives them meaning.

    >>> QTensor(np.array([0, 130], np.uint8), Encoding("qasymm_u8", scale=0.5, offset=128)).decode()
    array([-64.,   1.], dtype=float32)
    """

    __slots__ = ("_data", "_encoding")
    __array_ufunc__ = None  # arithmetic on codes would be silently wrong
    _data: Array
    _encoding: Encoding

    def __new__(cls, data: Array, encoding: Encoding) -> Self:
        with blame("QTensor"):
            quantized = isinstance(encoding, Encoding) and encoding.is_quantized
            expect(quantized, "encoding", repr(encoding), "a quantized Encoding; other tensors are plain arrays")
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
        return convert(self, FLOAT32)


def wrap(data: Array, encoding: Encoding) -> Tensor:
    return data if encoding.scale is None else QTensor.unflatten(encoding, (data,))


def unwrap(tensor: Tensor) -> tuple[Array, Encoding]:
    """An operand's stored values and their encoding."""
    if isinstance(tensor, QTensor):
        return tensor.data, tensor.encoding
    adapter = backends.owner(tensor)
    name = adapter.type_name(tensor)
    if name in PLAIN:
        return _native(tensor), PLAIN[name]
    if name == "float64":
        return _round_to_float32(adapter, _native(tensor)), FLOAT32
    if name in ("uint8", "int8", "int16"):
        raise RefopsError(
            f"got a plain {name} array, whose scale is unknown: "
            "wrap it as refops.QTensor(data, refops.Encoding(dtype, scale, offset))"
        )
    raise refusal("the type", name, f"one of {', '.join(PLAIN)}")


def stored_values(tensor: Tensor) -> Array:
    return tensor.data if isinstance(tensor, QTensor) else tensor


def with_sample_axis(encoding: Encoding) -> Encoding:
    """The encoding of several such tensors, stacked."""
    if encoding.axis is None or encoding.axis < 0:
        return encoding
    return Encoding(encoding.dtype, encoding.scale, encoding.offset, encoding.axis + 1)


def convert(values: Tensor, target: Encoding, rounding: Rounding | None = None) -> Tensor:
    if isinstance(values, list | tuple | int | float):
        values = np.asarray(values)
    if target.is_integer and not isinstance(values, QTensor):
        adapter = backends.owner(values)
        if adapter.type_name(values) in ("float64", "int64"):  # float32 would round them
            exactly = functools.partial(codec.to_integers, adapter, dtype=target.storage, rounding=rounding)
            return _native(adapter.compile(exactly)(_native(values)))
    data, source = _real_operand(values)
    target.check_shape(tuple(data.shape))
    adapter = backends.owner(data)
    if source == target:
        data = adapter.xp.asarray(data, copy=True)
    return wrap(_native(_converter(adapter, source, target, rounding)(data)), target)


def fake_quantize(values: Tensor, encoding: Encoding) -> Array:
    x = convert(values, FLOAT32)
    encoding.check_shape(tuple(x.shape))
    return _native(_fake_quantizer(backends.owner(x), encoding)(x))


@functools.lru_cache(1024)
def _converter(
    adapter: Adapter, source: Encoding, target: Encoding, rounding: Rounding | None
) -> Callable[[Array], Array]:
    if source == target and target.is_float:
        return adapter.compile(lambda x: codec.encode(adapter, codec.decode(adapter, x, source), target))
    return adapter.compile(lambda x: codec.recode(adapter, x, source, target, rounding))


@functools.lru_cache(1024)
def _fake_quantizer(adapter: Adapter, encoding: Encoding) -> Callable[[Array], Array]:
    return adapter.compile(lambda x: codec.straight_through(adapter, x, encoding))


def _real_operand(values: Tensor) -> tuple[Array, Encoding]:
    """As `unwrap`, but any numbers will do: they are the values themselves, not codes."""
    if not isinstance(values, QTensor):
        adapter = backends.owner(values)
        if adapter.type_name(values) in ("uint8", "int8", "int16", "uint16"):
            return adapter.astype(values, "int32"), INT32
        if adapter.type_name(values) == "uint32":
            return adapter.astype(values, "int64"), INT64
    return unwrap(values)


def _round_to_float32(adapter: Adapter, x: Array) -> Array:
    with np.errstate(over="ignore"):
        return adapter.astype(x, "float32")


def _native(x: Array) -> Array:
    """NumPy's scalars, subclasses and foreign byte orders as ordinary arrays."""
    if (type(x) is np.ndarray and x.dtype.isnative) or not isinstance(x, np.ndarray | np.generic):
        return x
    return np.asarray(x, x.dtype.newbyteorder("="))
