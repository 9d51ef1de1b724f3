"""One of a file's nodes, as the function that converts it sees it."""

import copy
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from refops import text
from refops.arrays.adapter import Array, Shape
from refops.errors import expect, refusal
from refops.frontends.assembly import Constant
from refops.frontends.onnx import terms
from refops.frontends.onnx.file import FileNode
from refops.frontends.onnx.scope import Dequantized, Scope
from refops.frontends.onnx.terms import Operand
from refops.ops.core.fields import axis_of
from refops.storage import Encoding

Kind = TypeVar("Kind")


class Node:
    """A slot is a place among its inputs. An attribute that no converter asks for is refused."""

    def __init__(self, scope: Scope, file: FileNode) -> None:
        self.scope, self.file, self.limits = scope, file, scope.assembly.limits
        self.unread = set(file.attributes)
        self.to: Encoding | None = None
        """The output's encoding, if the node is a quantized layer."""
        self._operands: Sequence[Operand | None] | None = None

    def quantized(self, operands: Sequence[Operand | None], to: Encoding) -> "Node":
        """The same node as one quantized layer. The `operands` stand in for its first inputs."""
        node = copy.copy(self)
        node._operands, node.to = operands, to
        return node

    # Inputs

    def has(self, slot: int) -> bool:
        if self._operands and slot < len(self._operands):
            return self._operands[slot] is not None
        return slot < len(self.file.inputs) and self.file.inputs[slot] != ""

    def stored(self, slot: int) -> Operand:
        """An input, with any encoding that its codes are known to have."""
        expect(self.has(slot), f"input {slot}", "missing", "a tensor")
        given = self._operands[slot] if self._operands and slot < len(self._operands) else None
        return given or self.scope.value(self.file.inputs[slot])

    def input(self, slot: int) -> Operand:
        """An input to compute on. Codes are plain integers, unless the node is a quantized layer."""
        return self.stored(slot) if self._operands else terms.unscaled(self.stored(slot))

    def optional(self, slot: int) -> Operand | None:
        return self.input(slot) if self.has(slot) else None

    def moved(self, slot: int = 0) -> Operand:
        """An input whose values only move, and so can keep a scale that they all share."""
        x = self.stored(slot)
        return x if x.encoding.axis is None else self.input(slot)

    def slots(self) -> range:
        count = len(self._operands or self.file.inputs)
        expect(count, "the number of inputs", 0, "1 or more")
        return range(count)

    def shape(self, slot: int) -> Shape:
        expect(self.has(slot), f"input {slot}", "missing", "a tensor")
        found = self.scope.find(self.file.inputs[slot])
        return found.codes.shape if isinstance(found, Dequantized) else found.shape

    def known(self, slot: int) -> Constant | None:
        x = self.stored(slot)
        return None if isinstance(x, terms.Term) else self.scope.assembly.known(x)

    def settled(self, slot: int) -> Constant:
        constant = self.known(slot)
        if constant is None:
            raise refusal(f"input {slot}", "computed while running", "a constant")
        return constant

    def integers(self, slot: int, *shape: int) -> Any:
        return self.settled(slot).integers(f"input {slot}", *shape)

    def number(self, slot: int) -> Any:
        """The one stored value of a constant."""
        data: Array = self.settled(slot).data
        expect(data.size == 1, f"the shape of input {slot}", data.shape, "one element")
        return data.item()

    # Attributes

    def required(self, name: str, kind: type[Kind]) -> Kind:
        value = self.file.attributes.get(name)
        if not isinstance(value, kind):
            got = "missing" if value is None else text.shortened(reprlib.repr(value))
            raise refusal(f"the attribute {name}", got, f"one of type {kind.__name__}")
        self.unread.discard(name)
        return value

    def get(self, name: str, default: Kind) -> Kind:
        return self.required(name, type(default)) if name in self.file.attributes else default

    def flag(self, name: str, *, default: bool = False) -> bool:
        return bool(self.get(name, int(default)))

    def choice(self, name: str, *allowed: Kind) -> Kind:
        """The first that is allowed is the default."""
        value = self.get(name, allowed[0])
        expect(value in allowed, f"the attribute {name}", reprlib.repr(value), " or ".join(map(repr, allowed)))
        return value

    def axis(self, shape: Shape, default: int) -> int:
        return axis_of(self.get("axis", default), shape, "the attribute axis")

    def sizes(self, name: str, default: Sequence[int] = (), count: int | None = None) -> Shape:
        """A list of integers."""
        values = self.get(name, tuple(default))
        fits = all(isinstance(n, int) for n in values) and count in (None, len(values))
        expect(fits, f"the attribute {name}", reprlib.repr(values), f"{count or 'some'} integers")
        return values

    def has_no_effect(self, *names: str) -> None:
        """For attributes that cannot change the result of what is built."""
        self.unread.difference_update(names)

    # Outputs

    def wants(self, slot: int) -> bool:
        """Whether anything reads an optional output."""
        name, graph = "".join(self.file.outputs[slot : slot + 1]), self.scope.graph
        return name != "" and (name in graph.readers or name in graph.results)


Results: TypeAlias = Operand | Dequantized | Sequence[Operand | None]
Converter: TypeAlias = Callable[[Node], Results]
Function = TypeVar("Function", bound=Converter)
CONVERTERS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[Function], Function]:
    def register(converter: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register
