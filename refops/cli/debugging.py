"""`refops compare`, `refops identify` and `refops noise`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import refops
from refops.cli import process
from refops.cli.options import Actual, Arithmetic, Html, Inputs, Json, Model, State
from refops.comparison.dump import carries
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
    state: State = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Find the first layer where a device's dump goes wrong. Exits with 1 if one does."""
    outputs.check_targets([html], None, [model.model, *inputs.paths, dump.actual, arithmetic.path, dump.names])
    network = model.load(html)
    samples = inputs.read(network, dump.actual)
    report = refops.compare(
        network,
        samples.as_given,
        dump.actual,
        arithmetic=arithmetic.find(),
        state=state,
        steps=steps,
        rtol=rtol,
        atol=atol,
        **dump.matching,
    )
    _show(report, as_json, html)
    process.tell(*samples.notes)
    raise typer.Exit(int(report.first_mismatch is not None))


def identify(
    model: Model,
    inputs: Inputs,
    dump: Actual,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A TOML file for the one that fits.")] = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Search for the arithmetic that reproduces a device's dump. Exits with 1 if none does."""
    outputs.check_targets([output], None, [model.model, *inputs.paths, dump.actual, dump.names])
    network = model.load(output)
    samples = inputs.read(network, dump.actual)
    found = refops.identify(network, samples.as_given, dump.actual, state=state, **dump.matching)
    if output and found.arithmetic:
        named = found.arithmetic.replace(name=output.stem) if found.changes else found.arithmetic
        arithmetics.write_arithmetic(named, output)
    _show(found, as_json, None)
    process.tell(*samples.notes)
    if output:
        process.tell(f"wrote {output}" if found.arithmetic else f"{output} was not written, as no arithmetic fits")
    raise typer.Exit(int(found.arithmetic is None))


def noise(
    model: Model,
    inputs: Inputs,
    arithmetic: Arithmetic,
    against: Annotated[
        str | None, typer.Option(help="The original float model, or an arithmetic. Default: this graph in float.")
    ] = None,
    state: State = None,
    as_json: Json = False,
    html: Html = None,
) -> None:
    """Rank a quantized model's layers by the noise that each adds."""
    file = Path(against) if against and not arithmetics.is_name(against) else None
    outputs.check_targets([html], None, [model.model, file, *inputs.paths, arithmetic.path])
    network = model.load(html)
    reference: refops.Network | refops.Arithmetic | None
    if file and file.suffix.lower() != ".toml":
        reference = dataclasses.replace(model, model=file).load(html)
    else:
        reference = Arithmetic(against).find()
    samples = inputs.read(network)
    state = "carry" if carries(network, samples.count, state) else "reset"
    report = refops.quantization_error(
        network, samples.arrays, against=reference, arithmetic=arithmetic.find(), state=state
    )
    _show(report, as_json, html)
    process.tell(*samples.notes)


def _show(report: Report, as_json: bool, html: Path | None) -> None:
    if html:
        report.write_html(html)
    process.show(report.to_json() if as_json else report)
