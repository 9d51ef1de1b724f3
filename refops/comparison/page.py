"""A report as one HTML page. Names from the model reach only the template, which escapes them."""

import base64
import io
import math
from collections.abc import Iterator
from importlib import resources

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from refops import text
from refops.arrays.adapter import Array
from refops.comparison.device import Comparison
from refops.comparison.noise import BINS, NoiseReport

_OWN, _TOTAL = "#c2410c", "#a8b5c7"
_MOST_DETAILS = 3


def render(report: Comparison | NoiseReport) -> str:
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, finalize=text.printable, trim_blocks=True, lstrip_blocks=True)
    charts = _device_charts(report) if isinstance(report, Comparison) else _noise_charts(report)
    return environment.from_string(source).render(report=report, charts=list(charts))


def _device_charts(report: Comparison) -> Iterator[tuple[str, str, str]]:
    tensors = list(report.tensors.values())
    places = [-1 if x.layer is None else x.layer for x in tensors]
    figure, axes = _by_layer("elements that differ (%)")
    axes.bar(places, [100 * x.total.share for x in tensors], color=_TOTAL, label="total")
    axes.bar(places, [100 * x.own.share for x in tensors], 0.5, color=_OWN, label="own")
    wrong = [(place, 100 * x.own.share) for place, x in zip(places, tensors, strict=True) if not x.matches]
    if wrong:
        axes.plot(*zip(*wrong, strict=True), "v", color="black", label="mismatch", clip_on=False)
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside right upper", frameon=False)
    yield "Error by layer", "Total error includes what a layer inherits. Own error does not.", _image(figure)
    for x in report.mismatches[:_MOST_DETAILS]:
        errors = np.nan_to_num(x.own_errors(), posinf=0, neginf=0), x.own_errors() != 0
        figure, left, right = _pair()
        low, high = float(errors[0].min()), float(errors[0].max())
        whole = not x.tensor.encoding.is_float and high - low < 600
        left.hist(errors[0].ravel(), np.arange(low - 1.5, high + 2).tolist() if whole else 61, color=_OWN, log=True)
        left.set(xlabel="actual − expected" + " (steps)" * (not x.tensor.encoding.is_float), ylabel="elements")
        left.set_ylim(bottom=0.5)
        _map(figure, right, 100 * errors[1], "elements that differ (%)")
        yield (
            f"{'Input' if x.layer is None else f'Layer {x.layer}'}: {x.name}",
            f"{x.own}. Cause: {x.cause or 'not found'}.",
            _image(figure),
        )


def _noise_charts(report: NoiseReport) -> Iterator[tuple[str, str, str]]:
    layers = sorted(report.layers, key=lambda x: x.layer)
    figure, axes = _by_layer("signal-to-noise ratio (dB)")
    for label, color, values in (
        ("total", _TOTAL, [x.total_snr for x in layers]),
        ("own", _OWN, [x.own_snr for x in layers]),
    ):
        axes.plot([x.layer for x in layers], values, "o-", color=color, label=label)
    figure.legend(loc="outside right upper", frameon=False)
    yield "Error by layer", "Lower is noisier. A layer that adds no noise has no point.", _image(figure)
    for x in report.layers[:_MOST_DETAILS]:
        figure, left, right = _pair()
        left.stairs(x.histogram, BINS, fill=True, color=_OWN)
        left.set(xlabel="own error (steps; the ends take all beyond)", ylabel="elements", yscale="log")
        left.set_ylim(bottom=0.5)
        _map(figure, right, np.sqrt(x.squares / report.samples), "own error (RMS, steps)")
        yield f"Layer {x.layer}: {x.name}", f"{x.operator}, {x.tensor.info}", _image(figure)


def _by_layer(label: str) -> tuple[Figure, Axes]:
    figure = Figure((10, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="layer", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True))
    return figure, axes


def _pair() -> tuple[Figure, Axes, Axes]:
    figure = Figure((10, 2.9), layout="constrained")
    return figure, figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)


def _map(figure: Figure, axes: Axes, values: Array, label: str) -> None:
    """Over height and width for an image, averaged over the rest; else over the last axis and all others."""
    if values.ndim == 4 and values.shape[1] * values.shape[2] > 1:
        plane, names = values.mean(axis=(0, 3)), ("axis 2", "axis 1")
    else:
        plane, names = values.reshape(-1, values.shape[-1] if values.ndim else 1), ("last axis", "other axes")
    extent = (-0.5, plane.shape[1] - 0.5, plane.shape[0] - 0.5, -0.5)
    for axis, length in enumerate(plane.shape):  # the largest of each block, so that a lone error stays visible
        plane = np.maximum.reduceat(plane, range(0, length, math.ceil(length / 128)), axis)
    image = axes.imshow(plane, "Oranges", vmin=0, aspect="auto", interpolation="nearest", extent=extent)
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.locator_params(integer=True, min_n_ticks=1)
    figure.colorbar(image, label=label)


def _image(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(content.getvalue()).decode()
