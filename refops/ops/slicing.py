"""Operators that cut parts out of a tensor."""

import functools
import itertools
from typing import Any

from refops.arrays.adapter import Array, Arrays, Shape, index
from refops.errors import expect
from refops.ops.core.fields import Natural, axis_of, resized
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Mover
from refops.storage import TensorInfo

__all__ = ["Slice", "Splitter", "StridedSlice"]


class Slice(Mover):
    """`size` elements from `begin`, on each axis."""

    begin: tuple[Natural, ...]
    size: tuple[Natural, ...]

    def infer_shape(self, x: TensorInfo) -> Shape:
        for name, values in ("begin", self.begin), ("size", self.size):
            expect(len(values) == x.ndim, name, values, f"one entry for each axis of {x.shape}")
        fits = all(b + s <= n for b, s, n in zip(self.begin, self.size, x.shape, strict=True))
        expect(fits, "size", self.size, f"one that fits in {x.shape} from begin {self.begin}")
        return self.size

    def kernel(self, xp: Maths, x: Array) -> Array:
        return x[tuple(slice(b, b + s) for b, s in zip(self.begin, self.size, strict=True))]


class StridedSlice(Mover):
    """A NumPy index whose entry i is begin[i]:end[i]:stride[i].

    Bit i of begin_mask or end_mask omits that bound. Bit i of the other masks makes the entry
    the single index begin[i], an ellipsis, or a new axis.
    """

    begin: tuple[int, ...]
    end: tuple[int, ...]
    stride: tuple[int, ...]
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0

    def validate(self) -> None:
        for name, values in ("end", self.end), ("stride", self.stride):
            expect(len(values) == len(self.begin), name, values, f"{len(self.begin)} entries, as begin has")
        expect(all(self.stride), "stride", self.stride, "no 0")
        ellipses = self.ellipsis_mask % 2 ** len(self.begin)
        expect(ellipses.bit_count() < 2, "ellipsis_mask", self.ellipsis_mask, "one bit at most")

    def _entry(self, i: int) -> Any:
        if self.ellipsis_mask >> i & 1:
            return ...
        if self.new_axis_mask >> i & 1:
            return None
        begin = None if self.begin_mask >> i & 1 else self.begin[i]
        if self.shrink_axis_mask >> i & 1:
            expect(self.stride[i] > 0, f"stride[{i}]", self.stride[i], "a positive one where an axis shrinks")
            return begin or 0
        return slice(begin, None if self.end_mask >> i & 1 else self.end[i], self.stride[i])

    @functools.lru_cache(1024)
    def _selections(self, shape: Shape) -> list[range | int | None]:
        """The index, spelled out: a range or one position for each axis, and None for each new axis."""
        entries = [self._entry(i) for i in range(len(self.begin))]
        spare = len(shape) - sum(entry is not None and entry is not ... for entry in entries)
        expect(spare >= 0, "begin", self.begin, f"at most one entry for each axis of {shape}")
        gap = entries.index(...) if ... in entries else len(entries)
        entries[gap : gap + 1] = [slice(None)] * spare
        sizes, selections = iter(shape), []
        for entry in entries:
            n = 0 if entry is None else next(sizes)
            expect(not isinstance(entry, int) or -n <= entry < n, "begin", self.begin, f"an index within {n} to shrink")
            selections.append(entry if entry is None else range(n)[entry])
        return selections

    def infer_shape(self, x: TensorInfo) -> Shape:
        return _shape_of(self._selections(x.shape))

    def kernel(self, xp: Maths, x: Array) -> Array:
        selections = self._selections(x.shape)
        for axis, chosen in enumerate(s for s in selections if s is not None):
            run = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
            if run == range(x.shape[axis]):
                continue
            low, high = sorted((run[0], run[-1]))
            x = index(x, axis, slice(low, high + 1, abs(run.step)))
            x = xp.flip(x, axis=axis) if run.step < 0 else x
        return xp.reshape(x, _shape_of(selections))


def _shape_of(selections: list[range | int | None]) -> Shape:
    return tuple(1 if chosen is None else len(chosen) for chosen in selections if not isinstance(chosen, int))


class Splitter(Mover):
    """Cuts x along `axis` into parts of the given sizes."""

    results = "one for each size"
    sizes: tuple[Natural, ...]
    axis: int = 0

    def infer_shape(self, x: TensorInfo) -> list[Shape]:
        length = x.shape[axis_of(self.axis, x.shape)]
        expect(self.sizes and sum(self.sizes) == length, "sizes", self.sizes, f"a total of {length}")
        return [resized(x.shape, self.axis, size) for size in self.sizes]

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.inputs[0].ndim)

    def kernel(self, xp: Maths, x: Array) -> Arrays:
        bounds = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return tuple(index(x, self.axis, slice(*pair)) for pair in bounds)
