"""How far a device's tensor may be from the reference's."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from refops import ops
from refops.arithmetics import Arithmetic
from refops.arrays.adapter import Array
from refops.comparison import operators
from refops.comparison.difference import Difference, errors, is_float
from refops.errors import expect
from refops.network import Layer, NamedTensor

_FLUSHED = float(np.finfo(np.float32).smallest_normal)  # many devices give 0 for anything smaller


@dataclass(frozen=True)
class Tolerance:
    """Integers may be `steps` off in a `share` of the elements; floats, atol + rtol·|y|."""

    steps: float = 0
    share: float = 1
    rtol: float = 0
    atol: float = 0
    drifts: bool = False
    """Whether an element may also be as far off as float rounding on the way can take it."""

    def __post_init__(self) -> None:
        for name, value in {"steps": self.steps, "rtol": self.rtol, "atol": self.atol}.items():
            expect(isinstance(value, numbers.Real) and value >= 0, name, repr(value), "0 or more")

    @classmethod
    def of_rounding(cls, layer: Layer, y: NamedTensor) -> Self:
        """For one float result of one layer."""
        rtol = {"float16": 2e-3, "bfloat16": 2**-7}.get(y.encoding.dtype, 1e-5)
        is_coarse = operators.uses_libm(layer) or y.encoding.dtype == "float16"
        return cls(rtol=rtol, atol=1e-6 if is_coarse else _FLUSHED)

    @classmethod
    def promised(cls, layers: Sequence[Layer], y: NamedTensor, arithmetic: Arithmetic) -> Self:
        """What an arithmetic promises for `y`, the result of some layers."""
        inexact = [layer for layer in layers if not operators.is_exact(layer, arithmetic)]
        if not inexact:
            return cls()
        promises = [arithmetic.for_layer(layer.name).tolerance for layer in inexact]
        # Where floats are exact but for exp and the like, only later layers can make more of the error.
        drifts = any(
            operators.gives_floats(layer) and (promise.floats != "exact" or layer is not layers[-1])
            for layer, promise in zip(inexact, promises, strict=True)
        )
        if y.encoding.is_float:
            return replace(cls.of_rounding(inexact[-1], y), drifts=drifts)
        if y.encoding.is_quantized:
            if steps := max(promise.steps for promise in promises):
                return cls(steps)
            if any(promise.libm for promise in promises) and any(map(operators.uses_libm, inexact)):
                steps = 2 if any(isinstance(layer.op, ops.QLstm) for layer in inexact) else 1
                return cls(steps, 1 if any(isinstance(layer.op, ops.Lstm) for layer in inexact) else 1 / 200)
        return cls(drifts=drifts)

    def overridden(self, steps: float | None, rtol: float | None, atol: float | None, *, for_floats: bool) -> Self:
        """What the user gives takes the place of the whole promise, for the kind of tensor that it is about."""
        given = type(self)(steps or 0, rtol=rtol or 0, atol=atol or 0)
        if for_floats:
            return self if rtol is atol is None else given
        return self if steps is None else given

    def bound(self, expected: Array) -> Array:
        """How far each element may be off."""
        if is_float(expected):
            return self.atol + self.rtol * np.nan_to_num(abs(expected.astype(np.float64)), posinf=0)
        return np.asarray(0 if expected.dtype == bool else self.steps)

    def covers(self, actual: Array, expected: Array) -> bool:
        """Whether each element is near enough, however many differ."""
        if not is_float(expected) and not self.steps:
            return bool(np.array_equal(actual, expected))
        return bool(np.all(abs(errors(actual, expected)) <= self.bound(expected)))

    def most(self, difference: Difference) -> int:
        """How many of the elements may differ."""
        return math.ceil(self.share * difference.size)
