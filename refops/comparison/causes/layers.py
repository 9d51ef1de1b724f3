"""The causes that are tried by running layers in another way."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from refops import ops
from refops.arithmetics import ARITHMETICS, Arithmetic
from refops.arrays.adapter import Array
from refops.comparison import drift, operators
from refops.comparison.causes import values
from refops.comparison.causes.evidence import Cause, Guess, LayerEvidence, is_telling
from refops.comparison.difference import Difference, is_float
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.ops.core.window import Padding
from refops.storage.rounding import ROUNDINGS

MISSING_CLAMP = Cause("activation", "the activation's clamp is missing", names_layer=True)
WRAPS = Cause("activation", "the clamp is missing, and values wrap around", names_layer=True)
SHIFTED_INPUT = Cause("shift", "an input is read shifted by 128, as between uint8 and int8")
_COPIES = (ops.Reshape, ops.Transpose, ops.Pad)  # within one encoding, alike in every arithmetic
_MAKERS = {
    "armnn": "Arm NN's",
    "litert": "LiteRT's",
    "tflite-micro": "TFLite Micro's",
    "xnnpack": "XNNPACK's",
    "native": "the array library's",
}


def other_arithmetics(few: Sequence[Any]) -> Iterator[Guess]:
    """One guess, of all those that reproduce some samples."""
    if all(isinstance(layer.op, _COPIES) and len(layer.call.encodings) == 1 for layer in few[0].part.layers):
        return
    others = [other for other in ARITHMETICS.values() if other != few[0].arithmetic]
    for is_loose in (False, True):  # one that is only near the others is no device's, so it comes last
        group = [x for x in others if bool(x.tolerance.steps) == is_loose and all(_is_right_in(x, one) for one in few)]
        if group:
            names = (f"{_MAKERS[x.name]} ({x.name!r})" if x.name in _MAKERS else repr(x.name) for x in group)
            cause = Cause("arithmetic", f"another arithmetic: {', '.join(names)}", arithmetics=tuple(group))
            yield Guess(cause, functools.partial(_is_right_in_all, group, few))


def other_state(evidence: LayerEvidence) -> Iterator[Guess]:
    if evidence.other_state is None:
        return
    description = "the state is reset for each sample"
    if evidence.other_state.carry:
        description = "the state is carried from each sample to the next"
    for other in dict.fromkeys([evidence.arithmetic, *ARITHMETICS.values()]):
        setting = "" if other == evidence.arithmetic else f", in {other.name!r} arithmetic"
        yield Guess(Cause("state", description + setting), functools.partial(_is_right_with_other_state, other))


def guesses(evidence: LayerEvidence, own: Difference) -> Iterator[Guess]:
    """For a layer that sums no products."""
    if own.largest == 1 and evidence.part.outputs[0].encoding.is_quantized and is_telling(own):
        for rounding in ROUNDINGS:
            other = ARITHMETICS["armnn"].replace(rounding=rounding)
            cause = Cause("rescale", f"the result is worked out in float, with {rounding!r} rounding")
            yield Guess(cause, functools.partial(_is_right_in, other))
    for padding in other_paddings(operators.padding(evidence.layer)):
        yield Guess(moved_padding(padding), functools.partial(_has_padding, padding))
    if (unclamped := evidence.unclamped) is not None:
        yield Guess(MISSING_CLAMP, functools.partial(_is_unclamped, 0, False))
        yield Guess(WRAPS, functools.partial(_is_unclamped, 0, True))
        if unclamped.dtype != evidence.expected.dtype and not evidence.layer.activation:
            for amount in values.likely_offsets(evidence):  # added before the saturation
                yield Guess(values.offset(amount), functools.partial(_is_unclamped, int(amount), False))
    if is_gross(evidence, own):
        yield from misread_inputs(evidence)


def is_gross(evidence: LayerEvidence, own: Difference) -> bool:
    """Whether the errors could be those of a scrambled operand, which moves some code by more than a step."""
    return own.largest > 1 or not evidence.part.outputs[0].encoding.is_quantized


def misread_inputs(evidence: LayerEvidence) -> Iterator[Guess]:
    for slot, x in enumerate(evidence.operands):
        for mistake, change in values.layouts(x.shape):
            yield Guess(Cause("layout", f"an input is read {mistake}"), functools.partial(_has_input, slot, change))
        if values.is_byte(x):
            yield Guess(SHIFTED_INPUT, functools.partial(_has_input, slot, values.shifted))


def places(evidence: LayerEvidence) -> Iterator[Guess]:
    """The causes that say only where the errors lie."""
    shape = evidence.expected.shape
    if shape and evidence.wrong.size:
        axis = operators.channel_axis(evidence.layer)
        channel = int(np.unravel_index(evidence.wrong[0], shape)[axis])
        is_channel = (np.arange(shape[axis]) == channel).reshape(-1, *[1] * len(shape[axis:][1:]))
        cause = Cause("channel", f"only channel {channel} is wrong")
        yield Guess(cause, functools.partial(_lies_in, is_channel, 1))  # its first wrong element chose the channel
    if interior := operators.interior(evidence.layer):
        is_border = np.ones(shape, bool)
        is_border[interior] = False
        yield Guess(
            Cause("border", "the differences lie only at the padded border"), functools.partial(_lies_in, is_border, 0)
        )


def other_paddings(padding: Padding | None) -> list[Padding]:
    """The padding turned round, on every axis or on one; or all of it on one side."""
    if not padding:
        return []
    turned = tuple((after, before) for before, after in padding)
    found = [turned, *((*padding[:i], pair, *padding[i + 1 :]) for i, pair in enumerate(turned))]
    found += [tuple((sum(pair), 0) for pair in padding), tuple((0, sum(pair)) for pair in padding)]
    return [other for other in dict.fromkeys(found) if other != padding]


def moved_padding(padding: Padding) -> Cause:
    return Cause("padding", f"the padding is on the other side: {padding}", names_layer=True)


def _is_right_in_all(group: list[Arithmetic], known: Sequence[LayerEvidence], evidence: LayerEvidence) -> bool:
    return evidence in known or all(_is_right_in(other, evidence) for other in group)


def _is_right_in(other: Arithmetic, evidence: LayerEvidence) -> bool:
    if is_float(evidence.expected):
        there = evidence.under(other)
        if there is None or not there.tolerance.drifts:
            return there is not None and there.tolerance.covers(there.actual, there.seen(there.expected))
        # Rounding moves no element by a thousandth of the largest, and it is slow to try.
        rough = Tolerance(atol=1e-3 * float(np.nan_to_num(abs(there.expected), posinf=0).max()), rtol=1e-2)
        is_near = rough.covers(there.actual, there.seen(there.expected))
        return is_near and drift.allows(
            there.tolerance, there.part, there.operands, there.actual, there.expected, other
        )
    return evidence.is_equal_in(other)


def _is_right_with_other_state(arithmetic: Arithmetic, evidence: LayerEvidence) -> bool:
    assert evidence.other_state
    try:
        operands = evidence.other_state.operands(arithmetic)
    except RefopsError:
        return False
    return _is_right_in(arithmetic, dataclasses.replace(evidence, operands=operands))


def _has_padding(padding: Padding, evidence: LayerEvidence) -> bool:
    return evidence.reproduces(evidence.last(op=operators.with_padding(evidence.layer.op, padding)))


def _has_input(slot: int, change: values.Change, evidence: LayerEvidence) -> bool:
    operands = list(evidence.operands)
    operands[slot] = change(operands[slot]).reshape(operands[slot].shape)
    return evidence.reproduces(evidence.run(operands))


def _is_unclamped(amount: int, wraps: bool, evidence: LayerEvidence) -> bool:
    codes, dtype = evidence.unclamped, evidence.expected.dtype
    if codes is None:
        return False
    codes = codes.astype(np.int32) + amount if amount else codes
    return evidence.reproduces(codes.astype(dtype) if wraps else values.saturated(codes, dtype))


def _lies_in(region: Array, free: int, evidence: LayerEvidence) -> bool:
    """Whether the wrong elements all lie in a region, and are too many for that to be chance."""
    region = np.broadcast_to(region, evidence.expected.shape)
    if not (region.flat[evidence.wrong[:64]].all() and evidence.agrees_outside(region)):
        return False
    return bool(evidence.seen(region).mean() ** (evidence.wrong.size - free) < values.UNLIKELY)
