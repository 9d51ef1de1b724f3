"""The register that holds a sum of products."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from refops.arithmetics import wide
from refops.arithmetics.wide import Wide
from refops.errors import blame, expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage.encoding import is_integer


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
        if self.overflow == "wrap" and self.bits <= 32:
            total = wide.to_int32(terms[0])
            for term in terms[1:]:
                total = total + wide.to_int32(term)
            return [wide.sign_extended(total, self.bits)]
        exact = wide.add(*terms, wide.of(0, wide.limbs_for(self.bits) + 1))
        held = wide.wrapped(exact, self.bits) if self.overflow == "wrap" else wide.saturated(xp, exact, self.bits)
        return held if self.bits > 32 else [wide.to_int32(held)]
