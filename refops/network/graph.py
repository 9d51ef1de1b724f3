"""A network's structure: its named tensors and layers, without any values."""

import difflib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from refops.adapter import Shape
from refops.errors import expect, refusal
from refops.ops import Operator
from refops.ops.core.call import Call
from refops.storage import Encoding, TensorInfo

_guids = itertools.count(1)


@dataclass(frozen=True)
class NamedTensor:
    """An input, a constant or a layer's output."""

    name: str
    info: TensorInfo
    index: int | None = None
    """Its number in the model's file, if it comes from one."""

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
    guid: int = field(default_factory=lambda: next(_guids))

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

    def needed_for(self, wanted: Sequence[NamedTensor]) -> list[Layer]:
        needed, layers = {y.name for y in wanted}, []
        for layer in reversed(self.layers):
            if any(y.name in needed for y in layer.outputs):
                layers.append(layer)
                needed.update(x.name for x in layer.inputs)
        return layers[::-1]
