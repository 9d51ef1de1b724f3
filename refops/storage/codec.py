"""Decoding and encoding. Scales, offsets, rounding and saturation live here and nowhere else."""

import functools
import math
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array
from refops.storage import small_floats
from refops.storage.encoding import LARGEST_OFFSET, BaseEncoding
from refops.storage.formats import SmallFloat
from refops.storage.rounding import Rounding, round_whole

_NO_GRADIENT = (
    "codes are integers, so a gradient through them would be zero: use encoding.fake_quantize(x) in place of to= and "
    "decode(), or net.apply(parameters, x) for a network; or stop the gradient before they are encoded"
)


def decode(adapter: Adapter, data: Array, encoding: BaseEncoding) -> Array:
    """Stored values as float32: (q - offset)·scale."""
    if encoding.scale is None:
        return adapter.astype(data, "float32")
    x = levels(adapter, data, encoding)
    x *= spread(adapter, encoding.scale, encoding, x)
    return adapter.fence(x, signed_zero=isinstance(encoding.format, SmallFloat))


def levels(adapter: Adapter, codes: Array, encoding: BaseEncoding) -> Array:
    """Codes as float32 multiples of their scales: q - offset."""
    if isinstance(encoding.format, SmallFloat):
        return small_floats.decode(adapter, codes, encoding.format)
    x = adapter.astype(codes, "float32")
    if encoding.has_offset:
        x -= spread(adapter, encoding.offset, encoding, x)
    return x


def encode(adapter: Adapter, x: Array, encoding: BaseEncoding, rounding: Rounding | None = None) -> Array:
    """Float32 values as they are stored: clamp(offset + round(x / scale)).

    Without `rounding`, integer codes take halves away from zero, small floats to even, and plain integers go
    toward zero.
    """
    if encoding.scale is None:
        return _encode_plain(adapter, x, encoding, rounding)
    format, offset = encoding.format, encoding.offset
    steps = adapter.divide(adapter.refuse_gradient(x, _NO_GRADIENT), spread(adapter, encoding.scale, encoding, x))
    if isinstance(format, SmallFloat):
        return small_floats.encode(adapter, steps, format, rounding or "half_even")
    if format.kind == "integer":
        return to_integers(adapter, steps, format.container, rounding or "half_away")
    if isinstance(offset, int) and format.low <= offset <= format.high:  # then one clamp will do
        low, high = adapter.materialize(float(format.low - offset)), adapter.materialize(float(format.high - offset))
        codes = _whole(adapter, adapter.xp.clip(steps, low, high), rounding)
        if offset:
            codes += adapter.materialize(offset)
    else:
        codes = _whole(adapter, adapter.xp.clip(steps, -2.0 * LARGEST_OFFSET, 2.0 * LARGEST_OFFSET), rounding)
        codes += offset if isinstance(offset, int) else adapter.astype(spread(adapter, offset, encoding, x), "int32")
        codes = adapter.xp.clip(codes, format.low, format.high)
    return adapter.astype(codes, format.container)


def _whole(adapter: Adapter, steps: Array, rounding: Rounding | None) -> Array:
    """Rounded to int32, with NaN as 0."""
    if rounding and rounding != "half_away":
        steps = round_whole(adapter.xp, steps, rounding)
    # trunc(2r) - trunc(r) rounds halves away from zero, and is 0 whatever NaN is cast to.
    codes = adapter.astype(steps + steps, "int32")
    codes -= adapter.astype(steps, "int32")
    return codes


def recode(
    adapter: Adapter, data: Array, source: BaseEncoding, target: BaseEncoding, rounding: Rounding | None = None
) -> Array:
    """Stored values in another encoding. Equal encodings and plain integers never pass through float32."""
    if source is target:
        return data
    if source.dtype == "float32" and target.scale is not None:
        return encode(adapter, data, target, rounding)
    if target.dtype == "float32":
        return decode(adapter, data, source)
    if source == target:
        return data
    if source.is_integer and target.is_integer:
        return adapter.astype(data, target.storage)
    return encode(adapter, decode(adapter, data, source), target, rounding)


@functools.lru_cache(4096, typed=True)
def _code(value: float, sign: float, encoding: BaseEncoding, rounding: Rounding | None) -> Any:
    if encoding.is_integer and math.isfinite(value):
        if rounding and value != int(value):
            value = round_whole(np, np.float64(value), rounding)
        return min(max(int(value), encoding.code_range[0]), encoding.code_range[1])
    with np.errstate(all="ignore"):
        return encode(backends.HOST, np.array([value], np.float32), encoding, rounding).item()


def code(value: float, encoding: BaseEncoding, rounding: Rounding | None = None) -> Any:
    """The stored form of one real value, as a Python number."""
    return _code(value, math.copysign(1, value), encoding, rounding)  # the sign keeps -0 apart from 0 in the cache


def straight_through(adapter: Adapter, x: Array, encoding: BaseEncoding, rounding: Rounding | None = None) -> Array:
    """decode(encode(x)), as far as values go."""
    stored = encode(adapter, adapter.stop_gradient(x), encoding, rounding)
    passes = ~saturates(adapter, x, encoding, rounding)
    return adapter.with_gradient(decode(adapter, stored, encoding), adapter.astype(x, "float32"), passes)


def with_gradient(adapter: Adapter, value: Array, like: Array, encoding: BaseEncoding) -> Array:
    """`value`, with the gradient of `like` except where `like` saturates the encoding."""
    return adapter.with_gradient(value, like, ~saturates(adapter, like, encoding))


def saturates(adapter: Adapter, x: Array, encoding: BaseEncoding, rounding: Rounding | None = None) -> Array:
    """Where real values round to something beyond the encoding's range."""
    format = encoding.format
    if encoding.scale is None:
        return abs(x) > (format.high if format.name == "float16" else math.inf)
    offset, top_step = spread(adapter, encoding.offset, encoding, x), format.top_step
    steps = adapter.divide(x, spread(adapter, encoding.scale, encoding, x))
    if rounding is None:
        return (steps <= format.low - top_step / 2 - offset) | (steps >= format.high + top_step / 2 - offset)
    steps = round_whole(adapter.xp, steps / top_step, rounding) * top_step
    return (steps < format.low - offset) | (steps > format.high - offset)


def spread(adapter: Adapter, numbers: Any, encoding: BaseEncoding, x: Array) -> Array:
    """The encoding's scales or its offsets, as float32 that broadcasts against `x`."""
    if isinstance(numbers, int | float):
        return adapter.materialize(float(numbers))
    if isinstance(numbers, np.ndarray):
        numbers = adapter.from_host(numbers.astype(np.float32, copy=False))
    return encoding.tiling.spread(adapter, numbers, x.shape)


def _encode_plain(adapter: Adapter, x: Array, encoding: BaseEncoding, rounding: Rounding | None) -> Array:
    match encoding.dtype:
        case "float32":
            return x
        case "float16":
            return adapter.astype(adapter.xp.clip(x, encoding.format.low, encoding.format.high), "float16")
        case "bfloat16":
            return adapter.astype(adapter.xp.where(x == x, x, math.nan), "bfloat16")  # one NaN, 0x7FC0
        case "bool":
            return x != 0
    return to_integers(adapter, x, encoding.dtype, rounding)


def to_integers(adapter: Adapter, x: Array, dtype: str, rounding: Rounding | None = None) -> Array:
    """Toward zero by default, saturating, with NaN as 0. A bare cast leaves the last two to the processor."""
    xp, limits = adapter.xp, adapter.xp.iinfo(adapter.dtype(dtype))
    low, high = int(limits.min), int(limits.max)
    if xp.isdtype(x.dtype, "integral"):
        own = xp.iinfo(x.dtype)
        ends = (xp.asarray(end, dtype=x.dtype) for end in (max(low, int(own.min)), min(high, int(own.max))))
        return adapter.astype(xp.clip(x, *ends), dtype)
    if rounding:
        x = round_whole(xp, x, rounding)
    too_high, too_low = x >= float(high + 1), x < float(low)
    whole = adapter.astype(xp.where(too_high | too_low | (x != x), 0.0, x), dtype)
    return xp.where(too_high, xp.asarray(high, dtype=whole.dtype), xp.where(too_low, low, whole))
