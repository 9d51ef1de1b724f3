"""Where regularly spaced windows lie in an array of shape (N, *sizes, C)."""

import functools
import itertools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

MOST_VIEWS = 192  # a window with more taps gathers them, to keep programs short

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

    def positions(self, sizes: Sizes) -> tuple[Any, Any]:
        """Among one item's pixels: where each window starts, and each tap's offset from there."""
        return _positions(self, tuple(sizes))


@functools.lru_cache(1024)
def _views(grid: Grid) -> list[tuple[slice, ...]]:
    slices = []
    for size, stride, dilation, count in zip(*grid, strict=True):
        reach = (count - 1) * stride + 1
        slices.append([slice(j, j + reach, stride) for j in range(0, size * dilation, dilation)])
    return list(itertools.product([slice(None)], *slices, [slice(None)]))


@functools.lru_cache(256)
def _positions(grid: Grid, sizes: Sizes) -> tuple[Any, Any]:
    def places(counts: Sizes, steps: Sizes) -> Any:
        along_axes = [range(0, count * step, step) for count, step in zip(counts, steps, strict=True)]
        return np.asarray(np.ravel_multi_index(np.ix_(*along_axes), sizes))

    return places(grid.outputs, grid.stride), places(grid.size, grid.dilation).ravel()
