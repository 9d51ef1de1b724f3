"""Builtins that move data. What TFLite passes as tensors are fields here, so they must be known while loading."""

from collections.abc import Callable, Sequence

import numpy as np

from refops import ops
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
    x, padding, to = node.input(0), node.integers(1, -1, 2), node.output_encoding()
    if not node.has(2):
        node.emit(ops.Pad(padding=padding), x)
        return
    value = node.input(2)
    expect(value.encoding == to, "the encoding of the padding value", value.encoding, f"{to}, the output's")
    if node.subgraph.assembly.known(value):
        node.emit(ops.Pad(padding=padding, value=node.number(2)), x)
    else:
        y = node.step(ops.Pad(padding=padding), x, to=to)
        node.emit(ops.Select(), node.step(ops.Pad(padding=padding), np.ones(x.shape, bool)), y, node.scalar(2))


@builtin("CONCATENATION")
def _concatenate(node: Node) -> None:
    if update := node.subgraph.list_updates.get(node.operator.outputs[0]):
        index = node.reshaped(node.as_indices(node.subgraph.value(update.position)), (1, 1))
        node.emit(ops.ScatterNd(), node.subgraph.value(update.items), index, node.input(1))
    else:
        node.emit(ops.Concat(axis=node.options.get("Axis", 0)), *node.inputs(), activation=node.activation())


def _emit_reshape(node: Node, shape: Sequence[int]) -> None:
    node.emit(ops.Reshape(shape=(*shape, 2) if node.is_complex(0) else tuple(shape)), node.input(0))


@builtin("RESHAPE")
def _reshape(node: Node) -> None:
    # Old converters give the shape as an option, with [0] for a scalar. An operand wins if it is a vector of int32.
    listed = node.vector("NewShape")
    wins = node.has(1) and len(node.shape(1)) == 1 and node.input(1).encoding.storage == "int32"
    if listed and not wins:
        _emit_reshape(node, () if listed == (0,) else listed)
    elif node.has(1) and node.shape(1):
        _emit_reshape(node, node.integers(1, -1))
    else:
        _emit_reshape(node, node.declared_shape())


@builtin("SQUEEZE")
def _squeeze(node: Node) -> None:
    shape = node.shape(0)
    axes = {axis_of(axis, shape) for axis in node.vector("SqueezeDims")}
    axes = axes or {axis for axis, n in enumerate(shape) if n == 1}
    _emit_reshape(node, [n for axis, n in enumerate(shape) if axis not in axes])


@builtin("EXPAND_DIMS")
def _expand(node: Node) -> None:
    shape = node.shape(0)
    axis = axis_of(node.integers(1), (*shape, 1))
    _emit_reshape(node, (*shape[:axis], 1, *shape[axis:]))


@builtin("DENSIFY")
def _densify(node: Node) -> None:
    """A sparse constant is dense once it has been read."""
    node.give(node.known(0))
