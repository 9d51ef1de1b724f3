"""DequantizeLinear, a node, QuantizeLinear: one quantized layer, wherever ONNX Runtime makes it one.

Any other node computes in float, between layers that dequantize and quantize.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refops.errors import RefopsError
from refops.frontends.assembly import Constant, Value
from refops.frontends.listing import AfterProblem
from refops.frontends.onnx import scaling
from refops.frontends.onnx.file import FileNode
from refops.frontends.onnx.node import CONVERTERS, Node, Results
from refops.frontends.onnx.scaling import Scaling
from refops.frontends.onnx.scope import Dequantized, Scope
from refops.frontends.onnx.terms import Operand
from refops.storage import FLOAT32, Encoding, codec

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_OF_ONE = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_OF_ALL = ("Add", "Concat", "Mul")
_CLAMPS = ("Clip", "Relu")
_TRANSPARENT = ("Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
"""They work on codes even where only one side of them is quantized."""
_MOVES = (*_TRANSPARENT, "Expand", "Flatten", "Gather", "GatherElements", "ReduceMax", "ReduceMin", "Resize", "Tile")
_FARTHEST = 16  # nodes that are looked through


class _Target(NamedTuple):
    """The codes that a node's result becomes."""

    encoding: Encoding
    name: str | None
    """None if they move before they have a name in the file."""


def as_quantized_layer(node: Node) -> Results | None:
    """The result of the node as such a layer, or None if it is none."""
    kind = node.file.kind
    if kind not in (*_PRODUCTS, *_OF_ONE, *_OF_ALL, *_CLAMPS, *_MOVES, "Where") or any(node.file.outputs[1:]):
        return None
    x = _codes(node, 1 if kind == "Where" else 0)
    if x is None:
        return None
    target = _target(node)
    is_unchanged = target is not None and target.encoding == x.encoding

    if kind in _CLAMPS:
        return Dequantized(x, FLOAT32) if is_unchanged and _clamps_nothing(node, x.encoding) else None
    if kind in _MOVES:
        if not _can_move(node, x):
            return None
        if target and is_unchanged:
            return _layer(node, [x], target)
        return _layer(node, [x], _Target(x.encoding, None)) if kind in _TRANSPARENT else None
    if target is None and kind in ("Gemm", "MatMul") and _are_bytes_alike([x.encoding]):
        factors = _product_operands(node, x, rounds=False)
        return CONVERTERS[kind](node.quantized(factors, FLOAT32)) if factors else None
    if target is None or not _are_bytes_alike([x.encoding, target.encoding]):
        return None
    operands = _product_operands(node, x, rounds=True) if kind in _PRODUCTS else _elementwise_operands(node, x)
    return _layer(node, operands, target) if operands else None


def _layer(node: Node, operands: Sequence[Operand | None], target: _Target) -> Dequantized | None:
    y = CONVERTERS[node.file.kind](node.quantized(operands, target.encoding))
    if isinstance(y, Sequence | Dequantized):
        return None
    return Dequantized(node.scope.intermediate(y, node.file.outputs[0], target.name), FLOAT32)


def _codes(node: Node, slot: int) -> Value | None:
    """The codes behind an input, if it is their real values."""
    found = node.scope.find(node.file.inputs[slot]) if node.has(slot) else None
    return found.codes if isinstance(found, Dequantized) and found.to == FLOAT32 else None


def _target(node: Node) -> _Target | None:
    """Looks for a QuantizeLinear that is all that reads the node, but for moves and clamps that it makes idle."""
    scope, name, has_moved = node.scope, node.file.outputs[0], False
    clamps: list[Node] = []
    with contextlib.suppress(RefopsError, AfterProblem):  # each node's faults are reported at that node
        for _ in range(_FARTHEST):
            files = scope.graph.readers.get(name, [])
            if name in scope.graph.results or not 0 < len(files) <= _FARTHEST:
                break
            if not all(file.inputs[:1] == (name,) and len(file.outputs) == 1 for file in files):
                break
            readers = [Node(scope, file) for file in files]
            if all(file.kind in scaling.QUANTIZE for file in files):
                encoding, *others = {Scaling.of(q, 1).encoding(scaling.quantized_type(q)) for q in readers}
                if others or not all(_clamps_nothing(clamp, encoding) for clamp in clamps):
                    break
                return _Target(encoding, None if has_moved else files[0].outputs[0])
            if len(files) > 1 or files[0].kind not in (*_CLAMPS, *_TRANSPARENT):
                break
            if files[0].kind in _CLAMPS:
                clamps += readers
            else:
                has_moved = True
            name = files[0].outputs[0]
    return None


def _clamps_nothing(node: Node, encoding: Encoding) -> bool:
    """Whether saturating to the encoding does all that a Relu or a Clip would."""
    low, high = (0.0 if node.file.kind == "Relu" else -math.inf), math.inf
    if not all(node.known(slot) for slot in (1, 2) if node.has(slot)) or encoding.format.kind != "quantized":
        return False
    if node.file.kind == "Clip":
        low, high = (node.number(slot) if node.has(slot) else end for slot, end in ((1, low), (2, high)))
    return tuple(codec.code(float(end), encoding, "half_even") for end in (low, high)) == encoding.code_range


def _can_move(node: Node, x: Value) -> bool:
    if x.encoding.axis is not None:
        return node.file.kind == "Transpose" and isinstance(x, Constant) and not x.encoding.block
    if node.file.kind == "Resize":
        mode = node.file.attributes.get("mode", "nearest")
        return mode == "nearest" and node.file.attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize"
    return x.encoding.format.kind == "quantized"


def _is_bytes(encoding: Encoding) -> bool:
    return encoding.format.kind == "quantized" and encoding.format.bits == 8 and not encoding.block


def _are_bytes_alike(encodings: Sequence[Encoding]) -> bool:
    """All int8 or all uint8, each with one scale."""
    return all(_is_bytes(e) and e.axis is None and e.storage == encodings[0].storage for e in encodings)


def _elementwise_operands(node: Node, x: Value) -> Sequence[Operand] | None:
    if node.file.kind in _OF_ONE:
        return None if set(node.sizes("dilations")) - {1} else [x]
    controls = [node.input(0)] if node.file.kind == "Where" else []
    operands = [_codes(node, slot) for slot in node.slots()[len(controls) :]]
    data = [y for y in operands if y is not None]
    return [*controls, *data] if len(data) == len(operands) and _are_bytes_alike([y.encoding for y in data]) else None


def _product_operands(node: Node, x: Value, *, rounds: bool) -> Sequence[Operand | None] | None:
    """With `rounds`, float weights and a float bias become codes, as they do in ONNX Runtime."""
    kind, weights = node.file.kind, _codes(node, 1)
    if weights is None and rounds and kind != "MatMul":
        weights = _rounded_weights(node)
    if weights is None or not weights.shape or not _is_bytes(weights.encoding):
        return None
    if (x.encoding.storage, weights.encoding.storage) == ("int8", "uint8"):
        return None
    axis = 0 if kind == "Conv" or (kind == "Gemm" and node.flag("transB")) else len(weights.shape) - 1
    if weights.encoding.axis is not None and (weights.encoding.axis != axis or len(weights.shape) == 1):
        return None
    if kind == "MatMul" or not node.has(2):
        return [x, weights, None]

    steps, bias = scaling.sums_encoding(x.encoding, weights.encoding), _codes(node, 2)
    if bias is None and rounds and (real := _float_constant(node, 2)) and real.shape == (weights.shape[axis],):
        bias = Constant(real.name, steps.encode(real.data, "half_even"))
    if bias is None or bias.encoding.dtype != "int32" or np.size(bias.encoding.scale) not in (1, bias.info.size):
        return None
    if bias.shape not in ((weights.shape[axis],), (1, weights.shape[axis])):
        return None
    is_in_steps = np.allclose(bias.encoding.scale, steps.scale, rtol=0.01, atol=1e-6)
    is_unweighted = kind == "Conv" or (node.get("alpha", 1.0), node.get("beta", 1.0)) == (1, 1)
    return [x, weights, bias] if is_in_steps and is_unweighted else None


def _float_constant(node: Node, slot: int) -> Constant | None:
    found = node.scope.find(node.file.inputs[slot]) if node.has(slot) else None
    return found if isinstance(found, Constant) and found.encoding == FLOAT32 else None


def _rounded_weights(node: Node) -> Value | None:
    """As int8, over their own range and zero."""
    real = _float_constant(node, 1)
    if real is None or not np.isfinite(real.data).all():
        return None
    node.limits.hold(real.info.size)
    low, high = real.data.min(initial=0), real.data.max(initial=0)
    scale = (high - low) / 255 if high > low else np.float32(1)
    encoding = Encoding("qasymm_s8", scale, int(np.rint(np.clip(-128 - low / scale, -128, 127))))
    return Constant(real.name, encoding.encode(real.data, "half_even"))


def with_bias(scope: Scope, file: FileNode) -> tuple[FileNode, FileNode] | None:
    """A MatMul of codes, whose only reader adds a bias, as one Gemm; and that reader."""
    if file.kind != "MatMul" or len(file.inputs) != 2 or len(file.outputs) != 1 or file.attributes:
        return None
    (name,), readers = file.outputs, scope.graph.readers.get(file.outputs[0], [])
    if name in scope.graph.results or [(add.kind, len(add.inputs), len(add.attributes)) for add in readers] != [
        ("Add", 2, 0)
    ]:
        return None
    (add,) = readers
    gemm = FileNode("Gemm", (*file.inputs, add.inputs[1 - add.inputs.index(name)]), add.outputs, {})
    with contextlib.suppress(RefopsError, AfterProblem):
        node = Node(scope, gemm)
        if _codes(node, 0) and _codes(node, 1) and len(node.shape(1)) == 2 and node.shape(2) == node.shape(1)[1:]:
            return gemm, add
    return None
