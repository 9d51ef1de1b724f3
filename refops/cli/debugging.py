"""`refops compare` and `refops noise`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import refops
from refops.cli import process
from refops.cli.options import Actual, Arithmetic, Html, Inputs, Json, Model
from refops.comparison.report import Report
from refops.files import arithmetics, outputs


def compare(
    model: Model,
    inputs: Inputs,
    arithmetic: Arithmetic,
    dump: Actual,
    steps: Annotated[int | None, typer.Option(help="How far stored integers may be off.")] = None,
    rtol: Annotated[float | None, typer.Option(help="How far floats may be off, in proportion.")] = None,
    atol: Annotated[float | None, typer.Option(help="How far floats may be off.")] = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Find the first layer where a device's dump goes wrong. Exits with 1 if one does."""
    outputs.check_targets([html], None, [model.model, *inputs.paths, dump.actual, arithmetic.path, dump.names])
    network = model.load()
    samples = inputs.read(network, dump.actual)
    report = refops.compare(
        network,
        samples.as_given,
        dump.actual,
        arithmetic=arithmetic.find(),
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
    arithmetic: Arithmetic,
    against: Annotated[
        str | None, typer.Option(help="The original float model, or an arithmetic. Default: this graph in float.")
    ] = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Rank a quantized model's layers by the noise that each adds."""
    file = Path(against) if against and not arithmetics.is_name(against) else None
    outputs.check_targets([html], None, [model.model, file, *inputs.paths, arithmetic.path])
    network = model.load()
    reference: refops.Network | refops.Arithmetic | None
    if file and file.suffix.lower() != ".toml":
        reference = dataclasses.replace(model, model=file).load()
    else:
        reference = Arithmetic(against).find()
    samples = inputs.read(network)
    report = refops.quantization_error(network, samples.arrays, against=reference, arithmetic=arithmetic.find())
    _show(report, as_json, html)
    process.tell(*samples.notes)


def _show(report: Report, as_json: bool, html: Path | None) -> None:
    if html:
        report.write_html(html)
    process.show(report.to_json() if as_json else report)
