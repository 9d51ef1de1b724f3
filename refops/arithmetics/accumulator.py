"""The register that holds a sum of products."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from refops.arithmetics import wide
from refops.arithmetics.wide import Wide
from refops.arrays.adapter import Array
from refops.errors import blame, expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage.encoding import is_integer

_LOWEST = -(2**63)


@dataclass(frozen=True)
class Accumulator:
    """A signed register of 2 to 64 bits. "wrap" takes the exact sum modulo 2^bits, and "saturate" clamps it."""

    bits: int = 32
    overflow: Literal["wrap", "saturate"] = "wrap"
    exceptions: "Callable[[Call], Accumulator | None] | None" = field(default=None, repr=False)
    """Gives another accumulator for the calls that have one."""

    def __post_init__(self) -> None:
        with blame("Accumulator"):
            expect(is_integer(self.bits) and 2 <= self.bits <= 64, "bits", repr(self.bits), "an integer from 2 to 64")
            expect(self.overflow in ("wrap", "saturate"), "overflow", repr(self.overflow), "'wrap' or 'saturate'")
        vars(self)["bits"] = int(self.bits)

    def for_call(self, call: Call) -> "Accumulator":
        return (self.exceptions(call) if self.exceptions else None) or self

    def add(self, xp: Maths, *terms: Wide) -> Wide:
        """What it holds of the terms' sum: one int32 array, where that has the bits."""
        wraps = self.overflow == "wrap"
        if xp.wide and not (wraps and self.bits <= 32 and terms[0][0].dtype == terms[-1][0].dtype == xp.int32):
            return [self._in_64_bits(xp, terms)]
        if wraps and self.bits <= 32:
            total = wide.to_int32(terms[0])
            for term in terms[1:]:
                total = total + wide.to_int32(term)
            return [wide.sign_extended(total, self.bits)]
        exact = wide.add(*terms, wide.of(0, wide.limbs_for(self.bits) + 1))
        held = wide.wrapped(exact, self.bits) if wraps else wide.saturated(xp, exact, self.bits)
        return held if self.bits > 32 else [wide.to_int32(held)]

    def _in_64_bits(self, xp: Maths, terms: tuple[Wide, ...]) -> Array:
        total, *rest = (wide.to_int64(xp, term) for term in terms)
        low, high = -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        for term in rest:
            if self.overflow == "saturate" and wide.is_int64(xp, terms[-1]):  # only a bias can outgrow int64
                below, above = xp.clip(total, _LOWEST, 0), xp.clip(total, 0, ~_LOWEST)
                term = xp.minimum(xp.maximum(term, _LOWEST - below), ~_LOWEST - above)
            total = total + term
        total = wide.sign_extended(total, self.bits, 64) if self.overflow == "wrap" else xp.clip(total, low, high)
        return xp.cast(total, "int32") if self.bits <= 32 else total
