"""Running a program layer by layer, for a profiler or a debug callback."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from refops.arithmetics import faults
from refops.arithmetics.kernel import Operands
from refops.arithmetics.step import Step
from refops.arrays.adapter import Adapter, Arrays
from refops.errors import blame
from refops.network import profiler
from refops.network.stage import Stage
from refops.storage import Tensor
from refops.storage.tensor import wrap

DebugCallback: TypeAlias = Callable[[int, int, Tensor], object]


def run_stage(
    callback: DebugCallback | None,
    stage: Stage,
    adapter: Adapter,
    prepared: Operands,
    operands: Operands,
    mapped: tuple[str, ...],
) -> Arrays:
    layer, count = stage.layer, len(stage.targets)
    compiled, shapes_seen = _compiled(stage.step, adapter, mapped)
    shapes = tuple(x.shape for x in operands.values())
    if adapter.compiles and shapes not in shapes_seen:  # compiling is no part of the layer's time
        adapter.to_host(compiled(prepared, operands)[0])
        shapes_seen.add(shapes)

    with blame(layer), profiler.timed(layer.name, layer.op.name, adapter.name, layer.guid):
        results = compiled(prepared, operands)
        on_host = [adapter.to_host(y) for y in results[:count]]  # waits for them
        faults.unless_at_fault(adapter, (), stage.step.faults, results[count:])

    if callback:
        for slot, y in enumerate(layer.outputs):
            for sample in on_host[slot] if mapped else [on_host[slot]]:
                callback(layer.guid, slot, wrap(np.array(sample, y.info.dtype), y.encoding))
    return results


@functools.lru_cache(4096)
def _compiled(step: Step, adapter: Adapter, mapped: tuple[str, ...]) -> tuple[Callable[..., Arrays], set[object]]:
    def run(prepared: Operands, operands: Operands) -> Arrays:
        return step.run(adapter, prepared, operands, mapped)

    return adapter.compile(run, threaded=step.size >= adapter.worth_threads), set()
