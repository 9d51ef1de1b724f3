"""What the integer kernels share, and the table of where the two runtimes differ."""

from dataclasses import dataclass
from typing import Any, ClassVar

from refops.arrays.adapter import Array, Arrays
from refops.errors import RefopsError, expect
from refops.ops.core.call import Call
from refops.ops.core.maths import Maths
from refops.storage import Encoding, TensorInfo


@dataclass(frozen=True)
class Runtime:
    name: str
    microcontroller: bool
    """It has no uint8 kernels, and its own LSTM; and its 8-bit logistic and tanh use no float."""
    dense_in_float64: bool
    """FullyConnected rescales in float64, and so rounds once."""


RUNTIMES = {
    "litert": Runtime("litert", microcontroller=False, dense_in_float64=True),
    "tflite-micro": Runtime("tflite-micro", microcontroller=True, dense_in_float64=False),
}
EIGHT_BITS = ("int8", "uint8")


class IntegerKernel:
    """Reads codes as int32 less their offset. `compute` gives the output in that form, and it then saturates."""

    types: ClassVar[tuple[str, ...]] = (*EIGHT_BITS, "int16")
    tabulated = False

    def __init__(self, call: Call, runtime: Runtime) -> None:
        self.call, self.runtime, self.x, self.to = call, runtime, call.inputs[0].encoding, call.to
        self.op: Any = call.op
        self.check()

    def check(self) -> None:
        """Refuse what the runtime has no kernel for."""
        self.check_types(self.call.operands)

    def check_types(self, operands: Any) -> None:
        types = [name for name in self.types if name != "uint8" or not self.runtime.microcontroller]
        self.need("the input", self.call.inputs[0], *types)
        for name, x in {**operands, "the output": self.call.outputs[0]}.items():
            self.need(name, x, self.x.storage)

    def need(self, name: str, x: TensorInfo, *types: str, axis: int | None = None) -> None:
        """A quantized tensor of one of the `types`, with one scale, or one for each index of `axis`."""
        encoding = x.encoding
        on_axis = encoding.axis is None or encoding.axis % x.ndim == axis
        self.expect(encoding.is_quantized and encoding.storage in types and on_axis, name, encoding, " or ".join(types))

    def expect(self, holds: object, name: str, got: object, expected: object) -> None:
        expect(holds, name, got, f"{expected}, for the integer kernel of {self.runtime.name!r}")

    def need_output(self, scale: float, offset: int, *, checked: bool = True) -> None:
        """The runtime's kernel writes one encoding only. Unless it checks that, it does so whatever is declared."""
        fits = abs(self.to.scale / scale - 1) < 1e-3 and self.to.offset == offset
        declared, self.to = self.to, Encoding(self.to.dtype, scale, offset)
        self.expect(fits or not checked, "the output", declared, self.to)

    def scale(self, name: str) -> Any:
        return self.call.operands[name].encoding.scale

    def read(self, xp: Maths, call: Call, name: str, data: Array) -> Array:
        offset = call.operands[name].encoding.offset
        return xp.cast(data, "int32") - offset if offset else xp.cast(data, "int32")

    def evaluate(self, xp: Maths, call: Call, operands: Arrays) -> Arrays:
        return (store(xp, self.compute(xp, *operands), self.to),)

    compute: Any


def store(xp: Maths, y: Array, encoding: Encoding) -> Array:
    return xp.cast(xp.clip(y + encoding.offset if encoding.offset else y, *encoding.code_range), encoding.storage)


def no_kernel(what: str, runtime: Runtime) -> RefopsError:
    return RefopsError(f"{what} has no integer kernel in {runtime.name!r} arithmetic; 'armnn' computes it in float")
