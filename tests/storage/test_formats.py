import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refops import Encoding, QTensor, RefopsError, ops
from tests.storage.libraries import LIBRARIES
from tests.support.tensors import host


@pytest.mark.parametrize("bits", range(2, 17))
def test_integers_of_each_width_saturate_at_their_ends(bits):
    half = 2 ** (bits - 1)
    for name, ends in ("qsymm_s", [-half, half - 1]), ("qasymm_s", [-half, half - 1]), ("qasymm_u", [0, 2 * half - 1]):
        y = Encoding(f"{name}{bits}", 0.5).encode([-1e9, 1e9])
        assert (y.data.tolist(), y.data.itemsize, y.encoding.format.bits) == (ends, 1 if bits <= 8 else 2, bits)
        assert y.decode().tolist() == [end / 2 for end in ends]


@LIBRARIES
@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_plain_integers_saturate_when_encoded(xp, name):
    low, high = np.iinfo(name).min, np.iinfo(name).max
    y = host(Encoding(name).encode(xp.asarray(np.float32([np.nan, -1e10, 1e10, 2.9, -0.9]))))[0]
    np.testing.assert_array_equal(y, np.array([0, low, high, 2, 0], name), strict=True)
    y = host(Encoding(name).encode(xp.asarray(np.int32([-70000, 2**24 + 1, 5]))))[0]
    assert y.tolist() == [max(low, -70000), min(high, 2**24 + 1), 5]


@pytest.mark.parametrize(
    ("encoding", "fits", "beyond"),
    [
        (Encoding("int64"), np.float32(-(2**31)), np.float32(2**31)),
        (Encoding("int64"), np.uint32(2**31 - 1), np.uint32(2**31)),
        (Encoding("int64", [0.25], axis=0), np.float32(2**28), np.float32(-(2**30))),
    ],
)
def test_an_int64_that_jax_cannot_hold_is_refused(encoding, fits, beyond):
    for encode in encoding.encode, jax.jit(encoding.encode), lambda x: jax.vmap(encoding.encode)(x[None]):
        assert host(encode(jnp.array([fits])))[0].ravel().tolist() == host(encoding.encode(fits[None]))[0].tolist()
        with pytest.raises((RefopsError, jax.errors.JaxRuntimeError, ValueError), match="beyond 32 bits"):
            jax.block_until_ready(encode(jnp.array([beyond])))
    with jax.enable_x64():
        assert abs(host(encoding.encode(jnp.array([beyond])))[0]) >= 2**31


def test_short_plain_integers_travel_in_a_qtensor():
    x = Encoding("int8").encode([1, -2])
    assert (x.encoding, x.decode().tolist()) == (Encoding("int8"), [1, -2])
    assert isinstance(Encoding("uint32").encode([1]), np.ndarray)


@pytest.mark.parametrize("name", ["qsymm_s1", "qsymm_s17", "qsymm_u4", "qsymm_s04", "float8"])
def test_other_names_are_refused(name):
    with pytest.raises(RefopsError, match="for N from 2 to 16"):
        Encoding(name, 1)


@pytest.mark.parametrize(("name", "expected"), [("qsymm_s4", np.tanh(np.float32(100 / 64))), ("float4_e2m1fn", np.nan)])
def test_a_traced_code_beyond_the_format_reads_nothing_stray(name, expected):
    encoding, tanh = Encoding(name, 1 / 64), ops.Activation(function="tanh")
    y = jax.jit(lambda codes: tanh(QTensor(codes, encoding)))(np.array([100], encoding.storage))
    np.testing.assert_allclose(y, [expected], 1e-6)


def test_a_code_beyond_the_format_is_refused():
    with pytest.raises(RefopsError, match="a code is 8, expected -8 to 7, for qsymm_s4"):
        QTensor(np.int8([-8, 8]), Encoding("qsymm_s4", 1))
