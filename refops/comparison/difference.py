"""How far two tensors are apart, and how far they may be."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from refops import ops
from refops.arrays.adapter import Array
from refops.comparison import operators
from refops.errors import expect
from refops.network import Layer


def is_float(x: Array) -> bool:
    return x.dtype.kind not in "iub"


def errors(actual: Array, expected: Array) -> Array:
    """actual - expected, with no overflow. NaN equals NaN, and is infinitely far from any number."""
    if actual.dtype.itemsize < 4 and not is_float(actual):
        return np.subtract(actual, expected, dtype=f"i{2 * actual.dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        a, b = actual.astype(np.float64), expected.astype(np.float64)
        gap = np.where(np.isnan(a - b), np.inf, a - b)
    # float64 cannot tell the largest integers apart.
    return np.where((actual == expected) | (np.isnan(a) & np.isnan(b)), 0, np.where(gap == 0, 1, gap))


@dataclass(frozen=True)
class Difference:
    """`largest` is in steps for stored integers. `index` is the first that differs, with the two values there."""

    size: int = 0
    count: int = 0
    largest: float = 0
    index: tuple[int, ...] | None = None
    actual: Any = None
    expected: Any = None

    @classmethod
    def between(cls, actual: Array, expected: Array) -> Self:
        differs = errors(actual, expected) != 0 if is_float(actual) else actual != expected
        count = int(np.count_nonzero(differs))
        if not count:
            return cls(actual.size)
        index = tuple(map(int, np.unravel_index(np.argmax(differs), actual.shape)))
        largest = abs(errors(actual, expected)).max().item()
        return cls(actual.size, count, largest, index, actual[index].item(), expected[index].item())

    @property
    def share(self) -> float:
        """The share of the elements that differ."""
        return self.count / max(self.size, 1)

    def then(self, later: Self, index: tuple[int, ...] = ()) -> Self:
        """Both together, where `later` lies at `index`."""
        first = self if self.count or later.index is None else replace(later, index=(*index, *later.index))
        largest = max(self.largest, later.largest)
        return replace(first, size=self.size + later.size, count=self.count + later.count, largest=largest)

    def __str__(self) -> str:
        if self.index is None:
            return "no element differs"
        unit = "" if isinstance(self.actual, float) else " step" if self.largest == 1 else " steps"
        return (
            f"{self.count} of {self.size} elements differ ({percent(self.share)}), by up to {self.largest:g}{unit}; "
            f"the first is at {list(self.index)}: got {self.actual:.9g}, expected {self.expected:.9g}"
        )


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 or not share else "<0.01%"


@dataclass(frozen=True)
class Tolerance:
    """Integers may be `steps` off in a `share` of the elements; floats, atol + rtol·|y| + ptol·max|y|."""

    steps: float = 0
    share: float = 1
    rtol: float = 0
    atol: float = 0
    ptol: float = 0

    @classmethod
    def promised(cls, layers: Sequence[Layer], dtype: Any, arithmetic: str) -> Self:
        """What refops promises for the result of some layers."""
        rtol = {"float16": 2e-3, "bfloat16": 2**-7}.get(dtype.name, 1e-5)
        inexact = [layer.op for layer in layers if operators.uses_libm(layer)]
        steps = int(bool(layers) and layers[-1].call.to.is_quantized)
        if arithmetic != "armnn":
            # Their float sums run in another order, so an error is in proportion to the largest terms.
            computed = any(not layer.op.moves and layer.call.to.is_float for layer in layers)
            return cls(steps * (arithmetic == "native"), 1, *((rtol, 1e-6, 1e-5) if computed else ()))
        if not inexact:
            return cls()
        share = 1 if any(isinstance(op, ops.Lstm) for op in inexact) else 1 / 200
        return cls(steps * (1 + any(isinstance(op, ops.QLstm) for op in inexact)), share, rtol, 1e-6)

    def overridden(self, steps: float | None, rtol: float | None, atol: float | None) -> Self:
        for name, value in {"steps": steps, "rtol": rtol, "atol": atol}.items():
            expect(value is None or (isinstance(value, numbers.Real) and value >= 0), name, repr(value), "0 or more")
        result = self if steps is None else replace(self, steps=steps, share=1)
        return result if rtol is atol is None else replace(result, rtol=rtol or 0, atol=atol or 0, ptol=0)

    def allows(self, difference: Difference, actual: Array, expected: Array) -> bool:
        if not difference.count:
            return True
        if not is_float(expected):
            return difference.largest <= self.steps and difference.count <= math.ceil(self.share * difference.size)
        size = np.nan_to_num(abs(expected.astype(np.float64)), posinf=0)
        return bool(np.all(abs(errors(actual, expected)) <= self.atol + self.rtol * size + self.ptol * size.max()))
