"""A file's tensors while its operators are converted: what each is called, and what it is so far."""

from collections.abc import Sequence

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import RefopsError
from refops.frontends.assembly import Assembly, Constant, Value
from refops.frontends.limits import Limits
from refops.frontends.listing import AfterProblem, Listing
from refops.frontends.tflite import tensors
from refops.frontends.tflite.file import FileModel, FileTensor
from refops.network.builder import unused
from refops.storage import Encoding, TensorInfo


class Subgraph:
    """Tensors go by their numbers in the file. With `resized`, the shapes that it declares no longer hold."""

    def __init__(self, file: FileModel, limits: Limits, listing: Listing, *, resized: bool, expose_state: bool) -> None:
        self.file = file
        self.resized = resized
        self.expose_state = expose_state
        self.names = _unique_names(file.tensors)
        self.assembly = Assembly({name: i for i, name in enumerate(self.names)}, limits, listing)
        self.values: dict[int, Value | None] = {}
        """The inputs and the layers' outputs so far. None is the output of a layer that was refused."""
        self.states: list[int] = []
        """The variables that have become further inputs."""
        self._constants: dict[tuple[int, Encoding], Constant] = {}

    def encoding(self, i: int) -> Encoding:
        return tensors.encoding_of(self.file.tensors[i])

    def value(self, i: int, *, scaled: bool = False) -> Value:
        if i not in self.values:
            return self._constant(i, scaled)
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
        if self.expose_state:
            self.states.append(i)
            return self.assembly.builder.input(name, TensorInfo(shape, self.encoding(i)))
        zeros: Value = self.assembly.builder.add(ops.Fill(shape=shape), to=self.encoding(i), name=name)
        return zeros

    def _constant(self, i: int, scaled: bool) -> Constant:
        tensor, name = self.file.tensors[i], self.names[i]
        if tensor.data is None and 0 not in tensor.shape:
            raise RefopsError(f"tensor {name!r} is used before it is computed: the graph has a cycle or a gap")
        self.assembly.limits.check_shape(repr(name), tensor.shape)
        constant = Constant(name, tensors.value_of(tensor, scaled=scaled))
        return self._constants.setdefault((i, constant.encoding), constant)


def _unique_names(file_tensors: Sequence[FileTensor]) -> list[str]:
    """The file's names. One that is missing or repeated gets the tensor's number."""
    in_file = {tensor.name for tensor in file_tensors}
    names: dict[str, None] = {}  # an ordered set
    for i, tensor in enumerate(file_tensors):
        name = tensor.name
        if not name or name in names:
            name = unused(f"{name or 'tensor'}_{i}", in_file, names)
        names[name] = None
    return list(names)
