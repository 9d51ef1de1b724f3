"""What LiteRT's reference kernels and TFLite Micro share."""

from refops import ops
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels import (
    activation,
    elementwise,
    floats,
    products,
    recurrence,
    softmax,
    spatial,
    unary,
    unscaled,
)
from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.rescale import Rescale
from refops.ops.core.operator import Call


def rescale_of_wide_sums(call: Call) -> Rescale | None:
    return Rescale(rounding="reduced") if products.has_wide_sums(call) else None


def accumulator_of_wide_sums(call: Call) -> Accumulator | None:
    return Accumulator(64) if products.has_wide_sums(call) else None


TFLITE = Arithmetic(
    name="tflite",
    rescale=Rescale(rounding="twice", exceptions=rescale_of_wide_sums),
    accumulator=Accumulator(32, exceptions=accumulator_of_wide_sums),
    kernels={
        ops.Operator: (spatial.Move, unscaled.Unscaled),
        ops.Activation: (
            activation.Relu,
            activation.LeakyRelu,
            activation.HardSwish,
            activation.InterpolatedSigmoid,
            unary.Abs,
        ),
        ops.ArgMinMax: (floats.ArgExtreme, Formula),
        ops.ArgSort: Formula,
        ops.BatchMatMul: products.TFLiteProduct,
        ops.Cast: unscaled.Cast,
        ops.Comparison: elementwise.Compare,
        ops.Convolution2d: (products.TFLiteProduct, floats.Clamped),
        ops.Convolution3d: floats.Clamped,
        ops.DepthwiseConvolution2d: (products.TFLiteProduct, floats.Clamped),
        ops.Dequantize: Formula,
        ops.DetectionPostProcess: Formula,
        ops.ElementwiseBinary: (
            elementwise.AddOrSubtract,
            elementwise.Multiply,
            elementwise.ByteDivide,
            elementwise.SquaredDifference,
            floats.Clamped,
            floats.MaximumOrMinimum,
        ),
        ops.ElementwiseUnary: (unary.Abs, unary.Rsqrt),
        ops.Fill: Formula,
        ops.FullyConnected: (products.TFLiteProduct, floats.Clamped),
        ops.Gather: unscaled.EmbeddingLookup,
        ops.L2Normalization: spatial.L2Normalization,
        ops.LogSoftmax: softmax.ByteLogSoftmax,
        ops.Mean: spatial.MeanOrSum,
        ops.Pooling2d: (spatial.AveragePool, floats.MaxPool, floats.Clamped),
        ops.Prelu: elementwise.Prelu,
        ops.Quantize: (elementwise.Requantize, Formula),
        ops.Rank: Formula,
        ops.Reduce: (spatial.MeanOrSum, floats.Extreme),
        ops.Resize: (spatial.Bilinear, floats.Bilinear),
        ops.Shape: Formula,
        ops.Softmax: (softmax.ShortSoftmax, softmax.ByteSoftmax),
        ops.Svdf: recurrence.IntegerSvdf,
        ops.TransposeConvolution2d: (products.TFLiteProduct, floats.Clamped),
    },
)
