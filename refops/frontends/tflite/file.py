"""What a .tflite file says, as plain values."""

from dataclasses import dataclass
from typing import Any

from refops.arrays.adapter import Array, Shape
from refops.errors import expect


@dataclass(frozen=True)
class Level:
    """One axis of a sparse tensor: all of `size` indices, or for each parent p, indices[segments[p]:segments[p+1]]."""

    size: int
    segments: Array | None
    indices: Array | None


@dataclass(frozen=True)
class Sparsity:
    order: Shape
    """The axis that each level runs along. The axes within a block follow the tensor's own."""
    blocked: Shape
    """The tensor's axes that are cut into blocks."""
    levels: tuple[Level, ...]


@dataclass(frozen=True)
class FileTensor:
    name: str
    type: str
    shape: Shape
    signature: Shape
    """The shape with -1 for each dynamic size; may be empty."""
    data: Array | None
    """A constant's bytes."""
    scales: Array
    offsets: Array
    axis: int
    block: int | None
    """How many values along the last axis share a scale, if the scales are those of blocks."""
    sparsity: Sparsity | None
    is_variable: bool
    unsupported: tuple[str, ...]


@dataclass(frozen=True)
class FileOperator:
    kind: str
    inputs: tuple[int, ...]
    """-1 stands for an operand that is left out."""
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: dict[str, Any]
    options_type: str
    custom_name: str | None
    custom_options: bytes


@dataclass(frozen=True)
class FileGraph:
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class FileSignature:
    name: str
    graph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class FileModel:
    graphs: list[FileGraph]
    signatures: list[FileSignature]

    def graph(self, number: int) -> FileGraph:
        expect(0 <= number < len(self.graphs), "the number of a subgraph", number, f"0 to {len(self.graphs) - 1}")
        return self.graphs[number]
