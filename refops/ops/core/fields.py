"""Operators' fields, checked against their annotations and settled into hashable values."""

import math
import numbers
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from refops.arrays.adapter import Shape
from refops.errors import expect, refusal
from refops.storage.encoding import is_integer

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Condition:
    expected: str
    holds: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        expect(self.holds(value), name, value, self.expected)


Natural: TypeAlias = Annotated[int, Condition("0 or more", lambda n: n >= 0)]
Positive: TypeAlias = Annotated[int, Condition("1 or more", lambda n: n >= 1)]
Finite: TypeAlias = Annotated[float, Condition("a finite float32", lambda v: abs(v) <= _FLOAT32_MAX)]
NonNegative: TypeAlias = Annotated[float, Condition("finite, and 0 or more", lambda v: 0 <= v <= _FLOAT32_MAX)]
Scale: TypeAlias = Annotated[float, Condition("positive and finite", lambda v: 2**-126 <= v <= _FLOAT32_MAX)]
Number: TypeAlias = Annotated[float, Condition("a number", lambda v: not math.isnan(v))]
Value: TypeAlias = Annotated[float, "or an integer that a float would round"]
Pair: TypeAlias = tuple[Natural, Natural]
Sizes2: TypeAlias = tuple[Positive, Positive]
Sizes3: TypeAlias = tuple[Positive, Positive, Positive]
Axes: TypeAlias = Annotated[tuple[int, ...], "or one axis"]


def settle(name: str, value: Any, hint: Any) -> Any:
    """`value` as the plain Python value that `hint` describes."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hint == Value and is_integer(value) and 2**53 < abs(value) <= 2**63:
        return int(value)
    if origin is Annotated:
        value = settle(name, (value,) if hint == Axes and is_integer(value) else value, arguments[0])
        if isinstance(arguments[1], Condition):
            arguments[1].check(name, value)
        return value
    if origin in (typing.Union, types.UnionType):
        return None if value is None else settle(name, value, arguments[0])
    if origin is Literal:
        expect(value in arguments, name, repr(value), f"one of {', '.join(map(repr, arguments))}")
        return value
    if origin is tuple:
        expect(isinstance(value, list | tuple | range), name, repr(value), "a list or tuple")
        hints = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        expect(len(value) == len(hints), name, value, f"{len(hints)} entries")
        return tuple(settle(f"{name}[{i}]", item, hints[i]) for i, item in enumerate(value))
    if hint is int:
        expect(is_integer(value), name, repr(value), "an integer")
    elif hint is float:
        expect(isinstance(value, numbers.Real) and not isinstance(value, bool), name, repr(value), "a number")
    elif not isinstance(value, hint):
        raise refusal(name, repr(value), f"a {hint.__name__}")
    return hint(value) if hint in (int, float) else value


def axis_of(axis: int, shape: Shape, name: str = "axis") -> int:
    """`axis` counted from the front."""
    expect(-len(shape) <= axis < len(shape), name, axis, f"an axis of shape {shape}")
    return axis % len(shape)


def axes_of(axes: tuple[int, ...], shape: Shape, name: str = "axis") -> tuple[int, ...]:
    found = tuple(axis_of(axis, shape, name) for axis in axes)
    expect(len(set(found)) == len(found), name, axes, "no axis twice")
    return found


def broadcast(**shapes: Shape) -> Shape:
    rank = max(map(len, shapes.values()))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes.values()), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    found = " and ".join(map(str, shapes.values()))
    expect(all(len(s) == 1 for s in sizes), f"the shape of {' and '.join(shapes)}", found, "shapes that broadcast")
    return tuple(s.pop() for s in sizes)


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis replaced by any number of others."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
