"""Builtins that move data. What TFLite passes as tensors are fields here, so they must be known while loading."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import axis_of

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
    real = 0.0
    if node.has(2):
        value = node.known(2)
        expect(value.info.size == 1, "the shape of the padding value", value.shape, "one element")
        to = node.output_encoding()
        expect(value.encoding == to, "the encoding of the padding value", value.encoding, f"{to}, the output's")
        number = (value.value.decode() if to.is_quantized else value.data).item()
        real = number if to.is_integer else float(number)
    node.emit(ops.Pad(padding=node.integers(1, -1, 2), value=real), node.input(0))


@builtin("RESHAPE")
def _reshape(node: Node) -> None:
    # Old converters give the shape as an option, with [0] for a scalar. An operand wins if it is a vector of int32.
    shape: Any = node.options.get("NewShape")
    wins = node.has(1) and len(node.shape(1)) == 1 and node.input(1).encoding.storage == "int32"
    if isinstance(shape, np.ndarray) and not wins:
        shape = () if shape.tolist() == [0] else shape
    elif node.has(1) and node.shape(1):
        shape = node.integers(1, -1)
    else:
        shape = node.declared_shape()
    node.emit(ops.Reshape(shape=shape), node.input(0))


@builtin("DENSIFY")
def _densify(node: Node) -> None:
    """A sparse constant is dense once it has been read."""
    node.give(node.known(0))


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
    names = ("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask")
    masks = {name: node.options.get(name.title().replace("_", ""), 0) for name in names}
    op = ops.StridedSlice(begin=begin, end=end, stride=stride, **masks)
    if node.options.get("Offset"):
        op = ops.StridedSlice(begin=begin, end=_ends_after_offsets(op, node.shape(0)), stride=stride, **masks)
    node.emit(op, node.input(0))


def _ends_after_offsets(op: ops.StridedSlice, shape: Shape) -> Shape:
    """The ends of a slice whose `end` counts from where each entry begins."""
    ellipsis = next((i for i in range(len(op.begin)) if op.ellipsis_mask >> i & 1), len(op.begin))
    entries = [i for i in range(len(op.begin)) if not (op.ellipsis_mask | op.new_axis_mask) >> i & 1]
    expect(len(entries) <= len(shape), "begin", op.begin, f"at most one entry for each axis of {shape}")
    ends = list(op.end)
    for number, i in enumerate(entries):
        size = shape[number if i < ellipsis else number - len(entries)]
        start, _, _ = slice(None if op.begin_mask >> i & 1 else op.begin[i], None, op.stride[i]).indices(size)
        ends[i] = start + op.end[i] if start + op.end[i] >= 0 else -size - 1
    return tuple(ends)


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
    node.check_output_type("OutType")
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
