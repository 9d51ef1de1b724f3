"""A device's dumped tensors against the reference."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refops import ops, text
from refops.arithmetics import ARITHMETICS, Arithmetic, ArithmeticLike
from refops.comparison import fitting
from refops.comparison.difference import Difference, percent
from refops.comparison.dump import Dump, State
from refops.comparison.figures import MOST_DETAILS, ByLayer, Chart, Detail
from refops.comparison.report import Report, numbers
from refops.comparison.run import Run
from refops.comparison.sums import has_products
from refops.comparison.tolerance import Tolerance
from refops.comparison.verdict import TensorComparison
from refops.errors import RefopsError
from refops.network import Network
from refops.storage import Tensor

_MOST_NAMES = 3
_MOST_RIVALS = 5


class Limits(NamedTuple):
    """A tolerance that the user gives."""

    steps: int | None = None
    rtol: float | None = None
    atol: float | None = None


@dataclass(repr=False)
class Comparison(Report):
    """What `compare` gives. Print it for a table."""

    title = "Device against reference"

    judged_in: Arithmetic
    tensors: dict[str, TensorComparison]
    """By name, in the order in which they are computed."""
    _run: Run
    _limits: Limits

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.tensors)} tensors, first_mismatch={self.first_mismatch!r}>"

    @property
    def arithmetic(self) -> str:
        """The name of the one that it is judged in."""
        return self.judged_in.name

    @property
    def mismatches(self) -> list[TensorComparison]:
        return [x for x in self.tensors.values() if not x.matches]

    @property
    def first_mismatch(self) -> str | None:
        """The name of the first tensor whose own error passes the tolerance."""
        return next((x.name for x in self.mismatches), None)

    @property
    def unmatched(self) -> tuple[str, ...]:
        """The dump's entries that name no tensor."""
        return self._run.dump.unmatched

    @functools.cached_property
    def better(self) -> "Comparison | None":
        """The same dump in another arithmetic, if one leaves fewer mismatches."""
        found = (cause for x in self.mismatches if x.cause for cause in (x.cause, *x.cause.also))
        rivals = collections.Counter(other for cause in found for other in cause.arithmetics)
        best = self
        for other, explained in rivals.most_common(_MOST_RIVALS):
            if len(self.mismatches) - explained < len(best.mismatches):
                rival = judged_strictly(self._run, other, self._limits)
                if rival and len(rival.mismatches) < len(best.mismatches):
                    best = rival
        return None if best is self else best

    @property
    def headings(self) -> tuple[str, ...]:
        columns = (">#", ">index", "operator", ">total", ">largest", ">own", ">largest", "verdict")
        return (*columns, "in the better one", "tensor") if self.better else (*columns, "tensor")

    def rows(self) -> list[Sequence[object]]:
        def verdict(x: TensorComparison) -> str:
            if x.matches:
                return x.verdict
            return f"MISMATCH: {x.cause.kind}" if x.cause else "MISMATCH"

        def cells(difference: Difference) -> tuple[str, str]:
            return (percent(difference.share), f"{difference.largest:.3g}") if difference.count else ("-", "-")

        def row(x: TensorComparison) -> Sequence[object]:
            verdicts = [verdict(side.tensors[x.name]) for side in (self, self.better) if side]
            return *numbers(x.layer, x.tensor), x.operator, *cells(x.total), *cells(x.own), *verdicts, x.name

        return [row(x) for x in self.tensors.values()]

    def summary(self) -> list[str]:
        verdict = self._verdict(repr(self.arithmetic))
        if self.better is None:
            return [verdict, *self.first_findings(), *self._advice(), *self.reservations()]
        alike = ", ".join(repr(other.name) for other in self._as_good(self.better))
        return [
            f"The dump is better explained by {self._named(self.better.judged_in)} arithmetic"
            + (f", or equally by {alike}." if alike else "."),
            self.better._verdict("that"),
            *self.better.first_findings(),
            *self.better._advice(),
            *self.better.reservations(),
            f"{verdict} That is the one asked for.",
        ]

    def _as_good(self, better: "Comparison") -> Iterator[Arithmetic]:
        """The other named arithmetics in which the same tensors match."""
        matching = [self.tensors[name] for name, x in better.tensors.items() if x.matches and x.layers]
        for other in ARITHMETICS.values():
            if other not in (self.judged_in, better.judged_in) and not other.tolerance.steps:
                explains_all = all(x.is_explained_by(other) for x in matching if not x.matches)
                if explains_all and all(x.is_equal_in(other) for x in matching if x.matches):
                    yield other

    def _advice(self) -> Iterator[str]:
        if sum(has_products(self._run.part(x.name)) for x in self.mismatches) > 1:
            yield "Several layers differ. If the device has an arithmetic of its own, `refops identify` can find it."

    def first_findings(self) -> Iterator[str]:
        """The first mismatch, if there is one, in a few sentences."""
        for x in self.mismatches[:1]:
            yield f"First mismatch: {text.shortened(x.name, 100)} {self._place(x)}"
            yield f"Own error: {x.own}"
            yield f"Cause: {x.cause or 'none of the usual ones reproduces it'}"
            if x.pattern and not x.cause:
                yield f"Pattern: {x.pattern}"
            if self._is_unplaced(x) and not x.cause:
                inner = [y for y in self.tensors.values() if y is not x and y.layers[-1:] and y.layers[-1] in x.layers]
                if inner:
                    yield f"The first values match as far as layer {inner[-1].layer}, so it likely lies after that."
                else:
                    yield "The dump has no tensor from within those layers. Dump some to find the one at fault."

    def reservations(self) -> list[str]:
        """What was tolerated, and what was not compared."""
        return [*self._tolerated(), *self._left_out()]

    def _verdict(self, name: str) -> str:
        over = f", over {self._run.samples} samples" if self._run.samples > 1 else ""
        if over and self._run.network.states:
            over += f", with the state {'carried' if self._run.carry else 'reset for each'}"
        if not self.mismatches:
            return f"All {len(self.tensors)} dumped tensors match in {name} arithmetic{over}."
        return f"Mismatches in {name} arithmetic: {len(self.mismatches)} of {len(self.tensors)} tensors{over}."

    def _named(self, other: Arithmetic) -> str:
        if other.name != self.arithmetic:
            return repr(other.name)
        changed = other.rescale if other.rescale and other.rescale != self.judged_in.rescale else other.accumulator
        return f"{fitting.describe(changed)}, in otherwise {other.name!r}"

    @staticmethod
    def _is_unplaced(x: TensorComparison) -> bool:
        return len(x.layers) > 1 and not (x.cause and x.cause.names_layer)

    def _place(self, x: TensorComparison) -> str:
        """Where a tensor's own error may come from."""
        index = "" if x.tensor.index is None else f", tensor {x.tensor.index}"
        if x.layer is None:
            return f"(an input){index}"
        if not self._is_unplaced(x):
            return f"(layer {x.layer}, {x.operator}){index}"
        first = [layer.name for layer in self._run.network.layers].index(x.layers[0])
        return f"(from any of {len(x.layers)} layers, between {first} and {x.layer}){index}"

    def _tolerated(self) -> Iterator[str]:
        tolerated = [x for x in self.tensors.values() if x.verdict == "tolerated"]
        for x in tolerated[:_MOST_NAMES]:
            yield f"Tolerated in {text.shortened(x.name)}: {x.own.extent}."
        if len(tolerated) > _MOST_NAMES:
            yield f"Differences were tolerated in {len(tolerated)} tensors in all."

    def _left_out(self) -> Iterator[str]:
        partial = [x for x in self.tensors.values() if x.is_partial]
        if len(partial) > _MOST_NAMES:
            compared, size = sum(x.compared for x in partial), sum(x.tensor.info.size for x in partial)
            each = " to ".join(map(str, sorted({end(x.compared for x in partial) for end in (min, max)})))
            yield f"Only the first {each} values of {len(partial)} tensors were compared: {compared} of {size} in all."
        else:
            for x in partial:
                name = text.shortened(x.name)
                yield f"Only the first {x.compared} of {x.tensor.info.size} values of {name} were compared."
        if absent := [y.name for y in self._run.network.outputs if y.name not in self.tensors]:
            yield f"Outputs that the dump lacks, so not compared: {_some(absent)}"
        if self.unmatched:
            yield f"Not in the model, so not compared: {_some(self.unmatched)}"

    def charts(self) -> Iterator[Chart]:
        if self.better:
            yield from self.better._charts(f" in {self._named(self.better.judged_in)} arithmetic", MOST_DETAILS)
            yield from self._charts(f" in {self.arithmetic!r} arithmetic", 0)
        else:
            yield from self._charts("", MOST_DETAILS)

    def _charts(self, setting: str, details: int) -> Iterator[Chart]:
        tensors = list(self.tensors.values())
        if not any(x.total.count for x in tensors):
            return
        yield ByLayer(
            heading=f"Error by layer{setting}",
            caption="Total error includes what a layer inherits. Own error does not.",
            label="elements that differ (%)",
            layers=[-1 if x.layer is None else x.layer for x in tensors],
            total=[100 * x.total.share for x in tensors],
            own=[100 * x.own.share for x in tensors],
            as_bars=True,
            mismatches=[i for i, x in enumerate(tensors) if not x.matches],
        )
        for x in self.mismatches[:details]:
            yield _detail(x, self._place(x))

    def as_dict(self) -> dict[str, Any]:
        better = self.better and self.better._own_dict()
        return self._own_dict() | {"samples": self._run.samples, "unmatched": self.unmatched, "better": better}

    def _own_dict(self) -> dict[str, Any]:
        tensors = [
            {"name": x.name, "index": x.tensor.index, "layer": x.layer, "operator": x.operator, "matches": x.matches}
            | {kind: dataclasses.asdict(d) | {"share": d.share} for kind, d in (("total", x.total), ("own", x.own))}
            | {"verdict": x.verdict, "layers": x.layers, "elements": x.tensor.info.size, "compared": x.compared}
            | {"cause": x.cause and x.cause.as_dict(), "pattern": None if x.cause else x.pattern}
            for x in self.tensors.values()
        ]
        return {"arithmetic": self.arithmetic, "first_mismatch": self.first_mismatch, "tensors": tensors}


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(text.shortened(name) for name in names[:_MOST_NAMES])
    return listed if len(names) <= _MOST_NAMES else f"{listed} and {len(names) - _MOST_NAMES} more"


def _detail(x: TensorComparison, place: str) -> Detail:
    gaps = x.own_errors()
    finite = np.nan_to_num(np.ravel(gaps)[: x.compared], posinf=0, neginf=0)
    low, high = float(finite.min()), float(finite.max())
    in_steps = not x.tensor.encoding.is_float
    bins = np.arange(low - 1.5, high + 2) if in_steps and high - low < 600 else 61
    counts, edges = np.histogram(finite, bins)
    return Detail(
        heading=f"{text.shortened(x.name, 60)} {place}",
        caption=f"{x.own}. " + (f"Cause: {x.cause}." if x.cause else f"No cause was found: {x.pattern}."),
        counts=counts,
        edges=edges,
        histogram_label="actual − expected (steps)" if in_steps else "actual − expected",
        values=100 * (gaps != 0),
        map_label="elements that differ (%)",
    )


def compare(
    network: Network,
    inputs: Sequence[Tensor],
    dump: Dump,
    *,
    arithmetic: ArithmeticLike | None = None,
    steps: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    state: State = "reset",
) -> Comparison:
    """Compare the tensors that a device dumped with the network's own.

    `inputs` has one tensor for each input, all with a leading axis of samples or none.
    The tolerance is the arithmetic's promise, unless `steps` (for integers) or `rtol` and `atol` (for floats) give one.
    """
    chosen = network.arithmetic if arithmetic is None else Arithmetic.named(arithmetic)
    return judged(Run.of(network, inputs, dump, state), chosen, Limits(steps, rtol, atol))


def judged(run: Run, arithmetic: Arithmetic, limits: Limits) -> Comparison:
    network, tensors = run.network, {}
    places = [(None, x) for x in network.inputs]
    for position, x in [*places, *((i, y) for i, layer in enumerate(network.layers) for y in layer.outputs)]:
        if run.has(x.name):
            part = run.part(x.name)
            # The index next to the right one is no nearer than any other.
            is_index = bool(part.layers) and isinstance(part.layers[-1].op, ops.ArgMinMax)
            given = limits._replace(steps=None) if is_index else limits
            tolerance = Tolerance.promised(part.layers, x, arithmetic).overridden(
                *given, for_floats=x.encoding.is_float
            )
            tensors[x.name] = TensorComparison(x, position, part, tolerance, run, arithmetic)
    for sample, references in enumerate(run.references(list(tensors), arithmetic)):
        has_strayed = run.carry and any(x.total.count for x in tensors.values())
        for tensor, reference in zip(tensors.values(), references, strict=True):
            tensor.add(sample, reference, tensors, has_strayed=has_strayed)
    return Comparison(arithmetic, tensors, run, limits)


def judged_strictly(run: Run, arithmetic: Arithmetic, limits: Limits) -> Comparison | None:
    """For choosing among arithmetics: one that allows a step anywhere would fit any dump. None if it refuses."""
    if arithmetic.tolerance.steps and limits.steps is None:
        limits = limits._replace(steps=0)
    try:
        return judged(run, arithmetic, limits)
    except RefopsError:
        return None
