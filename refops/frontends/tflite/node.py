"""One of a file's operators: its operands and options, and the layers that it becomes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from refops import ops
from refops.arrays.adapter import Array, Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.assembly import Constant, Value
from refops.frontends.tflite import tensors
from refops.frontends.tflite.file import FileOperator
from refops.frontends.tflite.subgraph import Subgraph
from refops.storage import INT32, INT64, Encoding, QTensor, TensorInfo
from refops.storage.tensor import wrap

Operand: TypeAlias = Value | np.ndarray[Any, Any] | None
"""An array is a constant that the file has no tensor for, and None is an optional operand that is left out."""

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
_WEIGHTED = ("CONV", "CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")  # how their names end
_MAY_GIVE_NOTHING = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE")


class Node:
    """One of the file's operators, as the function that converts it sees it. A slot is a place among its inputs."""

    def __init__(self, subgraph: Subgraph, operator: FileOperator) -> None:
        expect(operator.outputs or operator.kind in _MAY_GIVE_NOTHING, "the number of outputs", 0, "1 or more")
        self.subgraph = subgraph
        self.operator = operator
        self.options = operator.options
        self.limits = subgraph.assembly.limits
        self.irregular = self._has_stray_axis()
        """Whether XNNPACK leaves it alone for something that its layers do not show, such as computed sizes."""

    def _has_stray_axis(self) -> bool:
        """Whether a tensor with one scale names an axis for it. Only signed weights may."""
        slots = enumerate([*self.operator.inputs, *self.operator.outputs])
        own = {slot: self.subgraph.graph.tensors[i] for slot, i in slots if i >= 0}
        if self.operator.kind.endswith(_WEIGHTED) and 1 in own and own[1].type != "UINT8":
            del own[1]
        return any(x.scales.size == 1 and x.axis for x in own.values())

    # Operands

    def has(self, slot: int) -> bool:
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] >= 0

    def index(self, slot: int) -> int:
        expect(self.has(slot), f"input {slot}", "missing", "a tensor")
        return self.operator.inputs[slot]

    def input(self, slot: int, *, scaled: bool = False) -> Value:
        to = self.subgraph.graph.tensors[self.output()] if self.operator.outputs else None
        return self.subgraph.value(self.index(slot), scaled=scaled, to=to)

    def inputs(self) -> list[Value]:
        return [self.input(slot) for slot in range(len(self.operator.inputs))]

    def is_complex(self, slot: int) -> bool:
        return tensors.is_complex(self.subgraph.graph.tensors[self.index(slot)])

    def shape(self, slot: int, rank: int | None = None) -> Shape:
        shape = self.input(slot).shape
        shape = shape[:-1] if self.is_complex(slot) else shape
        expect(rank in (None, len(shape)), f"the shape of input {slot}", shape, f"rank {rank}")
        return shape

    def scalar(self, slot: int) -> Value:
        x = self.input(slot)
        expect(x.info.size == 1, f"the shape of input {slot}", x.shape, "one element")
        return self.reshaped(x, ()) if x.shape else x

    def indices(self, slot: int) -> Value:
        return self.as_indices(self.input(slot))

    def as_indices(self, x: Value) -> Value:
        """Integers of any type, and whatever their scale, as plain int32 or int64."""
        expect("int" in x.encoding.storage, "the type of indices", x.encoding, "an integer type")
        return x if x.encoding in (INT32, INT64) else self.step(ops.Cast(), self.codes(x), to=INT32)

    def codes(self, x: Value) -> Value:
        """The stored integers, without their scale."""
        return self.step(ops.Reinterpret(), x, to=Encoding(x.encoding.storage)) if x.encoding.is_quantized else x

    def bias(self, slot: int, x: Value, weights: Value) -> Value | None:
        """An integer bias with no scale of its own, or one of zero, has the input's times the weights'."""
        self.irregular |= not isinstance(weights, Constant)
        if not self.has(slot):
            sums = _INDEX_TYPES.get(self.options.get("QuantizedBiasType", 0)) if x.encoding.storage == "int16" else None
            if sums == "int32":
                return self.constant("bias", np.zeros(weights.shape[:1], sums))  # its type is that of the sums
            self.irregular |= sums == "int64"
            return None
        bias = self.input(slot, scaled=True)
        quantized = x.encoding.is_quantized and weights.encoding.is_quantized
        if quantized and isinstance(bias, Constant) and bias.encoding.storage in ("int32", "int64"):
            declared = self.subgraph.graph.tensors[self.index(slot)].scales
            if not (declared.size and declared.all()):
                self.irregular = True
                scale = tensors.usable(np.float32(x.encoding.scale).max() * np.float32(weights.encoding.scale))
                encoding = Encoding(bias.encoding.dtype, scale, axis=0 if scale.ndim else None)
                return Constant(bias.name, QTensor(bias.data.ravel(), encoding))
        if len(bias.shape) == 1:
            return bias
        flat = self.reshaped(bias, (-1,))  # the runtimes only count its elements
        return Constant(bias.name, flat.value) if isinstance(flat, Constant) else flat  # by that name it can be saved

    # Operands that must be known while loading

    def known(self, slot: int) -> Constant:
        self.irregular |= self.subgraph.graph.tensors[self.index(slot)].data is None
        return self.subgraph.assembly.settled(self.input(slot), f"input {slot}")

    def integers(self, slot: int, *shape: int) -> Any:
        return self.known(slot).integers(f"input {slot}", *shape)

    def number(self, slot: int) -> Any:
        """The real value of a constant of one element. An integer stays exact."""
        x = self.known(slot)
        expect(x.info.size == 1, f"the shape of input {slot}", x.shape, "one element")
        value = (x.value.decode() if x.encoding.is_quantized else x.data).item()
        return value if x.encoding.is_integer else float(value)

    def constant(self, role: str, value: Array) -> Constant:
        """An operand that the file has no tensor for."""
        return Constant(self._name_for(role), value)

    def zeros(self, shape: Shape, encoding: Encoding) -> Constant:
        """Stored zeros, which are not real ones where there is an offset."""
        self.limits.check_shape("the output", shape)
        return self.constant("zeros", wrap(np.zeros(shape, TensorInfo(shape, encoding).dtype), encoding))

    # Options

    def vector(self, name: str) -> tuple[Any, ...]:
        listed = self.options.get(name)
        return tuple(listed.tolist()) if isinstance(listed, np.ndarray) else ()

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

    # Layers whose outputs the file has no tensor for

    def step(
        self, op: ops.Operator, *operands: Operand, to: Encoding | None = None, activation: ops.Activation | None = None
    ) -> Value:
        given = self._given(operands)
        name, to = self._name_for(op.name.lower()), to or op.infer(*(x.info for x in given))[0].encoding
        return self.subgraph.assembly.add(
            op, given, {}, outputs={name: to}, name=name, activation=activation, irregular=self.irregular
        )[0]

    def reshaped(self, x: Value, shape: Shape) -> Value:
        return self.step(ops.Reshape(shape=shape), x)

    def transposed(self, x: Value, order: Shape) -> Value:
        return x if order == tuple(range(len(x.shape))) else self.step(ops.Transpose(permutation=order), x)

    def binary(self, operation: Any, x: Operand, y: Operand) -> Value:
        return self.step(ops.ElementwiseBinary(operation=operation), x, y)

    # Results

    def output(self, slot: int = 0) -> int:
        count = len(self.operator.outputs)
        expect(slot < count, "the number of outputs", count, f"{slot + 1} or more")
        return self.operator.outputs[slot]

    def output_encoding(self, slot: int = 0) -> Encoding:
        return self._encoding(self.output(slot))

    def declared_shape(self) -> Shape:
        return self.subgraph.graph.tensors[self.operator.outputs[0]].shape

    def emit(
        self,
        op: ops.Operator,
        *operands: Operand,
        outputs: Sequence[int | Encoding] | None = None,
        activation: ops.Activation | None = None,
        **keywords: Value,
    ) -> Sequence[Value]:
        """The layer that computes the operator's outputs, or else `outputs`.

        Each of those is a tensor's number, which may be a variable's, or the encoding of one that the file lacks.
        """
        subgraph, outputs = self.subgraph, outputs or self.operator.outputs
        self._check_unwritten([i for i in outputs if isinstance(i, int)])
        names = [subgraph.names[i] if isinstance(i, int) else self._name_for(op.name.lower()) for i in outputs]
        encodings = [self._encoding(i) if isinstance(i, int) else i for i in outputs]
        own = [name for name, i in zip(names, outputs, strict=True) if i in self.operator.outputs]
        results = subgraph.assembly.add(
            op,
            self._given(operands),
            keywords,
            outputs=dict(zip(names, encodings, strict=True)),
            name=own[0] if own else self._name_for(op.name.lower()),
            activation=activation,
            irregular=self.irregular,
        )
        for i, result in zip(outputs, results, strict=True):
            if isinstance(i, int):
                self._store(i, result)
        return results

    def finish(self, x: Value) -> None:
        """The operator's one output is x, under its own name."""
        self.emit(ops.Reshape(shape=x.shape), x)

    def give(self, constant: Constant, slot: int = 0) -> None:
        """One of the operator's outputs is known."""
        i, to = self.output(slot), self.output_encoding(slot)
        self._check_unwritten([i])
        expect(constant.encoding.storage == to.storage, "the type of the output", to, constant.encoding.storage)
        to.check_shape(constant.shape)
        self._store(i, Constant(self.subgraph.names[i], wrap(constant.data, to)))

    def _given(self, operands: Sequence[Operand]) -> list[Value]:
        return [self.constant("constant", x) if isinstance(x, np.ndarray) else x for x in operands if x is not None]

    def _encoding(self, i: int) -> Encoding:
        is_complex = tensors.is_complex(self.subgraph.graph.tensors[i])
        return Encoding("float32") if is_complex else self.subgraph.encoding(i)

    def _name_for(self, role: str) -> str:
        owner = self.subgraph.names[self.output()] if self.operator.outputs else self.operator.kind.lower()
        return self.subgraph.assembly.fresh(f"{owner}/{role}")

    def _check_unwritten(self, outputs: Sequence[int]) -> None:
        seen: set[int] = set()
        for i in outputs:
            is_fixed = i in self.operator.outputs and not self.subgraph.graph.tensors[i].is_variable
            written = i in seen or (is_fixed and i in self.subgraph.values)
            expect(not written, f"tensor {self.subgraph.names[i]!r}", "written twice", "one writer")
            seen.add(i)

    def _store(self, i: int, value: Value) -> None:
        tensor = self.subgraph.graph.tensors[i]
        shape = value.shape[:-1] if tensors.is_complex(tensor) else value.shape
        if i in self.operator.outputs and tensor.shape and not self.subgraph.resized:
            if -1 in tensor.signature:
                fits = all(size in (-1, n) for size, n in zip(tensor.signature[::-1], shape[::-1], strict=False))
            else:
                fits = _without_leading_ones(shape) == _without_leading_ones(tensor.shape)
            declared = f"{tensor.signature or tensor.shape}, as the file declares"
            expect(fits, f"the shape of {self.subgraph.names[i]!r}", shape, declared)
        self.subgraph.values[i] = value


def _without_leading_ones(shape: Shape) -> Shape:
    """Old converters declare more or fewer of them than the operator gives."""
    return tuple(itertools.dropwhile(lambda n: n == 1, shape))


Converter = Callable[[Node], None]
BUILTINS: dict[str, Converter] = {}


def builtin(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        BUILTINS.update(dict.fromkeys(kinds, converter))
        return converter

    return register
