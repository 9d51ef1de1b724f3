"""From a file's operators to a network."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect
from refops.frontends.limits import MAX_TENSOR_ELEMENTS, Limits
from refops.frontends.tflite import tensors
from refops.frontends.tflite.builtins import BUILTINS
from refops.frontends.tflite.file import FileModel, FileOperator
from refops.frontends.tflite.node import Node
from refops.frontends.tflite.subgraph import AfterProblem, Subgraph
from refops.network import NamedTensor, Network
from refops.storage import TensorInfo
from refops.writing import PathLike

__all__ = ["MAX_TENSOR_ELEMENTS", "load_tflite"]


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

    expect(isinstance(input_shapes, Mapping | None), "input_shapes", repr(input_shapes), "a dict of shapes by name")
    place, content = _content(model)
    limits = Limits(max_tensor_elements, len(content))
    with blame(place), np.errstate(all="ignore"):
        subgraph = Subgraph(reader.read(content), limits, resized=bool(input_shapes), expose_state=expose_state)
        return _network(subgraph, input_shapes or {})


def _content(model: PathLike | bytes) -> tuple[str, bytes]:
    """What to call the model in a refusal, and its bytes."""
    if isinstance(model, bytes | bytearray | memoryview):
        return "the model", bytes(model)
    expect(isinstance(model, str | os.PathLike), "model", type(model), "a path or bytes")
    try:
        return text.printable(os.fspath(model)), Path(model).read_bytes()
    except OSError as error:
        raise RefopsError(f"cannot read {text.printable(model)}: {error.strerror}") from error


def _network(subgraph: Subgraph, input_shapes: Mapping[str, Sequence[int]]) -> Network:
    file, assembly = subgraph.file, subgraph.assembly
    problems = []

    names = [subgraph.names[i] for i in file.inputs]
    for name in input_shapes:
        expect(name in names, "a name in input_shapes", repr(name), f"one of {names}")
    required = _required_values(file)
    for i, name in zip(file.inputs, names, strict=True):
        try:
            subgraph.values[i] = _input(subgraph, i, input_shapes.get(name), required.get(i))
        except RefopsError as error:
            subgraph.values[i] = None
            problems.append(str(error))

    for number, operator in enumerate(file.operators):
        name = subgraph.names[operator.outputs[0]] if operator.outputs else ""
        for cause in _convert(subgraph, operator):
            problems.append(f"layer {number} {text.shortened(name)!r} ({operator.kind}): {cause}")
        for i in operator.outputs:
            if i not in subgraph.values:
                subgraph.values[i] = _stand_in(subgraph, i)

    if problems:
        raise RefopsError("; ".join(problems))
    return assembly.builder.build([assembly.tensor(subgraph.value(i)) for i in (*file.outputs, *subgraph.states)])


def _required_values(file: FileModel) -> dict[int, Array]:
    """A transposed convolution's shape may be an input, but cannot vary, as shapes are settled while loading."""
    required = {}
    for operator in file.operators:
        if operator.kind == "TRANSPOSE_CONV" and operator.inputs and operator.outputs:
            required[operator.inputs[0]] = np.array(file.tensors[operator.outputs[0]].shape, np.int32)
    return required


def _input(subgraph: Subgraph, i: int, shape: Sequence[int] | None, required: Array | None) -> NamedTensor:
    tensor, name = subgraph.file.tensors[i], subgraph.names[i]
    with blame(f"input {name!r}"):
        info = TensorInfo(tensor.shape if shape is None else shape, subgraph.encoding(i))
        rank = len(tensor.shape)
        expect(info.ndim == rank or not tensor.shape, "the shape", info.shape, f"rank {rank}")
        subgraph.assembly.limits.check_shape("the input", info.shape)
    signature = tensor.signature[: info.ndim] if shape is None else ()
    dynamic_axes = tuple(axis for axis, size in enumerate(signature) if size == -1)
    return subgraph.assembly.builder.input(name, info, must_equal=required, dynamic_axes=dynamic_axes)


def _convert(subgraph: Subgraph, operator: FileOperator) -> list[str]:
    """Add an operator's layers, or give the reasons not to."""
    causes = []
    if operator.kind not in BUILTINS:
        causes.append("the operator is not supported")
    for i in dict.fromkeys((*operator.inputs, *operator.outputs)):
        if i >= 0:
            causes += [
                f"tensor {subgraph.names[i]!r} is {what}" for what in tensors.unsupported(subgraph.file.tensors[i])
            ]
    if causes:
        return causes
    try:
        BUILTINS[operator.kind](Node(subgraph, operator))
    except AfterProblem:
        pass
    except RefopsError as error:
        return [str(error)]
    return []


def _stand_in(subgraph: Subgraph, i: int) -> NamedTensor | None:
    """A refused layer's output as the file declares it, so that the layers after it can be judged too."""
    shape = subgraph.file.tensors[i].shape
    if shape and not subgraph.resized:
        with contextlib.suppress(RefopsError):
            return subgraph.assembly.builder.input(subgraph.names[i], TensorInfo(shape, subgraph.encoding(i)))
    return None
