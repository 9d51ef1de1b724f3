"""The arithmetic: how a device computes, as a value."""

import dataclasses
import functools
import importlib.metadata
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.rescale import Rescale
from refops.errors import blame, expect, refusal
from refops.ops import Operator
from refops.storage.rounding import ROUNDINGS, Rounding

Kernels: TypeAlias = Mapping[type[Operator], Any]

_built_in: dict[str, "Arithmetic"] = {}


@dataclass(frozen=True)
class Tolerance:
    """How far a device's result for one layer may be from ours, and still be the same arithmetic."""

    steps: int = 0
    """Any code may be this many steps off."""
    libm: bool = False
    """A code that passes through exp, log or the like may be a step off now and then."""
    floats: Literal["exact", "rounding"] = "rounding"
    """Whether floats are equal, but for exp, log and the like, or agree only to rounding."""

    def __post_init__(self) -> None:
        with blame("Tolerance"):
            expect(isinstance(self.steps, int) and self.steps >= 0, "steps", repr(self.steps), "an integer, 0 or more")
            expect(isinstance(self.libm, bool), "libm", repr(self.libm), "true or false")
            expect(self.floats in ("exact", "rounding"), "floats", repr(self.floats), "'exact' or 'rounding'")


@dataclass(frozen=True, eq=False, repr=False)
class Arithmetic:
    """How a device computes. Start from `Arithmetic.named(...)`, and `replace` what differs.

    >>> npu = Arithmetic.named("tflite-micro").replace(name="npu", accumulator=Accumulator(bits=24))
    >>> npu.accumulator
    Accumulator(bits=24, overflow='wrap')
    """

    name: str
    kernels: Kernels
    """For an operator's own class, the kernels to try in turn; those for `ops.Operator` come last, for any class."""
    rounding: Rounding = "half_away"
    """How real values become codes."""
    sums: Literal["ordered", "native"] = "ordered"
    """Whether floats add up in Arm NN's order, or in the array library's."""
    rescale: Rescale | None = None
    """How a sum of products becomes a code. With None such layers decode, compute in float and encode."""
    accumulator: Accumulator = field(default_factory=Accumulator)
    types: tuple[str, ...] = ("int8", "uint8", "int16")
    """The types that its integer kernels take."""
    tolerance: Tolerance = Tolerance()
    layers: Mapping[str, Any] = field(default_factory=dict)
    """Another arithmetic for each layer that is named here."""

    def __post_init__(self) -> None:
        with blame("Arithmetic"):
            self._validate()
            kernels, layers = _settled_kernels(self.kernels), _settled_layers(self.layers)
        vars(self).update(kernels=types.MappingProxyType(kernels), layers=types.MappingProxyType(layers))
        values = (getattr(self, item.name) for item in dataclasses.fields(self))
        key = tuple(frozenset(value.items()) if isinstance(value, Mapping) else value for value in values)
        vars(self).update(_key=key, _hash=hash(key))

    def _validate(self) -> None:
        expect(isinstance(self.name, str) and self.name, "name", repr(self.name), "a string")
        expect(self.rounding in ROUNDINGS, "rounding", repr(self.rounding), f"one of {', '.join(ROUNDINGS)}")
        expect(self.sums in ("ordered", "native"), "sums", repr(self.sums), "'ordered' or 'native'")
        expect(isinstance(self.rescale, Rescale | None), "rescale", repr(self.rescale), "a Rescale")
        expect(isinstance(self.accumulator, Accumulator), "accumulator", repr(self.accumulator), "an Accumulator")
        expect(isinstance(self.tolerance, Tolerance), "tolerance", repr(self.tolerance), "a Tolerance")
        expect(isinstance(self.types, tuple), "types", repr(self.types), "a tuple of names, such as ('int8',)")
        has_effect = self.rescale is not None or self.accumulator == Accumulator()
        expect(has_effect, "rescale", "missing", "one beside the accumulator, as the sums are otherwise floats")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arithmetic) and vars(self)["_key"] == vars(other)["_key"]

    def __hash__(self) -> int:
        return int(vars(self)["_hash"])

    def __reduce__(self) -> tuple[Any, ...]:
        values = (getattr(self, item.name) for item in dataclasses.fields(self))
        return Arithmetic, tuple(dict(value) if isinstance(value, Mapping) else value for value in values)

    def __repr__(self) -> str:
        return f"<Arithmetic {self.name!r}>"

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def named(name: "Arithmetic | str") -> "Arithmetic":
        """A built-in arithmetic, or one that a package names under the entry point `refops.arithmetics`.

        An Arithmetic stands for itself.
        """
        if isinstance(name, Arithmetic):
            return name
        expect(isinstance(name, str), "arithmetic", repr(name), "a name or an Arithmetic")
        return _built_in.get(name) or _from_package(name)

    def replace(self, **changes: Any) -> Self:
        """This arithmetic with some fields changed. `kernels` go before those that it has, and `layers` beside."""
        known = [item.name for item in dataclasses.fields(self)]
        with blame("Arithmetic"):
            for name in changes:
                expect(name in known, "a field's name", repr(name), f"one of: {', '.join(known)}")
            kernels = _settled_kernels(changes.pop("kernels", {}))
            layers = _settled_layers(changes.pop("layers", {}))
        kernels = {kind: (*first, *self.kernels.get(kind, ())) for kind, first in kernels.items()}
        changes.update(kernels={**self.kernels, **kernels}, layers={**self.layers, **layers})
        return dataclasses.replace(self, **changes)

    def for_layer(self, name: str) -> "Arithmetic":
        chosen: Arithmetic = self.layers.get(name, self)
        return chosen if chosen is self else chosen.for_layer(name)

    def kernels_for(self, op: Operator) -> tuple[Callable[..., Any], ...]:
        """A subclass may compute anything, so it gets none of its base's kernels."""
        last = (op.own_kernel,) if op.own_kernel else self.kernels.get(Operator, ())
        return (*self.kernels.get(type(op), ()), *last)


ArithmeticLike: TypeAlias = Arithmetic | str


def register(*arithmetics: Arithmetic) -> Mapping[str, Arithmetic]:
    _built_in.update({arithmetic.name: arithmetic for arithmetic in arithmetics})
    return types.MappingProxyType(_built_in)


@functools.cache
def _from_package(name: str) -> Arithmetic:
    plugins = importlib.metadata.entry_points(group="refops.arithmetics")
    if name not in plugins.names:
        raise refusal("arithmetic", repr(name), f"one of {', '.join(map(repr, [*_built_in, *sorted(plugins.names)]))}")
    arithmetic = plugins[name].load()
    if not isinstance(arithmetic, Arithmetic):
        raise refusal(f"the entry point {name!r}", repr(arithmetic), "an Arithmetic")
    return arithmetic


def _settled_kernels(kernels: Kernels) -> dict[type[Operator], tuple[Any, ...]]:
    expect(isinstance(kernels, Mapping), "kernels", repr(kernels), "a dict, by operator class")
    settled = {}
    for kind, given in kernels.items():
        is_class = isinstance(kind, type) and issubclass(kind, Operator)
        expect(is_class, "a key of kernels", repr(kind), "an operator's class, such as ops.Softmax")
        settled[kind] = tuple(given) if isinstance(given, list | tuple) else (given,)
        expect(all(map(callable, settled[kind])), f"the kernel for {kind.__name__}", repr(given), "a function")
    return settled


def _settled_layers(layers: Mapping[str, ArithmeticLike]) -> dict[str, Arithmetic]:
    expect(isinstance(layers, Mapping), "layers", repr(layers), "a dict, by the layer's name")
    for name in layers:
        expect(isinstance(name, str), "a key of layers", repr(name), "a layer's name")
    return {name: Arithmetic.named(arithmetic) for name, arithmetic in layers.items()}
