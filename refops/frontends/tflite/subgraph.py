"""A file's tensors while its operators are converted: what each is called, and what it is so far."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import RefopsError, expect
from refops.frontends.assembly import Assembly, Constant, Value
from refops.frontends.limits import Limits
from refops.frontends.listing import AfterProblem, Listing
from refops.frontends.tflite import lists, tensors
from refops.frontends.tflite.file import FileGraph, FileModel, FileTensor
from refops.network.builder import unused
from refops.storage import Encoding, TensorInfo


@dataclass
class Loading:
    """What a file's subgraphs share."""

    file: FileModel
    limits: Limits
    listing: Listing
    custom_operators: Mapping[str, ops.Operator | Callable[..., ops.Operator]]
    resized: bool
    """Whether the user has given inputs other shapes, so that those that the file declares no longer hold."""
    expose_state: bool

    def graph(self, number: int) -> FileGraph:
        count = len(self.file.graphs)
        expect(0 <= number < count, "the number of a subgraph", number, f"0 to {count - 1}")
        return self.file.graphs[number]


class Subgraph:
    """Tensors go by their numbers in the file."""

    def __init__(self, loading: Loading, number: int) -> None:
        self.loading = loading
        self.graph = loading.graph(number)
        self.list_updates = lists.list_updates(self.graph)
        self.list_slices = {i for update in self.list_updates.values() for i in update.slices}
        self.names = unique_names(self.graph.tensors)
        self.assembly = Assembly({name: i for i, name in enumerate(self.names)}, loading.limits, loading.listing)
        self.values: dict[int, Value | None] = {}
        """The inputs and the layers' outputs so far. None is the output of a layer that was refused."""
        self.states: list[int] = []
        """The variables that have become further inputs."""
        self._constants: dict[tuple[int, Encoding, bool], Constant] = {}

    def encoding(self, i: int) -> Encoding:
        return tensors.encoding_of(self.graph.tensors[i])

    def value(self, i: int, *, scaled: bool = False, to: FileTensor | None = None) -> Value:
        """`to` is the result of the operator that reads it."""
        if i not in self.values:
            return self._constant(i, scaled, to)
        value = self.values[i]
        if value is None:
            raise AfterProblem
        return value

    def state(self, i: int, shape: Shape) -> Value:
        """A variable's value so far. It starts at zero, or with `expose_state` as a further input."""
        if i in self.values:
            return self.value(i)
        name = self.assembly.fresh(f"{self.names[i]}/initial")
        self.assembly.limits.check_shape(repr(name), shape)
        if self.loading.expose_state:
            self.states.append(i)
            return self.assembly.builder.input(name, TensorInfo(shape, self.encoding(i)))
        zeros: Value = self.assembly.builder.add(ops.Fill(shape=shape), to=self.encoding(i), name=name)
        return zeros

    def _constant(self, i: int, scaled: bool, to: FileTensor | None) -> Constant:
        tensor, name = self.graph.tensors[i], self.names[i]
        if tensor.data is None and 0 not in tensor.shape and not tensor.sparsity:
            raise RefopsError(f"tensor {name!r} is used before it is computed: the graph has a cycle or a gap")
        expect(not tensor.is_variable, f"tensor {name!r}", "a variable with values of its own", "one or the other")
        self.assembly.limits.check_shape(repr(name), tensor.shape)

        # To the runtimes a scale of zero is no scale, unless the reader multiplies by it.
        real = to is not None and "FLOAT" in to.type and bool((tensor.scales == 0).any())
        if to is not None and not real and not to.scales.any() and not tensor.scales.any():
            tensor = dataclasses.replace(tensor, scales=to.scales)
        encoding = tensors.encoding_of(tensor, scaled=scaled)
        if (i, encoding, real) not in self._constants:
            if tensor.sparsity or real:
                self.assembly.limits.hold(TensorInfo(tensor.shape).size)
            self._constants[i, encoding, real] = Constant(name, tensors.value_of(tensor, encoding, real=real))
        return self._constants[i, encoding, real]


def unique_names(file_tensors: Sequence[FileTensor]) -> list[str]:
    """The file's names. One that is missing or repeated gets the tensor's number."""
    in_file = {tensor.name for tensor in file_tensors}
    names: dict[str, None] = {}  # an ordered set
    for i, tensor in enumerate(file_tensors):
        name = tensor.name
        if not name or name in names:
            name = unused(f"{name or 'tensor'}_{i}", in_file, names)
        names[name] = None
    return list(names)
