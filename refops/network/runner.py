"""A network on one backend: single calls, and mapping over samples."""

import importlib
import math
import mmap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import array_api_compat
import numpy as np

from refops.arrays import backends, threads
from refops.arrays.adapter import Array, Arrays
from refops.errors import expect
from refops.network import profiler
from refops.network.graph import NamedTensor
from refops.network.plan import DebugCallback, check_callback
from refops.storage import QTensor, Tensor
from refops.storage.tensor import stored_values, with_sample_axis, wrap

if TYPE_CHECKING:
    from refops.network.network import Network

_MOST_SAMPLES = 32  # in a compiled group, as a short one is padded
_WORTH_A_THREAD = 2**17  # elements


class Runner:
    """What `Network.compile` gives. Results come on the inputs' array library, whatever the backend.

    It compiles on the first call and on the first `map`. Threads may share it, and it pickles.
    """

    def __init__(self, network: "Network", backend: str, arithmetic: str) -> None:
        self.network, self.backend, self.arithmetic = network, backend, arithmetic
        self._plan = network.plan(backends.named(backend), arithmetic)
        self._callback: DebugCallback | None = None
        layers = [stage.layer for stage in self._plan.program.stages]
        tensors = (*network.inputs, *(y for layer in layers for y in layer.outputs))
        self._largest = max([1, *(x.info.size for x in tensors)])

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.network, self.backend, self.arithmetic)

    def __repr__(self) -> str:
        return f"<Runner on {self.backend}, in {self.arithmetic} arithmetic, of {self.network!r}>"

    def register_debug_callback(self, callback: DebugCallback | None) -> None:
        """Have `callback(layer's guid, slot, tensor)` called with a copy of each layer's outputs. None ends that."""
        self._callback = check_callback(callback)

    def __call__(self, *inputs: Tensor) -> Any:
        """The output, or a tuple of them."""
        stored = self.network.stored_inputs(inputs)
        library = backends.common(stored)
        if self._plan.adapter is backends.HOST:
            stored = [backends.to_host(x) for x in stored]
        results = self._plan(stored, callback=self._callback)
        if library is self._plan.adapter:
            results = library.detach(results, stored)
        else:
            pairs = zip(results, self.network.outputs, strict=True)
            results = tuple([library.keep(np.array(self._plan.adapter.to_host(y), to.info.dtype)) for y, to in pairs])
        return _packed([wrap(y, to.encoding) for y, to in zip(results, self.network.outputs, strict=True)])

    def map(self, *inputs: Tensor) -> Any:
        """The outputs for many samples. Inputs and outputs have one more leading axis.

        Samples go through a few at a time, on all cores, so a memory-mapped input is never held whole.
        For Dask arrays the result is lazy.
        """
        arrays = self.sample_arrays(inputs)
        if any(map(array_api_compat.is_dask_array, arrays)):
            results = importlib.import_module("refops.adapters.dask").map_blocks(self, arrays)
        elif (library := backends.common(arrays)).is_tracing():
            results = self._plan(self.network.stored_samples(arrays), mapped=True)
        else:
            results = tuple(map(library.keep, self.map_on_host([backends.to_host(x) for x in arrays])))
        outputs = zip(results, self.network.outputs, strict=True)
        return _packed([wrap(y, with_sample_axis(to.encoding)) for y, to in outputs])

    def sample_arrays(self, inputs: Sequence[Tensor]) -> list[Array]:
        """The arrays of `map`'s inputs, checked but not read."""
        arrays = self.network.each_input(_samples, inputs)
        counts = {x.shape[0] for x in arrays}
        expect(len(counts) == 1, "the number of samples", sorted(counts), "the same for every input, of one or more")
        return arrays

    def map_on_host(self, arrays: Sequence[Array]) -> Arrays:
        """`map`, from NumPy arrays to stored values."""
        count, adapter = len(arrays[0]), self._plan.adapter
        group = max(adapter.cache // self._largest, 1)
        outputs = tuple(np.empty((count, *y.shape), y.info.dtype) for y in self.network.outputs)
        observed = bool(self._callback or profiler.this_thread.profilers)
        if observed:
            group = 1
        elif not adapter.compiles:
            group = max(1, min(group, max(math.ceil(count / threads.available()), _WORTH_A_THREAD // self._largest)))
        elif count:
            group = 2 ** int(math.log2(min(group, _MOST_SAMPLES)))
            self._plan.warm_up((group,), threaded=False)

        def work(start: int) -> None:
            pieces = [x[start : start + group] for x in arrays]
            stored, length = self.network.stored_samples(pieces), len(pieces[0])
            if adapter.compiles and length < group:  # one shape, so that it compiles once
                stored = [x[np.minimum(np.arange(group), length - 1)] for x in stored]
            results = self._plan(stored, mapped=True, threaded=False, callback=self._callback)
            for output, y in zip(outputs, results, strict=True):
                output[start : start + length] = adapter.to_host(y)[:length]

        # In rounds, so that neither the queue nor a mapped file's pages pile up.
        sample_bytes = sum(x[:1].nbytes for x in arrays) or 1
        per_round = group * threads.available() * min(256, max(4, 2**24 // (group * sample_bytes)))
        for first in range(0, count, per_round):
            starts = range(first, min(first + per_round, count), group)
            for _ in map(work, starts) if observed else threads.each(work, starts):
                pass
            for x in arrays:
                release(x)
        return outputs


def _samples(x: NamedTensor, tensor: Tensor) -> Array:
    """Checks the type and shape on no samples at all, as the array may be lazy or huge."""
    data = stored_values(tensor)
    backends.owner(data)
    expect(data.shape[1:] == x.shape and data.ndim, "the shape", data.shape, f"{x.shape} after an axis of samples")
    expect(not math.isnan(data.shape[0]), "the number of samples", "unknown", "known: call compute_chunk_sizes()")
    none = data[:0, ...]
    x.info.stored(wrap(none, tensor.encoding) if isinstance(tensor, QTensor) else none, samples=True)
    return data


def release(x: Array) -> None:
    """Give back the pages of a file that is mapped read-only. They are read again if they are needed."""
    while isinstance(x, np.ndarray):
        x = x.base
    if isinstance(x, mmap.mmap) and memoryview(x).readonly and hasattr(mmap, "MADV_DONTNEED"):
        x.madvise(mmap.MADV_DONTNEED)


def _packed(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
