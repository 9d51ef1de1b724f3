"""What Arm NN 23.08 lacks, against float64 formulas; and what holds for every operator."""

import math
import pickle

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from refops import Encoding, QTensor, RefopsError, TensorInfo, ops
from tests.support.corpus import OPERATORS, cases
from tests.support.tensors import S8, U8, assert_same, host, on, random
from tests.support.tflite_files import encoding_of, stored

LIBRARIES = pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)


def info(x):
    return TensorInfo(x.shape, encoding_of(x))


@LIBRARIES
def test_gelu(xp):
    x = np.linspace(-20, 20, 4001, dtype=np.float32)
    wanted = [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()]
    np.testing.assert_allclose(host(ops.Activation(function="gelu")(xp.asarray(x)))[0], wanted, rtol=2e-6, atol=1e-7)


@LIBRARIES
def test_floor_div_takes_the_true_quotient(xp):
    x, y = np.float32(np.meshgrid(np.arange(-60, 60) / 2, np.arange(-30, 30) / 10 + 0.1))
    y[y == 0] = 7
    got = host(ops.ElementwiseBinary(operation="floor_div")(xp.asarray(x), xp.asarray(y)))[0]
    assert_same(got, np.floor(np.float64(x) / y).astype(np.float32))


@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0))
def test_broadcast_to(shapes):
    x = random(shapes.input_shapes[0], U8)
    assert_same(ops.BroadcastTo(shape=shapes.result_shape)(x), np.broadcast_to(x.data, shapes.result_shape))


@LIBRARIES
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_groups_are_convolutions_side_by_side(xp, layout):
    axis, shape = (3, (9, 3, 3, 4)) if layout == "NHWC" else (1, (9, 4, 3, 3))
    x, weights = random((2, 12, 12, 12)), random(shape)
    parts = zip(np.split(x, 3, axis), np.split(weights, 3), strict=True)
    wanted = np.concatenate([ops.Convolution2d(layout=layout)(*part) for part in parts], axis)
    assert_same(ops.Convolution2d(groups=3, layout=layout)(xp.asarray(x), xp.asarray(weights)), wanted)


@given(st.tuples(*[st.integers(1, 4)] * 4), st.tuples(*[st.integers(1, 14)] * 2), st.integers(0, 3))
def test_transposed_convolution_to_any_size(window, size, before):
    (kh, kw, sh, sw), x = window, random((1, 3, 4, 2))
    weights, whole = random((5, kh, kw, 2)), np.zeros((1, 20, 20, 5))
    for i, j in np.ndindex(3, 4):
        whole[0, i * sh : i * sh + kh, j * sw : j * sw + kw] += np.einsum(
            "c,ohwc->hwo", x[0, i, j], weights, dtype=float
        )
    op = ops.TransposeConvolution2d(stride=(sh, sw), padding=((before, 0), (1, 0)), output_size=size, layout="NHWC")
    np.testing.assert_allclose(op(x, weights), whole[:, before : before + size[0], 1 : 1 + size[1]], atol=1e-5)


@pytest.mark.parametrize("operator", sorted({*OPERATORS} - {"Fill"}))
@pytest.mark.parametrize("xp", [np, array_api_strict], ids=lambda xp: xp.__name__)
def test_an_empty_axis_gives_the_inferred_shape_or_a_refusal(operator, xp):
    for case in [case for case in cases(operator) if case.in_the_standard][:6]:
        first = case.operands[0]
        for axis in range(first.ndim):
            data = np.take(stored(first), [], axis)
            x = QTensor(data, first.encoding) if isinstance(first, QTensor) else data
            operands = [x, *case.operands[1:]]
            try:
                results = host(case.op(on(xp, x), *operands[1:], to=case.to, **case.keywords))
            except RefopsError as error:
                assert "expected" in str(error)
            else:
                keywords = {name: info(weights) for name, weights in case.keywords.items()}
                inferred = case.op.infer(*map(info, operands), to=case.to, **keywords)
                assert [y.shape for y in results] == [y.shape for y in inferred]
                assert [y.dtype for y in results] == [y.dtype for y in case.expected]


@LIBRARIES
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (ops.Activation(function="relu"), (2, 0, 3)),
        (ops.Mean(axis=2), (2, 0)),
        (ops.Pad(padding=((0, 0), (1, 3), (0, 2))), (2, 4, 5)),
        (ops.Reduce(operation="sum", axis=1), (2, 3)),
        (ops.Softmax(), (2, 0, 3)),
        (ops.Tile(multiples=(2, 2, 3)), (4, 0, 9)),
        (ops.Transpose(permutation=(1, 2, 0)), (0, 3, 2)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_an_empty_axis_is_not_always_refused(op, shape, xp):
    assert_same(op(xp.zeros((2, 0, 3), dtype=xp.float32)), np.zeros(shape, np.float32))


@LIBRARIES
def test_the_mean_of_nothing_is_nan(xp):
    nothing = xp.zeros((2, 0), dtype=xp.float32)
    assert_same(ops.Mean(axis=1)(nothing), np.float32([np.nan, np.nan]))
    assert_same(ops.Mean(axis=1)(nothing, to=U8), np.uint8([U8.offset, U8.offset]))


def test_operators_are_values():
    op = ops.Pad(padding=[[0, 1]], value=np.float32(2))
    assert {op, ops.Pad(padding=((0, 1),), value=2), pickle.loads(pickle.dumps(op))} == {op}
    with pytest.raises(AttributeError):
        op.value = 3


def test_default_encodings():
    x = TensorInfo((2, 3), S8)
    assert ops.Transpose(permutation=(1, 0)).infer(x) == (TensorInfo((3, 2), S8),)
    assert ops.Softmax().infer(x) == (TensorInfo((2, 3), "float32"),)
    assert ops.Softmax().infer(TensorInfo((2,), "float16"))[0].encoding == Encoding("float16")
    assert ops.Mean()(np.ones(2, np.float64)).dtype == np.float32


def test_results_never_share_memory_with_operands():
    x = random((2, 3))
    for op in ops.Reshape(shape=(6,)), ops.Dequantize(), ops.Slice(begin=(0, 0), size=(1, 3)):
        assert not np.shares_memory(op(x), x)


def test_int64_beyond_jax_is_refused():
    with pytest.raises(RefopsError, match="64-bit mode"):
        ops.Concat(axis=0)(jnp.zeros(1, jnp.int32), np.int64([2**40]))
    with pytest.raises(RefopsError, match="64-bit mode"):
        ops.ElementwiseBinary(operation="mul")(jnp.int32([2**20]), np.int64([2**20]))
    assert ops.ElementwiseBinary(operation="mul")(np.int64([2**20 + 1]), np.int64([2**20])) == 2**40 + 2**20


def test_a_longer_sequence_makes_no_longer_program():
    case = cases("UnidirectionalSequenceLstm")[0]

    def length(steps):
        x = np.repeat(case.operands[0], steps, axis=1 - case.op.time_major)
        return str(jax.make_jaxpr(lambda x: case.op(x, *case.operands[1:], **case.keywords))(x)).count(" = ")

    assert length(100) == length(1000)
