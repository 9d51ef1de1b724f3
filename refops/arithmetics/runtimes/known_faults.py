"""The layers on which a real runtime can be at fault, where its arithmetic here gives the right value instead."""

import numpy as np

from refops import ops
from refops.ops.core.operator import Call


def _of_both(call: Call) -> str | None:
    x, to = call.inputs[0].encoding, call.to
    match call.op:
        case ops.Quantize() if x.is_float:
            return "it gives the lowest code for NaN, and for values of 2^31 steps or more"
        case ops.Activation(function="hard_swish") if x.is_quantized and x.scale < to.scale / 512:
            return "its 16-bit shift overflows, as the output's scale is over 512 times the input's"
        case ops.Resize(method="bilinear") if (
            x.storage in ("int8", "int16") and call.outputs[0].size > 4 * call.inputs[0].size
        ):
            return "it reads past the input when it enlarges by many times"
    return None


def _of_division(call: Call) -> str | None:
    if call.op.variant == "div" and call.is_quantized:
        return "it shifts by more than 31 bits when a quotient is under a step"
    return None


def of_litert(call: Call) -> str | None:
    x, others = call.inputs[0], [y.encoding for y in call.inputs[1:]]
    is_dynamic = x.encoding.is_float and call.is_quantized
    match call.op:
        case ops.BatchMatMul() if x.encoding.is_quantized and others[0].axis is not None:
            return "it reads a scale for each channel as 0"
        case ops.BatchMatMul() if is_dynamic and np.count_nonzero(np.array(x.shape[:-2]) > 1) > 1:
            return "it takes the scales of other rows when the input has several batch axes"
        case ops.DepthwiseConvolution2d() if is_dynamic and others[0].axis is None:
            return "it reads past the weights' one scale"
        case ops.FullyConnected() if is_dynamic:
            return "it gives a weight of -128 the wrong sign where the input is negative"
        case ops.FullyConnected() if (
            call.to.is_quantized and x.encoding.scale * np.max(others[0].scale) > call.to.scale
        ):
            return "it gives the lowest code for results of 2^31 steps or more"
        case ops.ElementwiseBinary(operation="sub") if call.to.storage == "int16" and call.to.is_quantized:
            if max(x.encoding.scale, others[0].scale) >= 2**14 * call.to.scale:
                return "its shift overflows, as an input's scale is over 2^14 times the output's"
        case ops.Prelu() if others[0].storage == "int16":
            return "it reads an int16 alpha as int8"
        case ops.Normalization():
            return "it leaves out the last channel of each window"
        case ops.UnidirectionalSequenceLstm(activation="none"):
            return "it reads stale memory when there is no activation"
    return _of_both(call)


def of_litert_2_3(call: Call) -> str | None:
    if call.op.variant == "sum" and call.is_quantized and call.to.storage != "uint8":
        return "it reads int8 and int16 codes as uint8"
    return _of_division(call) or of_litert(call)


def of_micro(call: Call) -> str | None:
    x = call.inputs[0].encoding
    match call.op:
        case ops.SpaceToBatchNd() | ops.BatchToSpaceNd():
            return "it pads with the code 0, and keeps the file's shapes, which converters write for a batch of 1"
        case ops.DepthwiseConvolution2d():
            if call.inputs[1].shape[-1] not in call.inputs[0].shape:
                return "it takes the depth multiplier from the option, even where that disagrees with the shapes"
        case ops.TransposeConvolution2d() if x.storage == "int16" and "bias" in call.names:
            if call.data["bias"].storage == "int32":
                return "it reads an int32 bias as int64"
        case ops.DetectionPostProcess(use_regular_nms=False) if call.op.max_classes_per_detection > 1:
            return "it misplaces its results when a detection has several classes"
        case ops.UnidirectionalSequenceLstm() if call.op.activation != "tanh":
            return "it applies tanh to the cell state, whatever the activation"
    return _of_division(call) or _of_both(call)
