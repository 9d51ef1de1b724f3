"""Convolutions. They are cross-correlations, padded with real zero, and the bias is added after the sum."""

import itertools
import math
from typing import Any

from refops.arrays.adapter import Array, Arrays, Shape, index
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Pair, Positive, Sizes2, Sizes3
from refops.ops.core.layout import Layout2d, Layout3d, Spatial, channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call
from refops.ops.core.rules import Rule
from refops.ops.core.window import Padding, Window
from refops.ops.matmul import check_bias, with_bias
from refops.storage import TensorInfo

__all__ = ["Convolution2d", "Convolution3d", "DepthwiseConvolution2d", "TransposeConvolution2d"]


def _outputs_last(op: Spatial, xp: Maths, name: str, operand: Array) -> Array:
    """Weights that have their output channels first, as (H, W, I, O)."""
    if name != "weights":
        return operand
    return xp.permute_dims(operand, (2, 3, 1, 0) if op.channels_first else (1, 2, 3, 0))


class _Convolution(Spatial):
    stride: Shape
    dilation: Shape
    padding: Padding | None

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def window(self, size: Shape) -> Window:
        return Window.of(size, self.stride, self.dilation, self.padding)

    def size(self, weights: TensorInfo) -> Shape:
        return weights.shape[1:3]

    def output(self, x: TensorInfo, weights: TensorInfo, channels: int, bias: TensorInfo | None) -> Shape:
        batch, sizes, _ = self.split(x)
        check_bias(bias, channels)
        return self.join(batch, self.window(self.size(weights)).outputs(sizes), channels)


def _check_weights(holds: object, weights: TensorInfo, expected: str) -> None:
    expect(holds, "the shape of weights", weights.shape, expected)


class Convolution2d(_Convolution):
    """Weights are (O, H, W, I / groups) in NHWC and (O, I / groups, H, W) in NCHW.

    Each sum runs over the input channel, then the kernel's row, then its column.
    """

    layout: Layout2d
    stride: Sizes2 = (1, 1)
    dilation: Sizes2 = (1, 1)
    padding: tuple[Pair, Pair] | None = None
    groups: Positive = 1

    def infer_shape(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> Shape:
        *_, channels = self.split(x)
        _check_weights(weights.ndim == 4, weights, "rank 4")
        outputs, _, inputs = self.split(weights)
        expect(
            channels % self.groups == outputs % self.groups == 0,
            "groups",
            self.groups,
            f"a divisor of {channels} and {outputs} channels",
        )
        _check_weights(inputs * self.groups == channels, weights, f"{channels // self.groups} input channels")
        return self.output(x, weights, outputs, bias)

    def size(self, weights: TensorInfo) -> Shape:
        return self.split(weights)[1]

    def batch(self, call: Call) -> Batch:
        window = self.window(self.size(call.inputs[1]))
        pointwise = window == Window.of((1, 1)) and not self.channels_first
        return Batch(3 if pointwise else 1)

    arrange = _outputs_last

    @channels_last
    def kernel(self, xp: Maths, x: Array, weights: Array, bias: Array | None = None) -> Array:
        def convolve(x: Array, weights: Array) -> Arrays:
            return (self.window(weights.shape[:2]).correlate(xp, x, weights, slowest="channel"),)

        if self.groups == 1:
            return with_bias(convolve(x, weights)[0], bias)
        groups = (xp.reshape(v, (*v.shape[:3], self.groups, v.shape[3] // self.groups)) for v in (x, weights))
        (y,) = xp.adapter.map_samples(convolve, tuple(xp.moveaxis(v, 3, 0) for v in groups))
        return with_bias(xp.reshape(xp.moveaxis(y, 0, 3), (*y.shape[1:4], weights.shape[3])), bias)


class DepthwiseConvolution2d(_Convolution):
    """Weights are (1, H, W, I·M) in both layouts, and output channel c reads input channel c // M.

    Each sum runs over the kernel's row, then its column.
    """

    layout: Layout2d
    stride: Sizes2 = (1, 1)
    dilation: Sizes2 = (1, 1)
    padding: tuple[Pair, Pair] | None = None

    def infer_shape(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> Shape:
        *_, channels = self.split(x)
        fits = weights.ndim == 4 and weights.shape[0] == 1 and math.gcd(weights.shape[3], channels) == channels
        _check_weights(fits, weights, f"(1, height, width, a multiple of {channels} channels)")
        return self.output(x, weights, weights.shape[3], bias)

    @channels_last
    def kernel(self, xp: Maths, x: Array, weights: Array, bias: Array | None = None) -> Array:
        _, height, width, outputs = weights.shape
        if x.shape[-1] == 1 < outputs:  # a plain convolution, which matrix products make quicker
            weights = xp.reshape(weights, (height, width, 1, outputs))
            return with_bias(self.window((height, width)).correlate(xp, x, weights, slowest="channel"), bias)
        if outputs != x.shape[-1]:
            x = xp.repeat(x, outputs // x.shape[-1], axis=-1)
        weights = xp.reshape(weights, (height * width, outputs))
        return with_bias(self.window((height, width)).weigh(xp, x, weights), bias)


class Convolution3d(_Convolution):
    """Weights are (D, H, W, I, O) in both layouts, and each sum runs in that order."""

    layout: Layout3d
    stride: Sizes3 = (1, 1, 1)
    dilation: Sizes3 = (1, 1, 1)
    padding: tuple[Pair, Pair, Pair] | None = None

    def infer_shape(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> Shape:
        *_, channels = self.split(x)
        fits = weights.ndim == 5 and weights.shape[3] == channels
        _check_weights(fits, weights, f"(depth, height, width, {channels} input channels, outputs)")
        return self.output(x, weights, weights.shape[4], bias)

    def size(self, weights: TensorInfo) -> Shape:
        return weights.shape[:3]

    @channels_last
    def kernel(self, xp: Maths, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return with_bias(self.window(weights.shape[:3]).correlate(xp, x, weights, slowest="tap"), bias)


class TransposeConvolution2d(Spatial):
    """Input i and tap j add x·w to output i·stride + j − padding. Weights are as Convolution2d's, outputs first.

    `output_size` crops or extends the far end. Each sum runs over the input's row, column and channel.
    """

    layout: Layout2d
    stride: Sizes2
    padding: tuple[Pair, Pair] | None = None
    output_size: Sizes2 | None = None

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def sizes(self, sizes: Shape, window: Shape) -> Shape:
        axes = zip(sizes, self.stride, window, self.padding or ((0, 0), (0, 0)), strict=True)
        return self.output_size or tuple((n - 1) * t + k - sum(pair) for n, t, k, pair in axes)

    def infer_shape(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> Shape:
        batch, sizes, channels = self.split(x)
        expect(all(sizes), "the shape of x", x.shape, "a height and a width of 1 or more")
        _check_weights(weights.ndim == 4, weights, "rank 4")
        outputs, window, inputs = self.split(weights)
        _check_weights(inputs == channels and all(window), weights, f"{channels} input channels, and some taps")
        check_bias(bias, outputs)
        expect(min(self.sizes(sizes, window)) > 0, "padding", self.padding, "less than the whole output")
        return self.join(batch, self.sizes(sizes, window), outputs)

    arrange = _outputs_last

    @channels_last
    def kernel(self, xp: Maths, x: Array, weights: Array, bias: Array | None = None) -> Array:
        # The outputs at one phase of the stride are a plain convolution with every stride-th tap.
        window, outputs = weights.shape[:2], weights.shape[3]
        rows, columns = (_phases(k, t) for k, t in zip(window, self.stride, strict=True))
        blocks = [[self._at_phases(xp, x, weights, down, across) for across in columns] for down in rows]
        y = xp.concat([xp.concat(row, axis=4) for row in blocks], axis=2)  # (N, H, phase, W, phase, O)
        y = xp.pad(
            y, [(0, 0), (0, 0), (0, self.stride[0] - y.shape[2]), (0, 0), (0, self.stride[1] - y.shape[4]), (0, 0)], 0
        )
        y = xp.reshape(y, (y.shape[0], y.shape[1] * y.shape[2], y.shape[3] * y.shape[4], outputs))
        for axis, (size, (before, _)) in enumerate(
            zip(self.sizes(x.shape[1:3], window), self.padding or ((0, 0), (0, 0)), strict=True), 1
        ):
            y = index(y, axis, slice(min(before, y.shape[axis]), min(before + size, y.shape[axis])))
            y = xp.pad(y, [(0, size - n if i == axis else 0) for i, n in enumerate(y.shape)], 0)
        return with_bias(y, bias)

    def _at_phases(self, xp: Maths, x: Array, weights: Array, *taps: list[list[int]]) -> Array:
        """Phases with equally many taps make one convolution, as further output channels."""
        (kh, ph), (kw, pw) = ((len(table), len(table[0])) for table in taps)
        most = [math.ceil(k / t) for k, t in zip(weights.shape[:2], self.stride, strict=True)]
        inputs, outputs = weights.shape[2:]
        for axis, table in enumerate(taps):
            weights = xp.take(weights, xp.constant(list(itertools.chain(*table)), "int32"), axis=axis)
        weights = xp.permute_dims(xp.reshape(weights, (kh, ph, kw, pw, inputs, outputs)), (0, 2, 4, 1, 3, 5))
        window = Window.of((kh, kw), padding=((kh - 1, most[0] - 1), (kw - 1, most[1] - 1)))
        y = window.correlate(xp, x, xp.reshape(weights, (kh, kw, inputs, ph * pw * outputs)), slowest="tap")
        return xp.moveaxis(xp.reshape(y, (*y.shape[:3], ph, pw, outputs)), 3, 2)


def _phases(size: int, stride: int) -> list[Any]:
    """For each run of phases with equally many taps: their taps, in the order of the inputs that they meet."""
    taps = [range(phase, size, stride)[::-1] for phase in range(min(size, stride))]
    return [[list(row) for row in zip(*run, strict=True)] for _, run in itertools.groupby(taps, len)]
