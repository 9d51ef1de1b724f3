"""LiteRT's optimized kernels on x86-64, for the layers that XNNPACK leaves to them."""

from refops import ops
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.kernels import lanes, products, shortcuts
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes.litert import LITERT
from refops.ops.core.operator import Call


def _is_optimized(call: Call) -> bool:
    """Whether a product has more than a reference kernel, and that rounds in another way."""
    op, storage = call.op, call.inputs[0].encoding.storage
    if isinstance(op, ops.BatchMatMul) or vars(op).get("groups", 1) > 1 or vars(op).get("sparse_weights"):
        return False
    if isinstance(op, ops.DepthwiseConvolution2d):
        return storage == "int8"
    if storage != "int16":
        return True
    if any(encoding.has_offset or encoding.storage == "int64" for encoding in call.encodings):
        return False
    if isinstance(op, ops.FullyConnected):
        asks_for_wide_sums = call.irregular and "bias" not in call.names
        return call.inputs[1].encoding.storage == "int8" and not asks_for_wide_sums
    return not products.has_wide_sums(call)


def optimized_rescale(call: Call) -> Rescale:
    if _is_optimized(call):
        return Rescale(rounding="twice_half_up")
    return (LITERT.rescale or Rescale()).for_call(call)


def _accumulator(call: Call) -> Accumulator | None:
    return None if _is_optimized(call) else LITERT.accumulator.for_call(call)


OPTIMIZED = LITERT.replace(
    name="litert-optimized",
    rescale=Rescale(rounding="twice_half_up", exceptions=optimized_rescale),
    accumulator=Accumulator(32, exceptions=_accumulator),
    kernels={
        ops.Activation: (shortcuts.PowerOfTwoSigmoid, shortcuts.SignedLeakyRelu),
        ops.DepthwiseConvolution2d: (lanes.ScatteredProduct, lanes.DynamicDepthwise),
        ops.ElementwiseBinary: (lanes.Add, lanes.HugeMultiply),
        ops.FullyConnected: shortcuts.SymmetricDense,
        ops.LogSoftmax: shortcuts.LogSoftmax,
        ops.Mean: lanes.ImageMean,
        ops.Quantize: (lanes.Quantize, lanes.Requantize),
        ops.Reduce: (shortcuts.Sum, shortcuts.LoneFactor),
        ops.Resize: (shortcuts.Nearest, shortcuts.Bilinear),
        ops.Softmax: shortcuts.Softmax,
        ops.TransposeConvolution2d: lanes.ScatteredProduct,
    },
)
