"""From a file's operators to a network."""

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from refops import text
from refops.arrays.adapter import Shape
from refops.errors import RefopsError, blame, expect
from refops.frontends.tflite import tensors
from refops.frontends.tflite.builtins import BUILTINS
from refops.frontends.tflite.node import AfterProblem, Node, info_of
from refops.network import NamedTensor, Network, NetworkBuilder
from refops.network.builder import unused
from refops.storage import Encoding, Tensor, TensorInfo
from refops.storage.encoding import is_integer
from refops.writing import PathLike

if TYPE_CHECKING:
    from refops.frontends.tflite.reader import FileModel

MAX_TENSOR_ELEMENTS = 2**26


def load_tflite(
    model: PathLike | bytes,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    expose_state: bool = False,
    max_tensor_elements: int = MAX_TENSOR_ELEMENTS,
) -> Network:
    """The network of a .tflite model, from its path or its bytes.

    `input_shapes` gives inputs, by name, other shapes than the file's, as for a dynamic batch or size.
    With `expose_state`, LSTM states are further inputs and outputs; otherwise they start at zero on each call.
    A model with a tensor of more than `max_tensor_elements` is refused.
    """
    from refops.frontends.tflite import reader  # the schema takes as long to import as the rest of refops

    expect(is_integer(max_tensor_elements), "max_tensor_elements", repr(max_tensor_elements), "an integer")
    expect(isinstance(input_shapes, Mapping | None), "input_shapes", repr(input_shapes), "a dict of shapes by name")
    if isinstance(model, bytes | bytearray | memoryview):
        place, content = "the model", bytes(model)
    else:
        expect(isinstance(model, str | os.PathLike), "model", type(model), "a path or bytes")
        try:
            place, content = text.printable(os.fspath(model)), Path(model).read_bytes()
        except OSError as error:
            raise RefopsError(f"cannot read {text.printable(model)}: {error.strerror}") from error
    with blame(place), np.errstate(all="ignore"):
        return Loader(reader.read(content), input_shapes or {}, expose_state, max_tensor_elements).network()


class Loader:
    def __init__(self, model: "FileModel", shapes: Mapping[str, Sequence[int]], expose_state: bool, limit: int) -> None:
        self.model, self.shapes, self.expose_state, self.limit = model, shapes, expose_state, limit
        first = {tensor.name: i for i, tensor in reversed(list(enumerate(model.tensors))) if tensor.name}
        self.taken = set(first)
        self.names = [
            tensor.name if first.get(tensor.name) == i else self.fresh(f"{tensor.name or 'tensor'}_{i}")
            for i, tensor in enumerate(model.tensors)
        ]
        self.builder = NetworkBuilder({name: i for i, name in enumerate(self.names)})
        self.values: dict[int, NamedTensor | Tensor] = {}
        """What each tensor is so far: part of the graph, or a value known while loading."""
        self.constants: dict[tuple[int, Encoding], NamedTensor] = {}
        self.states: list[int] = []
        # Folded constants, and buffers that many tensors share, are held beyond what the file holds.
        self.spare = 4 * limit + model.size

    def fresh(self, name: str) -> str:
        name = unused(name, self.taken)
        self.taken.add(name)
        return name

    def check_size(self, what: str, shape: Shape) -> None:
        expected = f"at most {self.limit} elements; raise max_tensor_elements to allow more"
        expect(math.prod(max(n, 1) for n in shape) <= self.limit, f"the shape of {what}", shape, expected)

    def hold(self, size: int) -> None:
        self.spare -= size
        expect(
            self.spare >= 0, "the constants' total size", "far beyond the file's", "less; or raise max_tensor_elements"
        )

    def network(self) -> Network:
        problems = self.add_inputs()
        for number, operator in enumerate(self.model.operators):
            used = dict.fromkeys(i for i in (*operator.inputs, *operator.outputs) if i >= 0)
            found = ["the operator is not supported"] * (operator.kind not in BUILTINS)
            found += [
                f"tensor {self.names[i]!r} is {what}"
                for i in used
                for what in tensors.unsupported(self.model.tensors[i])
            ]
            try:
                if not found:
                    BUILTINS[operator.kind](Node(self, operator))
            except AfterProblem:
                pass
            except RefopsError as error:
                found.append(str(error))
            name = self.names[operator.outputs[0]] if operator.outputs else ""
            problems += [f"layer {number} {text.shortened(name)!r} ({operator.kind}): {what}" for what in found]
            for i in operator.outputs:
                if i not in self.values:
                    self.stand_in(i)
        if problems:
            raise RefopsError("; ".join(problems))
        return self.builder.build([self.named(i, self.value(i)) for i in (*self.model.outputs, *self.states)])

    def add_inputs(self) -> list[str]:
        names = [self.names[i] for i in self.model.inputs]
        for name in self.shapes:
            expect(name in names, "a name in input_shapes", repr(name), f"one of {names}")
        # A transposed convolution's shape cannot vary, as shapes are settled while loading.
        transposed = [op for op in self.model.operators if op.kind == "TRANSPOSE_CONV" and op.inputs and op.outputs]
        required = {op.inputs[0]: np.array(self.model.tensors[op.outputs[0]].shape, np.int32) for op in transposed}
        problems = []
        for i, name in zip(self.model.inputs, names, strict=True):
            tensor = self.model.tensors[i]
            try:
                with blame(f"input {name!r}"):
                    info = TensorInfo(self.shapes.get(name, tensor.shape), tensors.encoding_of(tensor))
                    expect(
                        info.ndim == len(tensor.shape) or not tensor.shape,
                        "the shape",
                        info.shape,
                        f"rank {len(tensor.shape)}",
                    )
                    self.check_size("the input", info.shape)
                signature = () if name in self.shapes else tensor.signature[: info.ndim]
                dynamic = tuple(axis for axis, size in enumerate(signature) if size == -1)
                self.values[i] = self.builder.input(name, info, must_equal=required.get(i), dynamic_axes=dynamic)
            except RefopsError as error:
                problems.append(str(error))
                self.values[i] = None
        return problems

    def stand_in(self, i: int) -> None:
        """Go on past a refused layer with its declared output, so that one error can list every problem."""
        tensor, self.values[i] = self.model.tensors[i], None
        if tensor.shape and not self.shapes:
            with contextlib.suppress(RefopsError):
                self.values[i] = self.builder.input(
                    self.names[i], TensorInfo(tensor.shape, tensors.encoding_of(tensor))
                )

    def value(self, i: int, *, scaled: bool = False) -> NamedTensor | Tensor:
        if i in self.values:
            if self.values[i] is None:
                raise AfterProblem
            return self.values[i]
        tensor = self.model.tensors[i]
        if tensor.data is None and 0 not in tensor.shape:
            raise RefopsError(f"tensor {self.names[i]!r} is used before it is computed: the graph has a cycle or a gap")
        self.check_size(repr(self.names[i]), tensor.shape)
        return tensors.value_of(tensor, scaled=scaled)

    def named(self, i: int, value: NamedTensor | Tensor) -> NamedTensor:
        """A value as part of the graph. A constant is added once, however many layers use it."""
        if isinstance(value, NamedTensor):
            return value
        info = info_of(value)
        if (i, info.encoding) not in self.constants:
            self.hold(info.size)
            again = self.names[i] in self.builder
            self.constants[i, info.encoding] = self.builder.constant(
                self.fresh(self.names[i]) if again else self.names[i], value
            )
        return self.constants[i, info.encoding]
