"""The namespace that kernels see: the array API, and the operations whose rounding or order matters."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refops.arrays.adapter import Adapter, Array, Shape
from refops.arrays.windows import Grid
from refops.storage import BOOL, FLOAT32, INT64, Encoding, Rounding, codec

LONGEST_SUM = 2**18  # beyond it one running float32 sum drifts by more than an 8-bit step
RUN = 1024


class _Merging(NamedTuple):
    """How some axes become one, and the shapes of a reduction over it."""

    axis: int
    order: Shape | None
    merged: Shape
    kept: Shape
    dropped: Shape

    @staticmethod
    @functools.lru_cache(1024)
    def of(shape: Shape, axes: Shape) -> "_Merging":
        axes = tuple(sorted(axis % len(shape) for axis in axes))
        first = min(axes, default=0)
        after = [i for i in range(first, len(shape)) if i not in axes]
        order, rest = (*range(first), *axes, *after), tuple(shape[i] for i in after)
        merged = (*shape[:first], math.prod(shape[i] for i in axes), *rest)
        kept = tuple(1 if i in axes else n for i, n in enumerate(shape))
        return _Merging(first, None if list(order) == sorted(order) else order, merged, kept, (*shape[:first], *rest))


class Maths:
    """An array API namespace with some more functions. Sums run in Arm NN's order.

    Write `xp.mul(a, b)` and `xp.div(a, b)` for floats, not `a * b` and `a / b`: compilers fuse or rewrite those.
    """

    ordered = True
    zero: Any = 0
    """What a convolution pads with."""

    def __init__(self, adapter: Adapter, domain: Encoding = FLOAT32, rounding: Rounding = "half_away") -> None:
        self.adapter, self.domain, self.rounding, self.wide = adapter, domain, rounding, adapter.wide
        self.target = adapter
        """The library that will run the kernel, where this one only prepares constants."""
        self.div, self.sqrt, self.cast = adapter.divide, adapter.sqrt, adapter.astype
        self.materialize = adapter.materialize
        self.fold, self.scan, self.scatter = adapter.fold, adapter.scan, adapter.scatter

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        vars(self)[name] = getattr(self.adapter.xp, name)
        return vars(self)[name]

    # Values

    def constant(self, values: Any, dtype: str = "float32") -> Array:
        """Values that were worked out on the host."""
        return self.adapter.materialize(self.asarray(self.adapter.from_host(np.asarray(values, dtype))))

    def stored(self, value: float) -> Any:
        """A real value in the form that the kernel's operands have."""
        return codec.code(value, self.domain, self._rounding(self.domain))

    def decode(self, data: Array, encoding: Encoding) -> Array:
        return codec.decode(self.adapter, data, encoding)

    def encode(self, x: Array, encoding: Encoding) -> Array:
        return codec.encode(self.adapter, x, encoding, self._rounding(encoding))

    def recode(self, data: Array, source: Encoding, target: Encoding) -> Array:
        return data if source is target else codec.recode(self.adapter, data, source, target, self._rounding(target))

    def _rounding(self, target: Encoding) -> Rounding | None:
        """Floats and plain integers have their own."""
        return self.rounding if target.is_quantized and target.format.kind != "small float" else None

    def is_float(self, x: Array) -> bool:
        return "float" in self.adapter.type_name(x)

    def lowest(self, x: Array) -> Any:
        """A value that nothing of `x`'s type is below."""
        if self.adapter.type_name(x) == "bool":
            return False
        return -math.inf if self.is_float(x) else int(self.iinfo(x.dtype).min)

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], value: Any) -> Array:
        if not any(map(any, padding)):
            return x
        if self.domain == INT64:
            self.adapter.from_host(np.asarray(value))  # refuses what the library's own int64 cannot hold
        return self.adapter.pad(x, padding, value)

    # Single operations

    def mul(self, x: Array, y: Array) -> Array:
        """A product that is rounded before anything is added to it."""
        return self.adapter.fence(x * y)

    def plus(self, x: Array, constant: float) -> Array:
        """A sum that is not merged with the constant of another, nor dropped when the constant is 0."""
        return x + self.adapter.fence(constant)

    def exp(self, x: Array) -> Array:
        """As the C library's, which is all but correctly rounded. NumPy's float32 one is up to 2.5 ulp off."""
        exp = self.adapter.xp.exp
        return self.cast(exp(self.cast(x, "float64")), "float32") if self.wide else exp(x)

    def larger(self, x: Array, y: Array) -> Array:
        return x | y if self.domain == BOOL else self.maximum(x, y)

    def smaller(self, x: Array, y: Array) -> Array:
        return x & y if self.domain == BOOL else self.minimum(x, y)

    # Reductions

    def extreme(self, which: str, x: Array, axes: tuple[int, ...], *, keepdims: bool = False) -> Array:
        """The "max" or "min" over `axes`."""
        name = {"max": "any", "min": "all"}[which] if self.domain == BOOL else which
        return getattr(self, name)(x, axis=axes, keepdims=keepdims) if axes else x

    def product(self, x: Array, axis: int) -> Array:
        return self.adapter.ordered_product(x, axis)

    def total(self, x: Array, axes: Sequence[int], *, keepdims: bool = False) -> Array:
        """The sum over `axes`, in row-major order."""
        plan = _Merging.of(x.shape, tuple(axes))
        shape = plan.kept if keepdims else plan.dropped
        if 0 in x.shape:
            return self.zeros(shape, dtype=x.dtype)
        if not self.is_float(x):  # integers add up to the same in any order
            return self.sum(x, axis=tuple(axes), dtype=x.dtype, keepdims=keepdims) if axes else x
        total = self._sum(self.gather_axes(x, axes), plan.axis)
        return total if total.shape == shape else self.reshape(total, shape)

    def exact_mean(self, x: Array, total: Callable[[Array], Array], count: Any, most: int) -> Array:
        """total(x) / count of integers, truncated, for sums of up to `most` terms.

        The sum itself could overflow, so this is a long division of the sums of x's digits.
        """
        width = max(1, 30 - most.bit_length())
        shifts = range(0, self.iinfo(x.dtype).bits, width)[::-1]
        quotient = rest = 0
        for shift in shifts:
            digit = x >> shift if shift == shifts[0] else (x >> shift) & (2**width - 1)
            dividend = (rest << width) + total(digit)
            quotient, rest = (quotient << width) + dividend // count, dividend % count
        return self.where((quotient < 0) & (rest != 0), quotient + 1, quotient)

    def gather_axes(self, x: Array, axes: Sequence[int]) -> Array:
        """`x` with the `axes` merged into one, where the first of them was."""
        if len(axes) == 1:
            return x
        plan = _Merging.of(x.shape, tuple(axes))
        return self.reshape(self.permute_dims(x, plan.order) if plan.order else x, plan.merged)

    def dot(self, x: Array, y: Array, axis: int, start: Array | None = None) -> Array:
        """start + Σ x·y along `axis`, one rounded product at a time. The other axes broadcast."""
        length = x.shape[axis]
        if not self.is_float(x):
            total = self.total(x * y, [axis])
            return total if start is None else start + total
        if 0 < length <= LONGEST_SUM:
            return self.adapter.ordered_dot(x, y, axis, start)
        axis %= x.ndim
        if length:
            x = self.adapter.ordered_dot(self.runs(x, axis), self.runs(y, axis), axis + 1)
        total = self._sum_of_runs(x, axis) if length else self.total(x * y, [axis])
        return total if start is None else start + total

    def dot_of_taps(self, x: Array, grid: Grid, y: Array, start: Array | None = None) -> Array:
        """start + Σ taps[t]·y[t] over the windows' taps in order, for y of shape (taps, C)."""
        y = self.reshape(y, (grid.taps, *[1] * (x.ndim - 1), x.shape[-1]))
        return self.dot(self.adapter.windows.taps(x, grid), y, 0, start)

    def matmul(self, x: Array, y: Array, start: Array | None = None) -> Array:
        """start + x @ y, for matrices or stacks of them of equal rank."""
        if not (self.ordered and self.is_float(x)):
            return x @ y if start is None else start + x @ y
        if start is not None and start.ndim < x.ndim:
            start = self.broadcast_to(start, (*x.shape[:-1], y.shape[-1]))
        return self.dot(self.adapter.materialize(x)[..., None], y[..., None, :, :], -2, start)

    def _sum(self, x: Array, axis: int) -> Array:
        if x.shape[axis] <= LONGEST_SUM:
            return self.adapter.ordered_sum(x, axis)
        return self._sum_of_runs(x, axis)

    def _sum_of_runs(self, x: Array, axis: int) -> Array:
        while x.shape[axis] > RUN:
            x = self.adapter.ordered_sum(self.runs(x, axis), axis + 1)
        return self.adapter.ordered_sum(x, axis)

    def runs(self, x: Array, axis: int, length: int = RUN) -> Array:
        """`axis` split in two: the runs, and the terms of each."""
        x = self.pad(x, [(0, -n % length if i == axis else 0) for i, n in enumerate(x.shape)], 0)
        return self.reshape(x, (*x.shape[:axis], x.shape[axis] // length, length, *x.shape[axis + 1 :]))


class NativeMaths(Maths):
    """Sums and matrix products in whatever order the array library likes."""

    ordered = False

    def _sum(self, x: Array, axis: int) -> Array:
        # Libraries too keep one running sum along some axes.
        if x.shape[axis] > LONGEST_SUM:
            return self._sum(self.sum(self.runs(x, axis), axis=axis + 1), axis)
        return self.sum(x, axis=axis)
