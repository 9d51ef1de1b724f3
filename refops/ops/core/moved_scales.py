"""Scales for an axis or for blocks, followed through an operator that only moves values."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array, Shape, index
from refops.ops.core.maths import Maths
from refops.storage import Encoding, TensorInfo
from refops.storage.tiling import Tiling

_NO_TILE = -1


class _MovingTiles(Maths):
    def stored(self, value: float) -> int:
        """Padding comes from no tile."""
        return _NO_TILE


@functools.lru_cache(16)
def follow(op: Any, inputs: tuple[TensorInfo, ...]) -> tuple[Encoding | None, ...]:
    """For each output, the encoding in which the moved codes keep their values. None where the tiles break up.

    Each element is given the number of its tile, and the kernel moves those numbers as it would the values.
    """
    encodings = [x.encoding for x in inputs]
    scales = np.concatenate([encoding.scale.ravel() for encoding in encodings])
    offsets = np.concatenate([np.broadcast_to(e.offset, e.scale.shape).ravel() for e in encodings])
    operands, first = [], 0
    for x in inputs:
        numbers = np.arange(first, first + x.encoding.scale.size, dtype=np.int32).reshape(x.encoding.scale.shape)
        operands.append(np.broadcast_to(x.encoding.tiling.spread(backends.HOST, numbers, x.shape), x.shape))
        first += numbers.size

    def encoding_of(numbers: Array) -> Encoding | None:
        found = _tiling_of(numbers, encodings[0].tiling) if numbers.min() != _NO_TILE else None
        if found is None:
            return None
        tiling, tiles = found
        return Encoding(encodings[0].dtype, scales[tiles], offsets[tiles], *tiling)

    if not all(map(math.prod, _listed(op.infer_shape(*inputs)))):
        return ()
    moved = op.kernel(_MovingTiles(backends.HOST), *operands)
    return tuple(encoding_of(np.asarray(y)) for y in (moved if isinstance(moved, tuple) else [moved]))


def _listed(shapes: Shape | list[Shape]) -> list[Shape]:
    return shapes if isinstance(shapes, list) else [shapes]


def can_move(inputs: Sequence[TensorInfo]) -> bool:
    """Whether there are tiles to follow: those of one tensor, or like blocks of several."""
    kinds = {(x.encoding.format, x.encoding.block) for x in inputs}
    tiled = all(x.encoding.axis is not None and x.size for x in inputs)
    return len(kinds) == 1 and tiled and (len(inputs) == 1 or inputs[0].encoding.block is not None)


def _tiling_of(numbers: Array, like: Tiling) -> tuple[Tiling, Array] | None:
    """A tiling of the same kind whose every tile holds one number, and those numbers."""
    fitting = []
    for axis in sorted(range(numbers.ndim), key=lambda axis: like.axis not in (axis, axis - numbers.ndim)):
        tiling = Tiling(like.axis if like.axis == axis - numbers.ndim else axis, like.block)
        if like.block:
            tiles = index(numbers, axis, slice(None, None, like.block))
        else:
            tiles = numbers[tuple(slice(None) if i == axis else 0 for i in range(numbers.ndim))]
        is_even = np.all(tiling.spread(backends.HOST, tiles, numbers.shape) == numbers)
        if is_even and not _is_split(tiles, numbers.shape, like):
            fitting.append((tiling, tiles))
    if like.block:
        fitting.sort(key=lambda found: found[1].size)
    return fitting[0] if fitting else None


def _is_split(tiles: Array, shape: Shape, like: Tiling) -> bool:
    """Whether blocks fit only as single elements, along an axis of size 1 that they never lay on."""
    return bool(like.block and like.block > 1 and tiles.size == math.prod(shape) > len(np.unique(tiles)))
