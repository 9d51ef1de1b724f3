"""A network's structure: its named tensors and layers, without any values."""

import difflib
import random
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from refops.arithmetics import Arithmetic
from refops.arrays.adapter import Array, Shape
from refops.errors import expect, refusal
from refops.network.signature import Signature
from refops.ops import Operator
from refops.ops.core.operator import Call
from refops.storage import Encoding, TensorInfo

_RANDOM = random.SystemRandom()  # a count would start again in each process that a pickle or a fork takes layers to


@dataclass(frozen=True)
class NamedTensor:
    """An input, a constant or a layer's output."""

    name: str
    info: TensorInfo
    index: int | None = None
    """Its number in the model's file, if it comes from one."""
    dynamic_axes: tuple[int, ...] = ()
    """An input's axes whose size the file leaves open, unless the user has given its shape."""
    is_fixed: bool = False
    """Whether a constant belongs to a formula, as an epsilon does, and so is no parameter."""

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def encoding(self) -> Encoding:
        return self.info.encoding


@dataclass(frozen=True)
class Layer:
    """One operator between named tensors."""

    name: str
    call: Call = field(repr=False)
    inputs: tuple[NamedTensor, ...]
    outputs: tuple[NamedTensor, ...]
    guid: int = field(default_factory=lambda: _RANDOM.randrange(1, 2**53))

    def __str__(self) -> str:
        return f"layer {self.name!r}: {self.op.name}"

    @property
    def op(self) -> Operator:
        return self.call.op

    @property
    def label(self) -> str:
        """What it computes, in a word or two."""
        return self.op.label + (f"+{self.activation.variant}" if self.activation else "")

    @property
    def activation(self) -> Operator | None:
        """The fused activation, which is applied to the operator's stored output."""
        return self.call.activation


class State(NamedTuple):
    """A tensor that a stream carries from frame to frame. Otherwise it is a constant: its initial value."""

    before: NamedTensor
    after: NamedTensor


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[NamedTensor, ...]
    constants: tuple[NamedTensor, ...]
    layers: tuple[Layer, ...]
    outputs: tuple[NamedTensor, ...]
    required: Mapping[str, Array]
    """The stored values that some inputs must have."""
    arithmetic: Arithmetic
    """The one that it runs in unless another is chosen."""
    layer_names: frozenset[str]
    """Those of the whole model, of which it may be a part."""
    narrow: frozenset[str] = frozenset()
    """The constants whose new values must keep off the lowest code, as weights within ±127 do."""
    states: tuple[State, ...] = ()
    signature: Signature | None = None
    """The entry point of a model that it is."""
    signatures: tuple[Signature, ...] = ()

    computed: tuple[NamedTensor, ...] = field(init=False)
    tensors: Mapping[str, NamedTensor] = field(init=False)
    producers: Mapping[str, int] = field(init=False)
    """For each computed tensor, its layer's position."""
    _key: Any = field(init=False)
    _hash: int = field(init=False)

    def __post_init__(self) -> None:
        computed = tuple(y for layer in self.layers for y in layer.outputs)
        required = tuple((name, values.tobytes()) for name, values in self.required.items())
        key = tuple(layer.guid for layer in self.layers), self.inputs, self.outputs, self.states, required, self.narrow
        vars(self).update(
            computed=computed,
            tensors={x.name: x for x in (*self.inputs, *self.constants, *computed)},
            producers={y.name: i for i, layer in enumerate(self.layers) for y in layer.outputs},
            _key=key,
            _hash=hash(key),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, tuple(getattr(self, item.name) for item in fields(self) if item.init)

    @property
    def aliases(self) -> dict[str, str]:
        """The tensors' names by their names in the signature, but for those that would stand for two tensors."""
        if self.signature is None:
            return {}
        inputs, outputs = self.signature.inputs, self.signature.outputs
        return {
            alias: name
            for alias, name in {**inputs, **outputs}.items()
            if alias not in self.tensors and name in self.tensors and inputs.get(alias, name) == name
        }

    def find(self, names: Iterable[str]) -> tuple[NamedTensor, ...]:
        expect(not isinstance(names, str), "names", repr(names), "a list of names")
        names = [self.aliases.get(name, name) if isinstance(name, str) else name for name in names]
        for name in names:
            if not isinstance(name, str) or name not in self.tensors:
                near = difflib.get_close_matches(str(name), self.tensors, 1, cutoff=0)
                raise refusal("a name", repr(name), f"that of a tensor, such as {near[0]!r}")
        return tuple(self.tensors[name] for name in names)

    def needed_for(self, wanted: Sequence[NamedTensor], given: Container[str] = ()) -> list[Layer]:
        """The layers that lead to some tensors, going back no further than the tensors that are `given`."""
        waiting, found = [y.name for y in wanted], set[int]()
        while waiting:
            position = self.producers.get(waiting.pop())
            if position is not None and position not in found:
                found.add(position)
                waiting += [x.name for x in self.layers[position].inputs if x.name not in given]
        return [self.layers[position] for position in sorted(found)]

    def with_state_exposed(self) -> "Graph":
        """With each state as a further input, and its next value as a further output."""
        names = {state.before.name for state in self.states}
        return replace(
            self,
            inputs=(*self.inputs, *(state.before for state in self.states)),
            constants=tuple(x for x in self.constants if x.name not in names),
            outputs=(*self.outputs, *(state.after for state in self.states)),
            states=(),
        )

    def part(self, outputs: Sequence[NamedTensor], given: Container[str], *, cut_outputs: bool = False) -> "Graph":
        """The layers that compute some tensors from the nearest of those that are `given`, which become inputs.

        With `cut_outputs`, an output that is given is not computed either.
        """
        layers = self.needed_for([y for y in outputs if not cut_outputs or y.name not in given], given)
        inside = {y.name for layer in layers for y in layer.outputs}
        outside = {x.name: x for layer in layers for x in layer.inputs if x.name not in inside}
        outside.update({y.name: y for y in outputs if y.name not in inside})
        varying = outside.keys() & self.producers.keys() | {x.name for x in self.inputs}
        inputs = tuple(x for name, x in outside.items() if name in varying)
        constants = tuple(x for name, x in outside.items() if name not in varying)
        return replace(
            self,
            inputs=inputs,
            constants=constants,
            layers=tuple(layers),
            outputs=tuple(outputs),
            required={},
            states=(),
        )
