import math
import pickle
import subprocess
import sys
from fractions import Fraction

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refops import Encoding, QTensor, RefopsError, TensorInfo, ops
from tests.support.tensors import S8, U8, host, on

LIBRARIES = pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
ENCODINGS = st.builds(
    Encoding,
    st.sampled_from(["qasymm_u8", "qasymm_s8", "qsymm_s8", "qsymm_s16"]),
    st.floats(2**-20, 8, width=32),
    st.integers(-300, 300),
)


@LIBRARIES
@given(encoding=ENCODINGS)
def test_halves_round_away_from_zero(xp, encoding):
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32(encoding.scale)
    x = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    quotients = [Fraction(float(q)) for q in x / np.float32(encoding.scale)]
    codes = [int(math.copysign(math.floor(abs(q) + Fraction(1, 2)), q)) + encoding.offset for q in quotients]
    assert host(encoding.encode(xp.asarray(x)))[0].tolist() == np.clip(codes, *encoding.code_range).tolist()


@given(ENCODINGS)
def test_encode_undoes_decode(encoding):
    low, high = encoding.code_range
    codes = np.arange(low, high + 1).astype(encoding.storage)
    values = QTensor(codes, encoding).decode()
    np.testing.assert_array_equal(values, (codes.astype(np.float32) - encoding.offset) * np.float32(encoding.scale))
    np.testing.assert_array_equal(encoding.encode(values).data, codes, strict=True)


@LIBRARIES
def test_nan_and_infinities(xp):
    x = xp.asarray(np.float32([np.nan, np.inf, -np.inf, 3e9, -1.7]))
    assert host(U8.encode(x))[0].tolist() == [121, 255, 0, 255, 36]
    assert host(Encoding("int32").encode(x))[0].tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -1]


@pytest.mark.parametrize("xp", [np, jnp])
def test_short_floats(xp):
    x = xp.asarray(np.float32([2049, 2051, np.inf, -1e9]))
    assert Encoding("float16").encode(x).tolist() == [2048, 2052, 65504, -65504]
    y = Encoding("bfloat16").encode(xp.asarray(np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.nan])))
    assert np.asarray(y).view(np.uint16).tolist() == [0x3F80, 0x3F82, 0x7F80, 0x7FC0]


@LIBRARIES
def test_per_axis_scales_and_biases(xp):
    weights = Encoding("qsymm_s8", [0.5, 0.25], axis=0).encode(xp.asarray(np.float32([[1, -1.25, 99], [1, 2, 3]])))
    assert host(weights)[0].tolist() == [[2, -3, 127], [4, 8, 12]]
    bias = on(xp, QTensor(np.int32([2**24 + 1, -3]), Encoding("int32", 0.5)))
    assert host(bias.decode())[0].tolist() == [2**23, -1.5]


@given(st.floats(-100, 100), st.floats(1e-3, 100), st.sampled_from(["qasymm_u8", "qasymm_s8", "qsymm_s8", "qsymm_s16"]))
def test_a_chosen_encoding_covers_its_data(low, span, dtype):
    x = np.linspace(low, low + span, 50, dtype=np.float32)
    encoding = Encoding.from_data(dtype, np.append(x, np.float32(np.nan)))
    assert abs(encoding.encode(x).decode() - x).max() <= 0.51 * encoding.scale
    assert encoding.encode(0.0).decode() == 0


def test_encodings_are_values():
    encoding = Encoding("qasymm_u8", 0.1, 3)
    assert repr(encoding) == "Encoding('qasymm_u8', scale=0.1, offset=3)"
    assert {encoding, pickle.loads(pickle.dumps(encoding)), Encoding("qasymm_u8", np.float32(0.1), 3)} == {encoding}
    assert encoding.scale == float(np.float32(0.1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Encoding("uint9"), "dtype is 'uint9', expected one of"),
        (lambda: Encoding("qasymm_u8"), "scale is None"),
        *((lambda s=s: Encoding("qasymm_u8", s), "scale is") for s in (0, -1, math.nan, math.inf, 1e-50, "1")),
        (lambda: Encoding("float32", 1.0), "expected none for float32"),
        (lambda: Encoding("int32", 1.0, 3), "offset is 3"),
        (lambda: Encoding("qsymm_s8", [1, 2]), "no axis"),
        (lambda: TensorInfo((3, 2), Encoding("qsymm_s8", [1, 2], axis=0)), "number of scales is 2, expected 3"),
        (lambda: TensorInfo((-1,)), "shape"),
        (lambda: QTensor(np.zeros(2, np.uint8), S8), "the type is uint8, expected int8"),
        (lambda: np.asarray(U8.encode([1.0])), r"\.data"),
        (lambda: ops.Mean()(np.zeros(2, np.int8)), "wrap it as refops.QTensor"),
        (lambda: ops.Concat(axis=0)(jnp.zeros(2), array_api_strict.zeros(2)), "one library"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(RefopsError, match=message):
        make()


def test_a_qtensor_of_numpy_data_is_a_pytree():
    assert jax.jit(lambda x: x)(U8.encode([1.0])).encoding == U8


@pytest.mark.parametrize(
    "program",
    [
        "import refops, sys; refops.Encoding('qsymm_s8', 1).encode([1]); assert 'jax' not in sys.modules",
        "import refops, jax; assert len(jax.tree.leaves(refops.Encoding('qsymm_s8', 1).encode([1]))[0]) == 1",
        "import refops; x = refops.Encoding('qsymm_s8', 1).encode([1]); import jax; jax.jit(lambda x: x)(x).encoding",
        "import jax, refops; assert jax.jit(lambda x: refops.ops.Mean()(x))(jax.numpy.ones(2)) == 1",
        "import sys; sys.modules['jax'] = None; import pytest, refops\n"
        "with pytest.raises(refops.RefopsError, match=r'\\[jax\\] extra'): refops.arrays.backends.named('jax')",
    ],
)
def test_jax_is_loaded_when_it_is_first_met(program):
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
