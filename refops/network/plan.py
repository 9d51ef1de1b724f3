"""Executing layers in order. Workloads and networks, compiled or not, all run here."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame, expect
from refops.network import profiler
from refops.network.graph import Graph, Layer, NamedTensor
from refops.ops.core.call import check_arithmetic
from refops.ops.core.step import Step
from refops.storage import Tensor
from refops.storage.tensor import wrap

DebugCallback: TypeAlias = Callable[[int, int, Tensor], object]


def check_callback(callback: DebugCallback | None) -> DebugCallback | None:
    expect(callback is None or callable(callback), "callback", repr(callback), "a function, or None")
    return callback


class _Stage(NamedTuple):
    layer: Layer
    step: Step
    sources: tuple[Any, ...]
    """For each operand, a tensor's name, or (layer, slot) for a prepared constant."""
    varying: tuple[int, ...]
    """The operands that depend on the network's inputs."""
    targets: tuple[str, ...]
    last_uses: tuple[str, ...]


class Program:
    """The steps that lead to some tensors, on one array library. It holds no constant's values."""

    def __init__(self, graph: Graph, wanted: tuple[NamedTensor, ...], adapter: Adapter, arithmetic: str) -> None:
        check_arithmetic(arithmetic)
        self.inputs, self.wanted, self.adapter, self.arithmetic = graph.inputs, wanted, adapter, arithmetic
        layers, constants = graph.needed_for(wanted), {x.name for x in graph.constants}
        last_use = {x.name: layer.guid for layer in layers for x in (*layer.outputs, *layer.inputs)}
        kept = constants | {y.name for y in wanted}
        self.varying = {x.name for x in graph.inputs}
        self.stages = []
        for layer in layers:
            names, targets = [x.name for x in layer.inputs], tuple(y.name for y in layer.outputs)
            with blame(layer):
                step = Step(layer.call, arithmetic, adapter, [i for i, name in enumerate(names) if name in constants])
            sources = tuple((layer.guid, slot) if name in constants else name for slot, name in enumerate(names))
            varying = tuple(slot for slot, name in enumerate(names) if name in self.varying)
            self.varying.update(targets if varying else ())
            done = {name for name in (*names, *targets) if last_use[name] == layer.guid} - kept
            self.stages.append(_Stage(layer, step, sources, varying, targets, tuple(done)))
        self.checked = [stage for stage in self.stages if stage.step.checks]
        self.constants = [key for stage in self.stages for key in stage.sources if not isinstance(key, str)]
        self.constants += [y.name for y in wanted if y.name in constants]
        self._arguments = [*self.constants, *(x.name for x in self.inputs)]
        self.threaded = any(stage.step.threaded for stage in self.stages)
        self.compiled = functools.cache(self._compile)
        self.compiled_stage = functools.cache(self._compile_stage)
        self._warm: set[Any] = set()
        self._lock = threading.Lock()

    def _compile(self, mapped: bool, threaded: bool) -> Callable[..., Any]:
        return self.adapter.compile(lambda *arguments: self.run(arguments, mapped), threaded=threaded and self.threaded)

    def _compile_stage(self, step: Step, mapped: tuple[int, ...]) -> Callable[..., Arrays]:
        return self.adapter.compile(lambda *operands: step.run(operands, mapped), threaded=step.threaded)

    def warm_up(self, compiled: Callable[..., Any], *arguments: Array) -> None:
        """Compile for these shapes, once, however many threads ask."""
        key = compiled, *(x.shape for x in arguments)
        with self._lock:
            if key not in self._warm:
                self.adapter.warm_up(compiled, *arguments)
                self._warm.add(key)

    def run(self, arguments: Arrays, mapped: bool, observer: Callable[..., Arrays] | None = None) -> tuple[Any, Any]:
        """The wanted tensors and the checks' reports, from the prepared constants and then the inputs."""
        values, reports = dict(zip(self._arguments, arguments, strict=True)), []
        for stage in self.stages:
            operands, samples = [values[source] for source in stage.sources], stage.varying if mapped else ()
            results = observer(stage, operands, samples) if observer else stage.step.run(operands, samples)
            for slot, name in enumerate(stage.targets):
                values[name] = results[slot]
            if stage.step.checks:
                reports.append(results[len(stage.targets) :])
            for name in stage.last_uses:
                del values[name]
        for y in set(self.wanted) if mapped else ():
            if y.name not in self.varying:
                values[y.name] = self.adapter.xp.broadcast_to(values[y.name], (arguments[-1].shape[0], *y.shape))
        return tuple([values[y.name] for y in self.wanted]), reports


class Plan:
    """A program with its constants, each decoded and laid out once, on the host."""

    def __init__(self, program: Program, constants: Mapping[str, Array], prepared: dict[Any, Array]) -> None:
        self.program, self.adapter, self._warm = program, program.adapter, set[Any]()
        for stage in program.stages:
            fresh = [key for key in stage.sources if not isinstance(key, str) and key not in prepared]
            if fresh:
                with blame(stage.layer), np.errstate(all="ignore"):
                    on_host = Step(stage.layer.call, program.arithmetic, backends.HOST, [slot for _, slot in fresh])
                    for key in fresh:
                        operand = np.asarray(
                            on_host.read(key[1], constants[stage.layer.inputs[key[1]].name]), order="C"
                        )
                        operand.flags.writeable = False
                        prepared[key] = self.adapter.keep(operand)
        self._constants = [
            self.adapter.keep(constants[key]) if isinstance(key, str) else prepared[key] for key in program.constants
        ]

    def warm_up(self, samples: tuple[int, ...] = (), *, threaded: bool = True) -> None:
        if (samples, threaded) not in self._warm:
            zeros = [self.adapter.from_host(np.zeros(samples + x.shape, x.info.dtype)) for x in self.program.inputs]
            self.program.warm_up(self.program.compiled(bool(samples), threaded), *self._constants, *zeros)
            self._warm.add((samples, threaded))

    def __call__(
        self,
        inputs: Sequence[Array],
        *,
        mapped: bool = False,
        threaded: bool = True,
        callback: DebugCallback | None = None,
        alone: bool = False,
    ) -> Arrays:
        """The wanted tensors' stored values. With `mapped`, all have a leading axis of samples.

        `alone` marks a workload, whose one layer is not part of an inference.
        """
        program, adapter = self.program, self.adapter
        if adapter is not backends.HOST:
            inputs = [backends.move(x, adapter) for x in inputs]
        if (callback or profiler.this_thread.profilers) and not adapter.is_tracing():
            with contextlib.nullcontext() if alone else profiler.timed("inference", "Network", adapter.name, 0):
                observer = functools.partial(self._observe, callback)
                return tuple(program.run((*self._constants, *inputs), mapped, observer)[0])
        results, reports = program.compiled(mapped, threaded)(*self._constants, *inputs)
        for stage, report in zip(program.checked, reports, strict=True) if reports else ():
            with blame(stage.layer):
                stage.step.raise_faults(report)
        return tuple(results)

    def _observe(
        self, callback: DebugCallback | None, stage: _Stage, operands: Arrays, mapped: tuple[int, ...]
    ) -> Arrays:
        layer, compiled = stage.layer, self.program.compiled_stage(stage.step, mapped)
        self.program.warm_up(compiled, *operands)
        with blame(layer), profiler.timed(layer.name, layer.op.name, self.adapter.name, layer.guid):
            results: Arrays = compiled(*operands)
            on_host = [self.adapter.to_host(y) for y in results]  # waits for them
            stage.step.raise_faults(results[len(layer.outputs) :])
        if callback:
            for slot, y in enumerate(layer.outputs):
                for sample in on_host[slot] if mapped else [on_host[slot]]:
                    callback(layer.guid, slot, wrap(np.array(sample, y.info.dtype), y.encoding))
        return results
