"""What an .onnx file holds, as plain values."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refops.arrays.adapter import Array, Shape


@dataclass(frozen=True, eq=False)
class FileTensor:
    """An initializer, or an attribute's tensor. Its values are read only once its shape has been checked."""

    name: str
    type: int
    """A number of TensorProto.DataType."""
    shape: Shape
    read: Callable[[], Array]
    is_apart: bool
    """Whether it is external or sparse, and so can be far larger than its place in the file."""


@dataclass(frozen=True)
class FileInput:
    name: str
    type: int
    """0 for anything but a tensor."""
    shape: tuple[int | str, ...] | None
    """A size that is left open has a name, or "". None if even the rank is open."""


@dataclass(frozen=True, eq=False)
class FileNode:
    kind: str
    """Such as "Conv", or "com.microsoft.QGemm"."""
    inputs: tuple[str, ...]
    """An optional one that is left out is "", and so is such an output."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Numbers, strings, tuples of them, FileTensors and FileGraphs."""

    def reads(self) -> Iterator[str]:
        """Its inputs, and all that its subgraphs read."""
        yield from self.inputs
        for value in self.attributes.values():
            if isinstance(value, FileGraph):
                yield from value.outer_names


@dataclass(frozen=True, eq=False)
class FileGraph:
    inputs: tuple[FileInput, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, FileTensor]
    nodes: tuple[FileNode, ...]

    @functools.cached_property
    def readers(self) -> Mapping[str, list[FileNode]]:
        """For each name, the nodes that read it, once for each time that they do."""
        readers: dict[str, list[FileNode]] = {}
        for node in self.nodes:
            for name in node.reads():
                readers.setdefault(name, []).append(node)
        return readers

    @functools.cached_property
    def results(self) -> frozenset[str]:
        return frozenset(self.outputs)

    @functools.cached_property
    def outer_names(self) -> tuple[str, ...]:
        """What it reads of the graphs around it."""
        own = {"", *self.names()}
        return tuple(name for name in dict.fromkeys([*self.readers, *self.outputs]) if name not in own)

    def names(self) -> list[str]:
        computed = [name for node in self.nodes for name in node.outputs]
        return [*(x.name for x in self.inputs), *self.initializers, *computed]


@dataclass(frozen=True)
class FileModel:
    graph: FileGraph
    opset: int
    """That of the standard operators, as the file has it. The nodes are those of opset 13 or later."""
    size: int
    """Its bytes, with those of its external data."""
    external_files: tuple[Path, ...] = ()
