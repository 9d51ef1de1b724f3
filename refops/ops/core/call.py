"""An operator applied to described tensors, and what it takes to compute that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, get_args

from refops.arrays.adapter import Array, Arrays
from refops.errors import expect
from refops.ops.core.maths import Maths
from refops.storage import Encoding, TensorInfo

if TYPE_CHECKING:
    from refops.ops.core.operator import Operator

Arithmetic: TypeAlias = Literal["armnn", "native", "litert", "tflite-micro"]
ARITHMETICS: tuple[str, ...] = get_args(Arithmetic)


def check_arithmetic(arithmetic: object) -> None:
    expect(arithmetic in ARITHMETICS, "arithmetic", repr(arithmetic), f"one of {', '.join(map(repr, ARITHMETICS))}")


@dataclass(frozen=True)
class Call:
    """A validated use of an operator: all that is known about it before there are values."""

    op: "Operator"
    names: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    activation: "Operator | None" = None
    """Applied to the stored output, as a model's fused activations are."""

    @cached_property
    def operands(self) -> Mapping[str, TensorInfo]:
        return dict(zip(self.names, self.inputs, strict=True))

    @cached_property
    def to(self) -> Encoding:
        """The first output's encoding."""
        return self.outputs[0].encoding

    @cached_property
    def domain(self) -> Encoding:
        return self.op.domain(self)

    @cached_property
    def _positional(self) -> int:
        return sum(name not in self.op.keywords for name in self.names)

    def of_codes(self) -> "Call":
        """The same call on the stored numbers themselves: no scales and no offsets."""

        def bare(infos: tuple[TensorInfo, ...]) -> tuple[TensorInfo, ...]:
            types = [(x.shape, x.encoding.dtype) for x in infos]
            return tuple(TensorInfo(shape, Encoding(name, 1 if name[0] == "q" else None)) for shape, name in types)

        return replace(self, inputs=bare(self.inputs), outputs=bare(self.outputs))

    def apply(self, function: Callable[..., Any], xp: Maths, operands: Arrays) -> Arrays:
        """`function(xp, *operands)`, with the keyword operands by name, and a tuple for a result."""
        count = self._positional
        if count == len(operands):
            result = function(xp, *operands)
        else:
            result = function(xp, *operands[:count], **dict(zip(self.names[count:], operands[count:], strict=True)))
        return result if isinstance(result, tuple) else (result,)


class Kernel(Protocol):
    """One arithmetic's way from stored operands to stored results."""

    @property
    def tabulated(self) -> bool:
        """Whether it is a costly function of one element, better looked up when that has 8 bits."""

    def read(self, xp: Maths, call: Call, name: str, data: Array) -> Array:
        """One operand in the form that `evaluate` wants. Done once for a constant."""

    def evaluate(self, xp: Maths, call: Call, operands: Arrays) -> Arrays: ...


class Batch(NamedTuple):
    """The leading axes along which each index of some operands gives that index of the outputs, alone."""

    axes: int = 0
    operands: tuple[str, ...] = ("x",)


class Check(NamedTuple):
    """A condition on operands' values."""

    message: str
    """With `{}` for the value at fault."""
    find: Callable[..., tuple[Array, Array]]
    """From a namespace and the operands: where they are at fault, and the integers to report there."""
