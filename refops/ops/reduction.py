"""Reductions over whole axes."""

import functools
import math
from typing import Literal

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Axes, axes_of, axis_of, resized
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.ops.core.rules import Rule
from refops.storage import TensorInfo

__all__ = ["ArgMinMax", "Mean", "Reduce"]


@functools.lru_cache(1024)
def _axes(axis: Shape, shape: Shape) -> Shape:
    return tuple(sorted(axes_of(axis, tuple(shape)) or range(len(shape))))


class _Reduction(Operator):
    axis: Axes = ()
    keep_dims: bool = False

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def axes(self, shape: Shape) -> Shape:
        return _axes(self.axis, shape)

    def reduced(self, shape: Shape) -> Shape:
        axes = self.axes(shape)
        return tuple(1 if i in axes else n for i, n in enumerate(shape) if self.keep_dims or i not in axes)

    def count(self, shape: Shape) -> int:
        return math.prod([shape[i] for i in self.axes(shape)])

    def infer_shape(self, x: TensorInfo) -> Shape:
        return self.reduced(x.shape)

    def batch(self, call: Call) -> Batch:
        return Batch(min(self.axes(call.inputs[0].shape), default=0))

    def sum(self, xp: Maths, x: Array) -> Array:
        return xp.total(x, self.axes(x.shape), keepdims=self.keep_dims)

    def mean(self, xp: Maths, x: Array) -> Array:
        count = self.count(x.shape)
        if xp.is_float(x):
            return xp.div(self.sum(xp, x), float(count))
        return xp.exact_mean(x, lambda digit: self.sum(xp, digit), max(count, 1), count)


class Mean(_Reduction):
    """The sum over `axis` (all axes if empty), in row-major order, divided once by the count.

    The mean of nothing is NaN, and the mean of integers is exact and truncated.

    >>> import numpy as np
    >>> Mean(axis=(1,))(np.float32([[1, 2], [3, 5]]))
    array([1.5, 4. ], dtype=float32)
    """

    def kernel(self, xp: Maths, x: Array) -> Array:
        return self.mean(xp, x)


class Reduce(_Reduction):
    """A sum, mean, product, maximum or minimum over `axis` (all axes if empty), in row-major order."""

    operation: Literal["sum", "max", "mean", "min", "prod"]

    @property
    def rule(self) -> Rule:
        return rules.SELECTS if self.operation in ("max", "min") else rules.EXACT

    def infer_shape(self, x: TensorInfo) -> Shape:
        expect(not self.rule.moves or self.count(x.shape), "the shape of x", x.shape, "no empty axis in axis")
        return self.reduced(x.shape)

    def kernel(self, xp: Maths, x: Array) -> Array:
        axes = self.axes(x.shape)
        if self.rule.moves:
            return xp.extreme(self.operation, x, axes, keepdims=self.keep_dims)
        if self.operation != "prod":
            return self.sum(xp, x) if self.operation == "sum" else self.mean(xp, x)
        if not xp.is_float(x) or not self.count(x.shape):
            return xp.prod(x, axis=axes, dtype=x.dtype, keepdims=self.keep_dims)
        return xp.reshape(xp.product(xp.gather_axes(x, axes), min(axes, default=0)), self.reduced(x.shape))


class ArgMinMax(Operator):
    """The index of the first smallest or largest value along `axis`, or of the first NaN.

    It is int32 unless `to` is int64.
    """

    function: Literal["min", "max"]
    axis: int = -1

    @property
    def rule(self) -> Rule:
        return rules.LOCATES

    def infer_shape(self, x: TensorInfo) -> Shape:
        expect(x.shape[axis_of(self.axis, x.shape)], "the shape of x", x.shape, f"elements along axis {self.axis}")
        return resized(x.shape, self.axis)

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.inputs[0].ndim)

    def kernel(self, xp: Maths, x: Array) -> Array:
        x = xp.materialize(x)  # a compiler would not vectorize a producer that it fuses into the search
        return (xp.argmax if self.function == "max" else xp.argmin)(x, axis=self.axis)
