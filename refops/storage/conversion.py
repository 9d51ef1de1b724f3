"""Whole arrays, brought from one encoding to another: compiled once, or in pieces where that saves memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array
from refops.errors import refusal
from refops.storage import codec
from refops.storage.containers import native
from refops.storage.encoding import BaseEncoding
from refops.storage.formats import Format
from refops.storage.rounding import Rounding
from refops.storage.tiling import Piece, Tiling, pieces

_PIECE = 2**17  # elements; the few arrays of this size that are alive at once stay in a core's cache
_Layout = BaseEncoding | tuple[Format, Tiling, bool]


def convert(data: Array, source: BaseEncoding, target: BaseEncoding, rounding: Rounding | None) -> Array:
    target.check_shape(tuple(data.shape))
    adapter = backends.owner(data)
    if source == target and not target.is_float and adapter.type_name(data) == target.storage:
        return native(adapter.xp.asarray(data, copy=True))
    wide = adapter.type_name(data) == "float64" and _reads_float64(target)
    stored = _run(_convert, (wide, rounding), data, source, target, target.storage)
    return _unless_too_wide(stored, data, source, target)


def round_trip(data: Array, source: BaseEncoding, encoding: BaseEncoding, rounding: Rounding | None) -> Array:
    encoding.check_shape(tuple(data.shape))
    wide = backends.owner(data).type_name(data) == "float64" and encoding.is_quantized and _reads_float64(encoding)
    real = _run(_round_trip, (wide, rounding), data, source, encoding, "float32")
    return _unless_too_wide(real, data, source, encoding)


def _reads_float64(target: BaseEncoding) -> bool:
    """Whether float64 values are rounded once, straight to the target, and not to float32 first.

    Plain integers have more bits than float32. Small floats and Microscaling blocks are defined by one rounding,
    and a division by their powers of two is exact in either type.
    """
    if target.format.kind == "small float" or target.block:
        return bool(np.all(np.frexp(target.scale)[0] == 0.5))
    return target.is_integer


def _unless_too_wide(result: Array, x: Array, source: BaseEncoding, target: BaseEncoding) -> Array:
    """Where a library's int64 has only 32 bits, a value that needs more is refused, in a traced function too."""
    adapter = backends.owner(x)
    if target.storage != "int64" or adapter.xp.iinfo(adapter.dtype("int64")).bits == 64:
        return result

    def check(report: Array) -> None:
        if report.any():
            raise refusal("an int64 value", "beyond 32 bits", "one within them without JAX's 64-bit mode")

    return adapter.guard((result,), [_run(_beyond_int32, (), x, source, target, "int32")], check)[0]


def _beyond_int32(adapter: Adapter, x: Array, source: BaseEncoding, target: BaseEncoding) -> Array:
    if source.is_integer and target.is_integer:
        beyond = (adapter.astype(x, "int32") < 0) & (x > 0)
    else:
        steps = codec.decode(adapter, adapter.stop_gradient(x), source)
        if target.is_quantized:
            steps = adapter.divide(steps, codec.spread(adapter, target.scale, target, x))
        beyond = (steps >= 2.0**31) | (steps < -(2.0**31))
    return adapter.xp.reshape(adapter.astype(adapter.xp.any(beyond), "int32"), (1,))


def _convert(
    adapter: Adapter, x: Array, source: BaseEncoding, target: BaseEncoding, wide: bool, rounding: Rounding | None
) -> Array:
    if wide or (source.is_integer and target.is_integer):
        return codec.encode(adapter, x, target, rounding)
    return codec.encode(adapter, codec.decode(adapter, x, source), target, rounding)


def _round_trip(
    adapter: Adapter, x: Array, source: BaseEncoding, target: BaseEncoding, wide: bool, rounding: Rounding | None
) -> Array:
    return codec.straight_through(adapter, x if wide else codec.decode(adapter, x, source), target, rounding)


def _run(
    function: Callable[..., Array], options: Any, x: Array, source: BaseEncoding, target: BaseEncoding, dtype: str
) -> Array:
    """`function(adapter, x, source, target, *options)`, which treats each element alone and gives `dtype`."""
    adapter, encodings = backends.owner(x), (source, target)
    compiled = _compiled(adapter, function, options, _layout(source), _layout(target))
    if adapter is not backends.HOST or x.size <= 2 * _PIECE:
        y = native(compiled(x, *(_numbers(adapter, encoding) for encoding in encodings)))
        return y.copy() if y is x and adapter is backends.HOST else y
    y = np.empty(x.shape, adapter.dtype(dtype))

    def fill(piece: Piece) -> None:
        y[piece] = compiled(x[piece], *(_numbers(adapter, encoding, piece) for encoding in encodings))

    adapter.each(fill, list(pieces(x.shape, _PIECE, [source.tiling, target.tiling])))
    return y


def _layout(encoding: BaseEncoding) -> _Layout:
    """An encoding less its arrays. They are arguments, so that no cache holds them and new ones compile nothing."""
    return encoding if encoding.axis is None else (encoding.format, encoding.tiling, encoding.has_offset)


def _numbers(adapter: Adapter, encoding: BaseEncoding, piece: Piece | None = None) -> tuple[Array, ...]:
    if encoding.axis is None:
        return ()
    given = [encoding.scale]
    if encoding.has_offset:
        given.append(np.broadcast_to(encoding.offset, encoding.scale.shape))
    if piece:
        given = [encoding.tiling.within(numbers, piece) for numbers in given]
    return tuple(adapter.from_host(numbers.astype(np.float32)) for numbers in given)


@functools.lru_cache(1024)
def _compiled(
    adapter: Adapter, function: Callable[..., Array], options: Any, source: _Layout, target: _Layout
) -> Callable[..., Array]:
    def filled(layout: _Layout, scale: Array = None, offset: Array = 0) -> BaseEncoding:
        return (
            layout if isinstance(layout, BaseEncoding) else BaseEncoding.unchecked(layout[0], scale, offset, layout[1])
        )

    return adapter.compile(lambda x, a, b: function(adapter, x, filled(source, *a), filled(target, *b), *options))
