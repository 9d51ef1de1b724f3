"""The kernel of control flow: networks that run inside a layer, and the faults that they find."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from refops.arithmetics import Kernel, faults
from refops.arithmetics.kernel import Operands
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame
from refops.network.constants import kept
from refops.network.network import opened
from refops.network.program import Program, prepare_stage, program_for
from refops.ops.core.maths import Maths
from refops.storage import TensorInfo

Run: TypeAlias = Callable[[str, Sequence[Array]], tuple[Arrays, Array]]
"""Runs the network in a field. It gives the outputs, and the first fault: its number from 1, or 0, and its value."""


class Nested(Kernel):
    """Runs an operator's networks in the layer's own arithmetic."""

    def setup(self) -> None:
        self.programs: dict[str, Program] = {}
        self.numbers: dict[str, int] = {}
        self.names = [name for name in self.call.names if name not in self.op.keywords]
        self.faults = self.op.own_faults()
        for field, network in self.op.networks.items():
            with blame(field):
                self.programs[field] = program_for(opened(network)[0], self.arithmetic)
            self.numbers[field] = len(self.faults)
            self.faults += tuple(faults.within(field, fault) for fault in self.programs[field].faults)

    def prepare(self, xp: Maths, operands: Operands) -> Operands:
        if not self.op.keywords or not operands.keys() >= set(self.op.keywords):
            return operands
        others = {name: x for name, x in operands.items() if name not in self.op.keywords}
        return others | {f"{field}/": self._prepared(xp.adapter, field, operands) for field in self.programs}

    def _prepared(self, adapter: Adapter, field: str, operands: Operands) -> Any:
        program, (_, constants) = self.programs[field], opened(self.op.networks[field])
        given = parameters_of(field, operands)
        if not given:
            return constants.prepared(program, adapter)
        with blame(field):
            return kept(
                adapter, program.prepare({**constants.values, **given}, functools.partial(prepare_stage, adapter))
            )

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        prepared = self._all_prepared(xp.adapter, operands)

        def run(field: str, inputs: Sequence[Array]) -> tuple[Arrays, Array]:
            results, reports = self.programs[field].run(xp.adapter, prepared[field], inputs)
            return results, _first_fault(xp, reports, self.numbers[field])

        return self._controlled(xp, run, [operands[name] for name in self.names])

    def run_samples(self, xp: Maths, operands: Operands, mapped: Collection[str]) -> Arrays | None:
        """A body that all samples go through equally often takes them together. A loop's counter stays one number."""
        if not self.op.is_uniform or not set(mapped) <= set(self.names):
            return None
        program, count = self._mapped_body(frozenset(mapped)), operands[next(iter(mapped))].shape[0]
        prepared, inputs = self._all_prepared(xp.adapter, operands)["body"], program.graph.inputs
        has_samples = [x.name in program.varying for x in inputs]

        def spread(x: Array, info: TensorInfo) -> Array:
            return x if x.ndim > info.ndim else xp.broadcast_to(x, (count, *info.shape))

        def run(field: str, values: Sequence[Array]) -> tuple[Arrays, Array]:
            results, reports = program.run(xp.adapter, prepared, values, mapped=True)
            if self.op.loops:
                results = tuple(y if wanted else y[0, ...] for y, wanted in zip(results, has_samples, strict=True))
            return results, _first_fault(xp, reports, self.numbers[field])

        given = zip(self.names, inputs, has_samples, strict=True)
        results = self._controlled(
            xp, run, [spread(operands[name], x.info) if wanted else operands[name] for name, x, wanted in given]
        )
        return (*map(spread, results, self.call.outputs), *results[len(self.call.outputs) :])

    def _mapped_body(self, mapped: frozenset[str]) -> Program:
        graph = self.programs["body"].graph
        shared = frozenset(x.name for name, x in zip(self.names, graph.inputs, strict=True) if name not in mapped)
        program = program_for(graph, self.arithmetic, shared=shared)
        if self.op.loops:  # what the body makes of the samples comes back to it
            reached = {name for name, y in zip(self.names, graph.outputs, strict=True) if y.name in program.varying}
            if not reached <= mapped:
                return self._mapped_body(mapped | reached)
        return program

    def _all_prepared(self, adapter: Adapter, operands: Operands) -> dict[str, Any]:
        return {
            field: operands[f"{field}/"] if f"{field}/" in operands else self._prepared(adapter, field, operands)
            for field in self.programs
        }

    def _controlled(self, xp: Maths, run: Run, operands: Sequence[Array]) -> Arrays:
        results, fault = self.op.control(xp, run, *operands)
        reports = [xp.where(fault[0] == number, fault, 0) for number in range(1, len(self.faults) + 1)]
        return (*results, *reports)


def parameters_of(field: str, operands: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword operands that stand for constants of one network, by those constants' names."""
    prefix = f"{field}/"
    return {name.removeprefix(prefix): x for name, x in operands.items() if name.startswith(prefix) and name != prefix}


def no_fault(xp: Maths) -> Array:
    return xp.zeros(2, dtype=xp.adapter.dtype("int64"))


def earliest(xp: Maths, earlier: Array, later: Array) -> Array:
    return xp.where(earlier[0] != 0, earlier, later)


def _first_fault(xp: Maths, reports: Sequence[faults.Report], skipped: int) -> Array:
    """Any number of reports as one, which a loop can carry."""
    first = no_fault(xp)
    for number, report in enumerate(reports, skipped + 1):
        if report is not None:
            report = xp.astype(report, first.dtype)
            if report.ndim > 1:
                report = faults.report(xp, report[:, 0] != 0, report[:, 1])
            first = earliest(xp, first, xp.stack([report[0] * number, report[1]]))
    return first
