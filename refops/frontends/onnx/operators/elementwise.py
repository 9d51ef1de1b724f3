"""Functions of each element."""

import functools
import math
from typing import Any

from refops import ops
from refops.errors import expect
from refops.frontends.onnx import terms, types
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.scope import Dequantized
from refops.frontends.onnx.terms import Operand, apply, binary
from refops.storage import Encoding

_UNARY = {"Not": "logical_not"} | {
    kind: kind.lower() for kind in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Round", "Sin", "Sqrt")
}
_BINARY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Pow": "power"}
_COMPARISONS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_or_equal",
    "Less": "less",
    "LessOrEqual": "less_or_equal",
    "Xor": "not_equal",
}
_ACTIVATIONS: dict[str, Any] = {
    "HardSwish": "hard_swish",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Softplus": "soft_relu",
    "Tanh": "tanh",
}


@converts(*_UNARY)
def function_of_one(node: Node) -> Operand:
    return terms.unary(_UNARY[node.file.kind], node.input(0))


@converts("Sign")
def sign(node: Node) -> Operand:
    x = node.input(0)
    y = terms.unary("sign", x)
    return terms.select(terms.compared("equal", x, x), y, x) if x.encoding.is_float else y  # NaN stays


@converts("Reciprocal")
def reciprocal(node: Node) -> Operand:
    x = node.input(0)
    return binary("div", terms.constant(1, x.encoding), x)


@converts(*_BINARY)
def function_of_two(node: Node) -> Operand:
    return binary(_BINARY[node.file.kind], node.input(0), node.input(1), node.to)


@converts("Mod")
def remainder(node: Node) -> Operand:
    return binary("mod" if node.flag("fmod") else "floor_mod", node.input(0), node.input(1))


@converts("Max", "Min")
def extreme(node: Node) -> Operand:
    operation = "maximum" if node.file.kind == "Max" else "minimum"
    return functools.reduce(functools.partial(binary, operation), map(node.input, node.slots()))


@converts("Sum", "Mean")
def total(node: Node) -> Operand:
    operands = [node.input(slot) for slot in node.slots()]
    y = apply(ops.AddN(), *operands, to=operands[0].encoding)
    return y if node.file.kind == "Sum" else binary("div", y, len(operands))


@converts(*_COMPARISONS)
def comparison(node: Node) -> Operand:
    return terms.compared(_COMPARISONS[node.file.kind], node.input(0), node.input(1))


@converts("And", "Or")
def logic(node: Node) -> Operand:
    return apply(ops.LogicalBinary(operation="and" if node.file.kind == "And" else "or"), node.input(0), node.input(1))


@converts("Where")
def where(node: Node) -> Operand:
    return apply(ops.Select(), node.input(0), node.input(1), node.input(2), to=node.to)


def _activated(node: Node, function: Any, **parameters: float) -> Operand:
    x = node.input(0)
    return apply(ops.Activation(function=function, **parameters), x, to=node.to or x.encoding)


@converts(*_ACTIVATIONS)
def activation(node: Node) -> Operand:
    return _activated(node, _ACTIVATIONS[node.file.kind])


@converts("LeakyRelu")
def leaky_relu(node: Node) -> Operand:
    return _activated(node, "leaky_relu", a=node.get("alpha", 0.01))


@converts("Elu")
def elu(node: Node) -> Operand:
    return _activated(node, "elu", a=node.get("alpha", 1.0))


@converts("Gelu")
def gelu(node: Node) -> Operand:
    return _activated(node, "gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh")


@converts("HardSigmoid")
def hard_sigmoid(node: Node) -> Operand:
    return terms.clamped(_activated(node, "linear", a=node.get("alpha", 0.2), b=node.get("beta", 0.5)), 0.0, 1.0)


@converts("PRelu")
def prelu(node: Node) -> Operand:
    return apply(ops.Prelu(), node.input(0), node.input(1))


@converts("Clip")
def clip(node: Node) -> Operand:
    x = node.input(0)
    if x.encoding.is_float and all(node.known(slot) for slot in (1, 2) if node.has(slot)):
        low, high = (node.number(slot) if node.has(slot) else end for slot, end in ((1, -math.inf), (2, math.inf)))
        return terms.clamped(x, low, high)
    for slot, operation in (1, "maximum"), (2, "minimum"):
        if node.has(slot):
            x = binary(operation, x, terms.reshaped(node.input(slot), ()))
    return x


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> Operand:
    x, kind = node.input(0), ops.Softmax if node.file.kind != "LogSoftmax" else ops.LogSoftmax
    return apply(kind(axis=node.axis(x.shape, -1)), x, to=node.to)


@converts("Cast")
def cast(node: Node) -> Operand:
    return _cast(node, types.encoding_of(node.required("to", int), "the attribute to"))


@converts("CastLike")
def cast_like(node: Node) -> Operand:
    expect(node.has(1), "input 1", "missing", "a tensor")
    like = node.scope.find(node.file.inputs[1])
    return _cast(node, like.to if isinstance(like, Dequantized) else types.unscaled(like.encoding))


def _cast(node: Node, to: Encoding) -> Operand:
    x = node.stored(0)
    node.has_no_effect("round_mode")  # it is for float8_e8m0 alone
    if to.dtype.startswith("float8"):
        node.choice("saturate", 1)
    node.has_no_effect("saturate")
    is_narrow = to.format.kind == "quantized" and types.unscaled(x.encoding) != to
    expect(not is_narrow, "the type to cast to", f"an integer of {to.format.bits} bits", "one of 8 bits or more")
    return terms.as_numbers(x, to)
