import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from refops import Encoding, QTensor, RefopsError, TensorInfo
from refops.storage import conversion
from tests.storage.libraries import LIBRARIES
from tests.support.tensors import host

ONNX_TYPES = {
    "qasymm_u2": ml_dtypes.uint2,
    "qasymm_s4": ml_dtypes.int4,
    "qasymm_u4": ml_dtypes.uint4,
    "qasymm_s8": np.int8,
    "qasymm_u8": np.uint8,
    "qasymm_s16": np.int16,
    "qasymm_u16": np.uint16,
}


def reference(operator, x, scale, offset, axis, block):
    node = onnx.helper.make_node(operator, ["x", "scale", "offset"], ["y"], axis=axis, block_size=block or 0)
    return ReferenceEvaluator(node).run(None, {"x": x, "scale": scale, "offset": offset})[0]


def tiled(dtype, shape, axis, block, seed=0):
    """An encoding with drawn scales and offsets. Half of the scales are powers of two, so that there are ties."""
    rng, tiles = np.random.default_rng(seed), list(shape)
    tiles[axis] = -(-shape[axis] // (block or 1))
    tiles = tiles if block else shape[axis]
    scale = np.where(rng.random(tiles) < 0.5, 0.5, rng.uniform(0.1, 2, tiles))
    low, high = Encoding(dtype, 1).code_range
    return Encoding(dtype, scale, rng.integers(low, high + 1, tiles), axis, block)


@LIBRARIES
@pytest.mark.parametrize(
    ("dtype", "axis", "block"),
    [
        ("qasymm_u2", 0, 2),
        ("qasymm_s4", 2, 4),
        ("qasymm_u4", 1, 3),
        ("qasymm_u4", -1, None),
        ("qasymm_s8", 1, None),
        ("qasymm_u8", -1, 32),
        ("qasymm_s16", 0, None),
        ("qasymm_u16", 1, 2),
    ],
)
def test_blocks_and_axes_are_those_of_onnx(xp, dtype, axis, block):
    encoding = tiled(dtype, (5, 6, 11), axis, block)
    reach = 2 * 2**encoding.format.bits
    x = np.float32(np.random.default_rng(1).integers(-reach, reach, (5, 6, 11)) / 4)
    numbers = np.float32(encoding.scale), encoding.offset.astype(ONNX_TYPES[dtype]), axis % 3, block
    codes = reference("QuantizeLinear", x, *numbers)
    y = encoding.encode(xp.asarray(x), rounding="half_even")
    np.testing.assert_array_equal(host(y)[0], codes.astype(encoding.storage), strict=True)
    np.testing.assert_array_equal(host(y.decode())[0], reference("DequantizeLinear", codes, *numbers), strict=True)
    assert Encoding(dtype, *numbers[:2], axis, block) == encoding


TILINGS = st.tuples(st.integers(-3, 2), st.none() | st.integers(1, 12))


@given(st.tuples(*[st.integers(3, 23)] * 3), TILINGS, TILINGS, st.integers(1, 150))
def test_pieces_give_what_the_whole_does(shape, first, second, piece):
    x = np.random.default_rng(0).normal(0, 9, shape)
    source, target = tiled("qasymm_u8", shape, *first), tiled("qasymm_s5", shape, *second, seed=1)
    whole = target.encode(source.encode(x)).decode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "_PIECE", max(piece, x.size // 100))
        np.testing.assert_array_equal(target.encode(source.encode(x)).decode(), whole, strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((2048, 2048), 1), ((32, 2**17), 0), ((2**22 + 5,), 0)])
def test_a_large_tensor_needs_little_memory_beside_its_result(shape, axis):
    x, encoding = np.ones(shape), tiled("qasymm_u4", shape, axis, 32)
    tracemalloc.start()
    try:
        y = encoding.encode(x).decode()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * y.nbytes + 2**23


@given(st.sampled_from(["qsymm_s3", "qasymm_u4", "qasymm_s12"]), TILINGS)
def test_chosen_scales_cover_each_tile(dtype, tiling):
    x = np.float32(np.random.default_rng(0).normal(0.5, 1, (3, 7, 10)) * np.logspace(-3, 3, 10))
    encoding = Encoding.from_data(dtype, x, *tiling)
    steps = QTensor(np.ones(x.shape, np.int32), Encoding("int32", encoding.scale, 0, *tiling)).decode()
    assert np.all(abs(encoding.fake_quantize(x) - x) <= 0.501 * steps)
    assert encoding.encode(x).data.max() >= encoding.code_range[1] - 1 or not encoding.format.asymmetric


def test_a_million_scales_are_a_value():
    scales = np.random.default_rng(0).uniform(1, 2, (1000, 1000))
    encoding = Encoding("qsymm_s4", scales, axis=1, block=32)
    assert {encoding, pickle.loads(pickle.dumps(encoding))} == {encoding}
    assert len(repr(encoding)) < 200
    assert str(encoding) == "qsymm_s4(1000000 scales for blocks of 32 on axis 1)"
    scales[500, 500] += 1
    assert encoding != Encoding("qsymm_s4", scales, axis=1, block=32)
    assert encoding != Encoding("qsymm_s4", encoding.scale.reshape(100, -1), axis=1, block=32)
    with pytest.raises(ValueError, match="read-only"):
        encoding.scale[0, 0] = 1


def test_scales_multiply_as_arrays_and_equal_offsets_are_one():
    encoding = Encoding("qasymm_s8", [0.5, 0.25], [3, 3], axis=0)
    assert (2 * encoding.scale).tolist() == [1, 0.5]
    assert encoding == Encoding("qasymm_s8", (0.5, 0.25), 3, axis=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Encoding("qsymm_s4", [1], block=2), "axis is None"),
        (lambda: Encoding("qsymm_s4", [1], axis=0, block=0), "block is 0"),
        (lambda: Encoding("qsymm_s4", [1], axis=1, block=2), "the tensor's rank"),
        (lambda: Encoding("qsymm_s4", [[1]], axis=1), "no block"),
        (lambda: Encoding("qsymm_s4", [1, 2], [0, 1], axis=0), "offset is 1, expected 0"),
        (lambda: Encoding("qasymm_s4", [1, 2], [0, 1, 2], axis=0), "shape of the offsets"),
        (lambda: Encoding("qasymm_s4", [1, 2], [0, 0.5], axis=0), "expected an integer"),
        (lambda: Encoding("float8_e5m2", 1, 1), "offset is 1, expected 0"),
        (lambda: TensorInfo((2, 5), Encoding("qsymm_s4", np.ones((2, 2)), axis=1, block=2)), r"expected \(2, 3\)"),
        (lambda: TensorInfo((2, 5), Encoding("qsymm_s4", np.ones((3, 3)), axis=1, block=2)), r"expected \(2, 3\)"),
        (lambda: Encoding.from_data("qasymm_u4", np.ones(3), power_of_two=True), "a symmetric one"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(RefopsError, match=message):
        make()
