"""Nodes between DequantizeLinear and QuantizeLinear, against ONNX Runtime.

The scales are round numbers, so that many results are ties, and a layer in float would give other bytes.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from tests.support.onnx_models import Graph, run, stored

IMAGE, ROWS = (2, 6, 9, 11), (50, 30)


class Quantized(Graph):
    def __init__(self, dtype, shape, seed):
        super().__init__(seed)
        self.dtype, self.limits = np.dtype(dtype), np.iinfo(dtype)
        self.own = self.scaling()
        self.x = self.DequantizeLinear(self.input("x", shape, dtype), *self.own)
        self.sample = self.rng.integers(self.limits.min, self.limits.max + 1, shape).astype(dtype)

    def scaling(self, scale=None, *, from_zero=False):
        middle = (self.limits.min + self.limits.max) // 2 + self.rng.integers(-40, 40)
        scale = scale or self.rng.choice([0.01, 0.02, 0.04, 0.05, 0.1])
        return np.float32(scale), self.dtype.type(self.limits.min if from_zero else middle)

    def q(self, y, *arguments, **options):
        return self.QuantizeLinear(y, *self.scaling(*arguments, **options))

    def other(self, *shape):
        scaling = self.scaling()
        return self.DequantizeLinear(self.QuantizeLinear(self.normal(*shape), *scaling), *scaling)

    def weights(self, *shape, axis=None):
        codes = self.rng.integers(-9, 9, shape).astype(np.int8)
        if axis is None:
            return self.DequantizeLinear(codes, np.float32(0.01), np.int8(0))
        scales = np.float32(self.rng.choice([0.01, 0.02], shape[axis]))
        return self.DequantizeLinear(codes, scales, np.zeros(shape[axis], np.int8), axis=axis)

    def bias(self, count, factor=1):
        codes = self.rng.integers(-900, 900, count).astype(np.int32)
        return self.DequantizeLinear(codes, np.float32(0.01) * self.own[0] * np.float32(factor))

    def conv(self, x=None, bias_factor=1):
        return self.Conv(x or self.x, self.weights(4, 6, 3, 3), self.bias(4, bias_factor), pads=[1, 0, 2, 1])


def average(**options):
    return lambda g: g.q(g.AveragePool(g.x, kernel_shape=[2, 4], strides=[2, 2], pads=[0, 1, 0, 1], **options))


FUSED = {
    "conv": (IMAGE, lambda g: g.q(g.conv())),
    "conv, float bias": (IMAGE, lambda g: g.q(g.Conv(g.x, g.weights(4, 6, 3, 3, axis=0), g.normal(4)))),
    "conv, float weights": (IMAGE, lambda g: g.q(g.Conv(g.x, g.normal(4, 6, 3, 3, scale=0.05), g.normal(4)))),
    "conv, idle relu": (IMAGE, lambda g: g.q(g.Relu(g.conv()), from_zero=True)),
    "conv, idle clip": (IMAGE, lambda g: g.q(g.Clip(g.conv(), np.float32(0), np.float32(6)), 0.02, from_zero=True)),
    "conv, moves after": (IMAGE, lambda g: g.q(g.Reshape(g.MaxPool(g.conv(), kernel_shape=[2, 2]), np.int64([-1])))),
    "conv, moves before": (IMAGE, lambda g: g.q(g.conv(g.MaxPool(g.x, kernel_shape=[2, 2])))),
    "depthwise of one axis": ((3, 6, 50), lambda g: g.q(g.Conv(g.x, g.weights(12, 1, 3, axis=0), group=6))),
    "conv of three axes": ((3, 2, 5, 6, 7), lambda g: g.q(g.Conv(g.x, g.weights(4, 2, 2, 2, 2, axis=0)))),
    "gemm": (ROWS, lambda g: g.q(g.Gemm(g.x, g.weights(20, 30), g.bias(20), transB=1))),
    "gemm, alpha": (ROWS, lambda g: g.q(g.Gemm(g.x, g.weights(50, 20), alpha=0.3, transA=1))),
    "gemm to floats": (ROWS, lambda g: g.Gemm(g.x, g.weights(30, 20), g.bias(20))),
    "matmul": (IMAGE, lambda g: g.q(g.MatMul(g.x, g.weights(11, 20, axis=1)))),
    "matmul to floats": (IMAGE, lambda g: g.MatMul(g.x, g.weights(11, 20, axis=1))),
    "matmul, bias": ((2, *ROWS), lambda g: g.q(g.Add(g.MatMul(g.x, g.weights(30, 20)), g.bias(20)))),
    "matmul of activations": (IMAGE, lambda g: g.q(g.MatMul(g.x, g.Transpose(g.x, perm=[0, 1, 3, 2])), 0.5)),
    "add": (IMAGE, lambda g: g.q(g.Add(g.x, g.other(6, 9, 11)))),
    "add, second broadcast": (IMAGE, lambda g: g.q(g.Add(g.x, g.other(6, 1, 1)))),
    "add, first broadcast": (IMAGE, lambda g: g.q(g.Add(g.other(6, 1, 1), g.x))),
    "mul": (IMAGE, lambda g: g.q(g.Mul(g.x, g.other(6, 1, 11)))),
    "sigmoid": (IMAGE, lambda g: g.q(g.Sigmoid(g.x), 1 / 256, from_zero=True)),
    "leaky relu": (IMAGE, lambda g: g.q(g.LeakyRelu(g.x, alpha=0.1))),
    "softmax": (IMAGE, lambda g: g.q(g.Softmax(g.x, axis=1), 1 / 256, from_zero=True)),
    "softmax of two": ((400, 2), lambda g: g.q(g.Softmax(g.x), 1 / 255, from_zero=True)),
    "global average": ((8, 60, 2, 2), lambda g: g.q(g.GlobalAveragePool(g.x))),
    "average of all": ((8, 60, 2, 2), lambda g: g.q(g.AveragePool(g.x, kernel_shape=[2, 2]))),
    "average": (IMAGE, average(ceil_mode=1)),
    "average with padding": (IMAGE, average(count_include_pad=1)),
    "average with overhang": (IMAGE, average(count_include_pad=1, ceil_mode=1)),
    "concat": (IMAGE, lambda g: g.q(g.Concat(g.x, g.other(*IMAGE), axis=1))),
    "where": (IMAGE, lambda g: g.q(g.Where(g.rng.random((9, 11)) < 0.5, g.x, g.other(*IMAGE)))),
    "nearest": (IMAGE, lambda g: g.QuantizeLinear(g.Resize(g.x, None, np.float32([1, 1, 2, 1.5])), *g.own)),
}
IN_FLOAT = {
    "conv, relu": (IMAGE, lambda g: g.q(g.Relu(g.conv()))),
    "conv, bias in other steps": (IMAGE, lambda g: g.q(g.conv(bias_factor=3))),
    "transposed conv": (IMAGE, lambda g: g.q(g.ConvTranspose(g.x, g.weights(6, 4, 3, 3), g.bias(4)))),
    "gemm, alpha and bias": (ROWS, lambda g: g.q(g.Gemm(g.x, g.weights(30, 20), g.bias(20), alpha=0.5))),
    "sub": (IMAGE, lambda g: g.q(g.Sub(g.x, g.other(6, 9, 11)))),
    "zero by zero": (IMAGE, lambda g: g.q(g.Div(g.x, g.x))),
    "hard swish": (IMAGE, lambda g: g.q(g.HardSwish(g.x))),
    "bilinear": (IMAGE, lambda g: g.q(g.Resize(g.x, None, np.float32([1, 1, 2, 2]), mode="linear"))),
}


def both(case, dtype, seed):
    shape, build = case
    g = Quantized(dtype, shape, seed)
    model = g.model(build(g))
    network = refops.load_onnx(model.SerializeToString())
    (expected,) = run(model, g.sample, activations=dtype).values()
    return network, g.sample, expected


def is_in_float(network):
    return any(layer.op.name == "Dequantize" for layer in network.layers)


@pytest.mark.parametrize("name", FUSED)
@given(st.sampled_from(["int8", "uint8"]), st.integers(0, 2**32))
def test_one_layer_has_the_runtimes_bytes(name, dtype, seed):
    network, x, expected = both(FUSED[name], dtype, seed)
    assert not is_in_float(network)
    np.testing.assert_array_equal(stored(network(x)), expected, strict=True)


@pytest.mark.parametrize("name", ["matmul to floats", "add", "mul", "softmax", "average with overhang"])
def test_the_same_on_jax(name):
    network, x, expected = both(FUSED[name], "int8", 0)
    np.testing.assert_array_equal(stored(network.compile("jax")(x)), expected, strict=True)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        *(pytest.param(case, "uint8", id=name) for name, case in IN_FLOAT.items()),
        *(pytest.param(FUSED[name], dtype, id=name) for name in ("conv", "add") for dtype in ("int16", "uint16")),
    ],
)
def test_a_layer_left_in_float_is_within_a_step(case, dtype):
    network, x, expected = both(case, dtype, 0)
    assert is_in_float(network)
    np.testing.assert_allclose(np.int32(stored(network(x))), expected, rtol=0, atol=1)


def test_a_result_that_is_also_an_output_stays_in_float():
    g = Quantized("uint8", IMAGE, 0)
    y = g.conv()
    model = g.model(y, g.q(y))
    real, _ = refops.load_onnx(model.SerializeToString())(g.sample)
    np.testing.assert_allclose(real, run(model, g.sample)[y], atol=1e-4)


def test_scales_may_be_constant_nodes_just_before_their_use():
    g = Quantized("uint8", IMAGE, 0)
    y = g.conv()
    model = g.model(g.QuantizeLinear(y, g.Constant(value_float=0.05), g.Cast(g.Constant(value_int=99), to=2)))
    network = refops.load_onnx(model.SerializeToString())
    assert [layer.op.name for layer in network.layers] == ["Convolution2d"]
    np.testing.assert_array_equal(network(g.sample).data, *run(model, g.sample).values())
