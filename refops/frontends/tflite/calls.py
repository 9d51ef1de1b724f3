"""What a subgraph comes to with all that it calls, found before any of it is converted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from refops.errors import expect
from refops.frontends.limits import Limits
from refops.frontends.tflite.file import FileGraph, FileModel, FileOperator

# The options that name the subgraphs which an operator calls, and how many of its operands they do not get.
CALLERS = {
    "WHILE": (("CondSubgraphIndex", "BodySubgraphIndex"), 0),
    "IF": (("ThenSubgraphIndex", "ElseSubgraphIndex"), 1),
    "STABLEHLO_COMPOSITE": (("DecompositionSubgraphIndex",), 0),
    "STABLEHLO_CASE": ((), 1),
    "CALL_ONCE": (("InitSubgraphIndex",), 0),
}


class Resource(NamedTuple):
    container: bytes
    name: bytes

    @classmethod
    def of(cls, handle: FileOperator) -> "Resource":
        return cls(handle.options.get("Container") or b"", handle.options.get("SharedName") or b"")

    def __str__(self) -> str:
        return self.name.decode(errors="replace") or "variable"


Handles = Mapping[int, Resource]
"""By a tensor's number, or by an operand's place."""


@dataclass
class Reach:
    """The dicts are ordered sets."""

    operators: int = 0
    depth: int = 0
    used: dict[Resource, None] = field(default_factory=dict)
    assigned: dict[Resource, None] = field(default_factory=dict)
    initializers: dict[int, None] = field(default_factory=dict)
    """The subgraphs that are called once."""


def callees(operator: FileOperator) -> list[int]:
    if operator.kind == "STABLEHLO_CASE":
        return [int(number) for number in operator.options.get("Branches", ())]
    return [operator.options.get(name, 0) for name in CALLERS.get(operator.kind, ((), 0))[0]]


def arguments(operator: FileOperator) -> tuple[int, ...]:
    return operator.inputs[CALLERS[operator.kind][1] :]


def passed_handles(operator: FileOperator, handles: Handles) -> Handles:
    return {slot: handles[i] for slot, i in enumerate(arguments(operator)) if i in handles}


def _size(graph: FileGraph) -> int:
    """The work of converting it, in operators. Sixteen tensors cost about as much as one."""
    return len(graph.operators) + len(graph.tensors) // 16


class Calls:
    def __init__(self, file: FileModel, limits: Limits) -> None:
        self.file, self.limits = file, limits
        self._in_file = sum(map(_size, file.graphs))
        self._found: dict[object, Reach] = {}

    def reach(self, number: int, passed: Handles, callers: tuple[int, ...] = ()) -> Reach:
        key = number, *passed.items()
        if key not in self._found:
            expect(number not in callers, f"subgraph {number}", "called from within itself", "no recursion")
            self.limits.check_nesting(len(callers))
            self._found[key] = self._walk(number, passed, (*callers, number))
        return self._found[key]

    def _walk(self, number: int, passed: Handles, callers: tuple[int, ...]) -> Reach:
        graph = self.file.graph(number)
        reach = Reach(operators=_size(graph))
        handles = {i: passed[slot] for slot, i in enumerate(graph.inputs) if slot in passed}
        for operator in graph.operators:
            if operator.kind == "VAR_HANDLE":
                handles |= dict.fromkeys(operator.outputs, Resource.of(operator))
            elif operator.kind.endswith("_VARIABLE") and operator.inputs and operator.inputs[0] in handles:
                reach.used[handles[operator.inputs[0]]] = None
                if operator.kind == "ASSIGN_VARIABLE":
                    reach.assigned[handles[operator.inputs[0]]] = None
            for callee in callees(operator):
                self._include(reach, operator, callee, self.reach(callee, passed_handles(operator, handles), callers))
            if operator.kind == "WHILE":
                handles |= {
                    j: handles[i] for i, j in zip(operator.inputs, operator.outputs, strict=False) if i in handles
                }
        return reach

    def _include(self, reach: Reach, operator: FileOperator, callee: int, inner: Reach) -> None:
        reach.operators += 1 + inner.operators + len(inner.used)
        reach.depth = max(reach.depth, inner.depth + 1)
        self.limits.check_nesting(reach.depth)
        self.limits.check_repeats(reach.operators - 2 * self._in_file)
        reach.initializers |= inner.initializers
        if operator.kind == "CALL_ONCE":
            reach.initializers[callee] = None
        else:
            reach.used |= inner.used
            reach.assigned |= inner.assigned
