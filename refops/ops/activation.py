"""Activation functions."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Finite, Number, axis_of, broadcast
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.ops.core.pointwise import Pointwise
from refops.ops.core.rules import Rule
from refops.storage import TensorInfo

__all__ = ["Activation", "LogSoftmax", "Prelu", "Softmax"]


def sigmoid(xp: Maths, x: Array) -> Array:
    # Below -88 it is 0. Letting e^-x overflow would say so too, but with NaN for a gradient.
    return xp.div(xp.cast(x >= -88.0, "float32"), 1 + xp.exp(xp.clip(-x, -math.inf, 88.0)))


def _normal_tail(xp: Maths, z: Array) -> Array:
    """erfc(z) / 2, for z from 0 to 10. The array API has no erf: it is e^(-z²) times a polynomial in 1/(1 + z/2)."""
    return xp.mul(_polynomial(xp, _erfc_series(), xp.div(2.0, 2 + z)), xp.exp(-xp.mul(z, z)))


def _polynomial(xp: Maths, coefficients: list[float], t: Array) -> Array:
    return functools.reduce(lambda total, c: xp.plus(xp.mul(total, t), c), coefficients, 0.0)


def erf(xp: Maths, x: Array) -> Array:
    # Near zero, 1 − erfc would lose its digits, and Taylor's series is short.
    near = xp.clip(x, -1.0, 1.0)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10, -1, -1)]
    far = 1 - xp.mul(2.0, _normal_tail(xp, xp.clip(abs(x), 0.0, 10.0)))
    return xp.where(abs(x) < 1, xp.mul(near, _polynomial(xp, taylor, xp.mul(near, near))), xp.where(x < 0, -far, far))


def _gelu(xp: Maths, x: Array) -> Array:
    """x·Φ(x)."""
    tail = _normal_tail(xp, xp.mul(xp.clip(abs(x), 0.0, 14.0), math.sqrt(0.5)))
    return xp.where(x < -14.0, -0.0, xp.mul(x, xp.where(x < 0, tail, 1 - tail)))


def _gelu_tanh(xp: Maths, x: Array) -> Array:
    inner = xp.mul(math.sqrt(2 / math.pi), x + xp.mul(xp.mul(xp.mul(0.044715, x), x), x))
    return xp.mul(xp.mul(0.5, x), 1 + xp.tanh(inner))


@functools.cache
def _erfc_series() -> list[float]:
    half_scaled_erfc = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / 2)
    fit = np.polynomial.Chebyshev.interpolate(half_scaled_erfc, 10, domain=(1 / 6, 1))
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1]]


_FUNCTIONS: dict[str, Callable[[Maths, Array, Any, Any], Array]] = {
    "sigmoid": lambda xp, x, a, b: sigmoid(xp, x),
    "tanh": lambda xp, x, a, b: xp.mul(a, xp.tanh(xp.mul(b, x))),
    "linear": lambda xp, x, a, b: xp.plus(xp.mul(a, x), b),
    "soft_relu": lambda xp, x, a, b: xp.logaddexp(xp.zeros_like(x), x),
    "leaky_relu": lambda xp, x, a, b: xp.where(x > 0, x, xp.mul(a, x)),
    "abs": lambda xp, x, a, b: abs(x),
    "sqrt": lambda xp, x, a, b: xp.sqrt(x),
    "square": lambda xp, x, a, b: xp.mul(x, x),
    "elu": lambda xp, x, a, b: xp.where(x >= 0, x, xp.mul(a, xp.exp(xp.clip(x, -math.inf, 0.0)) - 1)),
    "hard_swish": lambda xp, x, a, b: xp.div(xp.mul(x, xp.clip(x + 3, 0.0, 6.0)), 6.0),
    "gelu": lambda xp, x, a, b: _gelu(xp, x),
    "gelu_tanh": lambda xp, x, a, b: _gelu_tanh(xp, x),
}
# The parameters that each function has, with their defaults; None where there is no usable one.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    "tanh": {"a": 1.0, "b": 1.0},
    "linear": {"a": 1.0, "b": 0.0},
    "bounded_relu": {"a": None, "b": 0.0},
    "leaky_relu": {"a": None},
    "elu": {"a": None},
}


class Activation(Pointwise):
    """One function of each element.

    tanh is a·tanh(b·x), with a = b = 1 by default, and linear is a·x + b, with a = 1 and b = 0.
    bounded_relu is min(a, max(b, x)): `a` is the upper bound. It needs `a`, as do leaky_relu
    (a·x below zero) and elu (a·(eˣ − 1) below zero). gelu is the exact form, and gelu_tanh is
    x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³))).
    """

    function: Literal[
        "sigmoid", "tanh", "linear", "relu", "bounded_relu", "soft_relu", "leaky_relu",
        "abs", "sqrt", "square", "elu", "hard_swish", "gelu", "gelu_tanh",
    ]  # fmt: skip
    a: Number | None = None
    b: Number | None = None

    def validate(self) -> None:
        parameters = _PARAMETERS.get(self.function, {})
        for name in "ab":
            value = parameters.get(name, 0.0) if vars(self)[name] is None else vars(self)[name]
            expect(value is not None, name, "missing", f"a value for {self.function}")
            expect(name in parameters or not value, name, value, f"none, as {self.function} does not use it")
            vars(self)[name] = value

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The range that it clamps to, if that is all it does."""
        a, b = self.a or 0.0, self.b or 0.0
        return {"relu": (0.0, math.inf), "bounded_relu": (min(a, b), a)}.get(self.function)

    @property
    def rule(self) -> Rule:
        if self.bounds:
            return rules.CLAMPS
        return rules.EXACT if self.function in ("abs", "square") else rules.REAL

    @property
    def tabulated(self) -> bool:
        return self.function in ("sigmoid", "tanh", "soft_relu", "elu", "gelu", "gelu_tanh")

    def infer_shape(self, x: TensorInfo) -> Shape:
        return x.shape

    def kernel(self, xp: Maths, x: Array) -> Array:
        if not self.bounds:
            return _FUNCTIONS[self.function](xp, x, self.a, self.b)
        low, high = map(xp.stored, self.bounds)
        if not xp.is_float(x):
            limits = xp.iinfo(x.dtype)  # JAX's int64 may have 32 bits
            return xp.clip(x, max(low, limits.min), min(high, limits.max))
        return xp.plus(xp.clip(x, low, high), 0.0) if low == 0 else xp.clip(x, low, high)  # -0 becomes +0


class Prelu(Pointwise):
    """alpha·x below zero, else x. The two broadcast; alpha is not matched to a channel axis."""

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def infer_shape(self, x: TensorInfo, alpha: TensorInfo) -> Shape:
        return broadcast(x=x.shape, alpha=alpha.shape)

    def kernel(self, xp: Maths, x: Array, alpha: Array) -> Array:
        return xp.where(x < 0, xp.mul(alpha, x), x)


class _Exponentials(Operator):
    beta: Finite = 1.0
    axis: int = -1

    def infer_shape(self, x: TensorInfo) -> Shape:
        axis_of(self.axis, x.shape)
        return x.shape

    def batch(self, call: Call) -> Batch:
        return Batch(self.axis % call.inputs[0].ndim)

    def terms(self, xp: Maths, x: Array) -> Arrays:
        """u, which is at most 0; eᵘ; and Σeᵘ."""
        peak = (xp.max if self.beta >= 0 else xp.min)(x, axis=self.axis, keepdims=True)
        u = xp.mul(x - peak, self.beta)
        exponentials = xp.exp(u)
        return u, exponentials, xp.total(exponentials, [self.axis], keepdims=True)


class Softmax(_Exponentials):
    """eᵘ / Σeᵘ along `axis`, with u = (x − max x)·beta."""

    def kernel(self, xp: Maths, x: Array) -> Array:
        _, exponentials, total = self.terms(xp, x)
        return xp.div(exponentials, total)


class LogSoftmax(_Exponentials):
    """u − log Σeᵘ along `axis`, with u = (x − max x)·beta."""

    def kernel(self, xp: Maths, x: Array) -> Array:
        u, _, total = self.terms(xp, x)
        return u - xp.log(total)
