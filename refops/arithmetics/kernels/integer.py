"""What the integer kernels share."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Kernel, Operands
from refops.arrays.adapter import Array, Arrays
from refops.errors import RefopsError, expect, refusal
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import Encoding, TensorInfo, codec

EIGHT_BITS = ("int8", "uint8")


class IntegerKernel(Kernel):
    """Reads codes as int32 less their offset. `compute` gives the output in that form, and `store` does the rest."""

    fuses = True
    variants: ClassVar[tuple[str, ...]] = ()
    """The functions of its operator that it computes, if not all."""
    types: ClassVar[tuple[str, ...]] = (*EIGHT_BITS, "int16")
    precision: ClassVar[Any] = np.float64
    """The type that its multipliers are worked out in."""
    compute: Any
    to_output: Any = None
    """The Multiplier that gives the output's steps, if one does."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_own = not cls.variants or call.op.variant in cls.variants
        return is_own and call.is_quantized and not has_float_activations(call)

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        self.x, self.to = call.inputs[0].encoding, call.to
        refuse_unless_clamp(call, arithmetic)
        super().__init__(call, arithmetic)
        self.bounds = self.activation_range() if self.to.is_quantized else (0, 0)
        """The lowest and the highest code of the output."""

    # Refusals

    def check(self) -> None:
        self.check_types(self.call.operands)

    def check_types(self, operands: Mapping[str, TensorInfo]) -> None:
        """The input has one of its types, and the output and the `operands` have the same."""
        self.need("the input", self.call.inputs[0], *self.offered(*self.types))
        for name, x in {**operands, "the output": self.call.outputs[0]}.items():
            self.need(name, x, self.x.storage)

    def offered(self, *types: str) -> list[str]:
        return [name for name in types if name in self.arithmetic.types]

    def need(self, name: str, x: TensorInfo, *types: str, axis: int | None = None) -> None:
        """A quantized tensor of one of the `types`, with one scale, or one for each index of `axis`."""
        encoding = x.encoding
        has_codes = encoding.is_quantized and encoding.format.kind != "small float" and encoding.storage in types
        on_axis = encoding.axis is None or (encoding.axis % x.ndim == axis and not encoding.block)
        self.expect(has_codes and on_axis, name, encoding, " or ".join(types))

    def expect(self, holds: object, name: str, got: object, expected: object) -> None:
        expect(holds, name, got, f"{expected}, for the integer kernel of {self.arithmetic.name!r}")

    def need_output(self, scale: float, offset: int, *, checked: bool = True) -> None:
        """The runtime's kernel writes one encoding only. Unless it checks that, it does so whatever is declared."""
        fits = abs(self.to.scale / scale - 1) < 1e-3 and self.to.offset == offset
        declared, self.to = self.to, Encoding(self.to.dtype, scale, offset)
        self.expect(fits or not checked, "the output", declared, self.to)

    # Constants

    def scale(self, name: str) -> Any:
        return self.call.operands[name].encoding.scale

    def ratio(self, *factors: Any) -> float:
        """The product of some scales over the output's, in the kernel's precision."""
        with np.errstate(all="ignore"):
            product = self.precision(1)
            for factor in factors:
                product = product * self.precision(factor)
            return min(float(product / self.precision(self.to.scale)), 2.0**1000)

    def activation_range(self) -> tuple[int, int]:
        """CalculateActivationRangeQuantized."""
        if self.call.activation is None:
            return self.to.code_range
        clamp: Any = self.call.activation
        low, high = (codec.code(bound, self.call.to, self.arithmetic.rounding) for bound in clamp.bounds)
        return low, high

    def parameters(self) -> dict[str, Any]:
        found = {"clamp_min": self.bounds[0], "clamp_max": self.bounds[1]} if self.to.is_quantized else {}
        return found | self.to_output.parameters() if self.to_output else found

    # Running

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        offset = self.call.operands[name].encoding.offset
        return xp.cast(data, "int32") - xp.materialize(offset) if offset else xp.cast(data, "int32")

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return (self.store(xp, self.call.apply(self.compute, xp, operands)[0]),)

    def store(self, xp: Maths, y: Array) -> Array:
        """Steps from the output's zero, as its codes, after the fused activation."""
        return store(xp, y, self.to, self.bounds)


def store(xp: Maths, y: Array, encoding: Encoding, bounds: tuple[int, int] | None = None) -> Array:
    low, high = bounds or encoding.code_range
    y = xp.clip(y, xp.materialize(low - encoding.offset), xp.materialize(high - encoding.offset))
    if encoding.offset:
        y += xp.materialize(encoding.offset)
    return xp.cast(y, encoding.storage)


def has_float_activations(call: Call) -> bool:
    return bool(call.inputs) and call.inputs[0].encoding.is_float and call.to.is_float


def refuse_unless_clamp(call: Call, arithmetic: Arithmetic) -> None:
    activation: Any = call.activation
    if activation and not activation.bounds:
        raise refusal("the fused activation", activation.function, f"a ReLU or none, in {arithmetic.name!r} arithmetic")


def no_kernel(what: str, arithmetic: Arithmetic) -> RefopsError:
    return RefopsError(f"{what} has no integer kernel in {arithmetic.name!r} arithmetic; 'armnn' computes it in float")
