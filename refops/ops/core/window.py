"""Sliding windows: the one routine under every convolution and pooling, of any rank."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from refops.adapter import Array, Shape, cut, index
from refops.errors import expect
from refops.ops.core.fields import resized
from refops.ops.core.maths import Maths

Padding = tuple[tuple[int, int], ...]
_MOST_SLICES = 49  # more taps than this are gathered, to keep programs short


@dataclass(frozen=True)
class Window:
    """On each spatial axis, output o and tap j read the input at o·stride + j·dilation - padding before."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Padding

    @classmethod
    def of(
        cls, size: Shape, stride: Shape | None = None, dilation: Shape | None = None, padding: Padding | None = None
    ) -> Self:
        ones = (1,) * len(size)
        return cls(tuple(size), stride or ones, dilation or ones, padding or ((0, 0),) * len(size))

    @property
    def spans(self) -> Shape:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def outputs(self, sizes: Shape) -> Shape:
        """The number of windows along each axis."""
        padded = tuple(n + sum(pair) for n, pair in zip(sizes, self.padding, strict=True))
        fits = all(self.size) and all(span <= n for span, n in zip(self.spans, padded, strict=True))
        expect(fits, "the window's size", self.spans, f"1 or more, and at most the padded input's {padded}")
        return tuple((n - span) // t + 1 for n, span, t in zip(padded, self.spans, self.stride, strict=True))

    def slide(self, xp: Maths, x: Array, function: Callable[[Array], Array], fill: Any = 0) -> Array:
        """`function` of the taps of `x`, which is (N, *sizes, C).

        The taps come as (taps in row-major order, N, *outputs, C), and `function` removes their first axis.
        It is called on a band of the outputs at a time, which bounds the memory.
        """
        outputs = self.outputs(tuple(x.shape[1:-1]))
        x = xp.pad(x, ((0, 0), *((before, max(after, 0)) for before, after in self.padding), (0, 0)), fill)
        axis = outputs.index(max(outputs))
        row_size = math.prod((*self.size, x.shape[0], *resized(outputs, axis), x.shape[-1]))

        def band(rows: slice) -> Array:
            first, last = rows.start * self.stride[axis], (rows.stop - 1) * self.stride[axis] + self.spans[axis]
            part = index(x, axis + 1, slice(first, last))
            return function(self._taps(xp, part, resized(outputs, axis, rows.stop - rows.start)))

        bands = xp.adapter.each(band, cut(outputs[axis], row_size, 4 * xp.adapter.piece))
        return bands[0] if len(bands) == 1 else xp.concat(bands, axis=axis + 1)

    def _taps(self, xp: Maths, x: Array, outputs: Shape) -> Array:
        count, batch, channels = math.prod(self.size), x.shape[0], x.shape[-1]
        axes = list(zip(self.size, self.stride, self.dilation, outputs, strict=True))
        if count <= _MOST_SLICES and (count == 1 or math.prod(outputs) > 1):
            slices = [[slice(j * d, j * d + (m - 1) * t + 1, t) for j in range(k)] for k, t, d, m in axes]
            taps = [x[(slice(None), *tap, slice(None))] for tap in itertools.product(*slices)]
            return xp.stack(taps) if count > 1 else taps[0][None, ...]
        for axis, (k, t, d, m) in enumerate(axes, 1):
            positions = np.add.outer(np.arange(k) * d, np.arange(m) * t).ravel()
            if m == d == 1:
                x = index(x, axis, slice(0, k))
            else:
                x = xp.take(x, xp.constant(positions, "int32"), axis=axis)
        x = xp.reshape(x, (batch, *(n for k, _, _, m in axes for n in (k, m)), channels))
        x = xp.permute_dims(x, (*range(1, x.ndim - 1, 2), *range(0, x.ndim - 1, 2), x.ndim - 1))
        return xp.reshape(x, (count, batch, *outputs, channels))
