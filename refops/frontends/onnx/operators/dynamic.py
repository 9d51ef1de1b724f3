"""Dynamic quantization, where scales are worked out while running.

Its codes and sums have a scale of 1 rather than none. They then count as real values, which gradients pass through.
"""

import math

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.onnx import terms, types
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.operators import products, windows
from refops.frontends.onnx.operators.reduction import reduced
from refops.frontends.onnx.scaling import Scaling
from refops.frontends.onnx.terms import Operand, apply, binary, reshaped
from refops.storage import FLOAT32, Encoding

_BYTES = Encoding("qasymm_u8", 1)
_DIFFERENCES = Encoding("qsymm_s9", 1)
_STEPS = Encoding("qsymm_s16", 1)
_SUMS = Encoding("int32", 1)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node) -> list[Operand]:
    """uint8 codes that cover the values and zero, with their scale and their zero point."""
    x = node.input(0)
    expect(x.encoding == FLOAT32, "the type of input 0", x.encoding, "float32")
    axes = tuple(range(len(x.shape)))
    below = terms.unary("neg", terms.clamped(reduced("min", x, axes, keep=False), -math.inf, 0.0))
    width = binary("add", terms.clamped(reduced("max", x, axes, keep=False), 0.0, math.inf), below)
    scale = terms.select(terms.compared("equal", width, 0), terms.constant(1), binary("div", width, 255))
    zero_point = apply(ops.Quantize(), terms.unary("round", binary("div", below, scale)), to=_BYTES)
    return [binary("add", binary("div", x, scale, _STEPS), zero_point, _BYTES), scale, zero_point]


def _counted(x: Operand) -> Operand:
    expect(x.encoding.storage in ("int8", "uint8"), "the type of an input", x.encoding, "int8 or uint8")
    return terms.relabelled(x, Encoding(types.codes_name(x.encoding), 1))


def _factor(node: Node, slot: int, axis: int, *, in_encoding: bool) -> Operand:
    """An input less its zero point, of which there may be one for each index of `axis`."""
    x = _counted(node.stored(slot))
    if not node.has(slot + 2):
        return x
    zero_point, rank = node.stored(slot + 2), len(x.shape)
    if isinstance(x, Constant) and isinstance(zero_point, Constant) and len(zero_point.shape) <= 1:
        offsets = zero_point.data.astype(np.int64)
        if offsets.size == 1:
            return Scaling(np.float32(1), offsets.reshape(())).applied(x)
        if in_encoding and rank > 1:
            return Scaling(np.ones(offsets.shape), offsets, axis % rank).applied(x)
    if isinstance(zero_point, Constant):
        zero_point = terms.constant(zero_point.data, zero_point.encoding)  # it is no parameter
    if zero_point.info.size == 1:
        zero_point = reshaped(zero_point, ())
    elif len(zero_point.shape) == 1 and rank > 1:
        zero_point = reshaped(zero_point, (-1, *[1] * (rank - 1 - axis % rank)))
    return binary("sub", x, _counted(zero_point), _DIFFERENCES)


def _sums(node: Node, y: Operand) -> Operand:
    """They are plain integers, unless all that reads them turns them into floats."""
    name, graph = node.file.outputs[0], node.scope.graph
    is_cast = all(reader.kind == "Cast" for reader in graph.readers.get(name, ()))
    return y if is_cast and name not in graph.results else terms.unscaled(y)


@converts("MatMulInteger")
def matmul_integer(node: Node) -> Operand:
    factors = [_factor(node, 0, -2, in_encoding=False), _factor(node, 1, -1, in_encoding=True)]
    return _sums(node, products.matmul(node.quantized(factors, _SUMS)))


@converts("ConvInteger")
def conv_integer(node: Node) -> Operand:
    factors = [_factor(node, 0, 1, in_encoding=False), _factor(node, 1, 0, in_encoding=True), None]
    return _sums(node, windows.convolution(node.quantized(factors, _SUMS)))
