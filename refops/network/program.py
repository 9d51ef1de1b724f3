"""The one interpreter. Networks, workloads, gradients and the bodies of loops all run here."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refops.arithmetics import Arithmetic, faults
from refops.arithmetics.kernel import Operands
from refops.arithmetics.step import Step
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame
from refops.network.graph import Graph, Layer
from refops.ops.core.maths import Maths

Values: TypeAlias = dict[str, Any]
"""By the tensor's name."""


class Stage(NamedTuple):
    """A layer in a program. The dicts give the tensor's name for each operand's."""

    layer: Layer
    step: Step
    constants: dict[str, str]
    operands: dict[str, str]
    mapped: tuple[str, ...]
    """The operands that depend on the graph's inputs."""
    targets: tuple[str, ...]
    last_uses: tuple[str, ...]
    """The tensors that nothing needs after it."""


class Prepared(NamedTuple):
    """What a program needs of the constants."""

    stages: tuple[Operands, ...]
    outputs: Values


class Program:
    """The steps from a graph's inputs to its outputs, in one arithmetic. It holds no constant's values.

    With `folds`, layers that depend on no input run once, with the preparing of the constants.
    """

    def __init__(self, graph: Graph, arithmetic: Arithmetic, *, folds: bool = True) -> None:
        self.graph, self.arithmetic = graph, arithmetic
        self.folded: list[Stage] = []
        self.stages: list[Stage] = []
        self._varying = {x.name for x in graph.inputs}
        self._known = {x.name for x in graph.constants} - self._varying
        self._outputs = [y.name for y in graph.outputs]

        layers, kept = graph.needed_for(graph.outputs, self._varying), set(self._outputs)
        last_readers = {x.name: layer for layer in layers for x in (*layer.outputs, *layer.inputs)}
        last_readers = {name: layer for name, layer in last_readers.items() if name not in kept}
        for layer in layers:
            with blame(layer):
                self._add(layer, last_readers, folds)

        self.faults = [_unequal(name, values) for name, values in graph.required.items()]
        self.faults += [faults.within(stage.layer, fault) for stage in self.stages for fault in stage.step.faults]
        self.sample_size = max([1, *(graph.tensors[name].info.size for name in self._varying)])
        """The elements of the largest tensor that depends on the inputs."""
        self.compiled = functools.cache(self._compile)

    def _add(self, layer: Layer, last_readers: Mapping[str, Layer], folds: bool) -> None:
        sources = dict(zip(layer.call.names, (x.name for x in layer.inputs), strict=True))
        targets, arithmetic = tuple(y.name for y in layer.outputs), self.arithmetic.for_layer(layer.name)
        if folds and self._known.issuperset(sources.values()):
            self.folded.append(Stage(layer, Step(layer.call, arithmetic), {}, sources, (), targets, ()))
            self._known.update(targets)
            return
        constants = {operand: name for operand, name in sources.items() if name in self._known}
        operands = {operand: name for operand, name in sources.items() if name not in self._known}
        mapped = tuple(operand for operand, name in operands.items() if name in self._varying)
        if mapped:
            self._varying.update(targets)
        done = {name for name in (*operands.values(), *targets) if last_readers.get(name) is layer}
        step = Step(layer.call, arithmetic, constants)
        self.stages.append(Stage(layer, step, constants, operands, mapped, targets, tuple(done)))

    def prepare(self, constants: Mapping[str, Array], each: Callable[[Stage, Values], Operands]) -> Prepared:
        """`each` is `prepare_stage` for the library that will run it, or keeps the results of that."""
        values = dict(constants)
        for stage in self.folded:
            operands = {operand: values[name] for operand, name in stage.operands.items()}
            values.update(zip(stage.targets, _run_now(stage, operands), strict=True))
        stages = tuple(each(stage, values) for stage in self.stages)
        return Prepared(stages, {name: values[name] for name in self._outputs if name in self._known})

    def walk(self, values: Values, evaluate: Callable[[int, Stage], Arrays]) -> list[faults.Report]:
        """Go through the stages, adding to `values` what `evaluate(position, stage)` gives. Gives the reports."""
        reports: list[faults.Report] = []
        for position, stage in enumerate(self.stages):
            results = evaluate(position, stage)
            values.update(zip(stage.targets, results, strict=False))
            if stage.step.faults:
                reports += results[len(stage.targets) :]
            for name in stage.last_uses:
                del values[name]
        return reports

    def run(
        self,
        adapter: Adapter,
        prepared: Prepared,
        inputs: Sequence[Array],
        mapped: bool = False,
        run_stage: Callable[..., Arrays] | None = None,
    ) -> tuple[Arrays, list[faults.Report]]:
        """The stored outputs, and a report for each of the `faults`. With `mapped` all have an axis of samples.

        `run_stage(stage, *arguments)` stands in for `stage.step.run(*arguments)`, as to watch it.
        """
        values = dict(zip([x.name for x in self.graph.inputs], inputs, strict=True))

        def evaluate(position: int, stage: Stage) -> Arrays:
            operands = {operand: values[name] for operand, name in stage.operands.items()}
            arguments = adapter, prepared.stages[position], operands, stage.mapped if mapped else ()
            return run_stage(stage, *arguments) if run_stage else stage.step.run(*arguments)

        reports = self.check_inputs(adapter, values) + self.walk(values, evaluate)
        values.update(prepared.outputs)
        if mapped:
            for y in {y for y in self.graph.outputs if y.name not in self._varying}:
                values[y.name] = adapter.xp.broadcast_to(values[y.name], (inputs[0].shape[0], *y.shape))
        return tuple([values[name] for name in self._outputs]), reports

    def check_inputs(self, adapter: Adapter, values: Values) -> list[faults.Report]:
        """Reports on the inputs that must have certain values."""
        reports = []
        for name, required in self.graph.required.items():
            xp, x = Maths(adapter), values[name]
            differs = xp.asarray(x) != xp.constant(required, required.dtype.name)
            reports.append(faults.report(xp, differs, xp.cast(xp.asarray(x), "int32")))
        return reports

    def _compile(self, adapter: Adapter, mapped: bool, threaded: bool) -> Callable[..., Any]:
        def run(prepared: Prepared, *inputs: Array) -> Any:
            return self.run(adapter, prepared, inputs, mapped)

        is_large = any(stage.step.size >= adapter.cache for stage in self.stages)
        return adapter.compile(run, threaded=threaded and is_large)


@functools.lru_cache(64)
def program_for(graph: Graph, arithmetic: Arithmetic, folds: bool = True) -> Program:
    """Shared by the networks of one graph, so that other weights need no compiling."""
    return Program(graph, arithmetic, folds=folds)


def prepare_stage(target: Adapter, stage: Stage, values: Values) -> Operands:
    constants = {operand: values[name] for operand, name in stage.constants.items()}
    adapter = backends.common(constants.values())
    with blame(stage.layer), np.errstate(all="ignore"):
        return stage.step.prepare(adapter, {name: backends.move(x, adapter) for name, x in constants.items()}, target)


def _run_now(stage: Stage, operands: Operands) -> Arrays:
    adapter, count = backends.common(operands.values()), len(stage.targets)
    with blame(stage.layer), np.errstate(all="ignore"):
        results = stage.step.run(adapter, {}, {name: backends.move(x, adapter) for name, x in operands.items()})
        return faults.unless_at_fault(adapter, results[:count], stage.step.faults, results[count:])


def _unequal(name: str, required: Array) -> faults.Explain:
    return lambda value: f"input {name!r}: the value holds {value}, expected {required.tolist()}, as declared"
