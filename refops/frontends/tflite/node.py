"""One of a file's operators: its operands and options, and the layers that it becomes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Array, Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.assembly import Constant, Value
from refops.frontends.tflite import tensors
from refops.frontends.tflite.file import FileOperator
from refops.frontends.tflite.subgraph import Subgraph
from refops.storage import Encoding, QTensor
from refops.storage.tensor import wrap

_INT32, _INT64 = 2, 4  # in the schema's TensorType
_INDEX_TYPES = {_INT32: "int32", _INT64: "int64"}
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
        to = self.subgraph.graph.tensors[self.operator.outputs[0]]
        return self.subgraph.value(self.index(slot), scaled=scaled, to=to)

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
        """An integer bias with no scale of its own, or one of zero, has the input's times the weights'."""
        if not self.has(slot):
            if self.options.get("QuantizedBiasType") == _INT32 and x.encoding.storage == "int16":
                return self.constant("bias", np.zeros(weights.shape[:1], np.int32))  # its type is that of the sums
            return None
        bias = self.input(slot, scaled=True)
        quantized = x.encoding.is_quantized and weights.encoding.is_quantized
        if quantized and isinstance(bias, Constant) and bias.encoding.storage in ("int32", "int64"):
            declared = self.subgraph.graph.tensors[self.index(slot)].scales
            if not (declared.size and declared.all()):
                scale = tensors.usable(np.float32(x.encoding.scale).max() * np.float32(weights.encoding.scale))
                encoding = Encoding(bias.encoding.dtype, scale, axis=0 if scale.ndim else None)
                return Constant(bias.name, QTensor(bias.data.ravel(), encoding))
        return bias if len(bias.shape) == 1 else self.reshaped(bias, (-1,))  # the runtimes only count its elements

    def constant(self, role: str, value: Array) -> Constant:
        """An operand that the file has no tensor for."""
        return Constant(self._name_for(role), value)

    # Options

    def refuse_option(self, name: str, what: str) -> None:
        if self.options.get(name):
            raise RefopsError(f"the option {what} is not supported")

    def check_output_type(self, option: str) -> None:
        """LiteRT gives the output the option's type, and TFLite Micro leaves it the tensor's."""
        chosen, storage = _INDEX_TYPES.get(self.options.get(option, 0)), self.output_encoding().storage
        expect(chosen in (None, storage), f"the option {option}", chosen, f"{storage}, the type of the output")

    def activation(self) -> ops.Activation | None:
        code: int = self.options.get("FusedActivationFunction", 0)
        if code not in range(len(_ACTIVATIONS)):
            raise refusal("the fused activation", "SIGN_BIT" if code == _SIGN_BIT else code, "a ReLU, TANH or none")
        return _ACTIVATIONS[code]

    # Results

    def output_encoding(self) -> Encoding:
        return self.subgraph.encoding(self.operator.outputs[0])

    def declared_shape(self) -> Shape:
        return self.subgraph.graph.tensors[self.operator.outputs[0]].shape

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
        self._check_unwritten(outputs)
        encodings = {subgraph.names[i]: subgraph.encoding(i) for i in outputs}
        name = next(subgraph.names[i] for i in outputs if i in self.operator.outputs)
        results = subgraph.assembly.add(
            op, _given(operands), keywords, outputs=encodings, name=name, activation=activation
        )
        for i, result in zip(outputs, results, strict=True):
            if i in self.operator.outputs:
                self._check_declared(i, result.shape)
            subgraph.values[i] = result

    def give(self, constant: Constant) -> None:
        """The operator's one output is known."""
        i = self.operator.outputs[0]
        self._check_unwritten([i])
        self._check_declared(i, constant.shape)
        to = self.output_encoding()
        expect(constant.encoding.storage == to.storage, "the type of the output", to, constant.encoding.storage)
        to.check_shape(constant.shape)
        self.subgraph.values[i] = Constant(self.subgraph.names[i], wrap(constant.data, to))

    def _check_unwritten(self, outputs: Sequence[int]) -> None:
        seen: set[int] = set()
        for i in outputs:
            written = i in seen or (i in self.subgraph.values and i in self.operator.outputs)
            expect(not written, f"tensor {self.subgraph.names[i]!r}", "written twice", "one writer")
            seen.add(i)

    def _name_for(self, role: str) -> str:
        return self.subgraph.assembly.fresh(f"{self.subgraph.names[self.operator.outputs[0]]}/{role}")

    def _check_declared(self, i: int, shape: Shape) -> None:
        tensor = self.subgraph.graph.tensors[i]
        if not tensor.shape or self.subgraph.loading.resized:
            return
        if -1 in tensor.signature:
            fits = all(size in (-1, n) for size, n in zip(tensor.signature[::-1], shape[::-1], strict=False))
        else:
            fits = _without_leading_ones(shape) == _without_leading_ones(tensor.shape)
        declared = f"{tensor.signature or tensor.shape}, as the file declares"
        expect(fits, f"the shape of {self.subgraph.names[i]!r}", shape, declared)


def _without_leading_ones(shape: Shape) -> Shape:
    """Old converters declare more or fewer of them than the operator gives."""
    return tuple(itertools.dropwhile(lambda n: n == 1, shape))


def _given(operands: Sequence[Value | None]) -> list[Value]:
    return [x for x in operands if x is not None]


Converter = Callable[[Node], None]
BUILTINS: dict[str, Converter] = {}


def builtin(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        BUILTINS.update(dict.fromkeys(kinds, converter))
        return converter

    return register
