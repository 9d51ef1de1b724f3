"""A network that is being read from a file: its names, its constants, and the layers that do not fold away."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from refops import ops
from refops.arrays.adapter import Array, Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.limits import Limits
from refops.frontends.listing import Entry, Listing
from refops.network import NamedTensor, Network, NetworkBuilder
from refops.network.control import ControlFlow
from refops.storage import BOOL, FLOAT32, Encoding, Tensor, TensorInfo
from refops.storage.tensor import unwrap

_MOST_INTEGERS = 2**16  # in a list of sizes or positions


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that is known while loading. It joins the network only if a layer reads it."""

    name: str
    value: Tensor
    is_fixed: bool = False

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

    def integers(self, what: str, *shape: int) -> Any:
        """Its integers, as lists of the given shape, where -1 is any length; () gives one integer."""
        size, fixed = self.info.size, math.prod(n for n in shape if n >= 0)
        fits = size % fixed == 0 and size <= _MOST_INTEGERS if -1 in shape else size == fixed
        expect(self.encoding.is_integer and fits, what, self.info, f"integers of shape {shape}")
        return self.data.reshape(shape).tolist()


Value: TypeAlias = NamedTensor | Constant


class Assembly:
    """One graph of a file. `indices` has the name of each of its tensors, with any number that it has."""

    def __init__(self, indices: Mapping[str, int | None], limits: Limits, listing: Listing) -> None:
        self.builder = NetworkBuilder(indices)
        self.limits = limits
        self.listing = listing
        self._taken = set(indices)
        self._numbers: dict[str, int] = {}
        self._joined: dict[Constant, NamedTensor] = {}
        self._foreseen: dict[str, Constant] = {}
        self._layers: list[str] = []

    @contextlib.contextmanager
    def converting(self, entry: Entry) -> Iterator[Entry]:
        """The layers that are added inside are the entry's, and so is any refusal."""
        self._layers = entry.layers
        with self.listing.judging(entry):
            yield entry

    def fresh(self, stem: str) -> str:
        """A name like this one that no other tensor has, or will have."""
        name = stem
        while name in self._taken:
            self._numbers[stem] = self._numbers.get(stem, 0) + 1
            name = f"{stem}_{self._numbers[stem]}"
        self._taken.add(name)
        return name

    def known(self, x: Value) -> Constant | None:
        """The value of x, if it is a constant, or is small and computed from unquantized ones."""
        return x if isinstance(x, Constant) else self._foreseen.get(x.name)

    def settled(self, x: Value, what: str) -> Constant:
        """As `known`, for a value that a shape depends on."""
        constant = self.known(x)
        if constant is None:
            raise refusal(what, "computed while running", "a constant")
        return constant

    def tensor(self, x: Value) -> NamedTensor:
        """x as part of the network. A constant is added once, however many layers read it."""
        if isinstance(x, NamedTensor):
            return x
        if x not in self._joined:
            self.limits.hold(x.info.size)
            self._joined[x] = self.builder.constant(self._free(x.name), x.value, is_fixed=x.is_fixed)
        return self._joined[x]

    def fixed_input(self, name: str, value: Tensor) -> NamedTensor:
        """An input that can have one value only, as a shape depends on it."""
        constant = self._foreseen[name] = Constant(name, value)
        return self.builder.input(name, constant.info, must_equal=constant.data)

    def stand_in(self, name: str, info: TensorInfo) -> NamedTensor:
        """A refused operator's output, so that the operators after it can be judged too."""
        return self.builder.input(self._free(name), info)

    def add(
        self,
        op: ops.Operator,
        operands: Sequence[Value],
        keywords: Mapping[str, Value],
        *,
        outputs: Mapping[str, Encoding],
        name: str,
        activation: ops.Activation | None = None,
        irregular: bool = False,
    ) -> Sequence[Value]:
        """The results of a layer, for the names and encodings in `outputs`.

        A layer of constants gives constants if no arithmetic could change them. Any other joins the network.
        """
        names, encodings = [self._free(output) for output in outputs], list(outputs.values())
        given = [*operands, *keywords.values()]
        infos = op.bind([x.info for x in given], list(keywords), encodings).outputs
        for output, info in zip(names, infos, strict=True):
            self.limits.check_shape(repr(output), info.shape)

        def evaluate() -> list[Constant]:
            self.limits.hold(sum(info.size for info in infos))
            named = {key: self.settled(x, key).value for key, x in keywords.items()}
            values = op(*(self.settled(x, "an operand").value for x in operands), to=encodings, **named)
            if activation:
                values = activation(values, to=encodings)
            return list(map(Constant, names, values if isinstance(values, tuple) else [values]))

        may_fold = not isinstance(op, ControlFlow)
        if may_fold and all(isinstance(x, Constant) for x in given) and not activation:
            if _widens(op, given, encodings):
                self.limits.hold(infos[0].size)
                return [Constant(names[0], self.settled(given[0], "x").data.astype("float32"))]
            if _is_exact(op, given, encodings):
                return evaluate()

        results = self.builder.add(
            op,
            *map(self.tensor, operands),
            to=encodings,
            name=name,
            activation=activation,
            output_names=names,
            irregular=irregular,
            **{key: self.tensor(x) for key, x in keywords.items()},
        )
        self._layers.append(name)
        # Sizes are sometimes worked out in float, as by multiplying a shape by a factor.
        involved = [*infos, *(x.info for x in given)]
        if may_fold and all(map(self.known, given)) and all(map(_could_be_sizes, involved)):
            with contextlib.suppress(RefopsError):
                self._foreseen.update(zip(names, evaluate(), strict=True))
        return results if isinstance(results, tuple) else [results]

    def build(self, outputs: Sequence[Value], arithmetic: str = "armnn") -> Network:
        return self.builder.build([self.tensor(y) for y in outputs], arithmetic=arithmetic)

    def _free(self, name: str) -> str:
        return self.fresh(name) if name in self.builder else name


def _widens(op: ops.Operator, operands: Sequence[Value], to: Sequence[Encoding]) -> bool:
    """Whether it turns narrow floats, such as float16 weights, into float32."""
    return isinstance(op, ops.Cast | ops.Dequantize) and _is_plain_float(operands[0].encoding) and to[0] == FLOAT32


def _is_exact(op: ops.Operator, operands: Sequence[Value], to: Sequence[Encoding]) -> bool:
    """Whether it works on plain integers, or only moves floats."""
    inexact = {e for e in (*to, *(x.encoding for x in operands)) if not e.is_integer and e != BOOL}
    if not inexact:
        return True
    return isinstance(op, ops.Mover) and set(to) == inexact and all(map(_is_plain_float, inexact))


def _is_plain_float(encoding: Encoding) -> bool:
    return encoding.is_float and not encoding.is_quantized


def _could_be_sizes(info: TensorInfo) -> bool:
    return info.size <= _MOST_INTEGERS and not info.encoding.is_quantized
