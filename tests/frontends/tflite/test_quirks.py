"""What a file can say that is easily misread, beside the real runtimes."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from refops import Encoding, QTensor, RefopsError, load_tflite
from tests.support.runtimes import RUNTIMES, LiteRt
from tests.support.tensors import S8, assert_same, host, random
from tests.support.tflite_files import Model, one_layer

F = "float32"


def assert_as_runtime(model, runtime="litert"):
    network = load_tflite(bytes(model))
    model.declare_shapes(network)
    got = host(network(*model.values, arithmetic=runtime))
    assert_same(tuple(got), tuple(RUNTIMES[runtime](bytes(model))(*model.values)))


@settings(max_examples=5 * settings().max_examples)
@given(
    st.lists(st.tuples(st.integers(-9, 6), st.integers(1, 3), st.sampled_from([1, 2, -1])), min_size=2, max_size=2),
    st.integers(0, 3),
)
def test_a_slice_whose_end_is_an_offset(entries, begin_mask):
    x = random((7, 8))
    for axis, (begin, count, step) in enumerate(entries):
        start = range(x.shape[axis])[None if begin_mask >> axis & 1 else begin :: step].start
        assume(0 <= start + count * step <= x.shape[axis])  # beyond that LiteRT leaves part of the output unwritten
    operands = [list(column) for column in zip(*((b, count * s, s) for b, count, s in entries), strict=True)]
    assert_as_runtime(one_layer("STRIDED_SLICE", [x], operands, F, offset=True, beginMask=begin_mask))


def test_an_offset_after_an_ellipsis_and_back_to_the_front():
    x = random((2, 3, 5))
    model = one_layer("STRIDED_SLICE", [x], [[0, -3], [0, -3], [1, -1]], F, offset=True, ellipsisMask=1)
    assert_same(load_tflite(bytes(model))(x), x[..., 2::-1])


@pytest.mark.parametrize("kind", ["MEAN", "SUM"])
@pytest.mark.parametrize("shape", [(), (9,), (2, 3, 4)])
def test_a_reduction_over_no_axis_rescales(kind, shape):
    assert_as_runtime(one_layer(kind, [random(shape, S8)], [[]], Encoding("qasymm_s8", 3 * S8.scale, 5)))


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize("zeroed", [[1], [2], [1, 2]], ids=["weights", "bias", "both"])
def test_a_scale_of_zero(kind, zeroed, runtime):
    axis, scales = 3 * (kind != "CONV_2D"), np.float32([0.01, 0.02, 0.03])
    weights = random((1, 1, 1, 3) if axis else (3, 1, 1, 3), Encoding("qsymm_s8", scales, axis=axis))
    bias = QTensor(np.int32([900, -2000, 700]), Encoding("int32", S8.scale * scales, axis=0))
    options = {"strideH": 1, "strideW": 1} | ({"depthMultiplier": 1} if axis else {})
    model = one_layer(kind, [random((1, 2, 2, 3), S8)], [weights, bias], S8, **options)
    for i in zeroed:
        model.graph.tensors[i].quantization.scale[1] = 0
    assert_as_runtime(model, runtime)


@pytest.mark.parametrize("scale", [0, np.inf])
def test_codes_are_moved_whatever_their_scale(scale):
    model = Model()
    y = model.add("GATHER", [random((5, 2), S8), model.input(np.int32([4, 0]))], S8)
    model.add("CONCATENATION", [y, y], S8)
    for tensor in model.graph.tensors:
        if tensor.quantization:
            tensor.quantization.scale = [scale]
    assert_as_runtime(model)


def test_a_table_whose_scale_is_zero_dequantizes_to_zeros():
    model = one_layer("DEQUANTIZE", [], [random((5,), S8)], F)
    model.graph.tensors[0].quantization.scale = [0]
    np.testing.assert_array_equal(load_tflite(bytes(model))(), LiteRt(bytes(model))()[0])


def test_a_declared_shape_may_differ_by_leading_ones_alone():
    model = one_layer("RESHAPE", [random((2, 3))], [[1, 6]], F)
    model.graph.tensors[-1].shape = [1, 1, 1, 6]
    assert load_tflite(bytes(model)).outputs[0].shape == (1, 6)
    model.graph.tensors[-1].shape = [6, 1]
    with pytest.raises(RefopsError, match="as the file declares"):
        load_tflite(bytes(model))
