"""Moving the values of many samples at once, where a library cannot map a kernel itself."""

import itertools
from typing import NamedTuple

import numpy as np

from refops import ops
from refops.arithmetics.kernel import Kernel, Operands
from refops.arithmetics.kernels.formula import Formula
from refops.arrays import backends
from refops.arrays.adapter import Adapter, Array, Arrays
from refops.ops.core import rules
from refops.ops.core.maths import Maths
from refops.storage import INT64

_MOST_ELEMENTS = 2**13  # beyond them a call for each sample costs less than an index for each element


class Route(NamedTuple):
    """Where each output's elements come from, among those of all the operands in a row."""

    kernel: Kernel
    sources: tuple[Array | slice, ...]

    @classmethod
    def of(cls, kernel: Kernel) -> "Route | None":
        """None unless the kernel only puts its operands' codes in places that their shapes decide."""
        call, rule = kernel.call, kernel.op.rule
        makes_values = rule == rules.JOINS and len(call.names) < 2  # as padding does
        is_plain = isinstance(kernel, Formula) and call.encodings == {call.domain} and len(call.data) == len(call.names)
        if not (rule.rearranges and is_plain) or makes_values or call.then:
            return None
        ends = list(itertools.accumulate((x.size for x in call.inputs), initial=0))
        if max(ends[-1], *(y.size for y in call.outputs)) > _MOST_ELEMENTS and type(kernel.op) is not ops.Reshape:
            return None
        places = [
            np.arange(start, start + x.size).reshape(x.shape) for start, x in zip(ends, call.inputs, strict=False)
        ]
        moved = call.apply(kernel.op.kernel, Maths(backends.HOST, INT64), dict(zip(call.names, places, strict=True)))
        return cls(kernel, tuple(_as_slice(np.ravel(y)) for y in moved))

    def __call__(self, adapter: Adapter, operands: Operands, count: int) -> Arrays:
        """The results for `count` samples. An operand may have their axis, or be the same for all."""
        xp, call, rows = adapter.xp, self.kernel.call, []
        for name, x in call.operands.items():
            data = operands[name]
            if data.ndim == x.ndim:
                data = xp.broadcast_to(data, (count, *x.shape))
            rows.append(adapter.reshape(data, (count, x.size)))
        joined = xp.concat(rows, axis=1) if len(rows) > 1 else rows[0]
        results = []
        for source, y in zip(self.sources, call.outputs, strict=True):
            moved = (
                joined[:, source] if isinstance(source, slice) else adapter.pick(joined, adapter.from_host(source), 1)
            )
            results.append(adapter.reshape(moved, (count, *y.shape)))
        return tuple(results)


def _as_slice(places: Array) -> Array | slice:
    is_run = places.size and np.array_equal(places, np.arange(places[0], places[0] + places.size))
    return slice(int(places[0]), int(places[-1]) + 1) if is_run else places
