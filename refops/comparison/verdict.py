"""The verdict on one dumped tensor."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from refops.arrays.adapter import Array
from refops.comparison import causes, drift
from refops.comparison.causes import Cause
from refops.comparison.difference import Difference, errors
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.network import NamedTensor, Network
from refops.storage.tensor import stored_values


@dataclass(frozen=True)
class Run:
    """What went into a device and what came out: stored values by name, with an axis of samples."""

    network: Network
    arithmetic: str
    inputs: Mapping[str, Array]
    dumped: Mapping[str, Array]
    has_samples: bool


@dataclass
class TensorComparison:
    """One dumped tensor. Its `own` error is against what the dump's earlier tensors should have led to."""

    tensor: NamedTensor
    layer: int | None
    """Its layer's position in the network, or None for an input."""
    _part: Network = field(repr=False)
    _tolerance: Tolerance = field(repr=False)
    _run: Run = field(repr=False)
    total: Difference = field(default_factory=Difference)
    own: Difference = field(default_factory=Difference)
    _differing: list[int] = field(default_factory=list, repr=False)
    """The samples that have an own error."""
    _first_beyond: int | None = field(default=None, repr=False)
    """The first sample in which an element is too far off."""

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def operator(self) -> str:
        return self._part.layers[-1].label if self._part.layers else "input"

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers that its own error may come from: several, where the dump lacks tensors in between."""
        return tuple(layer.name for layer in self._part.layers)

    @property
    def matches(self) -> bool:
        return self._first_beyond is None and self.own.count <= self._tolerance.most(self.own)

    @property
    def verdict(self) -> str:
        """One of equal, inherited, tolerated and mismatch."""
        if not self.matches:
            return "mismatch"
        if self.own.count:
            return "tolerated"
        return "inherited" if self.total.count else "equal"

    @functools.cached_property
    def cause(self) -> Cause | None:
        """What reproduces the mismatch, in every sample that has it. It is looked for when first asked."""
        found = None
        for sample in self._failures():
            actual = self._actual(sample)
            if self._part.layers:
                operands, arithmetic = self._operands(sample), self._run.arithmetic
                candidates = causes.from_layers(self._part, operands, actual, arithmetic, self._tolerance)
            else:
                candidates = causes.from_values(actual, self._expected(sample), self._tolerance)
            found = next((cause for cause in candidates if found in (None, cause)), None)
            if found is None:
                break
        return found

    def own_errors(self) -> Array:
        """Each element's own error, in the first sample that does not match, or else the first that has any."""
        sample = next(itertools.chain(self._failures(), self._differing), None)
        if sample is None:
            return np.zeros(self.tensor.shape)
        return errors(self._actual(sample), self._expected(sample))

    def add(self, sample: int, reference: Array, earlier: Mapping[str, "TensorComparison"]) -> None:
        """Compare one more sample, after the earlier tensors have."""
        actual, expected = self._actual(sample), reference
        total = own = Difference.between(actual, reference)
        sources = [earlier[x.name] for x in self._part.inputs if x.name in earlier]
        if any(source.total.count for source in sources):
            try:
                expected = self._expected(sample)
            except RefopsError:
                # The dump gives its layer a value that has no right result, such as an index out of range.
                # That is the fault of whichever layer made it, and no tolerance excuses it.
                if all(x.matches for x in earlier.values()):
                    next(x for x in reversed([*earlier.values(), *sources]) if x.own.count)._blame(sample)
                expected = actual
            own = Difference.between(actual, expected)
        index = (sample,) if self._run.has_samples else ()
        self.total, self.own = self.total.then(total, index), self.own.then(own, index)
        if own.count:
            self._differing.append(sample)
            if self._first_beyond is None and self._is_beyond(sample, expected):
                self._first_beyond = sample

    def _blame(self, sample: int) -> None:
        self._first_beyond, self._tolerance = sample, Tolerance()

    def _failures(self) -> Iterator[int]:
        if self._first_beyond is not None:
            yield self._first_beyond
            later = (sample for sample in self._differing if sample > self._first_beyond)
            yield from (sample for sample in later if self._is_beyond(sample, self._expected(sample)))
        elif not self.matches:
            yield from self._differing

    def _is_beyond(self, sample: int, expected: Array) -> bool:
        actual = self._actual(sample)
        if self._tolerance.covers(actual, expected):
            return False
        if not self._tolerance.drifts:
            return True
        gaps = abs(errors(actual, expected))
        beyond = np.where(gaps > self._tolerance.bound(expected), gaps, 0)
        return not drift.explains(self._part, self._operands(sample), beyond, self._run.arithmetic)

    def _actual(self, sample: int) -> Array:
        return self._run.dumped[self.name][sample, ...]

    def _operands(self, sample: int) -> list[Array]:
        dumped, inputs = self._run.dumped, self._run.inputs
        return [(dumped if x.name in dumped else inputs)[x.name][sample, ...] for x in self._part.inputs]

    def _expected(self, sample: int) -> Array:
        if not self._part.layers:
            return self.tensor.info.stored(self._run.inputs[self.name][sample, ...])
        return stored_values(self._part(*self._operands(sample), arithmetic=self._run.arithmetic))
