"""Builtins that move data. What TFLite passes as tensors are fields here, so they must be known while loading."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import axis_of
from refops.storage import QTensor

_FROM_CONSTANTS: dict[str, Callable[[Node], ops.Operator]] = {
    "BATCH_TO_SPACE_ND": lambda node: ops.BatchToSpaceNd(
        block_shape=node.integers(1, -1), crops=node.integers(2, -1, 2), layout="NHWC"
    ),
    "BROADCAST_TO": lambda node: ops.BroadcastTo(shape=node.integers(1, -1)),
    "MIRROR_PAD": lambda node: ops.Pad(
        padding=node.integers(1, -1, 2), mode="symmetric" if node.options.get("Mode") else "reflect"
    ),
    "REVERSE_V2": lambda node: ops.ReverseV2(axis=node.integers(1, -1)),
    "SPACE_TO_BATCH_ND": lambda node: ops.SpaceToBatchNd(
        block_shape=node.integers(1, -1), padding=node.integers(2, -1, 2), layout="NHWC"
    ),
    "TILE": lambda node: ops.Tile(multiples=node.integers(1, -1)),
    "TRANSPOSE": lambda node: ops.Transpose(permutation=node.integers(1, -1)),
}


@builtin(*_FROM_CONSTANTS)
def _move(node: Node) -> None:
    node.emit(_FROM_CONSTANTS[node.operator.kind](node), node.input(0))


@builtin("PAD", "PADV2")
def _pad(node: Node) -> None:
    value = node.known(2).value if node.has(2) else np.zeros(())
    expect(math.prod(value.shape) == 1, "the shape of the padding value", value.shape, "one element")
    real = float((value.decode() if isinstance(value, QTensor) else value).item())
    node.emit(ops.Pad(padding=node.integers(1, -1, 2), value=real), node.input(0))


@builtin("RESHAPE")
def _reshape(node: Node) -> None:
    # Old converters give the shape as an option, with [0] for a scalar.
    shape: Any = node.options.get("NewShape")
    if node.has(1) and (len(node.shape(1)) == 1 or shape is None):
        shape = node.integers(1, -1)
    elif not isinstance(shape, np.ndarray):
        shape = node.declared_shape()
    elif shape.tolist() == [0]:
        shape = ()
    node.emit(ops.Reshape(shape=shape), node.input(0))


@builtin("SQUEEZE")
def _squeeze(node: Node) -> None:
    shape, listed = node.shape(0), node.options.get("SqueezeDims")
    if isinstance(listed, np.ndarray) and listed.size:
        axes = {axis_of(axis, shape) for axis in listed.tolist()}
    else:
        axes = {axis for axis, n in enumerate(shape) if n == 1}
    kept = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    node.emit(ops.Reshape(shape=kept), node.input(0))


@builtin("EXPAND_DIMS")
def _expand(node: Node) -> None:
    shape = node.shape(0)
    axis = axis_of(node.integers(1), (*shape, 1))
    node.emit(ops.Reshape(shape=(*shape[:axis], 1, *shape[axis:])), node.input(0))


@builtin("SLICE")
def _slice(node: Node) -> None:
    shape, begin, size = node.shape(0), node.integers(1, -1), node.integers(2, -1)
    size = [n - b if s == -1 else s for n, b, s in zip(shape, begin, size, strict=False)] + size[len(shape) :]
    node.emit(ops.Slice(begin=begin, size=size), node.input(0))


@builtin("STRIDED_SLICE")
def _strided_slice(node: Node) -> None:
    begin, end, stride = (node.integers(slot, -1) for slot in (1, 2, 3))
    if node.options.get("Offset"):
        end = [b + e for b, e in zip(begin, end, strict=False)]
    names = ("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask")
    masks = {name: node.options.get(name.title().replace("_", ""), 0) for name in names}
    node.emit(ops.StridedSlice(begin=begin, end=end, stride=stride, **masks), node.input(0))


@builtin("SPLIT")
def _split(node: Node) -> None:
    shape, count = node.shape(1), len(node.operator.outputs)
    axis = axis_of(node.integers(0), shape)
    node.emit(ops.Splitter(sizes=(shape[axis] // count,) * count, axis=axis), node.input(1))


@builtin("SPLIT_V")
def _split_sizes(node: Node) -> None:
    shape, sizes = node.shape(0), node.integers(1, -1)
    axis = axis_of(node.integers(2), shape)
    rest = shape[axis] - sum(sizes) - 1
    node.emit(ops.Splitter(sizes=tuple(rest if n == -1 else n for n in sizes), axis=axis), node.input(0))


@builtin("UNPACK")
def _unpack(node: Node) -> None:
    shape, outputs = node.shape(0), node.operator.outputs
    axis = axis_of(node.options.get("Axis", 0), shape)
    expect(len(outputs) == shape[axis], "the number of outputs", len(outputs), shape[axis])
    for i, output in enumerate(outputs):
        masks = {"end_mask": 2**axis - 1, "shrink_axis_mask": 2**axis}
        op = ops.StridedSlice(begin=(*[0] * axis, i), end=(0,) * (axis + 1), stride=(1,) * (axis + 1), **masks)
        node.emit(op, node.input(0), outputs=[output])


@builtin("SHAPE", "RANK")
def _describe(node: Node) -> None:
    shape = node.shape(0)
    value = np.array(shape if node.operator.kind == "SHAPE" else len(shape), np.int32)
    node.emit(ops.Cast(), node.constant("value", value))


@builtin("FILL")
def _fill(node: Node) -> None:
    node.emit(ops.BroadcastTo(shape=node.integers(0, -1)), node.input(1))


@builtin("SCATTER_ND")
def _scatter(node: Node) -> None:
    updates = node.input(1)
    zeros = node.step(ops.Fill(shape=node.integers(2, -1)), to=updates.encoding)
    op = ops.ScatterNd(function="max" if updates.encoding.dtype == "bool" else "add")
    node.emit(op, zeros, node.input(0), updates)
