"""What a .tflite file says, as plain values."""

from dataclasses import dataclass
from typing import Any

from refops.arrays.adapter import Array, Shape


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


@dataclass(frozen=True)
class FileModel:
    """The first subgraph."""

    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    size: int
