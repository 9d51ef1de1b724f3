"""The usual reasons for a mismatch. One is named only if it reproduces the values that came."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from refops.comparison import sums
from refops.comparison.causes import layers, products, runtimes, values
from refops.comparison.causes.evidence import KINDS, Cause, Evidence, Guess, LayerEvidence, OtherState, is_telling
from refops.comparison.difference import Difference

__all__ = ["Cause", "Evidence", "LayerEvidence", "OtherState", "explain"]


def explain(samples: Callable[[], Iterable[Evidence]], own: Difference) -> Cause | None:
    """The most specific cause of the mismatch in all of some samples, with any others that fit.

    `own` is the error over all of them. Causes are found on a few samples, and any that refutes one joins those.
    """
    few = list(itertools.islice(samples(), 1))
    with np.errstate(all="ignore"):
        while found := _found(few, own):
            later = itertools.islice(samples(), 1, None)
            refuting = next((x for x in later if not all(guess.holds(x) for guess in found.values())), None)
            if refuting is None:
                best, *others = (found[kind].cause for kind in KINDS if kind in found)
                return dataclasses.replace(best, also=tuple(others))
            few.append(refuting)
    return None


def _found(few: list[Evidence], own: Difference) -> dict[str, Guess]:
    """Of each kind, the first guess that holds."""
    first, found = few[0], dict[str, Guess]()

    def try_each(guesses: Iterable[Guess], *, of_one_kind: bool = False) -> None:
        for guess in guesses:
            if guess.cause.kind not in found and all(map(guess.holds, few)):
                found[guess.cause.kind] = guess
                if of_one_kind:
                    return

    if isinstance(first, LayerEvidence):
        first.is_searched = True
        try_each(layers.other_arithmetics(tuple(few)), of_one_kind=True)
        if not found:
            try_each(layers.other_state(first), of_one_kind=True)
        try_each(runtimes.guesses(first))
    if first.is_stuck:  # any gross fault saturates, so nothing more can be told
        try_each([values.stuck(first)])
        return found
    if isinstance(first, LayerEvidence):
        if sums.has_integer_sums(first.layer) and is_telling(own):
            try_each(products.other_rescales(first), of_one_kind=True)
        # Where only rounding is amiss, any fault that happens to change nothing would fit too.
        if not found.keys() & {"arithmetic", "rescale"}:
            try_each(products.guesses(first, own) if first.product else layers.guesses(first, own))
            try_each(layers.places(first))
    try_each(values.guesses(first))
    if "shift" in found:
        found.pop("offset", None)  # the same thing, said less well
    return found
