"""The adjugate, by minors, since a singular matrix has an adjugate but no inverse."""

import numpy as np

from refops.arrays.adapter import Array
from refops.ops.core.maths import Maths

_SMALLEST = float(np.finfo(np.float32).tiny)


def adjugate(xp: Maths, x: Array) -> Array:
    """The transposed cofactors of each matrix."""
    n = x.shape[-1]
    if n <= 1:
        return xp.ones_like(x)
    others = xp.constant([j for i in range(n) for j in range(n) if j != i], "int32")
    minors = xp.take(xp.take(x, others, axis=x.ndim - 2), others, axis=x.ndim - 1)
    minors = xp.moveaxis(xp.reshape(minors, (*x.shape[:-2], n, n - 1, n, n - 1)), -3, -2)
    signs = xp.astype(xp.constant((-1) ** np.add.outer(range(n), range(n)), "int32"), x.dtype)
    return xp.mul(signs, _determinant(xp, minors)).mT


def _determinant(xp: Maths, x: Array) -> Array:
    if x.shape[-1] == 1:
        return x[..., 0, 0]
    if x.shape[-1] == 2:
        return xp.mul(x[..., 0, 0], x[..., 1, 1]) - xp.mul(x[..., 0, 1], x[..., 1, 0])
    return _by_elimination(xp, x) if xp.is_float(x) else _without_division(xp, x)


def _by_elimination(xp: Maths, x: Array) -> Array:
    """Gaussian elimination. Each pivot is its column's first that is not zero, as in Arm NN, and not the largest."""
    determinant = xp.ones_like(x[..., 0, 0])
    while x.shape[-1]:
        rows = xp.arange(x.shape[-1])[:, None]
        usable = ~(abs(x[..., :1]) < _SMALLEST)
        chosen = xp.argmax(xp.cast(usable, "int8"), axis=-2, keepdims=True)
        top = xp.take_along_axis(x, xp.broadcast_to(chosen, x[..., :1, :].shape), axis=-2)
        below = xp.where(rows == chosen, x[..., :1, :], x)[..., 1:, :]

        found = xp.any(usable, axis=-2, keepdims=True)
        pivot = xp.where(found, top[..., :1], 0.0)
        determinant = xp.mul(determinant, xp.where(chosen == 0, pivot, -pivot)[..., 0, 0])
        multiples = xp.div(below[..., :1], xp.where(found, pivot, 1.0))
        x = below[..., 1:] - xp.mul(multiples, top[..., 1:])
    return determinant


def _without_division(xp: Maths, x: Array) -> Array:
    """Bird's algorithm, which has only sums and products, and so is exact on integers that wrap."""
    n = x.shape[-1]
    above = xp.astype(xp.constant(np.triu(np.ones((n, n)), 1), "int32"), x.dtype)
    identity = xp.eye(n, dtype=x.dtype)
    y = x
    for _ in range(n - 1):
        diagonal = xp.total(y * identity, [-1], keepdims=True)
        y = (y * above - identity * (above @ diagonal)) @ x
    return y[..., 0, 0] if n % 2 else -y[..., 0, 0]
