"""Choosing scales and offsets from data. It is written for any array library, so the data may be traced."""

from refops.arrays import bits
from refops.arrays.adapter import Adapter, Array
from refops.errors import expect
from refops.storage.formats import Format
from refops.storage.tiling import Tiling

SMALLEST_SCALE = 2.0**-126  # the smallest float32 that is not subnormal


def check_choice(format: Format, power_of_two: bool) -> None:
    expect(format.kind in ("quantized", "small float"), "dtype", repr(format.name), "a q... type or a small float")
    expect(isinstance(power_of_two, bool), "power_of_two", repr(power_of_two), "True or False")
    expect(not (power_of_two and format.asymmetric), "dtype", repr(format.name), "a symmetric one, for power_of_two")


def extremes(adapter: Adapter, x: Array, tiling: Tiling) -> tuple[Array, Array]:
    """The lowest and the highest element of each tile. What is not finite counts as 0."""
    xp = adapter.xp
    x = xp.where(xp.isfinite(x), x, 0.0)
    return tiling.reduce(adapter, xp.min, x), tiling.reduce(adapter, xp.max, x)


def covering(adapter: Adapter, format: Format, low: Array, high: Array, power_of_two: bool) -> tuple[Array, Array]:
    """The finest scales, and their offsets, that cover `low` to `high` and hold zero exactly.

    With `power_of_two` they are OCP Microscaling's, which put the largest size in the format's top exponent,
    where it may saturate.
    """
    xp = adapter.xp
    low, high = xp.minimum(low, 0.0), xp.maximum(high, 0.0)
    size, zeros = xp.maximum(-low, high), xp.zeros_like(low, dtype=xp.int32)
    if power_of_two:
        size = adapter.xp.clip(size, SMALLEST_SCALE * 2**format.top_exponent, 2.0**127)
        return bits.power_of_two(adapter, bits.exponent(adapter, size) - format.top_exponent), zeros
    if not format.asymmetric:
        return _usable(adapter, adapter.divide(size, float(format.high))), zeros
    # Halves, as the whole span may overflow.
    scale = _usable(adapter, adapter.divide(high / 2 - low / 2, (format.high - format.low) / 2))
    return scale, adapter.astype(xp.round(adapter.divide(-low, scale)), "int32") + int(format.low)


def _usable(adapter: Adapter, scale: Array) -> Array:
    return adapter.xp.where(scale > 0, adapter.xp.maximum(scale, SMALLEST_SCALE), 1.0)
