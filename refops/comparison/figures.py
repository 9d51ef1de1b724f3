"""What a report wants drawn, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from refops.arrays.adapter import Array

MOST_DETAILS = 3


@dataclass(frozen=True)
class ByLayer:
    """A total and an own figure for each layer."""

    heading: str
    caption: str
    label: str
    layers: Sequence[int]
    total: Sequence[float]
    own: Sequence[float]
    as_bars: bool = False
    mismatches: Sequence[int] = ()
    """The places in these lists to mark."""


@dataclass(frozen=True)
class Detail:
    """One tensor's errors: a histogram of their sizes, and a map of where they lie."""

    heading: str
    caption: str
    counts: Array
    edges: Array
    histogram_label: str
    values: Array
    """In the tensor's shape."""
    map_label: str


Chart: TypeAlias = ByLayer | Detail
