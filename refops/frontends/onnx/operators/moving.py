"""Nodes that put values in other places."""

import math

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.onnx import terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.terms import Operand, apply, reshaped, transposed
from refops.ops.core.fields import axes_of, broadcast
from refops.storage import BOOL


@converts("Identity")
def identity(node: Node) -> Operand:
    return node.stored(0)


@converts("Dropout")
def dropout(node: Node) -> list[Operand]:
    is_idle = not node.has(2) or not node.number(2) or (node.has(1) and node.number(1) == 0)
    expect(is_idle, "training_mode", True, "False, as nothing here is random")
    node.has_no_effect("seed")
    x = node.input(0)
    return [x, terms.constant(np.broadcast_to(True, x.shape), BOOL)] if node.wants(1) else [x]


@converts("Reshape")
def reshape(node: Node) -> Operand:
    x, shape = node.moved(), node.integers(1, -1)
    if not node.flag("allowzero"):
        expect(0 not in shape[len(x.shape) :], "the shape", shape, f"no 0 beyond the axes of {x.shape}")
        shape = [n or x.shape[axis] for axis, n in enumerate(shape)]
    return reshaped(x, shape)


@converts("Flatten")
def flatten(node: Node) -> Operand:
    x, axis = node.moved(), node.get("axis", 1)
    expect(abs(axis) <= len(x.shape), "the attribute axis", axis, f"a place in the shape {x.shape}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(node: Node) -> Operand:
    x = node.moved()
    given = node.integers(1, -1) if node.has(1) else ()
    axes = axes_of(given, x.shape) or [axis for axis, n in enumerate(x.shape) if n == 1]
    expect(all(x.shape[axis] == 1 for axis in axes), "axes", given, f"axes of size 1 in {x.shape}")
    return reshaped(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@converts("Unsqueeze")
def unsqueeze(node: Node) -> Operand:
    x, given = node.moved(), node.integers(1, -1)
    rank, sizes = len(x.shape) + len(given), iter(x.shape)
    axes = set(axes_of(given, (1,) * rank))
    return reshaped(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@converts("Transpose")
def transpose(node: Node) -> Operand:
    x = node.moved()
    return transposed(x, *node.sizes("perm", range(len(x.shape))[::-1]))


@converts("Expand")
def expand(node: Node) -> Operand:
    x = node.moved()
    return apply(ops.BroadcastTo(shape=broadcast(x=x.shape, shape=tuple(node.integers(1, -1)))), x)


@converts("Tile")
def tile(node: Node) -> Operand:
    return apply(ops.Tile(multiples=node.integers(1, -1)), node.moved())


@converts("Concat")
def concat(node: Node) -> Operand:
    parts = [node.moved(slot) for slot in node.slots()]
    if len({x.encoding for x in parts}) > 1:
        parts = [node.input(slot) for slot in node.slots()]
    return apply(ops.Concat(axis=node.required("axis", int)), *parts, to=node.to)


@converts("Split")
def split(node: Node) -> list[terms.Term]:
    x, count = node.moved(), len(node.file.outputs)
    axis = node.axis(x.shape, 0)
    if node.has(1):
        sizes = node.integers(1, count)
    else:
        node.choice("num_outputs", count)
        each = -(-x.shape[axis] // count)
        sizes = [min(each, max(x.shape[axis] - i * each, 0)) for i in range(count)]
    return terms.apply_all(ops.Splitter(sizes=tuple(sizes), axis=axis), x)


@converts("Slice")
def strided_slice(node: Node) -> Operand:
    x, starts = node.moved(), node.integers(1, -1)
    axes = axes_of(node.integers(3, len(starts)) if node.has(3) else tuple(range(len(starts))), x.shape, "axes")
    steps = node.integers(4, len(starts)) if node.has(4) else [1] * len(starts)
    expect(all(steps), "steps", steps, "no 0")
    runs = [range(n) for n in x.shape]
    for axis, start, end, step in zip(axes, starts, node.integers(2, len(starts)), steps, strict=True):
        runs[axis] = runs[axis][max(start, -x.shape[axis]) : end : step] or range(0)
    if all(run.step == 1 for run in runs):
        return apply(ops.Slice(begin=tuple(run.start for run in runs), size=tuple(map(len, runs))), x)
    begin, end, stride = zip(*((run.start, run.stop, run.step) for run in runs), strict=True)
    to_the_front = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
    return apply(ops.StridedSlice(begin=begin, end=end, stride=stride, end_mask=to_the_front), x)


@converts("Pad")
def pad(node: Node) -> Operand:
    x, mode = node.moved(), node.choice("mode", "constant", "reflect", "edge", "wrap")
    axes = axes_of(node.integers(3, -1), x.shape, "axes") if node.has(3) else range(len(x.shape))
    given = dict(zip(axes, zip(*node.integers(1, 2, len(axes)), strict=True), strict=True))
    padding = [given.get(axis, (0, 0)) for axis in range(len(x.shape))]
    shape = tuple(n + sum(pair) for n, pair in zip(x.shape, padding, strict=True))
    node.limits.check_shape("the output", shape)
    if mode == "constant":
        return _padded_with_value(node, x, padding)

    x = terms.padded(x, [(min(before, 0), min(after, 0)) for before, after in padding])
    for axis, (before, after) in enumerate(padding):
        if before > 0 or after > 0:
            expect(x.shape[axis], "the shape of input 0", x.shape, f"elements to repeat, in mode {mode}")
            places = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = terms.taken(x, places, axis)
    return x


def _padded_with_value(node: Node, x: Operand, padding: list[tuple[int, int]]) -> Operand:
    if node.has(2) and not (node.known(2) and x.encoding.format.kind != "small float"):
        is_inside = terms.padded(apply(ops.Fill(shape=x.shape, value=1), to=BOOL), padding)
        return terms.select(is_inside, terms.padded(terms.unscaled(x), padding), terms.reshaped(node.input(2), ()))
    value = node.number(2) if node.has(2) else 0
    if x.encoding.is_quantized:
        value = (value - x.encoding.offset) * x.encoding.scale  # ONNX gives a code
    return terms.padded(x, padding, int(value) if isinstance(value, bool) else value)


def _image_and_block(node: Node) -> tuple[Operand, int]:
    x = node.moved()
    expect(len(x.shape) == 4, "the shape of input 0", x.shape, "rank 4")
    return x, node.required("blocksize", int)


@converts("DepthToSpace")
def depth_to_space(node: Node) -> Operand:
    x, block = _image_and_block(node)
    op = ops.DepthToSpace(layout="NCHW", block_size=block)
    if node.choice("mode", "DCR", "CRD") == "CRD":
        x = apply(ops.ChannelShuffle(groups=max(x.shape[1] // block**2, 1), axis=1), x)
    return apply(op, x)


@converts("SpaceToDepth")
def space_to_depth(node: Node) -> Operand:
    x, block = _image_and_block(node)
    y = apply(ops.SpaceToDepth(layout="NCHW", block_size=block), x)
    return y if node.choice("mode", "DCR", "CRD") == "DCR" else apply(ops.ChannelShuffle(groups=block**2, axis=1), y)


@converts("Trilu")
def triangle(node: Node) -> Operand:
    x = node.input(0)
    expect(len(x.shape) >= 2, "the shape of input 0", x.shape, "rank 2 or more")
    rows, columns = (np.arange(n) for n in x.shape[-2:])
    diagonal = terms.reshaped(node.input(1), ()) if node.has(1) else 0
    above = terms.binary("sub", terms.indices(columns), terms.indices(rows[:, None]))
    is_kept = terms.compared(
        "greater_or_equal" if node.flag("upper", default=True) else "less_or_equal", above, diagonal
    )
    return terms.select(is_kept, x, terms.constant(0, x.encoding))
