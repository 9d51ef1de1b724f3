"""The types that a file's tensors can have, beside LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from refops import RefopsError, load_tflite
from tests.frontends.tflite.test_quirks import assert_as_runtime
from tests.support.runtimes import LiteRt
from tests.support.tensors import assert_same
from tests.support.tflite_files import Model, one_layer

F = "float32"
BITS = {"INT2": 2, "INT4": 4, "UINT4": 4, "INT8": 8, "UINT8": 8}


def table(model, kind, shape, rng, **quantization):
    """A constant of random bytes, so that the runtime alone says what they mean."""
    size = -(-int(np.prod(shape)) * BITS[kind] // 8)
    i = model.constant(rng.integers(256, size=size, dtype=np.uint8))
    fields = {"type": getattr(schema.TensorType, kind), "shape": list(shape)}
    vars(model.graph.tensors[i]).update(fields, quantization=schema.QuantizationParametersT(**quantization))
    return i


@given(st.sampled_from(list(BITS)), st.integers(1, 7), st.sampled_from([None, 0, 1]), st.integers(0, 2**32))
def test_packed_codes_and_an_offset_for_each_channel(kind, columns, axis, seed):
    model, shape, rng = Model(), (3, columns), np.random.default_rng(seed)
    count = 1 if axis is None else shape[axis]
    scales, offsets = (rng.random(count) + 0.1).tolist(), rng.integers(2, size=count).tolist()
    codes = table(model, kind, shape, rng, scale=scales, zeroPoint=offsets, quantizedDimension=axis or 0)
    model.add("ADD", [model.add("DEQUANTIZE", [codes], F), model.input(np.zeros(1, F))], F)
    assert_as_runtime(model)


def blockwise(kind, scales, block):
    model = Model()
    details = schema.BlockwiseQuantizationT(scales=model.constant(scales), zeroPoints=-1, blockSize=block)
    codes = table(model, kind, (5, 32), np.random.default_rng(0), detailsType=2, details=details)
    model.add("EMBEDDING_LOOKUP", [model.input(np.int32([4, 0, 2])), codes], F)
    return model


@pytest.mark.parametrize("kind", ["INT4", "INT2"])
@pytest.mark.parametrize("block", [8, 32])
def test_a_scale_for_each_block(kind, block):
    scales = np.random.default_rng(1).random((5, 32 // block)).astype(np.float16)
    scales[2, 0] = 0
    model = blockwise(kind, scales, block)
    network = load_tflite(bytes(model))
    np.testing.assert_array_equal(network(*model.values), LiteRt(bytes(model))(*model.values)[0])


def test_too_few_scales_for_the_blocks():
    with pytest.raises(RefopsError, match="number of scales is 5, expected 20"):
        load_tflite(bytes(blockwise("INT4", np.ones(5, np.float16), 8)))


def whole_range(dtype, seed):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, 40, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("ADD", "int16"), ("MUL", "int16"), ("MUL", "uint32"), ("MAXIMUM", "int8"), ("MINIMUM", "uint8")]
    + [("BITWISE_XOR", dtype) for dtype in ("int8", "uint8", "int16", "uint16", "uint32")],
)
def test_plain_integers_wrap(kind, dtype):
    assert_as_runtime(one_layer(kind, [whole_range(dtype, 0), whole_range(dtype, 1)], [], dtype))


INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]


@pytest.mark.parametrize("source", INTEGERS)
@pytest.mark.parametrize("target", [*INTEGERS, F, "bool"])
def test_casts(source, target):
    assert_as_runtime(one_layer("CAST", [whole_range(source, 0)], [], target))


def test_a_cast_takes_the_codes_of_a_scaled_int32_in_any_arithmetic():
    model = one_layer("CAST", [np.int32([10, 200])], [], F)
    model.graph.tensors[0].quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
    assert_same(load_tflite(bytes(model))(*model.values), np.float32([10, 200]))
