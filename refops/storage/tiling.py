"""How an array of scales, or of offsets, covers a tensor."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from refops.arrays.adapter import Adapter, Array, Shape, index
from refops.errors import expect

Piece: TypeAlias = tuple[slice, ...]


class Tiling(NamedTuple):
    """One number for the whole tensor, one for each index of `axis`, or one for each `block` elements along it.

    The numbers of blocks have the tensor's shape, but ⌈n / block⌉ on the axis. Any other axis may have size 1,
    to share them along it.
    """

    axis: int | None = None
    block: int | None = None

    def check_axis(self, shape: Shape) -> None:
        fits = self.axis is None or -len(shape) <= self.axis < len(shape)
        expect(fits, "the encoding's axis", self.axis, f"an axis of {shape}")

    def check(self, tiles: Shape, shape: Shape) -> None:
        """Refuse scales of the shape `tiles` unless they cover a tensor of `shape`."""
        self.check_axis(shape)
        if self.axis is None:
            return
        if self.block is None:
            expected = f"{shape[self.axis]}, for axis {self.axis} of {shape}"
            expect(tiles[0] == shape[self.axis], "the number of scales", tiles[0], expected)
            return
        full = list(shape)
        full[self.axis] = math.ceil(shape[self.axis] / self.block)
        fits = len(tiles) == len(shape) and tiles[self.axis] == full[self.axis]
        fits = fits and all(size in (1, wanted) for size, wanted in zip(tiles, full, strict=True))
        expected = f"{tuple(full)}, for blocks of {self.block} along axis {self.axis} of {shape}"
        expect(fits, "the shape of the scales", tiles, expected)

    def spread(self, adapter: Adapter, numbers: Array, shape: Shape) -> Array:
        """The numbers in a shape that broadcasts against the tensor, so that each element meets its own."""
        if self.axis is None:
            return numbers
        axis = self.axis % len(shape)
        if self.block is None:
            return adapter.xp.reshape(numbers, (shape[axis], *[1] * (len(shape) - 1 - axis)))
        before, count, after = numbers.shape[:axis], numbers.shape[axis], numbers.shape[axis + 1 :]
        if count == 1:
            return numbers
        repeated = adapter.xp.broadcast_to(
            adapter.xp.reshape(numbers, (*before, count, 1, *after)), (*before, count, self.block, *after)
        )
        return index(adapter.xp.reshape(repeated, (*before, count * self.block, *after)), axis, slice(shape[axis]))

    def reduce(self, adapter: Adapter, function: Callable[..., Array], x: Array) -> Array:
        """`function(x, axis=...)` over each tile, in the scales' shape. A short block is filled with zeros."""
        if self.axis is None:
            return function(x, axis=None)
        axis = self.axis % x.ndim
        if self.block is None:
            return function(x, axis=tuple(i for i in range(x.ndim) if i != axis))
        block = min(self.block, x.shape[axis])
        count = math.ceil(x.shape[axis] / block)
        if missing := count * block - x.shape[axis]:
            x = adapter.pad(x, [(0, missing if i == axis else 0) for i in range(x.ndim)], 0)
        return function(adapter.xp.reshape(x, (*x.shape[:axis], count, block, *x.shape[axis + 1 :])), axis=axis + 1)

    def within(self, numbers: Array, piece: Piece) -> Array:
        """The numbers that tile one of the `pieces` of the tensor, as if it were the whole."""
        if self.axis is None:
            return numbers
        run = piece[self.axis]
        if self.block is None:
            return numbers[run]
        key = [part if size > 1 else slice(None) for part, size in zip(piece, numbers.shape, strict=True)]
        key[self.axis] = slice(run.start // self.block, math.ceil(run.stop / self.block))
        return numbers[tuple(key)]


def pieces(shape: Shape, size: int, tilings: list[Tiling]) -> Iterator[Piece]:
    """A tensor that is not empty, in parts of at most `size` elements. Each starts where a block does, or is in one."""
    runs = []
    for axis, length in enumerate(shape):
        most = max(1, size // math.prod(shape[axis + 1 :]))
        blocks = [t.block for t in tilings if t.block and t.axis in (axis, axis - len(shape))]
        runs.append(list(_runs(length, most, blocks)))
    return itertools.product(*runs)


def _runs(length: int, most: int, blocks: list[int]) -> Iterator[slice]:
    start, common = 0, math.lcm(*blocks)
    while start < length:
        stop = start + (most - most % common if most >= common else most)
        for block in blocks:
            if start % block:
                stop = min(stop, start - start % block + block)
        yield slice(start, min(stop, length))
        start = stop
