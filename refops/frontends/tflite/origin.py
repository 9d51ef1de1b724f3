"""What a network remembers of the .tflite file that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from refops.frontends.tflite.file import FileGraph
from refops.network import Network
from refops.network.network import opened
from refops.storage.tensor import unwrap

# The operators whose constant operands, after the first, are weights.
_WEIGHTED = ("CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "LSTM", "RNN", "SVDF")


@dataclass(frozen=True)
class FileOrigin:
    content: bytes
    graph: int
    options: Mapping[str, Any]
    """Those that it was loaded with."""

    def __reduce__(self) -> tuple[Any, ...]:
        # They may be lambdas, which would keep the network from being pickled.
        return FileOrigin, (self.content, self.graph, {**self.options, "custom_operators": None})


def with_origin(network: Network, origin: FileOrigin, file_graph: FileGraph) -> Network:
    graph, constants = opened(network)
    return Network(replace(graph, narrow=_narrow_weights(file_graph, network)), constants, origin)


def _narrow_weights(graph: FileGraph, network: Network) -> frozenset[str]:
    """The weights that must keep clear of their lowest code.

    Kernels for symmetric int8 weights add two products in 16 bits, so the format allows them only ±127.
    Converters differ on int4, so there the tensor's own codes tell. int2 has none to spare.
    """
    weighted = [op for op in graph.operators if any(part in op.kind for part in _WEIGHTED)]
    weights = {i for op in weighted for i in op.inputs[1:]}
    narrow = set()
    for name, value in network.constants.items():
        codes, encoding = unwrap(value)
        format = encoding.format
        if network.tensors[name].index in weights and format.kind == "quantized" and format.low < 0:
            allows_lowest = format.bits not in (4, 8) or (format.bits == 4 and format.low in codes)
            if not (allows_lowest or encoding.has_offset):
                narrow.add(name)
    return frozenset(narrow)
