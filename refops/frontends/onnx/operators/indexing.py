"""Nodes that take or give positions."""

from typing import Any

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.onnx import scaling, terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.terms import Operand, apply, reshaped
from refops.ops.core.fields import resized
from refops.storage import INT64


@converts("Gather")
def gather(node: Node) -> Operand:
    x = node.moved()
    if isinstance(x, Constant) and x.encoding.is_integer and x.encoding.format.bits <= 16:
        # A table of codes, which are dequantized once they are picked.
        encoding = scaling.expected_encoding(node.scope, node.file.inputs[0], x.encoding, x.shape)
        x = terms.relabelled(x, encoding) if encoding.axis is None else x
    return apply(ops.Gather(axis=node.axis(x.shape, 0)), x, node.input(1))


@converts("GatherElements")
def gather_elements(node: Node) -> Operand:
    x, indices = node.moved(), node.input(1)
    expect(len(indices.shape) == len(x.shape), "the shape of indices", indices.shape, f"rank {len(x.shape)}")
    axis = node.axis(x.shape, 0)
    for other, size in enumerate(indices.shape):
        if other != axis:
            x = terms.sliced(x, other, 0, size)
    return apply(ops.GatherElements(axis=axis), x, indices)


@converts("GatherND")
def gather_nd(node: Node) -> Operand:
    x, indices, batch = node.moved(), node.input(1), node.get("batch_dims", 0)
    fits = 0 <= batch < len(indices.shape) and indices.shape[:batch] == x.shape[:batch]
    expect(fits, "the attribute batch_dims", batch, f"leading axes that {x.shape} and {indices.shape} share")
    places = indices.shape[:-1]
    parts: list[Operand] = []
    for axis in range(batch):
        own = terms.constant(terms.along(np.arange(places[axis]), axis, len(indices.shape)), indices.encoding)
        parts.append(apply(ops.BroadcastTo(shape=(*places, 1)), own))
    return apply(ops.GatherNd(), x, terms.joined([*parts, indices], -1))


@converts("ScatterND")
def scatter_nd(node: Node) -> Operand:
    function: Any = node.choice("reduction", "none", "add", "mul", "max", "min")
    op = ops.ScatterNd(function="update" if function == "none" else function)
    x, indices, updates = node.input(0), node.input(1), node.input(2)
    op.infer(x.info, indices.info, updates.info)
    from_the_end = terms.binary("add", indices, terms.constant(x.shape[: indices.shape[-1]], indices.encoding))
    return apply(op, x, terms.select(terms.compared("less", indices, 0), from_the_end, indices), updates)


@converts("ArgMax", "ArgMin")
def position_of_extreme(node: Node) -> Operand:
    x = node.moved()
    axis = node.axis(x.shape, 0)
    op = ops.ArgMinMax(function="max" if node.file.kind == "ArgMax" else "min", axis=axis)
    if node.flag("select_last_index"):
        from_the_end = apply(op, apply(ops.ReverseV2(axis=(axis,)), x), to=INT64)
        y = terms.binary("sub", terms.indices(x.shape[axis] - 1), from_the_end)
    else:
        y = apply(op, x, to=INT64)
    return reshaped(y, resized(x.shape, axis, 1)) if node.flag("keepdims", default=True) else y


@converts("TopK")
def top_k(node: Node) -> list[Operand]:
    x = node.moved()
    axis = node.axis(x.shape, -1)
    node.has_no_effect("sorted")  # without it any order will do
    op = ops.ArgSort(axis=axis, descending=node.flag("largest", default=True), count=node.integers(1))
    indices = apply(op, x, to=INT64)
    return [apply(ops.GatherElements(axis=axis), x, indices), indices]
