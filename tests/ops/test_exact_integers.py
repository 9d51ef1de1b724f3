"""Plain integers never pass through float32. Expected values come from Python's own integers."""

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refops import Encoding, RefopsError, ops
from tests.support.tensors import host, random

LIBRARIES = pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
BIG, HUGE = 2**24 + 1, 2**53 + 1


def test_pad_and_fill_keep_every_bit_of_their_value():
    assert ops.Pad(padding=[(1, 0)], value=HUGE)(np.int64([1])).tolist() == [HUGE, 1]
    assert ops.Fill(shape=(1,), value=-HUGE)(to="int64").tolist() == [-HUGE]
    with pytest.raises(RefopsError, match="64-bit mode"):
        ops.Pad(padding=[(1, 0)], value=HUGE)(jnp.int32([1]), to="int64")


def run(xp, op, *operands, **options):
    (y,) = host(op(*(xp.asarray(x) for x in operands), **options))
    assert y.dtype.kind == "i"
    return y


def wrapped(values):
    return np.asarray((np.asarray(values, object) + 2**31) % 2**32 - 2**31, np.int32)


@LIBRARIES
@pytest.mark.parametrize("arithmetic", ["armnn", "native"])
@given(seed=st.integers(0, 99))
def test_matrix_products(xp, arithmetic, seed):
    x, w, bias = (random(shape, "int32", seed, -(2**15), 2**15) for shape in ((3, 40), (40, 5), (5,)))
    product = x.astype(object) @ w.astype(object)
    got = run(xp, ops.FullyConnected(), x, w, bias, arithmetic=arithmetic)
    np.testing.assert_array_equal(got, wrapped(product + bias))
    np.testing.assert_array_equal(run(xp, ops.BatchMatMul(), x, w, arithmetic=arithmetic), wrapped(product))


@LIBRARIES
@pytest.mark.parametrize(
    ("op", "shape", "weights", "wanted"),
    [
        (ops.Convolution2d(layout="NHWC"), (1, 2, 2, 3), (2, 2, 2, 3), 12 * BIG),
        (ops.Convolution2d(groups=3, layout="NCHW"), (1, 3, 2, 2), (3, 1, 2, 2), 4 * BIG),
        (ops.DepthwiseConvolution2d(layout="NHWC"), (1, 3, 3, 2), (1, 3, 3, 2), 9 * BIG),
        (ops.Convolution3d(layout="NDHWC"), (1, 1, 1, 3, 1), (1, 1, 3, 1, 2), 3 * BIG),
        (ops.TransposeConvolution2d(stride=(2, 2), layout="NHWC"), (1, 2, 2, 3), (2, 2, 2, 3), 3 * BIG),
        (ops.BatchMatMul(adjoint_y=True), (1, 1), (1, 1), BIG),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_sums_of_products(xp, op, shape, weights, wanted):
    assert set(run(xp, op, np.full(shape, BIG, np.int32), np.ones(weights, np.int32)).flat) == {wanted}


@LIBRARIES
def test_the_adjugate(xp):
    x = np.int32([[4097, 3, 0, 1], [2, 4099, 5, 0], [0, 7, 3, 2], [1, 0, 0, 5]])
    product = run(xp, ops.BatchMatMul(adjoint_x=True), x, x)
    np.testing.assert_array_equal(product, round(np.linalg.det(np.float64(x))) * np.eye(4, dtype=int))


@LIBRARIES
def test_powers(xp):
    x, y = np.int32([3, 7, -3, 0, 5, 2, -1, -1, 1, 0, 3]), np.int32([19, 11, 19, 0, 1, -1, -3, 2**30, -9, -1, 99])
    wanted = [3**19, 7**11, -(3**19), 1, 5, 0, -1, 1, 1, 0, wrapped(3**99)]
    assert run(xp, ops.ElementwiseBinary(operation="power"), x, y).tolist() == wanted


@LIBRARIES
def test_other_operators_with_whole_results(xp):
    x = np.int32([BIG, -BIG, 4097])
    assert run(xp, ops.Activation(function="abs"), x).tolist() == [BIG, BIG, 4097]
    assert run(xp, ops.Activation(function="square"), x[2:]).tolist() == [4097**2]
    assert run(xp, ops.Activation(function="relu"), x, to="int64").tolist() == [BIG, 0, 4097]
    assert run(xp, ops.Prelu(), x, np.int32([3])).tolist() == [BIG, -3 * BIG, 4097]
    pool = ops.Pooling2d(pool_type="average", size=(1, 2), stride=(1, 1), padding=((0, 0), (1, 0)), layout="NCHW")
    pixels = np.int32([[[[2**31 - 1, 2**31 - 3, -BIG, -BIG - 1]]]])
    assert run(xp, pool, pixels).ravel().tolist() == [2**31 - 1, 2**31 - 2, (2**31 - 3 - BIG) // 2, -BIG]


def test_encoding_float64_and_int64():
    assert Encoding("int32").encode(np.float64([BIG, -BIG - 0.9, 1e30])).tolist() == [BIG, -BIG, 2**31 - 1]
    assert Encoding("int64").encode(np.float64([2**53 - 1])).tolist() == [2**53 - 1]
    assert Encoding("int32").encode(np.int64([2**40, -(2**40), BIG])).tolist() == [2**31 - 1, -(2**31), BIG]
    assert ops.Cast()(np.int64([2**40 + BIG]), to="int32").tolist() == [BIG]
