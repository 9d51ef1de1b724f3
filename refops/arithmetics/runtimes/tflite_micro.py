"""TFLite Micro's reference kernels."""

from refops import ops
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernels import activation, floats, lookup, lstm, products, softmax, spatial, summation, unscaled
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes.tflite import TFLITE
from refops.ops.core.operator import Call


class IntegerAdd(unscaled.Unscaled):
    """On plain integers it ignores the fused activation."""

    fuses = True

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.op.variant == "add" and call.to.dtype == "int32"


def has_wide_sums(call: Call) -> bool:
    """A 16-bit transposed convolution has 64 bits, whatever its bias has."""
    is_transposed = isinstance(call.op, ops.TransposeConvolution2d)
    return call.inputs[0].encoding.storage == "int16" if is_transposed else products.has_wide_sums(call)


def _rescale(call: Call) -> Rescale | None:
    return Rescale(rounding="reduced") if has_wide_sums(call) else None


def _accumulator(call: Call) -> Accumulator | None:
    return Accumulator(64) if has_wide_sums(call) else None


TFLITE_MICRO = TFLITE.replace(
    name="tflite-micro",
    types=("int8", "int16"),
    rescale=Rescale(rounding="twice", exceptions=_rescale),
    accumulator=Accumulator(32, exceptions=_accumulator),
    kernels={
        ops.Activation: (activation.ClampCodes, activation.FixedPointSigmoid),
        ops.AddN: summation.ShiftedSum,
        ops.CumSum: summation.ShiftedSum,
        ops.Activation: (activation.ClampCodes, activation.FixedPointSigmoid, lookup.EluByExp),
        ops.ArgMinMax: floats.ArgExtremeFromFirst,
        ops.Dequantize: unscaled.DequantizeByFirstScale,
        ops.ElementwiseBinary: IntegerAdd,
        ops.Gather: unscaled.EmbeddingLookupByFirstScale,
        ops.L2Normalization: spatial.UncheckedL2Normalization,
        ops.Softmax: softmax.ShortSoftmaxOfFloatTables,
        ops.UnidirectionalSequenceLstm: lstm.InterpolatingLstm,
    },
)
