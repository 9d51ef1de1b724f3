"""What a comparison knows about particular operators."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refops import ops
from refops.arithmetics import Arithmetic
from refops.arithmetics.kernels.products import PRODUCTS, Product, TFLiteProduct
from refops.arithmetics.step import kernel_for
from refops.arrays.adapter import Array
from refops.errors import RefopsError
from refops.network import Layer
from refops.network.control import ControlFlow
from refops.ops.core.operator import Call
from refops.ops.core.window import Padding
from refops.storage import FLOAT32, QTensor, Tensor

_SUMS = (*PRODUCTS, ops.Mean, ops.Reduce, ops.Pooling2d, ops.Pooling3d, ops.Resize, ops.ScatterNd)
_CONVOLUTIONS = (ops.Convolution2d, ops.DepthwiseConvolution2d, ops.Convolution3d, ops.TransposeConvolution2d)
_PADDED = (*_CONVOLUTIONS, ops.Pooling2d, ops.Pooling3d, ops.Pad)
_POINTWISE = (ops.Activation, ops.Prelu, ops.ElementwiseUnary, ops.ElementwiseBinary, ops.Cast, ops.Dequantize)
_LIBM_OPERATORS = (ops.Softmax, ops.LogSoftmax, ops.Normalization, ops.Lstm, ops.QLstm, ops.DetectionPostProcess)
_LIBM_FUNCTIONS = {"sigmoid", "tanh", "soft_relu", "elu", "gelu", "exp", "log", "sin", "power"}
_LIBM_FUNCTIONS |= {"cos", "erf", "gelu_tanh", "atan2"}


def uses_libm(layer: Layer) -> bool:
    """Whether results pass through exp, log or the like, which maths libraries round differently."""
    op = layer.op
    if isinstance(op, ControlFlow):
        return any(uses_libm(inner) for network in op.networks.values() for inner in network.layers)
    if isinstance(op, ops.BatchMatMul) and (op.adjoint_x or op.adjoint_y):
        return True
    return isinstance(op, _LIBM_OPERATORS) or bool({_function(op), _function(layer.activation)} & _LIBM_FUNCTIONS)


def is_exact(layer: Layer, arithmetic: Arithmetic) -> bool:
    """Whether the arithmetic promises this layer's very bytes."""
    promise = arithmetic.for_layer(layer.name).tolerance
    if uses_libm(layer) and (gives_floats(layer) or promise.libm):
        return False
    if layer.op.rule.moves and not uses_libm(layer):
        return True
    if gives_floats(layer):
        return promise.floats == "exact"
    return not (promise.steps and any(y.encoding.is_quantized for y in layer.outputs))


def gives_floats(layer: Layer) -> bool:
    return any(y.encoding.is_float for y in layer.outputs)


def apply(
    layer: Layer, operands: Sequence[Tensor], arithmetic: Arithmetic, to: Any = None, op: ops.Operator | None = None
) -> tuple[Tensor, ...]:
    """A layer's operator, or another in its place, on other operands and without its activation."""
    named = dict(zip(layer.call.names, operands, strict=True))
    keywords = {name: named.pop(name) for name in layer.op.keywords if name in named}
    to = to or [y.encoding for y in layer.outputs]
    results = (op or layer.op)(*named.values(), to=to, arithmetic=arithmetic.for_layer(layer.name), **keywords)
    return results if isinstance(results, tuple) else (results,)


def has_plain_product(layer: Layer, arithmetic: Arithmetic) -> bool:
    """Whether the arithmetic computes a layer as its rescaling and its accumulator say, and in no way of its own."""
    return _kernel_class(layer.call, arithmetic.for_layer(layer.name)) in (Product, TFLiteProduct)


@functools.lru_cache(256)
def _kernel_class(call: Call, arithmetic: Arithmetic) -> type | None:
    try:
        return type(kernel_for(call.as_computed(), arithmetic))
    except RefopsError:
        return None


def bounds(op: ops.Operator | None) -> tuple[float, float] | None:
    """The ends of an activation that only clamps."""
    return op.bounds if isinstance(op, ops.Activation) else None


def channel_axis(layer: Layer) -> int:
    """Of its output."""
    if isinstance(layer.op, ops.BatchMatMul):
        return -2 if layer.op.channels_last else -1
    return 1 if getattr(layer.op, "channels_first", False) and len(layer.outputs[0].shape) > 1 else -1


def padding(layer: Layer) -> Padding | None:
    found: Padding | None = getattr(layer.op, "padding", None) if type(layer.op) in _PADDED else None
    return found


def with_padding(op: Any, other: Padding | None) -> ops.Operator:
    changed: ops.Operator = dataclasses.replace(op, padding=other)
    return changed


def on_every_axis(layer: Layer, spatial: Padding | None) -> Padding:
    """A window's padding, with none for the batch and the channels."""
    op: Any = layer.op
    return tuple(op.join((0, 0), spatial, (0, 0)))


def terms(layer: Layer, operands: Sequence[Tensor]) -> Array:
    """For each element of a sum, the total of its terms' magnitudes. It is 0 for any other layer."""
    if not isinstance(layer.op, _SUMS):
        return np.zeros(())
    real = [x.decode() if isinstance(x, QTensor) else x for x in operands]
    (total,) = apply(layer, [abs(x) for x in real], Arithmetic.named("native"), FLOAT32)
    return np.nan_to_num(abs(total), posinf=0)


def may_cancel(layer: Layer) -> bool:
    """Whether large values may cancel inside it in ways that `terms` does not tell, as in an LSTM."""
    return not isinstance(layer.op, (*_SUMS, *_POINTWISE, ops.Softmax, ops.LogSoftmax))


def interior(layer: Layer) -> tuple[slice, ...]:
    """The part of the output that padding has no effect on."""
    op, shape = layer.op, layer.inputs[0].shape if layer.inputs else ()
    if isinstance(op, ops.Pad):
        return tuple(slice(before, before + size) for size, (before, _) in zip(shape, op.padding, strict=True))
    if isinstance(op, ops.Pooling2d | ops.Pooling3d) and all(op.stride):
        spans = list(op.size)
    elif isinstance(op, ops.Convolution2d | ops.DepthwiseConvolution2d | ops.Convolution3d):
        spans = [gap * (taps - 1) + 1 for taps, gap in zip(kernel_size(layer), op.dilation, strict=True)]
    else:
        return ()
    slices = [slice(None)] * len(shape)
    first_axis = 2 if op.layout.startswith("NC") else 1
    for i, (span, stride) in enumerate(zip(spans, op.stride, strict=True)):
        before = op.padding[i][0] if op.padding else 0
        last = (shape[first_axis + i] + before - span) // stride
        slices[first_axis + i] = slice(math.ceil(before / stride), max(0, last + 1))
    return tuple(slices)


def kernel_size(layer: Layer) -> tuple[int, ...]:
    weights = layer.inputs[1].shape
    if isinstance(layer.op, ops.Convolution3d):
        return weights[:3]
    if isinstance(layer.op, ops.Convolution2d) and layer.op.layout == "NCHW":
        return weights[2:]
    return weights[1:3]


def _function(op: ops.Operator | None) -> str | None:
    if isinstance(op, ops.Activation):
        return op.function
    if isinstance(op, ops.ElementwiseUnary | ops.ElementwiseBinary):
        return op.operation
    return None
