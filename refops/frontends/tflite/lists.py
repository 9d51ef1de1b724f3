"""How converters write `list[i] = item` in a loop: list[:i], the item and list[i + 1:], joined.

The two slices have no fixed shape, so the three operators are read as one.
"""

from typing import NamedTuple

import numpy as np

from refops.frontends.tflite.file import FileGraph, FileOperator


class ListUpdate(NamedTuple):
    """Tensors' numbers."""

    items: int
    position: int
    slices: tuple[int, int]


def list_updates(graph: FileGraph) -> dict[int, ListUpdate]:
    """By the number of the tensor that the CONCATENATION writes."""
    reader = _Reader(graph)
    joins = (operator for operator in graph.operators if operator.kind == "CONCATENATION" and operator.outputs)
    return {join.outputs[0]: update for join in joins if (update := reader.update(join))}


class _Reader:
    def __init__(self, graph: FileGraph) -> None:
        self.tensors = graph.tensors
        self.writers = {i: operator for operator in graph.operators for i in operator.outputs}

    def update(self, join: FileOperator) -> ListUpdate | None:
        if len(join.inputs) != 3 or join.options.get("Axis", 0) or join.options.get("FusedActivationFunction"):
            return None
        head, tail = self.operands(join.inputs[0], "SLICE", 3), self.operands(join.inputs[2], "SLICE", 3)
        if not (head and tail and head[0] == tail[0] and self.holds(head[1], 0) and self.holds(tail[2], -1)):
            return None
        index, after = self.first(head[2], others=-1), self.first(tail[1], others=0)
        terms = self.operands(after, "ADD", 2)
        if index < 0 or not terms or terms[0] != index or not self.holds(terms[1], 1):
            return None
        return ListUpdate(head[0], index, (join.inputs[0], join.inputs[2]))

    def operands(self, i: int, kind: str, count: int) -> tuple[int, ...]:
        """Those of the operator that writes tensor i, if it is of this kind."""
        writer = self.writers.get(i)
        return writer.inputs if writer and writer.kind == kind and len(writer.inputs) == count else ()

    def holds(self, i: int, number: int) -> bool:
        """Whether tensor i is a constant of that number alone."""
        data = self.tensors[i].data
        if i < 0 or data is None or self.tensors[i].type != "INT32" or len(data) % 4:
            return False
        return bool(np.all(data.view(np.int32) == number))

    def first(self, i: int, others: int) -> int:
        """The scalar that is first in vector i, if the rest are `others`; or -1."""
        if parts := self.operands(i, "CONCATENATION", 2):
            i = parts[0] if self.holds(parts[1], others) else -1
        scalar = self.operands(i, "RESHAPE", 2) or self.operands(i, "EXPAND_DIMS", 2)
        return scalar[0] if scalar else -1
