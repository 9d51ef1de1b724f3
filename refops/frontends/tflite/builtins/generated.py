"""Builtins that make a tensor from shapes and numbers."""

import math

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import broadcast


@builtin("SHAPE", "RANK")
def _describe(node: Node) -> None:
    node.check_output_type("OutType")
    shape = node.shape(0)
    node.emit(ops.Cast(), np.array(shape if node.operator.kind == "SHAPE" else len(shape), np.int32))


@builtin("FILL")
def _fill(node: Node) -> None:
    node.emit(ops.BroadcastTo(shape=node.integers(0, -1)), node.input(1))


@builtin("ZEROS_LIKE")
def _zeros_like(node: Node) -> None:
    node.give(node.zeros(node.shape(0), node.output_encoding()))


@builtin("RANGE")
def _range(node: Node) -> None:
    start, limit, step = map(node.number, range(3))
    fits = step and 0 <= (limit - start) / step < math.inf
    expect(fits, "the range", f"from {start} to {limit} by {step}", "steps toward its limit")
    dtype = node.input(0).info.dtype
    if node.input(0).encoding.is_integer:
        count = int(-((start - limit) // step))
    else:
        count = math.ceil(min(np.float32(limit - start) / np.float32(step), np.float32(2**62)))
    node.limits.check_shape("the range", (count,))
    node.limits.hold(count)
    terms = np.full(count, step, dtype)
    terms[:1] = start
    node.give(node.constant("range", np.cumsum(terms, dtype=dtype)))  # the runtime too adds a step at a time


@builtin("BROADCAST_ARGS")
def _broadcast_shapes(node: Node) -> None:
    shapes = [node.input(0), node.input(1)]
    if all(map(node.subgraph.assembly.known, shapes)):
        broadcast(first=tuple(node.integers(0, -1)), second=tuple(node.integers(1, -1)))
    rank = max(node.shape(slot, 1)[0] for slot in range(2))
    first, second = (node.step(ops.Pad(padding=((rank - x.shape[0], 0),), value=1), x) for x in shapes)
    is_one = node.step(ops.Comparison(operation="equal"), first, np.ones((), first.info.dtype))
    node.emit(ops.Select(), is_one, second, first)
