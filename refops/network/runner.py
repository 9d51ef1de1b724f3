"""A network on one backend, in one arithmetic."""

import contextlib
import functools
import importlib
from collections.abc import Sequence
from typing import Any

import array_api_compat
import numpy as np

from refops.arithmetics import Arithmetic, faults
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import expect
from refops.network import mapping, profiler, watching
from refops.network.constants import Constants
from refops.network.graph import Graph
from refops.network.inputs import sample_arrays, stored_inputs, stored_samples
from refops.network.outputs import packed
from refops.network.program import program_for
from refops.network.schedule import schedule_for
from refops.network.stream import Stream
from refops.ops import Pad
from refops.storage import INT64, Tensor


class Runner:
    """What `Network.compile` gives. Results come on the inputs' array library, whatever the backend.

    It compiles on the first call and on the first `map`. Threads may share it, and it pickles.
    """

    def __init__(self, graph: Graph, constants: Constants, backend: str | Adapter, arithmetic: Arithmetic) -> None:
        self._adapter = backend if isinstance(backend, Adapter) else backends.named(backend)
        if isinstance(backend, str) and _has_wide_integers(graph, constants):
            self._adapter = self._adapter.with_int64()
        self.backend = backend if isinstance(backend, str) else backend.name
        self.arithmetic = arithmetic
        self._graph, self._constants = graph, constants
        self._program = program_for(graph, arithmetic)
        self._prepared = constants.prepared(self._program, self._adapter)
        self._callback: watching.DebugCallback | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._graph, self._constants, self.backend, self.arithmetic)

    def __repr__(self) -> str:
        return f"<Runner on {self.backend}, in {self.arithmetic} arithmetic, of {len(self._graph.layers)} layers>"

    def register_debug_callback(self, callback: watching.DebugCallback | None) -> None:
        """Have `callback(layer's guid, slot, tensor)` called with a copy of each layer's outputs. None ends that."""
        expect(callback is None or callable(callback), "callback", repr(callback), "a function, or None")
        self._callback = callback

    def __call__(self, *inputs: Tensor) -> Any:
        """The output, or a tuple of them."""
        stored = stored_inputs(self._graph.inputs, inputs)
        return packed(self._graph.outputs, self.on_library(stored, backends.common(stored)))

    def map(self, *inputs: Tensor) -> Any:
        """The outputs for many samples. Inputs and outputs have one more leading axis.

        Samples go through a few at a time, on all cores, so a memory-mapped input is never held whole.
        For Dask arrays the result is lazy.
        """
        arrays, outputs = sample_arrays(self._graph.inputs, inputs), self._graph.outputs
        if any(map(array_api_compat.is_dask_array, arrays)):
            dask = importlib.import_module("refops.adapters.dask")
            results = dask.map_blocks(self.map_on_host, arrays, [y.info for y in outputs])
        elif (library := backends.common(arrays)).is_tracing():
            results = self.on_stored(stored_samples(self._graph.inputs, arrays), mapped=True)
        else:
            results = tuple(map(library.keep, self.map_on_host([backends.to_host(x) for x in arrays])))
        return packed(outputs, results, samples=True)

    def stream(self) -> Stream:
        """A new stream, at the initial state. It carries the state from each frame to the next."""
        stepper = Runner(self._graph.with_state_exposed(), self._constants, self._adapter, self.arithmetic)

        def step(inputs: Sequence[Array]) -> Arrays:
            stepper._callback = self._callback
            return stepper.on_stored(inputs)

        schedule = functools.partial(schedule_for, self._graph, self.arithmetic)
        return Stream(self._graph, self._constants, self._adapter, schedule, step, self._is_watched)

    def _is_watched(self) -> bool:
        return bool(self._callback or profiler.this_thread.profilers)

    # For the rest of refops: on stored values that are already checked

    def on_stored(
        self, inputs: Sequence[Array], *, mapped: bool = False, threaded: bool = True, alone: bool = False
    ) -> Arrays:
        """The outputs, on the backend. They may share memory with the inputs and the constants.

        With `mapped` all have an axis of samples. `alone` marks a workload, which is no part of an inference.
        """
        program, adapter = self._program, self._adapter
        if adapter is not backends.HOST:
            inputs = [backends.move(x, adapter) for x in inputs]
        if self._is_watched() and not adapter.is_tracing():
            program = program_for(self._graph, self.arithmetic, literal=True)
            prepared = self._constants.prepared(program, adapter)
            run_stage = functools.partial(watching.run_stage, self._callback)
            with contextlib.nullcontext() if alone else profiler.timed("inference", "Network", adapter.name, 0):
                results, reports = program.run(adapter, prepared, inputs, mapped, run_stage)
        else:
            results, reports = program.compiled(adapter, mapped, threaded)(self._prepared, *inputs)
        return faults.unless_at_fault(adapter, results, program.faults, reports) if reports else results

    def on_library(self, inputs: Sequence[Array], library: Adapter) -> Arrays:
        """The outputs of one sample, as arrays of `library` that are the caller's own."""
        if library is self._adapter:
            return library.detach(self.on_stored(inputs), inputs)
        if self._adapter is backends.HOST:
            inputs = [backends.to_host(x) for x in inputs]
        results = zip(self.on_stored(inputs), self._graph.outputs, strict=True)
        return tuple([library.keep(np.array(backends.to_host(y), to.info.dtype)) for y, to in results])

    def map_on_host(self, arrays: Sequence[Array]) -> Arrays:
        """`map`, from NumPy arrays to stored values."""
        is_watched = self._is_watched()
        group = 1 if is_watched else mapping.group_size(self._adapter, self._program.sample_size, len(arrays[0]))
        run = functools.partial(self.on_stored, mapped=True, threaded=False)
        return mapping.map_groups(run, self._graph, arrays, group, pad=self._adapter.compiles, threaded=not is_watched)

    def warm_up(self) -> None:
        """Compile for single calls now."""
        if self._adapter.compiles:
            zeros = [self._adapter.from_host(np.zeros(x.shape, x.info.dtype)) for x in self._graph.inputs]
            self._program.compiled(self._adapter, False, True)(self._prepared, *zeros)


def _has_wide_integers(graph: Graph, constants: Constants) -> bool:
    """Whether the network itself holds a plain integer that needs more than 32 bits."""
    values = [constants.values[x.name] for x in graph.constants if x.encoding == INT64]
    values += [layer.op.value for layer in graph.layers if isinstance(layer.op, Pad) and layer.call.to == INT64]
    return any(np.any((x < -(2**31)) | (x >= 2**31)) for x in values)
