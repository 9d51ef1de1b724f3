"""What an integer runtime leaves to the operator's own formula."""

from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.kernels.integer import has_float_activations, no_kernel, refuse_unless_clamp


class Unscaled(Formula):
    """Floats, plain integers, and codes that only move. A quantized layer is refused, never computed in float."""

    def check(self) -> None:
        call = self.call
        if not call.is_quantized:
            return
        refuse_unless_clamp(call, self.arithmetic)
        if self.op.rule.moves and len(call.encodings) == 1:
            return
        if has_float_activations(call):
            raise no_kernel(f"{self.op.label} with quantized weights under float activations", self.arithmetic)
        raise no_kernel(f"a quantized {self.op.label}", self.arithmetic)


class CastOfCodes(Unscaled):
    """Codes as numbers of an unquantized type."""

    def check(self) -> None:
        if self.call.to.is_quantized:
            super().check()
