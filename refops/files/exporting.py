"""Test vectors: all that a test bench needs to check a kernel, layer by layer."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from refops import text
from refops.arithmetics import Accumulator, Arithmetic, ArithmeticLike
from refops.arithmetics.kernels.products import Product
from refops.arrays.adapter import Array
from refops.comparison.dump import State, carries, sample_arrays
from refops.errors import expect, refusal
from refops.files import manifest, naming, outputs, parameters
from refops.files.sources import LANGUAGES, Language, Stored, quoted
from refops.network import Layer, NamedTensor, Network
from refops.storage import Tensor
from refops.storage.encoding import is_integer
from refops.storage.tensor import stored_values
from refops.writing import PathLike


def export(
    network: Network,
    inputs: Sequence[Tensor],
    folder: PathLike,
    *,
    format: Literal["c", "memh"] = "c",
    arithmetic: ArithmeticLike | None = None,
    layers: Iterable[int | str] | None = None,
    state: State | None = None,
) -> None:
    """Write each layer's inputs, constants, parameters, accumulators and expected outputs, with a manifest.

    `inputs` has one tensor for each input, all with a leading axis of samples or none.
    `layers` chooses some, by their numbers, their names, or what a dump may call their outputs.
    Several samples of a network with state need `state`: "carry" or "reset".
    The folder must be new, empty or an earlier run's.
    """
    expect(isinstance(network, Network), "network", type(network), "a Network")
    expect(format in LANGUAGES, "format", repr(format), " or ".join(map(repr, LANGUAGES)))
    numbers = range(len(network.layers)) if layers is None else _chosen(network, layers)
    expect(numbers, "the number of layers", 0, "1 or more")
    expect(network.inputs, "the number of inputs", 0, "1 or more")
    arrays, _ = sample_arrays(network, inputs)
    count, states = len(arrays[0]), {x.name for x in network.states}
    constants = {name: stored_values(value) for name, value in network.constants.items() if name not in states}
    used = (x for number in numbers for x in parameters.roles(network.layers[number]).values())
    tensors = {x.name: x for x in (*network.inputs, *used) if x.name not in constants}
    runner = network.with_outputs(tensors).compile("numpy", arithmetic)
    compute = runner.stream().feed_on_host if carries(network, count, state) else runner.map_on_host
    with outputs.new_folder(Path(folder)) as scratch:
        values = dict(zip(tensors, compute(arrays), strict=True))
        bench = _Bench(LANGUAGES[format](scratch), network, runner.arithmetic, constants, values, count)
        described = [bench.tensor(x) for x in tensors.values() if x.info.size and x.name not in states]
        written = [bench.layer(number) for number in numbers]
        others = {file.name for file in scratch.iterdir()} - {entry["file"] for entry in described}
        head = manifest.head(manifest.EXPORT_FORMAT, network, runner.arithmetic, count, state)
        manifest.write(scratch, head | {"tensors": described, "layers": written, "other_files": sorted(others)})


def _chosen(network: Network, layers: Iterable[int | str]) -> list[int]:
    expect(not isinstance(layers, int | str), "layers", repr(layers), "a list of numbers or names")
    by_name = {layer.name: number for number, layer in enumerate(network.layers)}
    producers, names, numbers = naming.layer_numbers(network), naming.Names(network), set()
    for layer in layers:
        if is_integer(layer) and 0 <= int(layer) < len(network.layers):
            numbers.add(int(layer))
        elif layer in by_name:
            numbers.add(by_name[str(layer)])
        elif isinstance(layer, str) and (output := names.find(layer)) and output.name in producers:
            numbers.add(producers[output.name])
        else:
            raise refusal("a layer", repr(layer), f"a number below {len(network.layers)}, or a layer's name")
    return sorted(numbers)


class _Bench:
    """Writes the files, and gives what the manifest says of them."""

    def __init__(
        self,
        language: Language,
        network: Network,
        arithmetic: Arithmetic,
        constants: Mapping[str, Array],
        values: Mapping[str, Array],
        samples: int,
    ) -> None:
        self.language, self.network, self.arithmetic = language, network, arithmetic
        self.constants, self.values, self.samples = constants, values, samples
        self.stems, self.numbers = naming.file_stems(network), naming.layer_numbers(network)
        self.stored: dict[str, Stored] = {}

    def tensor(self, x: NamedTensor) -> dict[str, Any]:
        comment = f"{_about(x)}, for {text.counted(self.samples, 'sample')}"
        self.stored[x.name] = self.language.array(self.stems[x.name], self.values[x.name], comment)
        return {"file": self._file(self.stored[x.name]), "layer": self.numbers.get(x.name)} | manifest.describe(x)

    def layer(self, number: int) -> dict[str, Any]:
        layer, prefix = self.network.layers[number], f"layer{number:03}"
        kernel, roles = parameters.kernel_of(layer, self.arithmetic), parameters.roles(layer)
        arrays: dict[str, Stored] = {}
        scalars: dict[str, Any] = {"samples": self.samples}

        def add(role: str, data: Array, comment: str) -> None:
            if data.size:
                arrays[role] = self.language.array(f"{prefix}_{role}", data, f"Layer {number}: {comment}")

        for role, x in roles.items():
            if x.name in self.stored:
                arrays[role] = self.stored[x.name]
            else:  # a constant, or a state as each sample finds it
                add(role, (self.values if x.name in self.values else self.constants)[x.name], f"{role}, {_about(x)}")
        found = parameters.parameters_of(layer, kernel)
        for name, value in found.items():
            if isinstance(value, np.ndarray) and value.ndim:
                add(name, _narrowed(value), name)
            elif isinstance(value, tuple):
                scalars |= {f"{name}_{i}": item for i, item in enumerate(np.ravel(value).tolist())}
            else:
                scalars[name] = np.asarray(value).item()
        if isinstance(kernel, Product) and layer.outputs[0].info.size:
            sums = np.stack([kernel.exact_sums(self._operands(layer, sample)) for sample in range(self.samples)])
            add("accumulators", _held(sums, kernel.accumulator), "the sums with the bias, before rescaling")

        comment = f"Layer {number}, {quoted(layer.label)}: {quoted(layer.name)}, in {quoted(self.arithmetic.name)}"
        self.language.header(prefix, comment, scalars, arrays)
        return {
            "layer": number,
            "name": layer.name,
            "operator": layer.op.name,
            "header": prefix + self.language.header_suffix,
            "files": {role: self._file(array) for role, array in arrays.items()},
            "parameters": parameters.as_lists(found),
        }

    def _operands(self, layer: Layer, sample: int) -> dict[str, Array]:
        return {
            name: self.constants[x.name] if x.name in self.constants else self.values[x.name][sample, ...]
            for name, x in zip(layer.call.names, layer.inputs, strict=True)
        }

    def _file(self, array: Stored) -> str:
        return array.name + self.language.array_suffix


def _about(x: NamedTensor) -> str:
    return f"{'tensor' if x.index is None else f'tensor {x.index}'} {quoted(x.name)}, {x.info}"


def _held(sums: Array, accumulator: Accumulator) -> Array:
    spare, highest = 64 - accumulator.bits, 2 ** (accumulator.bits - 1) - 1
    held = (sums << spare) >> spare if accumulator.overflow == "wrap" else np.clip(sums, -highest - 1, highest)
    return held.astype(np.int32 if accumulator.bits <= 32 else np.int64)


def _narrowed(values: Array) -> Array:
    """Scales are float32, and multipliers and shifts int32 where they fit."""
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    fits = values.itemsize > 4 and np.array_equal(values.astype(np.int32), values)
    return values.astype(np.int32) if fits else values
