"""Running a network with state over the frames of a recording."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from refops.arithmetics import faults
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.arrays.pieces import release
from refops.errors import blame, expect
from refops.network.constants import Constants
from refops.network.graph import Graph
from refops.network.inputs import sample_arrays, stored_inputs, stored_samples
from refops.network.outputs import packed
from refops.network.schedule import Schedule
from refops.storage import Tensor
from refops.storage.tensor import wrap

_RUN = 2**20  # elements of the largest tensor, over the frames that go through together
_MOST_COMPILED = 256  # frames in a compiled run, as a short one is padded


class Stream:
    """What `Runner.stream` gives: it carries the network's state from each frame to the next.

    Results come on the inputs' array library. After an error the state is as it was before the call.
    """

    def __init__(
        self,
        graph: Graph,
        constants: Constants,
        adapter: Adapter,
        schedule: Callable[[], Schedule],
        step: Callable[[Sequence[Array]], Arrays],
        is_watched: Callable[[], bool],
    ) -> None:
        self._graph, self._constants, self._adapter = graph, constants, adapter
        self._schedule, self._step, self._is_watched = schedule, step, is_watched
        self.reset()

    def reset(self) -> None:
        """Go back to the initial state."""
        self._state: Arrays = tuple(self._constants.values[x.before.name] for x in self._graph.states)

    @property
    def state(self) -> dict[str, Tensor]:
        """A copy of the state, by name, on NumPy. Set it to go back there, or to set a part."""
        pairs = zip((x.before for x in self._graph.states), self._state, strict=True)
        return {x.name: wrap(np.array(backends.to_host(data), x.info.dtype), x.encoding) for x, data in pairs}

    @state.setter
    def state(self, values: Mapping[str, Tensor]) -> None:
        expect(isinstance(values, Mapping), "state", type(values), "a dict, by name")
        tensors = {x.before.name: x.before for x in self._graph.states}
        state = dict(zip(tensors, self._state, strict=True))
        for name, value in values.items():
            expect(name in tensors, "a name in state", repr(name), f"one of {list(tensors)}")
            with blame(f"state {name!r}"):
                state[name] = np.array(backends.to_host(tensors[name].info.stored(value)), tensors[name].info.dtype)
        self._state = tuple(state.values())

    def __call__(self, *frame: Tensor) -> Any:
        """The output for one frame, or a tuple of them."""
        stored = stored_inputs(self._graph.inputs, frame)
        outputs, self._state = self._one([backends.to_host(x) for x in stored], self._state)
        return packed(self._graph.outputs, [backends.common(stored).keep(y) for y in outputs])

    def feed(self, *frames: Tensor) -> Any:
        """The outputs for frames that follow each other. Inputs and outputs have one more leading axis."""
        arrays = sample_arrays(self._graph.inputs, frames)
        outputs = self.feed_on_host([backends.to_host(x) for x in arrays])
        return packed(self._graph.outputs, [backends.common(arrays).keep(y) for y in outputs], samples=True)

    def feed_on_host(self, arrays: Sequence[Array]) -> Arrays:
        """`feed`, from NumPy arrays to stored values."""
        count, state = len(arrays[0]), self._state
        outputs = tuple(np.empty((count, *y.shape), y.info.dtype) for y in self._graph.outputs)
        length = 1 if self._is_watched() else self._run_length()
        for start in range(0, count, length):
            frames = stored_samples(self._graph.inputs, [x[start : start + length] for x in arrays])
            if length == 1:
                results, state = self._one([x[0, ...] for x in frames], state)
            else:
                results, state = self._many(frames, state, length)
            for output, y in zip(outputs, results, strict=True):
                output[start : start + length] = y
            for x in arrays:
                release(x)
        self._state = state
        return outputs

    def _one(self, frame: list[Array], state: Arrays) -> tuple[Arrays, Arrays]:
        # A new state may be a view of the frame, which its owner may change.
        results, count = self._step([*map(np.array, frame), *state]), len(self._graph.outputs)
        outputs = zip(results, self._graph.outputs, strict=False)
        return tuple([np.array(backends.to_host(y), to.info.dtype) for y, to in outputs]), results[count:]

    def _many(self, frames: list[Array], state: Arrays, length: int) -> tuple[Arrays, Arrays]:
        schedule, adapter, count = self._schedule(), self._adapter, len(frames[0])
        picked = np.minimum(np.arange(length if adapter.compiles else count), count - 1)
        counts = np.arange(len(picked)) < count
        move = functools.partial(backends.move, adapter=adapter)
        prepared = [self._constants.prepared(part.program, adapter) for part in schedule.parts]
        outputs, state, reports = schedule.compiled(adapter)(
            prepared, [move(x[picked]) for x in frames], [move(x) for x in state], move(counts)
        )
        faults.unless_at_fault(adapter, (), schedule.faults, reports)
        return tuple(adapter.to_host(y)[:count] for y in outputs), state

    def _run_length(self) -> int:
        fitting = max(_RUN // self._schedule().frame_size, 1)
        return min(fitting, _MOST_COMPILED) if self._adapter.compiles else fitting
