"""ONNX Runtime's CPU provider on x86-64, with exact sums. It has integer kernels for 8 bits, and else uses floats."""

from refops import ops
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels import byte_products, ieee_formulas, through_floats
from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.rescale import Rescale

_PRODUCTS = (byte_products.BareSums, byte_products.ScaledSums, byte_products.ByteProduct)

ONNXRUNTIME = Arithmetic(
    name="onnxruntime",
    rounding="half_even",
    sums="native",
    rescale=Rescale(rounding="float32", precision="float32"),
    kernels={
        ops.Operator: (ieee_formulas.Overflowing, Formula),
        ops.Activation: (through_floats.RationalSigmoid, ieee_formulas.GatedHardSwish),
        ops.BatchMatMul: _PRODUCTS,
        ops.Convolution2d: _PRODUCTS,
        ops.Convolution3d: _PRODUCTS,
        ops.DepthwiseConvolution2d: _PRODUCTS,
        ops.ElementwiseBinary: (through_floats.FusedAdd, through_floats.Multiply),
        ops.FullyConnected: _PRODUCTS,
        ops.LogSoftmax: ieee_formulas.PreciseLogSoftmax,
        ops.Mean: through_floats.GlobalAverage,
        ops.Pooling2d: (through_floats.GlobalAverage, through_floats.AveragePool),
        ops.Pooling3d: (through_floats.GlobalAverage, through_floats.AveragePool),
        ops.Quantize: through_floats.QuantizeNanToLowest,
        ops.Softmax: through_floats.TableSoftmax,
    },
)
