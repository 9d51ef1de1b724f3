"""A report as one HTML page. Names from the model reach only the template, which escapes them."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from importlib import resources

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from refops import text
from refops.arrays.adapter import Array
from refops.comparison.figures import ByLayer, Chart, Detail

_OWN, _TOTAL = "#c2410c", "#a8b5c7"


def render(
    title: str, summary: list[str], charts: Iterable[Chart], headings: Sequence[str], rows: list[Sequence[object]]
) -> str:
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, finalize=text.printable, trim_blocks=True, lstrip_blocks=True)
    drawn = []
    for chart in charts:
        figure = _by_layer(chart) if isinstance(chart, ByLayer) else _detail(chart)
        drawn.append((chart.heading, chart.caption, _image(figure)))
    template = environment.from_string(source)
    return template.render(title=title, summary=summary, charts=drawn, headings=headings, rows=rows)


def _by_layer(chart: ByLayer) -> Figure:
    figure = Figure((10, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="layer", ylabel=chart.label)
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True))
    if chart.as_bars:
        axes.bar(chart.layers, chart.total, color=_TOTAL, label="total")
        axes.bar(chart.layers, chart.own, 0.5, color=_OWN, label="own")
    else:
        axes.plot(chart.layers, chart.total, "o-", color=_TOTAL, label="total")
        axes.plot(chart.layers, chart.own, "o-", color=_OWN, label="own")
    if chart.mismatches:
        layers = [chart.layers[i] for i in chart.mismatches]
        size = 6 if len(layers) < 30 else 2  # points; many would hide the bars
        heights = [chart.own[i] for i in chart.mismatches]
        axes.plot(layers, heights, "v", color="black", markersize=size, label="mismatch", clip_on=False)
    if chart.as_bars:
        axes.set_ylim(bottom=0)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _detail(chart: Detail) -> Figure:
    figure = Figure((10, 2.9), layout="constrained")
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    left.stairs(chart.counts, chart.edges, fill=True, color=_OWN)
    left.set(xlabel=chart.histogram_label, ylabel="elements", yscale="log")
    left.set_ylim(bottom=0.5)
    _map(figure, right, chart.values, chart.map_label)
    return figure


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
