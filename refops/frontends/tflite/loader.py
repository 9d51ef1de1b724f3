"""Loading a file: choosing its signature, and giving that graph its inputs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from refops.arrays.adapter import Shape
from refops.errors import blame, expect
from refops.frontends.limits import MAX_NESTING, MAX_TENSOR_ELEMENTS, Limits
from refops.frontends.listing import Entry, Listing
from refops.frontends.source import Source
from refops.frontends.tflite import builtins  # noqa: F401
from refops.frontends.tflite.calls import Calls
from refops.frontends.tflite.conversion import convert, initialize
from refops.frontends.tflite.file import FileGraph, FileModel, FileSignature
from refops.frontends.tflite.origin import FileOrigin, with_origin
from refops.frontends.tflite.subgraph import Loading, Subgraph, unique_names
from refops.network import NamedTensor, Network, Signature
from refops.network.control import MAX_ITERATIONS
from refops.network.network import opened
from refops.ops import Operator
from refops.storage import TensorInfo
from refops.storage.tensor import wrap
from refops.writing import PathLike

__all__ = ["MAX_TENSOR_ELEMENTS", "list_tflite", "load_tflite"]

# For each operator with an operand that decides its output's shape: the slot, and that part of the shape.
_WHOLE = slice(None)
_SHAPE_OPERANDS = {
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "FILL"), (0, _WHOLE)),
    **dict.fromkeys(("RESHAPE", "BROADCAST_TO"), (1, _WHOLE)),
    **dict.fromkeys(("SLICE", "SCATTER_ND"), (2, _WHOLE)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1, slice(1, 3))),
    "TOPK_V2": (1, slice(-1, None)),
}


def load_tflite(
    model: PathLike | bytes,
    *,
    signature: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    expose_state: bool = False,
    custom_operators: Mapping[str, Operator | Callable[..., Operator]] | None = None,
    max_tensor_elements: int = MAX_TENSOR_ELEMENTS,
    max_iterations: int = MAX_ITERATIONS,
    max_nesting: int = MAX_NESTING,
) -> Network:
    """The network of a .tflite model, from its path or its bytes.

    `signature` chooses one of a model that has several.
    `input_shapes` gives inputs, by name, other shapes than the file's, as for a dynamic batch or size.
    With `expose_state`, variables are further inputs and outputs; otherwise they are the network's states.
    `custom_operators` has, by name, an operator, or a class or function that makes one from the file's options.
    A model with a tensor of more than `max_tensor_elements` is refused, as is a loop of more than `max_iterations`,
    and subgraphs that call each other more than `max_nesting` deep.
    """
    return list_tflite(
        model,
        signature=signature,
        input_shapes=input_shapes,
        expose_state=expose_state,
        custom_operators=custom_operators,
        max_tensor_elements=max_tensor_elements,
        max_iterations=max_iterations,
        max_nesting=max_nesting,
    ).whole()


def list_tflite(
    model: PathLike | bytes | Source,
    *,
    signature: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    expose_state: bool = False,
    custom_operators: Mapping[str, Operator | Callable[..., Operator]] | None = None,
    max_tensor_elements: int = MAX_TENSOR_ELEMENTS,
    max_iterations: int = MAX_ITERATIONS,
    max_nesting: int = MAX_NESTING,
) -> Listing:
    """As `load_tflite`, but what cannot be loaded is listed, and raises nothing."""
    from refops.frontends.tflite import reader  # the schema takes as long to import as the rest of refops

    for name, given in ("input_shapes", input_shapes), ("custom_operators", custom_operators):
        expect(isinstance(given, Mapping | None), name, repr(given), "a dict, by name")
    source = Source.of(model)
    place, content = source.name, source.content
    limits = Limits(max_tensor_elements, len(content), max_iterations, max_nesting)
    with blame(place), np.errstate(all="ignore"):
        file = reader.read(content)
        listing = Listing(place, signatures=_signatures(file))
        names = [found.name for found in listing.signatures]
        if signature is None and len(names) > 1:
            choices = ", ".join(map(repr, names))
            listing.entries.append(Entry("signature", causes=[f"none is chosen, expected one of {choices}"]))
            return listing

        listed = f"one of {', '.join(map(repr, names))}" if names else "none, as the model has none"
        expect(signature is None or signature in names, "signature", repr(signature), listed)
        chosen = listing.signatures[0 if signature is None else names.index(signature)] if names else None
        number = chosen.graph if chosen else 0
        loading = Loading(file, limits, listing, custom_operators or {}, Calls(file, limits), bool(input_shapes))
        network = _network(loading, number, input_shapes or {}, chosen)
    if network:
        options = {
            "signature": signature,
            "input_shapes": dict(input_shapes or {}),
            "expose_state": expose_state,
            "custom_operators": custom_operators,
            "max_tensor_elements": max_tensor_elements,
            "max_iterations": max_iterations,
            "max_nesting": max_nesting,
        }
        network = network.with_state_exposed() if expose_state else network
        listing.network = with_origin(network, FileOrigin(content, number, options), file.graphs[number])
    return listing


def _network(
    loading: Loading, number: int, input_shapes: Mapping[str, Sequence[int]], signature: Signature | None
) -> Network | None:
    reach = loading.calls.reach(number, {})
    for initializer in reach.initializers:
        initialize(loading, initializer)
    loading.assigned = reach.assigned

    subgraph = Subgraph(loading, number)
    expect(subgraph.graph.outputs, "the number of outputs", 0, "1 or more")
    _add_inputs(subgraph, input_shapes, signature.inputs if signature else {})
    outputs = convert(subgraph, range(len(subgraph.graph.outputs)))
    subgraph.carry_states()
    if outputs is None:  # the listing still has the layers that loaded, for `inspect` to judge
        outputs = [x for x in subgraph.values.values() if isinstance(x, NamedTensor)]
    if not outputs:
        return None
    graph, constants = opened(subgraph.assembly.build(outputs))
    return Network(dataclasses.replace(graph, signature=signature, signatures=loading.listing.signatures), constants)


def _signatures(file: FileModel) -> tuple[Signature, ...]:
    names = {number: unique_names(file.graphs[number].tensors) for number in {s.graph for s in file.signatures}}

    def named(signature: FileSignature) -> Signature:
        inputs, outputs = (
            {alias: names[signature.graph][i] for alias, i in side.items()}
            for side in (signature.inputs, signature.outputs)
        )
        return Signature(signature.name, inputs, outputs, signature.graph)

    return tuple(map(named, file.signatures))


def _add_inputs(subgraph: Subgraph, shapes: Mapping[str, Sequence[int]], aliases: Mapping[str, str]) -> None:
    names = [subgraph.names[i] for i in subgraph.graph.inputs]
    known = {**aliases, **{name: name for name in names}}
    for name in shapes:
        expect(name in known, "a name in input_shapes", repr(name), f"one of {list(known)}")
    by_tensor = {known[name]: shape for name, shape in shapes.items()}
    expect(len(by_tensor) == len(shapes), "input_shapes", list(shapes), "each input once")

    required = _required_values(subgraph.graph)
    for i, name in zip(subgraph.graph.inputs, names, strict=True):
        subgraph.values[i] = None
        with subgraph.assembly.converting(Entry("input", name)):
            subgraph.values[i] = _input(subgraph, i, by_tensor.get(name), required.get(i))


def _required_values(graph: FileGraph) -> dict[int, Shape]:
    """What decides a shape may be an input, but cannot vary: it must give the shape that the file declares."""
    required = {}
    for operator in graph.operators:
        slot, part = _SHAPE_OPERANDS.get(operator.kind, (len(operator.inputs), _WHOLE))
        if slot < len(operator.inputs) and operator.outputs:
            required[operator.inputs[slot]] = graph.tensors[operator.outputs[0]].shape[part]
    return required


def _input(subgraph: Subgraph, i: int, shape: Sequence[int] | None, required: Shape | None) -> NamedTensor:
    tensor, name = subgraph.graph.tensors[i], subgraph.names[i]
    info = TensorInfo(tensor.shape if shape is None else shape, subgraph.encoding(i))
    rank = len(tensor.shape)
    expect(info.ndim == rank or not tensor.shape, "the shape", info.shape, f"rank {rank}")
    subgraph.assembly.limits.check_shape("the input", info.shape)
    signature = tensor.signature[: info.ndim] if shape is None else ()
    dynamic_axes = tuple(axis for axis, size in enumerate(signature) if size == -1)
    if required is None or not info.encoding.is_integer or len(required) != info.size:
        return subgraph.assembly.builder.input(name, info, dynamic_axes=dynamic_axes)
    return subgraph.assembly.fixed_input(
        name, wrap(np.array(required).astype(info.dtype).reshape(info.shape), info.encoding)
    )
