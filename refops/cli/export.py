"""`refops export`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

import refops
from refops.cli import process
from refops.cli.options import Arithmetic, Inputs, Model, State
from refops.errors import expect
from refops.files import outputs


def export(
    model: Model,
    inputs: Inputs,
    arithmetic: Arithmetic,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="New, empty or an earlier run's.")],
    format: Annotated[Literal["c", "memh"], typer.Option(help="C headers, or files for Verilog's $readmemh.")] = "c",
    layers: Annotated[
        list[str] | None, typer.Option("--layers", "--layer", metavar="0,2-4|NAME", help="Only these layers.")
    ] = None,
    state: State = None,
) -> None:
    """Write test vectors: each layer's inputs, weights, parameters, accumulators and expected outputs."""
    outputs.check_targets([], output, [model.model, *inputs.paths, arithmetic.path])
    network = model.load()
    chosen = arithmetic.find() or network.arithmetic
    samples = inputs.read(network)
    wanted = [layer for given in layers for layer in _layers(given, network)] if layers else None
    refops.export(network, samples.as_given, output, format=format, arithmetic=chosen, layers=wanted, state=state)
    process.tell(*samples.notes)
    if chosen.rescale is None and any(layer.call.is_quantized for layer in network.layers):
        process.tell(
            f"{chosen.name!r} computes in float: for multipliers and sums, give --arithmetic tflite-micro, say"
        )


def _layers(given: str, network: refops.Network) -> list[int | str]:
    """Numbers and ranges of them, or names."""
    if not given.isdecimal() and any(layer.name == given for layer in network.layers):
        return [given]
    layers: list[int | str] = []
    for part in map(str.strip, given.split(",")):
        if span := re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", part):
            first, last = int(span[1]), int(span[2] or span[1])
            expect(first <= last, "a range in --layers", part, "one that rises")
            layers += range(first, last + 1)
        else:
            layers.append(part)
    return layers
