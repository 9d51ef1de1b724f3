"""Which accumulators and rescalings turn a layer's exact sums into the codes that a device gave."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refops.arithmetics import Accumulator, Arithmetic, Rescale, wide
from refops.arrays.adapter import Array
from refops.arrays.backends import HOST
from refops.comparison import operators
from refops.comparison.sums import bits_for
from refops.network import Layer
from refops.ops.core.maths import Maths
from refops.storage import codec
from refops.storage.rounding import ROUNDINGS

USUAL_WIDTHS = (31, 32, 16, 15, 24, 8)
WIDTHS = (*USUAL_WIDTHS, *(bits for bits in range(30, 0, -1) if bits not in USUAL_WIDTHS), 53)
"""Of multipliers, the likeliest first. No dump tells those between 32 and 53 bits from both."""
_ROUNDINGS: tuple[Any, ...] = ("twice", *ROUNDINGS, "twice_half_up")
_WITH_OWN_WIDTH: tuple[Any, ...] = ("float32", "float64", "reduced")
_SLACK = 1e-6  # steps; for the float64 that estimates are made in


class Way(NamedTuple):
    """How one layer's sums become codes. Without a `rescale`, that is in floats."""

    rescale: Rescale | None
    accumulator: Accumulator

    @staticmethod
    def of(layer: Layer, arithmetic: Arithmetic) -> "Way":
        own = arithmetic.for_layer(layer.name)
        return Way(own.rescale, own.accumulator).for_layer(layer)

    def for_layer(self, layer: Layer) -> "Way":
        """With any exceptions settled, so that equal ways compare equal."""
        rescale, accumulator = self.rescale and self.rescale.for_call(layer.call), self.accumulator.for_call(layer.call)
        return Way(rescale and _plain(rescale), _plain(accumulator))


@dataclass(frozen=True, eq=False)
class Observed:
    """Rows of a layer's sums, beside what the device made of them, which is NaN where the dump has nothing."""

    layer: Layer
    sums: Array
    steps: Array
    """Codes less the output's offset, or floats."""
    scales: Array
    """Of the weights."""
    bounds: tuple[float, float]
    """The clamp, as `steps` are."""

    @staticmethod
    def of(layer: Layer, sums: Array, stored: Array) -> "Observed":
        to, scales = layer.outputs[0].encoding, layer.inputs[1].encoding.scale
        if to.is_float:
            return Observed(layer, sums, stored, np.ones(()), clamp(layer))
        return Observed(layer, sums, stored - to.offset, np.asarray(scales, np.float64), clamp(layer))

    def real(self, rescale: Rescale) -> Array:
        x, to = self.layer.inputs[0].encoding, self.layer.outputs[0].encoding
        return np.ones(()) if to.is_float else rescale.real(x.scale, self.scales, to.scale)

    @functools.cached_property
    def ideal(self) -> Array:
        """The results before any rounding or clamp."""
        return self.sums * self.real(Rescale())

    @functools.cached_property
    def bits(self) -> int:
        return bits_for(self.sums)

    def is_near(self, values: Array, below: Array = 1, above: Array = 1) -> Array:
        """Whether the device's results could come of rounding `values` down or up by at most so much."""
        lowest, highest = self._unclamped
        return ~np.any((values - below > highest) | (values + above < lowest), axis=(-2, -1))

    def fits(self, way: Way) -> bool:
        if self.layer.outputs[0].encoding.is_float:
            rounding = 2e-5 * abs(self.sums).max()
            return bool(self.is_near(self.sums, rounding, rounding))
        if way.rescale is None:  # float32 sums may fall on either side of a tie
            half = 0.5 + 2e-5 * abs(self.ideal).max()
            return bool(self.is_near(self.ideal, half, half))
        scaled = way.rescale.by(self.real(way.rescale))(Maths(HOST), self._held(way.accumulator))
        return bool(self.is_near(scaled, 0, 0))

    def held(self, accumulator: Accumulator) -> Array:
        """The sums as an accumulator leaves them."""
        if accumulator.bits >= self.bits:
            return self.sums
        return sum(limb * 2.0 ** (wide.BITS * i) for i, limb in enumerate(self._held(accumulator)))

    def overflows(self) -> Iterator[Accumulator]:
        """The accumulators that are too narrow for these sums, the widest first."""
        for bits in range(min(self.bits - 1, 64), 1, -1):
            yield from (Accumulator(bits, "wrap"), Accumulator(bits, "saturate"))

    def is_within_reach(self, accumulator: Accumulator) -> bool:
        """Whether even a multiplier of one bit could give the device's results."""
        values = self.held(accumulator) * self.real(Rescale())
        return bool(self.is_near(values, 1 + abs(values) / 2, 1 + abs(values) / 2))

    def plausible(self, accumulator: Accumulator) -> list[Rescale]:
        """The rescalings that an estimate does not rule out, the likeliest first. It is far quicker than `fits`."""
        if not self.is_within_reach(accumulator):
            return []
        held, real = self.held(accumulator), self.real(Rescale())
        (fraction, exponent), widths = np.frexp(real), np.reshape(WIDTHS, (-1, 1, 1))
        values = held * np.ldexp(np.floor(np.ldexp(fraction, widths) + 0.5), exponent - widths)
        first_of_two = np.ldexp(0.5, np.minimum(exponent, 0))

        def near(below: Array, above: Array) -> Array:
            return self.is_near(values, below + _SLACK, above + _SLACK)

        nearest, twice = near(0.5, 0.5), near(0.5 + first_of_two, 0.5 + first_of_two) & (np.ravel(widths) <= 31)
        fit: dict[str, Array] = {
            "twice": twice,
            "twice_half_up": twice,
            "floor": near(1, 0),
            "toward_zero": near(values >= 0, values <= 0),
        }
        fit = dict.fromkeys(_ROUNDINGS, nearest) | fit
        found = [
            _rescale(bits, rounding) for i, bits in enumerate(WIDTHS) for rounding in _ROUNDINGS if fit[rounding][i]
        ]
        reach = 0.5 + abs(held * real) / 2**14 + _SLACK
        if self.is_near(held * real, reach, reach):
            found += [_rescale(31, rounding) for rounding in _WITH_OWN_WIDTH]
        return sorted(found, key=lambda rescale: WIDTHS.index(rescale.multiplier_bits))

    @functools.cached_property
    def _unclamped(self) -> tuple[Array, Array]:
        """The lowest and the highest that each result can have been before the clamp."""
        low, high = self.bounds
        beyond = (self.steps < low) | (self.steps > high)
        lowest = np.where(beyond, np.inf, np.where(self.steps == low, -np.inf, self.steps))
        return lowest, np.where(self.steps == high, np.inf, self.steps)

    def _held(self, accumulator: Accumulator) -> wide.Wide:
        if self.bits <= 32:
            return accumulator.add(Maths(HOST), [self.sums.astype(np.int32)])
        return accumulator.add(Maths(HOST), [limb.astype(np.int32) for limb in wide.of(self.sums.astype(np.int64), 5)])


def clamp(layer: Layer) -> tuple[float, float]:
    """The ends of a layer's results: in steps from the output's zero, unless they are floats."""
    to = layer.outputs[0].encoding
    low, high = operators.bounds(layer.activation) or (-np.inf, np.inf)
    if to.is_float:
        return float(to.encode(low)), float(to.encode(high))
    return codec.code(low, to) - to.offset, codec.code(high, to) - to.offset


def usual_rescales() -> list[Rescale]:
    once = [_rescale(bits, rounding) for bits in USUAL_WIDTHS for rounding in ROUNDINGS]
    return [*(_rescale(31, rounding) for rounding in ("twice", "twice_half_up", *_WITH_OWN_WIDTH)), *once]


def describe(way: Rescale | Accumulator) -> str:
    if isinstance(way, Accumulator):
        return f"an accumulator that {way.overflow}s at {way.bits} bits"
    precision = "" if way.precision == "float64" else f", worked out in {way.precision!r}"
    if way.rounding in _WITH_OWN_WIDTH:
        return f"{way.rounding!r} rescaling{precision}"
    return f"{way.rounding!r} rounding with a multiplier of {way.multiplier_bits} bits{precision}"


@functools.lru_cache(1024)
def _plain(way: Any) -> Any:
    return dataclasses.replace(way, exceptions=None)


@functools.cache
def _rescale(bits: int, rounding: Any) -> Rescale:
    return Rescale(bits, rounding)
