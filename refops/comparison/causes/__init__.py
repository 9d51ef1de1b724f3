"""The usual reasons for a mismatch. One is named only if it reproduces the values that came."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from refops.comparison.causes import layers, products, runtimes, values
from refops.comparison.causes.evidence import KINDS, Cause, Evidence, Guess, LayerEvidence
from refops.comparison.difference import Difference

__all__ = ["Cause", "Evidence", "LayerEvidence", "explain"]


def explain(first: Evidence, later: Callable[[], Iterable[Any]] = tuple, own: Difference | None = None) -> Cause | None:
    """The most specific cause of a mismatch in one sample and in all the `later` ones, with any others that fit.

    `own` is the error over all of them.
    """
    found: dict[str, Cause] = {}
    with np.errstate(all="ignore"):
        for cause, holds in _guesses(first, own or Difference.between(first.actual, first.seen(first.expected))):
            if cause.kind not in found and holds(first) and all(map(holds, later())):
                found[cause.kind] = cause
    if "shift" in found:
        found.pop("offset", None)  # the same thing, said less well
    if not found:
        return None
    best, *others = (found[kind] for kind in KINDS if kind in found)
    return dataclasses.replace(best, also=tuple(others))


def _guesses(evidence: Evidence, own: Difference) -> Iterator[Guess]:
    if isinstance(evidence, LayerEvidence):
        yield from layers.other_arithmetics(evidence)
        yield from runtimes.guesses(evidence)
    if evidence.is_stuck:  # any gross fault saturates, so nothing more can be told
        yield values.stuck(evidence)
        return
    if isinstance(evidence, LayerEvidence):
        yield from products.guesses(evidence, own) if evidence.product else layers.guesses(evidence, own)
        yield from layers.places(evidence)
    yield from values.guesses(evidence)
