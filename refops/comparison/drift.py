"""How far float rounding can move each element of a result, given the values that went into it.

Bounds on errors grow with every layer until they allow anything. So the layers are run again with errors of the
size of their rounding put in, and the result shows where those end up. A mask of -1e9 loosens only its own elements.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from refops.arithmetics import Arithmetic
from refops.arrays.adapter import Array
from refops.comparison import operators
from refops.comparison.difference import errors
from refops.comparison.tolerance import Tolerance
from refops.errors import RefopsError
from refops.network import Layer, Network
from refops.storage import Tensor
from refops.storage.tensor import stored_values, wrap

_OF_TERMS = 2e-6  # a sum's error, as a share of its terms' magnitudes: enough for thousands, in any order
_TRIALS = 8


def allows(
    tolerance: Tolerance,
    part: Network,
    operands: Sequence[Array],
    actual: Array,
    expected: Array,
    arithmetic: Arithmetic,
) -> bool:
    """Whether each element of a network's output is near enough. `actual` is flat, and may hold only the first."""
    expected = np.ravel(expected)[: actual.size]
    if tolerance.covers(actual, expected):
        return True
    if not tolerance.drifts:
        return False
    gaps = abs(errors(actual, expected))
    remaining = gaps > tolerance.bound(expected)
    with np.errstate(all="ignore"):
        for moved in _Trials(part, operands, arithmetic):
            remaining &= gaps > np.ravel(moved)[: actual.size]
            if not remaining.any():
                return True
    return False


class _Trials:
    """Gives, for each run with other errors, how far each element of the output moved."""

    def __init__(self, part: Network, operands: Sequence[Array], arithmetic: Arithmetic) -> None:
        self.part, self.arithmetic = part, arithmetic
        given = {x.name: wrap(data, x.encoding) for x, data in zip(part.inputs, operands, strict=True)}
        self.values = part.constants | given | part.trace(*operands, arithmetic=arithmetic)
        rounding = [
            layer
            for layer in part.layers
            if not operators.is_exact(layer, arithmetic) and operators.gives_floats(layer)
        ]
        self.terms = {layer.name: operators.terms(layer, self._operands(layer, self.values)) for layer in rounding}
        # Each layer's allowance is for its worst case, and many layers are not all at their worst.
        self.strength = 1 / min(math.sqrt(max(len(rounding), 1)), 8)

    def __iter__(self) -> Iterator[Array]:
        name = self.part.outputs[0].name
        for seed in range(_TRIALS):
            for sign in (1, -1):  # both ways, so that a clamp or a tie shows
                try:
                    result = self._run(np.random.default_rng(seed), sign)[name]
                except RefopsError:
                    continue
                moved = abs(errors(stored_values(result), stored_values(self.values[name])))
                yield np.nan_to_num(moved, posinf=0)

    def _run(self, rng: np.random.Generator, sign: int) -> dict[str, Tensor]:
        def shaken(x: Array, size: Array) -> Array:
            error = sign * self.strength * size * rng.choice((-1.0, 1.0), x.shape)
            return np.asarray(x + error).astype(x.dtype)

        values = dict(self.values)
        for layer in self.part.layers:
            operands = self._operands(layer, values)
            if layer.name in self.terms and operators.may_cancel(layer):
                for slot, x in enumerate(layer.inputs):
                    if x.encoding.is_float:
                        operands[slot] = shaken(operands[slot], Tolerance(rtol=_OF_TERMS).bound(operands[slot]))
            results = operators.apply(layer, operands, self.arithmetic)
            for y, result in zip(layer.outputs, results, strict=True):
                if layer.name in self.terms and y.encoding.is_float:
                    size = Tolerance.of_rounding(layer, y).bound(result) + _OF_TERMS * self.terms[layer.name]
                    result = shaken(result, size)
                if layer.activation:
                    result = layer.activation(result, to=y.encoding)
                # A flipped code would spread until it excused any fault, so only the last may flip.
                if y.encoding.is_float or layer is self.part.layers[-1]:
                    values[y.name] = result
        return values

    @staticmethod
    def _operands(layer: Layer, values: dict[str, Tensor]) -> list[Tensor]:
        return [values[x.name] for x in layer.inputs]
