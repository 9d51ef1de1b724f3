"""A user's function as a kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Kernel, Operands
from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays
from refops.errors import blame, expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call
from refops.storage import TensorInfo


def with_function(
    function: Callable[..., Any], call: Call, arithmetic: Arithmetic, otherwise: Callable[[], Kernel]
) -> Kernel:
    """`function(xp, call, *stored operands)` as a kernel, unless it answers a trial on zeros with NotImplemented."""
    kernel = Function(function, call, arithmetic)
    zeros = {name: np.zeros(x.shape, x.dtype) for name, x in call.operands.items()}
    with np.errstate(all="ignore"):
        declines = kernel.compute(kernel.maths(backends.HOST), zeros)[0] is NotImplemented
    return otherwise() if declines else kernel


class Function(Kernel):
    """It gets one sample's whole operands. Integers that it gives saturate to the output's range."""

    def __init__(self, function: Callable[..., Any], call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(call, arithmetic)
        self.function = function

    def batch(self) -> Batch:
        return Batch()

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        operands = {name: xp.asarray(x) for name, x in operands.items()}
        return self.call.apply(lambda xp, *xs, **named: self.function(xp, self.call, *xs, **named), xp, operands)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        results, outputs = self.compute(xp, operands), self.call.outputs
        with blame(f"the kernel {getattr(self.function, '__name__', self.function)}"):
            expect(len(results) == len(outputs), "the number of results", len(results), len(outputs))
            return tuple(_stored(xp, y, info) for y, info in zip(results, outputs, strict=True))


def _stored(xp: Maths, y: Array, info: TensorInfo) -> Array:
    expect(hasattr(y, "dtype"), "its result", repr(y), "an array")
    expect(tuple(y.shape) == info.shape, "the shape of its result", tuple(y.shape), info.shape)
    y, encoding = xp.asarray(y), info.encoding
    if info.dtype.kind not in "iu":
        return xp.cast(y, encoding.storage)
    expect(xp.isdtype(y.dtype, "integral"), "the type of its result", y.dtype, f"integers: the codes of {encoding}")
    limits, (low, high) = xp.iinfo(y.dtype), encoding.code_range
    return xp.cast(xp.clip(y, max(low, int(limits.min)), min(high, int(limits.max))), encoding.storage)
