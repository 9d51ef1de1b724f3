"""Regularly spaced windows in an array of shape (N, *sizes, C): where they lie, and ways to read them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

MOST_VIEWS = 192  # a window with more taps gathers them, to keep programs short

Array: TypeAlias = Any
Sizes: TypeAlias = tuple[int, ...]


class Grid(NamedTuple):
    """On each spatial axis, window o has its tap j at o·stride + j·dilation."""

    size: Sizes
    stride: Sizes
    dilation: Sizes
    outputs: Sizes

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    @property
    def views(self) -> list[tuple[slice, ...]]:
        """For each tap in row-major order, the index of the pixels that it reads."""
        return _views(self)

    def positions(self, sizes: Sizes) -> tuple[Array, Array]:
        """Among one item's pixels: where each window starts, and each tap's offset from there."""
        return _positions(self, tuple(sizes))


class Windows:
    """An adapter's ways to read windows. These work on any library."""

    def __init__(self, adapter: Any) -> None:
        self.adapter, self.xp = adapter, adapter.xp

    def taps(self, x: Array, grid: Grid) -> Array:
        """(taps, N, *outputs, C)."""
        if grid.taps > MOST_VIEWS or grid.size == x.shape[1:-1]:
            return self.xp.moveaxis(self.patches(x, grid), -2, 0)
        return self.xp.stack([x[view] for view in grid.views]) if grid.taps > 1 else x[grid.views[0]][None, ...]

    def patches(self, x: Array, grid: Grid) -> Array:
        """(N, *outputs, taps, C)."""
        shape = (x.shape[0], *grid.outputs, grid.taps, x.shape[-1])
        if grid.taps == 1 or grid.size == x.shape[1:-1]:
            return self.xp.reshape(x[grid.views[0]] if grid.taps == 1 else x, shape)
        starts, offsets = grid.positions(x.shape[1:-1])
        pixels = self.xp.reshape(x, (x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]))
        return self.adapter.pick(pixels, self.adapter.from_host(starts[..., None] + offsets), 1)

    def dot_of_taps(self, x: Array, grid: Grid, y: Array) -> Array:
        """Σ taps[t]·y[t], in any order, for y of shape (taps, C)."""
        if grid.taps > MOST_VIEWS or grid.size == x.shape[1:-1]:
            return self.xp.sum(self.xp.astype(self.patches(x, grid), y.dtype) * y, axis=-2, dtype=y.dtype)
        first, *rest = (self.xp.astype(x[view], y.dtype) * y[t, :] for t, view in enumerate(grid.views))
        return sum(rest, first)

    def dot_by_channel(self, x: Array, views: Sequence[Any], y: Array) -> Array:
        """Σ x[views[t]][..., c, None]·y[t, c], over each c in turn, and for each over t."""
        xp, (count, length, width) = self.xp, y.shape
        x = xp.moveaxis(x, -1, 0)
        columns = xp.stack([x[(slice(None), *view[:-1])] for view in views], axis=1)
        left = xp.reshape(columns, (length * count, math.prod(columns.shape[2:]), 1))
        right = xp.reshape(xp.moveaxis(y, 1, 0), (length * count, 1, width))
        return xp.reshape(self.adapter.ordered_dot(left, right, 0), (*columns.shape[2:], width))


@functools.lru_cache(1024)
def _views(grid: Grid) -> list[tuple[slice, ...]]:
    slices = []
    for size, stride, dilation, count in zip(*grid, strict=True):
        reach = (count - 1) * stride + 1
        slices.append([slice(j, j + reach, stride) for j in range(0, size * dilation, dilation)])
    return list(itertools.product([slice(None)], *slices, [slice(None)]))


@functools.lru_cache(256)
def _positions(grid: Grid, sizes: Sizes) -> tuple[Array, Array]:
    def places(counts: Sizes, steps: Sizes) -> Any:
        along_axes = [range(0, count * step, step) for count, step in zip(counts, steps, strict=True)]
        return np.asarray(np.ravel_multi_index(np.ix_(*along_axes), sizes))

    return places(grid.outputs, grid.stride), places(grid.size, grid.dilation).ravel()
