"""Searching for the rescaling and the accumulator that fit all the layers of a dump."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from refops.arithmetics import Accumulator, Arithmetic, Rescale
from refops.comparison import fitting, sums
from refops.comparison.causes.evidence import LayerEvidence, Product
from refops.comparison.fitting import Observed, Way
from refops.comparison.run import Run
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.network import Network
from refops.storage.tensor import stored_values

_MOST_SUMS = 2**19  # further samples are left to the final check, once there are this many
_MOST_WAYS = 12  # that are put to that check
_MOST_BASES = 2  # where each way takes a run of many layers
_WIDEST = Accumulator(64)
_PRECISIONS: tuple[Any, ...] = ("float64", "float32_product", "float32")


class Search:
    """It works on the layers whose sums the dump shows: those with no other such layer since their dumped inputs.

    Their sums are computed once. Each way is tried on a few of them, and only then on all.
    """

    def __init__(self, run: Run, base: Arithmetic) -> None:
        self.run = run
        parts = [run.part(name) for name in (*run.dump.values, *run.dump.starts)]
        self.parts = sorted(filter(sums.has_products, parts), key=lambda part: len(part.layers))
        shown = [part for part in self.parts if list(filter(sums.has_integer_sums, part.layers)) == [part.layers[-1]]]
        self.products: list[Product] = []
        for sample in range(run.samples):
            self.products += filter(None, (self._product(part, sample, base) for part in shown))
            if sum(product.whole.sums.size for product in self.products) >= _MOST_SUMS:
                break
        self.sees_sums = bool(self.products)

    def candidates(self, bases: Sequence[Arithmetic]) -> Iterator[tuple[Arithmetic, dict[str, Any]]]:
        """A base and what to change in it, the likeliest first."""
        if not self.sees_sums:
            for base in [base for base in bases if base.rescale][:_MOST_BASES]:
                yield from ((base, change) for change in self.usual(base))
            return
        ways = self._ways(self.products, bases)
        if (first := next(ways, None)) is None:  # a layer may have a fault besides: go by the others
            sound = [product for product in self.products if any(self._ways([product], bases))]
            ways = self._ways(sound, bases) if 0 < len(sound) < len(self.products) else iter(())
            first = next(ways, None)
        for way in itertools.islice(itertools.chain([first], ways), _MOST_WAYS) if first else ():
            owners = sorted(bases, key=lambda base: (base.rescale != way.rescale, base.rescale is None))
            for base in owners:
                if way.rescale == base.rescale or not (way.rescale and way.rescale.exceptions):
                    yield base, self._changes(base, way)

    def alike(self, found: Arithmetic) -> tuple[tuple[Rescale, ...], tuple[Accumulator, ...], int | None]:
        """The rescalings and the narrow accumulators that fit in place of its own, and the width that all sums need."""
        rescales = tuple(self._rescales(self.products, found.accumulator, ()))
        if (rescale := found.rescale) is None:
            return rescales, (), None
        widest = max(self.products, key=lambda product: product.whole.bits).whole
        narrow = tuple(x for x in widest.overflows() if _fit(self.products, Way(rescale, x)))
        return rescales, narrow, widest.bits if _fit(self.products, Way(rescale, _WIDEST)) else None

    def _ways(self, products: list[Product], bases: Sequence[Arithmetic]) -> Iterator[Way]:
        widest = max(products, key=lambda product: product.whole.bits).whole
        own = list(dict.fromkeys(base.rescale for base in bases if base.rescale))
        for precision in _PRECISIONS:
            for accumulator in (_WIDEST, *widest.overflows()):
                for rescale in self._rescales(products, accumulator, own if precision == "float64" else (), precision):
                    yield Way(rescale, accumulator)

    def _rescales(
        self, products: list[Product], accumulator: Accumulator, first: Sequence[Rescale], precision: Any = "float64"
    ) -> Iterator[Rescale]:
        probes: list[Observed] = [product.probe for product in products[:3]]
        plausible = [set(probe.plausible(accumulator.for_call(probe.layer.call))) for probe in probes[1:]]
        head = probes[0].plausible(accumulator.for_call(probes[0].layer.call))
        likely = [
            Rescale(x.multiplier_bits, x.rounding, precision) for x in head if all(x in some for some in plausible)
        ]
        return (rescale for rescale in (*first, *likely) if _fit(products, Way(rescale, accumulator)))

    def _changes(self, base: Arithmetic, way: Way) -> dict[str, Any]:
        """The base keeps its own accumulator, if that does as well."""
        if way.accumulator == _WIDEST and all(
            product.whole.bits <= base.accumulator.for_call(product.layer.call).bits for product in self.products
        ):
            return {"rescale": way.rescale}
        return way._asdict()

    def usual(self, base: Arithmetic) -> Iterator[dict[str, Any]]:
        """With no sums to go by: the usual changes that fit the first sample of the tensor with the fewest layers."""
        changes: list[dict[str, Any]] = [{"rescale": rescale} for rescale in fitting.usual_rescales()]
        if base.rescale:
            changes += [
                {"accumulator": Accumulator(bits, way)} for bits in (24, 20, 16) for way in ("wrap", "saturate")
            ]
        for part, change in itertools.product(self.parts[:1], changes):
            actual, expected = self.run.actual(part.outputs[0].name, 0), self._expected(part, 0, base.replace(**change))
            if expected is not None and np.array_equal(actual, np.ravel(expected)[: actual.size]):
                yield change

    def _product(self, part: Network, sample: int, base: Arithmetic) -> Product | None:
        expected = self._expected(part, sample, base)
        if expected is None:
            return None
        actual, operands = self.run.actual(part.outputs[0].name, sample), self.run.operands(part, sample, base)
        return LayerEvidence(actual, expected, Tolerance(), part, operands, base).product

    def _expected(self, part: Network, sample: int, arithmetic: Arithmetic) -> Any:
        try:
            return stored_values(part(*self.run.operands(part, sample, arithmetic), arithmetic=arithmetic))
        except RefopsError:
            return None


def _fit(products: list[Product], way: Way) -> bool:
    ways = [way.for_layer(product.layer) for product in products]
    pairs = list(zip(products, ways, strict=True))
    return all(x.probe.fits(own) for x, own in pairs) and all(x.whole.fits(own) for x, own in pairs)
