"""Arm NN's CpuRef: decode, compute in float32, encode."""

from refops import ops
from refops.arithmetics.arithmetic import Arithmetic, Tolerance
from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.kernels.products import PRODUCTS, Product
from refops.arithmetics.kernels.rounding_lstm import RoundingLstm

ARMNN = Arithmetic(
    name="armnn",
    kernels={
        ops.Operator: Formula,
        ops.QLstm: RoundingLstm,
        **dict.fromkeys(PRODUCTS, Product),  # only for an arithmetic made from this one, with a rescale
    },
    tolerance=Tolerance(libm=True, floats="exact"),
)

NATIVE = ARMNN.replace(name="native", sums="native", tolerance=Tolerance(steps=1))
