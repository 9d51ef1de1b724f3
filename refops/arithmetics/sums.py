"""Exact sums of products. An operator's own kernel makes them, on whole numbers in float32."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refops.arithmetics import wide
from refops.arithmetics.wide import Wide
from refops.arrays.adapter import Adapter, Array, index
from refops.arrays.windows import Grid
from refops.ops.core.maths import Maths, NativeMaths
from refops.storage import Encoding, codec


class ExactMaths(NativeMaths):
    """Sums of products of at most `largest`, as int32: in runs that stay below 2^24, and so are exact in float32."""

    bits, result = 24, "int32"

    def __init__(self, adapter: Adapter, largest: int, zero: int = 0) -> None:
        super().__init__(adapter)
        self.run, self.zero = 2**self.bits // largest, zero

    def _runs(self, length: int) -> list[slice]:
        size = math.ceil(length / math.ceil(length / self.run)) if length else 1
        return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]

    def matmul(self, x: Array, y: Array, start: Array | None = None) -> Array:
        if x.shape[-1] <= self.run:
            return self.cast(x @ y, self.result)
        first, *rest = (self.cast(x[..., run] @ y[..., run, :], self.result) for run in self._runs(x.shape[-1]))
        return sum(rest, first)

    def dot_of_taps(self, x: Array, grid: Grid, y: Array, start: Array | None = None) -> Array:
        if grid.taps <= self.run:
            total = self.cast(self.adapter.windows.dot_of_taps(x, grid, y), self.result)
        else:
            total = super().dot_of_taps(x, grid, y)
        return total if start is None else start + total

    def dot(self, x: Array, y: Array, axis: int, start: Array | None = None) -> Array:
        sums = (Maths.dot(self, index(x, axis, run), index(y, axis, run), axis) for run in self._runs(x.shape[axis]))
        first, *rest = (self.cast(total, self.result) for total in sums)
        return sum(rest, first)


class _WideMaths(ExactMaths):
    """The same as int64, from float64."""

    bits, result = 53, "int64"


@dataclass(frozen=True)
class Sums:
    """Sums of up to `terms` products of two tensors' codes, each less its offset.

    Where those are too large for one int32 sum, they go through in 64 bits, or else a few bits at a time.
    """

    sizes: tuple[int, int]
    """The largest that each factor can be."""
    width: int
    """The bits of a digit."""

    @staticmethod
    @functools.lru_cache(256)
    def of(x: Encoding, y: Encoding, terms: int) -> "Sums":
        sizes = largest_factor(x), largest_factor(y)
        width = 8
        while width > 1 and terms * math.prod(min(size, 2**width) for size in sizes) >= 2**31:
            width -= 1
        return Sums(sizes, width)

    def __call__(self, xp: Maths, function: Callable[[Maths, Array, Array], Array], x: Array, y: Array) -> Wide:
        """`function(xp, x, y)`, which is linear in both."""
        exact = exact_maths(xp.adapter, math.prod(min(size, 2**self.width) for size in self.sizes))
        if max(self.sizes) <= 2**self.width:
            return [function(exact, x, y)]
        if xp.wide:
            exact = _wide_maths(xp.adapter, math.prod(self.sizes))
            return [function(exact, xp.cast(x, "float64"), xp.cast(y, "float64"))]
        xs, ys = self._digits(xp, x, self.sizes[0]), self._digits(xp, y, self.sizes[1])
        parts = (
            wide.shifted_left(function(exact, a, b), (i + j) * self.width)
            for i, a in enumerate(xs)
            for j, b in enumerate(ys)
        )
        return wide.add(*parts)

    def _digits(self, xp: Maths, x: Array, size: int) -> list[Array]:
        """The lowest first. The last has the sign."""
        digits, base = [], 2**self.width
        while size > base:
            higher = xp.floor(x / base)
            digits.append(x - base * higher)
            x, size = higher, math.ceil(size / base)
        return [*digits, x]


def largest_factor(encoding: Encoding) -> int:
    return int(max(np.max(abs(end - encoding.offset)) for end in encoding.code_range))


def read_factor(xp: Maths, data: Array, encoding: Encoding) -> Array:
    """Codes less their offset."""
    return codec.levels(xp.adapter, data, encoding)


def read_bias(xp: Maths, data: Array, encoding: Encoding) -> Array:
    """For a library without the type, an int64 bias comes as the rows of its limbs."""
    is_split = encoding.storage == "int64" and not xp.target.wide
    return xp.cast(xp.stack(wide.of(data, 5)), "int32") if is_split else data


def bias_limbs(xp: Maths, bias: Array) -> Wide:
    """What `read_bias` gave, as a wide integer."""
    return list(xp.unstack(bias)) if bias.ndim == 2 else [bias]


exact_maths = functools.lru_cache(1024)(ExactMaths)
_wide_maths = functools.lru_cache(256)(_WideMaths)
