"""A layer is marked as missing from a runtime just where the real one will not run it."""

import numpy as np
import pytest

from refops import Encoding, QTensor
from refops.frontends.tflite.loader import list_tflite
from tests.conftest import THOROUGH, require_runtime
from tests.support.earlier import RUNTIME_OF
from tests.support.runtimes import start
from tests.support.tensors import random
from tests.support.tflite_files import Model

SHAPE = (1, 4, 4, 4)
TYPES = {
    "INT8": Encoding("qasymm_s8", 0.05),
    "UINT8": Encoding("qasymm_u8", 0.05),
    "INT16": Encoding("qsymm_s16", 0.05),
    **{name.upper(): Encoding(name) for name in ("float32", "int32", "int64")},
}
UNARY = """ABS CEIL COS SIN EXP LOG NEG RSQRT SQRT SQUARE FLOOR ROUND SIGN ELU GELU HARD_SWISH RELU RELU6 RELU_N1_TO_1
    RELU_0_TO_1 LEAKY_RELU ZEROS_LIKE LOCAL_RESPONSE_NORMALIZATION""".split()  # noqa: SIM905
BINARY = """ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD POW MAXIMUM MINIMUM SQUARED_DIFFERENCE ATAN2 ADD_N
    BATCH_MATMUL""".split()  # noqa: SIM905
# The scale of the output for 8 bits and its offset for int8, and the scale for 16 bits.
FIXED_OUTPUTS = {
    "LOGISTIC": (2**-8, -128, 2**-15),
    "TANH": (2**-7, 0, 2**-15),
    "SOFTMAX": (2**-8, -128, 2**-15),
    "LOG_SOFTMAX": (2**-4, 127, 2**-11),
    "L2_NORMALIZATION": (2**-7, 0, 2**-15),
}
X = "x"  # stands for the input, among the operands


def layers(encoding):
    """For each builtin: its operands, the output's encoding and shape, and its options."""
    y, zeros, strides = positive(SHAPE, encoding), np.zeros((4, 2), np.int32), {"strideH": 1, "strideW": 1}
    narrow = Encoding("qsymm_s8", 0.05) if encoding.storage == "int16" else encoding
    for kind in UNARY:
        yield kind, [X], encoding, SHAPE, {}
    for kind in BINARY:
        yield kind, [X, y], encoding, SHAPE, {}
    for kind, (scale, offset, short_scale) in FIXED_OUTPUTS.items():
        fixed = {"int8": (scale, offset), "uint8": (scale, offset + 128), "int16": (short_scale,)}
        to = Encoding(encoding.dtype, *fixed.get(encoding.storage, ()))
        yield kind, [X], to, SHAPE, {"beta": 1.0} if kind == "SOFTMAX" else {}
    for kind in "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL":
        yield kind, [X, y], "bool", SHAPE, {}
    for kind in "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD":
        yield kind, [X, [3]], encoding, SHAPE[:3], {}
    for kind in "ARG_MAX", "ARG_MIN":
        yield kind, [X, [3]], "int32", SHAPE[:3], {"outputType": 2}
    for kind in "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D":
        yield kind, [X], encoding, SHAPE, strides | {"filterHeight": 2, "filterWidth": 2}
    for kind, operands in {
        "PRELU": [X, positive((4,), narrow)],
        "RESIZE_BILINEAR": [X, [4, 4]],
        "RESIZE_NEAREST_NEIGHBOR": [X, [4, 4]],
        "CUMSUM": [X, [1]],
        "PAD": [X, zeros],
        "PADV2": [X, zeros, positive((1,), encoding)],
        "MIRROR_PAD": [X, zeros],
        "RESHAPE": [X, SHAPE],
        "TRANSPOSE": [X, [0, 1, 3, 2]],
        "SLICE": [X, [0] * 4, SHAPE],
        "STRIDED_SLICE": [X, [0] * 4, SHAPE, [1] * 4],
        "TILE": [X, [1] * 4],
        "REVERSE_V2": [X, [1]],
        "GATHER": [X, [0]],
        "GATHER_ND": [X, [[0]]],
        "BROADCAST_TO": [X, SHAPE],
        "SPACE_TO_BATCH_ND": [X, [1, 1], zeros[:2]],
        "BATCH_TO_SPACE_ND": [X, [1, 1], zeros[:2]],
        "DYNAMIC_UPDATE_SLICE": [X, y, [0] * 4],
        "SELECT_V2": [random(SHAPE, "bool"), X, y],
        "EMBEDDING_LOOKUP": [[0], X],
        "SCATTER_ND": [[[0]], X, SHAPE],
    }.items():
        yield kind, operands, encoding, SHAPE, {}
    yield "SPACE_TO_DEPTH", [X], encoding, (1, 2, 2, 16), {"blockSize": 2}
    yield "DEPTH_TO_SPACE", [X], encoding, (1, 8, 8, 1), {"blockSize": 2}
    yield "CONCATENATION", [X, y], encoding, (2, 4, 4, 4), {}
    yield "PACK", [X, y], encoding, (2, *SHAPE), {"valuesCount": 2}
    yield "UNPACK", [X], encoding, SHAPE[1:], {"num": 1}
    yield "SPLIT", [[1], X], encoding, SHAPE, {"numSplits": 1}
    yield "SPLIT_V", [X, [4], [1]], encoding, SHAPE, {"numSplits": 1}
    yield "CAST", [X], "float32", SHAPE, {}
    yield "DEQUANTIZE", [X], "float32", SHAPE, {}
    yield "QUANTIZE", [X], TYPES["INT8"], SHAPE, {}

    sums = "int64" if encoding.storage == "int16" else "int32"
    bias = positive((4,), encoding if encoding.is_float else Encoding(sums, 0.05**2))
    weights = positive((4, 1, 1, 4), narrow)
    yield "CONV_2D", [X, weights, bias], encoding, SHAPE, strides
    yield "TRANSPOSE_CONV", [SHAPE, weights, X, bias], encoding, SHAPE, strides
    yield "FULLY_CONNECTED", [X, positive((4, 4), narrow), bias], encoding, (16, 4), {}
    depthwise = strides | {"depthMultiplier": 1}
    yield "DEPTHWISE_CONV_2D", [X, positive((1, 1, 1, 4), narrow), bias], encoding, SHAPE, depthwise


def positive(shape, encoding):
    return random(shape, encoding, low=1, high=9)


def model_of(encoding, kind, operands, to, shape, options):
    model = Model()
    x = model.input(positive(SHAPE, encoding))
    y = model.add(kind, [x if operand is X else operand for operand in operands], to, **options)
    model.graph.tensors[y].shape = list(shape)
    return model


def lacked(model, arithmetic):
    (entry,) = (entry for entry in list_tflite(bytes(model)).entries if entry.kind)
    return entry.missing_from.get(arithmetic)


@pytest.mark.parametrize("name", TYPES if THOROUGH else ["INT16"])
@pytest.mark.parametrize("arithmetic", ["litert", "xnnpack", "tflite-micro", "litert-2.3"])
def test_each_builtin_and_type(arithmetic, name, request):
    require_runtime(RUNTIME_OF.get(arithmetic, arithmetic))
    earlier = request.getfixturevalue("earlier_runtimes") if arithmetic in RUNTIME_OF else None

    def runs(model):
        try:
            if earlier:
                earlier(arithmetic, bytes(model), [model.values[0][None]])
            else:
                start(arithmetic, bytes(model))(*model.values)
        except (RuntimeError, ValueError):
            return False
        return True

    models = {layer[0]: model_of(TYPES[name], *layer) for layer in layers(TYPES[name])}
    marked = {kind for kind, model in models.items() if lacked(model, arithmetic)}
    assert marked == {kind for kind, model in models.items() if not runs(model)}


def test_what_is_lacked_is_named():
    floats, weights = TYPES["FLOAT32"], QTensor(np.ones((4, 4), np.int8), TYPES["INT8"])
    dense = model_of(floats, "FULLY_CONNECTED", [X, weights, None], floats, (16, 4), {})
    assert lacked(dense, "tflite-micro") == "FULLY_CONNECTED with INT8 weights under FLOAT32"
    assert lacked(dense, "litert") is None
    assert lacked(model_of(floats, "GELU", [X], floats, SHAPE, {}), "tflite-micro") == "GELU"
    assert lacked(model_of(floats, "CAST", [X], "int64", SHAPE, {}), "tflite-micro") == "CAST to INT64"
    assert lacked(model_of(TYPES["INT8"], "SIN", [X], TYPES["INT8"], SHAPE, {}), "litert") == "SIN of INT8"
