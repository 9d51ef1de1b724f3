"""The causes in a convolution or a matrix product. Each is tried on the exact sums: at a few places, then at all."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from refops import ops
from refops.arithmetics import ARITHMETICS, Accumulator, Arithmetic, Rescale
from refops.arrays.adapter import Array
from refops.comparison import fitting, operators, sums
from refops.comparison.causes import layers, values
from refops.comparison.causes.evidence import Cause, Guess, LayerEvidence, Product, is_telling
from refops.comparison.difference import Difference
from refops.comparison.fitting import Observed, Way
from refops.storage.tensor import stored_values

Stage = Callable[[LayerEvidence, Product, bool], Observed]
"""A faulty device's sums beside the dump, at a few places or, if told so, at all."""


def guesses(evidence: LayerEvidence, own: Difference) -> Iterator[Guess]:
    product = evidence.product
    assert product
    if _fits(_with_results(lambda observed: observed), evidence):  # rounding alone explains it
        return
    misread = _misread_operands(evidence) if layers.is_gross(evidence, own) else ()
    for cause, stage in (*_wrong_terms(evidence), *misread, *_wrong_results(evidence, product.probe, own)):
        yield Guess(replace(cause, names_layer=True), functools.partial(_fits, stage))
    if len(evidence.part.layers) > 1 and layers.is_gross(evidence, own):
        yield from layers.misread_inputs(evidence)


def other_rescales(evidence: LayerEvidence) -> Iterator[Guess]:
    product, way = evidence.product, Way.of(evidence.layer, evidence.arithmetic)
    assert product

    def candidates() -> Iterator[Rescale | None]:
        yield from list(evidence.rescales)
        yield from dict.fromkeys(Way.of(evidence.layer, other).rescale for other in ARITHMETICS.values())
        yield from product.probe.plausible(way.accumulator)

    for rescale in candidates() if product.probe.is_within_reach(way.accumulator) else ():
        if rescale and rescale != way.rescale and product.probe.fits(Way(rescale, way.accumulator)):
            other = _changed(evidence.arithmetic, rescale=rescale)
            cause = Cause("rescale", fitting.describe(rescale), arithmetics=(other,), names_layer=True)
            yield Guess(cause, functools.partial(_has_rescale, rescale, other))


def _wrong_terms(evidence: LayerEvidence) -> Iterator[tuple[Cause, Stage]]:
    layer = evidence.layer
    x, _, *bias = layer.inputs
    offset, padding = x.encoding.offset or 0, operators.padding(layer)
    is_padded = np.any(padding) and not isinstance(layer.op, ops.TransposeConvolution2d)
    if bias:
        yield Cause("bias", "the bias is missing"), _with_terms(bias=np.zeros(()))
    if offset:
        ignored = Cause("zero_point", f"the input's zero point, {offset}, is ignored")
        yield ignored, _with_terms(offset=0)
        yield (
            Cause("zero_point", f"the input's zero point, {offset}, is added, not subtracted"),
            _with_terms(offset=-offset),
        )
        if is_padded:
            yield ignored, _with_terms(offset=0, fill=offset)
            yield (
                Cause("border", f"the padding holds the code 0, not the zero point, {offset}"),
                _with_terms(fill=-offset),
            )
    for other in layers.other_paddings(padding):
        yield layers.moved_padding(other), _with_terms(padding=other)


def _misread_operands(evidence: LayerEvidence) -> Iterator[tuple[Cause, Stage]]:
    layer, x = evidence.layer, evidence.layer.inputs[0]
    for mistake, change in values.layouts(x.shape, operators.channel_axis(layer)):
        yield Cause("layout", f"the input is read {mistake}"), functools.partial(_with_input, change)
    if x.info.dtype.itemsize == 1:
        yield layers.SHIFTED_INPUT, functools.partial(_with_input, values.shifted)
    for mistake, change in _weight_layouts(evidence):
        yield Cause("layout", f"the weights are read {mistake}"), functools.partial(_with_weights, change)


def _weight_layouts(evidence: LayerEvidence) -> Iterator[tuple[str, values.Change]]:
    op, shape = evidence.layer.op, evidence.layer.inputs[1].shape
    if isinstance(op, ops.FullyConnected | ops.BatchMatMul):
        yield from values.swaps(shape, len(shape) - 2, "transposed")
    else:
        yield from values.layouts(shape, operators.channel_axis(evidence.layer))


def _wrong_results(evidence: LayerEvidence, probe: Observed, own: Difference) -> Iterator[tuple[Cause, Stage]]:
    to = evidence.layer.outputs[0].encoding
    if to.is_float:
        yield layers.MISSING_CLAMP, _with_results(lambda observed: replace(observed, bounds=(-np.inf, np.inf)))
        return
    low, high = (code - to.offset for code in to.code_range)
    yield layers.MISSING_CLAMP, _with_results(lambda observed: replace(observed, bounds=(low, high)))
    yield layers.WRAPS, _with_results(functools.partial(_unwrapped, high - low + 1))
    for amount in values.likely_offsets(evidence):  # added before the clamp
        yield values.offset(amount), _with_results(functools.partial(_less, amount))
    if not is_telling(own):
        return
    for channel in _likely_channels(probe):
        cause = Cause("scale", f"the scale of channel {channel} is used for all")
        yield cause, _with_results(functools.partial(_with_scale_of, channel))
    # The widest that could be: all the sums that it holds must have come out right.
    is_off = abs(probe.ideal.clip(*probe.bounds) - probe.steps) > 1
    widest = sums.bits_for(abs(probe.sums[is_off]).min(keepdims=True)) if is_off.any() else probe.bits
    for accumulator in probe.overflows():
        if widest - 8 <= accumulator.bits <= widest:
            other = evidence.arithmetic.rescale and _changed(evidence.arithmetic, accumulator=accumulator)
            cause = Cause("accumulator", fitting.describe(accumulator), arithmetics=(other,) if other else ())
            yield cause, _with_results(functools.partial(_held_in, accumulator))


def _likely_channels(probe: Observed) -> list[int]:
    """Those whose multiplier takes the largest sum that was not clamped to its result."""
    inside = (probe.steps > probe.bounds[0]) & (probe.steps < probe.bounds[1])
    if not probe.scales.ndim or not inside.any():
        return []
    largest = np.argmax(abs(probe.sums) * inside)
    misses = abs(probe.sums.flat[largest] * probe.real(Rescale()) - probe.steps.flat[largest])
    _, distinct = np.unique(probe.scales, return_index=True)
    return sorted(int(channel) for channel in distinct if misses[channel] <= 1)


@functools.lru_cache(256)
def _changed(arithmetic: Arithmetic, **changes: Rescale | Accumulator) -> Arithmetic:
    return arithmetic.replace(**changes)


def _has_rescale(rescale: Rescale, other: Arithmetic, evidence: LayerEvidence) -> bool:
    if len(evidence.part.layers) == 1:
        holds = evidence.is_equal_in(other)
    else:  # the layers before it stay as they are
        assert evidence.product
        holds = evidence.product.whole.fits(Way.of(evidence.layer, other))
    if holds:
        evidence.rescales[:] = dict.fromkeys([rescale, *evidence.rescales])
    return holds


def _fits(stage: Stage, evidence: LayerEvidence) -> bool:
    """In the arithmetic that was asked for or, as a device may differ in that too, in any that has a name."""
    product = evidence.product
    assert product
    probe = stage(evidence, product, False)
    if evidence.layer.outputs[0].encoding.is_quantized and not probe.is_near(probe.ideal, 1.01, 1.01):
        return False
    ways = dict.fromkeys(Way.of(evidence.layer, x) for x in (evidence.arithmetic, *ARITHMETICS.values()))
    likely = [way for way in ways if probe.fits(way)]
    return bool(likely) and any(map(stage(evidence, product, True).fits, likely))


def _with_terms(**changes: object) -> Stage:
    return lambda _, product, whole: product.observed(replace(product.terms, **changes), whole=whole)  # type: ignore[arg-type]


def _with_input(change: values.Change, evidence: LayerEvidence, product: Product, whole: bool) -> Observed:
    return product.observed(replace(product.terms, x=change(product.terms.x)), whole=whole)


def _with_weights(change: values.Change, evidence: LayerEvidence, product: Product, whole: bool) -> Observed:
    weights = sums.prepared_weights(evidence.layer, change(stored_values(evidence.inputs[1])))
    return product.observed(replace(product.terms, weights=weights), whole=whole)


def _with_results(change: Callable[[Observed], Observed]) -> Stage:
    return lambda _, product, whole: change(product.whole if whole else product.probe)


def _unwrapped(period: int, observed: Observed) -> Observed:
    turns: Array = np.rint((observed.ideal - observed.steps) / period)
    return replace(observed, steps=observed.steps + period * turns, bounds=(-np.inf, np.inf))


def _less(amount: float, observed: Observed) -> Observed:
    low, high = observed.bounds
    return replace(observed, steps=observed.steps - amount, bounds=(low - amount, high - amount))


def _with_scale_of(channel: int, observed: Observed) -> Observed:
    return replace(observed, scales=observed.scales[channel, ...])


def _held_in(accumulator: Accumulator, observed: Observed) -> Observed:
    return replace(observed, sums=observed.held(accumulator))
