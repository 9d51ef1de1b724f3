"""Each builtin in a one-layer model, beside LiteRT's reference kernels."""

import numpy as np
import pytest

import refops
from refops import Encoding
from refops.frontends.tflite.builtins import BUILTINS
from refops.frontends.tflite.loader import list_tflite
from tests.frontends.tflite.programs import PROGRAMS
from tests.frontends.tflite.test_drawn import DRAWERS
from tests.frontends.tflite.test_sparse import densified
from tests.support.runtimes import LiteRt
from tests.support.tensors import U8, assert_same, host, random
from tests.support.tflite_files import Model, one_layer

X, Y = random((2, 6, 8, 4)), random((6, 1, 4))
POSITIVE, TRUTHS = abs(X) + 0.1, [X > 0, Y > 0]
STRIDES = {"strideH": 2, "strideW": 1}
POOL = {"filterHeight": 3, "filterWidth": 4, **STRIDES}
F, I32 = "float32", "int32"


def layer(kind, inputs, constants=(), to=F, **options):
    return pytest.param(kind, lambda: one_layer(kind, inputs, constants, to, **options), id=kind)


def reordered(kind, operands, to=F, **options):
    """For operators whose data is not their first operand."""

    def make():
        model = Model()
        model.add(kind, [model.input(x) if x is X else x for x in operands], to, **options)
        return model

    return pytest.param(kind, make, id=kind)


def lstm(*, coupled=False, full=False, **options):
    model, outputs = Model(), 3 if full else 5

    def gates(*shape, present=True, count=4):
        return [random(shape, seed=i) / 2 if present and (i or not coupled) else None for i in range(count)]

    batch = 6 if options.get("timeMajor") else 2
    operands = [model.input(X[..., 0]), *gates(5, 8), *gates(5, outputs), *gates(5, present=full, count=3), *gates(5)]
    operands += [random((outputs, 5)), random((outputs,))] if full else [None, None]
    operands += [model.tensor(F, (batch, size), isVariable=True) for size in (outputs, 5)]
    model.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [*operands, *gates(5, present=full)], F, fusedActivationFunction=4, **options
    )
    return model


def detection(background=1, keypoints=0, **options):
    model, anchors = Model(), random((60, 4), low=0.2, high=0.8)
    scores = random((1, 60, 3 + background), Encoding("qasymm_u8", 1 / 8), low=0, high=7)  # many are equal
    options |= {"max_detections": 9, "num_classes": 3, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options |= {"x_scale": 10.0, "y_scale": 9.0, "w_scale": 5.0, "h_scale": 4.0}
    inputs = [model.input(random((1, 60, 4 + keypoints))), model.input(scores.decode())]
    model.add("TFLite_Detection_PostProcess", [*inputs, anchors], [F] * 4, **options)
    return model


CASES = [
    *(
        layer(kind, [X])
        for kind in ["ABS", "CEIL", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "L2_NORMALIZATION", "LOG_SOFTMAX"]
    ),
    *(layer(kind, [X * 4]) for kind in ["LOGISTIC", "NEG", "RELU", "RELU6", "SIN", "SQUARE", "TANH"]),
    *(layer(kind, [POSITIVE]) for kind in ("LOG", "RSQRT", "SQRT")),
    *(layer(kind, [X, Y]) for kind in ["DIV", "FLOOR_DIV", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE"]),
    *(layer(kind, [X * 4, Y], fusedActivationFunction=code) for kind in ("ADD", "SUB", "MUL") for code in range(4)),
    *(layer(kind, [random((9,), I32), np.int32([-7])], to=I32) for kind in ("ADD", "DIV", "FLOOR_DIV")),
    layer("POW", [POSITIVE, Y]),
    *(
        layer(kind, [X.round(), Y.round()], to="bool")
        for kind in ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]
    ),
    *(layer(kind, TRUTHS, to="bool") for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    layer("LOGICAL_NOT", TRUTHS[:1], to="bool"),
    layer("LEAKY_RELU", [X], alpha=0.3),
    layer("SOFTMAX", [X], beta=0.7),
    layer("LOCAL_RESPONSE_NORMALIZATION", [X], radius=1, bias=2.0, alpha=0.4, beta=0.6),
    layer("CAST", [X * 9], to=I32),
    layer("CAST", [random((9,), U8)]),
    layer("QUANTIZE", [X], to=U8),
    layer("DEQUANTIZE", [random((9,), U8)]),
    layer("DEQUANTIZE", [X.astype(np.float16)]),
    *(
        layer(kind, [X], padding=padding, **POOL)
        for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
        for padding in (0, 1)
    ),
    layer(
        "CONV_2D", [X], [random((5, 3, 2, 4)), random((5,))], dilationWFactor=2, fusedActivationFunction=3, **STRIDES
    ),
    layer("CONV_2D", [X], [random((6, 3, 3, 2)), random((6,))], padding=1, **STRIDES),
    layer("DEPTHWISE_CONV_2D", [X], [random((1, 2, 3, 8)), random((8,))], depthMultiplier=2, **STRIDES),
    layer("CONV_3D", [X[None]], [random((2, 3, 2, 4, 3)), random((3,))], strideD=1, dilationHFactor=2, **STRIDES),
    reordered("TRANSPOSE_CONV", [[2, 11, 8, 3], random((3, 3, 2, 4)), X, random((3,))], **STRIDES),
    reordered("TRANSPOSE_CONV", [[2, 14, 9, 3], random((3, 3, 2, 4)), X], padding=1, **STRIDES),
    layer("FULLY_CONNECTED", [X], [random((3, 32)), None]),
    layer("FULLY_CONNECTED", [X], [random((3, 4)), random((3,))], keepNumDims=True, fusedActivationFunction=1),
    layer("BATCH_MATMUL", [X, Y], adjY=True),
    layer("BATCH_MATMUL", [X, random((8, 3))], adjX=True),
    *(
        layer(kind, [X], [[9, 5]], **options)
        for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for options in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ),
    *(
        layer(kind, [X], [[0, -1, 3]], keepDims=True)
        for kind in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]
    ),
    layer("SUM", [X], [[]]),
    layer("ARG_MAX", [X], [[2]], "int64", outputType=4),
    layer("ARG_MIN", [X], [[-1]], I32, outputType=2),
    layer("BATCH_TO_SPACE_ND", [X], [[2, 1], [[1, 0], [2, 1]]]),
    layer("SPACE_TO_BATCH_ND", [X], [[2, 3], [[1, 1], [0, 1]]]),
    *(layer(kind, [X], blockSize=2) for kind in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")),
    layer("BROADCAST_TO", [Y], [[2, 6, 3, 4]]),
    layer("CONCATENATION", [X, X[:, :2]], axis=-3),
    layer("PACK", [X, -X], axis=2, valuesCount=2),
    layer("UNPACK", [X], to=[F] * 4, axis=-1, num=4),
    reordered("SPLIT", [[2], X], [F] * 2, numSplits=2),
    layer("SPLIT_V", [X], [[1, -1, 2], [1]], [F] * 3, numSplits=3),
    layer("EXPAND_DIMS", [X], [[-2]]),
    layer("SQUEEZE", [Y]),
    layer("SQUEEZE", [Y[None]], squeezeDims=[-2]),
    layer("RESHAPE", [X], [[-1, 12]]),
    layer("RESHAPE", [X], newShape=[4, -1]),
    layer("GATHER", [X, np.int32([[3, 0], [5, 5]])], axis=1),
    layer("GATHER_ND", [X, np.int64([[1, 5], [0, 2]])]),
    reordered("SCATTER_ND", [[[1], [1]], X, [3, 6, 8, 4]]),
    layer("PAD", [Y], [[[0, 1], [2, 0], [1, 1]]]),
    layer("PADV2", [Y], [[[0, 1], [2, 0], [1, 1]], np.float32([2.5])]),
    layer("PADV2", [random((3,), U8)], [[[2, 1]], U8.encode([1.5])], U8),
    *(layer("MIRROR_PAD", [Y], [[[2, 1], [0, 0], [1, 3]]], mode=mode) for mode in (0, 1)),
    layer("REVERSE_V2", [X], [[1]]),
    layer("SLICE", [X], [[1, 0, 2, 1], [1, -1, 3, 2]]),
    layer("STRIDED_SLICE", [X], [[1, -1, 2], [2, 0, 7], [1, -2, 2]], shrinkAxisMask=1, endMask=2),
    layer("STRIDED_SLICE", [Y], [[0, 0, 1], [0, 0, 3], [1, 1, 1]], ellipsisMask=1, newAxisMask=2),
    layer("TILE", [Y], [[1, 3, 2]]),
    layer("TRANSPOSE", [X], [[3, 0, 2, 1]]),
    layer("SHAPE", [X], to=I32, outType=2),
    layer("RANK", [X], to=I32),
    pytest.param("DENSIFY", lambda: densified(X * (X > 1), [0, 1, 2, 3], {}, [1, 3]), id="DENSIFY"),
    layer("FILL", [], [[2, 3], np.array(1.5, np.float32)]),
    *(
        pytest.param("UNIDIRECTIONAL_SEQUENCE_LSTM", lambda options=options: lstm(**options), id="LSTM")
        for options in ({}, {"coupled": True, "timeMajor": True}, {"full": True, "cellClip": 0.8, "projClip": 0.9})
    ),
    *(
        pytest.param("CUSTOM", lambda options=options: detection(**options), id="detection")
        for options in (
            {"max_classes_per_detection": 1},
            {"max_classes_per_detection": 1, "background": 0, "keypoints": 6},
            {"use_regular_nms": True, "max_classes_per_detection": 1, "detections_per_class": 4},
        )
    ),
]


def test_every_builtin_has_a_case():
    programmed = {entry.kind for make in PROGRAMS.values() for entry in list_tflite(bytes(make())).entries}
    assert {case.values[0] for case in CASES} | {kind for kind, *_ in DRAWERS} | programmed == set(BUILTINS)


@pytest.mark.parametrize(("kind", "make"), CASES)
def test_builtin(kind, make):
    model = make()
    got = host(refops.load_tflite(bytes(model))(*model.values))
    # The reference kernel of this one leaves out the last channel of each window, and the optimized kernel does not.
    litert = LiteRt(bytes(model), xnnpack=kind == "LOCAL_RESPONSE_NORMALIZATION")
    for y, wanted in zip(got, litert(*model.values), strict=True):
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-5, strict=True)


def test_fused_tanh():
    """LiteRT ignores it."""
    model = one_layer("ADD", [X, Y], [], F, fusedActivationFunction=4)
    np.testing.assert_allclose(refops.load_tflite(bytes(model))(X, Y), np.tanh(np.float64(X) + Y), atol=1e-6)


def test_lstm_state_is_passed_in_and_out():
    content, x = bytes(lstm()), X[..., 0]
    whole = refops.load_tflite(content)(x)
    assert_same(refops.load_tflite(content)(x), whole)
    step = refops.load_tflite(content, expose_state=True, input_shapes={"t0": (2, 3, 8)})
    first, *state = step(x[:, :3], *(np.zeros(s.shape, np.float32) for s in step.inputs[1:]))
    second, *state = step(x[:, 3:], *state)
    assert_same(np.concatenate([first, second], axis=1), whole)
    assert_same(state[0], whole[:, -1])
