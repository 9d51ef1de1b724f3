"""A device's dumped tensors against the reference."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refops import ops, text
from refops.arrays.pieces import release
from refops.comparison.difference import Difference, percent
from refops.comparison.dump import Dump, sample_arrays
from refops.comparison.figures import MOST_DETAILS, ByLayer, Chart, Detail
from refops.comparison.report import Report, numbers
from refops.comparison.tolerance import Tolerance
from refops.comparison.verdict import Run, TensorComparison
from refops.errors import expect
from refops.network import Network
from refops.network.network import part as part_of
from refops.storage import Tensor
from refops.storage.tensor import stored_values

_MOST_NAMES = 3


@dataclass(repr=False)
class Comparison(Report):
    """What `compare` gives. Print it for a table."""

    title = "Device against reference"
    headings = (">#", ">index", "operator", ">total", ">largest", ">own", ">largest", "verdict", "tensor")

    _run: Run
    tensors: dict[str, TensorComparison]
    """By name, in the order in which they are computed."""
    unmatched: tuple[str, ...]
    """The dump's entries that name no tensor."""

    @property
    def arithmetic(self) -> str:
        return self._run.arithmetic

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.tensors)} tensors, first_mismatch={self.first_mismatch!r}>"

    @property
    def mismatches(self) -> list[TensorComparison]:
        return [x for x in self.tensors.values() if not x.matches]

    @property
    def first_mismatch(self) -> str | None:
        """The name of the first tensor whose own error passes the tolerance."""
        return next((x.name for x in self.mismatches), None)

    def rows(self) -> list[Sequence[object]]:
        def verdict(x: TensorComparison) -> str:
            if x.matches:
                return x.verdict
            return f"MISMATCH: {x.cause.kind}" if x.cause else "MISMATCH"

        def cells(difference: Difference) -> tuple[str, str]:
            return (percent(difference.share), f"{difference.largest:.3g}") if difference.count else ("-", "-")

        return [
            (*numbers(x.layer, x.tensor), x.operator, *cells(x.total), *cells(x.own), verdict(x), x.name)
            for x in self.tensors.values()
        ]

    def summary(self) -> list[str]:
        return [*self._findings(), *self._tolerated(), *self._left_out()]

    def _findings(self) -> Iterator[str]:
        if not self.mismatches:
            yield f"All {len(self.tensors)} dumped tensors match in {self.arithmetic!r} arithmetic."
            return
        x = self.mismatches[0]
        yield f"Mismatches in {self.arithmetic!r} arithmetic: {len(self.mismatches)} of {len(self.tensors)} tensors."
        yield f"First mismatch: {text.shortened(x.name, 100)} {self._place(x)}"
        yield f"Own error: {x.own}"
        yield f"Cause: {x.cause or 'none of the usual ones reproduces it'}"
        if len(x.layers) > 1:
            yield "The dump has no tensor from within those layers. Dump some to find the one at fault."

    def _place(self, x: TensorComparison) -> str:
        """Where a tensor's own error may come from."""
        index = "" if x.tensor.index is None else f", tensor {x.tensor.index}"
        if x.layer is None:
            return f"(an input){index}"
        if len(x.layers) == 1:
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
        if absent := [y.name for y in self._run.network.outputs if y.name not in self.tensors]:
            yield f"Outputs that the dump lacks, so not compared: {_some(absent)}"
        if self.unmatched:
            yield f"Not in the model, so not compared: {_some(self.unmatched)}"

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
            yield _detail(x, self._place(x))

    def as_dict(self) -> dict[str, Any]:
        tensors = [
            {"name": x.name, "index": x.tensor.index, "layer": x.layer, "operator": x.operator, "matches": x.matches}
            | {kind: dataclasses.asdict(d) | {"share": d.share} for kind, d in (("total", x.total), ("own", x.own))}
            | {"verdict": x.verdict, "layers": x.layers, "cause": x.cause and dataclasses.asdict(x.cause)}
            for x in self.tensors.values()
        ]
        head = {"arithmetic": self.arithmetic, "first_mismatch": self.first_mismatch, "unmatched": self.unmatched}
        return head | {"tensors": tensors}


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(text.shortened(name) for name in names[:_MOST_NAMES])
    return listed if len(names) <= _MOST_NAMES else f"{listed} and {len(names) - _MOST_NAMES} more"


def _detail(x: TensorComparison, place: str) -> Detail:
    gaps = x.own_errors()
    finite = np.nan_to_num(gaps, posinf=0, neginf=0)
    low, high = float(finite.min()), float(finite.max())
    in_steps = not x.tensor.encoding.is_float
    bins = np.arange(low - 1.5, high + 2) if in_steps and high - low < 600 else 61
    counts, edges = np.histogram(finite, bins)
    return Detail(
        heading=f"{text.shortened(x.name, 60)} {place}",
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
    dump: Dump,
    *,
    arithmetic: str = "armnn",
    steps: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compare the tensors that a device dumped with the network's own.

    `inputs` has one tensor for each input, all with a leading axis of samples or none.
    The tolerance is the arithmetic's promise, unless `steps` (for integers) or `rtol` and `atol` (for floats) give one.
    """
    expect(isinstance(network, Network), "network", type(network), "a Network")
    arrays, has_samples = sample_arrays(network, inputs)
    count = len(arrays[0]) if arrays else 1
    given = {
        x.name: np.array(data) if data.flags.writeable else data for x, data in zip(network.inputs, arrays, strict=True)
    }
    run = Run(network, arithmetic, given, dump.values, has_samples)
    tensors = {}
    places = [(None, x) for x in network.inputs]
    for position, x in [*places, *((i, y) for i, layer in enumerate(network.layers) for y in layer.outputs)]:
        if x.name in dump.values:
            part = part_of(network, [x.name], dump.values)
            # The index next to the right one is no nearer than any other.
            is_index = bool(part.layers) and isinstance(part.layers[-1].op, ops.ArgMinMax)
            tolerance = Tolerance.promised(part.layers, x, arithmetic)
            tolerance = tolerance.overridden(None if is_index else steps, rtol, atol, for_floats=x.encoding.is_float)
            tensors[x.name] = TensorComparison(x, position, part, tolerance, run)
    for sample in range(count):
        references = network.trace(*(x[sample, ...] for x in arrays), names=tensors, arithmetic=arithmetic)
        for name, tensor in tensors.items():
            tensor.add(sample, np.asarray(stored_values(references[name])), tensors)
        for x in (*arrays, *dump.values.values()):
            release(x)
    return Comparison(run, tensors, dump.unmatched)
