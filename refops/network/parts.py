"""Stages compiled in parts: side by side, equal parts once, and at a cost in proportion to their number."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refops.arithmetics import faults
from refops.arithmetics.kernel import Operands
from refops.arrays import threads
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.network.graph import NamedTensor
from refops.network.stage import Stage, Values, run_stages

MOST_STAGES = 48  # in a part; most periods of a repeating graph divide it


@dataclass(frozen=True)
class _Part:
    """Equal to any other that computes the same, whatever the tensors' names."""

    stages: Sequence[Stage] = field(compare=False)
    inputs: tuple[str, ...] = field(compare=False)
    outputs: tuple[str, ...] = field(compare=False)
    spent: tuple[str, ...] = field(compare=False)
    """The inputs that nothing needs after it."""
    signature: Any

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "_Part":
        made = dict.fromkeys(name for stage in stages for name in stage.targets)
        read = dict.fromkeys(name for stage in stages for name in stage.operands.values() if name not in made)
        dropped = {name for stage in stages for name in stage.last_uses}
        outputs = tuple(name for name in made if name not in dropped)
        numbers = {name: number for number, name in enumerate([*read, *made])}
        wiring = tuple(
            (stage.step.signature, stage.mapped, *((key, numbers[name]) for key, name in stage.operands.items()))
            for stage in stages
        )
        signature = wiring, tuple(numbers[name] for name in outputs)
        return cls(stages, tuple(read), outputs, tuple(dropped.intersection(read)), signature)


class InParts:
    """What `run_stages` does, with each part compiled."""

    def __init__(
        self,
        stages: Sequence[Stage],
        varying: Mapping[str, NamedTensor],
        adapter: Adapter,
        mapped: bool,
        threaded: bool,
    ) -> None:
        self.varying, self.adapter, self.mapped = varying, adapter, mapped
        count = max(2, math.ceil(len(stages) / MOST_STAGES))
        length = MOST_STAGES if count > 4 else math.ceil(len(stages) / count)
        self.runs = [slice(*pair) for pair in itertools.pairwise([*range(0, len(stages), length), len(stages)])]
        self.parts = [_Part.of(stages[run]) for run in self.runs]
        self.functions = [_compiled(part, adapter, mapped, threaded) for part in self.parts]
        self._lock, self._is_compiled = threading.Lock(), False

    def __call__(self, prepared: Sequence[Operands], values: Values) -> list[faults.Report]:
        if not self._is_compiled and not self.adapter.is_tracing():
            self._compile_all(prepared, next(iter(values.values())).shape[:1] if self.mapped else ())
        reports = []
        for run, part, function in zip(self.runs, self.parts, self.functions, strict=True):
            results, found = function(prepared[run], *[values[name] for name in part.inputs])
            values.update(zip(part.outputs, results, strict=True))
            reports += found
            for name in part.spent:
                del values[name]
        return reports

    def _compile_all(self, prepared: Sequence[Operands], samples: tuple[int, ...]) -> None:
        """By running each part on zeros, which needs none of the others."""

        def run_on_zeros(position: int) -> None:
            inputs = [self.varying[name].info for name in self.parts[position].inputs]
            zeros = [self.adapter.from_host(np.zeros(samples + x.shape, x.dtype)) for x in inputs]
            self.functions[position](prepared[self.runs[position]], *zeros)

        with self._lock, ThreadPoolExecutor(threads.configured()) as pool:
            if not self._is_compiled:
                list(pool.map(run_on_zeros, {function: i for i, function in enumerate(self.functions)}.values()))
            self._is_compiled = True


@functools.lru_cache(256)
def _compiled(part: _Part, adapter: Adapter, mapped: bool, threaded: bool) -> Callable[..., Any]:
    def run(prepared: Sequence[Operands], *inputs: Array) -> tuple[Arrays, list[faults.Report]]:
        values = dict(zip(part.inputs, inputs, strict=True))
        reports = run_stages(part.stages, adapter, prepared, values, mapped)
        return tuple(values[name] for name in part.outputs), reports

    return adapter.compile(run, threaded=threaded)
