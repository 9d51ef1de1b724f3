"""Blocked encode and decode of 16M elements, against ONNX's reference QuantizeLinear and DequantizeLinear."""

import re
import tracemalloc

import jax
import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from benchmarks.timing import against, finished, seconds, table
from refops import Encoding

SHAPE, BLOCK = (4096, 4096), 32
ONNX_TYPES = {
    "qsymm_s4": ml_dtypes.int4,
    "qasymm_u4": ml_dtypes.uint4,
    "qsymm_s8": np.int8,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float4_e2m1fn": ml_dtypes.float4_e2m1fn,
}


def reference(operator, encoding):
    node = onnx.helper.make_node(operator, ["x", "scale", "offset"], ["y"], axis=encoding.axis, block_size=BLOCK)
    scale = np.float32(encoding.scale)
    offset = np.broadcast_to(encoding.offset, scale.shape).astype(ONNX_TYPES[encoding.dtype])
    return lambda x: ReferenceEvaluator(node).run(None, {"x": x, "scale": scale, "offset": offset})[0]


def scratch_megabytes(function, argument):
    """What a call on NumPy holds at its peak, beside its result."""
    tracemalloc.start()
    result = function(argument)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return f"{(peak - held) / 1e6:.1f}"


def measure(x, dtype, axis):
    encoding = Encoding.from_data(dtype, x, axis, BLOCK)
    quantize, dequantize = reference("QuantizeLinear", encoding), reference("DequantizeLinear", encoding)

    def encode(x):
        return encoding.encode(x, rounding="half_even")

    def decode(codes):
        return codes.decode()

    theirs = quantize(x)
    for values in x, jax.device_put(x):
        np.testing.assert_array_equal(decode(encode(values)), dequantize(theirs), strict=True)
    for function, ours, peer in (encode, x, seconds(quantize, x)), (decode, encode(x), seconds(dequantize, theirs)):
        times = seconds(function, ours), finished(function, jax.device_put(ours))
        yield dtype, axis, function.__name__, *against(peer, *times), scratch_megabytes(function, ours)


def main(options):
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    cases = [(dtype, 1) for dtype in ONNX_TYPES] + [("qsymm_s4", 0)]
    rows = (row for case in cases if re.search(options.only, case[0]) for row in measure(x, *case))
    headings = "format", "axis", "step", "ONNX ms", "NumPy", "JAX", "NumPy's scratch MB"
    table(f"Blocks of {BLOCK} against ONNX's reference", headings, rows)
