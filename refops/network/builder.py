"""Building a network by hand."""

import dataclasses
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from refops.arithmetics import Arithmetic, ArithmeticLike
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.errors import blame, expect
from refops.network.constants import Constants
from refops.network.control import ControlFlow
from refops.network.graph import Graph, Layer, NamedTensor, State
from refops.network.network import Network, opened
from refops.ops import Activation, Operator
from refops.storage import Tensor, TensorInfo
from refops.storage.tensor import unwrap


class NetworkBuilder:
    """Adds layers one at a time, validating each. A refused call leaves the builder as it was.

    `indices` gives tensors, by name, the numbers that a model's file knows them by.
    """

    def __init__(self, indices: Mapping[str, int | None] | None = None) -> None:
        self._indices = indices or {}
        self._inputs: list[NamedTensor] = []
        self._layers: dict[str, Layer] = {}
        self._tensors: dict[str, NamedTensor] = {}
        self._constants: dict[str, Array] = {}
        self._required: dict[str, Array] = {}
        self._states: dict[str, NamedTensor] = {}
        self._varying: set[str] = set()
        self._numbers: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        """Whether a tensor has this name."""
        return name in self._tensors

    def input(
        self, name: str, info: TensorInfo, *, must_equal: Array = None, dynamic_axes: tuple[int, ...] = ()
    ) -> NamedTensor:
        """A new input. With `must_equal`, calls refuse any other stored values for it."""
        with blame(f"input {name!r}"):
            expect(isinstance(info, TensorInfo), "info", repr(info), "a TensorInfo")
            self._check_new([name])
            if must_equal is not None:
                self._required[name] = frozen(info.stored(must_equal), info)
        self._inputs.append(self._register(name, info, dynamic_axes))
        self._varying.add(name)
        return self._inputs[-1]

    def constant(self, name: str, value: Tensor, *, is_fixed: bool = False) -> NamedTensor:
        """A copy of `value`, under a name. Only a constant that layers share, or that is no parameter, needs this."""
        with blame(f"constant {name!r}"):
            self._check_new([name])
            self._constants[name], info = _described(value)
        return self._register(name, info, is_fixed=is_fixed)

    def state(self, name: str, initial: Tensor) -> NamedTensor:
        """A tensor that a stream carries from frame to frame. Any other call starts from `initial`."""
        state = self._states[name] = self.constant(name, initial)
        self._varying.add(name)
        return state

    def update(self, state: NamedTensor, value: NamedTensor) -> None:
        """Make `value` the next frame's `state`. The last update counts."""
        name = self._own(state).name
        with blame(f"state {name!r}"):
            expect(name in self._states, "it", "no state", "one that builder.state gave")
            expect(self._own(value).info == state.info, "its next value", value.info, state.info)
        self._states[name] = value

    def add(
        self,
        op: Operator,
        *operands: NamedTensor | Tensor,
        to: Any = None,
        name: str | None = None,
        activation: Activation | None = None,
        output_names: Sequence[str] | None = None,
        irregular: bool = False,
        **keywords: NamedTensor | Tensor,
    ) -> Any:
        """A new layer, and its output or outputs. Arrays and QTensors among the operands become constants.

        The output has the layer's name, or "name:0", "name:1", ... if there are several.
        `activation` is fused: it is applied to the stored output, in the same encoding.
        `irregular` is a loader's word that engines do not speed the layer up, in the form that its file has.
        """
        expect(isinstance(op, Operator), "op", repr(op), "an operator from refops.ops, with its fields given")
        name = self._new_name(op.name.lower()) if name is None else name
        with blame(f"layer {name!r}: {op.name}"):
            expect(isinstance(name, str) and name not in self._layers, "name", repr(name), "a string not yet in use")
            keywords = {key: x for key, x in keywords.items() if x is not None}
            if isinstance(op, ControlFlow):
                keywords = op.parameters | keywords
            given = [*(operands[:-1] if operands and operands[-1] is None else operands), *keywords.values()]
            described = [(None, self._own(x).info) if isinstance(x, NamedTensor) else _described(x) for x in given]
            call = op.bind([info for _, info in described], list(keywords), to)
            if isinstance(op, ControlFlow):
                known = {slot: self._known(x, described[slot][0]) for slot, x in enumerate(given)}
                op = op.knowing({slot: data for slot, data in known.items() if data is not None})
                call = dataclasses.replace(call, op=op)
            if activation is not None:
                fits = isinstance(activation, Activation) and op.results == "y"
                expect(fits, "activation", repr(activation), "an ops.Activation, on an operator with one output")
                call = call.with_activation(activation)
            count = len(call.outputs)
            output_names = output_names or ([name] if op.results == "y" else [f"{name}:{i}" for i in range(count)])
            expect(len(output_names) == count, "the number of output_names", len(output_names), count)
            self._check_new(output_names)
        outputs = tuple(map(self._register, output_names, call.outputs))
        for slot, (data, info) in enumerate(described):
            if data is not None:
                given[slot] = self._register(unused(f"{name}/{call.names[slot]}", self._tensors), info)
                self._constants[given[slot].name] = data
        computed = frozenset(key for key, x in zip(call.names, given, strict=True) if x.name in self._varying)
        if computed:
            self._varying.update(output_names)
        repeats = len({x.name for x in given}) < len(given)
        call = dataclasses.replace(call, computed=computed, irregular=irregular, repeats_operand=repeats)
        self._layers[name] = Layer(name, call, tuple(given), outputs)
        return outputs[0] if op.results == "y" else outputs

    def build(self, *outputs: NamedTensor | Sequence[NamedTensor], arithmetic: ArithmeticLike = "armnn") -> Network:
        """The network of all the layers so far, with these outputs. It runs in `arithmetic` unless told otherwise."""
        flat = [y for group in outputs for y in (group if isinstance(group, list | tuple) else [group])]
        expect(flat, "the number of outputs", 0, "1 or more")
        constants = tuple(self._tensors[name] for name in self._constants)
        flows = [layer.op for layer in self._layers.values() if isinstance(layer.op, ControlFlow)]
        inner = [opened(network)[0].layer_names for op in flows for network in op.networks.values()]
        graph = Graph(
            tuple(self._inputs),
            constants,
            tuple(self._layers.values()),
            tuple(map(self._own, flat)),
            required=dict(self._required),
            arithmetic=Arithmetic.named(arithmetic),
            layer_names=frozenset(self._layers).union(*inner),
            states=tuple(State(self._tensors[name], after) for name, after in self._states.items()),
        )
        return Network(graph, Constants(dict(self._constants)))

    def _known(self, x: NamedTensor | Tensor, data: Array | None) -> Array | None:
        """An operand's stored values, if it is a constant."""
        if isinstance(x, NamedTensor):
            return None if x.name in self._states else self._constants.get(x.name)
        return data

    def _new_name(self, stem: str) -> str:
        """The first of stem, stem_1, ... that is free. Names are never freed, so each search goes on from the last."""
        while True:
            number = self._numbers.setdefault(stem, 0)
            name = f"{stem}_{number}" if number else stem
            if name not in self._layers and name not in self._tensors:
                return name
            self._numbers[stem] += 1

    def _own(self, x: Any) -> NamedTensor:
        own = isinstance(x, NamedTensor) and self._tensors.get(x.name) is x
        expect(own, "a tensor", repr(x.name) if isinstance(x, NamedTensor) else type(x), "one from this builder")
        return self._tensors[x.name]

    def _check_new(self, names: Sequence[str]) -> None:
        for name in names:
            expect(isinstance(name, str) and name and name not in self._tensors, "name", repr(name), "a new tensor's")
        expect(len(set(names)) == len(names), "output_names", names, "no name twice")

    def _register(
        self, name: str, info: TensorInfo, dynamic_axes: tuple[int, ...] = (), *, is_fixed: bool = False
    ) -> NamedTensor:
        self._tensors[name] = NamedTensor(name, info, self._indices.get(name), dynamic_axes, is_fixed)
        return self._tensors[name]


def unused(name: str, *taken: Container[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(1)))
    return next(candidate for candidate in candidates if not any(candidate in names for names in taken))


def frozen(data: Array, info: TensorInfo) -> Array:
    copy = np.array(backends.to_host(data), info.dtype, order="C")
    copy.flags.writeable = False
    return copy


def _described(value: Tensor) -> tuple[Array, TensorInfo]:
    data, encoding = unwrap(value)
    info = TensorInfo(data.shape, encoding)
    return frozen(data, info), info
