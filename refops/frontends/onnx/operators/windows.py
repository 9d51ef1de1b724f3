"""Convolutions and pooling, over one to three spatial axes. One axis becomes an image of one row."""

import functools
import math
from typing import Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.onnx import terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.operators.reduction import reduced
from refops.frontends.onnx.terms import Operand, apply, reshaped, transposed, unsqueezed
from refops.ops.core.fields import resized
from refops.ops.core.window import Padding, Window
from refops.storage import Encoding

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _spatial_sizes(x: Operand) -> Shape:
    expect(3 <= len(x.shape) <= 5, "the shape of input 0", x.shape, "one to three spatial axes")
    return x.shape[2:]


def _declared_window(node: Node, size: Shape) -> Window:
    rank = len(size)
    stride, dilation = (node.sizes(name, [1] * rank, rank) for name in ("strides", "dilations"))
    pads = node.sizes("pads", [0] * 2 * rank, 2 * rank)
    for name, values in ("kernel_shape", size), ("strides", stride), ("dilations", dilation):
        expect(min(values) > 0, f"the attribute {name}", values, "sizes of 1 or more")
    expect(min(pads) >= 0, "the attribute pads", pads, "none negative")
    is_automatic = node.choice("auto_pad", *_AUTO_PADS) != "NOTSET"
    expect(not (is_automatic and any(pads)), "the attribute pads", pads, "none beside auto_pad")
    return Window(size, stride, dilation, tuple(zip(pads[:rank], pads[rank:], strict=True)))


def _halves(total: int, *, more_after: bool) -> tuple[int, int]:
    return (total // 2, total - total // 2) if more_after else (total - total // 2, total // 2)


def _window(node: Node, sizes: Shape, size: Shape) -> Window:
    window, auto_pad = _declared_window(node, size), node.choice("auto_pad", *_AUTO_PADS)
    padding = window.padding
    if auto_pad.startswith("SAME"):
        axes = zip(sizes, window.stride, window.spans, strict=True)
        totals = [max((-(-n // t) - 1) * t + span - n, 0) for n, t, span in axes]
        padding = tuple(_halves(total, more_after=auto_pad == "SAME_UPPER") for total in totals)
    padded = tuple(n + sum(pair) for n, pair in zip(sizes, padding, strict=True))
    node.limits.check_shape("the padded input", (*node.stored(0).shape[:2], *padded))
    return Window(size, window.stride, window.dilation, padding)


def _as_row(window: Window) -> Window:
    return Window((1, *window.size), (1, *window.stride), (1, *window.dilation), ((0, 0), *window.padding))


def _without_row(y: Operand) -> Operand:
    return reshaped(y, resized(y.shape, 2))


# Convolutions


def _kernel_size(node: Node, x: Operand, weights: Operand) -> Shape:
    expect(len(weights.shape) == len(x.shape), "the shape of the weights", weights.shape, f"rank {len(x.shape)}")
    size = weights.shape[2:]
    expect(node.sizes("kernel_shape", size) == size, "the attribute kernel_shape", node.sizes("kernel_shape"), size)
    return size


@converts("Conv")
def convolution(node: Node) -> Operand:
    x, weights = node.input(0), node.input(1)
    window = _window(node, _spatial_sizes(x), _kernel_size(node, x, weights))
    return _convolved(x, weights, node.optional(2), window, node.get("group", 1), node.to)


def _convolved(
    x: Operand, weights: Operand, bias: Operand | None, window: Window, groups: int, to: Encoding | None
) -> Operand:
    if len(window.size) == 1:
        return _without_row(_convolved(unsqueezed(x, 2), unsqueezed(weights, 2), bias, _as_row(window), groups, to))
    fields: Any = {"stride": window.stride, "dilation": window.dilation, "padding": window.padding}
    if len(window.size) == 3:
        expect(groups == 1, "the attribute group", groups, "1, for three spatial axes")
        return apply(ops.Convolution3d(layout="NCDHW", **fields), x, transposed(weights, 2, 3, 4, 1, 0), bias, to=to)
    if groups == x.shape[1] > 1 and weights.shape[1] == 1:
        return apply(
            ops.DepthwiseConvolution2d(layout="NCHW", **fields), x, transposed(weights, 1, 2, 3, 0), bias, to=to
        )
    return apply(ops.Convolution2d(layout="NCHW", groups=groups, **fields), x, weights, bias, to=to)


@converts("ConvTranspose")
def transposed_convolution(node: Node) -> Operand:
    x, weights, bias, groups = node.input(0), node.input(1), node.optional(2), node.get("group", 1)
    sizes = _spatial_sizes(x)
    window, rank = _declared_window(node, _kernel_size(node, x, weights)), len(sizes)
    inputs, outputs = weights.shape[:2]
    expect(groups > 0 and inputs % groups == 0, "the attribute group", groups, f"a divisor of {inputs} channels")
    crops = _crops(node, sizes, window)
    spread = (n * t + span for n, t, span in zip(sizes, window.stride, window.spans, strict=True))
    node.limits.check_shape("the uncropped output", (x.shape[0], outputs * groups, *spread))

    if rank == 2 and groups == 1 and window.dilation == (1, 1) and min(before for before, _ in crops) >= 0:
        axes = zip(sizes, window.stride, window.size, crops, strict=True)
        fields: Any = {
            "output_size": tuple((n - 1) * t + k - sum(pair) for n, t, k, pair in axes),
            "padding": tuple((before, max(after, 0)) for before, after in crops),
            "stride": window.stride,
        }
        return apply(ops.TransposeConvolution2d(layout="NCHW", **fields), x, transposed(weights, 1, 0, 2, 3), bias)

    # It is a plain convolution, with the window reversed, of the input with zeros between its elements.
    for axis, stride in enumerate(window.stride, 2):
        spaced = terms.padded(unsqueezed(x, axis + 1), [(0, (stride - 1) * (i == axis + 1)) for i in range(rank + 3)])
        x = reshaped(spaced, resized(x.shape, axis, x.shape[axis] * stride)) if stride > 1 else x
    axes = zip(window.spans, window.stride, window.size, crops, strict=True)
    x = terms.padded(
        x, [(0, 0), (0, 0), *((span - 1 - before, span - t - after) for span, t, _, (before, after) in axes)]
    )
    by_group = reshaped(weights, (groups, inputs // groups, outputs, *window.size))
    swapped = transposed(by_group, 0, 2, 1, *range(3, rank + 3))
    weights = reshaped(swapped, (groups * outputs, inputs // groups, *window.size))
    weights = apply(ops.ReverseV2(axis=tuple(range(2, rank + 2))), weights)
    return _convolved(x, weights, bias, Window.of(window.size, dilation=window.dilation), groups, None)


def _crops(node: Node, sizes: Shape, window: Window) -> Padding:
    """What is cut from each end of all the places that a tap reaches. It is negative where the output goes on."""
    rank, auto_pad = len(sizes), node.choice("auto_pad", *_AUTO_PADS)
    extra, wanted = node.sizes("output_padding", [0] * rank, rank), node.sizes("output_shape")[-rank:]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = tuple(n * t for n, t in zip(sizes, window.stride, strict=True))
    padding = window.padding
    if wanted:
        expect(len(wanted) == rank, "the attribute output_shape", wanted, f"{rank} sizes")
        axes = zip(sizes, window.stride, window.spans, extra, wanted, strict=True)
        totals = [(n - 1) * t + span + more - size for n, t, span, more, size in axes]
        padding = tuple(_halves(n, more_after=auto_pad == "SAME_UPPER") if n > 0 else (0, n) for n in totals)
    return tuple((before, after - more) for (before, after), more in zip(padding, extra, strict=True))


# Pooling


@converts("MaxPool", "AveragePool")
def pooling(node: Node) -> Operand:
    is_max = node.file.kind == "MaxPool"
    x = node.moved() if is_max else node.input(0)
    sizes = _spatial_sizes(x)
    window = _window(node, sizes, node.sizes("kernel_shape", count=len(sizes)))
    if is_max:
        node.has_no_effect("storage_order")  # it is for the indices alone
    counts_padding = not is_max and node.flag("count_include_pad")
    rounds_up = node.flag("ceil_mode")

    is_plain = all(
        span == k <= n + before + after and max(before, after) < k
        for n, k, span, (before, after) in zip(sizes, window.size, window.spans, window.padding, strict=True)
    )
    if not is_plain:
        return _pooled_by_gathering(node, x, window, is_max=is_max, rounds_up=rounds_up, counts_padding=counts_padding)
    if len(sizes) == 1:
        x, window = unsqueezed(x, 2), _as_row(window)
    fields: Any = {
        "pool_type": "max" if is_max else "average",
        "size": window.size,
        "stride": window.stride,
        "padding": window.padding,
        "rounding": "ceiling" if rounds_up else "floor",
        "padding_method": "ignore_value" if counts_padding else "exclude",
    }
    op = ops.Pooling3d(layout="NCDHW", **fields) if len(sizes) == 3 else ops.Pooling2d(layout="NCHW", **fields)
    y = apply(op, x, to=node.to)
    node.limits.check_taps(y.info.size * math.prod(window.size))
    return _without_row(y) if len(sizes) == 1 else y


def _pooled_by_gathering(
    node: Node, x: Operand, window: Window, *, is_max: bool, rounds_up: bool, counts_padding: bool
) -> Operand:
    """For windows that are dilated or overhang. An axis at a time, each window's taps are gathered and reduced."""
    expect(is_max or not node.to, "the window", window.spans, "one with no gaps that fits, for a quantized average")
    counts = []
    axes = zip(x.shape[2:], window.size, window.stride, window.dilation, window.spans, window.padding, strict=True)
    for axis, (n, k, stride, dilation, span, (before, after)) in enumerate(axes, 2):
        room = n + before + after - span
        last = -(-room // stride) if rounds_up else room // stride
        if rounds_up and last * stride >= n + before:
            last -= 1
        expect(last >= 0, "the window's size", window.spans, "at most the padded input's")
        node.limits.check_shape("the windows", resized(x.shape, axis, last + 1, k))
        places = np.arange(last + 1)[:, None] * stride + np.arange(k) * dilation - before
        is_real = (places >= 0) & (places < n)
        is_disputed = counts_padding and dilation > 1 and places.max() >= n + after
        expect(not is_disputed, "the last window", "dilated and beyond the padding", "neither, with count_include_pad")
        counts.append((places < n + after if counts_padding else is_real).sum(axis=1))

        lowest = -math.inf if not x.encoding.is_integer else x.encoding.code_range[0]
        x = terms.padded(x, [(0, int(i == axis)) for i in range(len(x.shape))], lowest if is_max else 0.0)
        taps = terms.taken(x, np.where(is_real, places, n), axis)
        x = reduced("max" if is_max else "sum", taps, (axis + 1,), keep=False)
    if is_max:
        return x
    return terms.binary("div", x, terms.constant(np.maximum(functools.reduce(np.multiply.outer, counts), 1)))
