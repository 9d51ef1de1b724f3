"""What a reference network makes of a quantized network's tensors."""

import collections
import dataclasses
import difflib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from refops import ops
from refops.arithmetics import ArithmeticLike
from refops.arrays.adapter import Array
from refops.arrays.backends import HOST
from refops.comparison import operators
from refops.comparison.run import feeder
from refops.errors import expect
from refops.network import Layer, NamedTensor, Network, NetworkBuilder, Runner
from refops.network.control import ControlFlow
from refops.network.network import part as part_of
from refops.storage import FLOAT32, Encoding, QTensor, codec


class Pairing:
    """Values here are by the quantized network's names, and have an axis of samples.

    A layer that the reference lacks, such as a QUANTIZE that the converter put in, is held against itself in float.
    """

    def __init__(self, network: Network, reference: Network, arithmetic: ArithmeticLike) -> None:
        counts = [len(side.inputs) for side in (reference, network)]
        expect(counts[0] == counts[1], "the number of the reference's inputs", *counts)
        self._whole = network, reference
        self.network, self.arithmetic = network.with_state_exposed(), arithmetic
        self.reference = self.network if reference is network else reference.with_state_exposed()
        self.theirs = _counterparts(self.network, self.reference, len(network.inputs))
        self._parts: dict[str, tuple[Runner, Network, list[str]]] = {}
        self._paired_with = set(self.theirs.values())

    def own(self, name: str, values: Mapping[str, Array]) -> Array:
        """The real values that a tensor should have, given the stored `values` that its layer got."""
        if name not in self._parts:
            part, sources, arithmetic = self._part(name)
            self._parts[name] = part.compile("numpy", arithmetic), part, sources
        runner, part, sources = self._parts[name]
        (result,) = runner.on_stored(self._given(part, sources, values), mapped=True)
        return codec.decode(HOST, result, part.outputs[0].encoding)

    def totals(self, names: Sequence[str], *, carry: bool) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """A function from the next few samples' inputs to the real values that some tensors should have."""
        (network, reference), sides = self._whole, []
        inputs = [x.name for x in network.inputs]
        if paired := {name: self.theirs[name] for name in names if name in self.theirs}:
            sides.append((reference, paired, feeder(reference, paired.values(), self.arithmetic, carry=carry)))
        if alone := {name: name for name in names if name not in self.theirs}:
            sides.append((self._in_float, alone, feeder(self._in_float, alone, "armnn", carry=carry)))

        def real_values(values: Mapping[str, Array]) -> dict[str, Array]:
            return {
                name: codec.decode(HOST, result, side.tensors[theirs].encoding)
                for side, wanted, feed in sides
                for (name, theirs), result in zip(wanted.items(), feed(self._given(side, inputs, values)), strict=True)
            }

        return real_values

    @functools.cached_property
    def _in_float(self) -> Network:
        return in_float(self._whole[0])

    def _part(self, name: str) -> tuple[Network, list[str], ArithmeticLike]:
        """The layers to hold a tensor's own against, our tensor for each of their inputs, and their arithmetic."""
        if name in self.theirs:
            sources = {self.theirs[x.name]: x.name for x in part_of(self.network, [name], self.theirs).inputs}
            part = part_of(self.reference, [self.theirs[name]], self._paired_with)
            if self.theirs[name] not in sources and {x.name for x in part.inputs} == sources.keys():
                return part, [sources[x.name] for x in part.inputs], self.arithmetic
        part = part_of(self._in_float.with_state_exposed(), [name], self.network.tensors)
        return part, [x.name for x in part.inputs], "armnn"

    def _given(self, other: Network, sources: list[str], values: Mapping[str, Array]) -> list[Array]:
        """Some of our tensors, as another network's inputs."""
        pairs = zip((self.network.tensors[name] for name in sources), other.inputs, strict=True)
        return [codec.recode(HOST, values[x.name], x.encoding, y.encoding) for x, y in pairs]


def in_float(network: Network) -> Network:
    """The same layers and names, with every quantized tensor in float32."""

    def plain(encoding: Encoding) -> Encoding:
        return FLOAT32 if encoding.is_quantized else encoding

    builder, states = NetworkBuilder(), {x.name for x in network.states}
    tensors = {
        x.name: builder.input(x.name, dataclasses.replace(x.info, encoding=plain(x.encoding))) for x in network.inputs
    }
    for name, value in network.constants.items():
        add = builder.state if name in states else builder.constant
        tensors[name] = add(name, value.decode() if isinstance(value, QTensor) else value)
    for layer in network.layers:
        operands = dict(zip(layer.call.names, (tensors[x.name] for x in layer.inputs), strict=True))
        keywords: dict[str, Any] = {name: operands.pop(name) for name in layer.op.keywords if name in operands}
        keywords |= {
            "name": layer.name,
            "activation": layer.activation,
            "output_names": [y.name for y in layer.outputs],
            "to": [plain(y.encoding) for y in layer.outputs],
        }
        if isinstance(layer.op, ops.Cast | ops.Reinterpret) and layer.call.is_quantized:
            results = _through_codes(builder, layer, operands["x"])
        else:
            results = builder.add(_float_operator(layer.op), *operands.values(), **keywords)
        tensors |= {y.name: y for y in (results if isinstance(results, tuple) else [results])}
    for x, y in zip(network.states, network.with_state_exposed().outputs[len(network.outputs) :], strict=True):
        builder.update(tensors[x.name], tensors[y.name])
    return builder.build([tensors[y.name] for y in network.outputs])


def _starts_at_zero(encoding: Encoding) -> bool:
    return encoding.is_quantized and encoding.axis is None and encoding.offset == encoding.code_range[0]


def _through_codes(builder: NetworkBuilder, layer: Layer, x: NamedTensor) -> Any:
    """A cast goes by the codes themselves, which a float does not have."""
    (source,), (y,) = layer.inputs, layer.outputs
    if source.encoding.is_quantized:
        x = builder.add(ops.Quantize(), x, to=source.encoding, name=f"{layer.name}/codes")
    if not y.encoding.is_quantized:
        return builder.add(layer.op, x, to=y.encoding, name=layer.name, output_names=[y.name])
    codes = builder.add(layer.op, x, to=y.encoding, name=f"{layer.name}/cast")
    return builder.add(ops.Dequantize(), codes, name=layer.name, output_names=[y.name])


def _float_operator(op: ops.Operator) -> ops.Operator:
    if isinstance(op, ops.Quantize):
        return ops.Dequantize()
    if isinstance(op, ops.QLstm):
        return ops.Lstm(cell_clip=op.cell_clip, projection_clip=op.projection_clip)
    if isinstance(op, ControlFlow):
        return dataclasses.replace(op, **{name: in_float(inner) for name, inner in op.networks.items()})
    return op


def _counterparts(network: Network, reference: Network, inputs: int) -> dict[str, str]:
    """The reference's tensor for each of ours that has one. Converters rename tensors, so go by the layers."""
    if reference is network:
        return {name: name for name in network.tensors}
    shapes = [[x.shape for x in side.inputs] for side in (reference, network)]
    expect(
        shapes[0][:inputs] == shapes[1][:inputs], "the reference's input shapes", *(side[:inputs] for side in shapes)
    )
    paired = len(network.inputs) if shapes[0] == shapes[1] else inputs  # the states too, if they are alike
    found = {x.name: y.name for x, y in zip(network.inputs[:paired], reference.inputs, strict=False)}
    ours, theirs = _results(network), _results(reference)
    is_by_name = {(y.name, y.shape) for _, y in theirs} <= {(y.name, y.shape) for _, y in ours}
    guesses = {y.name: y.name for _, y in theirs} if is_by_name else _in_order(ours, theirs)
    expect(guesses or not ours, "the number of layers that the reference shares", 0, "1 or more")

    clamped, guessed = _clamped(reference), set(guesses.values())
    alike = collections.defaultdict(list)
    for layer in reference.layers:
        alike[_wiring(layer, reference, {})].append(layer)
    for layer in network.layers:
        y = layer.outputs[0]
        if _converts(layer):  # the same real values, stored in another way
            if layer.inputs[0].name in found:
                found[y.name] = found[layer.inputs[0].name]
            continue
        found |= {z.name: guesses[z.name] for z in layer.outputs if z.name in guesses}
        # Two files may list parallel branches in different orders, so the wiring overrules the order.
        if not is_by_name and (twins := alike.get(_wiring(layer, network, found))):
            twin = _nearest(layer, network, twins, reference, guesses.get(y.name))
            found |= {z.name: other.name for z, other in zip(layer.outputs, twin.outputs, strict=True)}
        after = clamped.get(found.get(y.name, ""))  # a clamp that is a layer of its own there may be part of ours
        if after and after not in guessed and (layer.activation or _starts_at_zero(y.encoding)):
            found[y.name] = after
    return found


def _in_order(ours: list[tuple[str, NamedTensor]], theirs: list[tuple[str, NamedTensor]]) -> dict[str, str]:
    keys = [[(label, y.shape) for label, y in side] for side in (ours, theirs)]
    runs = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
    return {ours[i + n][1].name: theirs[j + n][1].name for i, j, length in runs for n in range(length)}


def _wiring(layer: Layer, network: Network, renamed: Mapping[str, str]) -> Hashable:
    """What a layer does, to which computed tensors."""
    sources = tuple(renamed.get(x.name, x.name) for x in layer.inputs if x.name not in network.constants)
    return layer.op.label, sources, tuple(y.shape for y in layer.outputs)


def _nearest(layer: Layer, network: Network, twins: list[Layer], reference: Network, guess: str | None) -> Layer:
    """Of layers that are wired alike, as attention's three projections are, the one with our fields and weights."""

    def constants(layer: Layer, network: Network) -> list[Array]:
        given = (network.constants[x.name] for x in layer.inputs if x.name in network.constants)
        return [np.asarray(x.decode() if isinstance(x, QTensor) else x, np.float32) for x in given]

    def distance(twin: Layer) -> tuple[bool, float, bool]:
        pairs = zip(constants(layer, network), constants(twin, reference), strict=False)
        apart = sum(float(np.sum(abs(x - y))) if x.shape == y.shape else np.inf for x, y in pairs)
        return twin.op != layer.op, apart, twin.outputs[0].name != guess

    return twins[0] if len(twins) == 1 else min(twins, key=distance)


def _clamped(network: Network) -> dict[str, str]:
    """For each tensor that only a clamp reads, the clamp's output."""
    readers = collections.Counter(x.name for layer in network.layers for x in layer.inputs)
    clamps = (layer for layer in network.layers if operators.bounds(layer.op))
    return {layer.inputs[0].name: layer.outputs[0].name for layer in clamps if readers[layer.inputs[0].name] == 1}


def _results(network: Network) -> list[tuple[str, NamedTensor]]:
    return [(layer.op.label, y) for layer in network.layers if not _converts(layer) for y in layer.outputs]


def _converts(layer: Layer) -> bool:
    return isinstance(layer.op, ops.Quantize | ops.Dequantize)
