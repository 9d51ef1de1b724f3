"""Giving users a network's outputs."""

from collections.abc import Sequence
from typing import Any

from refops.arrays.adapter import Array
from refops.network.graph import NamedTensor
from refops.storage.tensor import with_sample_axis, wrap


def packed(outputs: Sequence[NamedTensor], results: Sequence[Array], *, samples: bool = False) -> Any:
    """Stored values as a tensor, or a tuple of them."""
    encodings = [with_sample_axis(y.encoding) if samples else y.encoding for y in outputs]
    return wrap(results[0], encodings[0]) if len(results) == 1 else tuple(map(wrap, results, encodings))
