"""NumPy: cache-sized pieces on threads, and ordered sums from the loops that happen to be in order."""

import functools
import importlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refops.arrays import threads
from refops.arrays.adapter import Adapter, Array, Arrays, Namespace, Shape, index
from refops.arrays.windows import Grid, Windows


class NumpyWindows(Windows):
    def dot_of_taps(self, x: Array, grid: Grid, y: Array) -> Array:
        # einsum reads the taps where they lie. That pays where its inner loop is long.
        channels, is_dense = x.shape[-1], grid.stride[-1] == 1
        repeats = grid.outputs[-1] if is_dense else 1
        if repeats * channels < 64 or math.prod(grid.outputs) == 1:
            return self.adapter.ordered_dot(self.taps(x, grid), y.reshape(grid.taps, *[1] * (x.ndim - 1), channels), 0)
        x = np.ascontiguousarray(x)
        item, *axes, element = x.strides
        strides = [*map(operator.mul, axes, grid.dilation), item, *map(operator.mul, axes, grid.stride)]
        places = grid.outputs[:-1] if is_dense else grid.outputs
        shape = (*grid.size, x.shape[0], *places)
        taps = np.ndarray((*shape, repeats * channels), x.dtype, x, 0, (*strides[: len(shape)], element))
        rows = y[:, None, :].repeat(repeats, 1).reshape(*grid.size, -1)
        summed, result = list(range(len(grid.size))), np.empty((x.shape[0], *grid.outputs, channels), x.dtype)
        np.einsum(taps, [*summed, ..., 9], rows, [*summed, 9], [..., 9], out=result.reshape(taps.shape[len(summed) :]))
        return result


class NumpyAdapter(Adapter):
    piece = 2**18
    cache = 2**21  # calls on small arrays hold the interpreter's lock, and large layers are cut into pieces anyway
    views = True

    def __init__(self, name: str, xp: Any) -> None:
        super().__init__(name, Namespace(xp, reshape=_reshape, clip=_clip))
        self.windows = NumpyWindows(self)

    def dtype(self, name: str) -> Any:
        return _dtype(name)

    def type_name(self, x: Array) -> str:
        return _name(x.dtype)

    def astype(self, x: Array, name: str) -> Array:
        return x.astype(_dtype(name), copy=False)

    def from_host(self, x: Array) -> Array:
        return x

    def to_host(self, x: Array) -> Array:
        return np.asarray(x)

    def detach(self, results: Arrays, operands: Sequence[Array]) -> Arrays:
        return tuple([y if _stands_alone(y, operands) else np.array(y, order="C") for y in results])

    def divide(self, x: Array, y: Array) -> Array:
        return x / y

    def sqrt(self, x: Array) -> Array:
        return np.sqrt(x)

    def ordered_sum(self, x: Array, axis: int) -> Array:
        if x.size == x.shape[axis]:  # a reduction of one column would be pairwise
            return np.cumsum(x, axis).take(-1, axis) + np.float32(0)
        if x.flags.c_contiguous and math.prod(x.shape[axis:][1:]) >= 16:
            return np.add.reduce(x, axis, initial=0)
        return np.add.reduce(_terms_first(x, axis), 0, initial=0)

    def running_sum(self, x: Array, axis: int) -> Array:
        return np.cumsum(x, axis) + np.float32(0)

    def ordered_product(self, x: Array, axis: int) -> Array:
        return np.multiply.reduce(_terms_first(x, axis), 0)  # only additions are ever pairwise

    def ordered_dot(self, x: Array, y: Array, axis: int, start: Array | None = None) -> Array:
        length = x.shape[axis]
        if max(x.size, y.size) == length or (start is not None and start.size * length <= self.piece):
            terms = x * y
            if start is not None:
                first = index(terms, axis, 0)
                first += start
            return self.ordered_sum(terms, axis)
        if start is not None or not _einsum_rounds_products():
            return super().ordered_dot(x, y, axis, start)
        return _einsum(x, y, axis % x.ndim)

    def scatter(self, x: Array, rows: Array, updates: Array, ufunc: str | None) -> Array:
        x = x.copy()
        if ufunc:
            getattr(np, ufunc).at(x, rows, updates)
        else:
            x[rows] = updates
        return x

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return threads.each(function, items)

    def pick(self, x: Array, positions: Array, axis: int) -> Array:
        return np.asarray(x.take(positions, axis))

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], value: complex) -> Array:
        # numpy.pad spends longer on its arguments than on a small array.
        padded = np.full([n + sum(pair) for n, pair in zip(x.shape, padding, strict=True)], value, x.dtype)
        padded[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, padding, strict=True))] = x
        return padded


def _reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


def _clip(x: Array, low: float, high: float) -> Array:
    return x.clip(x.dtype.type(low), x.dtype.type(high))


@functools.cache
def _dtype(name: str) -> Any:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # takes longer than all other imports together

    return np.dtype(ml_dtypes.bfloat16)


@functools.cache
def _name(dtype: Any) -> str:
    return str(dtype.name)


def _stands_alone(y: Array, operands: Sequence[Array]) -> bool:
    if type(y) is not np.ndarray or not y.flags.carray:
        return False
    for x in operands:
        if x is y or (y.base is not None and np.may_share_memory(x, y)):
            return False
    return True


def _terms_first(x: Array, axis: int) -> Array:
    """NumPy adds in order along any axis but the one that it loops over innermost, the densest."""
    axis %= x.ndim
    return np.ascontiguousarray(x.transpose(axis, *range(axis), *range(axis + 1, x.ndim)))


def _einsum(x: Array, y: Array, axis: int) -> Array:
    """The products and their sum in one pass, looping innermost over a long run of results."""
    x, y = _terms_first(x, axis), _terms_first(y, axis)
    flip = x.ndim > 2 and x.shape[-1] == 1 == y.shape[-2] and x.shape[-2] > y.shape[-1]
    if flip:
        x, y = x.mT, y.mT
    elif x.ndim > 2 and x.shape[-1] == y.shape[-1] < 256 and y.shape[-2] == 1:
        y = np.repeat(y, x.shape[-2], -2)  # lets the last two axes run as one
    result = np.empty([max(sizes) for sizes in zip(x.shape[1:], y.shape[1:], strict=True)], x.dtype)
    np.einsum("k...,k...->...", x, y, out=result)
    return result.mT if flip else result


@functools.cache
def _einsum_rounds_products() -> bool:
    """False where NumPy was built to fuse einsum's multiplication and addition, as on Arm processors."""
    near_one = 1 + math.ldexp(1, -12)  # its square needs 25 bits
    x = np.repeat(np.array([[-1], [near_one]], np.float32), 67, 1)
    return bool(np.all(_einsum(x, abs(x), 0) == math.ldexp(1, -11))) and bool(
        np.all(_einsum(x, abs(x[:, :1]), 0) == math.ldexp(1, -11))
    )


# Kernels are written to the standard of 2024, which older releases follow only through wrappers.
_namespace = np if np.__array_api_version__ >= "2024.12" else importlib.import_module("array_api_compat.numpy")
adapter = NumpyAdapter("numpy", _namespace)
