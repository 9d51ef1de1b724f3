"""One of a file's operators: its operands and options, and the layers that it becomes."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.tflite import tensors
from refops.network import NamedTensor
from refops.storage import Encoding, QTensor, Tensor, TensorInfo
from refops.storage.tensor import unwrap

if TYPE_CHECKING:
    from refops.frontends.tflite.loader import Loader
    from refops.frontends.tflite.reader import FileOperator

_INT32 = 2  # in the schema's TensorType


class AfterProblem(Exception):
    """A layer cannot be judged, because an earlier one was refused."""


def info_of(value: NamedTensor | Tensor) -> TensorInfo:
    return value.info if isinstance(value, NamedTensor) else TensorInfo(value.shape, unwrap(value)[1])


class Node:
    """One of the file's operators, as the function that converts it sees it."""

    def __init__(self, loader: "Loader", operator: "FileOperator") -> None:
        self.loader, self.operator, self.options = loader, operator, operator.options
        self._origins: list[tuple[Tensor, int]] = []
        expect(operator.outputs, "the number of outputs", 0, "1 or more")

    def has(self, slot: int) -> bool:
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] >= 0

    def index(self, slot: int) -> int:
        expect(self.has(slot), f"input {slot}", "missing", "a tensor")
        return self.operator.inputs[slot]

    def input(self, slot: int, *, scaled: bool = False) -> Any:
        return self._from(slot, self.loader.value(self.index(slot), scaled=scaled))

    def inputs(self) -> list[Any]:
        return [self.input(slot) for slot in range(len(self.operator.inputs))]

    def shape(self, slot: int, rank: int | None = None) -> Shape:
        shape = info_of(self.input(slot)).shape
        expect(rank in (None, len(shape)), f"the shape of input {slot}", shape, f"rank {rank}")
        return shape

    def known(self, slot: int) -> Tensor:
        value = self.input(slot)
        expect(not isinstance(value, NamedTensor), f"input {slot}", "computed while running", "a constant")
        return value

    def integers(self, slot: int, *shape: int) -> Any:
        """A constant's integers, as lists of the given shape, where -1 is any length; () gives one integer."""
        info = info_of(self.known(slot))
        fixed = math.prod(n for n in shape if n >= 0)
        fits = info.size % fixed == 0 and info.size <= 2**16 if -1 in shape else info.size == fixed
        expect(info.encoding.is_integer and fits, f"input {slot}", info, f"integers of shape {shape}")
        return self.known(slot).reshape(shape).tolist()

    def bias(self, slot: int, x: Any, weights: Any) -> Any:
        """An integer bias with no scale of its own has the input's times the weights'."""
        bias = self.input(slot, scaled=True) if self.has(slot) else None
        if bias is None and self.options.get("QuantizedBiasType") == _INT32 and info_of(x).dtype == np.int16:
            return np.zeros(info_of(weights).shape[:1], np.int32)  # a bias's type is that of the sums
        scales = [info_of(operand).encoding.scale for operand in (x, weights)]
        if not isinstance(bias, np.ndarray) or bias.dtype.kind != "i" or None in scales:
            return bias
        scale = np.float32(scales[0]).max() * np.float32(scales[1])
        return self._from(slot, QTensor(bias, Encoding(bias.dtype.name, scale, axis=0 if scale.ndim else None)))

    def state(self, slot: int, shape: Shape) -> NamedTensor:
        """A variable's value before this layer: zero, or with `expose_state` a further input."""
        loader, i = self.loader, self.index(slot)
        if i in loader.values:
            return loader.named(i, loader.value(i))
        info, name = TensorInfo(shape, self.encoding(i)), loader.fresh(f"{loader.names[i]}/initial")
        loader.check_size(repr(name), shape)
        if not loader.expose_state:
            return loader.builder.add(ops.Fill(shape=shape), to=info.encoding, name=name)  # type: ignore[no-any-return]
        loader.states.append(i)
        return loader.builder.input(name, info)

    def encoding(self, i: int) -> Encoding:
        return tensors.encoding_of(self.loader.model.tensors[i])

    def declared_shape(self) -> Shape:
        return self.loader.model.tensors[self.operator.outputs[0]].shape

    def refuse_option(self, name: str, what: str) -> None:
        if self.options.get(name):
            raise RefopsError(f"the option {what} is not supported")

    def activation(self) -> ops.Activation | None:
        code = self.options.get("FusedActivationFunction", 0)
        if code not in range(len(_ACTIVATIONS)):
            raise refusal("the fused activation", "SIGN_BIT" if code == 5 else code, "a ReLU, TANH or none")
        return _ACTIVATIONS[code]

    def step(self, op: ops.Operator, *operands: Any, to: Encoding | None = None, **more: Any) -> Any:
        """A layer whose output the file has no tensor for."""
        name = self.loader.fresh(f"{self.loader.names[self.operator.outputs[0]]}/{op.name.lower()}")
        return self._add(op, operands, more, to and [to], [name])[0]

    def emit(self, op: ops.Operator, *operands: Any, outputs: Sequence[int] | None = None, **more: Any) -> None:
        """The layer that computes the operator's outputs, or else the tensors `outputs`."""
        loader, outputs = self.loader, self.operator.outputs if outputs is None else outputs
        names = []
        for i in outputs:
            is_state = i not in self.operator.outputs
            expect(is_state or i not in loader.values, f"tensor {loader.names[i]!r}", "written twice", "one writer")
            names.append(loader.fresh(loader.names[i]) if loader.names[i] in loader.builder else loader.names[i])
        results = self._add(op, operands, more, [self.encoding(i) for i in outputs], names)
        for i, result in zip(outputs, results, strict=True):
            if i in self.operator.outputs:
                self._check_declared(i, info_of(result).shape)
            loader.values[i] = result

    def _from(self, slot: int, value: Any) -> Any:
        self._origins.append((value, self.index(slot)))
        return value

    def _add(self, op: ops.Operator, operands: Sequence[Any], more: dict[str, Any], to: Any, names: list[str]) -> Any:
        loader, activation = self.loader, more.pop("activation", None)
        given = [x for x in (*operands, *more.values()) if x is not None]
        infos = op.bind([info_of(x) for x in given], list(more), to).outputs
        for name, info in zip(names, infos, strict=True):
            loader.check_size(repr(name), info.shape)
        # Shape arithmetic and float16 weights. What is quantized depends on the arithmetic, and stays a layer.
        if not any(isinstance(x, NamedTensor) for x in given) and not any(y.encoding.is_quantized for y in infos):
            loader.hold(sum(info.size for info in infos))
            results = op(*operands, to=to, **more)
            return [activation(results)] if activation else results if isinstance(results, tuple) else [results]
        origins = {id(value): i for value, i in self._origins}
        given = [loader.named(origins[id(x)], x) if id(x) in origins else x for x in given]
        count = len(given) - len(more)
        main = loader.names[self.operator.outputs[0]]
        results = loader.builder.add(
            op, *given[:count], to=to, name=main if main in names else names[0], activation=activation,
            output_names=names, **dict(zip(more, given[count:], strict=True)),
        )  # fmt: skip
        return results if isinstance(results, tuple) else [results]

    def _check_declared(self, i: int, shape: Shape) -> None:
        tensor = self.loader.model.tensors[i]
        if not tensor.shape or self.loader.shapes:
            return
        if -1 in tensor.signature:
            fits = all(size in (-1, n) for size, n in zip(tensor.signature[::-1], shape[::-1], strict=False))
        else:
            fits = math.prod(shape) == math.prod(tensor.shape)
        declared = f"{tensor.signature or tensor.shape}, as the file declares"
        expect(fits, f"the shape of {self.loader.names[i]!r}", shape, declared)


Converter = Callable[[Node], None]
BUILTINS: dict[str, Converter] = {}


def builtin(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        BUILTINS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


_ACTIVATIONS = (
    None,
    ops.Activation(function="relu"),
    ops.Activation(function="bounded_relu", a=1.0, b=-1.0),
    ops.Activation(function="bounded_relu", a=6.0),
    ops.Activation(function="tanh"),
)
