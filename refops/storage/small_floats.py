"""Floats of 8 bits or fewer, to and from their bit patterns, on libraries that have no such types."""

import functools
import math

import numpy as np

from refops.arrays import bits
from refops.arrays.adapter import Adapter, Array
from refops.storage.formats import SmallFloat
from refops.storage.rounding import Rounding, round_whole


def decode(adapter: Adapter, codes: Array, format: SmallFloat) -> Array:
    """The float32 number that each code stands for."""
    return adapter.pick(adapter.from_host(_numbers(format)), adapter.astype(codes, "int32"), 0)


def encode(adapter: Adapter, x: Array, format: SmallFloat, rounding: Rounding) -> Array:
    """The code of each number. Beyond the largest finite one they saturate."""
    xp, is_nan, lowest = adapter.xp, x != x, 1 - format.bias
    x = adapter.xp.clip(x, format.low, format.high)
    # The numbers of one exponent are evenly spaced, and the subnormal ones are spaced as the lowest exponent's.
    exponents = bits.exponent(adapter, adapter.xp.clip(abs(x), math.ldexp(1, lowest), format.high))
    steps = round_whole(xp, x * bits.power_of_two(adapter, format.mantissa - exponents), rounding)
    # The steps count the leading 1, so one that rounds up to the next exponent carries into it.
    codes = ((exponents - lowest) << format.mantissa) + adapter.astype(abs(steps), "int32")
    negative = steps < 0 if format.nan == format.sign_bit else xp.signbit(x)
    codes = adapter.astype(codes, "uint8") | adapter.astype(negative, "uint8") * format.sign_bit
    return xp.where(is_nan, format.nan or 0, codes)


@functools.cache
def _numbers(format: SmallFloat) -> Array:
    exponents, mantissas = np.divmod(np.arange(format.sign_bit), 2**format.mantissa)
    leading = np.where(exponents > 0, 2**format.mantissa, 0)
    sizes = np.ldexp(leading + mantissas, np.maximum(exponents, 1) - format.bias - format.mantissa)
    beyond = np.flatnonzero(sizes > format.high)
    sizes[beyond] = math.nan
    if format.has_infinity:
        sizes[beyond[0]] = math.inf
    no_codes = np.full(256 - 2**format.bits, math.nan)
    numbers = np.concatenate([sizes, -sizes, no_codes]).astype(np.float32)
    if format.nan:
        numbers[format.nan] = math.nan
    return np.where(numbers == numbers, numbers, np.float32(math.nan))  # one NaN, whatever the code's sign
