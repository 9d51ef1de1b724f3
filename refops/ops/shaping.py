"""Operators that make, join, repeat or reorder whole tensors."""

import math
from typing import Literal

import numpy as np

from refops.arrays.adapter import Array
from refops.arrays.adapter import Shape as Sizes
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Axes, Natural, Pair, Positive, Value, axes_of, axis_of, broadcast, resized
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Mover, Operator
from refops.ops.core.rules import Rule
from refops.storage import TensorInfo

__all__ = [
    "BroadcastTo", "ChannelShuffle", "Concat", "Fill", "Pad", "Permute", "Rank",
    "Reshape", "ReverseV2", "Shape", "Stack", "Tile", "Transpose",
]  # fmt: skip


class Reshape(Mover):
    """The same elements, in row-major order, in another shape. One size may be -1."""

    shape: tuple[int, ...]

    def infer_shape(self, x: TensorInfo) -> Sizes:
        known = math.prod(n for n in self.shape if n != -1)
        sizes = tuple(x.size // known if n == -1 and known else n for n in self.shape)
        fits = self.shape.count(-1) < 2 and min(sizes, default=0) >= 0 and math.prod(sizes) == x.size
        expect(fits, "shape", self.shape, f"one of {x.size} elements, as x is {x.shape}")
        return sizes

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.reshape(x, self.shape)


class _Reordering(Mover):
    def order(self, shape: Sizes) -> Sizes:
        """The input axis for each output axis."""
        raise NotImplementedError

    def infer_shape(self, x: TensorInfo) -> Sizes:
        return tuple(x.shape[axis] for axis in self.order(x.shape))

    def batch(self, call: Call) -> Batch:
        return Batch(_leading([i == axis for i, axis in enumerate(self.order(call.inputs[0].shape))]))

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.permute_dims(x, self.order(x.shape))


def _each_axis(axes: Sizes, shape: Sizes, name: str) -> Sizes:
    expect(len(axes) == len(shape), name, axes, f"each axis of shape {shape} once")
    return axes_of(axes, shape, name)


def _leading(untouched: list[bool]) -> int:
    return [*untouched, False].index(False)


class Transpose(_Reordering):
    """Output axis i is input axis permutation[i], as in NumPy."""

    permutation: tuple[int, ...]

    def order(self, shape: Sizes) -> Sizes:
        return _each_axis(self.permutation, shape, "permutation")


class Permute(_Reordering):
    """Input axis i becomes output axis mapping[i]."""

    mapping: tuple[int, ...]

    def order(self, shape: Sizes) -> Sizes:
        mapping = _each_axis(self.mapping, shape, "mapping")
        return tuple(map(mapping.index, range(len(shape))))


class _Joining(Mover):
    @property
    def rule(self) -> Rule:
        return rules.JOINS


class Concat(_Joining):
    """Joins tensors along an axis. Each may have its own encoding."""

    axis: int = 1

    def infer_shape(self, *x: TensorInfo) -> Sizes:
        axis = axis_of(self.axis, x[0].shape)
        for i, part in enumerate(x):
            fits = part.ndim == x[0].ndim and resized(part.shape, axis) == resized(x[0].shape, axis)
            expect(fits, f"the shape of x{i}", part.shape, f"{x[0].shape} but for axis {self.axis}")
        return resized(x[0].shape, axis, sum(part.shape[axis] for part in x))

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.outputs[0].ndim, call.names)

    def kernel(self, xp: Maths, *x: Array) -> Array:
        return xp.concat(x, axis=self.axis)


class Stack(_Joining):
    """Joins tensors of one shape along a new axis. Each may have its own encoding."""

    axis: int = 0

    def infer_shape(self, *x: TensorInfo) -> Sizes:
        shape = x[0].shape
        for i, part in enumerate(x):
            expect(part.shape == shape, f"the shape of x{i}", part.shape, f"{shape}, that of x0")
        expect(-len(shape) - 1 <= self.axis <= len(shape), "axis", self.axis, f"a place for a new axis in {shape}")
        axis = self.axis % (len(shape) + 1)
        return (*shape[:axis], len(x), *shape[axis:])

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.outputs[0].ndim, call.names)

    def kernel(self, xp: Maths, *x: Array) -> Array:
        return xp.stack(x, axis=self.axis)


class Pad(_Joining):
    """Pads each axis with a real `value`, or with a mirror image: reflect leaves out the edge, symmetric repeats it."""

    padding: tuple[Pair, ...]
    value: Value = 0.0
    mode: Literal["constant", "reflect", "symmetric"] = "constant"

    def validate(self) -> None:
        expect(self.mode == "constant" or self.value == 0, "value", self.value, f"none in mode {self.mode}")

    def infer_shape(self, x: TensorInfo) -> Sizes:
        expect(len(self.padding) == x.ndim, "padding", self.padding, f"one pair for each axis of {x.shape}")
        for n, pair in zip(x.shape, self.padding, strict=True):
            most = {"constant": math.inf, "reflect": max(n - 1, 0), "symmetric": n}[self.mode]
            expect(max(pair) <= most, "padding", pair, f"at most {most} to {self.mode} an axis of {n}")
        return tuple(n + sum(pair) for n, pair in zip(x.shape, self.padding, strict=True))

    def batch(self, call: Call) -> Batch:
        return Batch(_leading([pair == (0, 0) for pair in self.padding]))

    def kernel(self, xp: Maths, x: Array) -> Array:
        if self.mode == "constant":
            return xp.pad(x, self.padding, xp.stored(self.value))
        for axis, pair in enumerate(self.padding):
            if any(pair):
                x = xp.take(x, xp.constant(np.pad(np.arange(x.shape[axis]), pair, self.mode), "int32"), axis=axis)
        return x


class Tile(Mover):
    """Repeats x along each axis."""

    multiples: tuple[Natural, ...]

    def infer_shape(self, x: TensorInfo) -> Sizes:
        expect(len(self.multiples) == x.ndim, "multiples", self.multiples, f"one for each axis of {x.shape}")
        return tuple(n * m for n, m in zip(x.shape, self.multiples, strict=True))

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.tile(x, self.multiples)


class BroadcastTo(Mover):
    """x broadcast to `shape`, as in NumPy."""

    shape: tuple[Natural, ...]

    def infer_shape(self, x: TensorInfo) -> Sizes:
        expect(
            broadcast(x=x.shape, shape=self.shape) == self.shape, "shape", self.shape, f"one that {x.shape} expands to"
        )
        return self.shape

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.broadcast_to(x, self.shape)


class ReverseV2(Mover):
    """Flips the listed axes. A repeated axis flips once, and an empty list flips none."""

    axis: Axes

    def infer_shape(self, x: TensorInfo) -> Sizes:
        for axis in self.axis:
            axis_of(axis, x.shape)
        return x.shape

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.flip(x, axis=tuple({axis % x.ndim for axis in self.axis})) if self.axis else x


class ChannelShuffle(Mover):
    """Views `axis` as (groups, C / groups) and swaps the two: six channels in two groups give 0, 3, 1, 4, 2, 5."""

    groups: Positive
    axis: int = 0

    def infer_shape(self, x: TensorInfo) -> Sizes:
        channels = x.shape[axis_of(self.axis, x.shape)]
        expect(channels % self.groups == 0, "groups", self.groups, f"a divisor of the {channels} channels")
        return x.shape

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.inputs[0].ndim)

    def kernel(self, xp: Maths, x: Array) -> Array:
        axis = self.axis % x.ndim
        grouped = xp.reshape(x, resized(x.shape, axis, self.groups, x.shape[axis] // self.groups))
        return xp.reshape(xp.moveaxis(grouped, axis, axis + 1), x.shape)


class Fill(_Joining):
    """A real `value` everywhere. `to` gives the type, and `like=` an array of the library wanted, else NumPy."""

    shape: tuple[Natural, ...]
    value: Value = 0.0

    def infer_shape(self) -> Sizes:
        return self.shape

    def kernel(self, xp: Maths) -> Array:
        return xp.broadcast_to(xp.constant(xp.stored(self.value), xp.domain.storage), self.shape)


class _Describing(Operator):
    """Looks at the shape alone."""

    @property
    def rule(self) -> Rule:
        return Rule(rules.ANYTHING, domain=lambda data, to: data["x"], positions=(0,))


class Shape(_Describing):
    """The shape of x, as int32."""

    def infer_shape(self, x: TensorInfo) -> Sizes:
        return (x.ndim,)

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.constant(x.shape, "int32")


class Rank(_Describing):
    """The number of axes of x, as an int32 of shape ()."""

    def infer_shape(self, x: TensorInfo) -> Sizes:
        return ()

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.constant(x.ndim, "int32")
