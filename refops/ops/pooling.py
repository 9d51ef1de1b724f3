"""Pooling and resizing."""

import functools
import math
from typing import Literal

import numpy as np

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Natural, Pair, Sizes2, Sizes3
from refops.ops.core.layout import Layout2d, Layout3d, Spatial, channels_last
from refops.ops.core.maths import Maths
from refops.ops.core.rules import Rule
from refops.ops.core.window import Padding, Window
from refops.storage import TensorInfo

__all__ = ["Pooling2d", "Pooling3d", "Resize"]


class _Pooling(Spatial):
    pool_type: Literal["max", "average", "l2"]
    size: Shape
    stride: Shape
    padding: Padding | None = None
    rounding: Literal["floor", "ceiling"] = "floor"
    padding_method: Literal["exclude", "ignore_value"] = "exclude"

    def validate(self) -> None:
        expect(all(self.stride) or not any(self.stride), "stride", self.stride, "no 0, or all 0 for global pooling")

    @property
    def rule(self) -> Rule:
        return {"max": rules.SELECTS, "average": rules.EXACT, "l2": rules.REAL}[self.pool_type]

    @functools.lru_cache(256)
    def window(self, sizes: Shape) -> Window:
        """The window, with its far padding stretched or cut to give Arm NN's number of outputs."""
        if not any(self.stride):
            whole = tuple(sizes) == self.size and not np.any(self.padding)
            expect(whole, "size", self.size, f"the input's, {tuple(sizes)}, and no padding, as the strides are 0")
            return Window.of(self.size)
        declared = Window.of(self.size, self.stride, padding=self.padding)
        declared.outputs(sizes)
        padding = []
        for n, k, t, (before, after) in zip(sizes, self.size, self.stride, declared.padding, strict=True):
            last = (math.floor if self.rounding == "floor" else math.ceil)((n + before + after - k) / t)
            last -= last * t >= n + before  # a last window that starts beyond the input is dropped, once
            padding.append((before, max(last, 0) * t + k - before - n))
        return Window.of(self.size, self.stride, padding=tuple(padding))

    def infer_shape(self, x: TensorInfo) -> Shape:
        batch, sizes, channels = self.split(x)
        return self.join(batch, self.window(sizes).outputs(sizes), channels)

    @functools.lru_cache(256)
    def counts(self, sizes: Shape, *, padded: bool) -> Array:
        """How many real elements each window has, with those of the declared padding if `padded`."""
        window, counts = self.window(sizes), []
        declared = Window.of(self.size, padding=self.padding).padding
        for n, m, k, t, (before, after) in zip(
            sizes, window.outputs(sizes), self.size, self.stride, declared, strict=True
        ):
            starts, ends = np.arange(m) * t - before, (-before, n + after) if padded else (0, n)
            counts.append(np.clip(starts + k, *ends) - np.clip(starts, *ends))
        return functools.reduce(np.multiply.outer, counts)[..., None]

    def sums(self, xp: Maths, x: Array) -> Array:
        return self.window(x.shape[1:-1]).slide(xp, x, lambda taps: xp.total(taps, [0]))

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        sizes = tuple(x.shape[1:-1])
        if self.pool_type == "max":
            y = self.window(sizes).slide(xp, x, lambda taps: xp.extreme("max", taps, (0,)), xp.lowest(x))
            filled = self.counts(sizes, padded=False) > 0
            return y if filled.all() else xp.where(xp.constant(filled, "bool"), y, xp.stored(0.0))
        counts = np.maximum(self.counts(sizes, padded=self.padding_method == "ignore_value"), 1)
        if not xp.is_float(x):
            divisor = xp.astype(xp.constant(counts, "int32"), x.dtype)
            return xp.exact_mean(x, lambda digit: self.sums(xp, digit), divisor, math.prod(self.size))
        counts = xp.constant(counts)
        if self.pool_type == "average":
            return xp.div(self.sums(xp, x), counts)
        squares = xp.div(self.sums(xp, xp.mul(x, x)), counts)
        return xp.where(squares == 0, 0.0, xp.sqrt(xp.where(squares == 0, 1.0, squares)))  # a finite gradient at 0


class Pooling2d(_Pooling):
    """The maximum, the average or √(Σx² / count) of each window.

    Padding never enters a maximum. It enters the count only with `padding_method="ignore_value"`.
    A window with no real element gives 0. Strides of 0 say that the one window is the whole input.
    """

    layout: Layout2d
    size: Sizes2
    stride: Pair
    padding: tuple[Pair, Pair] | None = None


class Pooling3d(_Pooling):
    """As Pooling2d, over depth, height and width."""

    layout: Layout3d
    size: Sizes3
    stride: tuple[Natural, Natural, Natural]
    padding: tuple[Pair, Pair, Pair] | None = None


class Resize(Spatial):
    """x at another height and width, with no antialiasing. Bilinear blends the width first."""

    layout: Layout2d
    size: Sizes2
    method: Literal["nearest", "bilinear"] = "nearest"
    align_corners: bool = False
    half_pixel_centers: bool = False

    def validate(self) -> None:
        has_both = self.align_corners and self.half_pixel_centers
        expect(not has_both or self.method == "nearest", "half_pixel_centers", True, "False with align_corners")

    @property
    def rule(self) -> Rule:
        return rules.SELECTS if self.method == "nearest" else rules.REAL

    def infer_shape(self, x: TensorInfo) -> Shape:
        batch, sizes, channels = self.split(x)
        expect(all(sizes), "the shape of x", x.shape, "a height and a width of 1 or more")
        return self.join(batch, self.size, channels)

    def places(self, n: int, m: int) -> Array:
        """Where each of m outputs lies among n inputs. In float32, as exact arithmetic picks other pixels."""
        ratio = np.float32(n - 1) / np.float32(m - 1) if self.align_corners and m > 1 else np.float32(n) / np.float32(m)
        return (np.arange(m, dtype=np.float32) + 0.5 * self.half_pixel_centers) * ratio

    @channels_last
    def kernel(self, xp: Maths, x: Array) -> Array:
        for axis in (2, 1):
            places = self.places(x.shape[axis], self.size[axis - 1])
            if self.method == "nearest":
                x = pixels(xp, x, np.floor(places.astype(np.float64) + 0.5 * self.align_corners), axis)
            else:
                places = places - 0.5 * self.half_pixel_centers
                low = np.floor(places)
                weight = (places - low).reshape(-1, *[1] * (3 - axis))
                above, below = pixels(xp, x, low + 1, axis), pixels(xp, x, low, axis)
                x = xp.mul(xp.constant(weight), above) + xp.mul(xp.constant(1 - weight), below)
        return x


def pixels(xp: Maths, x: Array, places: Array, axis: int) -> Array:
    """The rows or columns at whole-numbered `places`, the edge standing in for those outside."""
    x = xp.materialize(x)  # or a compiler works out a pixel again for each output that reads it
    return xp.take(x, xp.constant(np.clip(places, 0, x.shape[axis] - 1), "int32"), axis=axis)
