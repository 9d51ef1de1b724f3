"""A device's run: what went in, what came out, and so what each of its layers was given."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from refops.arithmetics import Arithmetic, ArithmeticLike, Rescale
from refops.arrays.adapter import Array, Arrays
from refops.arrays.pieces import release
from refops.comparison.dump import Dump, State, carries, sample_arrays
from refops.errors import expect
from refops.network import Network
from refops.network.inputs import stored_samples
from refops.network.network import part as part_of
from refops.storage import Tensor
from refops.storage.tensor import stored_values

AT_A_TIME = 2**23  # elements of all tensors


def feeder(
    network: Network, names: Iterable[str], arithmetic: ArithmeticLike | None, *, carry: bool
) -> Callable[[Sequence[Array]], Arrays]:
    """A function from the next few samples to their stored values of some tensors."""
    runner = network.with_outputs(names).compile("numpy", arithmetic)
    if carry:
        return runner.stream().feed_on_host
    return lambda arrays: runner.on_stored(stored_samples(network.inputs, arrays), mapped=True)


@dataclass(frozen=True)
class Run:
    network: Network
    inputs: Mapping[str, Array]
    """Stored values by name, with an axis of samples."""
    dump: Dump
    samples: int
    has_samples: bool
    """Whether the user gave that axis."""
    carry: bool
    """Whether each sample starts from the state that the one before left."""
    rescales: list[Rescale] = field(default_factory=list)
    """Those that have explained a layer, the latest first. A device seldom has more than one."""
    _parts: dict[str, Network] = field(default_factory=dict)
    _states: dict[Arithmetic, list[dict[str, Array]]] = field(default_factory=dict)

    @classmethod
    def of(cls, network: Network, inputs: Sequence[Tensor], dump: Dump, state: State) -> Self:
        expect(isinstance(network, Network), "network", type(network), "a Network")
        arrays, has_samples = sample_arrays(network, inputs)
        kept = [np.array(data) if data.flags.writeable else data for data in arrays]  # causes are looked for later
        named = {x.name: data for x, data in zip(network.inputs, kept, strict=True)}
        samples = len(arrays[0]) if arrays else 1
        return cls(network, named, dump, samples, has_samples, carries(network, samples, state))

    @cached_property
    def with_other_state(self) -> "Run":
        return replace(self, carry=not self.carry)

    def has(self, name: str) -> bool:
        return name in self.dump.values or name in self.dump.starts

    def actual(self, name: str, sample: int) -> Array:
        """Flat, and no more than the dump has."""
        return np.ravel((self.dump.values if name in self.dump.values else self.dump.starts)[name][sample, ...])

    def references(self, names: Sequence[str], arithmetic: Arithmetic) -> Iterator[Sequence[Array]]:
        """For each sample, what some tensors should be, whatever the dump says."""
        if not self.inputs:
            traced = self.network.trace(names=names, arithmetic=arithmetic)
            yield [stored_values(traced[name]) for name in names]
            return
        feed = feeder(self.network, names, arithmetic, carry=self.carry)
        step = max(1, AT_A_TIME // max(1, sum(x.info.size for x in self.network.tensors.values())))
        for start in range(0, self.samples, step):
            results = feed([data[start : start + step] for data in self.inputs.values()])
            yield from ([y[i, ...] for y in results] for i in range(len(results[0])))
            for data in (*self.inputs.values(), *self.dump.values.values()):
                release(data)

    def part(self, name: str) -> Network:
        """The layers that lead to a tensor from the nearest whole ones in the dump. Any state is among its inputs."""
        if name not in self._parts:
            self._parts[name] = part_of(self._stateless, [name], self.dump.values)
        return self._parts[name]

    def has_state(self, part: Network) -> bool:
        return any(x.name in self._initial for x in part.inputs)

    def operands(self, part: Network, sample: int, arithmetic: Arithmetic) -> list[Array]:
        """What the device gave to some of the layers."""
        state = self._state(sample, arithmetic) if self.carry and self.has_state(part) else self._initial
        return self._operands(part, sample, state)

    def _operands(self, part: Network, sample: int, state: Mapping[str, Array]) -> list[Array]:
        def value(name: str) -> Array:
            if name in state:
                return state[name]
            return (self.dump.values if name in self.dump.values else self.inputs)[name][sample, ...]

        return [value(x.name) for x in part.inputs]

    def _state(self, sample: int, arithmetic: Arithmetic) -> dict[str, Array]:
        """The device's own, as far as its dump shows, so that a fault is not blamed on a layer that remembers it."""
        states = self._states.setdefault(arithmetic, [self._initial])
        while len(states) <= sample:
            states.append(self._next_state(len(states) - 1, states[-1], arithmetic))
        return states[sample]

    def _next_state(self, sample: int, state: Mapping[str, Array], arithmetic: Arithmetic) -> dict[str, Array]:
        computed = self._update.trace(
            *self._operands(self._update, sample, state),
            names=[y.name for y in self._update.outputs],
            arithmetic=arithmetic,
        )
        return {
            name: stored_values(computed[after]) if after in computed else self.dump.values[after][sample, ...]
            for name, after in self._successors.items()
        }

    @cached_property
    def _stateless(self) -> Network:
        return self.network.with_state_exposed() if self.network.states else self.network

    @cached_property
    def _initial(self) -> dict[str, Array]:
        constants = self.network.constants if self.network.states else {}
        return {x.name: stored_values(constants[x.name]) for x in self.network.states}

    @cached_property
    def _successors(self) -> dict[str, str]:
        following = self._stateless.outputs[len(self.network.outputs) :]
        return {x.name: y.name for x, y in zip(self.network.states, following, strict=True)}

    @cached_property
    def _update(self) -> Network:
        """The layers that lead to the next state, where the dump lacks that."""
        lacking = [name for name in self._successors.values() if name not in self.dump.values]
        return part_of(self._stateless, lacking, self.dump.values)
