"""The usual reasons for a mismatch. One is named only if it reproduces the values that came."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from refops.comparison import sums
from refops.comparison.causes import layers, products, runtimes, values
from refops.comparison.causes.evidence import KINDS, Cause, Evidence, Guess, LayerEvidence, OtherState, is_telling
from refops.comparison.difference import Difference

__all__ = ["Cause", "Evidence", "LayerEvidence", "OtherState", "explain"]


def explain(first: Evidence, later: Callable[[], Iterable[Any]] = tuple, own: Difference | None = None) -> Cause | None:
    """The most specific cause of a mismatch in one sample and in all the `later` ones, with any others that fit.

    `own` is the error over all of them.
    """
    found: dict[str, Cause] = {}
    own = own or Difference.between(first.actual, first.expected)

    def try_each(guesses: Iterable[Guess], *, of_one_kind: bool = False) -> None:
        for cause, holds in guesses:
            if cause.kind not in found and holds(first) and all(map(holds, later())):
                found[cause.kind] = cause
                if of_one_kind:
                    return

    with np.errstate(all="ignore"):
        if isinstance(first, LayerEvidence):
            try_each(layers.other_arithmetics(first), of_one_kind=True)
            if not found:
                try_each(layers.other_state(first), of_one_kind=True)
            try_each(runtimes.guesses(first))
            if sums.has_integer_sums(first.layer) and is_telling(own) and not first.is_stuck:
                try_each(products.other_rescales(first), of_one_kind=True)
        if first.is_stuck:  # any gross fault saturates, so nothing more can be told
            try_each([values.stuck(first)])
        else:
            try_each(values.guesses(first))
            if isinstance(first, LayerEvidence):
                # Where only rounding is amiss, any fault that happens to change nothing would fit too.
                if not found.keys() & {"arithmetic", "rescale"}:
                    try_each(products.guesses(first, own) if first.product else layers.guesses(first, own))
                try_each(layers.places(first))
    if "shift" in found:
        found.pop("offset", None)  # the same thing, said less well
    if not found:
        return None
    best, *others = (found[kind] for kind in KINDS if kind in found)
    return dataclasses.replace(best, also=tuple(others))
