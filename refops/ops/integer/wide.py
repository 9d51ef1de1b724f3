"""Integers of more than 32 bits, as lists of int32 arrays: 14 bits in each, the lowest first, the last signed."""

import itertools
import math
from typing import Any, TypeAlias

import numpy as np

from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths

Wide: TypeAlias = list[Any]
BITS = 14  # a sum of seven products of limbs fits int32
_MASK = 2**BITS - 1


def of(x: Any, limbs: int = 3) -> Wide:
    return carry([x, *[0] * (limbs - 1)])


def carry(x: Wide) -> Wide:
    limbs, rest = [], x[0]
    for limb in x[1:]:
        limbs.append(rest & _MASK)
        rest = _total((rest >> BITS, limb))
    return [*limbs, rest]


def add(*terms: Wide) -> Wide:
    return carry([_total(column) for column in itertools.zip_longest(*terms, fillvalue=0)])


def _total(limbs: tuple[Any, ...]) -> Any:
    first, *rest = [limb for limb in limbs if not isinstance(limb, int) or limb] or [0]
    return sum(rest, first)


def multiply(a: Wide, b: Wide, *plus: Wide) -> Wide:
    return add(*([0] * i + [x * y for y in b] + [0] for i, x in enumerate(a)), *plus)


def to_float(xp: Maths, x: Wide) -> Array:
    total = xp.cast(x[-1], "float32")
    for limb in x[-2::-1]:
        total = total * 2.0**BITS + xp.cast(limb, "float32")
    return total


def to_int32(x: Wide) -> Array:
    return sum(limb << BITS * i for i, limb in enumerate(x[:3]))


class Fraction:
    """float64 values, exactly, with at least `places` limbs after the point."""

    def __init__(self, real: Array, places: int = 1) -> None:
        ratios = [value.as_integer_ratio() for value in np.ravel(real).tolist()]
        self.places = max([places, *(math.ceil((d.bit_length() - 1) / BITS) for _, d in ratios)])
        whole = np.array([(n << self.places * BITS) // d for n, d in ratios], object)
        limbs = of(whole, math.ceil(int(whole.max(initial=1)).bit_length() / BITS))
        self.limbs = [limb.astype(np.int32).reshape(np.shape(real)) for limb in limbs]

    def rounded_product(self, xp: Maths, x: Wide, nudge: Array = None) -> Array:
        """⌊x·self + nudge·2^-55 + 1/2⌋."""
        half = [*[0] * (self.places - 1), 2 ** (BITS - 1), 0]
        nudges = [] if nudge is None else [[*[0] * (self.places - 4), nudge << 4 * BITS - 55]]
        factor = [xp.constant(limb, "int32") for limb in self.limbs]
        return to_int32(multiply(x, factor, half, *nudges)[self.places :])
