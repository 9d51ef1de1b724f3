"""Sums that are no reduction."""

import functools

from refops.arrays.adapter import Array, Shape, index
from refops.ops.core import rules
from refops.ops.core.fields import axis_of, broadcast
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.ops.core.pointwise import Pointwise
from refops.ops.core.rules import Rule
from refops.storage import TensorInfo

__all__ = ["AddN", "CumSum"]


class AddN(Pointwise):
    """x0 + x1 + ..., in that order, stored only at the end. They broadcast."""

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def infer_shape(self, *x: TensorInfo) -> Shape:
        return broadcast(**{f"x{i}": term.shape for i, term in enumerate(x)})

    def kernel(self, xp: Maths, *x: Array) -> Array:
        return functools.reduce(xp.add, x)


class CumSum(Operator):
    """The running sum along `axis`, in order. `exclusive` leaves each element out of its own sum.

    >>> import numpy as np
    >>> CumSum(exclusive=True, reverse=True)(np.int32([1, 2, 4]))
    array([6, 4, 0], dtype=int32)
    """

    axis: int = -1
    exclusive: bool = False
    reverse: bool = False

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def infer_shape(self, x: TensorInfo) -> Shape:
        axis_of(self.axis, x.shape)
        return x.shape

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.inputs[0].ndim)

    def kernel(self, xp: Maths, x: Array) -> Array:
        axis = self.axis % x.ndim
        x = xp.flip(x, axis=axis) if self.reverse else x
        if self.exclusive:
            x = xp.concat(
                [xp.zeros_like(index(x, axis, slice(1))), index(x, axis, slice(x.shape[axis] - 1))], axis=axis
            )
        y = xp.adapter.running_sum(x, axis) if xp.is_float(x) else xp.cumulative_sum(x, axis=axis, dtype=x.dtype)
        return xp.flip(y, axis=axis) if self.reverse else y
