"""Integers of more than 32 bits, so that they are exact on JAX without its 64-bit mode.

A wide integer is a list of limbs, the lowest first: Σ limb·2^(14·i). Each is an int32 array or a Python integer.
Once carried, all but the last are from 0 to 2^14 - 1, and the last has the sign.
Where a library has int64, one limb of that type may stand for it all: `in_limbs` gives the form above.
"""

import itertools
import math
from typing import Any, TypeAlias

from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths

Wide: TypeAlias = list[Any]
BITS = 14  # a sum of seven products of limbs fits int32
_MASK = 2**BITS - 1


def limbs_for(bits: int) -> int:
    return max(1, math.ceil(bits / BITS))


def of(x: Any, limbs: int = 3) -> Wide:
    return carry([x, *[0] * (limbs - 1)])


def is_int64(xp: Maths, x: Wide) -> bool:
    return len(x) == 1 and xp.adapter.type_name(x[0]) == "int64"


def in_limbs(xp: Maths, x: Wide) -> Wide:
    return [xp.cast(limb, "int32") for limb in of(x[0], 5)] if is_int64(xp, x) else add(x)


def carry(x: Wide) -> Wide:
    limbs, rest = [], x[0]
    for limb in x[1:]:
        limbs.append(rest & _MASK)
        rest = _total((rest >> BITS, limb))
    return [*limbs, rest]


def add(*terms: Wide) -> Wide:
    """With as many limbs as the longest term. A lone int32 may use all its bits."""
    terms = tuple(of(term[0]) if len(term) == 1 else term for term in terms)
    return _add_columns(terms)


def multiply(a: Wide, b: Wide, *plus: Wide) -> Wide:
    rows = ([0] * i + [x * y for y in b] + [0] for i, x in enumerate(a))
    return _add_columns((*rows, *plus))


def shifted_left(x: Array, count: int) -> Wide:
    """An int32 array times 2^count."""
    whole_limbs, bits = divmod(count, BITS)
    return carry([0] * whole_limbs + [limb << bits for limb in of(x)] + [0])


def sign_extended(x: Array, bits: int, width: int = 32) -> Array:
    """The lowest bits of an array of `width` bits, as a signed number."""
    spare = width - bits
    return (x << spare) >> spare if spare else x


def wrapped(x: Wide, bits: int) -> Wide:
    """x modulo 2^bits, as a signed number. x is carried, and has at least the limbs for that."""
    top = limbs_for(bits) - 1
    return [*x[:top], sign_extended(x[top], bits - top * BITS)]


def saturated(xp: Maths, x: Wide, bits: int) -> Wide:
    """x clamped to a signed number of `bits`. x is carried, and has at least the limbs for that."""
    inside = wrapped(x, bits)
    spread = carry([*inside, *[0] * (len(x) - len(inside))])
    fits = spread[-1] == x[-1]
    for ours, theirs in zip(spread[len(inside) - 1 : -1], x[len(inside) - 1 : -1], strict=True):
        fits = fits & (ours == theirs)
    sign = x[-1] >> 31  # the lowest value is the highest with every bit flipped
    highest = of(2 ** (bits - 1) - 1, len(inside))
    ends = [*(limb & ~sign for limb in highest[:-1]), highest[-1] ^ sign]
    return [xp.where(fits, limb, end) for limb, end in zip(inside, ends, strict=True)]


def to_float(xp: Maths, x: Wide) -> Array:
    """As float32: correctly rounded, for up to 49 bits."""
    if len(x) == 1:
        return xp.cast(x[0], "float32")
    x = carry([*x, 0])
    above = xp.cast(x[-1], "float32")
    for limb in x[-2:1:-1]:
        above = above * 2.0**BITS + xp.cast(limb, "float32")
    # Cut at bit 24, each part is exact, and only their sum rounds.
    below = to_int32(x[:2])
    upper = above * 2.0 ** (2 * BITS) + xp.cast(below & -(2**24), "float32")
    return upper + xp.cast(below & (2**24 - 1), "float32")


def to_int32(x: Wide) -> Array:
    """Modulo 2^32."""
    total = x[0]
    for i, limb in enumerate(x[1:3], 1):
        total = total + (limb << BITS * i)
    return total


def to_int64(xp: Maths, x: Wide) -> Array:
    """Modulo 2^64, in a library that has the type."""
    total = xp.cast(x[-1], "int64")
    for limb in x[-2::-1]:
        total = (total << BITS) + xp.cast(limb, "int64")
    return total


def _add_columns(terms: tuple[Wide, ...]) -> Wide:
    return carry([_total(column) for column in itertools.zip_longest(*terms, fillvalue=0)])


def _total(limbs: tuple[Any, ...]) -> Any:
    """The sum, with no work for the limbs that are known to be zero."""
    first, *rest = [limb for limb in limbs if not isinstance(limb, int) or limb] or [0]
    return sum(rest, first)
