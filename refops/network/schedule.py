"""Many frames at once. Only the layers on a cycle through the state go frame by frame; the rest are mapped."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from refops.arithmetics import Arithmetic, faults
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.network.delay import Delay
from refops.network.graph import Graph, NamedTensor, State
from refops.network.program import Prepared, Program
from refops.network.stage import Values


class Part(NamedTuple):
    program: Program
    states: tuple[State, ...]
    """Those that it carries from frame to frame. With none it is mapped."""
    delay: Delay | None


class Schedule:
    """A graph in parts. Each runs over all the frames before the next starts."""

    def __init__(self, graph: Graph, arithmetic: Arithmetic) -> None:
        self.graph, self.arithmetic = graph, arithmetic
        self.parts: list[Part] = []
        self._exposed = graph.with_state_exposed()
        self._done = {x.name for x in graph.inputs}
        layers = self._exposed.needed_for(self._exposed.outputs)
        self._readers = collections.defaultdict[str, list[str]](list)
        """For each tensor, those that are computed from it directly, in this frame or as the next one's state."""
        self._sources = collections.defaultdict[str, list[str]](list)
        edges = [(x.name, y.name) for layer in layers for x in layer.inputs for y in layer.outputs]
        for source, reader in [*edges, *((state.after.name, state.before.name) for state in graph.states)]:
            self._readers[source].append(reader)
            self._sources[reader].append(source)
        self._varying = _reached([x.name for x in self._exposed.inputs], self._readers)

        for cycle in self._cycles():
            self._add_mapped(source for name in cycle for source in self._sources[name] if source not in cycle)
            self._add_cycle(cycle)
        self._add_mapped((y.name for y in graph.outputs), last=True)

        self.faults = [fault for part in self.parts for fault in part.program.faults]
        self.frame_size = max(part.program.sample_size for part in self.parts)
        self.compiled = functools.cache(self._compile)

    def _cycles(self) -> list[list[str]]:
        """Each state, with the tensors that it both leads to and comes from. Earlier ones come first."""
        found = {}
        for state in self.graph.states:
            before = _reached([state.before.name], self._sources)
            cycle = frozenset(before & _reached([state.before.name], self._readers))
            found[cycle] = len(before)
        return [sorted(cycle) for cycle in sorted(found, key=found.__getitem__)]

    def _add_mapped(self, names: Iterable[str], *, last: bool = False) -> None:
        wanted = [name for name in dict.fromkeys(names) if last or (name in self._varying and name not in self._done)]
        if wanted:
            layers = self._exposed.needed_for(self._tensors(set(wanted) - self._done), self._done)
            made = {y.name for layer in layers for y in layer.outputs} & self._varying
            self._add(self._tensors(dict.fromkeys([*wanted, *self._needed_later(made)])), made, (), last)

    def _add_cycle(self, cycle: Sequence[str]) -> None:
        states = tuple(state for state in self.graph.states if state.before.name in cycle)
        layers = (self.graph.layers[self.graph.producers[name]] for name in cycle if name in self.graph.producers)
        made = {*cycle, *(y.name for layer in layers for y in layer.outputs)}
        self._done.update(state.before.name for state in states)
        self._add([*(state.after for state in states), *self._tensors(self._needed_later(made))], made, states, False)

    def _add(self, outputs: Sequence[NamedTensor], made: set[str], states: tuple[State, ...], last: bool) -> None:
        graph = self._exposed.part(outputs, self._done, cut_outputs=True)
        if last:  # every input, so that their values are checked, and so that there are frames to map over
            inputs = tuple(dict.fromkeys([*self.graph.inputs, *graph.inputs]))
            graph = dataclasses.replace(graph, inputs=inputs, required=self.graph.required)
        program = Program(graph, self.arithmetic)
        self.parts.append(Part(program, states, Delay.of(program, states)))
        self._done.update(made)

    def _needed_later(self, made: set[str]) -> list[str]:
        outputs = {y.name for y in self.graph.outputs}
        return [name for name in sorted(made) if name in outputs or not made.issuperset(self._readers[name])]

    def _tensors(self, names: Iterable[str]) -> list[NamedTensor]:
        return [self.graph.tensors[name] for name in names]

    def _compile(self, adapter: Adapter) -> Callable[..., Any]:
        return adapter.compile(functools.partial(self._run, adapter), threaded=False)

    def _run(
        self, adapter: Adapter, prepared: Sequence[Prepared], frames: Arrays, state: Arrays, counts: Array
    ) -> tuple[Arrays, Arrays, list[faults.Report]]:
        """The outputs, the last state and the reports. Frames where `counts` is false are only padding."""
        values: Values = dict(zip((x.name for x in self.graph.inputs), frames, strict=True))
        carried: Values = dict(zip((x.before.name for x in self.graph.states), state, strict=True))
        reports = []
        for part, constants in zip(self.parts, prepared, strict=True):
            graph = part.program.graph
            if part.delay:
                name, count = part.delay.state.name, adapter.xp.sum(adapter.astype(counts, "int32"))
                carried[name], results = part.delay(adapter, carried[name], values[part.delay.source.name], count)
                found: list[faults.Report] = []
            elif part.states:
                results, found = _frame_by_frame(adapter, part, constants, values, carried, counts)
            else:
                results, found = part.program.run(adapter, constants, [values[x.name] for x in graph.inputs], True)
            values.update(zip((y.name for y in graph.outputs[len(part.states) :]), results, strict=True))
            reports += [_where_counted(adapter, report, counts) for report in found]
        return tuple(values[y.name] for y in self.graph.outputs), tuple(carried.values()), reports


def _frame_by_frame(
    adapter: Adapter, part: Part, prepared: Prepared, values: Values, carried: Values, counts: Array
) -> tuple[Arrays, list[faults.Report]]:
    """A cycle's outputs and reports for all the frames. Its states in `carried` move on."""
    graph, names = part.program.graph, [state.before.name for state in part.states]
    given = [x.name for x in graph.inputs if x.name not in names]

    def step(state: Arrays, frame: Arrays) -> tuple[Arrays, Arrays]:
        is_counted, *inputs = frame
        known = dict(zip([*names, *given], [*state, *inputs], strict=True))
        results, reports = part.program.run(adapter, prepared, [known[x.name] for x in graph.inputs])
        after = results[: len(state)]
        if adapter.compiles:
            after = tuple(adapter.xp.where(is_counted, new, old) for new, old in zip(after, state, strict=True))
        return after, (*results[len(state) :], *reports)

    first = tuple(carried[name] for name in names)
    last, stacked = adapter.scan(step, first, (counts, *(values[name] for name in given)))
    carried.update(zip(names, last, strict=True))
    count = len(graph.outputs) - len(names)
    return stacked[:count], list(stacked[count:])


def _where_counted(adapter: Adapter, report: faults.Report, counts: Array) -> faults.Report:
    has_frames = report is not None and report.ndim == 2
    return adapter.xp.where(counts[:, None], report, 0) if has_frames else report


def _reached(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    found, waiting = set[str](), list(starts)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            waiting += edges.get(name, ())
    return found


schedule_for = functools.lru_cache(16)(Schedule)
