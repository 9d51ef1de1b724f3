"""What a device was given, and what it dumped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias, get_args

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.network import Network
from refops.network import inputs as checked
from refops.network.network import part as part_of
from refops.storage import Tensor
from refops.storage.tensor import stored_values

State: TypeAlias = Literal["carry", "reset"]


def sample_arrays(network: Network, inputs: Sequence[Tensor]) -> tuple[list[Array], bool]:
    """The inputs with an axis of samples, and whether they came with one."""
    expect(isinstance(inputs, list | tuple), "inputs", f"a {type(inputs).__name__}", "a list: one for each input")
    arrays = checked.each_input(network.inputs, lambda x, tensor: backends.to_host(stored_values(tensor)), inputs)
    if not any(data.ndim == len(x.shape) + 1 for x, data in zip(network.inputs, arrays, strict=True)):
        return [backends.to_host(x)[None] for x in checked.stored_inputs(network.inputs, inputs)], False
    arrays = [backends.to_host(x) for x in checked.sample_arrays(network.inputs, inputs)]
    expect(len(arrays[0]), "the number of samples", 0, "1 or more")
    return arrays, True


def carries(network: Network, samples: int, state: State | None) -> bool:
    """Whether the samples are frames of one recording. Only the user knows, and a guess would give wrong outputs."""
    expect(state in (None, *get_args(State)), "state", repr(state), "'carry' or 'reset'")
    if state is None and samples > 1 and network.states:
        raise RefopsError(
            f"the model has state, and there are {samples} samples: "
            "give state='carry' if they are the frames of one recording, or state='reset' if each starts afresh"
        )
    return state == "carry" and bool(network.states)


@dataclass
class Dump:
    values: dict[str, Array] = field(default_factory=dict)
    """Whole tensors by name, as stored, with an axis of samples."""
    starts: dict[str, Array] = field(default_factory=dict)
    """Tensors of which there are only the first values: a row of them for each sample."""
    unmatched: tuple[str, ...] = ()
    """The entries that name no tensor."""


@dataclass(frozen=True)
class Run:
    """What went into a device and what came out."""

    network: Network
    inputs: Mapping[str, Array]
    """Stored values by name, with an axis of samples."""
    dump: Dump
    samples: int
    has_samples: bool
    """Whether the user gave that axis."""
    _parts: dict[str, Network] = field(default_factory=dict)

    @classmethod
    def of(cls, network: Network, inputs: Sequence[Tensor], dump: Dump) -> Self:
        expect(isinstance(network, Network), "network", type(network), "a Network")
        arrays, has_samples = sample_arrays(network, inputs)
        kept = [np.array(data) if data.flags.writeable else data for data in arrays]  # causes are looked for later
        named = {x.name: data for x, data in zip(network.inputs, kept, strict=True)}
        return cls(network, named, dump, len(arrays[0]) if arrays else 1, has_samples)

    def has(self, name: str) -> bool:
        return name in self.dump.values or name in self.dump.starts

    def part(self, name: str) -> Network:
        """The layers that lead to a tensor from the nearest whole ones in the dump."""
        if name not in self._parts:
            self._parts[name] = part_of(self.network, [name], self.dump.values)
        return self._parts[name]

    def actual(self, name: str, sample: int) -> Array:
        """Flat, and no more than the dump has."""
        return np.ravel((self.dump.values if name in self.dump.values else self.dump.starts)[name][sample, ...])

    def operands(self, part: Network, sample: int) -> list[Array]:
        """What the device gave to some of the layers."""
        dumped = self.dump.values
        return [(dumped if x.name in dumped else self.inputs)[x.name][sample, ...] for x in part.inputs]
