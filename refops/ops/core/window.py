"""Sliding windows: the one routine under every convolution and pooling, of any rank."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from refops.arrays.adapter import MOST_VIEWS, Array, Arrays, Shape, index
from refops.arrays.pieces import in_pieces
from refops.errors import expect
from refops.ops.core.fields import resized
from refops.ops.core.maths import LONGEST_SUM, Maths

Padding = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Window:
    """On each spatial axis, output o and tap j read the input at o·stride + j·dilation - padding before."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Padding

    @classmethod
    def of(
        cls, size: Shape, stride: Shape | None = None, dilation: Shape | None = None, padding: Padding | None = None
    ) -> Self:
        ones = (1,) * len(size)
        return cls(tuple(size), stride or ones, dilation or ones, padding or ((0, 0),) * len(size))

    @property
    def spans(self) -> Shape:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def outputs(self, sizes: Shape) -> Shape:
        """The number of windows along each axis."""
        padded = tuple(n + sum(pair) for n, pair in zip(sizes, self.padding, strict=True))
        fits = all(self.size) and all(span <= n for span, n in zip(self.spans, padded, strict=True))
        expect(fits, "the window's size", self.spans, f"1 or more, and at most the padded input's {padded}")
        expect(math.prod(padded) < 2**31, "the padded input's size", padded, "fewer than 2^31 places")
        return tuple((n - span) // t + 1 for n, span, t in zip(padded, self.spans, self.stride, strict=True))

    def slide(self, xp: Maths, x: Array, function: Callable[[Array], Array], fill: Any = 0) -> Array:
        """`function` of the taps of `x`, which is (N, *sizes, C).

        The taps come as (taps in row-major order, N, *outputs, C), and `function` removes their first axis.
        """
        return self._in_bands(xp, x, lambda band: function(self._taps(xp, band)), fill)

    def correlate(self, xp: Maths, x: Array, weights: Array, *, slowest: Literal["tap", "channel"]) -> Array:
        """Σ x·weights over the taps and the input channels. Weights are (*size, I, O)."""
        taps, (inputs, outputs) = math.prod(self.size), weights.shape[-2:]
        weights = xp.reshape(weights, (taps, inputs, outputs))
        by_channel = slowest == "channel" and xp.ordered and xp.is_float(x) and taps > 1

        def sums(band: Array) -> Array:
            if by_channel and taps <= MOST_VIEWS and 0 < taps * inputs <= LONGEST_SUM:
                return xp.adapter.ordered_dot_of_views(band, self._views(band), weights)
            patches = self._patches(xp, band) if taps > 1 else self._taps(xp, band)[0, ..., None, :]
            rows = xp.reshape(patches.mT if by_channel else patches, (math.prod(patches.shape[:-2]), taps * inputs))
            y = xp.matmul(rows, xp.reshape(xp.moveaxis(weights, int(by_channel), 0), (taps * inputs, outputs)))
            return xp.reshape(y, (*patches.shape[:-2], outputs))

        return self._in_bands(xp, x, sums, 0)

    def _in_bands(self, xp: Maths, x: Array, function: Callable[[Array], Array], fill: Any) -> Array:
        """`function` of the padded input, a band of the outputs at a time, which bounds the memory."""
        outputs = self.outputs(tuple(x.shape[1:-1]))
        x = xp.pad(x, ((0, 0), *((before, max(after, 0)) for before, after in self.padding), (0, 0)), fill)
        x = xp.adapter.materialize(x)
        axis = outputs.index(max(outputs))
        row_size = math.prod((*self.size, x.shape[0], *resized(outputs, axis), x.shape[-1]))

        def band(rows: slice) -> Arrays:
            counts = resized(outputs, axis, rows.stop)
            axes = zip(counts, self.stride, self.spans, x.shape[1:-1], strict=True)
            part = x[(slice(None), *(slice(min(m * t + span - 1, n)) for m, t, span, n in axes), slice(None))]
            return (function(index(part, axis + 1, slice(rows.start * self.stride[axis], None))),)

        # Taps are read once and in order, so four times as many of them suit the cache.
        return in_pieces(xp.adapter, band, outputs[axis], row_size // 4, axis + 1)[0]

    def _starts(self, x: Array) -> list[range]:
        """Where the windows begin, on each axis of an input that is already padded."""
        return [range(0, n - span + 1, t) for n, span, t in zip(x.shape[1:-1], self.spans, self.stride, strict=True)]

    def _views(self, x: Array) -> list[tuple[slice, ...]]:
        """For each tap, the pixels that it reads."""
        axes = zip(self._starts(x), self.spans, self.dilation, strict=True)
        slices = [[slice(j, j + s[-1] + 1, s.step) for j in range(0, span, d)] for s, span, d in axes]
        return list(itertools.product([slice(None)], *slices))

    def _taps(self, xp: Maths, x: Array) -> Array:
        """(taps, N, *outputs, C)."""
        count = math.prod(self.size)
        if self.size == self.spans == x.shape[1:-1]:
            return xp.moveaxis(xp.reshape(x, (x.shape[0], *[1] * len(self.size), count, x.shape[-1])), -2, 0)
        if count > MOST_VIEWS:
            starts, offsets = self._positions(xp, x)
            pixels = xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
            items = xp.constant(np.arange(x.shape[0]) * math.prod(x.shape[1:-1]), "int32")
            positions = xp.reshape(offsets[:, None] + items, (count, x.shape[0], *[1] * starts.ndim)) + starts
            return xp.adapter.pick(pixels, positions, 0)
        taps = [x[(*view, slice(None))] for view in self._views(x)]
        return xp.stack(taps) if count > 1 else taps[0][None, ...]

    def _patches(self, xp: Maths, x: Array) -> Array:
        """(N, *outputs, taps, C)."""
        starts, offsets = self._positions(xp, x)
        pixels = xp.reshape(x, (x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]))
        return xp.adapter.pick(pixels, starts[..., None] + offsets, 1)

    def _positions(self, xp: Maths, x: Array) -> tuple[Array, Array]:
        """Where each window starts among an item's pixels, and each tap's offset from there."""
        taps = [range(0, span, d) for span, d in zip(self.spans, self.dilation, strict=True)]
        starts, offsets = (np.ravel_multi_index(np.ix_(*grid), x.shape[1:-1]) for grid in (self._starts(x), taps))
        return xp.constant(starts, "int32"), xp.constant(np.ravel(offsets), "int32")
