"""A model's entry points."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    """An entry point of a model, with its own names for tensors. The values are the tensors' names."""

    name: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    graph: int = 0
    """The number of its subgraph in the file."""
