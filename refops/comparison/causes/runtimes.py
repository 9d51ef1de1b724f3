"""The faults of the real runtimes, which refops does not share, as docs/arithmetics.md lists them.

Where a runtime leaves stale memory in some elements, a fault is known by which elements those are.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from refops import ops
from refops.arithmetics import ARITHMETICS
from refops.arrays.adapter import Array, Arrays
from refops.comparison.causes.evidence import Cause, Guess, LayerEvidence
from refops.comparison.causes.values import UNLIKELY
from refops.network import Layer
from refops.ops.lstm import Cell
from refops.storage import QTensor, Tensor
from refops.storage.tensor import stored_values


class Fault(NamedTuple):
    kind: type[ops.Operator]
    runtimes: tuple[str, ...]
    description: str
    shows: Callable[[LayerEvidence, Any], bool]
    """From the evidence in the runtime's arithmetic, and the layer's operator."""
    arises: Callable[[Layer], bool] = lambda layer: True


def guesses(evidence: LayerEvidence) -> Iterator[Guess]:
    for fault in _FAULTS:
        if type(evidence.layer.op) is fault.kind and fault.arises(evidence.layer):
            yield Guess(Cause("runtime", fault.description, names_layer=True), functools.partial(_shows, fault))


def _shows(fault: Fault, evidence: LayerEvidence) -> bool:
    for name in fault.runtimes:
        there = evidence if evidence.arithmetic == ARITHMETICS[name] else evidence.under(ARITHMETICS[name])
        if there and not there.reproduces(there.expected) and fault.shows(there, there.layer.op):
            return True
    return False


def _real(x: Tensor) -> Array:
    return x.decode() if isinstance(x, QTensor) else x


def _overflows(evidence: LayerEvidence, steps: Array) -> bool:
    """x86-64 converts a float beyond int32 to the lowest integer, and a negative offset then wraps that."""
    to = evidence.layer.outputs[0].encoding
    low, high = to.code_range
    return evidence.reproduces(np.where(abs(steps) < 2**31, evidence.expected, high if to.offset < 0 else low))


def _huge_quantize(evidence: LayerEvidence, op: ops.Quantize) -> bool:
    x, to = evidence.layer.inputs[0].encoding, evidence.layer.outputs[0].encoding
    return x.is_float and to.axis is None and _overflows(evidence, evidence.inputs[0] / np.float64(to.scale))


def _huge_dense(evidence: LayerEvidence, op: ops.FullyConnected) -> bool:
    if not (evidence.product and evidence.layer.outputs[0].encoding.is_quantized):
        return False
    return _overflows(evidence, evidence.product.whole.ideal)


def _is_tiny_hard_swish(layer: Layer) -> bool:
    x, to = layer.inputs[0].encoding, layer.outputs[0].encoding
    return layer.op.variant == "hard_swish" and _are_codes(layer) and bool(x.scale / 128 / to.scale < 2**-16)


def _one_step_from_zero(evidence: LayerEvidence, op: ops.Activation) -> bool:
    steps = evidence.actual.astype(int) - evidence.layer.outputs[0].encoding.offset
    return bool(np.all(np.where(evidence.seen(_real(evidence.inputs[0])) >= 0, steps == 1, abs(steps) == 1)))


def _multiplier_of_sum(layer: Layer) -> float:
    to = layer.outputs[0].encoding
    return float(
        2 * max(x.encoding.scale for x in layer.inputs) / 2 ** (15 if to.storage == "int16" else 20) / to.scale
    )


def _is_magnified_sum(layer: Layer) -> bool:
    return layer.op.variant in ("add", "sub") and _are_codes(layer) and _multiplier_of_sum(layer) >= 1


def _shifted_right(evidence: LayerEvidence, op: ops.ElementwiseBinary) -> bool:
    """The multiplier's shift to the left is taken for one to the right, modulo 32, which leaves little but the sign."""
    offset = evidence.layer.outputs[0].encoding.offset
    steps, wanted = evidence.actual.astype(int) - offset, evidence.seen(evidence.expected).astype(int) - offset
    return bool(np.all((abs(steps) <= _multiplier_of_sum(evidence.layer) + 1) & ((steps < 0) == (wanted < 0))))


def _are_codes(layer: Layer) -> bool:
    return all(x.encoding.is_quantized and x.encoding.axis is None for x in (*layer.inputs, *layer.outputs))


def _multiplies_depth(layer: Layer) -> bool:
    return layer.outputs[0].shape[-1] > layer.inputs[0].shape[-1]


def _short_alpha(evidence: LayerEvidence, op: ops.Prelu) -> bool:
    x, alpha = evidence.inputs
    if not isinstance(alpha, QTensor) or alpha.encoding.storage != "int16":
        return False
    misread = np.ascontiguousarray(alpha.data).reshape(-1).view(np.int8)[: alpha.data.size].astype(np.int16)
    return evidence.reproduces(evidence.last([x, QTensor(misread.reshape(alpha.shape), alpha.encoding)]))


def _short_bias(evidence: LayerEvidence, op: ops.TransposeConvolution2d) -> bool:
    """Two biases are read as one, which is so large that each channel is one end of the range throughout."""
    if [x.encoding.storage for x in evidence.layer.inputs] != ["int16", "int8", "int32"]:
        return False
    first_place = evidence.actual[: evidence.expected.shape[-1]]
    is_saturated = np.isin(first_place, evidence.layer.outputs[0].encoding.code_range)
    return bool(is_saturated.any()) and evidence.reproduces(np.resize(first_place, evidence.expected.shape))


class _TanhAtEnd(Cell):
    def hidden(self, output: Array, c: Array) -> Array:
        return output * self.xp.tanh(c)


class _MicroLstm(ops.UnidirectionalSequenceLstm):
    def run(self, cell: Cell, x: Array, h: Array, c: Array) -> Arrays:
        return super().run(_TanhAtEnd(self, cell.xp, cell.weights), x, h, c)


def _lstm_with_tanh(evidence: LayerEvidence, op: ops.UnidirectionalSequenceLstm) -> bool:
    """The output goes through tanh, and the cell gate through nothing unless that is tanh or the sigmoid."""
    activation: Any = op.activation if op.activation in ("tanh", "sigmoid") else "none"
    theirs = _MicroLstm(activation=activation, cell_clip=op.cell_clip, time_major=op.time_major)
    return evidence.reproduces(evidence.last(op=theirs))


def _lstm_without_cell(evidence: LayerEvidence, op: ops.UnidirectionalSequenceLstm) -> bool:
    """The cell gate is left in the cell's place, as if the input gate were open and the forget gate shut."""
    if op.activation != "none" or not evidence.layer.outputs[0].encoding.is_float:
        return False
    biases = {"input_bias": 1e9, "forget_bias": -1e9}
    named = zip(evidence.layer.call.names, evidence.inputs, strict=True)
    inputs = [np.full(x.shape, biases[name], np.float32) if name in biases else x for name, x in named]
    return evidence.reproduces(evidence.last(inputs, dataclasses.replace(op, cell_clip=0)))


def _short_depth_multiplier(evidence: LayerEvidence, op: ops.DepthwiseConvolution2d) -> bool:
    x, weights, *bias = evidence.inputs
    channels, outputs = x.shape[-1], weights.shape[-1]
    for multiplier in range(1, outputs // channels) if op.layout == "NHWC" else ():
        sources = np.minimum(np.arange(outputs) // multiplier, channels - 1)
        read = stored_values(x)[..., sources]
        guess = evidence.last([QTensor(read, x.encoding) if isinstance(x, QTensor) else read, weights, *bias])
        if guess is not None and _reproduces_where(evidence, np.arange(outputs) < channels * multiplier, guess):
            return True
    return False


def _padding_without_offset(evidence: LayerEvidence, op: ops.SpaceToBatchNd) -> bool:
    x = evidence.inputs[0]
    return isinstance(x, QTensor) and evidence.reproduces(op(stored_values(x).astype(np.int32)))


def _first_phase_alone(evidence: LayerEvidence, op: ops.BatchToSpaceNd) -> bool:
    """A converter declares a batch of 1 for the phases of a dilated convolution, and no more are computed."""
    is_first = np.zeros(evidence.layer.inputs[0].shape, np.int32)
    is_first[0] = 1
    is_right = op(is_first) == 1
    chance = (1 - is_right.mean()) ** evidence.wrong.size
    return bool(chance < 100 * UNLIKELY and evidence.wrong.size > (~is_right).sum() / 2) and evidence.agrees_outside(
        ~is_right
    )


def _spread_detections(evidence: LayerEvidence, op: ops.DetectionPostProcess) -> bool:
    """Each class of a detection moves on by the room for all of them."""
    classes, expected = op.max_classes_per_detection, evidence.expected
    if classes < 2 or op.use_regular_nms or expected.ndim < 2:
        return False
    rows = np.arange(expected.shape[1])
    sources = rows // classes
    is_written = (rows % classes == sources % classes).reshape(-1, *[1] * (expected.ndim - 2))
    return _reproduces_where(evidence, is_written, expected[:, sources])


def _short_window(evidence: LayerEvidence, op: ops.Normalization) -> bool:
    x, radius = _real(evidence.inputs[0]).astype(np.float64), op.size // 2
    if op.channel != "across" or op.layout != "NHWC" or not evidence.layer.outputs[0].encoding.is_float:
        return False
    channels, running = np.arange(x.shape[-1]), np.cumsum(np.insert(x * x, 0, 0, axis=-1), axis=-1)
    squares = running[..., np.minimum(channels + radius, x.shape[-1])] - running[..., np.maximum(channels - radius, 0)]
    return evidence.reproduces(x * (op.k + op.alpha * squares) ** -op.beta)


def _resize_past_edge(evidence: LayerEvidence, op: ops.Resize) -> bool:
    """The step between outputs has 10 fractional bits, and its error adds up."""
    if op.method != "bilinear" or op.layout != "NHWC" or not evidence.layer.outputs[0].encoding.is_quantized:
        return False
    is_past = []
    for size, outputs in zip(evidence.layer.inputs[0].shape[1:3], op.size, strict=True):
        spans = (size - 1, outputs - 1) if op.align_corners and outputs > 1 else (size, outputs)
        step = (1024 * spans[0] + spans[1] // 2) // spans[1]
        is_past.append((np.arange(outputs) * step + (step // 2 - 512 if op.half_pixel_centers else 0)) // 1024 >= size)
    return evidence.agrees_outside(is_past[0][:, None, None] | is_past[1][:, None])


def _has_codes_by_channel(layer: Layer) -> bool:
    return layer.outputs[0].encoding.is_quantized and layer.inputs[1].encoding.axis is not None


def _all_zero(evidence: LayerEvidence, op: ops.BatchMatMul) -> bool:
    return evidence.reproduces(np.full_like(evidence.expected, evidence.layer.outputs[0].encoding.offset))


def _is_dynamic_with_batch_axes(layer: Layer) -> bool:
    x, y = layer.inputs
    return x.encoding.is_float and y.encoding.is_quantized and sum(n > 1 for n in x.shape[:-2]) > 1


def _scales_of_other_rows(evidence: LayerEvidence, op: ops.BatchMatMul) -> bool:
    """Each batch axis steps through the rows' scales as the last one does, so only its first index is right."""
    shape = evidence.expected.shape
    *outer, _ = (places for places, n in zip(np.indices(shape, sparse=True)[:-2], shape, strict=False) if n > 1)
    return evidence.agrees_outside(sum(outer) > 0)


def _tiny_quotients(evidence: LayerEvidence, op: ops.ElementwiseBinary) -> bool:
    x, y = map(_real, evidence.inputs)
    return evidence.agrees_outside(abs(x) < abs(y) * evidence.layer.outputs[0].encoding.scale)


def _is_quantized_division(layer: Layer) -> bool:
    return layer.op.variant == "div" and _are_codes(layer)


def _reproduces_where(evidence: LayerEvidence, is_written: Array, guess: Array) -> bool:
    stale = np.resize(evidence.actual, evidence.expected.shape)
    return evidence.reproduces(np.where(is_written, guess, stale))


_LITERT, _MICRO, _BOTH = ("litert",), ("tflite-micro",), ("litert", "tflite-micro")
_FAULTS = (
    Fault(ops.Quantize, _BOTH, "LiteRT and TFLite Micro overflow on a float beyond int32, or NaN", _huge_quantize),
    Fault(ops.FullyConnected, _LITERT, "LiteRT overflows on a rescaled sum beyond int32", _huge_dense),
    Fault(
        ops.Activation,
        _BOTH,
        "LiteRT and TFLite Micro shift a hard swish by more than its 16 bits",
        _one_step_from_zero,
        _is_tiny_hard_swish,
    ),
    Fault(
        ops.ElementwiseBinary,
        _BOTH,
        "LiteRT shifts the wrong way where the output's scale is this small",
        _shifted_right,
        _is_magnified_sum,
    ),
    Fault(
        ops.ElementwiseBinary,
        _MICRO,
        "TFLite Micro shifts a tiny quotient by over 31 bits",
        _tiny_quotients,
        _is_quantized_division,
    ),
    Fault(ops.BatchMatMul, _LITERT, "LiteRT reads a scale for each channel as 0", _all_zero, _has_codes_by_channel),
    Fault(
        ops.BatchMatMul,
        _LITERT,
        "LiteRT takes the scales of other rows where there are several batch axes",
        _scales_of_other_rows,
        _is_dynamic_with_batch_axes,
    ),
    Fault(ops.Prelu, _LITERT, "LiteRT reads an int16 alpha as int8", _short_alpha),
    Fault(ops.Normalization, _LITERT, "LiteRT leaves out each window's last channel", _short_window),
    Fault(ops.Resize, _BOTH, "LiteRT and TFLite Micro read past the input of a bilinear resize", _resize_past_edge),
    Fault(
        ops.UnidirectionalSequenceLstm,
        _LITERT,
        "LiteRT loses the cell of an LSTM with no activation",
        _lstm_without_cell,
    ),
    Fault(ops.UnidirectionalSequenceLstm, _MICRO, "TFLite Micro ignores an LSTM's activation", _lstm_with_tanh),
    Fault(ops.TransposeConvolution2d, _MICRO, "TFLite Micro reads an int32 bias as int64", _short_bias),
    Fault(
        ops.DepthwiseConvolution2d,
        _MICRO,
        "TFLite Micro goes by a depth multiplier that the shapes belie",
        _short_depth_multiplier,
        _multiplies_depth,
    ),
    Fault(ops.SpaceToBatchNd, _MICRO, "TFLite Micro pads with the code 0, not the zero point", _padding_without_offset),
    Fault(
        ops.BatchToSpaceNd, _MICRO, "TFLite Micro computes only a dilated convolution's first phase", _first_phase_alone
    ),
    Fault(ops.DetectionPostProcess, _MICRO, "TFLite Micro misplaces detections of several classes", _spread_detections),
)
