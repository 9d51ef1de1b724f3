"""The network: a graph with its constants' values."""

import dataclasses
import difflib
import types
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from refops.arithmetics import Arithmetic, ArithmeticLike
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import expect, refusal
from refops.network import gradients
from refops.network.constants import Constants
from refops.network.graph import Graph, Layer, NamedTensor
from refops.network.inputs import each_input, stored_inputs
from refops.network.outputs import packed
from refops.network.runner import Runner
from refops.network.signature import Signature
from refops.network.table import table
from refops.storage import Tensor
from refops.storage.tensor import wrap

_MOST_RUNNERS = 64


class Network:
    """An immutable graph of operators. Make one with `NetworkBuilder` or a loader."""

    def __init__(self, graph: Graph, constants: Constants, origin: object = None) -> None:
        self._graph, self._constants = graph, constants
        self.origin = origin
        """What a loader needs to save it again. Only `with_parameters` passes that on."""
        self._runners: dict[Any, Runner] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._graph, self._constants, self.origin)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(str(x.info) for x in side) for side in (self.inputs, self.outputs))
        return f"<Network of {len(self.layers)} layers: {inputs} -> {outputs}>"

    def __str__(self) -> str:
        return table(self._graph)

    @property
    def inputs(self) -> tuple[NamedTensor, ...]:
        return self._graph.inputs

    @property
    def outputs(self) -> tuple[NamedTensor, ...]:
        return self._graph.outputs

    @property
    def signature(self) -> Signature | None:
        """The entry point of its model that it is. Its inputs and outputs also go by the names that this gives."""
        return self._graph.signature

    @property
    def signatures(self) -> tuple[Signature, ...]:
        """All those of its model."""
        return self._graph.signatures

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._graph.layers

    @property
    def tensors(self) -> Mapping[str, NamedTensor]:
        """The inputs, the constants and the computed tensors, by name."""
        return types.MappingProxyType(self._graph.tensors)

    @property
    def constants(self) -> dict[str, Tensor]:
        """The constants' values, by name. They are read-only."""
        return {x.name: wrap(self._constants.values[x.name], x.encoding) for x in self._graph.constants}

    @property
    def states(self) -> tuple[NamedTensor, ...]:
        """What a stream carries from frame to frame. Any other call starts from their values in `constants`."""
        return tuple(state.before for state in self._graph.states)

    @property
    def arithmetic(self) -> Arithmetic:
        """The one that it runs in unless another is chosen."""
        return self._graph.arithmetic

    # Running

    def __call__(self, *inputs: Tensor, arithmetic: ArithmeticLike | None = None) -> Any:
        """The output, or a tuple of them, on the inputs' array library. Pure, so fine under jit and vmap."""
        return packed(self.outputs, self._evaluate(inputs, arithmetic, None))

    def trace(
        self, *inputs: Tensor, names: Iterable[str] | None = None, arithmetic: ArithmeticLike | None = None
    ) -> dict[str, Tensor]:
        """Every computed tensor by name; or those in `names`, computing no more than they need."""
        wanted = self._graph.computed if names is None else self._graph.find(names)
        results = self._evaluate(inputs, arithmetic, wanted)
        return {y.name: wrap(data, y.encoding) for y, data in zip(wanted, results, strict=True)}

    def compile(self, backend: str = "numpy", arithmetic: ArithmeticLike | None = None) -> Runner:
        """This network on one backend, for repeated calls and for many samples."""
        backends.named(backend)
        return Runner(self._graph, self._constants, backend, self._chosen(arithmetic))

    def with_outputs(self, names: Iterable[str]) -> "Network":
        """The same network with other tensors as its outputs."""
        outputs = self._graph.find(names)
        expect(outputs, "names", "empty", "one tensor or more")
        return Network(dataclasses.replace(self._graph, outputs=outputs), self._constants)

    def with_state_exposed(self) -> "Network":
        """The same network with each state as a further input, and its next value as a further output."""
        return Network(self._graph.with_state_exposed(), self._constants)

    def _evaluate(
        self, inputs: Sequence[Tensor], arithmetic: ArithmeticLike | None, wanted: tuple[NamedTensor, ...] | None
    ) -> Arrays:
        stored = stored_inputs(self.inputs, inputs)
        adapter = backends.common(stored)
        return self._runner(adapter, arithmetic, wanted).on_library(stored, adapter)

    def _runner(
        self, adapter: Adapter, arithmetic: ArithmeticLike | None, wanted: tuple[NamedTensor, ...] | None
    ) -> Runner:
        chosen = self._chosen(arithmetic)
        key = adapter, chosen, None if wanted is None else tuple([y.name for y in wanted])
        runner = self._runners.get(key)
        if runner is None:
            graph = self._graph if wanted is None else dataclasses.replace(self._graph, outputs=wanted)
            if len(self._runners) > _MOST_RUNNERS:
                self._runners.clear()
            runner = self._runners[key] = Runner(graph, self._constants, adapter, chosen)
        return runner

    def _chosen(self, arithmetic: ArithmeticLike | None) -> Arithmetic:
        chosen = self._graph.arithmetic if arithmetic is None else Arithmetic.named(arithmetic)
        for name in chosen.layers:
            if name not in self._graph.layer_names:
                near = difflib.get_close_matches(name, self._graph.layer_names, 1, cutoff=0)
                example = f", such as {near[0]!r}" if near else ""
                raise refusal(f"a name in the layers of {chosen.name!r}", repr(name), f"that of a layer{example}")
        return chosen

    # Training

    def parameters(self) -> dict[str, Array]:
        """The real values of the float and quantized constants, as float32 arrays."""
        return gradients.parameters(self._graph, self._constants.values)

    def with_parameters(self, parameters: Mapping[str, Array]) -> "Network":
        """This network with some or all of its parameters replaced, each stored in the encoding that it had.

        NaN is refused. Weights stay within ±127 where their model's format allows no more.
        """
        changed = gradients.stored_parameters(self._graph, self._constants.values, parameters)
        return Network(self._graph, Constants({**self._constants.values, **changed}), self.origin)

    def apply(self, parameters: Mapping[str, Array], *inputs: Tensor, arithmetic: ArithmeticLike | None = None) -> Any:
        """The real values of `with_parameters(parameters)(*inputs)`, as a differentiable function.

        Rounding passes gradients straight through, and saturation stops them.
        A quantized input may also be given as float values, to have a gradient of its own.
        """
        stored = each_input(self.inputs, gradients.operand, inputs)
        results = gradients.apply(self._graph, self._constants, parameters, stored, self._chosen(arithmetic))
        return results[0] if len(results) == 1 else results


def opened(network: Network) -> tuple[Graph, Constants]:
    """What a network is made of, for the rest of refops."""
    return network._graph, network._constants


def part(network: Network, names: Iterable[str], given: Container[str]) -> Network:
    """The layers that compute some tensors from the nearest of those that are `given`, which become inputs."""
    graph, constants = opened(network)
    return Network(graph.part(graph.find(names), given), constants)
