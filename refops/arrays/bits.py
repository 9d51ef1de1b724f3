"""Exponents and powers of two, exactly: from a float's bits where arrays have `view`."""

import numpy as np

from refops.arrays.adapter import Adapter, Array

_FRACTION_BITS, _BIAS = 23, 127


def exponent(adapter: Adapter, x: Array) -> Array:
    """⌊log2 x⌋ as int32, for x from 2^-126 to 2^127."""
    xp = adapter.xp
    if adapter.views and adapter.type_name(x) == "float32":
        return (x.view(xp.int32) >> _FRACTION_BITS) - _BIAS
    nearest = adapter.astype(xp.round(xp.log2(x)), "int32")
    return nearest - adapter.astype(x < power_of_two(adapter, nearest), "int32")


def power_of_two(adapter: Adapter, exponents: Array) -> Array:
    """2^e as float32, for int32 e from -126 to 127. Any other gives any number."""
    if adapter.views:
        return ((exponents + _BIAS) << _FRACTION_BITS).view(adapter.xp.float32)
    powers = adapter.from_host(np.ldexp(np.float32(1), np.arange(-126, 128)))
    return adapter.pick(powers, adapter.xp.clip(exponents, -126, 127) + 126, 0)
