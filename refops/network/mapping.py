"""Many samples through a network: a few at a time, on all cores."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refops.arrays import backends, threads
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.arrays.pieces import release
from refops.network.graph import Graph
from refops.network.inputs import stored_samples

_MOST_COMPILED = 32  # samples in a compiled group, as a short one is padded
_WORTH_A_THREAD = 2**17  # elements
_ROUND = 2**24  # bytes of input for each thread


def group_size(adapter: Adapter, largest: int, count: int) -> int:
    """How many of `count` samples go through together, when one sample's largest tensor has `largest` elements."""
    fitting = max(adapter.cache // largest, 1)
    if adapter.compiles:  # whatever the count, so that it compiles once
        return 1 << int(math.log2(min(fitting, _MOST_COMPILED)))
    share = math.ceil(count / threads.available())
    return max(1, min(fitting, max(share, _WORTH_A_THREAD // largest)))


def map_groups(
    run: Callable[[list[Array]], Arrays],
    graph: Graph,
    arrays: Sequence[Array],
    group: int,
    *,
    pad: bool,
    threaded: bool,
) -> Arrays:
    """`run` of each group of the samples in some NumPy arrays. With `pad` the last group is as long as the others."""
    count = len(arrays[0])
    outputs = tuple(np.empty((count, *y.shape), y.info.dtype) for y in graph.outputs)

    def run_group(start: int) -> None:
        length = min(group, count - start)
        inputs = stored_samples(graph.inputs, [x[start : start + length] for x in arrays])
        if pad and length < group:
            inputs = [x[np.minimum(np.arange(group), length - 1)] for x in inputs]
        for output, y in zip(outputs, run(inputs), strict=True):
            output[start : start + length] = backends.to_host(y)[:length]

    # In rounds, so that neither the queue nor a mapped file's pages pile up.
    group_bytes = group * max(sum(x[:1].nbytes for x in arrays), 1)
    round_size = group * threads.available() * min(256, max(4, _ROUND // group_bytes))
    for first in range(0, count, round_size):
        starts = range(first, min(first + round_size, count), group)
        if threaded:
            threads.each(run_group, starts)
        else:
            for start in starts:
                run_group(start)
        for x in arrays:
            release(x)
    return outputs
