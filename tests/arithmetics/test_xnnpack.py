"""What only LiteRT's default interpreter does. test_integer_kernels.py holds it to the ordinary layers."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Encoding, QTensor, RefopsError
from tests.arithmetics.layers import S8, S16, U8, Layer, every_code, window
from tests.arithmetics.test_dynamic_range import Hybrid, same_values, to_rounding
from tests.support.tensors import random
from tests.support.tflite_files import Model, one_layer

SHAPES = [
    ((3, 7, 21), (3, 7, 21)),
    ((3, 7, 21), (21,)),
    ((3, 7, 21), ()),
    ((3, 1, 1), (3, 7, 21)),
    ((3, 1, 21), (1, 7, 21)),
    ((2, 3, 1, 21), (2, 1, 7, 1)),
    ((5, 1, 13), (5, 2, 1)),
    ((1, 37), (1, 37)),
]


def computed(model, values):
    """Integers that the file works out, as it does the sizes of a model whose batch is open."""
    return model.add("RESHAPE", [values, [len(values)]], "int32")


def with_activation(draw, model, kind, operands, reach):
    """An output's scale of 2^n/k puts a ReLU's bounds on halves."""
    to = draw.encoding(reach)
    if draw.one_of(False, True):
        to = Encoding(to.dtype, draw.one_of(2 / 3, 0.4, 4, 12 / 7), to.offset)
    return model.add(kind, operands, to, fusedActivationFunction=draw.size(0, 3))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@given(data=st.data())
def test_two_operands_of_unlike_scales(xnnpack, kind, data):
    """On either side of the ratios that XNNPACK takes."""
    draw, model = Layer(data, xnnpack), Model()
    reaches = [4, draw.one_of(4, 2**-7, 2**-9, 2**-14, 2**-22)]
    shapes = zip(draw.one_of(*SHAPES), reaches[:: draw.one_of(1, -1)], strict=True)
    operands = [model.input(draw.tensor(*shape, encoding=draw.encoding(reach))) for shape, reach in shapes]
    with_activation(draw, model, kind, operands, 6 if kind != "MUL" else max(4 * reaches[1], 2**-9))
    if kind != "MUL":
        model.graph.operators[0].builtinOptions.potScaleInt16 = False
    draw.check(model)


@given(data=st.data())
def test_ties_that_a_tiny_operand_breaks(xnnpack, data):
    """The vector loops of ADD round its alignment down, and the scalar loop to the nearest."""
    draw = Layer(data, xnnpack)
    large = draw.encoding()
    tiny = Encoding(draw.type, large.scale * draw.scale(2**-26 if draw.type == S16 else 2**-25), large.offset)
    x_shape, y_shape = draw.one_of(*SHAPES)
    x, y = draw.tensor(*x_shape, encoding=large), draw.tensor(*y_shape, encoding=tiny)
    to = Encoding(draw.type, 2 * large.scale, large.offset)
    draw.check(one_layer("ADD", [x, y][:: draw.one_of(1, -1)], [], to, potScaleInt16=False))


@pytest.mark.parametrize("dtype", [S8, U8])
@pytest.mark.parametrize("shapes", SHAPES[:3])
def test_a_multiplier_beyond_32_bits(xnnpack, dtype, shapes):
    x, y = (random(shape, Encoding(dtype, 1, 3), seed, 1, 5) for seed, shape in enumerate(shapes))
    xnnpack.check(one_layer("MUL", [x, y], [], Encoding(dtype, 1.5 * 2.0**-66, 9)))


@given(data=st.data())
def test_a_tensor_times_itself(xnnpack, data):
    draw, model = Layer(data, xnnpack, S8, U8), Model()
    x = model.input(every_code(draw.encoding()))
    with_activation(draw, model, "MUL", [x, x], draw.one_of(8, 30))
    draw.check(model)


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "MAX_POOL_2D"])
@given(data=st.data())
def test_bounds_that_lie_on_halves(xnnpack, kind, data):
    draw = Layer(data, xnnpack, S8, U8)
    x = every_code(Encoding(draw.type, draw.one_of(2 / 3, 0.4, 4, 12 / 7), draw.size(20, 23)))
    x, options = QTensor(x.data.reshape(64, 2, 2, 1), x.encoding), {"fusedActivationFunction": draw.size(2, 3)}
    if kind == "MAX_POOL_2D":
        constants, options = [], options | window(draw, dilation=False)
        options |= {"filterHeight": draw.size(1, 2), "filterWidth": draw.size(1, 2)}
    else:
        constants = [Encoding(draw.type, 1).encode(np.ones((1, 1))), None]
    draw.check(one_layer(kind, [x], constants, x.encoding, **options))


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"])
@given(data=st.data())
def test_products_that_xnnpack_leaves(xnnpack, kind, data):
    """A multiplier of 1/64 makes many ties, and is small enough that LiteRT lets the bias lack its scale."""
    draw, model = Layer(data, xnnpack), Model()
    channels, is_depthwise = draw.one_of(3, 8, 21), kind == "DEPTHWISE_CONV_2D"
    shape = {"DEPTHWISE_CONV_2D": (1, 1, 1, channels), "FULLY_CONNECTED": (channels, 1)}.get(kind, (channels, 1, 1, 1))
    x = draw.tensor(draw.size(1, 2), draw.one_of(1, 15), 13, 1, most=99)
    weights = draw.tensor(*shape, encoding=Encoding(U8, 0.5, 99) if draw.type == U8 else Encoding(S8, 0.5), most=50)
    bias_type = "int64" if is_depthwise and draw.type == S16 else "int32"
    bias = draw.tensor(channels, encoding=Encoding(bias_type, x.encoding.scale / 2), most=9)
    size = [*x.shape[:3], channels]

    match cause := draw.one_of("weights", "bias", "scale", "size", "axis"):
        case "weights":
            weights = model.input(weights)
        case "bias":
            bias = model.input(bias)
        case "scale":
            bias = bias.data
        case "size" if kind == "TRANSPOSE_CONV":
            size = computed(model, size)
    operands = [size, weights, model.input(x), bias] if kind == "TRANSPOSE_CONV" else [model.input(x), weights, bias]
    options = {"strideH": 1, "strideW": 1} if "CONV" in kind else {}
    if is_depthwise:
        options["depthMultiplier"] = 0 if cause == "size" else channels
    elif draw.type == S16:
        options["quantizedBiasType"] = schema.TensorType.INT32
    model.add(kind, operands, Encoding(draw.type, 32 * x.encoding.scale, x.encoding.offset), **options)
    if cause == "axis":
        model.graph.tensors[-1].quantization.quantizedDimension = 1
    draw.check(model)


@given(data=st.data())
def test_narrow_weights(xnnpack, data):
    """XNNPACK takes them only in a dense layer whose rows are whole bytes."""
    draw = Layer(data, xnnpack, S8)
    bits, size = draw.one_of(4, 2), draw.one_of(7, 8, 10, 64, 300)
    kind = draw.one_of("FULLY_CONNECTED", "CONV_2D") if bits == 4 else "FULLY_CONNECTED"
    scales = np.float32([draw.scale(0.1) for _ in range(9)])
    encoding = (
        Encoding(f"qsymm_s{bits}", scales, axis=0) if draw.one_of(True, False) else Encoding(f"qsymm_s{bits}", 0.1)
    )
    x, weights = draw.tensor(2, 5, 6, size), draw.tensor(9, *[1, 1] * (kind == "CONV_2D"), size, encoding=encoding)
    bias = draw.tensor(9, encoding=Encoding("int32", x.encoding.scale * encoding.scale, axis=encoding.axis), most=99)
    options = {"strideH": 1, "strideW": 1} if kind == "CONV_2D" else {}
    draw.check(one_layer(kind, [x], [weights, bias], draw.encoding(2 * size**0.5), **options))


@given(data=st.data())
def test_batch_matmul_of_symmetric_codes(xnnpack, data):
    draw = Layer(data, xnnpack, S8)
    flip_x, flip_y, inner = draw.one_of(False, True), draw.one_of(False, True), draw.one_of(1, 9, 600)
    x = draw.tensor(2, 1, *(5, inner)[:: -1 if flip_x else 1])
    y = draw.tensor(3, *(inner, 7)[:: -1 if flip_y else 1], encoding=Encoding(S8, draw.scale(0.03)))
    inputs, constants = draw.one_of(([x, y], []), ([x], [y]))
    draw.check(one_layer("BATCH_MATMUL", inputs, constants, draw.encoding(8 * inner**0.5), adjX=flip_x, adjY=flip_y))


@given(data=st.data())
def test_requantize_far_and_near(xnnpack, data):
    draw = Layer(data, xnnpack, S8, U8)
    x = draw.tensor(draw.size(1, 3), draw.one_of(5, 16, 203))
    gain = draw.one_of(2**-9, 2**-8, 0.25, 0.99999, 1, 1.99999, 37, 127.999, 128, 129)
    to = draw.encoding(dtype=draw.one_of(S8, U8))
    draw.check(one_layer("QUANTIZE", [x], [], Encoding(to.dtype, x.encoding.scale / gain, to.offset)))


@given(data=st.data())
def test_quantize_next_to_halves(xnnpack, data):
    draw = Layer(data, xnnpack)
    to = draw.encoding()
    halves = draw.rng.integers(*to.code_range, (draw.size(1, 2), draw.one_of(3, 15, 67))) - to.offset + 0.5
    draw.check(one_layer("QUANTIZE", [np.float32(halves * to.scale)], [], to))


@given(data=st.data())
def test_quantize_of_float16(xnnpack, data):
    draw = Layer(data, xnnpack, S8, U8)
    draw.check(one_layer("QUANTIZE", [draw.rng.normal(0, 3, 2000).astype(np.float16)], [], draw.encoding()))


@pytest.mark.parametrize("dtype", [S8, U8])
def test_quantize_of_what_is_no_number(xnnpack, dtype):
    x = np.float32([np.nan, np.inf, -np.inf, 1e20, -1e20] * 30)
    xnnpack.check(one_layer("QUANTIZE", [x], [], Encoding(dtype, 0.1, 3)), jax=True)


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH", "ELU"])
@given(data=st.data())
def test_tables(xnnpack, kind, data):
    draw = Layer(data, xnnpack, S8, *[U8] * (kind != "ELU"))
    draw.check(one_layer(kind, [every_code(draw.encoding())], [], draw.encoding(1.5)))


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("power", [-13, -12, -11])
def test_sixteen_bit_sigmoids_of_powers_of_two(xnnpack, kind, power):
    xnnpack.check(one_layer(kind, [every_code(Encoding(S16, 2.0**power))], [], Encoding(S16, 2**-15)))


@given(data=st.data())
def test_log_softmax(xnnpack, data):
    draw = Layer(data, xnnpack, S8, U8)
    x = draw.tensor(40, draw.one_of(1, 2, 10, 333), encoding=draw.encoding(8, spread=3))
    draw.check(one_layer("LOG_SOFTMAX", [x], [], Encoding(draw.type, 2**-4, 127 if draw.type == S8 else 255)))


@given(data=st.data())
def test_bilinear_to_a_computed_size(xnnpack, data):
    draw, model = Layer(data, xnnpack), Model()
    x = draw.tensor(2, draw.size(1, 9), draw.size(1, 12), 8)
    size = draw.one_of([draw.size(1, 20), draw.size(1, 24)], [8 * n for n in x.shape[1:3]])
    options = draw.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
    model.add("RESIZE_BILINEAR", [model.input(x), computed(model, size)], x.encoding, **options)
    draw.check(model)


@pytest.mark.parametrize("sizes", [(14, 46), (26, 22), (3, 600), (500, 333)])
def test_nearest_has_a_ratio_in_fixed_point(xnnpack, sizes):
    x = random((1, sizes[0], 1, 2), Encoding(S8, 1))
    xnnpack.check(one_layer("RESIZE_NEAREST_NEIGHBOR", [x], [[sizes[1], 1]], x.encoding))


@pytest.mark.parametrize("kind", ["MEAN", "SUM"])
@given(data=st.data())
def test_reduction_over_computed_axes(xnnpack, kind, data):
    draw, model = Layer(data, xnnpack), Model()
    x, axes = model.input(draw.tensor(3, 2, draw.size(1, 5), 37)), computed(model, draw.one_of([1, 2], [2]))
    model.add(kind, [x, axes], draw.encoding(), keepDims=draw.one_of(True, False))
    draw.check(model)


@pytest.mark.parametrize("kind", ["MAXIMUM", "MINIMUM"])
def test_nan_passes_a_constant_bound(xnnpack, kind):
    xnnpack.check(one_layer(kind, [np.float32([np.nan, -np.inf, np.inf, 1])], [np.float32([2])], "float32"))


def test_rsqrt_of_zero(xnnpack):
    model = one_layer("RSQRT", [np.float32([0, -0.0, 1e-40, 1e-37, np.inf, -1, 4])], [], "float32")
    xnnpack.check(model, lambda got, expected: np.testing.assert_allclose(got[0], expected[0], 1e-6), jax=True)


@given(data=st.data())
def test_dynamic_range_dense(xnnpack, data):
    draw, size = Hybrid(data, xnnpack), data.draw(st.sampled_from([1, 7, 64, 1500]))
    bits = draw.one_of(8, 8, 4, 2)
    weights = draw.weights(9, size, axis=draw.one_of(None, 0), bits=bits)
    # Narrower weights agree to the rounding of the sums, whose size a bounded activation would hide.
    activation = draw.size(0, 4 if bits == 8 else 1)
    options = {"asymmetricQuantizeInputs": draw.one_of(False, True), "fusedActivationFunction": activation}
    model = one_layer("FULLY_CONNECTED", [draw.floats(3, 20, size)], [weights, draw.bias(9)], "float32", **options)
    draw.check(model, same_values if bits == 8 and activation < 4 else to_rounding)


@pytest.mark.parametrize("shape", [(4, 32), (3, 32), (4, 30), (9, 70), (9, 71)])
def test_four_bit_weights_that_xnnpack_leaves(xnnpack, shape):
    weights, x = random(shape, Encoding("qsymm_s4", 0.01)), random((7, shape[1])) + 1
    options = {"asymmetricQuantizeInputs": True, "fusedActivationFunction": schema.ActivationFunctionType.TANH}
    xnnpack.check(one_layer("FULLY_CONNECTED", [x], [weights, None], "float32", **options), to_rounding)


@given(data=st.data())
def test_dynamic_range_in_blocks(xnnpack, data):
    draw, model = Hybrid(data, xnnpack), Model()
    block, blocks = draw.one_of(32, 64), draw.size(1, 5)
    model.add(
        "FULLY_CONNECTED",
        [model.input(draw.floats(20, blocks * block)), in_blocks(model, draw, blocks, block), draw.bias(9)],
        "float32",
    )
    draw.check(model, to_rounding)


def in_blocks(model, draw, blocks, block):
    weights = model.constant(draw.weights(9, blocks * block, bits=4))
    details, quantization = schema.BlockwiseQuantizationT(), schema.QuantizationParametersT()
    details.scales = model.constant(draw.rng.uniform(0.01, 0.1, (9, blocks)).astype(np.float16))
    details.zeroPoints, details.blockSize = -1, block
    quantization.detailsType, quantization.details = schema.QuantizationDetails.BlockwiseQuantization, details
    model.graph.tensors[weights].quantization = quantization
    return weights


def test_blocks_that_xnnpack_does_not_take_are_refused():
    weights = random((4, 32), Encoding("qsymm_s4", np.ones((4, 2)), axis=1, block=16))
    with pytest.raises(RefopsError, match="a multiple of 32"):
        refops.ops.FullyConnected(transpose_weights=True)(random((2, 32)), weights, arithmetic="xnnpack")


@given(data=st.data())
def test_dynamic_range_convolution(xnnpack, data):
    draw = Hybrid(data, xnnpack)
    groups, channels = draw.one_of(1, 1, 2), draw.one_of(1, 3, 16)
    shape = (groups * draw.one_of(1, 6), *draw.one_of((1, 1), (3, 2)), channels)
    weights = draw.weights(*shape, axis=draw.one_of(None, 0))
    options = draw.one_of({"strideH": 1, "strideW": 1}, window(draw)) | {"fusedActivationFunction": draw.size(0, 3)}
    x = draw.floats(2, 9, 8, groups * channels)
    draw.check(one_layer("CONV_2D", [x], [weights, draw.bias(shape[0])], "float32", **options), same_values)


@given(data=st.data())
def test_dynamic_range_depthwise_convolution(xnnpack, data):
    draw = Hybrid(data, xnnpack)
    weights, options = draw.weights(1, 3, 2, 10, axis=3), window(draw) | {"depthMultiplier": 2}
    model = one_layer("DEPTHWISE_CONV_2D", [draw.floats(2, 9, 8, 5)], [weights, draw.bias(10)], "float32", **options)
    draw.check(model, same_values)


@given(data=st.data())
def test_dynamic_range_transposed_convolution(xnnpack, data):
    draw, model = Hybrid(data, xnnpack), Model()
    weights, size = draw.weights(4, draw.size(1, 4), draw.size(1, 3), 6, axis=0), [2, 8, 5, 4]
    size = computed(model, size) if draw.one_of(False, True) else size
    operands = [size, weights, model.input(draw.floats(2, 4, 5, 6)), draw.bias(4)]
    model.add("TRANSPOSE_CONV", operands, "float32", strideH=2, strideW=1)
    draw.check(model, to_rounding)


@given(data=st.data())
def test_dynamic_range_batch_matmul(xnnpack, data):
    draw = Hybrid(data, xnnpack)
    inner, flip_x, flip_y = draw.one_of(1, 9, 200), draw.one_of(False, True), draw.one_of(False, True)
    x, batch = draw.floats(3, 5, inner), draw.one_of((), (3,))
    axis = draw.one_of(None, len(batch) + (0 if flip_y else 1))
    y = draw.weights(*batch, *((7, inner) if flip_y else (inner, 7)), axis=axis)
    model = one_layer("BATCH_MATMUL", [x.mT.copy() if flip_x else x], [y], "float32", adjX=flip_x, adjY=flip_y)
    draw.check(model, same_values)


def test_a_product_of_one_factor_is_a_copy(xnnpack):
    x = random((3, 1, 4), Encoding(S8, 0.01, 3))
    xnnpack.check(one_layer("REDUCE_PROD", [x], [[1]], Encoding(S8, 0.02, -5)))


@pytest.mark.parametrize("bits", [4, 2])
def test_a_fused_tanh_leaves_narrow_weights_to_litert(xnnpack, bits):
    weights = random((9, 64), Encoding(f"qsymm_s{bits}", 0.01))
    options = {"asymmetricQuantizeInputs": True, "fusedActivationFunction": 4}
    xnnpack.check(one_layer("FULLY_CONNECTED", [random((20, 64))], [weights, None], "float32", **options), to_rounding)
