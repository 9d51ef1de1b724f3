"""Integers of more than 32 bits, as lists of int32 arrays: 14 bits in each, the lowest first, the last signed."""

import itertools
import math
from typing import Any, TypeAlias

import numpy as np

from refops.adapter import Array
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
        rest = (rest >> BITS) + limb
    return [*limbs, rest]


def add(*terms: Wide) -> Wide:
    return carry([sum(column[1:], column[0]) for column in itertools.zip_longest(*terms, fillvalue=0)])


def multiply(a: Wide, b: Wide, *plus: Wide) -> Wide:
    return add(*([0] * i + [x * y for y in b] + [0] for i, x in enumerate(a)), *plus)


def to_float(xp: Maths, x: Wide) -> Array:
    total = xp.cast(x[-1], "float32")
    for limb in x[-2::-1]:
        total = total * 2.0**BITS + xp.cast(limb, "float32")
    return total


def to_int32(x: Wide) -> Array:
    return sum(limb << BITS * i for i, limb in enumerate(x[:3]))


def rounded_product(xp: Maths, x: Wide, real: Any, nudge: Array = None) -> Array:
    """⌊x·real + nudge·2^-55 + 1/2⌋, exactly, for float64 values of `real`."""
    ratios = [value.as_integer_ratio() for value in np.ravel(real).tolist()]
    point = max([4 * (nudge is not None), 1, *(math.ceil((d.bit_length() - 1) / BITS) for _, d in ratios)])
    whole = np.array([(n << point * BITS) // d for n, d in ratios], object)
    limbs = of(whole, math.ceil(int(whole.max(initial=1)).bit_length() / BITS))
    factor = [xp.constant(np.reshape(limb, np.shape(real)), "int32") for limb in limbs]
    half = [*[0] * (point - 1), 2 ** (BITS - 1), 0]
    nudges = [] if nudge is None else [[*[0] * (point - 4), nudge << 4 * BITS - 55]]
    return to_int32(multiply(x, factor, half, *nudges)[point:])
