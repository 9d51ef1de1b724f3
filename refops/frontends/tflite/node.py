"""One of a file's operators: its operands and options, and the layers that it becomes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Array, Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.assembly import Constant, Value
from refops.frontends.tflite.file import FileOperator
from refops.frontends.tflite.subgraph import Subgraph
from refops.storage import Encoding, QTensor

_INT32 = 2  # in the schema's TensorType
_ACTIVATIONS = (
    None,
    ops.Activation(function="relu"),
    ops.Activation(function="bounded_relu", a=1.0, b=-1.0),
    ops.Activation(function="bounded_relu", a=6.0),
    ops.Activation(function="tanh"),
)
_SIGN_BIT = 5


class Node:
    """One of the file's operators, as the function that converts it sees it. A slot is a place among its inputs."""

    def __init__(self, subgraph: Subgraph, operator: FileOperator) -> None:
        expect(operator.outputs, "the number of outputs", 0, "1 or more")
        self.subgraph = subgraph
        self.operator = operator
        self.options = operator.options
        self.limits = subgraph.assembly.limits

    # Operands

    def has(self, slot: int) -> bool:
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] >= 0

    def index(self, slot: int) -> int:
        expect(self.has(slot), f"input {slot}", "missing", "a tensor")
        return self.operator.inputs[slot]

    def input(self, slot: int, *, scaled: bool = False) -> Value:
        return self.subgraph.value(self.index(slot), scaled=scaled)

    def inputs(self) -> list[Value]:
        return [self.input(slot) for slot in range(len(self.operator.inputs))]

    def shape(self, slot: int, rank: int | None = None) -> Shape:
        shape = self.input(slot).shape
        expect(rank in (None, len(shape)), f"the shape of input {slot}", shape, f"rank {rank}")
        return shape

    def known(self, slot: int) -> Constant:
        return self.subgraph.assembly.settled(self.input(slot), f"input {slot}")

    def integers(self, slot: int, *shape: int) -> Any:
        return self.known(slot).integers(f"input {slot}", *shape)

    def bias(self, slot: int, x: Value, weights: Value) -> Value | None:
        """An integer bias with no scale of its own has the input's times the weights'."""
        if not self.has(slot):
            if self.options.get("QuantizedBiasType") == _INT32 and x.encoding.storage == "int16":
                return self.constant("bias", np.zeros(weights.shape[:1], np.int32))  # its type is that of the sums
            return None
        bias = self.input(slot, scaled=True)
        quantized = x.encoding.is_quantized and weights.encoding.is_quantized
        if not (quantized and isinstance(bias, Constant) and bias.encoding.is_integer):
            return bias
        scale = np.float32(x.encoding.scale).max() * np.float32(weights.encoding.scale)
        encoding = Encoding(bias.encoding.dtype, scale, axis=0 if scale.ndim else None)
        return Constant(bias.name, QTensor(bias.data, encoding))

    def constant(self, role: str, value: Array) -> Constant:
        """An operand that the file has no tensor for."""
        return Constant(self._name_for(role), value)

    # Options

    def refuse_option(self, name: str, what: str) -> None:
        if self.options.get(name):
            raise RefopsError(f"the option {what} is not supported")

    def activation(self) -> ops.Activation | None:
        code: int = self.options.get("FusedActivationFunction", 0)
        if code not in range(len(_ACTIVATIONS)):
            raise refusal("the fused activation", "SIGN_BIT" if code == _SIGN_BIT else code, "a ReLU, TANH or none")
        return _ACTIVATIONS[code]

    # Results

    def output_encoding(self) -> Encoding:
        return self.subgraph.encoding(self.operator.outputs[0])

    def declared_shape(self) -> Shape:
        return self.subgraph.file.tensors[self.operator.outputs[0]].shape

    def step(
        self, op: ops.Operator, *operands: Value | None, to: Encoding, activation: ops.Activation | None = None
    ) -> Value:
        """A layer whose output the file has no tensor for."""
        name = self._name_for(op.name.lower())
        return self.subgraph.assembly.add(
            op, _given(operands), {}, outputs={name: to}, name=name, activation=activation
        )[0]

    def reshaped(self, x: Value, shape: Shape) -> Value:
        op = ops.Reshape(shape=shape)
        return self.step(op, x, to=op.infer(x.info)[0].encoding)

    def emit(
        self,
        op: ops.Operator,
        *operands: Value | None,
        outputs: Sequence[int] | None = None,
        activation: ops.Activation | None = None,
        **keywords: Value,
    ) -> None:
        """The layer that computes the operator's outputs, or else the tensors `outputs`, which may be variables."""
        subgraph = self.subgraph
        outputs = outputs or self.operator.outputs
        encodings: dict[str, Encoding] = {}
        for i in outputs:
            name = subgraph.names[i]
            written = name in encodings or (i in subgraph.values and i in self.operator.outputs)
            expect(not written, f"tensor {name!r}", "written twice", "one writer")
            encodings[name] = subgraph.encoding(i)
        name = next(subgraph.names[i] for i in outputs if i in self.operator.outputs)
        results = subgraph.assembly.add(
            op, _given(operands), keywords, outputs=encodings, name=name, activation=activation
        )
        for i, result in zip(outputs, results, strict=True):
            if i in self.operator.outputs:
                self._check_declared(i, result.shape)
            subgraph.values[i] = result

    def _name_for(self, role: str) -> str:
        return self.subgraph.assembly.fresh(f"{self.subgraph.names[self.operator.outputs[0]]}/{role}")

    def _check_declared(self, i: int, shape: Shape) -> None:
        tensor = self.subgraph.file.tensors[i]
        if not tensor.shape or self.subgraph.resized:
            return
        if -1 in tensor.signature:
            fits = all(size in (-1, n) for size, n in zip(tensor.signature[::-1], shape[::-1], strict=False))
        else:
            fits = math.prod(shape) == math.prod(tensor.shape)
        declared = f"{tensor.signature or tensor.shape}, as the file declares"
        expect(fits, f"the shape of {self.subgraph.names[i]!r}", shape, declared)


def _given(operands: Sequence[Value | None]) -> list[Value]:
    return [x for x in operands if x is not None]


Converter = Callable[[Node], None]
BUILTINS: dict[str, Converter] = {}


def builtin(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        BUILTINS.update(dict.fromkeys(kinds, converter))
        return converter

    return register
