"""Decoding and encoding. Scales, offsets, rounding and saturation live here and nowhere else."""

import functools
import math
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array
from refops.storage.encoding import FLOAT32, Encoding
from refops.storage.rounding import Rounding, round_whole

_FLOAT16_MAX = 65504.0
_NO_GRADIENT = (
    "codes are integers, so a gradient through them would be zero: use encoding.fake_quantize(x) in place of to= and "
    "decode(), or net.apply(parameters, x) for a network; or stop the gradient before they are encoded"
)


def decode(adapter: Adapter, data: Array, encoding: Encoding) -> Array:
    """Stored values as float32: (q - offset)·scale."""
    x = adapter.astype(data, "float32")
    if encoding.scale is None:
        return x
    if encoding.offset:
        x -= float(encoding.offset)
    x *= _scale(adapter, encoding, x.ndim)
    return adapter.fence(x, signed_zero=False)


def encode(adapter: Adapter, x: Array, encoding: Encoding, rounding: Rounding | None = None) -> Array:
    """Float32 values as they are stored: clamp(offset + round(x / scale)).

    Without `rounding`, codes take halves away from zero, and plain integers go toward zero.
    """
    if encoding.scale is None:
        return _encode_plain(adapter, x, encoding, rounding)
    steps = adapter.divide(adapter.refuse_gradient(x, _NO_GRADIENT), _scale(adapter, encoding, x.ndim))
    if encoding.dtype in ("int32", "int64"):
        return to_integers(adapter, steps, encoding.dtype, rounding or "half_away")
    low, high = encoding.code_range
    steps = adapter.clip(steps, float(low - encoding.offset), float(high - encoding.offset))
    if rounding in (None, "half_away"):
        # trunc(2r) - trunc(r) rounds halves away from zero, and is 0 whatever NaN is cast to.
        codes = adapter.astype(steps + steps, "int32")
        codes -= adapter.astype(steps, "int32")
    else:
        whole = round_whole(adapter.xp, steps, rounding)
        codes = adapter.astype(adapter.xp.where(whole == whole, whole, 0.0), "int32")
    if encoding.offset:
        codes += encoding.offset
    if not low <= encoding.offset <= high:
        codes = adapter.clip(codes, low, high)
    return adapter.astype(codes, encoding.storage)


def recode(
    adapter: Adapter, data: Array, source: Encoding, target: Encoding, rounding: Rounding | None = None
) -> Array:
    """Stored values in another encoding. Equal encodings and plain integers never pass through float32."""
    if source is target:
        return data
    if source is FLOAT32 and target.scale is not None:
        return encode(adapter, data, target, rounding)
    if target is FLOAT32:
        return decode(adapter, data, source)
    if source == target:
        return data
    if source.is_integer and target.is_integer:
        return adapter.astype(data, target.storage)
    return encode(adapter, decode(adapter, data, source), target, rounding)


@functools.lru_cache(4096, typed=True)
def _code(value: float, sign: float, encoding: Encoding, rounding: Rounding | None) -> Any:
    if encoding.is_integer and math.isfinite(value):
        if rounding and value != int(value):
            value = round_whole(np, np.float64(value), rounding)
        return min(max(int(value), encoding.code_range[0]), encoding.code_range[1])
    with np.errstate(all="ignore"):
        return encode(backends.HOST, np.array([value], np.float32), encoding, rounding).item()


def code(value: float, encoding: Encoding, rounding: Rounding | None = None) -> Any:
    """The stored form of one real value, as a Python number."""
    return _code(value, math.copysign(1, value), encoding, rounding)  # the sign keeps -0 apart from 0 in the cache


def straight_through(adapter: Adapter, x: Array, encoding: Encoding) -> Array:
    """decode(encode(x)), as far as values go."""
    stored = encode(adapter, adapter.stop_gradient(x), encoding)
    return with_gradient(adapter, decode(adapter, stored, encoding), x, encoding)


def with_gradient(adapter: Adapter, value: Array, like: Array, encoding: Encoding) -> Array:
    """`value`, with the gradient of `like` except where `like` saturates the encoding."""
    return adapter.with_gradient(value, like, ~saturates(adapter, like, encoding))


def saturates(adapter: Adapter, x: Array, encoding: Encoding) -> Array:
    """Where real values round to something beyond the encoding's range."""
    if encoding.scale is None:
        return abs(x) > (_FLOAT16_MAX if encoding.dtype == "float16" else math.inf)
    low, high = (float(end - encoding.offset) for end in encoding.code_range)
    steps = adapter.divide(x, _scale(adapter, encoding, x.ndim))
    return (steps <= low - 0.5) | (steps >= high + 0.5)


def _scale(adapter: Adapter, encoding: Encoding, rank: int) -> Array:
    if encoding.axis is None:
        return encoding.scale
    return adapter.from_host(_scales(encoding, rank - 1 - encoding.axis % rank))


@functools.lru_cache(1024)
def _scales(encoding: Encoding, trailing_axes: int) -> Array:
    return np.array(encoding.scale, np.float32).reshape(-1, *[1] * trailing_axes)


def _encode_plain(adapter: Adapter, x: Array, encoding: Encoding, rounding: Rounding | None) -> Array:
    match encoding.dtype:
        case "float32":
            return x
        case "float16":
            return adapter.astype(adapter.clip(x, -_FLOAT16_MAX, _FLOAT16_MAX), "float16")
        case "bfloat16":
            return adapter.astype(adapter.xp.where(x == x, x, math.nan), "bfloat16")  # one NaN, 0x7FC0
        case "bool":
            return x != 0
    return to_integers(adapter, x, encoding.dtype, rounding)


def to_integers(adapter: Adapter, x: Array, dtype: str, rounding: Rounding | None = None) -> Array:
    """Toward zero by default, saturating, with NaN as 0. A bare cast leaves the last two to the processor."""
    xp, limits = adapter.xp, adapter.xp.iinfo(adapter.dtype(dtype))
    if xp.isdtype(x.dtype, "integral"):
        return adapter.astype(xp.clip(x, int(limits.min), int(limits.max)), dtype)
    if rounding:
        x = round_whole(xp, x, rounding)
    too_high, too_low = x >= -float(limits.min), x < float(limits.min)
    whole = adapter.astype(xp.where(too_high | too_low | (x != x), 0.0, x), dtype)
    return xp.where(too_high, int(limits.max), xp.where(too_low, int(limits.min), whole))
