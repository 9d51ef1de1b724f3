"""`refops compare` and `refops noise`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import refops
from refops.arithmetics import ARITHMETICS
from refops.cli import process
from refops.cli.options import Actual, Arithmetic, Html, Inputs, Json, Model
from refops.comparison.report import Report
from refops.files import outputs


def compare(
    model: Model,
    inputs: Inputs,
    dump: Actual,
    arithmetic: Arithmetic = None,
    steps: Annotated[int | None, typer.Option(help="How far stored integers may be off.")] = None,
    rtol: Annotated[float | None, typer.Option(help="How far floats may be off, in proportion.")] = None,
    atol: Annotated[float | None, typer.Option(help="How far floats may be off.")] = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Find the first layer where a device's dump goes wrong. Exits with 1 if one does."""
    outputs.check_targets([html], None, [model.model, *inputs.paths, dump.actual, dump.names])
    network = model.load()
    samples = inputs.read(network, dump.actual)
    report = refops.compare(
        network,
        samples.as_given,
        dump.actual,
        arithmetic=arithmetic,
        steps=steps,
        rtol=rtol,
        atol=atol,
        **dump.matching,
    )
    _show(report, as_json, html)
    process.tell(*samples.notes)
    raise typer.Exit(int(report.first_mismatch is not None))


def noise(
    model: Model,
    inputs: Inputs,
    against: Annotated[
        str | None, typer.Option(help="The original float model, or an arithmetic. Default: this graph in float.")
    ] = None,
    arithmetic: Arithmetic = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Rank a quantized model's layers by the noise that each adds."""
    original = Path(against) if against and against not in ARITHMETICS else None
    outputs.check_targets([html], None, [model.model, original, *inputs.paths])
    network = model.load()
    reference = dataclasses.replace(model, model=original).load() if original else against
    samples = inputs.read(network)
    report = refops.quantization_error(network, samples.arrays, against=reference, arithmetic=arithmetic)
    _show(report, as_json, html)
    process.tell(*samples.notes)


def _show(report: Report, as_json: bool, html: Path | None) -> None:
    if html:
        report.write_html(html)
    process.show(report.to_json() if as_json else report)
