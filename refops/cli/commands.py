"""The subcommands and their options."""

import contextlib
import dataclasses
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
import typer
from rich.console import Console
from rich.progress import Progress

import refops
from refops import writing
from refops.comparison.report import Report
from refops.errors import expect
from refops.files import outputs, samples
from refops.frontends.tflite.loader import MAX_TENSOR_ELEMENTS
from refops.network.runner import release
from refops.ops.core.call import ARITHMETICS

app = typer.Typer(
    help="Golden outputs for .tflite models: Arm NN's CpuRef, LiteRT or TFLite Micro, byte for byte.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite file.")]
Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT", help="An .npy or raw file for each input, or one .npz: one sample or many."),
]
Arithmetic = Annotated[Literal["armnn", "native", "litert", "tflite-micro"], typer.Option(help="Whose bytes to give.")]
Shapes = Annotated[list[str] | None, typer.Option("--input-shape", metavar="NAME=4,96,96,3", help="Reshape an input.")]
State = Annotated[bool, typer.Option("--expose-state", help="Make LSTM states further inputs and outputs.")]
Limit = Annotated[int, typer.Option("--max-tensor-elements", help="Refuse a model with a larger tensor.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Html = Annotated[Path | None, typer.Option(help="Also write the report as one page.")]

_AT_A_TIME = 2**24  # bytes of inputs and outputs between writes


def _load(model: Path, shapes: list[str] | None, expose_state: bool, limit: int) -> refops.Network:
    sizes = {}
    for entry in shapes or []:
        name, _, shape = entry.rpartition("=")
        parts = shape.replace("x", ",").split(",")
        expect(name and all(n.strip().isdecimal() for n in parts), "--input-shape", repr(entry), "NAME=4,96,96,3")
        sizes[name] = [int(n) for n in parts]
    return refops.load_tflite(model, input_shapes=sizes, expose_state=expose_state, max_tensor_elements=limit)


@app.command()
def inspect(
    model: Model, as_json: Json = False, shapes: Shapes = None, state: State = False, limit: Limit = MAX_TENSOR_ELEMENTS
) -> None:
    """List a model's layers, shapes and encodings."""
    network = _load(model, shapes, state, limit)

    def sides(owner: Any) -> dict[str, Any]:
        return {side: [outputs.describe(x) for x in getattr(owner, side)] for side in ("inputs", "outputs")}

    def fields(op: Any) -> dict[str, Any]:
        return {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}

    layers = [
        {"name": layer.name, "operator": layer.op.name, "fields": fields(layer.op), **sides(layer)}
        | {"activation": layer.activation and fields(layer.activation)}
        for layer in network.layers
    ]
    print(json.dumps(sides(network) | {"layers": layers}, indent=2, default=repr) if as_json else network)


@app.command()
def run(
    model: Model,
    paths: Inputs,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz of the outputs, by name.")] = None,
    raw: Annotated[Path | None, typer.Option(help="A folder of raw files, inputs too, with a manifest.")] = None,
    backend: Annotated[str, typer.Option(help="numpy, or jax, which is faster for many samples.")] = "numpy",
    arithmetic: Arithmetic = "armnn",
    all_tensors: Annotated[bool, typer.Option("--all-tensors", help="Write every computed tensor.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Print each layer's time.")] = False,
    chrome_trace: Annotated[Path | None, typer.Option(help="Write the layers' times as a trace file.")] = None,
    shapes: Shapes = None,
    state: State = False,
    limit: Limit = MAX_TENSOR_ELEMENTS,
) -> None:
    """Run a model on one sample or many, and write the stored values of its outputs."""
    expect(output or raw or profile or chrome_trace, "the output", "missing", "-o OUT.npz, or --raw FOLDER")
    expect(not (output and output.is_dir()), f"the output {output}", "a folder", "a file")
    outputs.check_distinct([output, chrome_trace, raw], [model, *paths])
    if raw:
        outputs.check_replaceable(raw)
    network = _load(model, shapes, state, limit)
    arrays, several = samples.read(network, paths)
    if all_tensors:
        computed = [y for layer in network.layers for y in layer.outputs]
        network = network.with_outputs(dict.fromkeys(y.name for y in (*computed, *network.outputs)))
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("refops"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    runner, count, tensors = network.compile(backend, arithmetic), len(arrays[0]), (*network.inputs, *network.outputs)
    step = min(max(_AT_A_TIME // max(1, sum(x.info.nbytes for x in tensors)), 2), 1024)
    profiler, console = refops.Profiler(), Console(stderr=True)
    with contextlib.ExitStack() as stack:
        npz = output and stack.enter_context(writing.replacing(output))
        scratch = stack.enter_context(writing.replacing(raw, folder=True)) if raw else npz and npz.with_name("raw")
        folder = scratch and outputs.RawFolder(scratch, tensors if raw else network.outputs)
        if profile or chrome_trace:
            stack.enter_context(profiler)
        with Progress(console=console, transient=True, disable=count == 1 or not console.is_terminal) as progress:
            for start in progress.track(range(0, count, step), description=f"{count} samples"):
                piece = [x[start : start + step] for x in arrays]
                values = (*piece, *runner.map_on_host(piece))
                if folder:
                    folder.append(dict(zip((x.name for x in tensors), values, strict=True)))
                for x in arrays:
                    release(x)
        if folder and npz:
            folder.write_npz(npz, network.outputs, (count,) * several)
        if folder and raw:
            names = {side: [x.name for x in getattr(network, side)] for side in ("inputs", "outputs")}
            folder.write_manifest(model=model.name, arithmetic=arithmetic, samples=count, **names)
        if chrome_trace:
            profiler.write_chrome_trace(chrome_trace)
    if profile:
        print(profiler.summary())


@app.command()
def compare(
    model: Model,
    paths: Inputs,
    actual: Annotated[Path, typer.Option(help="An .npz, or a folder of .npy or raw files, by tensor name or index.")],
    arithmetic: Arithmetic = "armnn",
    steps: Annotated[int | None, typer.Option(help="How far stored integers may be off.")] = None,
    rtol: Annotated[float | None, typer.Option(help="How far floats may be off, in proportion.")] = None,
    atol: Annotated[float | None, typer.Option(help="How far floats may be off.")] = None,
    as_json: Json = False,
    html: Html = None,
    shapes: Shapes = None,
    state: State = False,
    limit: Limit = MAX_TENSOR_ELEMENTS,
) -> None:
    """Find the first layer where a device's dump goes wrong. Exits with 1 if one does."""
    outputs.check_distinct([html], [model, actual, *paths])
    network = _load(model, shapes, state, limit)
    arrays, several = samples.read(network, paths)
    given = arrays if several else [x[0, ...] for x in arrays]
    report = refops.compare(network, given, actual, arithmetic=arithmetic, steps=steps, rtol=rtol, atol=atol)
    _show(report, as_json, html)
    raise typer.Exit(int(report.first_mismatch is not None))


@app.command()
def noise(
    model: Model,
    paths: Inputs,
    against: Annotated[
        str | None, typer.Option(help="The original float .tflite, or an arithmetic. Default: this graph in float.")
    ] = None,
    arithmetic: Arithmetic = "armnn",
    as_json: Json = False,
    html: Html = None,
    shapes: Shapes = None,
    state: State = False,
    limit: Limit = MAX_TENSOR_ELEMENTS,
) -> None:
    """Rank a quantized model's layers by the noise that each adds."""
    original = Path(against) if against and against not in ARITHMETICS else None
    outputs.check_distinct([html], [model, original or model, *paths])
    network = _load(model, shapes, state, limit)
    reference = _load(original, shapes, state, limit) if original else against
    arrays, _ = samples.read(network, paths)
    _show(refops.quantization_error(network, arrays, against=reference, arithmetic=arithmetic), as_json, html)


def _show(report: Report, as_json: bool, html: Path | None) -> None:
    if html:
        report.write_html(html)
    print(report.to_json() if as_json else report)
