"""Quantizing and dequantizing, and the operators that take scales as inputs: each is a plain one, on codes."""

import math
from collections.abc import Callable

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.onnx import scaling, terms, types
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.operators import elementwise, moving, products, reduction, windows
from refops.frontends.onnx.scaling import Scaling, codes, output_encoding
from refops.frontends.onnx.scope import Dequantized
from refops.frontends.onnx.terms import Operand, apply, binary, cast, reshaped, transposed
from refops.ops.core.fields import axis_of
from refops.storage import FLOAT32

_MICROSOFT = "com.microsoft."


def _are_constants(node: Node) -> bool:
    return all(node.known(slot) for slot in (1, 2) if node.has(slot))


def _scaling(node: Node) -> Scaling:
    return Scaling.of(node, 1, node.shape(0), node.get("axis", 1), node.get("block_size", 0))


def _spread(node: Node, slot: int) -> Operand:
    """A scale or a zero point that is computed while running, as float32 that broadcasts against input 0."""
    x, shape = terms.as_numbers(node.stored(slot), FLOAT32), node.shape(0)
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    if x.info.size == 1:
        return reshaped(x, ())
    axis = axis_of(axis, shape)
    if not block:
        return reshaped(x, (shape[axis], *[1] * (len(shape) - 1 - axis)))
    fits = block > 0 and len(x.shape) == len(shape) and x.shape[axis] == -(-shape[axis] // block)
    expect(fits, f"the shape of input {slot}", x.shape, f"one for each block of {block} in {shape}")
    return terms.taken(x, np.arange(shape[axis]) // block, axis)


@converts(*scaling.QUANTIZE)
def quantize(node: Node) -> Operand:
    plain = scaling.quantized_type(node)
    node.choice("precision", 0, 1)
    if plain.dtype.startswith("float8"):
        node.choice("saturate", 1)
    node.has_no_effect("saturate")
    if not (_are_constants(node) and _scaling(node).is_usable):
        steps = binary("div", cast(node.input(0), FLOAT32), _spread(node, 1))
        if plain.format.kind != "small float":
            steps = terms.unary("round", steps)
        return cast(binary("add", steps, _spread(node, 2)) if node.has(2) else steps, plain)

    to, found = _scaling(node).encoding(plain), node.scope.find(node.file.inputs[0])
    if isinstance(found, Dequantized) and (found.codes.encoding, found.to) == (to, FLOAT32):
        return found.codes
    x = node.input(0)
    if isinstance(x, Constant) and x.encoding.is_float:
        to.check_shape(x.shape)
        node.limits.hold(x.info.size)
        return Constant("", to.encode(x.data, "half_even"))  # weights are part of the model, in any arithmetic
    return apply(ops.Quantize(), x, to=to)


@converts(*scaling.DEQUANTIZE)
def dequantize(node: Node) -> Operand | Dequantized:
    x, number = node.stored(0), node.get("output_dtype", 0)
    to = types.encoding_of(number, "the attribute output_dtype") if number else node.input(1).encoding
    expect(to.is_float, "the type of the output", to, "a float type")
    if _are_constants(node):
        given = _scaling(node)
        takes_offset = x.encoding.format.bits <= 16 or not given.zero_point.any()
        if takes_offset and (given.is_usable or isinstance(x, Constant)):
            return Dequantized(node.scope.intermediate(given.applied(x), node.file.outputs[0]), to)
    steps = terms.as_numbers(x, FLOAT32)
    return binary("mul", binary("sub", steps, _spread(node, 2)) if node.has(2) else steps, _spread(node, 1), to)


def _channels_first(node: Node, x: Operand, convert: Callable[[Operand], Operand]) -> Operand:
    """`convert`, for a node that may have its channels last."""
    if not node.flag("channels_last"):
        return convert(x)
    last = len(x.shape) - 1
    return transposed(convert(transposed(x, 0, last, *range(1, last))), 0, *range(2, last + 1), 1)


@converts("QLinearConv", _MICROSOFT + "QLinearConv")
def convolution(node: Node) -> Operand:
    x, weights = codes(node, 0), codes(node, 3, axis=0)
    bias = scaling.as_bias(node.stored(8), x, weights) if node.has(8) else None
    to = output_encoding(node, 6, x.encoding)
    return _channels_first(node, x, lambda x: windows.convolution(node.quantized([x, weights, bias], to)))


@converts("QLinearMatMul")
def matmul(node: Node) -> Operand:
    x, y = codes(node, 0), codes(node, 3, axis=-1 if len(node.shape(3)) > 1 else None)
    return products.matmul(node.quantized([x, y], output_encoding(node, 6, x.encoding)))


@converts(_MICROSOFT + "QGemm")
def gemm(node: Node) -> Operand:
    x, weights = codes(node, 0), codes(node, 3, axis=0 if node.flag("transB") else 1)
    to = output_encoding(node, 7, x.encoding) if node.has(7) else FLOAT32
    return products.gemm(node.quantized([x, weights, node.stored(6) if node.has(6) else None], to))


@converts(_MICROSOFT + "QLinearAdd", _MICROSOFT + "QLinearMul")
def function_of_two(node: Node) -> Operand:
    x, y = codes(node, 0), codes(node, 3)
    return binary("add" if node.file.kind.endswith("Add") else "mul", x, y, output_encoding(node, 6, x.encoding))


def _of_one(node: Node, x: Operand) -> Node:
    return node.quantized([x], output_encoding(node, 3, x.encoding))


@converts(_MICROSOFT + "QLinearLeakyRelu")
def leaky_relu(node: Node) -> Operand:
    return elementwise.leaky_relu(_of_one(node, codes(node, 0)))


@converts(_MICROSOFT + "QLinearSigmoid")
def sigmoid(node: Node) -> Operand:
    x = codes(node, 0)
    return apply(ops.Activation(function="sigmoid"), x, to=output_encoding(node, 3, x.encoding))


@converts(_MICROSOFT + "QLinearSoftmax")
def softmax(node: Node) -> Operand:
    """Before opset 13 a softmax is over all the axes from `axis` on."""
    x, is_old = codes(node, 0), node.required("opset", int) < 13
    axis, to = node.axis(x.shape, 1 if is_old else -1), output_encoding(node, 3, x.encoding)
    rows = reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if is_old else x
    return reshaped(apply(ops.Softmax(axis=axis), rows, to=to), x.shape)


@converts(_MICROSOFT + "QLinearAveragePool")
def average_pool(node: Node) -> Operand:
    return _channels_first(node, codes(node, 0), lambda x: windows.pooling(_of_one(node, x)))


@converts(_MICROSOFT + "QLinearGlobalAveragePool")
def global_average_pool(node: Node) -> Operand:
    return _channels_first(node, codes(node, 0), lambda x: reduction.global_pool(_of_one(node, x)))


@converts(_MICROSOFT + "QLinearConcat")
def concat(node: Node) -> Operand:
    parts = [codes(node, slot) for slot in range(2, max(len(node.file.inputs), 3), 3)]
    return moving.concat(node.quantized(parts, output_encoding(node, 0, parts[0].encoding)))


@converts(_MICROSOFT + "QLinearWhere")
def where(node: Node) -> Operand:
    x, y = codes(node, 1), codes(node, 4)
    return elementwise.where(node.quantized([node.input(0), x, y], output_encoding(node, 7, x.encoding)))
