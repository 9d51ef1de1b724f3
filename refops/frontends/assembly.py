"""A network that is being read from a file: its names, its constants, and the layers that do not fold away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from refops import ops
from refops.arrays.adapter import Array, Shape
from refops.frontends.limits import Limits
from refops.network import NamedTensor, NetworkBuilder
from refops.network.builder import unused
from refops.storage import Encoding, Tensor, TensorInfo
from refops.storage.tensor import unwrap


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that is known while loading. It joins the network only if a layer reads it."""

    name: str
    value: Tensor

    @property
    def data(self) -> Array:
        return unwrap(self.value)[0]

    @property
    def shape(self) -> Shape:
        return tuple(self.value.shape)

    @property
    def encoding(self) -> Encoding:
        return unwrap(self.value)[1]

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape, self.encoding)


Value: TypeAlias = NamedTensor | Constant


class Assembly:
    """`indices` has the name of each of the file's tensors, with its number."""

    def __init__(self, indices: Mapping[str, int], limits: Limits) -> None:
        self.builder = NetworkBuilder(indices)
        self.limits = limits
        self._taken = set(indices)
        self._joined: dict[Constant, NamedTensor] = {}

    def fresh(self, name: str) -> str:
        """A name like this one that no other tensor has, or will have."""
        name = unused(name, self._taken)
        self._taken.add(name)
        return name

    def known(self, x: Value) -> Constant | None:
        """The value of x, if it does not depend on the inputs."""
        return x if isinstance(x, Constant) else None

    def tensor(self, x: Value) -> NamedTensor:
        """x as part of the network. A constant is added once, however many layers read it."""
        if isinstance(x, NamedTensor):
            return x
        if x not in self._joined:
            self.limits.hold(x.info.size)
            self._joined[x] = self.builder.constant(self._free(x.name), x.value)
        return self._joined[x]

    def add(
        self,
        op: ops.Operator,
        operands: Sequence[Value],
        keywords: Mapping[str, Value],
        *,
        outputs: Mapping[str, Encoding],
        name: str,
        activation: ops.Activation | None = None,
    ) -> Sequence[Value]:
        """The results of a layer, for the names and encodings in `outputs`. They are constants if it folds."""
        names, encodings = [self._free(output) for output in outputs], list(outputs.values())
        given = [*operands, *keywords.values()]
        infos = op.bind([x.info for x in given], list(keywords), encodings).outputs
        for output, info in zip(names, infos, strict=True):
            self.limits.check_shape(repr(output), info.shape)

        # Shape arithmetic and float16 weights. What is quantized depends on the arithmetic, and stays a layer.
        constant = all(isinstance(x, Constant) for x in given)
        if constant and not any(encoding.is_quantized for encoding in encodings):
            self.limits.hold(sum(info.size for info in infos))
            values = self._evaluate(op, operands, keywords, encodings, activation)
            return [Constant(*pair) for pair in zip(names, values, strict=True)]

        results = self.builder.add(
            op,
            *map(self.tensor, operands),
            to=encodings,
            name=name,
            activation=activation,
            output_names=names,
            **{key: self.tensor(x) for key, x in keywords.items()},
        )
        return results if isinstance(results, tuple) else [results]

    def _evaluate(
        self,
        op: ops.Operator,
        operands: Sequence[Value],
        keywords: Mapping[str, Value],
        encodings: Sequence[Encoding],
        activation: ops.Activation | None,
    ) -> Sequence[Tensor]:
        def value(x: Value) -> Tensor:
            known = self.known(x)
            assert known is not None
            return known.value

        results = op(*map(value, operands), to=encodings, **{key: value(x) for key, x in keywords.items()})
        if activation:
            results = activation(results, to=encodings)
        return results if isinstance(results, tuple) else [results]

    def _free(self, name: str) -> str:
        return self.fresh(name) if name in self.builder else name
