"""A network's structure: its named tensors and layers, without any values."""

import difflib
import random
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from refops.arrays.adapter import Shape
from refops.errors import expect, refusal
from refops.ops import Operator
from refops.ops.core.call import Call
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
        return self.op.label + (f"+{vars(self.activation)['function']}" if self.activation else "")

    @property
    def activation(self) -> Operator | None:
        """The fused activation, which is applied to the operator's stored output."""
        return self.call.activation


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[NamedTensor, ...]
    constants: tuple[NamedTensor, ...]
    layers: tuple[Layer, ...]

    @cached_property
    def computed(self) -> tuple[NamedTensor, ...]:
        return tuple(y for layer in self.layers for y in layer.outputs)

    @cached_property
    def tensors(self) -> dict[str, NamedTensor]:
        return {x.name: x for x in (*self.inputs, *self.constants, *self.computed)}

    def find(self, names: Iterable[str]) -> tuple[NamedTensor, ...]:
        expect(not isinstance(names, str), "names", repr(names), "a list of names")
        names = list(names)
        for name in names:
            if not isinstance(name, str) or name not in self.tensors:
                near = difflib.get_close_matches(str(name), self.tensors, 1, cutoff=0)
                raise refusal("a name", repr(name), f"that of a tensor, such as {near[0]!r}")
        return tuple(self.tensors[name] for name in names)

    @cached_property
    def producers(self) -> dict[str, int]:
        """For each computed tensor, its layer's position."""
        return {y.name: i for i, layer in enumerate(self.layers) for y in layer.outputs}

    def needed_for(self, wanted: Sequence[NamedTensor], given: Container[str] = ()) -> list[Layer]:
        """The layers that lead to some tensors, going back no further than the tensors that are `given`."""
        waiting, found = [y.name for y in wanted], set[int]()
        while waiting:
            position = self.producers.get(waiting.pop())
            if position is not None and position not in found:
                found.add(position)
                waiting += [x.name for x in self.layers[position].inputs if x.name not in given]
        return [self.layers[position] for position in sorted(found)]
