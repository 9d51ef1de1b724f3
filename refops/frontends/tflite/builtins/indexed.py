"""Builtins whose positions are data."""

import math
from typing import Any

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Value
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import axis_of, resized
from refops.storage import FLOAT32, INT32


@builtin("GATHER")
def _gather(node: Node) -> None:
    x, indices = node.input(0), node.indices(1)
    axis, batched = axis_of(node.options.get("Axis", 0), x.shape), node.options.get("BatchDims", 0)
    batched += len(indices.shape) if batched < 0 else 0
    if not batched:
        node.emit(ops.Gather(axis=axis), x, indices)
        return

    fits = 0 < batched <= axis and x.shape[:batched] == indices.shape[:batched]
    expect(fits, "batch_dims", batched, f"leading axes before {axis} that {x.shape} and {indices.shape} share")
    batch, picks = x.shape[:batched], indices.shape[batched:]
    spread = (*batch, *[1] * (axis - batched), math.prod(picks), *[1] * (len(x.shape) - axis - 1))
    y = node.step(ops.GatherElements(axis=axis), x, node.reshaped(indices, spread))
    node.emit(ops.Reshape(shape=resized(x.shape, axis, *picks)), y)


@builtin("GATHER_ND")
def _gather_nd(node: Node) -> None:
    node.emit(ops.GatherNd(), node.input(0), node.indices(1))


@builtin("EMBEDDING_LOOKUP")
def _lookup(node: Node) -> None:
    node.emit(ops.Gather(), node.input(1), node.indices(0))


@builtin("REVERSE_SEQUENCE")
def _reverse_sequence(node: Node) -> None:
    x = node.input(0)
    time, batch = (axis_of(node.options.get(name, 0), x.shape, name) for name in ("SeqDim", "BatchDim"))
    expect(time != batch, "seq_dim", time, "an axis other than batch_dim")
    ones = (1,) * len(x.shape)
    lengths = node.reshaped(node.indices(1), resized(ones, batch, x.shape[batch]))
    steps = np.arange(x.shape[time], dtype=lengths.info.dtype).reshape(resized(ones, time, -1))
    within = node.step(ops.Comparison(operation="less"), steps, lengths)
    sources = node.step(ops.Select(), within, node.binary("sub", lengths, steps + 1), steps)
    node.emit(ops.GatherElements(axis=time), x, sources)


@builtin("TOPK_V2")
def _top_k(node: Node) -> None:
    expect(len(node.operator.outputs) == 2, "the number of outputs", len(node.operator.outputs), 2)
    values, indices = node.operator.outputs
    order = node.emit(ops.ArgSort(descending=True, count=node.integers(1)), node.input(0), outputs=[indices])[0]
    node.emit(ops.GatherElements(axis=-1), node.input(0), node.as_indices(order), outputs=[values])


@builtin("DYNAMIC_UPDATE_SLICE")
def _update(node: Node) -> None:
    node.emit(ops.DynamicUpdateSlice(), node.input(0), node.input(1), node.indices(2))


@builtin("SELECT", "SELECT_V2")
def _select(node: Node) -> None:
    condition, x = node.input(0), node.input(1)
    if node.operator.kind == "SELECT" and len(condition.shape) == 1 and len(x.shape) > 1:  # it chooses whole rows
        condition = node.reshaped(condition, (-1, *[1] * (len(x.shape) - 1)))
    node.emit(ops.Select(), condition, x, node.input(2))


@builtin("ONE_HOT")
def _one_hot(node: Node) -> None:
    indices, depth = node.indices(0), node.integers(1)
    axis = axis_of(node.options.get("Axis", 0), (*indices.shape, 1))
    before, after = indices.shape[:axis], indices.shape[axis:]
    expect(depth >= 0, "the depth", depth, "0 or more")
    node.limits.check_shape("the output", (*before, depth, *after))
    classes = np.arange(depth, dtype=indices.info.dtype).reshape(depth, *[1] * len(after))
    hot = node.step(ops.Comparison(operation="equal"), node.reshaped(indices, (*before, 1, *after)), classes)
    node.emit(ops.Select(), hot, node.scalar(2), node.scalar(3))


@builtin("BUCKETIZE")
def _bucketize(node: Node) -> None:
    x, boundaries = node.input(0), node.vector("Boundaries")
    reached = node.step(
        ops.Comparison(operation="less_or_equal"), np.array(boundaries, np.float32), node.reshaped(x, (*x.shape, 1))
    )
    node.emit(ops.Reduce(operation="sum", axis=(-1,)), node.step(ops.Cast(), reached, to=INT32))


@builtin("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(node: Node) -> None:
    replaces = node.operator.kind == "MATRIX_SET_DIAG"
    diagonal = node.input(int(replaces))
    expect(diagonal.shape, "the shape of the diagonal", (), "rank 1 or more")
    *batch, length = diagonal.shape
    others = node.input(0) if replaces else node.zeros((*batch, length, length), diagonal.encoding)
    expect(len(others.shape) > 1, "the shape of input 0", others.shape, "rank 2 or more")
    rows, columns = others.shape[-2:]
    spread = node.reshaped(diagonal, (*batch, length, 1) if rows <= columns else (*batch, 1, length))
    node.emit(ops.Select(), np.eye(rows, columns, dtype=bool), spread, others)


@builtin("SCATTER_ND")
def _scatter(node: Node) -> None:
    updates = node.input(1)
    zeros = node.step(ops.Fill(shape=node.integers(2, -1)), to=updates.encoding)
    op = ops.ScatterNd(function="max" if updates.encoding.dtype == "bool" else "add")
    node.emit(op, zeros, node.indices(0), updates)


@builtin("SPARSE_TO_DENSE")
def _sparse_to_dense(node: Node) -> None:
    indices, shape = node.indices(0), node.integers(1, -1)
    indices = indices if len(indices.shape) == 2 else node.reshaped(indices, (-1, 1))
    values = node.step(ops.BroadcastTo(shape=indices.shape[:1]), node.input(2))
    node.emit(ops.ScatterNd(), node.step(ops.BroadcastTo(shape=shape), node.scalar(3)), indices, values)


_SEGMENTS: dict[str, Any] = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


@builtin("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENTS))
def _segments(node: Node) -> None:
    x, segments = node.input(0), node.indices(1)
    count = node.integers(2) if node.has(2) else max(node.integers(1, -1), default=-1) + 1
    function, rest = _SEGMENTS[node.operator.kind.rpartition("_")[2]], x.shape[len(segments.shape) :]
    expect(x.encoding.dtype in ("float32", "int32"), "the type of input 0", x.encoding, "float32 or int32")
    start = {"add": 0, "mul": 1, "max": x.encoding.format.low, "min": x.encoding.format.high}[function]

    # Rows of a negative segment are dropped: they go to one more segment, before the first.
    rows = node.binary("add", node.binary("maximum", segments, _like(segments, -1)), _like(segments, 1))
    empty = node.step(ops.BroadcastTo(shape=(count + 1, *rest)), np.array(start, x.info.dtype))
    y = node.step(ops.ScatterNd(function=function), empty, node.reshaped(rows, (*rows.shape, 1)), x)
    node.emit(ops.Slice(begin=(1, *[0] * len(rest)), size=(count, *rest)), y)


def _like(x: Value, number: int) -> Any:
    return np.array(number, x.info.dtype)


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppress(node: Node) -> None:
    is_soft = node.operator.kind.endswith("5")
    op = ops.NonMaxSuppression(
        max_detections=node.integers(2),
        iou_threshold=node.number(3),
        score_threshold=node.number(4),
        sigma=node.number(5) if is_soft else 0.0,
    )
    node.limits.check_steps(min(op.max_detections, node.input(1).info.size))
    first, *rest = node.operator.outputs
    node.emit(op, node.input(0), node.input(1), outputs=[first, *rest] if is_soft else [first, FLOAT32, *rest])
