"""Loading a file: giving its graph its inputs, and collecting its outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import refops.frontends.onnx.operators  # noqa: F401  (importing them registers them)
from refops import text
from refops.arrays.adapter import Shape
from refops.errors import RefopsError, blame, expect, refusal
from refops.frontends.assembly import Assembly, Value
from refops.frontends.limits import MAX_NESTING, MAX_TENSOR_ELEMENTS, Limits
from refops.frontends.listing import Entry, Listing
from refops.frontends.onnx import scaling, types
from refops.frontends.onnx.conversion import convert
from refops.frontends.onnx.file import FileInput, FileModel
from refops.frontends.onnx.scope import Scope
from refops.frontends.source import Source
from refops.network import NamedTensor, Network
from refops.storage import TensorInfo
from refops.writing import PathLike


def load_onnx(
    model: PathLike | bytes,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    max_tensor_elements: int = MAX_TENSOR_ELEMENTS,
    max_nesting: int = MAX_NESTING,
) -> Network:
    """The network of an .onnx model, from its path or its bytes. It runs in "onnxruntime" arithmetic by default.

    `input_shapes` gives inputs their shapes, by name. It is needed where the file leaves open more than the batch.
    A model with a tensor of more than `max_tensor_elements` is refused, as are branches over `max_nesting` deep.
    """
    return list_onnx(
        model, input_shapes=input_shapes, max_tensor_elements=max_tensor_elements, max_nesting=max_nesting
    ).whole()


def list_onnx(
    model: PathLike | bytes | Source,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    max_tensor_elements: int = MAX_TENSOR_ELEMENTS,
    max_nesting: int = MAX_NESTING,
) -> Listing:
    """As `load_onnx`, but what cannot be loaded is listed, and raises nothing."""
    expect(isinstance(input_shapes, Mapping | None), "input_shapes", repr(input_shapes), "a dict, by name")
    source = Source.of(model)
    listing = Listing(source.name)
    with blame(source.name), np.errstate(all="ignore"):
        file = _read(source.content, source.path and source.path.parent)
        listing.external_files = file.external_files
        limits = Limits(max_tensor_elements, file.size, max_nesting=max_nesting)
        assembly = Assembly(dict.fromkeys(file.graph.names()), limits, listing)
        scope = Scope(file.graph, file.opset, assembly)
        _add_inputs(scope, input_shapes or {})
        convert(scope)
        expect(file.graph.outputs, "the number of outputs", 0, "1 or more")
        outputs: list[Value] = []
        for name in file.graph.outputs:
            with assembly.converting(Entry("output", name)):
                outputs.append(assembly.tensor(scope.value(name)))
        if not outputs:  # the listing still has the layers that loaded, for `inspect` to judge
            outputs = [x for x in scope.values.values() if isinstance(x, NamedTensor)]
        if outputs:
            listing.network = assembly.build(outputs, arithmetic="onnxruntime")
    return listing


def _read(content: bytes, folder: Path | None) -> FileModel:
    try:
        from refops.frontends.onnx import reader
    except ModuleNotFoundError as error:
        raise RefopsError('reading an ONNX model needs the onnx package: pip install "refops[onnx]"') from error
    return reader.read(content, folder)


def _add_inputs(scope: Scope, shapes: Mapping[str, Sequence[int]]) -> None:
    inputs = {x.name: x for x in scope.graph.inputs}
    expect(len(inputs) == len(scope.graph.inputs), "an input's name", "given twice", "each once")
    given: dict[str, Shape] = {}
    symbols: dict[int | str, int] = {}
    for name, shape in shapes.items():
        expect(name in inputs, "a name in input_shapes", repr(name), f"one of {list(inputs)}")
        with blame(f"input {name!r}"):
            given[name] = TensorInfo(shape).shape
        symbols.update(zip(inputs[name].shape or (), given[name], strict=False))
    symbols.pop("", None)

    for name, x in inputs.items():
        scope.values[name] = None
        with scope.assembly.converting(Entry("input", name)):
            scope.values[name] = _input(scope, x, given.get(name), symbols)


def _input(scope: Scope, x: FileInput, shape: Shape | None, symbols: Mapping[int | str, int]) -> NamedTensor:
    """A size that the file names has the value that another input was given for that name."""
    plain = types.encoding_of(x.type, "it")
    dynamic_axes: Shape = ()
    if shape is None:
        advice = "sizes that are known, but for the batch; give them in input_shapes"
        if x.shape is None:
            raise refusal("the shape", "not in the file", advice)
        sizes = [symbols.get(n, n) if isinstance(n, str) else n for n in x.shape]
        if any(isinstance(n, str) for n in sizes[1:]):
            raise refusal("the shape", f"({', '.join(text.shortened(str(n)) or '?' for n in sizes)})", advice)
        shape = tuple(n if isinstance(n, int) else 1 for n in sizes)
        dynamic_axes = tuple(axis for axis, n in enumerate(sizes) if isinstance(n, str))
    elif x.shape is not None:
        expect(len(shape) == len(x.shape), "the shape", shape, f"rank {len(x.shape)}")
    scope.assembly.limits.check_shape("the input", shape)
    info = TensorInfo(shape, scaling.expected_encoding(scope, x.name, plain, shape))
    return scope.assembly.builder.input(x.name, info, dynamic_axes=dynamic_axes)
