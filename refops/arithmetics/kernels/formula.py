"""The operator's own formula: decode, compute, encode."""

from collections.abc import Collection

from refops.arithmetics import faults
from refops.arithmetics.kernel import Kernel, Operands
from refops.arithmetics.moving import move_samples
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.rules import CONTROLS
from refops.storage import INT32, INT64
from refops.storage.tensor import PLAIN


class Formula(Kernel):
    def setup(self) -> None:
        rule = self.op.rule
        from_integers = all(encoding.is_integer for encoding in self.call.data.values())
        stays_small = rule.positions or (rule.moves and from_integers)
        if self.call.to.storage == "int64" and not stays_small:
            self.faults = (_too_wide,)
        self.widened = [name for name, e in self.call.data.items() if e.storage == "uint32" and self.domain == INT64]
        self.faults += (_unsigned_too_wide,) * len(self.widened)

    @property
    def tabulated(self) -> bool:
        return self.call.op.tabulated

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        if name in CONTROLS:
            return data
        return self.op.arrange(xp, name, xp.recode(data, self.call.data[name], self.domain))

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        """The results, in the domain."""
        return self.call.apply(self.op.kernel, xp, operands)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        values = self.compute(xp, operands)
        results = tuple([self.write(xp, slot, y) for slot, y in enumerate(values)])
        if _too_wide in self.faults:
            results = (*results, self._overflow(xp, operands, values[0], results[0]))
        for name in self.widened:  # where a library's int64 has only 32 bits, the upper half of uint32 turns negative
            results = (*results, faults.report(xp, operands[name] < 0, operands[name]))
        return results

    def run_samples(self, xp: Maths, operands: Operands, mapped: Collection[str]) -> Arrays | None:
        return None if self.faults else move_samples(xp, self.call, operands, mapped)

    def write(self, xp: Maths, slot: int, y: Array) -> Array:
        target, kind = self.call.outputs[slot].encoding, xp.adapter.type_name(y)
        if target.is_integer and slot in self.op.rule.positions:
            return xp.cast(y, target.storage)
        return xp.recode(y, self.domain if kind == self.domain.storage else PLAIN[kind], target)

    def _overflow(self, xp: Maths, operands: Operands, value: Array, result: Array) -> faults.Report:
        """Where a library's int64 has only 32 bits, whether the result needs more."""
        if xp.iinfo(result.dtype).bits == 64:
            return None
        if self.domain.is_integer:
            reals = {name: x if name in CONTROLS else xp.cast(x, "float32") for name, x in operands.items()}
            estimate = self.compute(Maths(xp.adapter), reals)[0]
            has_wrapped = abs(estimate - xp.cast(result, "float32")) >= 2.0**31
            bad = has_wrapped & xp.isfinite(estimate)
        else:
            estimate = xp.div(xp.cast(value, "float32"), xp.decode(xp.ones_like(result), self.call.to))
            bad = (estimate >= 2.0**31) | (estimate < -(2.0**31))
        return faults.report(xp, bad, xp.encode(xp.log2(xp.clip(abs(estimate), 1.0, 2.0**63)), INT32))


def _unsigned_too_wide(wrapped: int) -> str:
    return f"a uint32 operand holds {wrapped + 2**32}, expected under 2^31 to be an int64 without JAX's 64-bit mode"


def _too_wide(power: int) -> str:
    return f"an int64 result is over 2^{power}, expected one of 32 bits without JAX's 64-bit mode"
