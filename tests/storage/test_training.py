import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refops import Encoding, RefopsError, choose_scale, fake_quantize
from tests.support.tensors import assert_same

X = np.float32(np.random.default_rng(0).normal(0.3, 2, (3, 10)))
TILINGS = [(None, None), (0, None), (-1, 4), (0, 2)]


def of_each_element(numbers, axis, block):
    if block:
        return np.take(numbers, np.arange(X.shape[axis]) // block, axis)
    return np.broadcast_to(numbers if axis is None else numbers[:, None], X.shape)


@pytest.mark.parametrize(("axis", "block"), TILINGS)
@pytest.mark.parametrize("dtype", ["qsymm_s4", "qasymm_u3", "float4_e2m1fn"])
def test_traced_numbers_give_what_an_encoding_does(dtype, axis, block):
    encoding = Encoding.from_data(dtype, X / 2, axis, block)
    x = np.where(X > 3, np.float32(np.inf), X)
    x[0, 0] = np.nan
    expected, numbers = encoding.fake_quantize(x), (encoding.scale, encoding.offset)
    assert_same(jax.jit(lambda *args: fake_quantize(x, dtype, *args, axis, block))(*numbers), expected)
    for xp in np, array_api_strict:
        assert_same(fake_quantize(xp.asarray(x), dtype, *numbers, axis, block), expected)


@pytest.mark.parametrize(("axis", "block"), TILINGS)
def test_gradients_are_those_of_learned_step_sizes(axis, block):
    start = Encoding.from_data("qasymm_u3", X / 2, axis, block)
    scale = np.asarray(start.scale, np.float32)
    offset, weights = np.float32(start.offset + 0.3 + 0 * scale), np.cos(X)
    loss = jax.grad(lambda x, s, z: (weights * fake_quantize(x, "qasymm_u3", s, z, axis, block)).sum(), (0, 1, 2))
    by_x, by_scale, by_offset = jax.jit(loss)(X, scale, offset)

    s, z = of_each_element(scale, axis, block), of_each_element(np.rint(offset), axis, block)
    code = np.rint(X / s) + z
    inside = (code >= 0) & (code <= 7)
    assert 0 < inside.mean() < 1
    tiles = of_each_element(np.arange(scale.size).reshape(scale.shape), axis, block).ravel()
    np.testing.assert_array_equal(by_x, weights * inside)
    for got, slopes in (by_scale, code.clip(0, 7) - z - inside * X / s), (by_offset, -s * ~inside):
        np.testing.assert_allclose(got.ravel(), np.bincount(tiles, (weights * slopes).ravel()), 1e-5, 1e-5)


def test_a_small_float_learns_its_scale():
    gradient = jax.jacobian(lambda s: fake_quantize(jnp.array([2.4, -0.1, 50, np.inf]), "float4_e2m1fn", s))(0.5)
    np.testing.assert_allclose(gradient, [4 - 4.8, 0.2, 6, 6], 1e-6)


def test_each_sample_may_have_its_own_scale():
    scales = np.float32([0.1, 0.5, 2])
    got = jax.vmap(lambda x, s: fake_quantize(x, "qsymm_s4", s, rounding="floor"))(X, scales)
    assert_same(got, Encoding("qsymm_s4", scales, axis=0).encode(X, "floor").decode())


def test_the_gradient_stops_where_the_chosen_rounding_saturates():
    encoding = Encoding("qsymm_s4", 1)
    gradient = jax.grad(lambda x: encoding.fake_quantize(x, "floor").sum())(jnp.array([-8.1, -8, 7.9, 8]))
    assert gradient.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("qsymm_s8", {}),
        ("qasymm_u4", {"axis": 1}),
        ("float8_e4m3fn", {"axis": 1, "block": 4, "power_of_two": True}),
    ],
)
def test_a_scale_is_chosen_from_traced_data(dtype, options):
    x = np.round(X * 64) / 64  # so that a span is the same in float32 as in float64
    encoding = Encoding.from_data(dtype, x, **options)

    def dynamic(x):
        return fake_quantize(x, dtype, *choose_scale(x, dtype, **options), encoding.axis, encoding.block)

    assert_same(jax.jit(dynamic)(x), encoding.fake_quantize(x))
    assert_same(dynamic(x), encoding.fake_quantize(x))
    gradient = jax.grad(lambda x: dynamic(x).sum())(x)
    assert_same(gradient, jax.grad(lambda x: encoding.fake_quantize(x).sum())(x))


def test_traced_numbers_that_make_no_encoding():
    scales = np.float32([0, -1, np.nan])
    y, gradient = jax.jvp(lambda s: fake_quantize(np.float32([[0, 2]] * 3), "qsymm_s4", s, axis=0), [scales], [scales])
    np.testing.assert_array_equal(y, [[0, 0], [np.nan] * 2, [np.nan] * 2])
    assert np.isfinite(gradient[0]).all()
    assert np.isnan(jax.jit(lambda z: fake_quantize(X, "float8_e5m2", 1, z))(1)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: fake_quantize(X, "qsymm_s4", -1.0), "scale is -1.0"),
        (lambda s: fake_quantize(X, "qsymm_s4", s), "as there is no axis"),
        (lambda s: fake_quantize(X, "qsymm_s4", s, axis=1), "number of scales is 3, expected 10"),
        (lambda s: fake_quantize(X, "qasymm_s4", 1.0, s), "shape of the offsets"),
        (lambda s: fake_quantize(X, "qasymm_s4", 1.0, np.nan), "offset is not finite"),
        (lambda s: fake_quantize(X, "float16", s[0]), "none for float16"),
        (lambda s: Encoding("qsymm_s4", s[0]), "refops.fake_quantize"),
        (lambda s: Encoding.from_data("qsymm_s4", s), "refops.choose_scale"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RefopsError, match=message):
        jax.jit(call)(np.float32([1, 2, 3]))
