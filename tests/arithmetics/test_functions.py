"""Integer kernels of one operand, beside the real runtimes, at every code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refops import Encoding, QTensor, RefopsError, ops
from tests.arithmetics.layers import S8, S16, U8, Layer, every_code
from tests.support.tensors import assert_same, random
from tests.support.tflite_files import one_layer


def within_libm_allowance(got, expected):
    """The runtime's tables come from its maths library, and one entry serves 256 of the 16-bit codes."""
    steps = abs(got[0].astype(int) - expected[0])
    assert steps.max() <= 1
    assert np.count_nonzero(steps) <= np.ceil(steps.size / 200)


def from_zero(encoding):
    codes = every_code(encoding).data
    return QTensor(codes[codes >= encoding.offset], encoding)


@given(data=st.data())
def test_abs(release, data):
    draw = Layer(data, release, S8, S16)
    x = every_code(draw.encoding())
    draw.check(one_layer("ABS", [x], [], draw.one_of(draw.encoding(), x.encoding)))


@given(data=st.data())
def test_rsqrt(release, data):
    draw = Layer(data, release, S8, S16)
    draw.check(one_layer("RSQRT", [from_zero(draw.encoding())], [], draw.encoding()))


@given(data=st.data())
def test_sqrt(litert, data):
    draw = Layer(data, litert, S8, S16)
    draw.check(one_layer("SQRT", [from_zero(draw.encoding())], [], draw.encoding(2)))


@pytest.mark.parametrize("operation", ["sqrt", "rsqrt"])
@pytest.mark.parametrize("dtype", [S8, S16])
def test_a_negative_value_has_no_root(operation, dtype):
    x = Encoding(dtype, 0.5).encode([2.0, -1.5])
    with pytest.raises(RefopsError, match="the code -3, expected none below 0"):
        ops.ElementwiseUnary(operation=operation)(x, to=x.encoding, arithmetic="litert")


@pytest.mark.parametrize("kind", ["EXP", "LOG", "NEG"])
@given(data=st.data())
def test_exp_log_and_neg(litert, kind, data):
    draw = Layer(data, litert, S8, S16)
    draw.check(one_layer(kind, [every_code(draw.encoding(2))], [], draw.encoding()))


@pytest.mark.parametrize("dtype", [S8, S16])
def test_exp_saturates_where_its_float_overflows(dtype):
    x = Encoding.from_range(dtype, -200, 200).encode([-150.0, 30.0, 95.0, 200.0])
    to = Encoding.from_range(dtype, -10, 10)
    y = ops.ElementwiseUnary(operation="exp")(x, to=to, arithmetic="litert")
    assert_same(y, to.encode([0, np.inf, np.inf, np.inf]))


@pytest.mark.parametrize("approximate", [False, True])
@given(data=st.data())
def test_gelu(litert, approximate, data):
    draw = Layer(data, litert)
    model = one_layer("GELU", [every_code(draw.encoding())], [], draw.encoding(), approximate=approximate)
    draw.check(model, within_libm_allowance if draw.type == S16 else assert_same)


@given(data=st.data())
def test_elu(release, data):
    draw = Layer(data, release, S8)
    model = one_layer("ELU", [every_code(draw.encoding())], [], draw.encoding())
    if release.name != "litert-2.3":  # whose reference resolver lacks it
        draw.check(model)


@pytest.mark.parametrize("kind", ["RELU_N1_TO_1", "RELU_0_TO_1"])
@given(data=st.data())
def test_other_clamps(litert, kind, data):
    draw = Layer(data, litert, S8, U8)
    draw.check(one_layer(kind, [every_code(draw.encoding(2))], [], draw.encoding(1)))


@given(data=st.data())
def test_log_softmax(release, data):
    draw = Layer(data, release, S8, U8)
    x = draw.tensor(300, draw.one_of(1, 2, 10, 333), encoding=draw.encoding(8, spread=4))
    draw.check(one_layer("LOG_SOFTMAX", [x], [], Encoding(draw.type, 1 / 16, x.encoding.code_range[1])))


@pytest.mark.parametrize("length", [4095, 4096, 20000])
def test_log_softmax_of_many_equal_logits(length):
    x, to = Encoding(S8, 0.01).encode(np.zeros((1, length))), Encoding(S8, 1 / 16, 127)
    assert_same(ops.LogSoftmax()(x, to=to, arithmetic="litert"), to.encode(np.full(x.shape, -np.log(length))))


@given(data=st.data())
def test_reduce_prod(litert, data):
    draw = Layer(data, litert, S8, S16)
    x = draw.tensor(2, 3, 40, draw.size(1, 3), encoding=draw.encoding(1.5, spread=0.5))
    axes = draw.one_of([0], [1], [-1], [0, 1], [0, 3])
    draw.check(one_layer("REDUCE_PROD", [x], [axes], draw.encoding(), keepDims=draw.one_of(False, True)))


@given(data=st.data())
def test_cast(release, data):
    draw = Layer(data, release, S8, S16, "int8", "int16", "int32", "float32", "bool")
    targets = [S8, S16, "int8", "int32", "float32"] + ([] if draw.micro else [U8, "uint8", "float16", "bool"])
    to = draw.encoding(dtype=draw.one_of(*targets))
    if draw.type == "float32":
        x = random((200,), seed=draw.seed, low=-128, high=128)
        if release.name != "tflite-micro-2026.02":  # which leaves what does not fit to the processor
            x[:7] = [np.nan, np.inf, -np.inf, 300.5, -7e4, 3e9, 65519]
    else:
        x = draw.tensor(200)
    draw.check(one_layer("CAST", [x], [], to))
