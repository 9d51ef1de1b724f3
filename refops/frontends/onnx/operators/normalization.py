"""Normalizations. Narrow floats are normalized in float32."""

import math

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.onnx import terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.operators.reduction import reduced
from refops.frontends.onnx.terms import Operand, apply, binary, cast, reshaped, unary
from refops.storage import FLOAT32


def _root_mean_square(node: Node, x: Operand, axes: Shape) -> Operand:
    mean_square = reduced("mean", binary("mul", x, x), axes)
    return unary("sqrt", binary("add", mean_square, node.get("epsilon", 1e-5)))


def _standardized(node: Node, x: Operand, first_axis: int) -> tuple[Operand, Operand, Operand]:
    """(x − mean) / deviation over the last axes, with the mean and the deviation."""
    axes, real = tuple(range(first_axis, len(x.shape))), cast(x, FLOAT32)
    mean = reduced("mean", real, axes)
    centred = binary("sub", real, mean)
    deviation = _root_mean_square(node, centred, axes)
    return binary("div", centred, deviation, x.encoding), mean, deviation


def _with_channels(node: Node) -> Operand:
    x = node.input(0)
    expect(len(x.shape) >= 2, "the shape of input 0", x.shape, "a batch axis and a channel axis")
    return x


def _scaled_by_channel(node: Node, y: Operand) -> Operand:
    gain, bias = (reshaped(node.input(slot), (y.shape[1], *[1] * (len(y.shape) - 2))) for slot in (1, 2))
    return binary("add", binary("mul", y, gain), bias)


@converts("LayerNormalization")
def layer_normalization(node: Node) -> list[Operand | None]:
    node.choice("stash_type", 1)
    x = node.input(0)
    y, mean, deviation = _standardized(node, x, node.axis(x.shape, -1))
    y = binary("mul", y, node.input(1))
    y = binary("add", y, node.input(2)) if node.has(2) else y
    return [y, mean, binary("div", terms.constant(1), deviation)]


@converts("RMSNormalization")
def rms_normalization(node: Node) -> Operand:
    node.choice("stash_type", 1)
    x, gain = cast(node.input(0), FLOAT32), node.input(1)
    axes = tuple(range(node.axis(x.shape, -1), len(x.shape)))
    return binary("mul", binary("div", x, _root_mean_square(node, x, axes), gain.encoding), gain)


@converts("InstanceNormalization")
def instance_normalization(node: Node) -> Operand:
    return _scaled_by_channel(node, _standardized(node, _with_channels(node), 2)[0])


@converts("GroupNormalization")
def group_normalization(node: Node) -> Operand:
    node.choice("stash_type", 1)
    x, groups = _with_channels(node), node.required("num_groups", int)
    expect(groups > 0 and x.shape[1] % groups == 0, "the attribute num_groups", groups, f"a divisor of {x.shape[1]}")
    y, _, _ = _standardized(node, reshaped(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups)), 2)
    if node.scope.opset < 21:  # which has a scale and a bias for each group
        return reshaped(_scaled_by_channel(node, y), x.shape)
    return _scaled_by_channel(node, reshaped(y, x.shape))


@converts("BatchNormalization")
def batch_normalization(node: Node) -> Operand:
    node.choice("training_mode", 0)
    node.has_no_effect("momentum")
    expect(not any(node.file.outputs[1:]), "the number of outputs", len(node.file.outputs), "1, as in inference")
    x, gain, bias, mean, variance = map(node.input, range(5))
    return apply(ops.BatchNormalization(layout="NCHW", eps=node.get("epsilon", 1e-5)), x, mean, variance, bias, gain)


@converts("LpNormalization")
def lp_normalization(node: Node) -> Operand:
    x = node.input(0)
    axes, real = (node.axis(x.shape, -1),), cast(x, FLOAT32)
    if node.choice("p", 2, 1) == 1:
        norm = reduced("sum", unary("abs", real), axes)
    else:
        norm = unary("sqrt", reduced("sum", binary("mul", real, real), axes))
    return binary("div", real, terms.select(terms.compared("equal", norm, 0), terms.constant(1), norm), x.encoding)


@converts("LRN")
def local_response_normalization(node: Node) -> Operand:
    x, size = _with_channels(node), node.required("size", int)
    expect(size > 0 and size % 2, "the attribute size", size, "an odd number")
    alpha, beta, k = node.get("alpha", 1e-4) / size, node.get("beta", 0.75), node.get("bias", 1.0)
    image = x if len(x.shape) == 4 else reshaped(x, (*x.shape[:2], 1, math.prod(x.shape[2:])))
    return reshaped(apply(ops.Normalization(layout="NCHW", size=size, alpha=alpha, beta=beta, k=k), image), x.shape)
