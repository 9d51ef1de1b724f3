"""The ways to round a real number to a whole one."""

from typing import Any, Literal, TypeAlias, get_args

from refops.arrays.adapter import Array
from refops.errors import expect

Rounding: TypeAlias = Literal["half_away", "half_even", "half_up", "floor", "toward_zero"]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)


def check_rounding(rounding: object) -> None:
    known = rounding is None or (isinstance(rounding, str) and rounding in ROUNDINGS)
    expect(known, "rounding", repr(rounding), f"one of {', '.join(ROUNDINGS)}")


def round_whole(xp: Any, x: Array, rounding: Rounding) -> Array:
    """Floats rounded to whole ones, exactly. NaN and the infinities stay as they are."""
    match rounding:
        case "half_even":
            return xp.round(x)
        case "floor":
            return xp.floor(x)
        case "toward_zero":
            return xp.trunc(x)
        case "half_up":
            # Not floor(x + 0.5): that sum rounds, and takes 0.49999997 to 1.
            below = xp.floor(x)
            return xp.where(x - below >= 0.5, below + 1, below)
        case "half_away":
            inner = xp.trunc(x)
            return xp.where(abs(x - inner) >= 0.5, inner + xp.sign(x), inner)
