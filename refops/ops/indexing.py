"""Operators whose positions are data. A bad index raises, in a traced function too."""

import math
from typing import Literal

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Natural, axis_of, broadcast, resized
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Check, Mover, Operator
from refops.ops.core.rules import Rule
from refops.storage import INT32, TensorInfo

__all__ = ["DynamicSlice", "DynamicUpdateSlice", "Gather", "GatherElements", "GatherNd", "ScatterNd"]


def _in_range(sizes: Shape, *, negative: bool) -> Check:
    """The last axis of the indices runs over `sizes`, or they all index the one size."""

    def find(xp: Maths, indices: Array) -> tuple[Array, Array]:
        indices = _signed(xp, indices)
        limits = xp.astype(xp.constant(sizes if len(sizes) != 1 else sizes[0], "int32"), indices.dtype)
        return (indices < (-limits if negative else 0)) | (indices >= limits), indices

    ranges = ", ".join(f"{-n if negative else 0} to {n - 1}" for n in sizes)
    return Check("indices", find, lambda index: f"indices holds {index}, expected {ranges}")


def _signed(xp: Maths, indices: Array) -> Array:
    """Indices of any integer type, in one that holds every size. One that is too large stays too large."""
    return indices if xp.adapter.type_name(indices) in ("int32", "int64") else xp.encode(indices, INT32)


def _wrapped(xp: Maths, indices: Array, size: int) -> Array:
    """Negative indices count from the end. Bad ones are made harmless, as the check reports them."""
    indices = _signed(xp, indices)
    return xp.clip(xp.where(indices < 0, indices + size, indices), 0, size - 1)


def _rows(xp: Maths, indices: Array, shape: Shape) -> Array:
    """Indices (..., D) as row-major positions among the first D axes."""
    indices = _signed(xp, indices)
    rows = xp.zeros(indices.shape[:-1], dtype=indices.dtype)
    for axis in range(indices.shape[-1]):
        rows = rows * shape[axis] + _wrapped(xp, indices[..., axis], shape[axis])
    return xp.reshape(rows, (-1,))


def _as_matrix(xp: Maths, x: Array, depth: int) -> Array:
    return xp.reshape(x, (math.prod(x.shape[:depth]), math.prod(x.shape[depth:])))


def _slices_shape(x: TensorInfo, indices: TensorInfo) -> Shape:
    fits = indices.ndim > 0 and indices.shape[-1] <= x.ndim
    expect(fits, "the shape of indices", indices.shape, f"a last axis of at most {x.ndim}, the rank of x")
    _check_not_empty(x, x.shape[: indices.shape[-1]], indices)
    return indices.shape[:-1] + x.shape[indices.shape[-1] :]


def _check_not_empty(x: TensorInfo, indexed: Shape, indices: TensorInfo) -> None:
    expect(all(indexed) or not indices.size, "the shape of x", x.shape, "elements for the indices to pick")


class Gather(Mover):
    """The slices of x at `indices` along `axis`. Negative indices count from the end."""

    axis: int = 0

    def infer_shape(self, x: TensorInfo, indices: TensorInfo) -> Shape:
        _check_not_empty(x, (x.shape[axis_of(self.axis, x.shape)],), indices)
        return resized(x.shape, self.axis, *indices.shape)

    def checks(self, call: Call) -> list[Check]:
        return [_in_range((call.inputs[0].shape[self.axis],), negative=True)]

    def batch(self, call: Call) -> Batch:
        x, indices = call.inputs
        return Batch(self.axis % x.ndim) if self.axis % x.ndim else Batch(indices.ndim, ("indices",))

    def kernel(self, xp: Maths, x: Array, indices: Array) -> Array:
        positions = _wrapped(xp, xp.reshape(indices, (-1,)), x.shape[self.axis])
        return xp.reshape(xp.take(x, positions, axis=self.axis % x.ndim), resized(x.shape, self.axis, *indices.shape))


class GatherNd(Mover):
    """The slices of x at indices of shape (..., D), which address its first D axes."""

    def infer_shape(self, x: TensorInfo, indices: TensorInfo) -> Shape:
        return _slices_shape(x, indices)

    def checks(self, call: Call) -> list[Check]:
        x, indices = call.inputs
        return [_in_range(x.shape[: indices.shape[-1]], negative=True)]

    def kernel(self, xp: Maths, x: Array, indices: Array) -> Array:
        depth = indices.shape[-1]
        slices = xp.take(_as_matrix(xp, x, depth), _rows(xp, indices, x.shape), axis=0)
        return xp.reshape(slices, (*indices.shape[:-1], *x.shape[depth:]))


class ScatterNd(Operator):
    """x, with each slice that GatherNd would pick replaced by function(slice, update), in order.

    Indices must not be negative, and under "update" must not repeat.
    """

    function: Literal["update", "add", "sub", "max", "min", "mul"] = "update"

    @property
    def rule(self) -> Rule:
        return rules.SELECTS if self.function in ("update", "max", "min") else rules.EXACT

    def infer_shape(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> Shape:
        slices = _slices_shape(x, indices)
        expect(updates.shape == slices, "the shape of updates", updates.shape, slices)
        return x.shape

    def checks(self, call: Call) -> list[Check]:
        x, indices, _ = call.inputs

        def repeats(xp: Maths, indices: Array) -> tuple[Array, Array]:
            rows = xp.sort(_rows(xp, indices, x.shape))
            count = rows.shape[0]
            return rows[min(1, count) : count] == rows[: max(count - 1, 0)], rows[min(1, count) : count]

        def explain(row: int) -> str:
            return f"indices picks slice {row} twice, expected no repeats under 'update'"

        checks = [_in_range(x.shape[: indices.shape[-1]], negative=False)]
        if self.function == "update":
            checks.append(Check("indices", repeats, explain))
        return checks

    def kernel(self, xp: Maths, x: Array, indices: Array, updates: Array) -> Array:
        ufunc = {"add": "add", "sub": "subtract", "mul": "multiply", "max": "maximum", "min": "minimum"}
        matrix, rows = _as_matrix(xp, x, indices.shape[-1]), _rows(xp, indices, x.shape)
        updates = xp.reshape(updates, (rows.shape[0], matrix.shape[1]))
        return xp.reshape(xp.scatter(matrix, rows, updates, ufunc.get(self.function)), x.shape)


class GatherElements(Mover):
    """For each index, the element of x at the same place but for `axis`: NumPy's take_along_axis.

    The other axes broadcast. Negative indices count from the end.
    """

    axis: int = 0

    def infer_shape(self, x: TensorInfo, indices: TensorInfo) -> Shape:
        _check_not_empty(x, (x.shape[axis_of(self.axis, x.shape)],), indices)
        expect(indices.ndim == x.ndim, "the shape of indices", indices.shape, f"rank {x.ndim}, as x has")
        return broadcast(x=resized(x.shape, self.axis, 1), indices=indices.shape)

    def checks(self, call: Call) -> list[Check]:
        return [_in_range((call.inputs[0].shape[self.axis],), negative=True)]

    def kernel(self, xp: Maths, x: Array, indices: Array) -> Array:
        return xp.take_along_axis(x, _wrapped(xp, indices, x.shape[self.axis]), axis=self.axis % x.ndim)


def _check_part(x: TensorInfo, name: str, part: Shape, indices: TensorInfo) -> None:
    fits = len(part) == x.ndim and all(size <= n for size, n in zip(part, x.shape, strict=True))
    expect(fits, name, part, f"one that fits in {x.shape}")
    expect(indices.shape == (x.ndim,), "the shape of indices", indices.shape, f"({x.ndim},), a start for each axis")


def _from_start(xp: Maths, indices: Array, axis: int, room: int) -> Array:
    return xp.cast(xp.clip(_signed(xp, indices)[axis], 0, room), "int32")


class DynamicSlice(Mover):
    """`size` elements on each axis, from the starts in `indices`.

    A start that leaves no room is a bad index; with `clamp` it moves to the nearest that does.
    """

    size: tuple[Natural, ...]
    clamp: bool = False

    def infer_shape(self, x: TensorInfo, indices: TensorInfo) -> Shape:
        _check_part(x, "size", self.size, indices)
        return self.size

    def checks(self, call: Call) -> list[Check]:
        starts = tuple(n - size + 1 for n, size in zip(call.inputs[0].shape, self.size, strict=True))
        return [] if self.clamp else [_in_range(starts, negative=False)]

    def kernel(self, xp: Maths, x: Array, indices: Array) -> Array:
        for axis, size in enumerate(self.size):
            if room := x.shape[axis] - size:
                x = xp.take(x, _from_start(xp, indices, axis, room) + xp.arange(size, dtype=xp.int32), axis=axis)
        return x


class DynamicUpdateSlice(Mover):
    """x, with `updates` written over it from the starts in `indices`, which move to the nearest that leave room."""

    @property
    def rule(self) -> Rule:
        return rules.JOINS

    def infer_shape(self, x: TensorInfo, updates: TensorInfo, indices: TensorInfo) -> Shape:
        _check_part(x, "the shape of updates", updates.shape, indices)
        return x.shape

    def kernel(self, xp: Maths, x: Array, updates: Array, indices: Array) -> Array:
        if 0 in updates.shape:
            return x
        covered = xp.asarray(True)
        for axis, size in enumerate(updates.shape):
            if room := x.shape[axis] - size:
                within = xp.arange(x.shape[axis], dtype=xp.int32) - _from_start(xp, indices, axis, room)
                covered = covered & xp.reshape((within >= 0) & (within < size), (-1, *[1] * (x.ndim - 1 - axis)))
                if size > 1:  # else it broadcasts
                    updates = xp.take(updates, xp.clip(within, 0, size - 1), axis=axis)
        return xp.where(covered, updates, x)
