"""Checking what users give for a network's inputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect, refusal
from refops.network.graph import NamedTensor
from refops.storage import QTensor, Tensor
from refops.storage.tensor import stored_values, wrap


def each_input(
    inputs: Sequence[NamedTensor], function: Callable[[NamedTensor, Tensor], Any], tensors: Sequence[Tensor]
) -> list[Any]:
    """`function` of each input and its tensor. A refusal names the input."""
    if len(tensors) != len(inputs):
        raise refusal("the number of inputs", len(tensors), f"{len(inputs)}: {[x.name for x in inputs]}")
    results: list[Any] = []
    try:
        for x, tensor in zip(inputs, tensors, strict=True):
            results.append(function(x, tensor))
    except RefopsError:
        with blame(f"input {inputs[len(results)].name!r}"):
            raise
    return results


def stored_inputs(inputs: Sequence[NamedTensor], tensors: Sequence[Tensor]) -> list[Array]:
    """The stored values of one sample."""
    return each_input(inputs, lambda x, tensor: x.info.stored(tensor), tensors)


def stored_samples(inputs: Sequence[NamedTensor], tensors: Sequence[Tensor]) -> list[Array]:
    """The same, with a leading axis of samples."""
    return each_input(inputs, lambda x, tensor: x.info.stored(tensor, samples=True), tensors)


def sample_arrays(inputs: Sequence[NamedTensor], tensors: Sequence[Tensor]) -> list[Array]:
    """The arrays of many samples, checked but not read, as they may be lazy or huge."""
    arrays = each_input(inputs, _samples, tensors)
    counts = {x.shape[0] for x in arrays}
    expect(len(counts) == 1, "the number of samples", sorted(counts), "the same for every input, of one or more")
    return arrays


def _samples(x: NamedTensor, tensor: Tensor) -> Array:
    data = stored_values(tensor)
    backends.owner(data)
    expect(data.shape[1:] == x.shape and data.ndim, "the shape", data.shape, f"{x.shape} after an axis of samples")
    expect(not math.isnan(data.shape[0]), "the number of samples", "unknown", "known: call compute_chunk_sizes()")
    none = data[:0, ...]
    x.info.stored(wrap(none, tensor.encoding) if isinstance(tensor, QTensor) else none, samples=True)
    return data
