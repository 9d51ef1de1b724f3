"""TFLite Micro's reference kernels."""

from refops import ops
from refops.arithmetics.kernels import activation, lstm, softmax, spatial, summation
from refops.arithmetics.runtimes.tflite import TFLITE

TFLITE_MICRO = TFLITE.replace(
    name="tflite-micro",
    types=("int8", "int16"),
    kernels={
        ops.Activation: (activation.ClampCodes, activation.FixedPointSigmoid),
        ops.AddN: summation.ShiftedSum,
        ops.CumSum: summation.ShiftedSum,
        ops.L2Normalization: spatial.UncheckedL2Normalization,
        ops.Softmax: softmax.ShortSoftmaxOfFloatTables,
        ops.UnidirectionalSequenceLstm: lstm.InterpolatingLstm,
    },
)
