"""Floats by their bits, for libraries whose arrays have `view`."""

from refops.arrays.adapter import Adapter, Array

_FRACTION_BITS, _BIAS = 23, 127


class ViewingAdapter(Adapter):
    def exponent(self, x: Array) -> Array:
        if self.type_name(x) != "float32":
            return super().exponent(x)
        return (x.view(self.xp.int32) >> _FRACTION_BITS) - _BIAS

    def power_of_two(self, exponents: Array) -> Array:
        return ((exponents + _BIAS) << _FRACTION_BITS).view(self.xp.float32)
