"""Rules: which encodings an operator takes, computes in, and gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from refops.ops.core.fields import Condition
from refops.storage import BOOL, FLOAT32, INT32, INT64, Encoding

Encodings: TypeAlias = tuple[Encoding, ...]
Operands: TypeAlias = Mapping[str, Encoding]

ANYTHING = Condition("any type", lambda encoding: True)
NUMBERS = Condition("a number type", lambda encoding: encoding != BOOL)
INTEGERS = Condition("plain integers", lambda encoding: encoding.is_integer)
BOOLS = Condition("bool", lambda encoding: encoding == BOOL)

CONTROLS = {"indices": INTEGERS, "condition": BOOLS}
"""Operands of these names steer an operator. They are not among its data, and its kernel gets them as stored."""


def holding(encodings: Iterable[Encoding]) -> Encoding:
    """One encoding for the values of all of them, wherever each element may move."""
    first, *others = list(encodings) or [FLOAT32]
    if first.axis is None and all(encoding == first for encoding in others):
        return first
    return INT64 if all(encoding.is_integer for encoding in (first, *others)) else FLOAT32


def codes_of(encoding: Encoding) -> Encoding:
    """The encoding in which the same stored numbers stand for themselves."""
    return Encoding(encoding.dtype, 1 if encoding.format.kind == "quantized" else None)


def _like_first(data: Operands) -> Encoding:
    first = next(iter(data.values()), FLOAT32)
    return first if first.is_float or holding(data.values()).is_integer else FLOAT32


def _integers_or_like_first(data: Operands) -> Encoding:
    shared = holding(data.values())
    return shared if shared.is_integer else _like_first(data)


def _shared(data: Operands, to: Encoding) -> Encoding:
    shared = holding(data.values())
    return INT64 if shared.is_integer and to == INT64 else shared


def _integers_or_float(data: Operands, to: Encoding) -> Encoding:
    shared = _shared(data, to)
    if not (shared.is_integer and to.is_integer):
        return FLOAT32
    return INT32 if shared.format.bits < 32 else shared  # a short integer wraps once, as it is stored


def _has_ordered_codes(encoding: Encoding) -> bool:
    return encoding.format.kind != "small float"


def _shared_in_order(data: Operands, to: Encoding) -> Encoding:
    shared = _shared(data, to)
    return shared if _has_ordered_codes(shared) else FLOAT32


def _codes_if_unchanged(data: Operands, to: Encoding) -> Encoding:
    unchanged = holding([*data.values(), to]) == to
    return to if unchanged and not to.is_float and _has_ordered_codes(to) else _integers_or_float(data, to)


def _in_order(data: Operands, to: Encoding) -> Encoding:
    """Codes have the order of their values, unless they are too wide for float32 to tell those apart."""
    shared = holding(data.values())
    is_wide = shared.is_quantized and shared.storage in ("int32", "int64")
    return FLOAT32 if shared.is_float or shared == BOOL or is_wide or not _has_ordered_codes(shared) else shared


@dataclass(frozen=True)
class Rule:
    """All that an operator says about encodings. The functions get its data operands' encodings, by name."""

    takes: Condition = NUMBERS
    gives: Condition = NUMBERS
    default: Callable[[Operands], Encoding | Encodings] | None = _like_first
    """The encoding of all outputs, or of each, without `to`. None makes `to` required."""
    domain: Callable[[Operands, Encoding], Encoding] = lambda data, to: FLOAT32
    """The encoding that the kernel's operands are brought to, and that its results are in."""
    view: Callable[[Operands, Encoding], tuple[Operands, Encoding]] | None = None
    """The encodings that the computation goes by, if not the tensors' own."""
    moves: bool = False
    """Whether each output is one of the values given, so that the kernel can work on the stored ones."""
    rearranges: bool = False
    """Whether, besides, the values do not decide where each goes, so that scales can move with them."""
    positions: tuple[int, ...] = ()
    """The outputs that are positions or sizes: plain integers, whatever the data is."""


REAL = Rule()
"""Computes new values, in float32."""
EXACT = Rule(default=_integers_or_like_first, domain=_integers_or_float)
"""The same, but plain integers in and out stay integers."""
CLAMPS = replace(EXACT, domain=_codes_if_unchanged)
"""The same, but on the codes where the encoding stays, as encoding keeps the order of values."""
SELECTS = Rule(ANYTHING, ANYTHING, default=lambda data: holding(data.values()), domain=_shared_in_order, moves=True)
"""Picks among its operands' values, as a maximum does."""
MOVES = replace(SELECTS, domain=_shared, rearranges=True)
"""Puts its operands' values in other places."""
JOINS = replace(MOVES, domain=lambda data, to: holding([to]))
"""The same, but values meet in the output's encoding, so that those which have it already stay as stored."""
COMPARES = Rule(ANYTHING, BOOLS, default=lambda data: BOOL, domain=_in_order)
"""Tells the order of values."""
LOCATES = Rule(ANYTHING, domain=_in_order, positions=(0,))
"""Gives positions that the order of values decides."""
LOGICAL = replace(SELECTS, takes=BOOLS, gives=BOOLS)
"""Takes and gives bool."""
