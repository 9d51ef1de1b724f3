"""The StableHLO operators that converters leave in models of JAX and PyTorch, and their relatives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.frontends.assembly import Value
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import axes_of, axis_of, resized
from refops.storage import BOOL

# The operators that can combine two values, as functions of ScatterNd.
_COMBINERS: dict[str, Any] = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "mul"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM", "LOGICAL_OR", "STABLEHLO_OR"), "max"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM", "LOGICAL_AND", "STABLEHLO_AND"), "min"),
}
_ELEMENTWISE: dict[str, Any] = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
_REDUCTIONS: dict[str, Any] = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_WINDOW_FUNCTIONS = {1: "add", 2: "mul", 3: "min", 4: "max", 5: "min", 6: "max"}  # the schema's ReduceWindowFunction


@builtin("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
def _elementwise(node: Node) -> None:
    node.emit(ops.ElementwiseBinary(operation=_ELEMENTWISE[_COMBINERS[node.operator.kind]]), *node.inputs())


@builtin("STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT")
def _bitwise(node: Node) -> None:
    if node.operator.kind == "STABLEHLO_SHIFT_LEFT":
        node.emit(ops.ElementwiseBinary(operation="left_shift"), *node.inputs())
    elif node.output_encoding() == BOOL:
        node.emit(ops.LogicalBinary(operation="and"), *node.inputs())
    else:
        node.emit(ops.ElementwiseBinary(operation="bitwise_and"), *node.inputs())


def _combiner(node: Node, option: str) -> Any:
    """What a subgraph of at most one operator does with two values."""
    kinds = [operator.kind for operator in node.subgraph.loading.file.graph(node.options.get(option, 0)).operators]
    fits = len(kinds) < 2 and set(kinds) <= _COMBINERS.keys()
    expect(fits, "the computation", kinds[:4], "one addition, product, maximum or minimum")
    return _COMBINERS[kinds[0]] if kinds else "update"


# Padding and windows


def padded(
    node: Node, x: Value, value: float, low: Sequence[int], high: Sequence[int], between: Sequence[int]
) -> Value:
    """x with `value` before, after and between its elements. Negative padding crops."""
    fits = len(low) == len(high) == len(between) == len(x.shape) and min(between, default=0) >= 0
    expect(fits, "the padding", (low, high, between), f"three numbers for each axis of {x.shape}")
    spans = [max(0, (n - 1) * (gap + 1) + 1) for n, gap in zip(x.shape, between, strict=True)]
    for axis, gap in enumerate(between):
        if gap:
            n = x.shape[axis]
            padding = tuple((0, gap if i == axis + 1 else 0) for i in range(len(x.shape) + 1))
            spaced = node.step(ops.Pad(padding=padding, value=value), node.reshaped(x, resized(x.shape, axis, n, 1)))
            x = node.reshaped(spaced, resized(x.shape, axis, n * (gap + 1)))

    sizes = tuple(before + span + after for before, span, after in zip(low, spans, high, strict=True))
    padding = tuple((max(before, 0), max(after, 0)) for before, after in zip(low, high, strict=True))
    if any(map(any, padding)):
        x = node.step(ops.Pad(padding=padding, value=value), x)
    return x if x.shape == sizes else node.step(ops.Slice(begin=tuple(max(-n, 0) for n in low), size=sizes), x)


@builtin("STABLEHLO_PAD")
def _pad(node: Node) -> None:
    sides = map(node.vector, ("EdgePaddingLow", "EdgePaddingHigh", "InteriorPadding"))
    node.finish(padded(node, node.input(0), node.number(1), *sides))


@builtin("DILATE")
def _dilate(node: Node) -> None:
    between = [n - 1 for n in node.integers(1, -1)]
    none = [0] * len(between)
    node.finish(padded(node, node.input(0), node.number(2), none, none, between))


@builtin("STABLEHLO_REDUCE_WINDOW")
def _padded_windows(node: Node) -> None:
    x = node.input(0)
    sides = node.vector("Padding") or (0, 0) * len(x.shape)
    size, stride, dilation, spacing = (
        node.vector(name) or (1,) * len(x.shape)
        for name in ("WindowDimensions", "WindowStrides", "WindowDilations", "BaseDilations")
    )
    x = padded(node, x, node.number(1), sides[::2], sides[1::2], [n - 1 for n in spacing])
    _reduce_windows(node, x, _combiner(node, "BodySubgraphIndex"), size, stride, dilation)


@builtin("REDUCE_WINDOW")
def _windows(node: Node) -> None:
    function = _WINDOW_FUNCTIONS.get(node.options.get("ReduceFunction", 0))
    _reduce_windows(node, node.input(0), function, *(node.integers(slot, -1) for slot in (2, 3, 4)))


def _reduce_windows(node: Node, x: Value, function: Any, size: Shape, stride: Shape, dilation: Shape) -> None:
    """An axis at a time, and then with the initial value."""
    expect(function in _REDUCTIONS, "the computation", function, "an addition, product, maximum or minimum")
    fits = len(size) == len(stride) == len(dilation) == len(x.shape) and min((1, *size, *stride, *dilation)) > 0
    expect(fits, "the window", (size, stride, dilation), f"three positive numbers for each axis of {x.shape}")
    for axis, (taps, step, gap) in enumerate(zip(size, stride, dilation, strict=True)):
        if taps > 1 or step > 1:
            starts = range(0, x.shape[axis] - (taps - 1) * gap, step)
            node.limits.check_shape("the windows", (len(starts), taps))
            windows = node.step(ops.Gather(axis=axis), x, np.add.outer(starts, np.arange(taps) * gap).astype(np.int32))
            x = node.step(ops.Reduce(operation=_REDUCTIONS[function], axis=(axis + 1,)), windows)
    node.emit(ops.ElementwiseBinary(operation=_ELEMENTWISE[function]), x, node.scalar(1))


# Gathering and scattering


def _starts(node: Node, axes: Shape) -> tuple[Value, Shape]:
    """The index vectors as (windows, 1, len(axes)), and the shape that the windows came in."""
    indices, axis = node.indices(1), node.options.get("IndexVectorDim", 0)
    if axis == len(indices.shape):
        indices = node.reshaped(indices, (*indices.shape, 1))
    axis = axis_of(axis, indices.shape, "index_vector_dim")
    expect(indices.shape[axis] == len(axes), "the length of an index vector", indices.shape[axis], len(axes))
    others = tuple(i for i in range(len(indices.shape)) if i != axis)
    indices = node.transposed(indices, (*others, axis))
    return node.reshaped(indices, (math.prod(indices.shape[:-1]), 1, len(axes))), indices.shape[:-1]


def _positions(node: Node, starts: Value, axes: Shape, window: Shape, shape: Shape) -> Value:
    """(windows, a window's size): the row-major position of each element of each window."""
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], starts.info.dtype)
    corners = node.step(ops.Reduce(operation="sum", axis=(2,)), node.binary("mul", starts, strides[list(axes)]))
    return node.binary("add", corners, _coordinates(window).astype(strides.dtype) @ strides)


def _coordinates(window: Shape) -> Array:
    return np.indices(window, np.int32).reshape(len(window), math.prod(window)).T


def _windows_last(window_axes: Shape, shape: Shape) -> Shape:
    """The permutation that puts the axes of a window after those that count windows."""
    window_axes = axes_of(window_axes, shape, "the axes of a window")
    return (*(axis for axis in range(len(shape)) if axis not in window_axes), *window_axes)


@builtin("STABLEHLO_GATHER")
def _gather(node: Node) -> None:
    x, window = node.input(0), node.vector("SliceSizes")
    fits = len(window) == len(x.shape) and all(0 <= size <= n for size, n in zip(window, x.shape, strict=True))
    expect(fits, "slice_sizes", window, f"a part of {x.shape}")
    axes = axes_of(node.vector("StartIndexMap"), x.shape, "start_index_map")
    starts, batch = _starts(node, axes)
    room = np.array([x.shape[axis] - window[axis] for axis in axes], starts.info.dtype)
    starts = node.binary("minimum", node.binary("maximum", starts, np.zeros_like(room)), room)

    y = node.step(ops.Gather(), node.reshaped(x, (-1,)), _positions(node, starts, axes, window, x.shape))
    collapsed = node.vector("CollapsedSliceDims")
    y = node.reshaped(y, (*batch, *(size for axis, size in enumerate(window) if axis not in collapsed)))
    node.finish(node.transposed(y, tuple(np.argsort(_windows_last(node.vector("OffsetDims"), y.shape)).tolist())))


@builtin("STABLEHLO_SCATTER")
def _scatter(node: Node) -> None:
    x, updates = node.input(0), node.input(2)
    axes = axes_of(node.vector("ScatterDimsToOperandDims"), x.shape, "scatter_dims_to_operand_dims")
    starts, batch = _starts(node, axes)
    updates = node.transposed(updates, _windows_last(node.vector("UpdateWindowDims"), updates.shape))
    window = list(updates.shape[len(batch) :])
    for axis in sorted(node.vector("InsertedWindowDims")):
        window.insert(axis, 1)
    fits = len(window) == len(x.shape) and all(size <= n for size, n in zip(window, x.shape, strict=True))
    expect(
        fits and updates.shape[: len(batch)] == batch, "the shape of the updates", updates.shape, f"parts of {x.shape}"
    )
    positions = _positions(node, starts, axes, tuple(window), x.shape)

    # An element that falls outside is dropped: it goes to a spare place of its own, after x.
    size, count, dtype = x.info.size, updates.info.size, starts.info.dtype
    lowest = -_coordinates(tuple(window))[:, list(axes)].astype(dtype)
    beyond = lowest + np.array([x.shape[axis] for axis in axes], dtype)
    inside = node.step(
        ops.LogicalBinary(operation="and"),
        node.step(ops.Comparison(operation="greater_or_equal"), starts, lowest),
        node.step(ops.Comparison(operation="less"), starts, beyond),
    )
    inside = node.step(ops.Reduce(operation="min", axis=(2,)), inside)
    spare = np.arange(size, size + count, dtype=dtype).reshape(positions.shape)
    positions = node.reshaped(node.step(ops.Select(), inside, positions, spare), (count, 1))

    flat = node.step(ops.Pad(padding=((0, count),)), node.reshaped(x, (size,)))
    op = ops.ScatterNd(function=_combiner(node, "UpdateComputationSubgraphIndex"))
    flat = node.step(op, flat, positions, node.reshaped(updates, (count,)))
    node.emit(ops.Reshape(shape=x.shape), node.step(ops.Slice(begin=(0,), size=(size,)), flat))
