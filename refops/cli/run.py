"""`refops run`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

import refops
from refops import writing
from refops.arrays.adapter import Array, Arrays
from refops.arrays.pieces import release
from refops.cli import process
from refops.cli.classes import Classes
from refops.cli.options import Arithmetic, Inputs, Model, State
from refops.comparison.dump import carries
from refops.errors import expect
from refops.files import manifest, outputs
from refops.files.samples import Samples

_AT_A_TIME = 2**24  # bytes of inputs and outputs between writes


def run(
    model: Model,
    inputs: Inputs,
    arithmetic: Arithmetic,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz of the outputs, by name.")] = None,
    raw: Annotated[Path | None, typer.Option(help="A folder of raw files, inputs too, with a manifest.")] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Print each sample's best classes.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The classes' names, one on each line.")] = None,
    backend: Annotated[str, typer.Option(help="numpy, or jax, which is faster for many samples.")] = "numpy",
    state: State = None,
    all_tensors: Annotated[bool, typer.Option("--all-tensors", help="Write every computed tensor.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Print each layer's time.")] = False,
    chrome_trace: Annotated[Path | None, typer.Option(help="Write the layers' times as a trace file.")] = None,
) -> None:
    """Run a model on one sample or many, and write the stored values of its outputs."""
    wanted = output or raw or top or labels or profile or chrome_trace
    expect(wanted, "the output", "missing", "-o OUT.npz, --raw FOLDER or --top N")
    outputs.check_targets([output, chrome_trace], raw, [model.model, *inputs.paths, arithmetic.path, labels])
    network = model.load(output, chrome_trace)
    classes = Classes(network, top or 5, labels) if top or labels else None
    samples = inputs.read(network)
    if all_tensors:
        computed = [y for layer in network.layers for y in layer.outputs]
        network = network.with_outputs(dict.fromkeys(y.name for y in (*computed, *network.outputs)))
    if backend == "jax":
        process.keep_compiled_models()
    runner, profiler, lines = network.compile(backend, arithmetic.find()), refops.Profiler(), []
    compute = runner.stream().feed_on_host if carries(network, samples.count, state) else runner.map_on_host
    with contextlib.ExitStack() as stack:
        npz = stack.enter_context(writing.replacing(output)) if output else None
        folder = None
        if raw:
            scratch = stack.enter_context(outputs.new_folder(raw))
            folder = outputs.RawFolder(scratch, network, (*network.inputs, *network.outputs))
        elif npz:
            folder = outputs.RawFolder(npz.parent, network, network.outputs)
        if profile or chrome_trace:
            stack.enter_context(profiler)
        for numbers, values in _results(network, compute, samples):
            if folder:
                folder.append(values)
            if classes:
                names = [samples.images[i].name if samples.images else f"sample {i}" for i in numbers]
                lines += classes.lines(names, values)
        if folder and npz:
            folder.write_npz(npz, (samples.count,) if samples.has_axis else ())
        if folder and raw:
            head = manifest.head(manifest.RAW_FORMAT, network, runner.arithmetic, samples.count, state)
            folder.write_manifest(head | {"model": model.model.name})
        if chrome_trace:
            profiler.write_chrome_trace(chrome_trace)
    if lines:
        process.show("\n".join(lines))
    if profile:
        process.show(profiler.summary())
    process.tell(*samples.notes)


def _results(
    network: refops.Network, compute: Callable[[list[Array]], Arrays], samples: Samples
) -> Iterator[tuple[range, dict[str, Array]]]:
    """A few samples at a time: their numbers, and the inputs' and outputs' stored values by name."""
    tensors, count = (*network.inputs, *network.outputs), samples.count
    step = min(max(_AT_A_TIME // max(1, sum(x.info.nbytes for x in tensors)), 2), 1024)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=count == 1 or not console.is_terminal) as progress:
        for start in progress.track(range(0, count, step), description=f"{count} samples"):
            piece = [x[start : start + step] for x in samples.arrays]
            values = (*piece, *compute(piece))
            yield range(count)[start : start + step], dict(zip((x.name for x in tensors), values, strict=True))
            for x in samples.arrays:
                release(x)
