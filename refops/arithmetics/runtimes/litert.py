"""LiteRT's reference kernels."""

from refops import ops
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.kernels import activation, dynamic_range, elementwise, lstm, recurrence
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes.tflite import TFLITE, accumulator_of_wide_sums, rescale_of_wide_sums
from refops.ops.core.operator import Call


def _rescale(call: Call) -> Rescale | None:
    return Rescale(rounding="float64") if isinstance(call.op, ops.FullyConnected) else rescale_of_wide_sums(call)


def _accumulator(call: Call) -> Accumulator | None:
    is_short_dense = isinstance(call.op, ops.FullyConnected) and call.inputs[0].encoding.storage == "int16"
    return Accumulator(64) if is_short_dense else accumulator_of_wide_sums(call)


LITERT = TFLITE.replace(
    name="litert",
    rescale=Rescale(rounding="twice", exceptions=_rescale),
    accumulator=Accumulator(32, exceptions=_accumulator),
    kernels={
        ops.Activation: activation.FloatSigmoid,
        ops.BatchMatMul: dynamic_range.DynamicProduct,
        ops.Convolution2d: dynamic_range.DynamicConvolution,
        ops.DepthwiseConvolution2d: dynamic_range.DynamicProduct,
        ops.ElementwiseBinary: (elementwise.ShiftAndAdd, elementwise.ByteSquaredDifference),
        ops.FullyConnected: dynamic_range.DynamicProduct,
        ops.Lstm: dynamic_range.DynamicLstm,
        ops.SequenceRnn: recurrence.DynamicRnn,
        ops.Svdf: recurrence.DynamicSvdf,
        ops.TransposeConvolution2d: dynamic_range.DynamicConvolution,
        ops.UnidirectionalSequenceLstm: (dynamic_range.DynamicLstm, lstm.FixedPointLstm),
    },
)
