"""Quantization whose scales and offsets are arrays of the computation, so that they can be learned or chosen in it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array
from refops.errors import blame, expect
from refops.storage import calibration, codec
from refops.storage.containers import native
from refops.storage.encoding import LARGEST_OFFSET, as_tiling, check_scale_rank, takes_offset
from refops.storage.formats import Format, format_named
from refops.storage.rounding import Rounding, check_rounding
from refops.storage.tensor import FLOAT32, Encoding, Tensor, real_operand
from refops.storage.tiling import Tiling


def fake_quantize(
    x: Tensor,
    dtype: str,
    scale: Any,
    offset: Any = 0,
    axis: int | None = None,
    block: int | None = None,
    *,
    rounding: Rounding | None = None,
) -> Array:
    """`Encoding(dtype, scale, offset, axis, block).fake_quantize(x)`, where `scale` and `offset` may be traced.

    An offset may be a float, to be learned; it is rounded to even. With q for the code, the gradients are those
    of learned-step-size quantization, without its gradient scale:

                       x    scale                     offset
        in range       1    q - offset - x / scale    0
        saturated      0    q - offset                -scale

    A traced scale of zero, as from data that is all zeros, gives zeros. Other traced numbers that an Encoding
    would refuse give NaN.

    >>> fake_quantize(np.float32([0.3, 9]), "qsymm_s4", 0.25)
    array([0.25, 1.75], dtype=float32)
    """
    with blame("fake_quantize"):
        format, tiling = format_named(dtype), as_tiling(axis, block)
        check_rounding(rounding)
        expect(format.bits <= 32, "dtype", repr(dtype), "one of at most 32 bits")
        if _is_known(offset) and np.asarray(offset := _on_host(offset)).dtype.kind == "f":
            expect(np.isfinite(offset).all(), "offset", "not finite", "an integer, or a float to round to one")
            offset = np.rint(offset).clip(-2 * LARGEST_OFFSET, 2 * LARGEST_OFFSET).astype(np.int32)
        if not _is_known(scale):
            check_scale_rank(tuple(scale.shape), tiling)
        # What is traced is left out, so that an Encoding can check the rest.
        known = Encoding(
            dtype,
            scale if _is_known(scale) else np.ones(scale.shape, np.float32),
            offset if _is_known(offset) else np.zeros(offset.shape, np.int32),
            axis,
            block,
        )
        expect(known.is_quantized, "scale", repr(scale), f"a positive one, and a type that takes it, not {dtype}")
        if _is_known(scale) and _is_known(offset) and backends.owner(real_operand(x)[0]) is backends.HOST:
            return known.fake_quantize(x, rounding)
        x = FLOAT32.encode(x)
        known.check_shape(tuple(x.shape))
        numbers = [np.asarray(known.scale, np.float32) if _is_known(scale) else scale]
        if known.has_offset or not _is_known(offset):
            numbers.append(np.asarray(known.offset, np.float32) if _is_known(offset) else offset)
        adapter = backends.common([x, *numbers])
        compiled = _compiled(adapter, _learned, format, tiling, rounding)
        return compiled(*(backends.move(array, adapter) for array in (x, *numbers)))


def choose_scale(
    x: Tensor, dtype: str, axis: int | None = None, block: int | None = None, *, power_of_two: bool = False
) -> tuple[Array, Array]:
    """The scales and offsets of `Encoding.from_data`, worked out in float32 on the library of `x`, which may be traced.

    They carry no gradient, so `fake_quantize(x, dtype, *choose_scale(x, dtype))` passes that of x straight through.

    >>> choose_scale(np.float32([-1, 6.5]), "qasymm_u4")
    (array(0.5, dtype=float32), array(2, dtype=int32))
    """
    with blame("choose_scale"):
        format, tiling, x = format_named(dtype), as_tiling(axis, block), FLOAT32.encode(x)
        calibration.check_choice(format, power_of_two)
        tiling.check_axis(tuple(x.shape))
        expect(0 not in x.shape, "the shape", tuple(x.shape), "one with elements")
        scale, offset = _compiled(backends.owner(x), _chosen, format, tiling, power_of_two)(x)
        return native(scale), native(offset)


def _is_known(numbers: Any) -> bool:
    return not hasattr(numbers, "shape") or backends.owner(numbers).is_known(numbers)


def _on_host(numbers: Any) -> Any:
    return backends.to_host(numbers) if hasattr(numbers, "shape") else numbers


@functools.lru_cache(256)
def _compiled(adapter: Adapter, function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    return adapter.compile(functools.partial(function, adapter, *settings))


def _chosen(adapter: Adapter, format: Format, tiling: Tiling, power_of_two: bool, x: Array) -> tuple[Array, Array]:
    low, high = calibration.extremes(adapter, adapter.stop_gradient(x), tiling)
    return calibration.covering(adapter, format, low, high, power_of_two)


def _learned(
    adapter: Adapter,
    format: Format,
    tiling: Tiling,
    rounding: Rounding | None,
    x: Array,
    scale: Array,
    offset: Array = None,
) -> Array:
    xp, fixed = adapter.xp, adapter.stop_gradient
    scale = adapter.astype(scale, "float32")
    valid, whole = (scale >= 0) & (scale < math.inf), 0
    if offset is not None:
        offset = xp.broadcast_to(adapter.astype(offset, "float32"), scale.shape)
        whole = xp.round(fixed(offset))
        valid &= abs(whole) <= (LARGEST_OFFSET if takes_offset(format, tiling) else 0)
    encoding = Encoding.unchecked(format, fixed(scale), whole, tiling)
    codes = codec.encode(adapter, fixed(x), encoding, rounding)
    value = xp.where(tiling.spread(adapter, valid, x.shape), codec.decode(adapter, codes, encoding), math.nan)

    # A function that is linear in x, scale and offset, with the slopes of the table above.
    levels, saturated = codec.levels(adapter, codes, encoding), codec.saturates(adapter, fixed(x), encoding, rounding)
    scale = tiling.spread(adapter, scale, x.shape)
    slope = xp.where(saturated, levels, levels - fixed(x / scale))
    like = xp.where(saturated, 0.0, x) + xp.where(slope == slope, slope, 0.0) * scale
    if offset is not None and takes_offset(format, tiling):
        like -= xp.where(saturated, fixed(scale), 0.0) * tiling.spread(adapter, offset, x.shape)
    return adapter.with_gradient(value, like, xp.ones_like(saturated))
