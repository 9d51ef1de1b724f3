"""The verdict on one dumped tensor."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from refops.arithmetics import Arithmetic
from refops.arrays.adapter import Array
from refops.comparison import causes, drift, operators
from refops.comparison.causes import Cause, pattern
from refops.comparison.difference import Difference, errors
from refops.comparison.run import Run
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.network import NamedTensor, Network
from refops.storage.tensor import stored_values


@dataclass
class TensorComparison:
    """One dumped tensor. Its `own` error is against what the dump's earlier tensors should have led to."""

    tensor: NamedTensor
    layer: int | None
    """Its layer's position in the network, or None for an input."""
    _part: Network = field(repr=False)
    _tolerance: Tolerance = field(repr=False)
    _run: Run = field(repr=False)
    _arithmetic: Arithmetic = field(repr=False)
    total: Difference = field(default_factory=Difference)
    own: Difference = field(default_factory=Difference)
    _differing: list[int] = field(default_factory=list, repr=False)
    """The samples that have an own error."""
    _first_beyond: int | None = field(default=None, repr=False)
    """The first sample in which an element is too far off."""
    _expected_there: Array = field(default=None, repr=False)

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
    def compared(self) -> int:
        """How many of each sample's elements the dump has: all, or the first few."""
        return self.total.size // self._run.samples

    @property
    def is_partial(self) -> bool:
        return self.name in self._run.dump.starts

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
        if self.matches or not self.own.count:
            return None
        return causes.explain(lambda: map(self._evidence, self._failures()), self.own)

    @functools.cached_property
    def pattern(self) -> str | None:
        """The sign, size and place of its own errors, in the first sample that does not match."""
        if self.matches or not self.own.count:
            return None
        axis = operators.channel_axis(self._part.layers[-1]) if self._part.layers else -1
        return pattern.describe(self._evidence(next(self._failures())), axis)

    def is_explained_by(self, arithmetic: Arithmetic) -> bool:
        """Whether a cause says that it is right in that arithmetic."""
        return self.cause is not None and any(arithmetic in x.arithmetics for x in (self.cause, *self.cause.also))

    def is_equal_in(self, arithmetic: Arithmetic) -> bool:
        """Whether that arithmetic makes just the dump's values of the dump's earlier tensors."""
        for sample in range(self._run.samples):
            try:
                y = self._part(*self._run.operands(self._part, sample, arithmetic), arithmetic=arithmetic)
            except RefopsError:
                return False
            if Difference.between(self._run.actual(self.name, sample), stored_values(y)).count:
                return False
        return True

    def own_errors(self) -> Array:
        """Each element's own error, in the first sample that does not match, or else the first that has any.

        It is 0 where the dump lacks the element.
        """
        sample = next(itertools.chain(self._failures(), self._differing), None)
        if sample is None:
            return np.zeros(self.tensor.shape)
        actual = self._run.actual(self.name, sample)
        gaps = errors(actual, np.ravel(self._expected(sample))[: actual.size])
        return np.pad(gaps, (0, self.tensor.info.size - actual.size)).reshape(self.tensor.shape)

    def add(self, sample: int, reference: Array, earlier: "Tensors", *, has_strayed: bool) -> None:
        """Compare one more sample, after the earlier tensors have.

        `has_strayed` says that the device's state may no longer be the reference's.
        """
        actual = self._run.actual(self.name, sample)
        total = Difference.between(actual, reference)
        expected = self._own_reference(sample, reference, earlier, has_strayed)
        if expected is None:
            own = Difference(actual.size)
        else:
            own = total if expected is reference else Difference.between(actual, expected)
        index = (sample,) if self._run.has_samples else ()
        self.total, self.own = self.total.then(total, index), self.own.then(own, index)
        if own.count:
            self._differing.append(sample)
            if self._first_beyond is None and self._is_beyond(sample, expected):
                self._first_beyond, self._expected_there = sample, np.array(expected)

    def _own_reference(self, sample: int, reference: Array, earlier: "Tensors", has_strayed: bool) -> Array | None:
        """What its layers should have made of the device's inputs to them, or None if that cannot be known."""
        inner = (y.name for layer in self._part.layers[:-1] for y in layer.outputs) if self._run.dump.starts else ()
        if any(name in earlier and earlier[name].is_partial and not earlier[name].matches for name in inner):
            return None  # a tensor on the way is wrong, and the dump has only its start
        sources = [earlier[x.name] for x in self._part.inputs if x.name in earlier and x.name != self.name]
        if any(source.is_partial and not source.matches for source in sources):
            return None
        if not any(source.total.count for source in sources) and not (has_strayed and self._run.has_state(self._part)):
            return reference
        try:
            return self._expected(sample)
        except RefopsError:
            # The dump gives its layer a value that has no right result, such as an index out of range.
            # That is the fault of whichever layer made it, and no tolerance excuses it.
            if all(x.matches for x in earlier.values()):
                next(x for x in reversed([*earlier.values(), *sources]) if x.own.count)._blame(sample)
            return None

    def _blame(self, sample: int) -> None:
        self._first_beyond, self._tolerance = sample, Tolerance()

    def _failures(self) -> Iterator[int]:
        if self._first_beyond is not None:
            yield self._first_beyond
            later = (sample for sample in self._differing if sample > self._first_beyond)
            is_exact = self._tolerance == Tolerance()
            yield from (sample for sample in later if is_exact or self._is_beyond(sample, self._expected(sample)))
        elif not self.matches:
            yield from self._differing

    def _is_beyond(self, sample: int, expected: Array) -> bool:
        actual, operands = self._run.actual(self.name, sample), self._operands(sample) if self._tolerance.drifts else ()
        return not drift.allows(self._tolerance, self._part, operands, actual, expected, self._arithmetic)

    def _evidence(self, sample: int) -> causes.Evidence:
        actual, expected = self._run.actual(self.name, sample), self._expected(sample)
        if not self._part.layers:
            return causes.Evidence(actual, expected, self._tolerance)
        other_state = None
        if self._run.samples > 1 and self._run.has_state(self._part):
            other = self._run.with_other_state
            other_state = causes.OtherState(other.carry, functools.partial(other.operands, self._part, sample))
        layers = self._part, self._operands(sample), self._arithmetic
        return causes.LayerEvidence(actual, expected, self._tolerance, *layers, self._run.rescales, other_state)

    def _operands(self, sample: int) -> list[Array]:
        return self._run.operands(self._part, sample, self._arithmetic)

    def _expected(self, sample: int) -> Array:
        if sample == self._first_beyond and self._expected_there is not None:
            return self._expected_there
        if not self._part.layers:
            return self.tensor.info.stored(self._run.inputs[self.name][sample, ...])
        return stored_values(self._part(*self._operands(sample), arithmetic=self._arithmetic))


Tensors: TypeAlias = Mapping[str, TensorComparison]
