"""Convolutions, pooling, resizing and FULLY_CONNECTED."""

import math
from typing import Any

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.tflite.builtins.stablehlo import padded
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.window import Padding, Window

_SAME, _VALID = 0, 1


def _positive(node: Node, pattern: str, axes: str, default: int = 0) -> Any:
    values = tuple(node.options.get(pattern.format(axis), default) for axis in axes.split())
    expect(min(values) > 0, f"the option {pattern.format('')}", values, "1 or more")
    return values


def _padding(node: Node, sizes: Shape, spans: Shape, stride: Shape) -> Padding:
    """SAME gives ceil(n / stride) outputs, with the smaller half of the padding first."""
    code = node.options.get("Padding", _SAME)
    expect(code in (_SAME, _VALID), "the option Padding", code, "SAME or VALID")
    padding = []
    for size, span, step in zip(sizes, spans, stride, strict=True):
        outputs = math.ceil(size / step)
        total = max(0, (outputs - 1) * step + span - size) if code == _SAME else 0
        padding.append((total // 2, total - total // 2))
    return tuple(padding)


def _sliding(node: Node, size: Shape, axes: str) -> dict[str, Any]:
    x = node.shape(0, len(size) + 2)
    stride, dilation = _positive(node, "Stride{}", axes), _positive(node, "Dilation{}Factor", axes, 1)
    padding = _padding(node, x[1:-1], Window.of(size, dilation=dilation).spans, stride)
    whole = [n + sum(pair) for n, pair in zip(x[1:-1], padding, strict=True)]
    node.limits.check_shape("the padded input", (x[0], *whole, x[-1]))
    return {"stride": stride, "dilation": dilation, "padding": padding}


def _weighted(node: Node, op: ops.Operator, x_slot: int = 0, bias_slot: int = 2) -> None:
    x, weights = node.input(x_slot), node.input(1)
    node.emit(op, x, weights, node.bias(bias_slot, x, weights), activation=node.activation())


@builtin("CONV_2D")
def _convolution(node: Node) -> None:
    weights = node.shape(1, 4)
    groups = max(1, node.shape(0, 4)[3] // max(weights[3], 1))
    _weighted(node, ops.Convolution2d(groups=groups, layout="NHWC", **_sliding(node, weights[1:3], "H W")))


@builtin("DEPTHWISE_CONV_2D")
def _depthwise(node: Node) -> None:
    node.irregular |= node.options.get("DepthMultiplier", 0) <= 0
    _weighted(node, ops.DepthwiseConvolution2d(layout="NHWC", **_sliding(node, node.shape(1, 4)[1:3], "H W")))


@builtin("CONV_3D")
def _convolution_3d(node: Node) -> None:
    _weighted(node, ops.Convolution3d(layout="NDHWC", **_sliding(node, node.shape(1, 5)[:3], "D H W")))


@builtin("TRANSPOSE_CONV")
def _transposed(node: Node) -> None:
    shape = node.integers(0, 4)
    stride, x, weights = _positive(node, "Stride{}", "H W"), node.shape(2, 4), node.shape(1, 4)
    spread = (n * t + k for n, t, k in zip(x[1:3], stride, weights[1:3], strict=True))
    node.limits.check_shape("the uncropped output", (x[0], *spread, weights[0]))
    padding: Any = _padding(node, shape[1:3], weights[1:3], stride)
    has_gaps = any(k < t for k, t in zip(weights[1:3], stride, strict=True))
    node.irregular |= has_gaps and node.options.get("Padding", _SAME) == _SAME
    op = ops.TransposeConvolution2d(stride=stride, padding=padding, output_size=(shape[1], shape[2]), layout="NHWC")
    _weighted(node, op, x_slot=2, bias_slot=3)


@builtin("CONV_3D_TRANSPOSE")
def _transposed_3d(node: Node) -> None:
    """A convolution of the spread input with the mirrored weights."""
    sizes, x, window = node.integers(0, 5)[1:4], node.shape(2, 5)[1:4], node.shape(1, 5)[:3]
    stride, dilation = _positive(node, "Stride{}", "D H W"), _positive(node, "Dilation{}Factor", "D H W", 1)
    spans = Window.of(window, dilation=dilation).spans
    low = [span - 1 - before for span, (before, _) in zip(spans, _padding(node, sizes, spans, stride), strict=True)]
    spread = [(n - 1) * step + 1 for n, step in zip(x, stride, strict=True)]
    high = [size + span - 1 - n - before for size, span, n, before in zip(sizes, spans, spread, low, strict=True)]
    spaced = padded(node, node.input(2), 0.0, [0, *low, 0], [0, *high, 0], [0, *(step - 1 for step in stride), 0])

    weights = node.transposed(node.step(ops.ReverseV2(axis=(0, 1, 2)), node.input(1)), (0, 1, 2, 4, 3))
    op = ops.Convolution3d(dilation=dilation, layout="NDHWC")
    node.emit(op, spaced, weights, node.bias(3, spaced, weights), activation=node.activation())


@builtin("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pooling(node: Node) -> None:
    sizes = node.shape(0, 4)[1:3]
    size = _positive(node, "Filter{}", "Height Width")
    stride = _positive(node, "Stride{}", "H W")
    declared = _padding(node, sizes, size, stride)
    # Padding beyond the input's own size changes no window's real elements.
    padding: Any = [(min(before, n), min(after, n)) for (before, after), n in zip(declared, sizes, strict=True)]
    size = tuple(k - sum(old) + sum(new) for k, old, new in zip(size, declared, padding, strict=True))
    kind: Any = node.operator.kind.partition("_")[0].lower()
    op = ops.Pooling2d(pool_type=kind, size=size, stride=stride, padding=padding, layout="NHWC")
    node.emit(op, node.input(0), activation=node.activation())


@builtin("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: Node) -> None:
    op = ops.Resize(
        size=node.integers(1, 2),
        method="bilinear" if node.operator.kind == "RESIZE_BILINEAR" else "nearest",
        align_corners=node.options.get("AlignCorners", False),
        half_pixel_centers=node.options.get("HalfPixelCenters", False),
        layout="NHWC",
    )
    node.emit(op, node.input(0))


@builtin("FULLY_CONNECTED")
def _fully_connected(node: Node) -> None:
    node.refuse_option("WeightsFormat", "weights_format (shuffled)")
    x, weights = node.input(0), node.input(1)
    bias = node.bias(2, x, weights)
    shape = x.shape
    outputs, inputs = node.shape(1, 2)
    is_sparse = node.subgraph.graph.tensors[node.index(1)].sparsity is not None
    node.irregular |= is_sparse
    op = ops.FullyConnected(
        transpose_weights=True,
        asymmetric_inputs=node.options.get("AsymmetricQuantizeInputs", False),
        sparse_weights=is_sparse,
    )
    if len(shape) < 2 or math.prod(shape[1:]) != inputs:
        x = node.reshaped(x, (-1, inputs))
    if node.options.get("KeepNumDims") and len(shape) != 2:
        y = node.step(op, x, weights, bias, to=node.output_encoding(), activation=node.activation())
        node.emit(ops.Reshape(shape=(*shape[:-1], outputs)), y)
    else:
        node.emit(op, x, weights, bias, activation=node.activation())
