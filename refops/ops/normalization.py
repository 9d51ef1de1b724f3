"""Normalizations."""

import math
from typing import Literal

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core.fields import Finite, NonNegative, Positive
from refops.ops.core.layout import Layout2d, Spatial, channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call
from refops.ops.core.window import Window
from refops.storage import TensorInfo

__all__ = ["BatchNormalization", "InstanceNormalization", "L2Normalization", "Normalization"]


class InstanceNormalization(Spatial):
    """(x − mean)·gamma / √(variance + eps) + beta, over the height and width of each item and channel."""

    layout: Layout2d
    gamma: Finite = 1.0
    beta: Finite = 0.0
    eps: NonNegative = 1e-12

    def infer_shape(self, x: TensorInfo) -> Shape:
        self.split(x)
        return x.shape

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        count = float(x.shape[1] * x.shape[2])
        centred = x - xp.div(xp.total(x, (1, 2), keepdims=True), count)
        variance = xp.div(xp.total(xp.mul(centred, centred), (1, 2), keepdims=True), count)
        return xp.plus(xp.div(xp.mul(centred, self.gamma), xp.sqrt(variance + self.eps)), self.beta)


class L2Normalization(Spatial):
    """x / √max(Σx², eps), summed over the channels.

    They are the last axis in NHWC, at any rank. In NCHW they are the third from the end.
    """

    layout: Layout2d
    eps: NonNegative = 1e-12

    @property
    def axis(self) -> int:
        return -3 if self.channels_first else -1

    def infer_shape(self, x: TensorInfo) -> Shape:
        advice = '; to normalize the last axis, use layout="NHWC"' * self.channels_first
        expect(x.ndim >= -self.axis, "the shape of x", x.shape, f"rank {-self.axis} or more{advice}")
        return x.shape

    def batch(self, call: Call) -> Batch:
        return Batch(call.inputs[0].ndim + self.axis)

    def kernel(self, xp: Maths, x: Array) -> Array:
        squares = xp.total(xp.mul(x, x), [self.axis], keepdims=True)
        return xp.mul(x, xp.div(1.0, xp.sqrt(xp.clip(squares, self.eps, math.inf))))


class BatchNormalization(Spatial):
    """g·x + (beta − g·mean), with g = gamma / √(variance + eps). All four have one value for each channel."""

    layout: Layout2d
    eps: NonNegative = 1e-4

    def infer_shape(
        self, x: TensorInfo, mean: TensorInfo, variance: TensorInfo, beta: TensorInfo, gamma: TensorInfo
    ) -> Shape:
        expect(x.ndim >= 2, "the shape of x", x.shape, "a batch axis and a channel axis")
        *_, channels = self.split(x, x.ndim)
        for name, vector in {"mean": mean, "variance": variance, "beta": beta, "gamma": gamma}.items():
            expect(vector.shape == (channels,), f"the shape of {name}", vector.shape, f"({channels},), the channels")
        return x.shape

    @channels_last
    def kernel(self, xp: Maths, x: Array, mean: Array, variance: Array, beta: Array, gamma: Array) -> Array:
        gain = xp.div(gamma, xp.sqrt(variance + self.eps))
        return xp.mul(gain, x) + (beta - xp.mul(gain, mean))


class Normalization(Spatial):
    """Local response normalization: x·(k + alpha·Σx²)^−beta.

    The sum covers size // 2 neighbours on each side, across the channels or within each channel's plane.
    alpha is not divided by the size.
    """

    layout: Layout2d
    size: Positive
    alpha: Finite
    beta: Finite
    k: Finite
    channel: Literal["across", "within"] = "across"

    def infer_shape(self, x: TensorInfo) -> Shape:
        self.split(x)
        return x.shape

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        if self.channel == "within":
            return xp.div(x, xp.pow(self._base(xp, x), self.beta))
        channels = xp.permute_dims(xp.reshape(x, (1, -1, x.shape[-1])), (0, 2, 1))  # as a spatial axis
        base = xp.reshape(xp.permute_dims(self._base(xp, channels), (0, 2, 1)), x.shape)
        return xp.mul(x, xp.pow(base, -self.beta))

    def _base(self, xp: Maths, x: Array) -> Array:
        radii = [min(self.size // 2, n - 1) for n in x.shape[1:-1]]
        window = Window.of(tuple(2 * r + 1 for r in radii), padding=tuple((r, r) for r in radii))
        squares = window.slide(xp, xp.mul(x, x), lambda taps: xp.total(taps, [0]))
        return self.k + xp.mul(self.alpha, squares)
