"""Errors that no cause reproduces, in words: their sign, their size and their place."""

import numpy as np

from refops.arrays.adapter import Array
from refops.comparison.causes.evidence import Evidence
from refops.comparison.causes.values import UNLIKELY
from refops.comparison.difference import errors, is_float, percent

_MOST_LISTED = 6


def describe(evidence: Evidence, channel_axis: int = -1) -> str:
    wrong = evidence.wrong
    actual = evidence.actual[wrong]
    gaps = errors(actual, evidence.seen(evidence.expected)[wrong])
    if not wrong.size:
        return "no element differs"
    size = _size(abs(gaps), "" if is_float(actual) else " step")
    if wrong.size == 1:
        return f"one element is too {'high' if gaps[0] > 0 else 'low'}, {size}"
    held = f"; all of them hold {actual[0].item():g}" if wrong.size > 2 and np.all(actual == actual[0]) else ""
    return f"the wrong elements are {_sign(gaps)}, {size}, and lie {_place(evidence, channel_axis)}{held}"


def _sign(gaps: Array) -> str:
    high = np.mean(gaps > 0)
    if high in (0, 1):
        return f"all too {'high' if high else 'low'}"
    return f"too high in {percent(high)} of cases and too low in the rest"


def _size(sizes: Array, unit: str) -> str:
    typical, largest = float(np.median(sizes)), float(sizes.max())
    units = f"{unit}s" if unit and largest != 1 else unit
    return (
        f"by {largest:.3g}{units}"
        if sizes.min() == largest
        else f"typically by {typical:.3g} and at most by {largest:.3g}{units}"
    )


def _place(evidence: Evidence, channel_axis: int) -> str:
    shape, wrong, size = evidence.expected.shape, evidence.wrong, evidence.actual.size
    names = {channel_axis % len(shape): "channel"}
    if len(shape) == 4:
        names |= dict(zip([axis for axis in (1, 2, 3) if axis not in names], ("row", "column"), strict=False))
    found = []
    last = np.unravel_index(size - 1, shape)
    for axis, indices in enumerate(np.unravel_index(wrong, shape)):
        length = shape[axis] if any(last[:axis]) else last[axis] + 1  # as far as the dump goes
        hit = np.flatnonzero(np.bincount(indices))
        # A channel that its clamp always hides is no clue, so most must be spared.
        if hit.size <= length / 2 and (hit.size / length) ** (wrong.size - hit.size) < UNLIKELY:
            found.append(_listed(hit, names.get(axis), axis))
    if found:
        return "only in " + " and ".join(found)
    if ((wrong[-1] - wrong[0] + 1) / size) ** (wrong.size - 2) < UNLIKELY and wrong[-1] - wrong[0] < 0.9 * size:
        return f"only from element {wrong[0]} to {wrong[-1]} of {size}, in memory order"
    return "all over"


def _listed(indices: Array, name: str | None, axis: int) -> str:
    if indices.size > 2 and np.all(np.diff(indices) == 1):
        which = f"{indices[0]} to {indices[-1]}"
    else:
        which = ", ".join(map(str, indices[:_MOST_LISTED])) + (", ..." if indices.size > _MOST_LISTED else "")
    if name is None:
        return f"axis {axis}'s {which}"
    return f"{name}s {which}" if indices.size > 1 else f"{name} {which}"
