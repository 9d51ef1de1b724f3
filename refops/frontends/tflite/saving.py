"""Writing a loaded network back to a .tflite file, with its present parameters."""

import collections
from collections.abc import Mapping

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect, refusal
from refops.frontends.tflite.file import FileGraph, FileModel
from refops.frontends.tflite.loader import load_tflite
from refops.frontends.tflite.origin import FileOrigin
from refops.network import NamedTensor, Network
from refops.storage.tensor import stored_values
from refops.writing import PathLike, replacing


def save_tflite(network: Network, path: PathLike) -> None:
    """Write the file that `network` was loaded from, with the parameters that it has now, whole or not at all.

    All else stays as it was: the metadata, the signatures, the other subgraphs and the declared shapes.
    """
    with blame("save_tflite"):
        expect(isinstance(network, Network), "network", type(network), "a Network")
        origin = network.origin
        if not isinstance(origin, FileOrigin):
            raise refusal("the network", repr(network), "one from load_tflite, changed by with_parameters alone")
        content = origin.content
        changed = _differing(network, load_tflite(content, **origin.options))
        if changed:
            content = _with_values(network, origin, changed)
            # The file may have one tensor where the network has two, as for a bias that is read with two scales.
            for x in _differing(network, load_tflite(content, **origin.options)):
                raise _no_place(x, "in the file its values are tied to another parameter's")
        with replacing(path) as scratch:
            scratch.write_bytes(content)


def _differing(network: Network, other: Network) -> list[NamedTensor]:
    """The constants of `network` that `other` lacks, or has other bytes for."""
    theirs = other.constants
    return [
        network.tensors[name]
        for name, value in network.constants.items()
        if name not in theirs or stored_values(value).tobytes() != stored_values(theirs[name]).tobytes()
    ]


def _with_values(network: Network, origin: FileOrigin, changed: list[NamedTensor]) -> bytes:
    from refops.frontends.tflite import patching, reader  # the schema is slow to import

    file, constants = reader.read(origin.content), network.constants
    graph = file.graphs[origin.graph]
    numbered = {x.index: x for x in network.tensors.values() if x.name in constants and x.index is not None}
    for x in changed:
        if x.index is None:
            raise _no_place(x, "the file has no tensor of its own for it")
    # A constant that was worked out from a changed one while loading must keep the values that the network has.
    affected = _downstream(graph, {x.index for x in changed})
    tensors = {i: x for i, x in numbered.items() if i in affected}

    content, places, added = bytearray(origin.content), _own_places(file, origin), {}
    for i, x in tensors.items():
        data = _packed(stored_values(constants[x.name]), x.encoding.format.bits)
        if i in places:
            content[places[i]] = data
        else:
            added[i] = patching.NewValue(x.shape if graph.tensors[i].data is None else graph.tensors[i].shape, data)
    if not added:
        return bytes(content)
    return patching.with_constants(bytes(content), origin.graph, added, _producers(graph, tensors))


def _downstream(graph: FileGraph, sources: set[int | None]) -> set[int | None]:
    reached = set(sources)
    for operator in graph.operators:
        if reached.intersection(operator.inputs):
            reached.update(operator.outputs)
    return reached


def _own_places(file: FileModel, origin: FileOrigin) -> dict[int, slice]:
    """Where each dense constant of the subgraph is in the file, unless another tensor has the same bytes."""

    def start(data: Array) -> int:
        return int(data.ctypes.data - np.frombuffer(origin.content, np.uint8).ctypes.data)

    users = collections.Counter(start(t.data) for graph in file.graphs for t in graph.tensors if t.data is not None)
    return {
        i: slice(start(tensor.data), start(tensor.data) + tensor.data.size)
        for i, tensor in enumerate(file.graphs[origin.graph].tensors)
        if tensor.data is not None and not tensor.sparsity and users[start(tensor.data)] == 1
    }


def _producers(graph: FileGraph, tensors: Mapping[int, NamedTensor]) -> set[int]:
    """The operators that computed what are now constants, such as the DEQUANTIZE of float16 weights."""
    numbers = set()
    for number, operator in enumerate(graph.operators):
        written = [tensors[i] for i in operator.outputs if i in tensors]
        if written and len(written) < len(operator.outputs):
            raise _no_place(written[0], f"it is one of several results of a {operator.kind}: change them all")
        if written:
            numbers.add(number)
    return numbers


def _packed(codes: Array, bits: int) -> bytes:
    """Codes of under 8 bits share bytes, the first in the lowest bits."""
    if bits >= 8 or codes.dtype == bool:
        return bytes(codes.tobytes())
    each = np.unpackbits(codes.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(each, bitorder="little").tobytes()


def _no_place(x: NamedTensor, why: str) -> RefopsError:
    return RefopsError(f"parameter {text.shortened(x.name)!r} cannot be saved: {why}")
