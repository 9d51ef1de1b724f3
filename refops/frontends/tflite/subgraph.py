"""A file's tensors while its operators are converted: what each is called, and what it is so far."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from refops import ops, text
from refops.arrays.adapter import Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.assembly import Assembly, Constant, Value
from refops.frontends.limits import Limits
from refops.frontends.listing import AfterProblem, Entry, Listing
from refops.frontends.tflite import lists, tensors
from refops.frontends.tflite.calls import Calls, Resource
from refops.frontends.tflite.file import FileModel, FileTensor
from refops.network import NamedTensor
from refops.network.builder import unused
from refops.storage import Encoding, Tensor, TensorInfo


@dataclass
class Loading:
    """What a file's subgraphs share."""

    file: FileModel
    limits: Limits
    listing: Listing
    custom_operators: Mapping[str, ops.Operator | Callable[..., ops.Operator]]
    calls: Calls
    resized: bool
    """Whether the user has given inputs other shapes."""
    initial: dict[Resource, Constant] = field(default_factory=dict)
    """What CALL_ONCE has assigned."""
    assigned: Container[Resource] = ()
    """The variables that change while the model runs. The others are constants."""


class Subgraph:
    """Tensors go by their numbers in the file. One that `is_called` gets its variables from its caller."""

    def __init__(self, loading: Loading, number: int, *, is_called: bool = False) -> None:
        self.loading, self.number, self.is_called = loading, number, is_called
        self.graph = loading.file.graph(number)
        self.resized = loading.resized
        """Whether its inputs have other shapes than the file's, so that those that it declares no longer hold."""
        self.list_updates = lists.list_updates(self.graph)
        self.list_slices = {i for update in self.list_updates.values() for i in update.slices}
        self.names = unique_names(self.graph.tensors)
        self.assembly = Assembly({name: i for i, name in enumerate(self.names)}, loading.limits, loading.listing)
        self.values: dict[int, Value | None] = {}
        """The inputs, the variable tensors and the layers' outputs so far. None is the output of a refused layer."""
        self.handles: dict[int, Resource] = {}
        self.variables: dict[Resource, Value] = {}
        self._states: dict[int | Resource, NamedTensor] = {}
        self._constants: dict[tuple[int, Encoding, bool], Constant] = {}

    def encoding(self, i: int) -> Encoding:
        return tensors.encoding_of(self.graph.tensors[i])

    def value(self, i: int, *, scaled: bool = False, to: FileTensor | None = None) -> Value:
        """`to` is the result of the operator that reads it."""
        if i not in self.values:
            tensor = self.graph.tensors[i]
            return self.state(i, tensor.shape) if tensor.is_variable else self._constant(i, scaled, to)
        value = self.values[i]
        if value is None:
            raise AfterProblem
        return value

    def as_encoded(self, x: Value, to: Encoding) -> Value:
        """The runtimes copy the bytes between subgraphs and variables, whatever the scales on either side."""
        if x.encoding == to:
            return x
        expect(x.encoding.storage == to.storage, f"the type of {text.shortened(x.name)!r}", x.encoding, to.storage)
        name = self.assembly.fresh(f"{x.name}/reinterpret")
        return self.assembly.add(ops.Reinterpret(), [x], {}, outputs={name: to}, name=name)[0]

    # Variables

    def state(self, i: int, shape: Shape) -> Value:
        """A variable tensor's value so far. It starts at zero."""
        if i not in self.values:
            name, info = f"tensor {text.shortened(self.names[i])!r}", TensorInfo(shape, self.encoding(i))
            expect(self.graph.tensors[i].data is None, name, "a variable with values of its own", "one or the other")
            expect(not self.is_called, name, "a variable of a subgraph, which LiteRT does not keep", "a resource")
            self.assembly.limits.check_shape(name, shape)
            self.assembly.limits.hold(info.size)
            self.values[i] = self._new_state(i, info.encoding.encode(np.zeros(shape, np.float32)))
        return self.value(i)

    def variable(self, resource: Resource) -> Value:
        """A resource variable's value so far."""
        if resource not in self.variables:
            name, initial = f"variable {text.shortened(str(resource))!r}", self.loading.initial.get(resource)
            if initial is None:
                raise refusal(name, "used before it is assigned", "an initial value from CALL_ONCE")
            changes = resource in self.loading.assigned
            self.variables[resource] = self._new_state(resource, initial.value) if changes else initial
        return self.variables[resource]

    def carry_states(self) -> None:
        """Each state's next value is its variable's last."""
        for key, state in self._states.items():
            with self.assembly.converting(Entry("variable", self._name_of(key))):
                last = self.value(key) if isinstance(key, int) else self.variables[key]
                self.assembly.builder.update(state, self.assembly.tensor(self.as_encoded(last, state.encoding)))

    def _new_state(self, key: int | Resource, initial: Tensor) -> NamedTensor:
        self._states[key] = self.assembly.builder.state(self.assembly.fresh(f"{self._name_of(key)}/initial"), initial)
        return self._states[key]

    def _name_of(self, key: int | Resource) -> str:
        return self.names[key] if isinstance(key, int) else str(key)

    # Constants

    def _constant(self, i: int, scaled: bool, to: FileTensor | None) -> Constant:
        tensor, name = self.graph.tensors[i], self.names[i]
        if tensor.data is None and 0 not in tensor.shape and not tensor.sparsity:
            raise RefopsError(f"tensor {name!r} is used before it is computed: the graph has a cycle or a gap")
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
