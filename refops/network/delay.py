"""A cycle that is only a delay line, as in a streaming convolution, needs no loop: its frames are windows on a line."""

import math
from typing import NamedTuple

import numpy as np

from refops.arithmetics import moving
from refops.arithmetics.kernels.formula import Formula
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.arrays.windows import Grid
from refops.network.graph import NamedTensor, State
from refops.network.program import Program


class Delay(NamedTuple):
    """Flattened, the state and then each frame's `source` make one line. A frame's tensors are runs of that."""

    state: NamedTensor
    source: NamedTensor
    outputs: tuple[NamedTensor, ...]
    starts: tuple[int, ...]
    """Where each output begins on the line, in the first frame."""

    @classmethod
    def of(cls, program: Program, states: tuple[State, ...]) -> "Delay | None":
        """For a cycle's program, whose first outputs are the next states."""
        graph = program.graph
        if len(states) != 1 or len(graph.inputs) != 2 or states[0].before not in graph.inputs:
            return None
        state = states[0].before
        (source,) = (x for x in graph.inputs if x != state)
        places = {state.name: np.arange(state.info.size), source.name: state.info.size + np.arange(source.info.size)}
        for stage in program.stages:
            is_formula = isinstance(getattr(stage.step, "kernel", None), Formula) and not stage.layer.activation
            moves = moving.sources_of(stage.layer.call) if is_formula and not stage.constants else ()
            if not moves:
                return None
            joined = np.concatenate([places[x.name] for x in stage.layer.inputs])
            places.update({name: joined[move] for name, move in zip(stage.targets, moves, strict=True)})
        runs = [moving.as_slice(places.get(y.name, np.zeros(0))) for y in graph.outputs]
        starts = [run.start for run in runs if isinstance(run, slice)]
        is_line = len(starts) == len(runs) and starts[0] == source.info.size > 0
        return cls(state, source, graph.outputs[1:], tuple(starts[1:])) if is_line else None

    def __call__(self, adapter: Adapter, state: Array, frames: Array, count: Array) -> tuple[Array, Arrays]:
        """The state after the first `count` frames, and the outputs of all."""
        xp, step = adapter.xp, self.source.info.size
        line = adapter.materialize(xp.concat([xp.reshape(state, (-1,)), xp.reshape(frames, (-1,))]))
        results = []
        for y, start in zip(self.outputs, self.starts, strict=True):
            width = math.gcd(step, y.info.size)  # elements that stay together
            pixels = xp.reshape(line[start : start + (frames.shape[0] - 1) * step + y.info.size], (1, -1, width))
            grid = Grid((y.info.size // width,), (step // width,), (1,), (frames.shape[0],))
            results.append(xp.reshape(adapter.windows.patches(pixels, grid), (frames.shape[0], *y.shape)))
        after = adapter.pick(line, count * step + xp.arange(self.state.info.size, dtype=count.dtype), 0)
        return xp.reshape(after, self.state.shape), tuple(results)
