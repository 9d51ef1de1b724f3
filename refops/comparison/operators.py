"""What a comparison knows about particular operators."""

import math

from refops import ops
from refops.network import Layer

_LIBM_OPERATORS = (ops.Softmax, ops.LogSoftmax, ops.Normalization, ops.Lstm, ops.QLstm, ops.DetectionPostProcess)
_LIBM_FUNCTIONS = {"sigmoid", "tanh", "soft_relu", "elu", "gelu", "exp", "log", "sin", "power"}


def uses_libm(layer: Layer) -> bool:
    """Whether results pass through exp, log or the like, which maths libraries round differently."""
    op = layer.op
    if isinstance(op, ops.BatchMatMul) and (op.adjoint_x or op.adjoint_y):
        return True
    return isinstance(op, _LIBM_OPERATORS) or bool({_function(op), _function(layer.activation)} & _LIBM_FUNCTIONS)


def interior(layer: Layer) -> tuple[slice, ...]:
    """The part of the output that padding has no effect on."""
    op, shape = layer.op, layer.inputs[0].shape if layer.inputs else ()
    if isinstance(op, ops.Pad):
        return tuple(slice(before, before + size) for size, (before, _) in zip(shape, op.padding, strict=True))
    if isinstance(op, ops.Pooling2d | ops.Pooling3d) and all(op.stride):
        spans = list(op.size)
    elif isinstance(op, ops.Convolution2d | ops.DepthwiseConvolution2d | ops.Convolution3d):
        spans = [gap * (taps - 1) + 1 for taps, gap in zip(_kernel_size(layer), op.dilation, strict=True)]
    else:
        return ()
    slices = [slice(None)] * len(shape)
    first_axis = 2 if op.layout.startswith("NC") else 1
    for i, (span, stride) in enumerate(zip(spans, op.stride, strict=True)):
        before = op.padding[i][0] if op.padding else 0
        last = (shape[first_axis + i] + before - span) // stride
        slices[first_axis + i] = slice(math.ceil(before / stride), max(0, last + 1))
    return tuple(slices)


def _kernel_size(layer: Layer) -> tuple[int, ...]:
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
