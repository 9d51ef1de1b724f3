"""The causes that need no more than the two tensors."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from refops.arrays.adapter import Array, Shape
from refops.comparison.causes.evidence import Cause, Evidence, Guess
from refops.comparison.difference import errors, is_float
from refops.comparison.tolerance import Tolerance

Change = Callable[[Array], Array]
UNLIKELY = 1e-4
"""How rarely chance may put all the wrong elements in one region, for that to be named."""


def guesses(evidence: Evidence) -> Iterator[Guess]:
    expected = evidence.expected
    for mistake, change in layouts(expected.shape):
        yield _of_expected(Cause("layout", f"the output is stored {mistake}"), change)
    if is_byte(expected):
        yield _of_expected(Cause("shift", "the output is shifted by 128, as between uint8 and int8"), shifted)
    if bit := _flipped_bit(evidence):
        cause = Cause("bit", f"a single flipped bit: bit {bit.bit_length() - 1} of one element")
        yield Guess(cause, lambda evidence: _flipped_bit(evidence) == bit)
    for amount in likely_offsets(evidence):
        yield Guess(offset(amount), functools.partial(_is_offset, amount))


def stuck(evidence: Evidence) -> Guess:
    value = evidence.actual[:1]
    cause = Cause("stuck", f"the output is stuck at {value.item():g}")
    return Guess(cause, lambda evidence: evidence.is_stuck and Tolerance().covers(evidence.actual[:1], value))


def layouts(shape: Shape, channel_axis: int | None = None) -> Iterator[tuple[str, Change]]:
    """The usual mix-ups of a tensor's axes. Each gives a view, whose elements are in the mistaken order."""
    if len(shape) < 3:
        return
    first = int(len(shape) > 3 or shape[0] == 1)
    if any(size > 1 for size in shape[first:-1]) and shape[-1] > 1:
        planar = (*shape[:first], shape[-1], *shape[first:-1])
        yield "as NCHW, not NHWC", lambda x: np.moveaxis(x, -1, first)
        yield "as NHWC, not NCHW", lambda x: np.moveaxis(x, first, -1)
        yield "as NHWC converted once too often", lambda x: np.moveaxis(x.reshape(planar), first, -1)
    heights = {None: range(first, len(shape) - 1), 1: [len(shape) - 2]}.get(channel_axis, [max(len(shape) - 3, first)])
    for axis in heights:
        if min(shape[axis : axis + 2]) > 1:
            yield from swaps(shape, axis, "with height and width swapped")


def swaps(shape: Shape, axis: int, mistake: str) -> Iterator[tuple[str, Change]]:
    """Written with an axis and the next swapped, or read so."""
    swapped = (*shape[:axis], shape[axis + 1], shape[axis], *shape[axis + 2 :])
    yield mistake, lambda x: x.swapaxes(axis, axis + 1)
    if swapped != shape:
        yield mistake, lambda x: x.reshape(swapped).swapaxes(axis, axis + 1)


def is_byte(x: Array) -> bool:
    return bool(x.dtype.kind in "iu" and x.itemsize == 1)


def shifted(x: Array) -> Array:
    return (x.view(np.uint8) ^ np.uint8(128)).view(x.dtype)


def offset(amount: float) -> Cause:
    return Cause("offset", f"a constant offset of {amount:+.4g}")


def likely_offsets(evidence: Evidence) -> list[float]:
    """Saturation shortens some gaps, and wrapping reverses some. One element alone fits any offset."""
    wrong = evidence.wrong[: 2**12]
    if wrong.size < 2 or evidence.actual.dtype == bool:
        return []
    gaps = errors(evidence.actual[wrong], evidence.expected.flat[wrong])
    if is_float(evidence.actual):
        return [float(np.median(gaps))]
    return sorted({int(end) for end in (gaps.min(), gaps.max()) if np.count_nonzero(gaps == end) > 1}, key=abs)


def saturated(x: Array, dtype: np.dtype) -> Array:
    return x if x.dtype == dtype else x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _of_expected(cause: Cause, change: Change) -> Guess:
    return Guess(cause, lambda evidence: evidence.reproduces(change(evidence.expected)))


def _flipped_bit(evidence: Evidence) -> int:
    """Its value, or 0."""
    if evidence.wrong.size != 1:
        return 0
    actual, expected = evidence.actual[evidence.wrong], evidence.expected.flat[evidence.wrong]
    flipped = int.from_bytes(actual.tobytes(), "little") ^ int.from_bytes(expected.tobytes(), "little")
    rounding = Tolerance(steps=1, rtol=1e-5)  # it changes the lowest bits too
    return flipped if flipped.bit_count() == 1 and not rounding.covers(actual, expected) else 0


def _is_offset(amount: float, evidence: Evidence) -> bool:
    def fits(actual: Array, expected: Array) -> bool:
        if is_float(expected):
            largest = max(abs(actual).max(), abs(expected).max())
            noise = 2 * float(np.spacing(largest)) + evidence.tolerance.bound(np.asarray(largest))
            return bool(abs(amount) > 8 * noise and np.all(abs(errors(actual, expected) - amount) <= noise))
        moved = expected.astype(np.int64) + int(amount)
        return any(np.array_equal(actual, x) for x in (saturated(moved, actual.dtype), moved.astype(actual.dtype)))

    actual, expected, probe = evidence.actual, evidence.seen(evidence.expected), evidence.probe
    return (is_float(actual) or fits(actual[probe], expected[probe])) and fits(actual, expected)
