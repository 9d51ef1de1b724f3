"""Sliding windows: the one routine under every convolution and pooling, of any rank."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from refops.arrays.adapter import Array, Arrays, Shape, index
from refops.arrays.pieces import cut, in_pieces
from refops.arrays.windows import MOST_VIEWS, Grid
from refops.errors import expect
from refops.ops.core.fields import resized
from refops.ops.core.maths import LONGEST_SUM, Maths

Padding = tuple[tuple[int, int], ...]
_FEWEST_WINDOWS = 16  # with fewer, gathering all the taps costs less than a loop


class Window(NamedTuple):
    """On each spatial axis, output o and tap j read the input at o·stride + j·dilation - padding before."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Padding

    @classmethod
    def of(
        cls, size: Shape, stride: Shape | None = None, dilation: Shape | None = None, padding: Padding | None = None
    ) -> "Window":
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
        It goes through them in order, as a sum or a maximum does, so its own result may come back as a first tap.
        """

        def reduced(band: Array, grid: Grid, start: Array = None, row: Array = None) -> Array:
            taps = xp.adapter.windows.taps(band, grid)
            return function(taps if start is None else xp.concat([start[None, ...], taps]))

        return self._in_bands(xp, x, functools.partial(_by_rows, xp, reduced), fill)

    def weigh(self, xp: Maths, x: Array, weights: Array) -> Array:
        """Σ x·weights over the taps, for each channel alone. Weights are (taps, C)."""

        def weighed(band: Array, grid: Grid, start: Array = None, row: Array = None) -> Array:
            if row is None:
                return xp.dot_of_taps(band, grid, weights)
            rows = xp.reshape(weights, (-1, grid.taps, weights.shape[-1]))
            return xp.dot_of_taps(band, grid, xp.adapter.pick(rows, row, 0), start)

        return self._in_bands(xp, x, functools.partial(_by_rows, xp, weighed), xp.zero)

    def correlate(self, xp: Maths, x: Array, weights: Array, *, slowest: Literal["tap", "channel"]) -> Array:
        """Σ x·weights over the taps and the input channels. Weights are (*size, I, O)."""
        taps, (inputs, outputs) = math.prod(self.size), weights.shape[-2:]
        by_channel = slowest == "channel" and taps > 1 and xp.ordered and xp.is_float(x)

        def sums(band: Array, grid: Grid) -> Array:
            if by_channel and taps <= MOST_VIEWS and 0 < taps * inputs <= LONGEST_SUM:
                return xp.adapter.windows.dot_by_channel(band, grid.views, xp.reshape(weights, (taps, inputs, outputs)))
            patches, matrix = xp.adapter.windows.patches(band, grid), weights
            if by_channel:
                patches, matrix = patches.mT, xp.moveaxis(weights, -2, 0)
            rows = xp.reshape(patches, (math.prod(patches.shape[:-2]), taps * inputs))
            y = xp.matmul(rows, xp.reshape(matrix, (taps * inputs, outputs)))
            return xp.reshape(y, (*patches.shape[:-2], outputs))

        return self._in_bands(xp, x, sums, xp.zero)

    def _in_bands(self, xp: Maths, x: Array, function: Callable[[Array, Grid], Array], fill: Any) -> Array:
        """`function` of the padded input, a band of the outputs at a time, which bounds the memory."""
        padding, grid, axis, row_size = _layout(self, tuple(x.shape))
        x = xp.adapter.materialize(xp.pad(x, padding, fill) if padding else x)
        if len(cut(grid.outputs[axis], row_size, xp.adapter.piece)) == 1:
            return function(x, grid)

        def band(rows: slice) -> Arrays:
            first, last = rows.start * self.stride[axis], (rows.stop - 1) * self.stride[axis]
            part = index(x, axis + 1, slice(first, last + self.spans[axis]))
            return (function(part, grid._replace(outputs=resized(grid.outputs, axis, rows.stop - rows.start))),)

        return in_pieces(xp.adapter, band, grid.outputs[axis], row_size, axis + 1)[0]


def _by_rows(xp: Maths, function: Callable[..., Array], x: Array, grid: Grid) -> Array:
    """`function(x, grid)`. A large window goes a row at a time: `function(x, row's grid, result so far, row)`."""
    if not MOST_VIEWS < grid.taps <= LONGEST_SUM or math.prod(grid.outputs) < _FEWEST_WINDOWS:
        return function(x, grid)
    axis = next(axis for axis, size in enumerate(grid.size) if size > 1)
    starts = xp.arange(grid.outputs[axis], dtype=xp.int32) * grid.stride[axis]
    row_grid = grid._replace(size=resized(grid.size, axis, 1), stride=resized(grid.stride, axis, 1))

    def add_row(carry: Arrays, row: Array) -> tuple[Arrays, Arrays]:
        pixels = xp.adapter.materialize(xp.adapter.pick(x, starts + row * grid.dilation[axis], axis + 1))
        return (function(pixels, row_grid, *carry, row),), ()

    rows = xp.arange(grid.size[axis], dtype=xp.int32)
    return xp.scan(add_row, add_row((None,), rows[0, ...])[0], rows[1:])[0][0]


@functools.lru_cache(1024)
def _layout(window: Window, shape: Shape) -> tuple[Padding, Grid, int, int]:
    """The padding of all axes if there is any, the windows, the axis to cut along, and what one row of that costs."""
    outputs = window.outputs(shape[1:-1])
    padding = ((0, 0), *((before, max(after, 0)) for before, after in window.padding), (0, 0))
    axis = outputs.index(max(outputs))
    taps = math.prod((*window.size, shape[0], *resized(outputs, axis), shape[-1]))
    grid = Grid(window.size, window.stride, window.dilation, outputs)
    # Taps are read once and in order, so four times as many of them suit the cache.
    return padding if any(map(any, padding)) else (), grid, axis, taps // 4
