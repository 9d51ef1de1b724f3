"""Builtins that cut parts out of a tensor."""

import numpy as np

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import axis_of


@builtin("SLICE")
def _slice(node: Node) -> None:
    if node.operator.outputs[0] in node.subgraph.list_slices:
        return
    x, size = node.input(0), node.integers(2, -1)
    expect(len(size) == len(x.shape), "size", size, f"one entry for each axis of {x.shape}")
    if node.subgraph.assembly.known(node.input(1)):
        begin = node.integers(1, len(size))
        size = [n - start if length == -1 else length for n, start, length in zip(x.shape, begin, size, strict=True)]
        node.emit(ops.Slice(begin=begin, size=tuple(size)), x)
    else:
        # A size of -1 is the declared one. If that is open, its start must be 0: DynamicSlice refuses any other.
        declared = node.subgraph.graph.tensors[node.output()]
        is_open = node.subgraph.resized or -1 in declared.signature or len(declared.shape) != len(size)
        rest = x.shape if is_open else declared.shape
        size = [n if length == -1 else length for n, length in zip(rest, size, strict=True)]
        node.emit(ops.DynamicSlice(size=tuple(size)), x, node.indices(1))


@builtin("STRIDED_SLICE")
def _strided_slice(node: Node) -> None:
    if not node.subgraph.assembly.known(node.input(1)):
        _slice_from_computed(node)
        return
    begin, end, stride = (node.integers(slot, -1) for slot in (1, 2, 3))
    names = ("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask")
    masks = {name: node.options.get(name.title().replace("_", ""), 0) for name in names}
    op = ops.StridedSlice(begin=begin, end=end, stride=stride, **masks)
    if node.options.get("Offset"):
        op = ops.StridedSlice(begin=begin, end=_ends_after_offsets(op, node.shape(0)), stride=stride, **masks)
    node.emit(op, node.input(0))


def _slice_from_computed(node: Node) -> None:
    """A STRIDED_SLICE whose `begin` is computed has a fixed shape if each entry is an index, an offset or whole."""
    x, begin, stride, get = node.input(0), node.indices(1), node.integers(3, -1), node.options.get
    is_plain = set(stride) == {1} and len(stride) <= len(x.shape) and not get("EllipsisMask") and not get("NewAxisMask")
    expect(is_plain, "input 1", "computed while running", "a constant, or strides of 1 with no ellipsis or new axis")
    sizes, kept, is_read = list(x.shape), list(range(len(x.shape))), np.zeros(len(x.shape), bool)
    for axis in range(len(stride)):
        is_read[axis] = not get("BeginMask", 0) >> axis & 1
        if get("ShrinkAxisMask", 0) >> axis & 1:
            sizes[axis] = 1
            kept.remove(axis)
        elif get("Offset"):
            sizes[axis] = node.integers(2, len(stride))[axis]
        else:
            is_whole = not is_read[axis] and get("EndMask", 0) >> axis & 1
            expect(is_whole, f"the size of axis {axis}", "computed while running", "a constant")

    zero, lengths = np.zeros((), begin.info.dtype), np.array(x.shape, begin.info.dtype)
    begin = node.step(ops.Select(), is_read, node.step(ops.Pad(padding=((0, len(sizes) - len(stride)),)), begin), zero)
    from_end = node.step(ops.Comparison(operation="less"), begin, zero)
    begin = node.step(ops.Select(), from_end, node.binary("add", begin, lengths), begin)
    y = node.step(ops.DynamicSlice(size=tuple(sizes)), x, begin)
    node.emit(ops.Reshape(shape=tuple(sizes[axis] for axis in kept)), y)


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
