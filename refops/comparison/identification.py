"""Finding the arithmetic that a device computes in, from its dump."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refops.arithmetics import ARITHMETICS, Accumulator, Arithmetic, Rescale
from refops.comparison import fitting
from refops.comparison.device import Comparison, Limits, judged, judged_strictly
from refops.comparison.dump import Dump, State
from refops.comparison.figures import Chart
from refops.comparison.report import Report
from refops.comparison.run import Run
from refops.comparison.search import Search
from refops.comparison.sums import has_products
from refops.network import Network
from refops.storage import Tensor
from refops.storage.rounding import ROUNDINGS

_NAME = "device"


@dataclass(repr=False)
class Identification(Report):
    """What `identify` gives. Print it for a table."""

    title = "The device's arithmetic"
    headings = ("arithmetic", ">tensors that match", "first mismatch")

    closest: Comparison
    """The dump in the arithmetic that fits, or else in the one that comes nearest."""
    base: Arithmetic
    """The named arithmetic that that one is, or is made from."""
    named: dict[str, Comparison | None]
    """The dump in each named arithmetic, or None where that refuses the model."""
    bases: tuple[Arithmetic, ...] = ()
    """The named arithmetics that do as well as `base`."""
    rescales: tuple[Rescale, ...] = ()
    """All that fit as well, each with the accumulator that was found."""
    accumulators: tuple[Accumulator, ...] = ()
    """All that fit as well with the rescaling that was found, and are too narrow for some sum."""
    bits: int | None = None
    """Any accumulator of at least this width fits too, if there is such a width."""
    is_thorough: bool = True
    """False where the dump shows no layer's sums, so that only the usual arithmetics were tried."""

    def __repr__(self) -> str:
        return f"<Identification: {self._in_words() if self.arithmetic else 'no arithmetic fits'}>"

    @property
    def arithmetic(self) -> Arithmetic | None:
        """One that reproduces the dump, or None."""
        return None if self.closest.mismatches else self.closest.judged_in

    @property
    def changes(self) -> dict[str, Any]:
        """The fields in which the closest arithmetic differs from its base."""
        fields = {name: getattr(self.closest.judged_in, name) for name in ("rescale", "accumulator", "rounding")}
        return {name: value for name, value in fields.items() if value != getattr(self.base, name)}

    def rows(self) -> list[Sequence[object]]:
        def cells(comparison: Comparison | None) -> tuple[str, str]:
            if comparison is None:
                return "-", "it refuses this model"
            count, wrong = len(comparison.tensors), comparison.mismatches
            place = "" if not wrong else "an input" if wrong[0].layer is None else f"layer {wrong[0].layer}"
            return f"{count - len(wrong)} of {count}", place

        tried = self.named | ({f"{self.base.name}, changed as below": self.closest} if self.changes else {})
        return [(name, *cells(comparison)) for name, comparison in tried.items()]

    def summary(self) -> list[str]:
        if self.arithmetic:
            lines = [f"The dump is reproduced by {self._in_words()}."]
            if alike := list(self._alike()):
                lines += ["The dump cannot tell that apart from:", *(f"- {line}" for line in alike)]
        else:
            lines = [f"No arithmetic reproduces the dump. The closest is {self._in_words()}."]
            lines += self.closest.first_findings()
        if not self.is_thorough:
            lines.append(
                "Only the usual arithmetics were tried. Dump a layer's whole input and its output for a full search."
            )
        return [*lines, *self.closest.reservations()]

    def charts(self) -> Iterator[Chart]:
        return self.closest.charts()

    def as_dict(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            return (
                {k: v for k, v in vars(value).items() if k != "exceptions"}
                if dataclasses.is_dataclass(value)
                else value
            )

        return {
            "found": self.arithmetic is not None,
            "base": self.base.name,
            **{name: plain(value) for name, value in self.changes.items()},
            "first_mismatch": self.closest.first_mismatch,
            "mismatches": {name: x and len(x.mismatches) for name, x in self.named.items()},
            "alike": {
                "bases": [x.name for x in self.bases],
                "rescales": [plain(x) for x in self.rescales],
                "accumulators": [plain(x) for x in self.accumulators],
                "accumulator_bits_from": self.bits,
            },
            "thorough": self.is_thorough,
        }

    def _in_words(self) -> str:
        changes = [
            f"{x!r} rounding of floats" if isinstance(x, str) else fitting.describe(x) for x in self.changes.values()
        ]
        return f"{self.base.name!r} arithmetic" + (f" with {', and '.join(changes)}" if changes else "")

    def _alike(self) -> Iterator[str]:
        if self.bases:
            yield ", ".join(repr(x.name) for x in self.bases) + (" as the base" if self.changes else "")
        others = [x for x in self.rescales if x != self.closest.judged_in.rescale]
        for rounding in dict.fromkeys(x.rounding for x in others):
            alike = [x for x in others if x.rounding == rounding]
            widths = _ranges(x.multiplier_bits for x in alike)
            yield (
                fitting.describe(alike[0])
                if len(alike) == 1
                else f"{rounding!r} rounding with a multiplier of {widths} bits"
            )
        narrow = [x for x in self.accumulators if x != self.closest.judged_in.accumulator]
        for overflow in dict.fromkeys(x.overflow for x in narrow):
            yield f"an accumulator that {overflow}s at {_ranges(x.bits for x in narrow if x.overflow == overflow)} bits"
        if self.bits:
            yield f"any accumulator of {self.bits} bits or more, as no sum needed more"


def _ranges(numbers: Iterable[int]) -> str:
    runs = [
        [n for _, n in run] for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    ]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def identify(network: Network, inputs: Sequence[Tensor], dump: Dump, *, state: State = "reset") -> Identification:
    """Search the named arithmetics, and then their roundings, multipliers and accumulators, for one that fits."""
    run = Run.of(network, inputs, dump, state)
    named = {name: _tried(run, arithmetic) for name, arithmetic in ARITHMETICS.items()}
    # If all refuse the model, its own says why.
    usable = [x for x in named.values() if x] or [judged(run, network.arithmetic, Limits())]
    usable.sort(key=lambda x: x.judged_in != network.arithmetic)
    closest = min(usable, key=_distance)
    base = closest.judged_in

    # No search changes the layers that sum no products, so those choose the base.
    fewest = min(map(_distance_without_products, usable))
    bases = [x.judged_in for x in usable if _distance_without_products(x) == fewest]
    search = Search(run, base if _is_exact(closest) else bases[0])
    for other, changes in () if _is_exact(closest) else _candidates(search, bases, usable):
        tried = _tried(run, other.replace(name=_NAME, **changes))
        if tried and _distance(tried) < _distance(closest):
            closest, base = tried, other
            if _is_exact(closest):
                break

    found = Identification(closest, base, named, is_thorough=search.sees_sums or not has_products(network))
    if found.arithmetic:
        _add_look_alikes(found, search, bases)
    return found


def _add_look_alikes(found: Identification, search: Search, bases: list[Arithmetic]) -> None:
    arithmetic, changes = found.closest.judged_in, found.changes

    def does_as_well(comparison: Comparison | None) -> bool:
        return comparison is not None and _distance(comparison) == _distance(found.closest)

    def on_base(base: Arithmetic) -> Comparison | None:
        if not changes:
            return found.named[base.name]
        return _tried(search.run, base.replace(**changes)) if _takes(base, changes) else None

    found.bases = tuple(base for base in bases if base != found.base and does_as_well(on_base(base)))
    if search.sees_sums:
        found.rescales, found.accumulators, found.bits = search.alike(arithmetic)
        return
    alike = [
        change for change in search.usual(arithmetic) if does_as_well(_tried(search.run, arithmetic.replace(**change)))
    ]
    found.rescales = tuple(change["rescale"] for change in alike if "rescale" in change)
    found.accumulators = tuple(change["accumulator"] for change in alike if "accumulator" in change)


def _candidates(
    search: Search, bases: list[Arithmetic], named: list[Comparison]
) -> Iterator[tuple[Arithmetic, dict[str, Any]]]:
    """A base, and what to change in it."""
    yield from search.candidates(bases)
    for base in (x.judged_in for x in named if x.judged_in.rescale is None):
        yield from ((base, {"rounding": rounding}) for rounding in ROUNDINGS if rounding != base.rounding)


def _takes(base: Arithmetic, changes: dict[str, Any]) -> bool:
    return base.rescale is not None or "rescale" in changes or "accumulator" not in changes


def _tried(run: Run, arithmetic: Arithmetic) -> Comparison | None:
    return judged_strictly(run, arithmetic, Limits())


def _distance(comparison: Comparison) -> tuple[int, int, int]:
    """The tensors that do not match; then those whose codes are not equal, and those whose floats are not."""
    are_floats = [x.tensor.encoding.is_float for x in comparison.tensors.values() if x.own.count]
    return len(comparison.mismatches), are_floats.count(False), are_floats.count(True)


def _is_exact(comparison: Comparison) -> bool:
    return not any(_distance(comparison)[:2])


def _distance_without_products(comparison: Comparison) -> int:
    run = comparison._run
    return sum(bool(x.own.count) for x in comparison.tensors.values() if not has_products(run.part(x.name)))
