"""What a reference network makes of a quantized network's tensors."""

import dataclasses
import difflib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from refops import ops
from refops.arithmetics import ArithmeticLike
from refops.arrays.adapter import Array
from refops.arrays.backends import HOST
from refops.errors import expect
from refops.network import Layer, NamedTensor, Network, NetworkBuilder
from refops.network.network import part as part_of
from refops.storage import FLOAT32, Encoding, QTensor, codec


class Pairing:
    """Values here are by the quantized network's names, and have an axis of samples.

    A layer that the reference lacks, such as a QUANTIZE that the converter put in, is held against itself in float.
    """

    def __init__(self, network: Network, reference: Network, arithmetic: ArithmeticLike) -> None:
        self.network, self.reference, self.arithmetic = network, reference, arithmetic
        self.theirs = _counterparts(network, reference)
        self._parts: dict[str, tuple[Network, list[str], ArithmeticLike]] = {}
        self._paired_with = set(self.theirs.values())

    def own(self, name: str, values: Mapping[str, Array]) -> Array:
        """The real values that a tensor should have, given the stored `values` that its layer got."""
        if name not in self._parts:
            self._parts[name] = self._part(name)
        part, sources, arithmetic = self._parts[name]
        return self._real_outputs(part, sources, values, arithmetic)[0]

    def totals(self, names: Sequence[str], values: Mapping[str, Array]) -> dict[str, Array]:
        """The real values that some tensors should have, given only the inputs among `values`."""
        inputs, found = [x.name for x in self.network.inputs], dict[str, Array]()
        paired = {name: self.theirs[name] for name in names if name in self.theirs}
        alone = {name: name for name in names if name not in self.theirs}
        for wanted, side, arithmetic in (paired, self.reference, self.arithmetic), (alone, self._in_float, "armnn"):
            if wanted:
                results = self._real_outputs(side.with_outputs(wanted.values()), inputs, values, arithmetic)
                found |= dict(zip(wanted, results, strict=True))
        return found

    @functools.cached_property
    def _in_float(self) -> Network:
        return in_float(self.network)

    def _part(self, name: str) -> tuple[Network, list[str], ArithmeticLike]:
        """The layers to hold a tensor's own against, our tensor for each of their inputs, and their arithmetic."""
        if name in self.theirs:
            sources = {self.theirs[x.name]: x.name for x in part_of(self.network, [name], self.theirs).inputs}
            part = part_of(self.reference, [self.theirs[name]], self._paired_with)
            if self.theirs[name] not in sources and {x.name for x in part.inputs} == sources.keys():
                return part, [sources[x.name] for x in part.inputs], self.arithmetic
        part = part_of(self._in_float, [name], self.network.tensors)
        return part, [x.name for x in part.inputs], "armnn"

    def _real_outputs(
        self, run: Network, sources: list[str], values: Mapping[str, Array], arithmetic: ArithmeticLike
    ) -> list[Array]:
        ours = [self.network.tensors[name] for name in sources]
        given = [
            codec.recode(HOST, values[x.name], x.encoding, y.encoding) for x, y in zip(ours, run.inputs, strict=True)
        ]
        results = run.compile("numpy", arithmetic).on_stored(given, mapped=True)
        return [codec.decode(HOST, data, y.encoding) for data, y in zip(results, run.outputs, strict=True)]


def in_float(network: Network) -> Network:
    """The same layers and names, with every quantized tensor in float32."""

    def plain(encoding: Encoding) -> Encoding:
        return FLOAT32 if encoding.is_quantized else encoding

    builder = NetworkBuilder()
    tensors = {
        x.name: builder.input(x.name, dataclasses.replace(x.info, encoding=plain(x.encoding))) for x in network.inputs
    }
    for name, value in network.constants.items():
        tensors[name] = builder.constant(name, value.decode() if isinstance(value, QTensor) else value)
    for layer in network.layers:
        op, operands = layer.op, dict(zip(layer.call.names, (tensors[x.name] for x in layer.inputs), strict=True))
        if isinstance(op, ops.Quantize):
            op = ops.Dequantize()
        elif isinstance(op, ops.QLstm):
            op = ops.Lstm(cell_clip=op.cell_clip, projection_clip=op.projection_clip)
        keywords: dict[str, Any] = {name: operands.pop(name) for name in op.keywords if name in operands}
        keywords |= {
            "name": layer.name,
            "activation": layer.activation,
            "output_names": [y.name for y in layer.outputs],
        }
        results = builder.add(op, *operands.values(), to=[plain(y.encoding) for y in layer.outputs], **keywords)
        tensors |= {y.name: y for y in (results if isinstance(results, tuple) else [results])}
    return builder.build([tensors[y.name] for y in network.outputs])


def _counterparts(network: Network, reference: Network) -> dict[str, str]:
    """The reference's tensor for each of ours that has one. Converters rename tensors, so go by the layers."""
    if reference is network:
        return {name: name for name in network.tensors}
    shapes = [[x.shape for x in side.inputs] for side in (reference, network)]
    expect(shapes[0] == shapes[1], "the reference's input shapes", *shapes)
    found = {x.name: y.name for x, y in zip(network.inputs, reference.inputs, strict=True)}
    ours, theirs = _results(network), _results(reference)
    if {(y.name, y.shape) for _, y in theirs} <= {(y.name, y.shape) for _, y in ours}:
        found |= {y.name: y.name for _, y in theirs}
    else:
        keys = [[(label, y.shape) for label, y in side] for side in (ours, theirs)]
        for i, j, length in difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks():
            found |= {ours[i + n][1].name: theirs[j + n][1].name for n in range(length)}
    shared = len(found) - len(network.inputs)
    expect(shared or not ours, "the number of layers that the reference shares", 0, "1 or more")
    for layer in filter(_converts, network.layers):  # the same real values, stored in another way
        if layer.inputs[0].name in found:
            found[layer.outputs[0].name] = found[layer.inputs[0].name]
    return found


def _results(network: Network) -> list[tuple[str, NamedTensor]]:
    return [(layer.op.label, y) for layer in network.layers if not _converts(layer) for y in layer.outputs]


def _converts(layer: Layer) -> bool:
    return isinstance(layer.op, ops.Quantize | ops.Dequantize)
