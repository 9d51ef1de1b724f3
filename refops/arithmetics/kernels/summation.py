"""TFLite Micro's int8 ADD_N and CUMSUM."""

from refops.arithmetics.fixed_point import Multiplier
from refops.arithmetics.kernels.integer import IntegerKernel
from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths

_HEADROOM = 19  # the codes are shifted left by 20 bits, and halved


class ShiftedSum(IntegerKernel):
    """The operator's own sum of codes. It starts from the code 0, and not from real zero, as the runtime's does."""

    types = ("int8",)

    def check(self) -> None:
        super().check()
        for name, encoding in self.call.data.items():
            self.expect(encoding == self.x, name, encoding, f"{self.x}, as the first operand is")

    def setup(self) -> None:
        self.to_output = Multiplier(self.ratio(self.x.scale, 2.0**-_HEADROOM))

    def compute(self, xp: Maths, *operands: Array) -> Array:
        return self.to_output(xp, (self.op.kernel(xp, *operands) - self.x.offset) << _HEADROOM)
