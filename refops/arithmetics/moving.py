"""Moving the values of many samples at once: where each goes is worked out on their positions, for one."""

import functools
import itertools
from collections.abc import Collection
from typing import TypeAlias

import numpy as np

from refops import ops
from refops.arithmetics.kernel import Operands
from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.storage import INT64

_MOST_ELEMENTS = 2**13  # beyond them a call for each sample costs less than an index for each element
_FIRST = 2**55 + 1  # positions count from here, which no float that pads can be
_Sources: TypeAlias = tuple[Array | slice, ...]
"""For each output, where its elements lie among those of all the data operands in a row."""


def move_samples(xp: Maths, call: Call, operands: Operands, mapped: Collection[str]) -> Arrays | None:
    """None unless the operator only puts codes in places that are the same for all the samples."""
    controls = {name: operands[name] for name in call.names if name not in call.data}
    is_small = max(y.size for y in call.outputs) <= _MOST_ELEMENTS or type(call.op) is ops.Reshape
    if not (is_small and _only_moves(call)) or not controls.keys().isdisjoint(mapped):
        return None
    sources = _sources(call, controls) if controls else sources_of(call)
    if not sources:
        return None
    count, rows = operands[next(iter(mapped))].shape[0], []
    for name in call.data:
        x = call.operands[name]
        data = operands[name] if name in mapped else xp.broadcast_to(operands[name], (count, *x.shape))
        rows.append(xp.reshape(data, (count, x.size)))
    joined, results = xp.concat(rows, axis=1) if len(rows) > 1 else rows[0], []
    for source, y in zip(sources, call.outputs, strict=True):
        moved = (
            joined[:, source] if isinstance(source, slice) else xp.adapter.pick(joined, xp.constant(source, "int64"), 1)
        )
        results.append(xp.reshape(moved, (count, *y.shape)))
    return tuple(results)


def _only_moves(call: Call) -> bool:
    return call.op.rule.rearranges and call.encodings == {call.domain}


def _sources(call: Call, controls: Operands) -> _Sources:
    """There are none if the operator makes values of its own, as by padding."""
    infos = [call.operands[name] for name in call.data]
    starts = itertools.accumulate((x.size for x in infos), initial=_FIRST)
    places = [np.arange(start, start + x.size).reshape(x.shape) for start, x in zip(starts, infos, strict=False)]
    operands = dict(zip(call.data, places, strict=True)) | {name: backends.to_host(x) for name, x in controls.items()}
    moved = [np.ravel(y) - _FIRST for y in call.apply(call.op.kernel, Maths(backends.HOST, INT64), operands)]
    total = sum(x.size for x in infos)
    return tuple(map(as_slice, moved)) if all(np.all((y >= 0) & (y < total)) for y in moved) else ()


@functools.lru_cache(1024)
def sources_of(call: Call) -> _Sources:
    """There are none unless the operator only puts its operands' codes in places that their shapes decide."""
    return _sources(call, {}) if _only_moves(call) and len(call.data) == len(call.names) else ()


def as_slice(places: Array) -> Array | slice:
    is_run = places.size and np.array_equal(places, np.arange(places[0], places[0] + places.size))
    return slice(int(places[0]), int(places[-1]) + 1) if is_run else places
