"""Matrix products from 8 bits to an output that has no codes to rescale to."""

from refops.arithmetics import sums, wide
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import IntegerKernel
from refops.arithmetics.kernels.products import terms
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import Encoding

_CODES = Encoding("qsymm_s8", 1)


class MatMulToFloat(IntegerKernel):
    """The exact sums of the steps' products, times both scales."""

    output, fuses = "float32", False

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        is_plain = not (vars(call.op)["adjoint_x"] or vars(call.op)["adjoint_y"])
        are_bytes = all(encoding.storage == "int8" for encoding in call.data.values())
        return super().fits(call, arithmetic) and is_plain and are_bytes and call.to.storage == cls.output

    def check(self) -> None:
        for name, x in self.call.operands.items():
            self.need(name, x, "int8")

    def setup(self) -> None:
        self.sums = sums.Sums.of(self.x, self.call.data["y"], terms(self.call))

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.op.arrange(xp, name, sums.read_factor(xp, data, self.call.data[name]))

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        total = wide.to_float(xp, self.sums(xp, self.op.kernel, operands["x"], operands["y"]))
        return (xp.mul(total, self.x.scale * self.scale("y")),)


class MatMulOfCodes(MatMulToFloat):
    """To int32 it gives the sums of the codes' products, whatever the scales and offsets."""

    output = "int32"

    def check(self) -> None:
        """Any scales will do."""

    def setup(self) -> None:
        self.sums = sums.Sums.of(_CODES, _CODES, terms(self.call))

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.op.arrange(xp, name, sums.read_factor(xp, data, _CODES))

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        return (wide.to_int32(self.sums(xp, self.op.kernel, operands["x"], operands["y"])),)
