"""The usual reasons for a mismatch. One is named only if it reproduces the values that came."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from refops import ops
from refops.arithmetics import ARITHMETICS, Arithmetic
from refops.arithmetics.step import Step
from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.comparison import operators
from refops.comparison.difference import errors, is_float
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.network import Network
from refops.storage import Encoding, TensorInfo
from refops.storage.tensor import stored_values

_NAMES = {"armnn": "Arm NN", "native": "the array library", "litert": "LiteRT", "tflite-micro": "TFLite Micro"}


@dataclass(frozen=True)
class Cause:
    kind: str
    """One of arithmetic, layout, shift, offset, activation, stuck, bit and border."""
    description: str

    def __str__(self) -> str:
        return self.description


def from_values(actual: Array, expected: Array, tolerance: Tolerance) -> Iterator[Cause]:
    """The causes that need no more than the two tensors."""

    def reproduces(guess: Array) -> bool:
        return _reproduces(guess, actual, expected, tolerance)

    if _is_stuck(actual):
        yield Cause("stuck", f"the output is stuck at {actual.flat[0]:g}")
        return
    for stored, wanted, guess in _other_layouts(expected):
        if reproduces(guess):
            yield Cause("layout", f"the output is stored as {stored}, not {wanted}")
    if expected.dtype.kind in "iu" and expected.itemsize == 1 and reproduces(_shifted(expected)):
        yield Cause("shift", "the output is shifted by 128, as between uint8 and int8")
    gaps = errors(actual, expected)
    if np.count_nonzero(gaps) == 1:
        bits = (int.from_bytes(x[gaps != 0].tobytes(), "little") for x in (actual, expected))
        rounding = Tolerance(steps=1, rtol=1e-5)  # it changes the lowest bits too
        if (flipped := next(bits) ^ next(bits)).bit_count() == 1 and not rounding.covers(actual, expected):
            yield Cause("bit", f"a single flipped bit: bit {flipped.bit_length() - 1} of one element")
    elif is_float(expected):
        offset, largest = float(np.median(gaps)), max(abs(actual).max(), abs(expected).max())
        noise = 2 * float(np.spacing(largest)) + tolerance.atol + tolerance.rtol * float(largest)
        if gaps.size > 1 and abs(offset) > 8 * noise and np.all(abs(gaps - offset) <= noise):
            yield _offset(offset)
    elif expected.dtype.kind in "iu":
        for offset in _likely_offsets(gaps):
            moved = expected.astype(np.int64) + offset
            if any(np.array_equal(actual, guess) for guess in _saturated_or_wrapped(moved, expected.dtype)):
                yield _offset(offset)


def from_layers(
    part: Network, operands: Sequence[Array], actual: Array, arithmetic: str, tolerance: Tolerance
) -> Iterator[Cause]:
    """The causes for the output of some layers, the likeliest first."""

    def run(inputs: Sequence[Array], arithmetic: str = arithmetic) -> Array:
        with contextlib.suppress(RefopsError):
            return part.compile("numpy", arithmetic).on_stored(inputs)[0]

    def reproduces(guess: Array, tolerance: Tolerance = tolerance) -> bool:
        return guess is not None and _reproduces(guess, actual, expected, tolerance)

    expected, call = run(operands), part.layers[-1].call
    runtimes = [name for name in ARITHMETICS if name not in (arithmetic, "native")]
    if found := [name for name in runtimes if reproduces(run(operands, name), Tolerance())]:
        names = " and ".join(f"{_NAMES[name]}'s ({name!r})" for name in found)
        yield Cause("arithmetic", f"another arithmetic: {names}")
    if _is_stuck(actual):  # any gross fault saturates, so nothing more can be told
        yield from from_values(actual, expected, tolerance)
        return
    unclamped = _unclamped(part, operands, arithmetic)
    if unclamped is not None:
        saturated, wrapped = _saturated_or_wrapped(unclamped, expected.dtype)
        if reproduces(saturated):
            yield Cause("activation", "the activation's clamp is missing")
        if reproduces(wrapped):
            yield Cause("activation", "the clamp is missing, and values wrap around")
    yield from from_values(actual, expected, tolerance)
    if unclamped is not None and unclamped.dtype != expected.dtype and not call.activation:
        for offset in _likely_offsets(errors(actual, expected)):  # added before the saturation
            if np.array_equal(actual, _saturated_or_wrapped(unclamped.astype(np.int32) + offset, actual.dtype)[0]):
                yield _offset(offset)
    for slot, x in enumerate(operands):
        before, after = operands[:slot], operands[slot + 1 :]
        for _, wanted, guess in _other_layouts(x):
            if reproduces(run([*before, guess, *after])):
                yield Cause("layout", f"an input is read with NCHW and NHWC mixed up, where it is {wanted}")
        if x.dtype.kind in "iu" and x.itemsize == 1 and reproduces(run([*before, _shifted(x), *after])):
            yield Cause("shift", "an input is read shifted by 128, as between uint8 and int8")
    if reproduces(run(operands, "native"), Tolerance()):
        yield Cause("arithmetic", f"another arithmetic: {_NAMES['native']}'s ('native')")
    differs = errors(actual, expected) != 0
    interior = differs[operators.interior(part.layers[-1])]
    # A few differences could all fall on a wide border by chance.
    if not interior.any() and (1 - interior.size / differs.size) ** np.count_nonzero(differs) < 1e-4:
        yield Cause("border", "the differences lie only at the padded border")


def _reproduces(guess: Array, actual: Array, expected: Array, tolerance: Tolerance) -> bool:
    """A guess that is near shows nothing where the right values are as near."""
    return (Tolerance() if tolerance.covers(actual, expected) else tolerance).covers(actual, guess)


def _is_stuck(actual: Array) -> bool:
    return actual.size > 2 and not errors(actual, np.broadcast_to(actual.flat[0], actual.shape)).any()


def _other_layouts(x: Array) -> Iterator[tuple[str, str, Array]]:
    if x.ndim >= 3:
        first = int(x.ndim > 3 or x.shape[0] == 1)
        yield "NCHW", "NHWC", np.moveaxis(x, -1, first).reshape(x.shape)
        yield "NHWC", "NCHW", np.moveaxis(x, first, -1).reshape(x.shape)
        # And the reverse: memory in the right order that was taken for the other, and converted.
        yield (
            "NHWC converted once too often",
            "NHWC",
            np.moveaxis(x.reshape(np.moveaxis(x, -1, first).shape), first, -1),
        )


def _shifted(x: Array) -> Array:
    return (x.view(np.uint8) ^ np.uint8(128)).view(x.dtype)


def _offset(offset: float) -> Cause:
    return Cause("offset", f"a constant offset of {offset:+.4g}")


def _likely_offsets(gaps: Array) -> set[int]:
    """Saturation shortens some gaps, and wrapping reverses some."""
    ends = {int(gaps.min()), int(gaps.max())} - {0}
    return {offset for offset in ends if np.count_nonzero(gaps == offset) > 1}  # one element fits any offset


def _saturated_or_wrapped(x: Array, dtype: np.dtype) -> tuple[Array, Array]:
    if x.dtype == dtype:
        return x, x
    return x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype), x.astype(dtype)


def _unclamped(part: Network, operands: Sequence[Array], arithmetic: str) -> Array | None:
    """The last layer's codes without its activation, in 16 bits where the arithmetic allows."""
    layer = part.layers[-1]
    call = layer.call.with_activation(None)
    if len(layer.outputs) > 1:
        return None
    if isinstance(call.op, ops.Activation) and call.op.bounds:
        call = dataclasses.replace(call, op=ops.Reshape(shape=call.outputs[0].shape))
    calls = [call]
    if call.to.is_quantized and call.to.axis is None and call.outputs[0].dtype.itemsize == 1:
        wide = TensorInfo(call.outputs[0].shape, Encoding("qsymm_s16", call.to.scale, call.to.offset))
        calls.insert(0, dataclasses.replace(call, outputs=(wide,)))
    values = part.trace(*operands, names=[x.name for x in layer.inputs], arithmetic=arithmetic)
    for call in calls:
        with contextlib.suppress(RefopsError), np.errstate(all="ignore"):
            stored = {name: stored_values(values[x.name]) for name, x in zip(call.names, layer.inputs, strict=True)}
            return Step(call, Arithmetic.named(arithmetic)).run(backends.HOST, {}, stored)[0]
    return None
