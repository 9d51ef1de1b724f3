"""The one interpreter. Networks, workloads, gradients and the bodies of loops all run here."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refops.arithmetics import Arithmetic, faults
from refops.arithmetics.kernel import Operands
from refops.arithmetics.step import Step
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame
from refops.network import fusion, parts
from refops.network.graph import Graph, Layer
from refops.network.stage import Stage, Values, run_stages
from refops.ops.core.maths import Maths


class Prepared(NamedTuple):
    """What a program needs of the constants."""

    stages: tuple[Operands, ...]
    outputs: Values


class Program:
    """The steps from a graph's inputs to its outputs, in one arithmetic. It holds no constant's values.

    Unless it is `literal`, layers that depend on no input run once, with the preparing of the constants, and
    chains of elementwise layers become tables. The inputs named in `shared` are the same for all mapped samples.
    """

    def __init__(
        self, graph: Graph, arithmetic: Arithmetic, *, literal: bool = False, shared: Collection[str] = ()
    ) -> None:
        self.graph, self.arithmetic = graph, arithmetic
        self.folded: list[Stage] = []
        self._inputs, self._outputs = [x.name for x in graph.inputs], [y.name for y in graph.outputs]
        self.varying = {x.name: x for x in graph.inputs if x.name not in shared}
        """The tensors that differ from sample to sample."""
        self._known = {x.name for x in graph.constants}.difference(self._inputs)

        stages = []
        for layer in graph.needed_for(graph.outputs, set(self._inputs)):
            with blame(layer):
                if not literal and all(x.name in self._known for x in layer.inputs):
                    self.folded.append(self._stage(layer, frozenset()))
                    self._known.update(y.name for y in layer.outputs)
                else:
                    stages.append(self._stage(layer, self._known))
        self.stages = _with_last_uses(stages if literal else fusion.fused(stages, self._outputs), self._outputs)

        self.faults = [_unequal(name, values) for name, values in graph.required.items()]
        self.faults += [faults.within(stage.layer, fault) for stage in self.stages for fault in stage.step.faults]
        self.sample_size = max([1, *(x.info.size for x in self.varying.values())])
        """The elements of the largest tensor that depends on the inputs."""
        self._is_split = not literal and len(self.stages) > parts.MOST_STAGES
        self._compiled: dict[tuple[Adapter, bool, bool], Callable[..., Any]] = {}

    def _stage(self, layer: Layer, known: frozenset[str] | set[str]) -> Stage:
        sources = dict(zip(layer.call.names, (x.name for x in layer.inputs), strict=True))
        constants = {operand: name for operand, name in sources.items() if name in known}
        operands = {operand: name for operand, name in sources.items() if name not in known}
        mapped = tuple(operand for operand, name in operands.items() if name in self.varying)
        if mapped:
            self.varying.update({y.name: y for y in layer.outputs})
        step = Step(layer.call, self.arithmetic.for_layer(layer.name), constants)
        targets = tuple(y.name for y in layer.outputs)
        return Stage(layer, step, constants, operands, mapped, targets, key=(layer.guid, *constants))

    def prepare(self, constants: Mapping[str, Array], each: Callable[[Stage, Values], Operands]) -> Prepared:
        """`each` is `prepare_stage` for the library that will run it, or keeps the results of that."""
        values = dict(constants)
        for stage in self.folded:
            operands = {operand: values[name] for operand, name in stage.operands.items()}
            values.update(zip(stage.targets, _run_now(stage, operands), strict=True))
        stages = tuple(each(stage, values) for stage in self.stages)
        return Prepared(stages, {name: values[name] for name in self._outputs if name in self._known})

    def run(
        self,
        adapter: Adapter,
        prepared: Prepared,
        inputs: Sequence[Array],
        mapped: bool = False,
        run_stage: Callable[..., Arrays] | None = None,
        in_parts: parts.InParts | None = None,
    ) -> tuple[Arrays, list[faults.Report]]:
        """The stored outputs, and a report for each of the `faults`. With `mapped` all have an axis of samples."""
        values = dict(zip(self._inputs, inputs, strict=True))
        reports = self.check_inputs(adapter, values)
        if in_parts:
            reports += in_parts(prepared.stages, values)
        else:
            reports += run_stages(self.stages, adapter, prepared.stages, values, mapped, run_stage)
        values.update(prepared.outputs)
        if mapped:
            count = next(x.shape[0] for name, x in zip(self._inputs, inputs, strict=True) if name in self.varying)
            for y in {y for y in self.graph.outputs if y.name not in self.varying}:
                values[y.name] = adapter.xp.broadcast_to(values[y.name], (count, *y.shape))
        return tuple([values[name] for name in self._outputs]), reports

    def check_inputs(self, adapter: Adapter, values: Values) -> list[faults.Report]:
        """Reports on the inputs that must have certain values."""
        reports = []
        for name, required in self.graph.required.items():
            xp, x = Maths(adapter), values[name]
            differs = xp.asarray(x) != xp.constant(required, required.dtype.name)
            reports.append(faults.report(xp, differs, xp.cast(xp.asarray(x), "int32")))
        return reports

    def compiled(self, adapter: Adapter, mapped: bool, threaded: bool) -> Callable[..., Any]:
        """`run`, as a function of what was prepared and the inputs. Threads that ask together get the same one."""
        key = adapter, mapped, threaded
        return self._compiled.get(key) or self._compiled.setdefault(key, self._compile(*key))

    def _compile(self, adapter: Adapter, mapped: bool, threaded: bool) -> Callable[..., Any]:
        threaded = threaded and any(stage.step.size >= adapter.worth_threads for stage in self.stages)
        if adapter.compiles and self._is_split:
            in_parts = parts.InParts(self.stages, self.varying, adapter, mapped, threaded)
            return lambda prepared, *inputs: self.run(adapter, prepared, inputs, mapped, in_parts=in_parts)
        return adapter.compile(lambda prepared, *inputs: self.run(adapter, prepared, inputs, mapped), threaded=threaded)


@functools.lru_cache(64)
def program_for(
    graph: Graph, arithmetic: Arithmetic, literal: bool = False, shared: frozenset[str] = frozenset()
) -> Program:
    """Shared by the networks of one graph, so that other weights need no compiling."""
    return Program(graph, arithmetic, literal=literal, shared=shared)


def prepare_stage(target: Adapter, stage: Stage, values: Values) -> Operands:
    constants = {operand: values[name] for operand, name in stage.constants.items()}
    adapter = backends.common(constants.values())
    constants = {name: backends.move(x, adapter) for name, x in constants.items()}
    with blame(stage.layer), np.errstate(all="ignore"):
        prepared: Operands = stage.step.prepare(adapter, constants, target)
    return prepared


def _with_last_uses(stages: Sequence[Stage], outputs: Sequence[str]) -> list[Stage]:
    needed, marked = set(outputs), []
    for stage in reversed(stages):
        touched = {*stage.operands.values(), *stage.targets}
        marked.append(stage._replace(last_uses=tuple(touched - needed)))
        needed |= touched
    return marked[::-1]


def _run_now(stage: Stage, operands: Operands) -> Arrays:
    adapter, count = backends.common(operands.values()), len(stage.targets)
    with blame(stage.layer), np.errstate(all="ignore"):
        results = stage.step.run(adapter, {}, {name: backends.move(x, adapter) for name, x in operands.items()})
        return faults.unless_at_fault(adapter, results[:count], stage.step.faults, results[count:])


def _unequal(name: str, required: Array) -> faults.Explain:
    return lambda value: f"input {name!r}: the value holds {value}, expected {required.tolist()}, as declared"
