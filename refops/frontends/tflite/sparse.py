"""Sparse constants, which files keep as a tree with a level for each axis (the TACO format)."""

import math

import numpy as np

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.frontends.tflite.file import Level, Sparsity


def positions(sparsity: Sparsity, shape: Shape) -> Array:
    """For each stored value, its row-major position in the dense tensor."""
    sizes, strides = _axes(sparsity, shape)
    found = np.zeros(1, np.int64)
    for axis, level in zip(sparsity.order, sparsity.levels, strict=True):
        parents, indices = _children(level, len(found), sizes[axis])
        found = found[parents] + indices * strides[axis]
    return found


def _axes(sparsity: Sparsity, shape: Shape) -> tuple[list[int], list[int]]:
    """The size and the stride of each of the tensor's axes, counted in blocks, and then of each of a block's."""
    count = len(shape) + len(sparsity.blocked)
    fits = sorted(sparsity.order) == list(range(count)) and len(sparsity.levels) == count
    expect(fits, "the traversal order", sparsity.order, f"a level for each of {count} axes")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for number, axis in enumerate(sparsity.blocked):
        block = sparsity.levels[sparsity.order.index(len(shape) + number)].size
        fits = axis in range(len(shape)) and block > 0 and sizes[axis] % block == 0
        expect(fits, "a block", f"{block} long on axis {axis}", f"one that divides {shape}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    return sizes, strides


def _children(level: Level, parents: int, size: int) -> tuple[Array, Array]:
    """For each node of a level, the number of its parent, and its index along the level's axis."""
    if level.segments is None or level.indices is None:
        expect(level.size == size, "the size of a dense level", level.size, size)
        return np.repeat(np.arange(parents), size), np.tile(np.arange(size), parents)
    counts, indices = np.diff(level.segments), level.indices
    fits = len(level.segments) == parents + 1 and level.segments[0] == 0 and level.segments[-1] == len(indices)
    fits = fits and np.all((counts >= 0) & (counts <= size)) and np.all((indices >= 0) & (indices < size))
    expect(fits, "a sparse level", "inconsistent", f"{parents} segments of indices below {size}")
    return np.repeat(np.arange(parents), counts), indices
