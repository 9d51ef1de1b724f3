"""Faults in values, such as a bad index. Compiled code cannot raise, so it gives reports beside its results."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from refops.arrays.adapter import Adapter, Array, Arrays
from refops.errors import RefopsError
from refops.ops.core.maths import Maths

Explain: TypeAlias = Callable[[int], str]
"""Words a fault, given the integer that its report holds."""
Report: TypeAlias = Array
"""Two integers for each sample: whether there is a fault, and the first value at fault. None if there can be none."""


def report(xp: Maths, bad: Array, values: Array, has_samples: bool = False) -> Report:
    """On the first of some integer `values` where `bad` holds."""
    if 0 in bad.shape:
        return None
    shape = (bad.shape[0], -1) if has_samples else (-1,)
    bad, values = xp.reshape(bad, shape), xp.reshape(values, shape)
    first = xp.take_along_axis(values, xp.argmax(xp.astype(bad, xp.int8), axis=-1, keepdims=True), axis=-1)
    return xp.concat([xp.astype(xp.any(bad, axis=-1, keepdims=True), values.dtype), first], axis=-1)


def within(place: object, explain: Explain) -> Explain:
    return lambda value: f"{place}: {explain(value)}"


def unless_at_fault(adapter: Adapter, results: Arrays, faults: Sequence[Explain], reports: Sequence[Report]) -> Arrays:
    """The results, unless a report has a fault. In a traced function that is raised when the function runs."""
    pairs = [(explain, report) for explain, report in zip(faults, reports, strict=True) if report is not None]

    def raise_first(*reports: Array) -> None:
        for (explain, _), report in zip(pairs, reports, strict=True):
            for is_bad, value in np.reshape(report, (-1, 2)).tolist():
                if is_bad:
                    raise RefopsError(explain(value))

    return adapter.guard(results, [report for _, report in pairs], raise_first) if pairs else results
