"""Reductions over whole axes, and running sums."""

import math
from typing import Any

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.onnx import terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.terms import Operand, apply
from refops.ops.core.fields import axes_of
from refops.storage import FLOAT32, Encoding


def reduced(operation: Any, x: Operand, axes: Shape, to: Encoding | None = None, *, keep: bool = True) -> Operand:
    """Over no axes, that is x itself."""
    if not axes:
        return x
    if operation == "mean":
        return apply(ops.Mean(axis=axes, keep_dims=keep), x, to=to)
    if operation in ("max", "min") and not all(x.shape[axis] for axis in axes):
        shape = ops.Mean(axis=axes, keep_dims=keep).reduced(x.shape)
        return apply(ops.Fill(shape=shape, value=_beyond_all(operation, x.encoding)), to=x.encoding)
    return apply(ops.Reduce(operation=operation, axis=axes, keep_dims=keep), x, to=to)


def _beyond_all(operation: str, encoding: Encoding) -> float:
    low, high = encoding.code_range if encoding.is_integer or encoding.dtype == "bool" else (-math.inf, math.inf)
    return low if operation == "max" else high


def _axes(node: Node, shape: Shape) -> Shape:
    """Older opsets have them as an attribute."""
    given = node.integers(1, -1) if node.has(1) else node.sizes("axes")
    is_none = node.flag("noop_with_empty_axes")
    return axes_of(given, shape, "axes") if given or is_none else tuple(range(len(shape)))


@converts("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(node: Node) -> Operand:
    operation = node.file.kind.removeprefix("Reduce").lower()
    x = node.moved() if operation in ("max", "min") else node.input(0)
    return reduced(operation, x, _axes(node, x.shape), keep=node.flag("keepdims", default=True))


@converts("ReduceL2")
def length(node: Node) -> Operand:
    x = node.input(0)
    real = terms.cast(x, FLOAT32)
    squares = terms.binary("mul", real, real)
    total = reduced("sum", squares, _axes(node, x.shape), keep=node.flag("keepdims", default=True))
    return terms.cast(terms.unary("sqrt", total), x.encoding)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> Operand:
    operation = "max" if node.file.kind == "GlobalMaxPool" else "mean"
    x = node.input(0)
    expect(len(x.shape) >= 3, "the shape of input 0", x.shape, "a batch axis, a channel axis and spatial axes")
    return reduced(operation, x, tuple(range(2, len(x.shape))), node.to)


@converts("CumSum")
def running_sum(node: Node) -> Operand:
    op = ops.CumSum(axis=node.integers(1), exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))
    return apply(op, node.input(0))
