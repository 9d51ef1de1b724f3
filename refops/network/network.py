"""The network: a graph with its constants' values."""

import functools
import types
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from refops import text
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array
from refops.errors import RefopsError, blame, expect, refusal
from refops.network import gradients
from refops.network.graph import Graph, Layer, NamedTensor
from refops.network.plan import Plan, Program
from refops.network.runner import Runner
from refops.storage import Tensor
from refops.storage.tensor import wrap

# Shared by the networks of one graph, so that other weights need no compiling.
_program = functools.lru_cache(64)(Program)


class Network:
    """An immutable graph of operators. Make one with `NetworkBuilder` or `load_tflite`."""

    def __init__(
        self,
        graph: Graph,
        outputs: tuple[NamedTensor, ...],
        constants: Mapping[str, Array],
        required: Mapping[str, Array],
    ) -> None:
        self._graph, self._outputs, self._constants, self._required = graph, outputs, constants, required
        for data in constants.values():
            data.flags.writeable = False
        self._prepared: dict[tuple[Adapter, str], dict[Any, Array]] = {}
        self._plans: dict[Any, Plan] = {}
        self._parts: dict[Any, Network] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._graph, self._outputs, self._constants, self._required)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(str(x.info) for x in side) for side in (self.inputs, self.outputs))
        return f"<Network of {len(self.layers)} layers: {inputs} -> {outputs}>"

    def __str__(self) -> str:
        numbers = {x.name: f"in{i}" for i, x in enumerate(self.inputs)}
        rows: list[Sequence[object]] = [(numbers[x.name], "input", "", *_cells(x)) for x in self.inputs]
        for i, layer in enumerate(self.layers):
            sources = ", ".join(numbers[x.name] for x in layer.inputs if x.name in numbers)
            operator = layer.label
            for slot, y in enumerate(layer.outputs):
                numbers[y.name] = f"{i}:{slot}" if len(layer.outputs) > 1 else str(i)
                rows.append((numbers[y.name], operator, sources, *_cells(y)))
        rows += [(f"out{i}", "output", numbers.get(y.name, ""), *_cells(y)) for i, y in enumerate(self.outputs)]
        return text.table((">#", "operator", "from", "shape", "encoding", "tensor"), rows)

    @property
    def inputs(self) -> tuple[NamedTensor, ...]:
        return self._graph.inputs

    @property
    def outputs(self) -> tuple[NamedTensor, ...]:
        return self._outputs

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
        return {x.name: wrap(self._constants[x.name], x.encoding) for x in self._graph.constants}

    # Running

    def __call__(self, *inputs: Tensor, arithmetic: str = "armnn") -> Any:
        """The output, or a tuple of them, on the inputs' array library. Pure, so fine under jit and vmap."""
        results = self._evaluate(inputs, arithmetic, None)
        return results[0] if len(results) == 1 else results

    def trace(
        self, *inputs: Tensor, names: Iterable[str] | None = None, arithmetic: str = "armnn"
    ) -> dict[str, Tensor]:
        """Every computed tensor by name; or those in `names`, computing no more than they need."""
        wanted = self._graph.computed if names is None else self._graph.find(names)
        return dict(zip((y.name for y in wanted), self._evaluate(inputs, arithmetic, wanted), strict=True))

    def compile(self, backend: str = "numpy", arithmetic: str = "armnn") -> Runner:
        """This network on one backend, for repeated calls and for many samples."""
        return Runner(self, backend, arithmetic)

    def with_outputs(self, names: Iterable[str]) -> "Network":
        """The same network with other tensors as its outputs."""
        outputs = self._graph.find(names)
        expect(outputs, "names", "empty", "one tensor or more")
        return Network(self._graph, outputs, self._constants, self._required)

    def part(self, name: str, given: Container[str]) -> "Network":
        """The layers that compute one tensor from the nearest of those that are `given`, which become inputs."""
        (output,) = self._graph.find([name])
        layers = self._graph.needed_for([output], given)
        key = name, *(layer.guid for layer in layers)
        if key not in self._parts:
            inside = {y.name for layer in layers for y in layer.outputs}
            operands = {x.name: x for layer in layers for x in layer.inputs if x.name not in inside}.values()
            sides = (tuple(x for x in operands if (x.name in self._constants) == side) for side in (False, True))
            graph = Graph(next(sides), next(sides), tuple(layers))
            part = Network(graph, (output,), {x.name: self._constants[x.name] for x in graph.constants}, {})
            part._prepared = self._prepared
            self._parts[key] = part
        return self._parts[key]

    def plan(self, adapter: Adapter, arithmetic: str, wanted: tuple[NamedTensor, ...] | None = None) -> Plan:
        expect(isinstance(arithmetic, str), "arithmetic", arithmetic, "a name")
        key = adapter, arithmetic, None if wanted is None else tuple([y.name for y in wanted])
        plan = self._plans.get(key)
        if plan is None:
            program = _program(self._graph, self.outputs if wanted is None else wanted, adapter, arithmetic)
            if len(self._plans) > 64:
                self._plans.clear()
            plan = self._plans[key] = Plan(program, self._constants, self._prepared.setdefault(key[:2], {}))
        return plan

    def stored_inputs(self, inputs: Sequence[Tensor]) -> list[Array]:
        """The stored values of one sample's inputs, checked."""
        return self.each_input(lambda x, tensor: self.check_required(x, x.info.stored(tensor)), inputs)

    def stored_samples(self, inputs: Sequence[Tensor]) -> list[Array]:
        """As `stored_inputs`, with a leading axis of samples."""
        return self.each_input(lambda x, tensor: self.check_required(x, x.info.stored(tensor, samples=True)), inputs)

    def each_input(self, function: Callable[[NamedTensor, Tensor], Any], inputs: Sequence[Tensor]) -> list[Any]:
        if len(inputs) != len(self.inputs):
            raise refusal("the number of inputs", len(inputs), f"{len(self.inputs)}: {[x.name for x in self.inputs]}")
        results: list[Any] = []
        try:
            for x, tensor in zip(self.inputs, inputs, strict=True):
                results.append(function(x, tensor))
        except RefopsError:
            with blame(f"input {self.inputs[len(results)].name!r}"):
                raise
        return results

    def check_required(self, x: NamedTensor, data: Array) -> Array:
        if x.name in self._required and backends.owner(data).is_known(data):
            values, required = backends.to_host(data), self._required[x.name]
            expect(np.all(values == required), "the value", values.tolist(), f"{required.tolist()}, as declared")
        return data

    def _evaluate(self, inputs: Sequence[Tensor], arithmetic: str, wanted: tuple[NamedTensor, ...] | None) -> Any:
        stored = self.stored_inputs(inputs)
        adapter = backends.common(stored)
        plan = self.plan(adapter, arithmetic, wanted)
        results = adapter.detach(plan(stored), stored)
        return tuple([wrap(y, tensor.encoding) for y, tensor in zip(results, plan.program.wanted, strict=True)])

    # Training

    def parameters(self) -> dict[str, Array]:
        """The real values of the float and quantized constants, as float32 arrays."""
        return gradients.parameters(self._graph, self._constants)

    def with_parameters(self, parameters: Mapping[str, Array]) -> "Network":
        """This network with some or all of its parameters replaced, each stored in the encoding that it had."""
        changed = gradients.stored_parameters(self._graph, self._constants, parameters)
        return Network(self._graph, self.outputs, {**self._constants, **changed}, self._required)

    def apply(self, parameters: Mapping[str, Array], *inputs: Tensor, arithmetic: str = "armnn") -> Any:
        """The real values of `with_parameters(parameters)(*inputs)`, as a differentiable function.

        Rounding passes gradients straight through, and saturation stops them.
        A quantized input may also be given as float values, to have a gradient of its own.
        """
        stored = self.each_input(lambda x, tensor: self.check_required(x, gradients.operand(x, tensor)), inputs)
        results = gradients.apply(self._graph, self.outputs, self._constants, parameters, stored, arithmetic)
        return results[0] if len(results) == 1 else results


def _cells(x: NamedTensor) -> tuple[object, ...]:
    sizes = (f"{size}(any)" if axis in x.dynamic_axes else str(size) for axis, size in enumerate(x.shape))
    return "x".join(sizes) or "scalar", x.encoding, text.shortened(x.name)
