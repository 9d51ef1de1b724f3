"""Formulas over our operators. Many of ONNX's take several of ours, and a converter gives them as one expression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from refops import ops
from refops.arithmetics.kernels.products import PRODUCTS
from refops.arrays.adapter import Array, Shape
from refops.errors import blame, expect
from refops.frontends.assembly import Constant, Value
from refops.frontends.limits import MAX_RANK
from refops.frontends.onnx import types
from refops.ops.core.operator import Call
from refops.storage import FLOAT32, INT64, Encoding, TensorInfo
from refops.storage.tensor import wrap


@dataclass(frozen=True, eq=False)
class Application:
    """A layer that is not yet in the network."""

    call: Call
    operands: tuple["Operand", ...]


@dataclass(frozen=True)
class Term:
    """One of its outputs."""

    source: Application
    slot: int

    @property
    def info(self) -> TensorInfo:
        return self.source.call.outputs[self.slot]

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def encoding(self) -> Encoding:
        return self.info.encoding


Operand: TypeAlias = Value | Term


def apply_all(op: ops.Operator, *operands: Operand | None, to: Any = None, **keywords: Operand) -> list[Term]:
    given = (*(x for x in operands if x is not None), *keywords.values())
    with blame(op.name):
        call = op.bind([x.info for x in given], list(keywords), to)
    source = Application(call.with_activation(_implied_activation(call)), given)
    return [Term(source, slot) for slot in range(len(call.outputs))]


def _implied_activation(call: Call) -> ops.Activation | None:
    """Quantizers delete a ReLU or a ReLU6 where the codes' range does its work. It changes no code to put it back.

    Without it the layer would seem to saturate, and the same graph in float would be another network.
    """
    to, sums = call.to, isinstance(call.op, PRODUCTS) or call.op.variant == "add"
    if not sums or to.format.kind != "quantized" or to.axis is not None or to.scale == 1:
        return None
    low, high = to.code_range
    if to.offset != low:
        return None
    is_six = math.isclose((high - low) * to.scale, 6, rel_tol=1e-5)
    return ops.Activation(function="bounded_relu", a=6.0) if is_six else ops.Activation(function="relu")


def apply(op: ops.Operator, *operands: Operand | None, to: Encoding | None = None) -> Term:
    return apply_all(op, *operands, to=to)[0]


def constant(values: Any, encoding: Encoding = FLOAT32) -> Constant:
    """Stored values that the file has no tensor for. They are named after the layer that reads them."""
    return Constant("", wrap(np.asarray(values).astype(TensorInfo((), encoding).dtype), encoding))


def indices(values: Array) -> Constant:
    return constant(values, INT64)


# Arithmetic. A number takes the type of the operand beside it.


def binary(operation: Any, x: Operand, y: Operand | float, to: Encoding | None = None) -> Term:
    y = constant(y, x.encoding) if isinstance(y, int | float) else y
    return apply(ops.ElementwiseBinary(operation=operation), x, y, to=to or x.encoding)


def unary(operation: Any, x: Operand) -> Term:
    return apply(ops.ElementwiseUnary(operation=operation), x, to=x.encoding)


def compared(operation: Any, x: Operand, y: Operand | float) -> Term:
    y = constant(y, x.encoding) if isinstance(y, int | float) else y
    return apply(ops.Comparison(operation=operation), x, y)


def clamped(x: Operand, low: float, high: float) -> Term:
    return apply(ops.Activation(function="bounded_relu", a=high, b=low), x, to=x.encoding)


def select(condition: Operand, x: Operand, y: Operand) -> Term:
    return apply(ops.Select(), condition, x, y, to=x.encoding)


def cast(x: Operand, to: Encoding) -> Operand:
    return x if x.encoding == to else apply(ops.Cast(), x, to=to)


def relabelled(x: Operand, to: Encoding) -> Operand:
    """The same stored values, as those of another encoding."""
    if x.encoding == to:
        return x
    if isinstance(x, Constant):
        to.check_shape(x.shape)
        return Constant(x.name, wrap(x.data, to))
    is_whole = to.format.fills_container and to.format.kind != "small float"
    return apply(ops.Reinterpret() if is_whole else ops.Cast(), x, to=to)


def unscaled(x: Operand) -> Operand:
    """x as ONNX sees it, where codes are plain integers."""
    return relabelled(x, types.unscaled(x.encoding))


def as_numbers(x: Operand, to: Encoding) -> Operand:
    """The stored values of x in another type. Where they are its real values too, they keep their gradient."""
    if to.is_float and x.encoding.axis is None and (x.encoding.scale, x.encoding.offset) == (1, 0):
        return apply(ops.Dequantize(), x, to=to)
    return cast(unscaled(x), to)


# Moves. A constant moves at once and keeps its name, so that weights stay constants in the layout that we need.


def reshaped(x: Operand, shape: Sequence[int], to: Encoding | None = None) -> Operand:
    term = apply(ops.Reshape(shape=tuple(shape)), x, to=to or x.encoding)
    if isinstance(x, Constant) and len(shape) <= MAX_RANK:
        return Constant(x.name, wrap(x.data.reshape(term.shape), term.encoding))
    return x if term.info == x.info else term


def transposed(x: Operand, *order: int) -> Operand:
    """Scales along an axis go with it."""
    rank = len(x.shape)
    expect(sorted(order) == list(range(rank)), "the order of the axes", order, f"each axis of {x.shape} once")
    if order == tuple(range(rank)):
        return x
    to = x.encoding if x.encoding.axis is None else _along(x.encoding, order.index(x.encoding.axis % rank))
    if isinstance(x, Constant):
        return Constant(x.name, wrap(np.transpose(x.data, order), to))
    return apply(ops.Transpose(permutation=order), x, to=to)


def unsqueezed(x: Operand, axis: int) -> Operand:
    """With a new axis of size 1. Scales along a later axis go with it."""
    scaled = x.encoding.axis
    to = x.encoding if scaled is None or scaled < axis else _along(x.encoding, scaled + 1)
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]), to)


def _along(encoding: Encoding, axis: int) -> Encoding:
    return Encoding(encoding.dtype, encoding.scale, encoding.offset, axis)


def sliced(x: Operand, axis: int, start: int, stop: int) -> Operand:
    if (start, stop) == (0, x.shape[axis]):
        return x
    begin = tuple(start if i == axis else 0 for i in range(len(x.shape)))
    size = tuple(stop - start if i == axis else n for i, n in enumerate(x.shape))
    return apply(ops.Slice(begin=begin, size=size), x)


def padded(x: Operand, padding: Sequence[tuple[int, int]], value: float = 0.0) -> Operand:
    """Negative padding cuts."""
    grown = tuple((max(before, 0), max(after, 0)) for before, after in padding)
    if any(map(any, grown)):
        x = apply(ops.Pad(padding=grown, value=value), x)
    for axis, (before, after) in enumerate(padding):
        x = sliced(x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
    return x


def taken(x: Operand, places: Array, axis: int) -> Operand:
    if np.array_equal(places, np.arange(x.shape[axis])):
        return x
    return apply(ops.Gather(axis=axis), x, indices(places))


def joined(parts: Sequence[Operand], axis: int) -> Operand:
    return parts[0] if len(parts) == 1 else apply(ops.Concat(axis=axis), *parts)


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector in the shape that broadcasts along one axis."""
    return np.reshape(values, (-1, *[1] * (rank - 1 - axis)))
