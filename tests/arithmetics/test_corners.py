"""Infinities, NaN, sums that wrap, and what a runtime ignores: each beside the real runtimes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Encoding, QTensor, RefopsError, ops
from tests.arithmetics.layers import S8, S16, U8, Layer, window
from tests.support.tensors import assert_same, host, random
from tests.support.tflite_files import Model, one_layer

F = "float32"


class Floats(Layer):
    def __init__(self, data, release):
        super().__init__(data, release, F)

    def odd(self, *shape):
        """Small whole numbers, which add up the same in any order, among infinities and NaN."""
        x = self.rng.integers(-8, 9, shape).astype(np.float32)
        odd = self.rng.choice(np.float32([np.nan, np.inf, -np.inf]), shape)
        return np.where(self.rng.random(shape) < self.one_of(0.05, 0.3, 0.9), odd, x)

    def check(self, model):
        super().check(model, lambda got, expected: np.testing.assert_allclose(got[0], expected[0], 1e-6, 1e-6))


@given(data=st.data())
def test_two_operands(release, data):
    draw = Floats(data, release)
    x, y = draw.odd(*draw.one_of((9, 20), (9, 1))), draw.odd(*draw.one_of((9, 20), (20,)))
    for kind in "ADD", "SUB", "MUL", "DIV":
        draw.check(one_layer(kind, [x, y], [], F, fusedActivationFunction=draw.size(0, 3)))
    for kind in "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE":
        draw.check(one_layer(kind, [x, y], [], F))


def test_gelu_of_minus_infinity_is_nan(litert):
    litert.check(one_layer("GELU", [np.float32([-np.inf, np.inf, np.nan, 0])], [], F))


def test_a_slope_that_no_multiplier_holds_is_refused():
    x = random((3,), Encoding(S8, 0.1))
    with pytest.raises(RefopsError, match="a is -inf"):
        ops.Activation(function="leaky_relu", a=-np.inf)(x, to=x.encoding, arithmetic="litert")


def test_square_keeps_its_infinity(release):
    release.check(one_layer("SQUARE", [np.float32([1e30, -np.inf, np.nan, 3])], [], F))


@given(data=st.data())
def test_extremes(release, data):
    draw = Floats(data, release)
    x, axis = draw.odd(4, 5, 3), draw.size(0, 2)  # along a longer last axis, NaN misleads LiteRT's vector code
    numbers = np.where(np.isnan(x), 0, x) if release.name == "xnnpack" else x  # which keeps or drops NaN by position
    for kind in "REDUCE_MAX", "REDUCE_MIN":
        draw.check(one_layer(kind, [numbers], [[axis]], F))
    for kind in "ARG_MAX", "ARG_MIN":
        draw.check(one_layer(kind, [x], [[axis]], "int32", outputType=2))


@given(data=st.data())
def test_pooling(release, data):
    draw = Floats(data, release)
    options = {"filterHeight": draw.size(1, 3), "filterWidth": 2, "fusedActivationFunction": draw.size(0, 3)}
    kind = draw.one_of("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
    draw.check(one_layer(kind, [draw.odd(2, 5, 6, 3)], [], F, **window(draw, dilation=False), **options))


@given(data=st.data())
def test_products(release, data):
    draw = Floats(data, release)
    x, bias, options = draw.odd(2, 5, 6, 2), np.float32([1, -2]), {"fusedActivationFunction": draw.size(0, 3)}
    weights = np.float32(draw.rng.integers(-3, 4, (2, 2, 2, 2)))
    draw.check(one_layer("FULLY_CONNECTED", [x], [weights[0, 0], bias], F, **options))
    draw.check(one_layer("BATCH_MATMUL", [x], [weights[0, 0]], F))
    options |= window(draw)
    draw.check(one_layer("CONV_2D", [x], [weights, bias], F, **options))
    draw.check(one_layer("DEPTHWISE_CONV_2D", [x], [weights[:1], bias], F, depthMultiplier=1, **options))


@given(data=st.data())
def test_resize(release, data):
    draw = Floats(data, release)
    x, size = draw.odd(1, 3, 4, 2), [draw.size(1, 9), draw.size(1, 9)]
    options = draw.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
    draw.check(one_layer("RESIZE_BILINEAR", [x], [size], F, **options))
    options = {"alignCorners": draw.one_of(False, True), "halfPixelCenters": draw.one_of(False, True)}
    draw.check(one_layer("RESIZE_NEAREST_NEIGHBOR", [x], [size], F, **options))


def test_constants_fold_in_the_runtimes_arithmetic(release):
    model = Model()
    folded = model.add("ADD", [np.float32([np.inf, 1]), np.float32([1, -np.inf])], F)
    model.add("MUL", [model.input(np.float32([0, 0.5])), folded], F)
    release.check(model)


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D", "TRANSPOSE_CONV"])
@pytest.mark.parametrize("bias_type", [0, 2, 4])  # none, int32 and int64
def test_sixteen_bit_sums_wrap_in_32_bits(release, kind, bias_type):
    model, is_dense = Model(), kind == "FULLY_CONNECTED"
    x = model.input(random((1, 2, 3, 1024), Encoding(S16, 1), low=30000))
    weights = random((4, 1024) if is_dense else (4, 1, 1, 1024), Encoding("qsymm_s8", 1), low=100)
    bias = None
    if kind == "CONV_2D" and not release.micro:  # LiteRT demands one
        bias = random((4,), Encoding("int32" if bias_type == 2 else "int64", 1))
    operands = [[1, 2, 3, 4], weights, x] if kind == "TRANSPOSE_CONV" else [x, weights, bias]
    options = {} if is_dense else {"strideH": 1, "strideW": 1}
    model.add(kind, operands, Encoding(S16, 131072), quantizedBiasType=bias_type, **options)
    release.check(model)


def test_pad_copies_codes(release):
    if release.name == "xnnpack":
        pytest.skip("XNNPACK takes the layer, and then fails to prepare it")
    x = random((3, 4), Encoding(S8, 0.05, 9))
    release.check(one_layer("PAD", [x], [np.int32([[1, 0], [2, 1]])], Encoding(S8, 0.06, -2)))


@pytest.mark.parametrize("encoding", [Encoding(S8, 0.05, 9), Encoding(U8, 0.1, 100)])
def test_scatter_adds_and_wraps(litert, encoding):
    model = Model()
    model.add(
        "SCATTER_ND", [[[0], [2], [0]], model.input(random((3, 5), encoding)), [4, 5]], Encoding(encoding.dtype, 0.2, 3)
    )
    litert.check(model)


def test_dequantize_with_a_scale_for_each_channel(release):
    release.check(one_layer("DEQUANTIZE", [random((3, 4), Encoding("qsymm_s8", [0.1, 0.2, 0.7], axis=0))], [], F))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_activations_of_plain_integers(release, kind):
    x, y = np.int32([-5, 9, 2]), np.int32([1, 1, 3])
    release.check(one_layer(kind, [x, y], [], "int32", fusedActivationFunction=3))


@pytest.mark.parametrize("axis", [None, 0])
def test_embedding_lookup(release, axis):
    scale = 0.3 if axis is None else [0.1, 0.2, 0.3, 0.4, 0.5]
    for dtype in ["qsymm_s8"] if release.micro else ["qsymm_s8", "qsymm_s4", "qsymm_s2", "qasymm_u8"]:
        table = random((5, 8), Encoding(dtype, scale, axis=axis))
        release.check(one_layer("EMBEDDING_LOOKUP", [np.int32([4, 0, 2, 4])], [table], F))


@pytest.mark.parametrize("arithmetic", ["litert", "tflite-micro"])
@pytest.mark.parametrize(
    ("x", "weights", "cause"),
    [
        (Encoding(S8, 0.1), Encoding(S8, [0.1, 0.2], 20, axis=0), "the offset of weights is 20"),
        (Encoding(S16, 0.1, 500), Encoding(S8, 0.1), "an offset of int16 is 500"),
    ],
)
def test_offsets_that_a_runtime_ignores_are_refused(arithmetic, x, weights, cause):
    with pytest.raises(RefopsError, match=cause):
        ops.Convolution2d(layout="NHWC")(
            random((1, 1, 1, 3), x), random((2, 1, 1, 3), weights), to=x, arithmetic=arithmetic
        )


def test_micro_with_a_short_bias_gives_what_it_would_with_a_long_one(release):
    if not release.micro:
        pytest.skip("LiteRT reads either bias")

    def transposed(dtype):
        model, bias = Model(), QTensor(np.array([900, -70000], dtype), Encoding(dtype, 1e-6))
        x = model.input(random((1, 3, 3, 4), Encoding(S16, 1e-4)))
        operands = [[1, 6, 6, 2], random((2, 3, 3, 4), Encoding("qsymm_s8", 0.01)), x, bias]
        model.add("TRANSPOSE_CONV", operands, Encoding(S16, 1e-3), strideH=2, strideW=2)
        model.declare_shapes(refops.load_tflite(bytes(model)))
        return model

    short = transposed("int32")
    got = refops.load_tflite(bytes(short))(*short.values, arithmetic=release.name)
    assert_same(host(got), release.run(transposed("int64")))
