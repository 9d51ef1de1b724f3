"""LiteRT's default interpreter on x86-64: XNNPACK, and LiteRT's optimized kernels for the layers that it leaves."""

from refops import ops
from refops.arithmetics.kernels import in_float32, one_shift, unclamped
from refops.arithmetics.kernels.packed_dynamic_range import BlockDynamicProduct, PackedDynamicProduct
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes.litert_optimized import OPTIMIZED, optimized_rescale
from refops.ops.core.operator import Call


def _rescale(call: Call) -> Rescale | None:
    return None if in_float32.can_pack(call) else optimized_rescale(call)


_PRODUCTS = (in_float32.PackedProduct, PackedDynamicProduct, unclamped.Formula)

XNNPACK = OPTIMIZED.replace(
    name="xnnpack",
    rescale=Rescale(rounding="float32", precision="float32", exceptions=_rescale),
    kernels={
        ops.Activation: (in_float32.Function, one_shift.LeakyRelu),
        ops.BatchMatMul: (in_float32.PackedProduct, PackedDynamicProduct),
        ops.Convolution2d: _PRODUCTS,
        ops.DepthwiseConvolution2d: (in_float32.PackedProduct, unclamped.Formula),
        ops.ElementwiseBinary: (
            one_shift.AddOrSubtract,
            in_float32.Square,
            in_float32.Multiply,
            unclamped.Formula,
            unclamped.MaximumOrMinimum,
        ),
        ops.ElementwiseUnary: unclamped.Rsqrt,
        ops.FullyConnected: (BlockDynamicProduct, *_PRODUCTS),
        ops.Mean: in_float32.MeanOrSum,
        ops.Pooling2d: (in_float32.ClampedMaxPool, unclamped.Formula, unclamped.AveragePool),
        ops.Quantize: (in_float32.QuantizeHalfToUnsigned, in_float32.Quantize, one_shift.Requantize),
        ops.Reduce: (in_float32.MeanOrSum, unclamped.Formula),
        ops.Resize: (one_shift.Bilinear, unclamped.Bilinear),
        ops.TransposeConvolution2d: _PRODUCTS,
    },
)
