"""The kernel of control flow: networks that run inside a layer, and the faults that they find."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from refops.arithmetics import Kernel, faults
from refops.arithmetics.kernel import Operands
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import blame
from refops.network.constants import kept
from refops.network.network import opened
from refops.network.program import Program, prepare_stage, program_for
from refops.ops.core.maths import Maths

Run: TypeAlias = Callable[[str, Sequence[Array]], tuple[Arrays, Array]]
"""Runs the network in a field. It gives the outputs, and the first fault: its number from 1, or 0, and its value."""


class Nested(Kernel):
    """Runs an operator's networks in the layer's own arithmetic."""

    def setup(self) -> None:
        self.programs: dict[str, Program] = {}
        self.numbers: dict[str, int] = {}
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
        names = [name for name in self.call.names if name not in self.op.keywords]
        prepared = {
            field: operands[f"{field}/"] if f"{field}/" in operands else self._prepared(xp.adapter, field, operands)
            for field in self.programs
        }

        def run(field: str, inputs: Sequence[Array]) -> tuple[Arrays, Array]:
            results, reports = self.programs[field].run(xp.adapter, prepared[field], inputs)
            return results, _first_fault(xp, reports, self.numbers[field])

        results, fault = self.op.control(xp, run, *(operands[name] for name in names))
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
            first = earliest(xp, first, xp.stack([report[0] * number, report[1]]))
    return first
