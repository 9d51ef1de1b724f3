"""LiteRT's reference kernels."""

from refops import ops
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.kernels import (
    activation,
    dynamic_range,
    elementwise,
    floats,
    lookup,
    lstm,
    matmul,
    products,
    recurrence,
    spatial,
    unary,
    unscaled,
)
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes.tflite import TFLITE, accumulator_of_wide_sums, rescale_of_wide_sums
from refops.ops.core.operator import Call


class Dense(products.TFLiteProduct):
    mixed = (("int16", "int16", "int16"), ("uint8", "uint8", "int16"))


class MatMul(products.TFLiteProduct):
    mixed = (("int8", "int8", "int8"), ("int16", "int8", "int16"))


def _has_short_weights(call: Call) -> bool:
    return call.inputs[1].encoding.storage == "int16"


def rescale_of(call: Call) -> Rescale | None:
    if _has_short_weights(call):
        return Rescale(rounding="reduced")
    is_dense = isinstance(call.op, ops.FullyConnected) and not call.op.sparse_weights
    return Rescale(rounding="float64") if is_dense else rescale_of_wide_sums(call)


def _accumulator(call: Call) -> Accumulator | None:
    return Accumulator(64) if _has_short_weights(call) else accumulator_of_wide_sums(call)


LITERT = TFLITE.replace(
    name="litert",
    rescale=Rescale(rounding="twice", exceptions=rescale_of),
    accumulator=Accumulator(32, exceptions=_accumulator),
    kernels={
        ops.Activation: (activation.FloatSigmoid, lookup.Elu, lookup.Gelu, floats.Gelu, unary.Sqrt),
        ops.BatchMatMul: (dynamic_range.DynamicProduct, matmul.MatMulOfCodes, matmul.MatMulToFloat, MatMul),
        ops.Cast: unscaled.CastOfNanToHighest,
        ops.Comparison: (elementwise.CompareAligned, elementwise.CompareAnyScales),
        ops.Convolution2d: dynamic_range.DynamicConvolution,
        ops.DepthwiseConvolution2d: dynamic_range.DynamicProduct,
        ops.ElementwiseBinary: (
            elementwise.ShiftAndAdd,
            elementwise.MultiplyFractions,
            elementwise.Divide,
            elementwise.ByteSquaredDifference,
            unscaled.BareCodes,
        ),
        ops.ElementwiseUnary: (lookup.Exp, lookup.Log, unary.Sqrt, unary.InterpolatedRsqrt, unscaled.BareCodes),
        ops.FullyConnected: (dynamic_range.DynamicProduct, Dense),
        ops.Lstm: dynamic_range.DynamicLstm,
        ops.Reduce: spatial.Prod,
        ops.ScatterNd: spatial.ScatterSum,
        ops.SequenceRnn: recurrence.DynamicRnn,
        ops.Svdf: recurrence.DynamicSvdf,
        ops.TransposeConvolution2d: dynamic_range.DynamicConvolution,
        ops.UnidirectionalSequenceLstm: (dynamic_range.DynamicLstm, lstm.FixedPointLstm),
    },
)
