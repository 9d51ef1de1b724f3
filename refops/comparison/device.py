"""A device's dumped tensors against the reference."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refops import text
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.comparison import causes
from refops.comparison.causes import Cause
from refops.comparison.difference import Difference, Tolerance, errors, percent
from refops.comparison.dump import Dump, sample_arrays
from refops.comparison.figures import MOST_DETAILS, ByLayer, Chart, Detail
from refops.comparison.report import Report
from refops.errors import expect
from refops.network import NamedTensor, Network
from refops.network.runner import release
from refops.storage import Tensor


@dataclass
class TensorComparison:
    """One dumped tensor. Its `own` error is against what the dump's earlier tensors should have led to."""

    tensor: NamedTensor
    layer: int | None
    """Its layer's position in the network, or None for an input."""
    _part: Network = field(repr=False)
    _tolerance: Tolerance = field(repr=False)
    _report: "Comparison" = field(repr=False)
    total: Difference = field(default_factory=Difference)
    own: Difference = field(default_factory=Difference)
    _failures: list[int] = field(default_factory=list, repr=False)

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
        return not self._failures

    @functools.cached_property
    def cause(self) -> Cause | None:
        """What reproduces the mismatch, in every sample that has it. It is looked for when first asked."""
        found = None
        for sample in self._failures:
            actual = self._report.dump.values[self.name][sample, ...]
            if self._part.layers:
                operands, arithmetic = self._operands(sample), self._report.arithmetic
                candidates = causes.from_layers(self._part, operands, actual, arithmetic, self._tolerance)
            else:
                candidates = causes.from_values(actual, self._expected(sample), self._tolerance)
            found = next((cause for cause in candidates if found in (None, cause)), None)
            if found is None:
                break
        return found

    def own_errors(self) -> Array:
        """Each element's own error, in the first sample that does not match, or else the very first."""
        sample = self._failures[0] if self._failures else 0
        return errors(self._report.dump.values[self.name][sample, ...], self._expected(sample))

    def _operands(self, sample: int) -> list[Array]:
        known = self._report.inputs | self._report.dump.values
        return [x.info.stored(known[x.name][sample, ...]) for x in self._part.inputs]

    def _expected(self, sample: int) -> Array:
        if not self._part.layers:
            return self.tensor.info.stored(self._report.inputs[self.name][sample, ...])
        return self._part.plan(backends.HOST, self._report.arithmetic)(self._operands(sample))[0]

    def _add(self, sample: int, reference: Array, tensors: Mapping[str, "TensorComparison"]) -> None:
        """Compare one more sample, after the earlier tensors have."""
        actual, index = self._report.dump.values[self.name][sample, ...], (sample,) * self._report.has_samples
        total = own = Difference.between(actual, reference)
        if any(x.name in tensors and tensors[x.name].total.count for x in self._part.inputs):
            reference = self._expected(sample)
            own = Difference.between(actual, reference)
        self.total, self.own = self.total.then(total, index), self.own.then(own, index)
        if not self._tolerance.allows(own, actual, reference):
            self._failures.append(sample)


@dataclass(repr=False)
class Comparison(Report):
    """What `compare` gives. Print it for a table."""

    title = "Device against reference"
    headings = (">#", "operator", ">total", ">largest", ">own", ">largest", "verdict", "tensor")

    arithmetic: str
    inputs: dict[str, Array]
    dump: Dump
    has_samples: bool
    tensors: dict[str, TensorComparison] = field(default_factory=dict)
    """By name, in the order in which they are computed."""

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.tensors)} tensors, first_mismatch={self.first_mismatch!r}>"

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
        return self.dump.unmatched

    def rows(self) -> list[Sequence[object]]:
        def verdict(x: TensorComparison) -> str:
            if x.matches:
                return "tolerated" if x.own.count else "inherited" if x.total.count else "equal"
            return f"MISMATCH: {x.cause.kind}" if x.cause else "MISMATCH"

        def cells(difference: Difference) -> tuple[str, str]:
            return (percent(difference.share), f"{difference.largest:.3g}") if difference.count else ("-", "-")

        return [
            ("in" if x.layer is None else x.layer, x.operator, *cells(x.total), *cells(x.own), verdict(x), x.name)
            for x in self.tensors.values()
        ]

    def summary(self) -> list[str]:
        lines = [f"All {len(self.tensors)} dumped tensors match in {self.arithmetic!r} arithmetic."]
        for x in self.mismatches[:1]:
            place = "an input" if x.layer is None else f"layer {x.layer}, {x.operator}"
            lines = [
                f"Mismatches in {self.arithmetic!r} arithmetic: {len(self.mismatches)} of {len(self.tensors)} tensors.",
                f"First mismatch: {text.shortened(x.name, 100)} ({place})",
                f"Own error: {x.own}",
                f"Cause: {x.cause or 'none of the usual ones reproduces it'}",
            ]
            if len(x.layers) > 1:
                lines.append(f"It may lie in any of the {len(x.layers)} layers since the last dumped tensor.")
        return lines + [f"Not in the model, so not compared: {', '.join(self.unmatched)}"] * bool(self.unmatched)

    def charts(self) -> Iterator[Chart]:
        tensors = list(self.tensors.values())
        yield ByLayer(
            heading="Error by layer",
            caption="Total error includes what a layer inherits. Own error does not.",
            label="elements that differ (%)",
            layers=[-1 if x.layer is None else x.layer for x in tensors],
            total=[100 * x.total.share for x in tensors],
            own=[100 * x.own.share for x in tensors],
            as_bars=True,
            mismatches=[i for i, x in enumerate(tensors) if not x.matches],
        )
        for x in self.mismatches[:MOST_DETAILS]:
            yield _detail(x)

    def as_dict(self) -> dict[str, Any]:
        tensors = [
            {"name": x.name, "index": x.tensor.index, "layer": x.layer, "operator": x.operator, "matches": x.matches}
            | {kind: dataclasses.asdict(d) | {"share": d.share} for kind, d in (("total", x.total), ("own", x.own))}
            | {"cause": x.cause and dataclasses.asdict(x.cause)}
            for x in self.tensors.values()
        ]
        head = {"arithmetic": self.arithmetic, "first_mismatch": self.first_mismatch, "unmatched": self.unmatched}
        return head | {"tensors": tensors}


def _detail(x: TensorComparison) -> Detail:
    gaps = x.own_errors()
    finite = np.nan_to_num(gaps, posinf=0, neginf=0)
    low, high = float(finite.min()), float(finite.max())
    in_steps = not x.tensor.encoding.is_float
    bins = np.arange(low - 1.5, high + 2) if in_steps and high - low < 600 else 61
    counts, edges = np.histogram(finite, bins)
    return Detail(
        heading=f"{'Input' if x.layer is None else f'Layer {x.layer}'}: {x.name}",
        caption=f"{x.own}. Cause: {x.cause or 'not found'}.",
        counts=counts,
        edges=edges,
        histogram_label="actual − expected (steps)" if in_steps else "actual − expected",
        values=100 * (gaps != 0),
        map_label="elements that differ (%)",
    )


def compare(
    network: Network,
    inputs: Sequence[Tensor],
    actual: Mapping[Any, Tensor],
    *,
    arithmetic: str = "armnn",
    steps: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compare the tensors that a device dumped with the network's own.

    `inputs` has one tensor for each input, all with a leading axis of samples or none.
    `actual` holds any of the tensors, by name or index: a dict, an .npz, or a folder of .npy or raw files.
    The tolerance is the arithmetic's promise, unless `steps` (for integers) or `rtol` and `atol` (for floats) give one.
    """
    expect(isinstance(network, Network), "network", type(network), "a Network")
    arrays, has_samples = sample_arrays(network, inputs)
    count = len(arrays[0]) if arrays else 1
    given = {
        x.name: np.array(data) if data.flags.writeable else data for x, data in zip(network.inputs, arrays, strict=True)
    }
    report = Comparison(arithmetic, given, Dump.read(network, actual, count), has_samples)
    places = [(None, x) for x in network.inputs]
    for position, x in [*places, *((i, y) for i, layer in enumerate(network.layers) for y in layer.outputs)]:
        if x.name in report.dump.values:
            part = network.part(x.name, report.dump.values)
            tolerance = Tolerance.promised(part.layers, x.info.dtype, arithmetic).overridden(steps, rtol, atol)
            report.tensors[x.name] = TensorComparison(x, position, part, tolerance, report)
    plan = network.plan(backends.HOST, arithmetic, tuple(x.tensor for x in report.tensors.values()))
    for sample in range(count):
        references = plan(network.stored_inputs([x[sample, ...] for x in arrays]))
        for tensor, reference in zip(report.tensors.values(), references, strict=True):
            tensor._add(sample, np.asarray(reference), report.tensors)
        for x in (*arrays, *report.dump.values.values()):
            release(x)
    return report
