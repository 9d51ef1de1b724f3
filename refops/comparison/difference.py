"""How far two tensors are apart."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from refops.arrays.adapter import Array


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


def _largest_gap(actual: Array, expected: Array) -> Any:
    if actual.dtype.kind in "iu" and actual.dtype == expected.dtype:  # with no wider copy
        return (np.maximum(actual, expected) - np.minimum(actual, expected)).view(f"u{actual.itemsize}").max().item()
    return abs(errors(actual, expected)).max().item()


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
        """`actual` may be flat, and then may hold only the first values."""
        shape, actual, expected = expected.shape, np.ravel(actual), np.ravel(expected)[: actual.size]
        differs = errors(actual, expected) != 0 if is_float(actual) else actual != expected
        count = int(np.count_nonzero(differs))
        if not count:
            return cls(actual.size)
        first, largest = np.argmax(differs), _largest_gap(actual, expected)
        index = tuple(map(int, np.unravel_index(first, shape)))
        return cls(actual.size, count, largest, index, actual[first].item(), expected[first].item())

    @property
    def share(self) -> float:
        """The share of the elements that differ."""
        return self.count / max(self.size, 1)

    def then(self, later: Self, index: tuple[int, ...] = ()) -> Self:
        """Both together, where `later` lies at `index`."""
        first = self if self.count or later.index is None else replace(later, index=(*index, *later.index))
        largest = max(self.largest, later.largest)
        return replace(first, size=self.size + later.size, count=self.count + later.count, largest=largest)

    @property
    def extent(self) -> str:
        """How many elements differ, and by how much."""
        unit = "" if isinstance(self.actual, float) else " step" if self.largest == 1 else " steps"
        return f"{self.count} of {self.size} elements differ ({percent(self.share)}), by up to {self.largest:g}{unit}"

    def __str__(self) -> str:
        if self.index is None:
            return "no element differs"
        first = f"the first is at {list(self.index)}: got {self.actual:.9g}, expected {self.expected:.9g}"
        return f"{self.extent}; {first}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 or not share else "<0.01%"
