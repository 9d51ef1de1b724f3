"""Quantized weights under float activations, beside the real LiteRT."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Encoding, QTensor, RefopsError, ops
from tests.arithmetics.layers import GATES, S8, Layer, window
from tests.support.tensors import assert_same, random
from tests.support.tflite_files import Model, one_layer


class Hybrid(Layer):
    def __init__(self, data, release):
        super().__init__(data, release, S8)

    def floats(self, *shape):
        """Rows of unlike ranges, some without zero in them. Whole numbers up to 127 or 255 make exact halves."""
        rows = (*shape[:-1], 1)
        x = self.rng.normal(self.rng.normal(0, 2, rows), self.rng.uniform(0.1, 3, rows), shape)
        match self.one_of("any", "any", "halves", "clipped", "zeros"):
            case "halves":
                x = np.clip(np.round(x * 60), -200, 310)
            case "clipped":
                x = np.clip(x, -1, 1)
            case "zeros":
                x[0] = 0
        return x.astype(np.float32)

    def weights(self, *shape, axis=None, bits=8):
        scales = 0.01 if axis is None else [0.01 * 2 ** self.rng.uniform(-2, 2) for _ in range(shape[axis])]
        return self.tensor(*shape, encoding=Encoding(f"qsymm_s{bits}", scales, axis=axis), most=127)

    def bias(self, size):
        return self.rng.normal(size=size).astype(np.float32)


def to_rounding(got, expected):
    np.testing.assert_allclose(got[0], expected[0], 1e-5, 1e-5 * abs(expected[0]).max())


def same_values(got, expected):
    assert_same(got, expected, either_zero=True)


@given(data=st.data())
def test_fully_connected(litert, data):
    draw, size = Hybrid(data, litert), data.draw(st.sampled_from([1, 7, 64, 1500]))
    weights = draw.weights(9, size, axis=draw.one_of(None, 0), bits=draw.one_of(8, 4, 2))
    options = {"asymmetricQuantizeInputs": draw.one_of(False, True), "fusedActivationFunction": draw.size(0, 3)}
    constants = [weights, draw.one_of(None, draw.bias(9))]
    draw.check(one_layer("FULLY_CONNECTED", [draw.floats(3, 20, size)], constants, "float32", **options), same_values)


def test_fully_connected_applies_a_fused_tanh(litert):
    weights = random((5, 12), Encoding("qsymm_s8", 0.002), low=-127)
    model = one_layer("FULLY_CONNECTED", [random((4, 12))], [weights, None], "float32", fusedActivationFunction=4)
    litert.check(model, to_rounding)


def test_a_range_from_minus_r_to_r_gets_its_offset_as_in_float64(litert):
    x = np.linspace(1, 2, 300, dtype=np.float32)[:, None] * np.float32([-1, 1])
    weights = QTensor(np.eye(2, dtype=np.int8), Encoding("qsymm_s8", 1))
    litert.check(one_layer("FULLY_CONNECTED", [x], [weights, None], "float32", asymmetricQuantizeInputs=True))


@given(data=st.data())
def test_batch_matmul(litert, data):
    draw = Hybrid(data, litert)
    inner, flip_x, flip_y = draw.one_of(1, 9, 200), draw.one_of(False, True), draw.one_of(False, True)
    x = draw.floats(3, 5, inner)
    batch = draw.one_of((), (3,))
    axis = draw.one_of(None, len(batch) + (0 if flip_y else 1))
    y = draw.weights(*batch, *((7, inner) if flip_y else (inner, 7)), axis=axis)
    options = {"adjX": flip_x, "adjY": flip_y, "asymmetricQuantizeInputs": draw.one_of(False, True)}
    draw.check(one_layer("BATCH_MATMUL", [x.mT.copy() if flip_x else x], [y], "float32", **options), same_values)


@given(data=st.data())
def test_convolution(litert, data):
    draw = Hybrid(data, litert)
    groups, channels = draw.one_of(1, 1, 2), draw.one_of(1, 3, 16)
    shape = (draw.one_of(2, 6, 8), draw.size(1, 3), draw.size(1, 4), channels)
    weights = draw.weights(*shape, axis=draw.one_of(None, 0) if groups == 1 else 0, bits=draw.one_of(8, 8, 4))
    options = window(draw) | {"fusedActivationFunction": draw.size(0, 3)}
    x = draw.floats(2, 9, 8, groups * channels)
    is_left = litert.name == "xnnpack" and weights.encoding.format.bits < 8  # to a kernel with another order
    model = one_layer("CONV_2D", [x], [weights, draw.bias(shape[0])], "float32", **options)
    draw.check(model, to_rounding if is_left else same_values)


def test_a_convolution_whose_scales_are_all_equal_is_symmetric(litert):
    weights = random((4, 1, 1, 6), Encoding("qsymm_s8", [0.01] * 4, axis=0), low=-127)
    constants = [weights, random((4,))]
    litert.check(one_layer("CONV_2D", [random((2, 3, 3, 6))], constants, "float32", strideH=1, strideW=1))


@given(data=st.data())
def test_depthwise_convolution(litert, data):
    draw = Hybrid(data, litert)
    channels, multiplier = draw.size(2, 5), draw.size(1, 3)
    weights = draw.weights(1, draw.size(1, 3), draw.size(1, 4), channels * multiplier, axis=3)
    options = window(draw) | {"fusedActivationFunction": draw.size(0, 3), "depthMultiplier": multiplier}
    x, bias = draw.floats(2, 9, 8, channels), draw.bias(channels * multiplier)
    draw.check(one_layer("DEPTHWISE_CONV_2D", [x], [weights, bias], "float32", **options), same_values)


@given(data=st.data())
def test_transposed_convolution(litert, data):
    draw, model = Hybrid(data, litert), Model()
    weights = draw.weights(4, draw.size(1, 4), draw.size(1, 3), 6, axis=0)
    x, bias = model.input(draw.floats(2, 4, 5, 6)), draw.bias(4)
    options = {"strideH": 2, "strideW": 1, "fusedActivationFunction": draw.size(0, 1)}
    model.add("TRANSPOSE_CONV", [[2, 8, 5, 4], weights, x, bias], "float32", **options)
    draw.check(model, to_rounding)  # LiteRT scales each product, and sums in float


@given(data=st.data())
def test_sequence_lstm(litert, data):
    draw, model = Hybrid(data, litert), Model()
    coupled, peephole, projection, norm, time_major = (draw.one_of(False, True) for _ in range(5))
    units, outputs, x = 6, 4 if projection else 6, random((3, 3, 7), seed=draw.seed)

    def gates(make, present=True, names=GATES):
        return [make() if present and not (coupled and gate == "input") else None for gate in names]

    operands = [
        model.input(x),
        *gates(lambda: draw.weights(units, 7)),
        *gates(lambda: draw.weights(units, outputs)),
        *gates(lambda: draw.weights(units), peephole, ("input", "forget", "output")),
        *gates(lambda: draw.bias(units)),
        *([draw.weights(outputs, units), draw.one_of(None, draw.bias(outputs))] if projection else [None, None]),
        model.tensor("float32", (3, outputs), isVariable=True),
        model.tensor("float32", (3, units), isVariable=True),
        *gates(lambda: draw.bias(units), norm),
    ]
    options = {"asymmetricQuantizeInputs": draw.one_of(False, True), "cellClip": draw.one_of(0.0, 0.7)}
    kind = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    model.add(kind, operands, "float32", fusedActivationFunction=4, timeMajor=time_major, **options)
    draw.check(model, to_rounding)


def test_samples_and_layouts_do_not_share_a_scale():
    x, weights = random((3, 4, 5, 6)), random((2, 1, 1, 6), Encoding("qsymm_s8", [0.01, 0.02], axis=0))
    expected = np.concatenate([ops.Convolution2d(layout="NHWC")(row[None], weights, arithmetic="litert") for row in x])
    first = QTensor(weights.data.transpose(0, 3, 1, 2), weights.encoding)
    got = ops.Convolution2d(layout="NCHW")(x.transpose(0, 3, 1, 2), first, arithmetic="litert")
    assert_same(got.transpose(0, 2, 3, 1), expected)

    model = one_layer("CONV_2D", [x[:1]], [weights, np.zeros(2, np.float32)], "float32", strideH=1, strideW=1)
    assert_same(refops.load_tflite(bytes(model)).compile("numpy", "litert").map(x[:, None])[:, 0], expected)


@pytest.mark.parametrize(
    ("encoding", "arithmetic", "cause"),
    [
        (Encoding("qasymm_s8", 0.1, 3), "litert", "no offset"),
        (Encoding("qsymm_s16", 0.1), "litert", "8 bits or fewer"),
        (Encoding("qsymm_s8", [0.1] * 4, axis=0), "litert", "axis 1"),
        (Encoding("qsymm_s8", 0.1), "tflite-micro", "quantized weights under float activations"),
    ],
)
def test_refusals(encoding, arithmetic, cause):
    with pytest.raises(RefopsError, match=cause):
        ops.FullyConnected()(random((2, 4)), random((4, 3), encoding), arithmetic=arithmetic)
