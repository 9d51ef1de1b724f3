"""From a file's operators to a network."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect
from refops.frontends.limits import MAX_TENSOR_ELEMENTS, Limits
from refops.frontends.listing import Entry, Listing
from refops.frontends.source import content_of
from refops.frontends.tflite import tensors
from refops.frontends.tflite.builtins import BUILTINS
from refops.frontends.tflite.file import FileModel, FileOperator
from refops.frontends.tflite.node import Node
from refops.frontends.tflite.subgraph import Subgraph
from refops.network import NamedTensor, Network
from refops.storage import TensorInfo
from refops.writing import PathLike

__all__ = ["MAX_TENSOR_ELEMENTS", "list_tflite", "load_tflite"]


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
    return list_tflite(
        model, input_shapes=input_shapes, expose_state=expose_state, max_tensor_elements=max_tensor_elements
    ).whole()


def list_tflite(
    model: PathLike | bytes,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    expose_state: bool = False,
    max_tensor_elements: int = MAX_TENSOR_ELEMENTS,
) -> Listing:
    """As `load_tflite`, but what cannot be loaded is listed, and raises nothing."""
    from refops.frontends.tflite import reader  # the schema takes as long to import as the rest of refops

    expect(isinstance(input_shapes, Mapping | None), "input_shapes", repr(input_shapes), "a dict of shapes by name")
    place, content = content_of(model)
    limits, listing = Limits(max_tensor_elements, len(content)), Listing(place)
    with blame(place), np.errstate(all="ignore"):
        file = reader.read(content)
        subgraph = Subgraph(file, limits, listing, resized=bool(input_shapes), expose_state=expose_state)
        listing.network = _network(subgraph, input_shapes or {})
    return listing


def _network(subgraph: Subgraph, input_shapes: Mapping[str, Sequence[int]]) -> Network | None:
    file, assembly = subgraph.file, subgraph.assembly

    names = [subgraph.names[i] for i in file.inputs]
    for name in input_shapes:
        expect(name in names, "a name in input_shapes", repr(name), f"one of {names}")
    required = _required_values(file)
    for i, name in zip(file.inputs, names, strict=True):
        subgraph.values[i] = None
        with assembly.converting(Entry("input", name)):
            subgraph.values[i] = _input(subgraph, i, input_shapes.get(name), required.get(i))

    for number, operator in enumerate(file.operators):
        name = subgraph.names[operator.outputs[0]] if operator.outputs else ""
        with assembly.converting(Entry(f"layer {number}", name, operator.kind)) as entry:
            entry.causes += _obstacles(subgraph, operator)
            if not entry.causes:
                BUILTINS[operator.kind](Node(subgraph, operator))
        for i in operator.outputs:
            if i not in subgraph.values:
                subgraph.values[i] = _stand_in(subgraph, i)

    expect(file.outputs, "the number of outputs", 0, "1 or more")
    outputs = []
    for i in (*file.outputs, *subgraph.states):
        with assembly.converting(Entry("output", subgraph.names[i])):
            outputs.append(assembly.tensor(subgraph.value(i)))
    return assembly.build(outputs) if outputs else None


def _required_values(file: FileModel) -> dict[int, Array]:
    """A transposed convolution's shape may be an input, but cannot vary, as shapes are settled while loading."""
    required = {}
    for operator in file.operators:
        if operator.kind == "TRANSPOSE_CONV" and operator.inputs and operator.outputs:
            required[operator.inputs[0]] = np.array(file.tensors[operator.outputs[0]].shape, np.int32)
    return required


def _input(subgraph: Subgraph, i: int, shape: Sequence[int] | None, required: Array | None) -> NamedTensor:
    tensor, name = subgraph.file.tensors[i], subgraph.names[i]
    info = TensorInfo(tensor.shape if shape is None else shape, subgraph.encoding(i))
    rank = len(tensor.shape)
    expect(info.ndim == rank or not tensor.shape, "the shape", info.shape, f"rank {rank}")
    subgraph.assembly.limits.check_shape("the input", info.shape)
    signature = tensor.signature[: info.ndim] if shape is None else ()
    dynamic_axes = tuple(axis for axis, size in enumerate(signature) if size == -1)
    return subgraph.assembly.builder.input(name, info, must_equal=required, dynamic_axes=dynamic_axes)


def _obstacles(subgraph: Subgraph, operator: FileOperator) -> list[str]:
    """What is known to be unsupported before an operator is converted."""
    causes = []
    if operator.kind not in BUILTINS:
        causes.append("the operator is not supported")
    for i in dict.fromkeys((*operator.inputs, *operator.outputs)):
        if i >= 0:
            causes += [
                f"tensor {subgraph.names[i]!r} is {what}" for what in tensors.unsupported(subgraph.file.tensors[i])
            ]
    return causes


def _stand_in(subgraph: Subgraph, i: int) -> NamedTensor | None:
    """A refused layer's output as the file declares it, so that the layers after it can be judged too."""
    shape = subgraph.file.tensors[i].shape
    if shape and not subgraph.resized:
        with contextlib.suppress(RefopsError):
            return subgraph.assembly.stand_in(subgraph.names[i], TensorInfo(shape, subgraph.encoding(i)))
    return None
