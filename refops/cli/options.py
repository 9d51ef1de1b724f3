"""The options that several subcommands share."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import refops
from refops import text
from refops.arithmetics import ARITHMETICS
from refops.errors import RefopsError, expect, refusal
from refops.files import arithmetics, dumps, outputs, samples
from refops.files.samples import Samples
from refops.frontends.limits import MAX_NESTING, MAX_TENSOR_ELEMENTS
from refops.frontends.listing import Listing
from refops.frontends.loading import list_model
from refops.network.control import MAX_ITERATIONS

State = Annotated[
    Literal["carry", "reset"] | None,
    typer.Option(help="For a model with state: carry it from sample to sample, or reset it for each."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Html = Annotated[Path | None, typer.Option(help="Also write the report as one page.")]


@dataclass(frozen=True)
class Model:
    """A model's file, and how to load it."""

    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite or .onnx file.")]
    signature: Annotated[str | None, typer.Option(metavar="NAME", help="Of a model that has several.")] = None
    input_shape: Annotated[list[str] | None, typer.Option(metavar="NAME=4,96,96,3", help="Reshape an input.")] = None
    expose_state: Annotated[bool, typer.Option("--expose-state", help="Make state further inputs and outputs.")] = False
    max_tensor_elements: Annotated[int, typer.Option(help="Refuse a model with a larger tensor.")] = MAX_TENSOR_ELEMENTS
    max_iterations: Annotated[int, typer.Option(help="Refuse a loop that takes more.")] = MAX_ITERATIONS
    max_nesting: Annotated[int, typer.Option(help="Refuse subgraphs that are nested deeper.")] = MAX_NESTING

    def load(self, *targets: Path | None) -> refops.Network:
        """The files that the command will write must be none that the model turns out to need."""
        listing = self.listing()
        outputs.check_targets(targets, None, listing.external_files)
        if self.signature is None and len(listing.signatures) > 1:
            names = text.listed([signature.name for signature in listing.signatures], 20)
            raise RefopsError(f"{self.model} has the signatures {names}: choose one with --signature")
        return listing.whole()

    def listing(self) -> Listing:
        shapes = {}
        for entry in self.input_shape or []:
            name, _, shape = entry.rpartition("=")
            sizes = shape.replace("x", ",").split(",")
            expect(name and all(n.strip().isdecimal() for n in sizes), "--input-shape", repr(entry), "NAME=4,96,96,3")
            shapes[name] = [int(n) for n in sizes]
        return list_model(
            self.model,
            signature=self.signature,
            input_shapes=shapes,
            expose_state=self.expose_state,
            max_tensor_elements=self.max_tensor_elements,
            max_iterations=self.max_iterations,
            max_nesting=self.max_nesting,
        )


@dataclass(frozen=True)
class Arithmetic:
    """Whose bytes to give."""

    arithmetic: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE", help=f"Whose bytes: {', '.join(ARITHMETICS)}, a package's, or a TOML file's."
        ),
    ] = None

    @property
    def path(self) -> Path | None:
        return Path(self.arithmetic) if self.arithmetic and arithmetics.is_file(self.arithmetic) else None

    def find(self) -> refops.Arithmetic | None:
        return None if self.arithmetic is None else arithmetics.find(self.arithmetic)


@dataclass(frozen=True)
class Inputs:
    """The files of samples, and how to read them."""

    paths: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT", help="For each input an .npy, .pb, text, raw or image file; or one .npz."),
    ]
    samples: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many samples a raw file holds.")] = None
    real: Annotated[bool, typer.Option("--real", help="The inputs are real values: encode them.")] = False
    mean: Annotated[str | None, typer.Option(metavar="M|R,G,B", help="Subtract from pixels of 0 to 255.")] = None
    std: Annotated[str | None, typer.Option(metavar="S|R,G,B", help="Then divide them by this.")] = None

    def read(self, network: refops.Network, dump: Path | None = None) -> Samples:
        mean, std = _numbers("--mean", self.mean), _numbers("--std", self.std)
        expect(std is None or min(std) > 0, "--std", self.std, "more than 0")
        manifest = dumps.manifest_of(dump) if dump else None
        options = samples.Options(self.samples, self.real, mean, std, manifest.samples if manifest else None)
        return samples.read(network, self.paths, options)


@dataclass(frozen=True)
class Actual:
    """A device's dump, and how to match it to the model."""

    actual: Annotated[Path, typer.Option(help="The dump: an .npz, a log, a folder of files, or the output's file.")]
    by_layer: Annotated[bool, typer.Option("--by-layer", help="The number in an entry's name is its layer's.")] = False
    names: Annotated[Path | None, typer.Option(help="A table: each entry's name, and its tensor.")] = None
    strict: Annotated[bool, typer.Option("--strict", help="Every entry whole and used, every output present.")] = False

    @property
    def matching(self) -> dict[str, Any]:
        return {"by_layer": self.by_layer, "names": self.names, "strict": self.strict}


def _numbers(flag: str, given: str | None) -> list[float] | None:
    if given is None:
        return None
    try:
        values = [float(word) for word in given.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise refusal(flag, repr(given), "a number, or one for each channel with commas between")
    return values


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it: with a dataclass's fields in the place of each parameter of that type."""
    groups, parameters = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        gathered = {
            name: group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**gathered, **given)

    vars(flat)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    flat.__annotations__ = {p.name: p.annotation for p in parameters}
    return flat
