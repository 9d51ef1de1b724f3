"""A layer's place in a program, and the walk through such stages."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from refops.arithmetics import faults
from refops.arithmetics.kernel import Operands
from refops.arrays.adapter import Adapter, Arrays
from refops.network.graph import Layer

Values: TypeAlias = dict[str, Any]
"""By the tensor's name."""


class Stage(NamedTuple):
    """The dicts give the tensor's name for each operand's."""

    layer: Layer
    step: Any
    """A Step, or what stands in for the steps of several layers, of which `layer` is the last."""
    constants: dict[str, str]
    operands: dict[str, str]
    mapped: tuple[str, ...]
    """The operands that depend on the graph's inputs."""
    targets: tuple[str, ...]
    key: tuple[object, ...]
    """Stages with equal keys make the same of the same constants."""
    last_uses: tuple[str, ...] = ()
    """The tensors that nothing needs after it."""


def run_stages(
    stages: Sequence[Stage],
    adapter: Adapter,
    prepared: Sequence[Operands],
    values: Values,
    mapped: bool = False,
    run: Callable[..., Arrays] | None = None,
) -> list[faults.Report]:
    """Add the stages' results to `values`, and give their reports.

    `run(stage, *arguments)` stands in for `stage.step.run(*arguments)`, as to watch it or to add a gradient.
    """
    reports: list[faults.Report] = []
    for stage, constants in zip(stages, prepared, strict=True):
        operands = {}
        for operand, name in stage.operands.items():
            operands[operand] = values[name]
        samples = stage.mapped if mapped else ()
        if run:
            results = run(stage, adapter, constants, operands, samples)
        else:
            results = stage.step.run(adapter, constants, operands, samples)
        for slot, name in enumerate(stage.targets):
            values[name] = results[slot]
        if stage.step.faults:
            reports += results[len(stage.targets) :]
        for name in stage.last_uses:
            del values[name]
    return reports
