"""What a guess at a cause is held against: one sample of one tensor."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from refops import ops
from refops.arithmetics import Arithmetic, Rescale
from refops.arrays.adapter import Array
from refops.comparison import operators, sums
from refops.comparison.difference import Difference, errors
from refops.comparison.fitting import Observed, Way
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.network import Layer, Network
from refops.storage import Encoding, Tensor
from refops.storage.tensor import stored_values, wrap

KINDS = (
    *("arithmetic", "runtime", "state", "bias", "zero_point", "scale", "padding", "layout", "shift", "activation"),
    *("accumulator", "rescale", "offset", "stuck", "bit", "channel", "border"),
)
"""The most specific first."""
_PROBED = 512  # elements that rule out most guesses, before any is tried on the whole tensor


@dataclass(frozen=True)
class Cause:
    kind: str
    description: str
    also: tuple["Cause", ...] = ()
    """Causes of other kinds that reproduce the same values."""
    arithmetics: tuple[Arithmetic, ...] = field(default=(), repr=False, compare=False)
    """Those in which the values are right."""
    names_layer: bool = field(default=False, repr=False, compare=False)
    """Whether it puts the fault in the tensor's own layer, and in none before."""

    def __str__(self) -> str:
        return "; or ".join(cause.description for cause in (self, *self.also))

    def as_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "description": self.description, "also": [cause.as_dict() for cause in self.also]}


class Guess(NamedTuple):
    cause: Cause
    holds: Callable[[Any], bool]
    """Whether it reproduces a sample's evidence."""


class OtherState(NamedTuple):
    """The other way to treat state than the one that was asked for."""

    carry: bool
    operands: Callable[[Arithmetic], Sequence[Array]]


@dataclass(eq=False)
class Evidence:
    actual: Array
    """Flat: the tensor's values, or as many of the first as the dump has."""
    expected: Array
    """In the tensor's shape."""
    tolerance: Tolerance

    def seen(self, x: Array) -> Array:
        """As much of a tensor as the dump has."""
        return np.ravel(x)[: self.actual.size]

    @functools.cached_property
    def wrong(self) -> Array:
        """The flat positions of the elements that differ, by more than rounding if they are floats."""
        expected = self.seen(self.expected)
        if self.actual.dtype.kind in "iub":
            return np.flatnonzero(self.actual != expected)
        return np.flatnonzero(abs(errors(self.actual, expected)) > self._near.bound(expected))

    @functools.cached_property
    def probe(self) -> Array:
        """The flat positions of some wrong elements and some of any kind."""
        return np.concatenate([self.wrong[spread(self.wrong.size)], spread(self.actual.size)])

    @functools.cached_property
    def is_stuck(self) -> bool:
        first = np.broadcast_to(self.actual[0], self.actual.shape)
        return first.size > 2 and Tolerance().covers(self.actual, first)

    def reproduces(self, guess: Array | None) -> bool:
        """A guess may have any shape of the right size, so that a view need not be copied unless it is promising."""
        if guess is None or not self._near.covers(self.actual[self.probe], guess.flat[self.probe]):
            return False
        return self._near.covers(self.actual, self.seen(guess))

    def agrees_outside(self, affected: Array) -> bool:
        """Whether the wrong elements all lie where a mask in the tensor's shape says."""
        return bool(np.broadcast_to(affected, self.expected.shape).flat[self.wrong].all())

    @functools.cached_property
    def _near(self) -> Tolerance:
        """A guess that is near shows nothing where the right values are as near."""
        expected, near = self.seen(self.expected), self.tolerance
        if near.drifts and near.rtol:
            finite = np.nan_to_num(abs(expected.astype(np.float64)), posinf=0)
            near = dataclasses.replace(near, atol=near.atol + 10 * near.rtol * float(np.median(finite)))
        return Tolerance() if near.covers(self.actual, expected) else near


@dataclass(eq=False)
class LayerEvidence(Evidence):
    """With the layers that made the tensor from the stored `operands`."""

    part: Network
    operands: Sequence[Array]
    arithmetic: Arithmetic
    rescales: list[Rescale] = field(default_factory=list)
    """The ones to try first, which all layers share."""
    other_state: OtherState | None = None
    is_searched: bool = False
    """Whether many guesses are tried on it, so that it pays to rule them out on a few elements."""

    @property
    def layer(self) -> Layer:
        return self.part.layers[-1]

    def run(self, operands: Sequence[Array] | None = None, arithmetic: Arithmetic | None = None) -> Array | None:
        """What the layers give otherwise, or None if they refuse."""
        try:
            return stored_values(self.part(*(operands or self.operands), arithmetic=arithmetic or self.arithmetic))
        except RefopsError:
            return None

    def is_equal_in(self, arithmetic: Arithmetic) -> bool:
        """Whether the layers give the dump's very integers. Many arithmetics are alike in any one layer."""
        is_one_product = len(self.part.layers) == 1 and self._has_sums
        product = self.product if is_one_product and self.is_searched else None
        if product and not product.probe.fits(Way.of(self.layer, arithmetic)):
            return False
        is_plain = is_one_product and operators.has_plain_product(self.layer, arithmetic)
        key = Way.of(self.layer, arithmetic) if is_plain else arithmetic
        if key not in self._equal:
            guess = self.run(arithmetic=arithmetic)
            self._equal[key] = guess is not None and np.array_equal(self.actual, self.seen(guess))
            if product and guess is not None and not self._equal[key]:
                product.look_at(np.flatnonzero(self.actual != self.seen(guess)))
        return self._equal[key]

    @functools.cached_property
    def _equal(self) -> dict[Any, bool]:
        return {}

    def under(self, arithmetic: Arithmetic) -> "LayerEvidence | None":
        expected = self.run(arithmetic=arithmetic)
        if expected is None:
            return None
        tolerance = Tolerance.promised(self.part.layers, self.part.outputs[0], arithmetic)
        return dataclasses.replace(self, expected=expected, tolerance=tolerance, arithmetic=arithmetic)

    @functools.cached_property
    def inputs(self) -> list[Tensor]:
        """The last layer's operands."""
        values = {x.name: wrap(data, x.encoding) for x, data in zip(self.part.inputs, self.operands, strict=True)}
        values |= self.part.constants
        if computed := [x.name for x in self.layer.inputs if x.name not in values]:
            values |= self.part.trace(*self.operands, names=computed, arithmetic=self.arithmetic)
        return [values[x.name] for x in self.layer.inputs]

    def last(self, inputs: Sequence[Tensor] | None = None, op: Any = None, **changes: Any) -> Array | None:
        """What the last layer gives with other inputs, another operator, `to` or `activation`; None if it refuses."""
        layer, activation = self.layer, changes.get("activation", self.layer.activation)
        try:
            results = operators.apply(layer, inputs or self.inputs, self.arithmetic, changes.get("to"), op)
        except RefopsError:
            return None
        y = results[layer.outputs.index(self.part.outputs[0])]
        y = activation(y, to=self.part.outputs[0].encoding) if activation else y
        return stored_values(y) if y.shape == self.expected.shape else None

    @functools.cached_property
    def unclamped(self) -> Array | None:
        """The last layer's codes without its activation, in 16 bits where the arithmetic allows."""
        layer, y = self.layer, self.part.outputs[0]
        if len(layer.outputs) > 1 or (layer.op.rule.moves and not layer.activation and not operators.bounds(layer.op)):
            return None
        op = ops.Reshape(shape=y.shape) if operators.bounds(layer.op) else layer.op
        if y.encoding.is_quantized and y.encoding.axis is None and y.info.dtype.itemsize == 1:
            wider = Encoding("qsymm_s16", y.encoding.scale, y.encoding.offset)
            if (codes := self.last(op=op, to=wider, activation=None)) is not None:
                return codes
        return self.last(op=op, activation=None) if layer.activation or op is not layer.op else None

    @functools.cached_property
    def product(self) -> "Product | None":
        return Product(self) if self._has_sums else None

    @functools.cached_property
    def _has_sums(self) -> bool:
        return sums.has_sums(self.layer)


class Product:
    """The evidence on a layer that sums products, as rows of channels."""

    def __init__(self, evidence: LayerEvidence) -> None:
        self.layer, shape = evidence.layer, evidence.expected.shape
        self.terms = sums.Terms.of(self.layer, evidence.inputs)
        stored = evidence.actual
        if stored.size < math.prod(shape):
            stored = np.pad(stored.astype(np.float64), (0, math.prod(shape) - stored.size), constant_values=np.nan)
        self._stored = sums.as_rows(self.layer, stored.reshape(shape))
        self._places = np.zeros(0, np.intp)
        self.look_at(evidence.wrong, spread(evidence.actual.size))

    def look_at(self, *positions: Array) -> None:
        """Have the probe cover some of each lot of flat positions too."""
        shape, axis = self.layer.outputs[0].shape, operators.channel_axis(self.layer)
        inner, count = math.prod(shape[axis:][1:]), max(2, _PROBED // 2 // shape[axis])
        flat = np.concatenate([lot[spread(lot.size, count)] for lot in positions])
        self._places = np.union1d(self._places, flat // (inner * shape[axis]) * inner + flat % inner)
        vars(self).pop("probe", None)

    def observed(self, terms: sums.Terms, *, whole: bool) -> Observed:
        """At every place, or at a few."""
        stored = self._stored if whole else self._stored[self._places]
        return Observed.of(self.layer, terms.sums(None if whole else self._places), stored.astype(np.float64))

    @functools.cached_property
    def probe(self) -> Observed:
        return self.observed(self.terms, whole=False)

    @functools.cached_property
    def whole(self) -> Observed:
        return self.observed(self.terms, whole=True)


def spread(size: int, count: int = _PROBED) -> Array:
    """Some positions from all over, in no step with rows or channels."""
    return np.arange(size) if size <= count else (np.arange(count) * 0.6180339887 % 1 * size).astype(np.intp)


def is_telling(own: Difference) -> bool:
    """Whether chance is unlikely to make these very errors come of one of the hundreds of guesses in a search."""
    places = math.lgamma(own.size + 1) - math.lgamma(own.count + 1) - math.lgamma(own.size - own.count + 1)
    return places / math.log(2) + own.count * math.log2(2 * max(own.largest, 1)) >= 14
