"""The general operators that Arm NN lacks, against NumPy and float64 formulas, on each array library."""

import math

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest

from refops import Encoding, RefopsError, ops
from tests.support.tensors import S8, U8, assert_same, host, on, random

pytestmark = pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
X = random((3, 5, 4))


def run(xp, op, *operands, **to):
    return host(op(*(on(xp, x) for x in operands), **to))


def test_erf(xp):
    x = np.float32([*np.linspace(-6, 6, 2001), 1e-20, -1e-5, 1e30, -np.inf, np.nan])
    wanted = [math.erf(v) for v in x.tolist()]
    np.testing.assert_allclose(run(xp, ops.ElementwiseUnary(operation="erf"), x)[0], wanted, rtol=1e-6)


def test_round_and_sign(xp):
    x = np.float32([-2.5, -0.5, 0.49999997, 1.5, 8388609, np.nan])
    assert_same(run(xp, ops.ElementwiseUnary(operation="round"), x), np.float32([-2, -0.0, 0, 2, 8388609, np.nan]))
    assert_same(run(xp, ops.ElementwiseUnary(operation="sign"), x), np.float32([-1, -1, 1, 1, 1, 0]))


@pytest.mark.parametrize(("operation", "function"), [("mod", np.fmod), ("floor_mod", np.remainder)])
def test_remainders(xp, operation, function):
    op, (i, j) = ops.ElementwiseBinary(operation=operation), np.int32([[-7, 7, -7, 6, -(2**31)], [3, -3, -3, 3, -1]])
    assert_same(run(xp, op, X * 1e4, X[0]), function(X * 1e4, X[0]), either_zero=True)
    assert_same(run(xp, op, i, j), function(np.int64(i), j).astype(np.int32))
    assert_same(run(xp, op, i, 0 * j), i)


def test_bits(xp):
    x, y = np.int32([-9, 9, 5, 1]), np.int32([1, 40, -2, 31])
    wanted = {"bitwise_and": x & y, "bitwise_or": x | y, "right_shift": [-5, 0, 5, 0]}
    wanted["left_shift"] = [-18, -(2**31), 5, -(2**31)]
    for operation, values in wanted.items():
        assert_same(run(xp, ops.ElementwiseBinary(operation=operation), x, y), np.int32(values))
    with pytest.raises(RefopsError, match="the type of x"):
        run(xp, ops.ElementwiseBinary(operation="bitwise_or"), X, X)


def test_select_keeps_the_codes_that_have_its_encoding(xp):
    x, y, condition = random((5, 4), U8), random((4,), S8), X[0] > 0
    wanted = np.where(condition, x.data, U8.encode(y.decode()).data)
    assert_same(run(xp, ops.Select(), condition, x, y, to=U8), wanted)


@pytest.mark.parametrize("x", [X.round(), random((3, 40, 4), U8, high=9)], ids=["floats", "codes"])
def test_a_top_k_takes_the_lower_index_among_equals(xp, x):
    (stored,) = host(x)
    (order,) = run(xp, ops.ArgSort(axis=1, descending=True, count=3), x)
    assert_same(order, np.argsort(-np.float64(stored), axis=1, kind="stable")[:, :3].astype(np.int32))
    assert_same(run(xp, ops.GatherElements(axis=1), x, order - x.shape[1]), np.take_along_axis(stored, order, 1))


def test_a_running_sum_is_in_order(xp):
    x = random((3, 300))
    assert_same(run(xp, ops.CumSum(), x), np.cumsum(x, axis=1))
    assert_same(
        run(xp, ops.CumSum(axis=0, exclusive=True, reverse=True), x),
        np.stack([x[2] + x[1], x[2], 0 * x[0]]),
        either_zero=True,
    )
    assert_same(run(xp, ops.AddN(), *x), x[0] + x[1] + x[2])


def test_dynamic_slices(xp):
    starts, wanted = np.int32([-1, 2, 9]), X.copy()
    wanted[:1, 2:4, 1:] = 7
    assert_same(run(xp, ops.DynamicUpdateSlice(), X, np.full((1, 2, 3), 7, np.float32), starts), wanted)
    assert_same(run(xp, ops.DynamicSlice(size=(1, 2, 3), clamp=True), X, starts), X[:1, 2:4, 1:])
    with pytest.raises(RefopsError, match="indices holds -1"):
        run(xp, ops.DynamicSlice(size=(1, 2, 3)), X, starts)


def test_suppression(xp):
    """The second box covers half of the first, and the last has no area."""
    boxes = np.float32([[0, 0, 2, 2], [2, 1, 0, 0], [5, 5, 6, 6], [9, 9, 9, 9]])
    scores = np.float32([0.9, 0.8, 0.7, 0.7])
    indices, _, count = run(xp, ops.NonMaxSuppression(max_detections=5, iou_threshold=0.5), boxes, scores)
    assert (indices.tolist(), count) == ([0, 2, 3, 0, 0], 3)
    indices, kept, _ = run(xp, ops.NonMaxSuppression(max_detections=4, iou_threshold=0.6, sigma=0.5), boxes, scores)
    assert indices.tolist() == [0, 2, 3, 1]
    np.testing.assert_allclose(kept, [0.9, 0.7, 0.7, 0.8 * math.exp(-0.25)], rtol=1e-6)


def test_recurrences(xp):
    state, weights, again, bias = random((3, 2)), random((2, 4)), random((2, 2)), random((2,))
    _, sequence = run(xp, ops.SequenceRnn(activation=ops.Activation(function="tanh")), X, state, weights, again, bias)
    for step in range(5):
        state = np.tanh(np.float64(X[:, step]) @ weights.T + state @ again.T + bias)
        np.testing.assert_allclose(sequence[:, step], state, atol=1e-5)

    state, y = run(xp, ops.Svdf(rank=2), X[:, 0], X[:, 1], weights, again)
    memory = np.stack([X[:, 1, 1::2], np.float64(X[:, 0]) @ weights.T], axis=2)
    np.testing.assert_allclose(state, memory.reshape(3, 4), atol=1e-5)
    np.testing.assert_allclose(y[:, 0], (memory * again).sum((1, 2)), atol=1e-5)


def test_reinterpret(xp):
    x = random((7,), S8)
    assert_same(run(xp, ops.Reinterpret(), x, to=Encoding("qasymm_s8", 9.0, 3)), x.data)
