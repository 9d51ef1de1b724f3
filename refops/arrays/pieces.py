"""Working on a large array a piece at a time."""

import functools
import math
import mmap
from collections.abc import Callable

import numpy as np

from refops.arrays.adapter import Adapter, Array, Arrays


def in_pieces(adapter: Adapter, function: Callable[[slice], Arrays], rows: int, row_size: int, axis: int = 0) -> Arrays:
    """`function` of runs of the rows that suit the library, joined along `axis`. A row touches `row_size` elements."""
    runs = cut(rows, row_size, adapter.piece)
    if len(runs) == 1:
        return function(runs[0])
    results = adapter.each(function, runs)
    return tuple(adapter.xp.concat(column, axis=axis) for column in zip(*results, strict=True))


@functools.lru_cache(1024)
def cut(rows: int, row_size: int, piece: int) -> tuple[slice, ...]:
    """Even runs of rows, each of about `piece` elements."""
    count = max(1, min(rows, round(rows * row_size / piece)))
    length = max(1, math.ceil(rows / count))
    return tuple(slice(start, min(start + length, rows)) for start in range(0, max(rows, 1), length))


def release(x: Array) -> None:
    """Give back the pages of a file that is mapped read-only. They are read again if they are needed."""
    while isinstance(x, np.ndarray):
        x = x.base
    if isinstance(x, mmap.mmap) and memoryview(x).readonly and hasattr(mmap, "MADV_DONTNEED"):
        x.madvise(mmap.MADV_DONTNEED)
