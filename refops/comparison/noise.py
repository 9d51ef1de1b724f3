"""The noise that each layer of a quantized network adds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refops import text
from refops.arithmetics import Arithmetic, ArithmeticLike
from refops.arrays.adapter import Array
from refops.arrays.backends import HOST
from refops.arrays.pieces import release
from refops.comparison import sums
from refops.comparison.difference import percent
from refops.comparison.dump import State, carries, sample_arrays
from refops.comparison.figures import MOST_DETAILS, ByLayer, Chart, Detail
from refops.comparison.pairing import Pairing, in_float
from refops.comparison.report import Report, numbers
from refops.comparison.run import AT_A_TIME, feeder
from refops.errors import blame, expect
from refops.network import Layer, NamedTensor, Network
from refops.storage import Tensor, codec

BINS = np.linspace(-4.125, 4.125, 34)  # steps; the outer two take all beyond them


@dataclass
class LayerNoise:
    """Running statistics of one quantized tensor. `own` noise is what its layer adds to the inputs that it got."""

    tensor: NamedTensor
    layer: int
    operator: str
    _size: int = field(default=0, repr=False)
    _saturated: int = field(default=0, repr=False)
    _codes: tuple[float, float] = field(default=(math.inf, -math.inf), repr=False)
    _powers: Array = field(default_factory=lambda: np.zeros((2, 2)), repr=False)
    histogram: Array = field(default_factory=lambda: np.zeros(len(BINS) - 1, int), repr=False)
    """Of its own error in steps, over `BINS`."""
    squares: Array = field(default=0.0, repr=False)
    """Each element's own error in steps, squared and summed over the samples."""
    accumulator_bits: int | None = None
    """If its layer sums products: the width of the narrowest signed register that held each sum, with its bias."""
    worst_accumulator_bits: int | None = None
    """The same for the worst input that there could be."""

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def own_snr(self) -> float:
        """In decibels."""
        return _decibels(*self._powers[0])

    @property
    def total_snr(self) -> float:
        """In decibels, with the noise of earlier layers."""
        return _decibels(*self._powers[1])

    @property
    def saturated(self) -> float:
        """The share of the reference's values that lie beyond the encoding's range."""
        return self._saturated / self._size

    @property
    def range_used(self) -> float:
        """The share of the codes that lie between the lowest and the highest seen."""
        low, high = self.tensor.encoding.code_range
        return (self._codes[1] - self._codes[0] + 1) / (high - low + 1)

    def _add(self, codes: Array, own: Array, total: Array) -> None:
        encoding = self.tensor.encoding
        values = codec.decode(HOST, codes, encoding)
        for row, signal in enumerate((own, total)):
            self._powers[row] += [np.square(x, dtype=np.float64).sum() for x in (signal, values - signal)]
        steps = np.nan_to_num((values - own) / encoding.scale)
        self.histogram += np.histogram(steps.clip(-4, 4), len(BINS) - 1, (BINS[0], BINS[-1]))[0]
        self.squares = self.squares + np.square(steps).sum(axis=0)
        self._size += codes.size
        self._saturated += int(np.count_nonzero(codec.saturates(HOST, own, encoding)))
        self._codes = min(self._codes[0], int(codes.min())), max(self._codes[1], int(codes.max()))

    def _add_sums(self, layer: Layer, values: Mapping[str, Array], constants: Mapping[str, Tensor]) -> None:
        varying = [values[x.name] for x in layer.inputs if x.name in values]
        for sample in range(len(varying[0])):
            operands = [values[x.name][sample] if x.name in values else constants[x.name] for x in layer.inputs]
            terms = sums.Terms.of(layer, operands)
            self.accumulator_bits = max(self.accumulator_bits or 0, sums.bits_for(terms.sums()))
            if self.worst_accumulator_bits is None:
                worst = terms.worst(weights_vary=layer.inputs[1].name in values)
                self.worst_accumulator_bits = sums.bits_for(worst)


def _decibels(signal: float, noise: float) -> float:
    with np.errstate(all="ignore"):
        return math.inf if noise == 0 else float(10 * np.log10(signal / noise))


@dataclass(repr=False)
class NoiseReport(Report):
    """What `quantization_error` gives. Print it for a table."""

    title = "Quantization error"
    headings = (
        ">#",
        ">index",
        "operator",
        ">own SNR dB",
        ">total SNR dB",
        ">saturated",
        ">range used",
        ">sum bits",
        ">at worst",
        "tensor",
    )

    reference: str
    samples: int
    layers: list[LayerNoise]
    """The noisiest first."""

    def __repr__(self) -> str:
        return f"<NoiseReport of {len(self.layers)} tensors against {self.reference}>"

    def rows(self) -> list[Sequence[object]]:
        return [
            (
                *numbers(x.layer, x.tensor),
                x.operator,
                f"{x.own_snr:.1f}",
                f"{x.total_snr:.1f}",
                percent(x.saturated),
                percent(x.range_used),
                x.accumulator_bits or "-",
                x.worst_accumulator_bits or "-",
                x.name,
            )
            for x in self.layers
        ]

    def summary(self) -> list[str]:
        x = self.layers[0]
        worst = f"Noisiest: {text.shortened(x.name, 100)} (layer {x.layer}, {x.operator}), at {x.own_snr:.1f} dB."
        samples = f"{self.samples} samples" if self.samples > 1 else "1 sample"
        head = f"{len(self.layers)} tensors over {samples}, against {self.reference}."
        lines = [head, "No layer adds any noise." if x.own_snr == math.inf else worst]
        if needed := max(x.accumulator_bits or 0 for x in self.layers):
            most = max(x.worst_accumulator_bits or 0 for x in self.layers)
            lines.append(f"The accumulator needed {needed} bits on these samples, and could need {most} at worst.")
        return lines

    def charts(self) -> Iterator[Chart]:
        in_order = sorted(self.layers, key=lambda x: x.layer)
        yield ByLayer(
            heading="Error by layer",
            caption="Lower is noisier. A layer that adds no noise has no point.",
            label="signal-to-noise ratio (dB)",
            layers=[x.layer for x in in_order],
            total=[x.total_snr for x in in_order],
            own=[x.own_snr for x in in_order],
        )
        for x in self.layers[:MOST_DETAILS]:
            yield Detail(
                heading=f"Layer {x.layer}: {x.name}",
                caption=f"{x.operator}, {x.tensor.info}",
                counts=x.histogram,
                edges=BINS,
                histogram_label="own error (steps; the ends take all beyond)",
                values=np.sqrt(x.squares / self.samples),
                map_label="own error (RMS, steps)",
            )

    def as_dict(self) -> dict[str, Any]:
        keys: tuple[str, ...] = ("name", "layer", "operator", "own_snr", "total_snr", "saturated", "range_used")
        keys += ("accumulator_bits", "worst_accumulator_bits")
        layers = [{key: getattr(x, key) for key in keys} | {"index": x.tensor.index} for x in self.layers]
        return {"reference": self.reference, "samples": self.samples, "layers": layers}


def quantization_error(
    network: Network,
    inputs: Sequence[Tensor],
    *,
    against: Network | ArithmeticLike | None = None,
    arithmetic: ArithmeticLike | None = None,
    state: State = "reset",
) -> NoiseReport:
    """Rank a quantized network's layers by the noise that each adds. Memory does not grow with the samples.

    `inputs` has one tensor for each input, with a leading axis of samples. `against` is the original float network,
    or another arithmetic; by default it is this network's own graph and weights, run in float.
    With `state="carry"` the samples are the frames of one recording.
    """
    expect(isinstance(network, Network), "network", type(network), "a Network")
    if isinstance(against, Network):
        reference, other, description = against, Arithmetic.named("armnn"), "the float model"
    elif against is None:
        reference, other, description = in_float(network), Arithmetic.named("armnn"), "the same graph in float"
    else:
        with blame("against"):
            other = Arithmetic.named(against)
        reference, description = network, f"{other.name!r} arithmetic"
    arrays, _ = sample_arrays(network, inputs)
    carry, pairing = carries(network, len(arrays[0]), state), Pairing(network, reference, other)
    varying = {x.name for x in (*network.inputs, *network.states)}
    for layer in network.layers:
        if any(x.name in varying for x in layer.inputs):
            varying.update(y.name for y in layer.outputs)
    rows = [
        LayerNoise(y, i, layer.label)
        for i, layer in enumerate(network.layers)
        for y in layer.outputs
        if y.encoding.is_quantized and y.encoding.axis is None and y.info.size and y.name in varying
    ]
    expect(rows, "the number of quantized layers", 0, "1 or more")
    tensors = (*network.inputs, *network.states, *(y for layer in network.layers for y in layer.outputs))
    feed = feeder(network, [x.name for x in tensors], arithmetic, carry=carry)
    feed_reference = pairing.totals([x.name for x in rows], carry=carry)
    constants, step = network.constants, max(1, AT_A_TIME // sum(x.info.size for x in tensors))
    for start in range(0, len(arrays[0]), step):
        with np.errstate(all="ignore"):
            results = feed([data[start : start + step] for data in arrays])
            values = {x.name: y for x, y in zip(tensors, results, strict=True)}
            totals = feed_reference(values)
            for x in rows:
                x._add(values[x.name], pairing.own(x.name, values), totals[x.name])
                if sums.has_integer_sums(network.layers[x.layer]):
                    x._add_sums(network.layers[x.layer], values, constants)
        for data in arrays:
            release(data)
    return NoiseReport(description, len(arrays[0]), sorted(rows, key=lambda x: x.own_snr))
