"""One-layer models beside the real LiteRT and TFLite Micro, byte for byte."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import refops
from refops import Encoding, QTensor
from tests.arithmetics.layers import GATES, S8, S16, U8, Layer, Release, every_code, window
from tests.frontends.tflite.test_sparse import sparse_constant
from tests.support.tensors import assert_same, random
from tests.support.tflite_files import Model, one_layer


@given(data=st.data())
def test_narrow_weights(release, data):
    draw = Layer(data, release, *((S8,) if release.micro else (S8, S16)))
    kind = draw.one_of("FULLY_CONNECTED", "CONV_2D", *(["DEPTHWISE_CONV_2D"] if draw.type == S8 else []))
    shape, axis = {"FULLY_CONNECTED": ((5, 5), 0), "CONV_2D": ((5, 3, 3, 5), 0)}.get(kind, ((1, 3, 3, 5), 3))
    x, weights, bias, to, options = draw.weighted((2, 7, 6, 5), shape, axis, 0.1)
    is_dense, scales = kind == "FULLY_CONNECTED", weights.encoding
    assume(bias is not None and not (is_dense and draw.micro and scales.axis is not None))
    dtype = draw.one_of("qsymm_s4", "qsymm_s2") if is_dense and not draw.micro else "qsymm_s4"
    weights = draw.tensor(*shape, encoding=Encoding(dtype, scales.scale, axis=scales.axis))
    options |= ({} if is_dense else window(draw)) | ({"depthMultiplier": 1} if axis else {})
    draw.check(one_layer(kind, [x], [weights, bias], to, **options))


@given(data=st.data())
def test_convolution(release, data):
    draw = Layer(data, release)
    shape = (draw.size(1, 9), draw.size(1, 3), draw.size(1, 4), draw.one_of(1, 3, 16, 130))
    x, weights, bias, to, options = draw.weighted((2, 9, 8, shape[3]), shape, 0, math.prod(shape[1:]))
    assume(bias is not None or draw.micro)
    draw.check(one_layer("CONV_2D", [x], [weights, bias], to, **window(draw), **options))


@given(data=st.data())
def test_depthwise_convolution(release, data):
    draw = Layer(data, release)
    channels, multiplier = draw.size(1, 5), draw.size(1, 3)
    shape = (1, draw.size(1, 3), draw.size(1, 4), channels * multiplier)
    x, weights, bias, to, options = draw.weighted((2, 9, 8, channels), shape, 3, shape[1] * shape[2])
    assume(bias is not None and options.pop("quantizedBiasType", 4) == 4)
    options |= window(draw) | {"depthMultiplier": multiplier}
    draw.check(one_layer("DEPTHWISE_CONV_2D", [x], [weights, bias], to, **options))


@given(data=st.data())
def test_transposed_convolution(release, data):
    draw = Layer(data, release)
    shape = (draw.size(1, 6), draw.size(1, 4), draw.size(1, 3), draw.one_of(1, 5, 200))
    x, weights, bias, to, options = draw.weighted((2, 4, 5, shape[3]), shape, 0, shape[3] * 2)
    assume(options.get("quantizedBiasType", 4) == 4 or not draw.micro)
    options |= window(draw, dilation=False)
    axes = zip((4, 5), (options["strideH"], options["strideW"]), shape[1:3], strict=True)
    sizes = [(n - 1) * t + k if options["padding"] else n * t for n, t, k in axes]
    model = Model()
    operands = [[2, *sizes, shape[0]], weights, model.input(x), *[bias] * (bias is not None)]
    model.add("TRANSPOSE_CONV", operands, to, **options)
    draw.check(model)


@given(data=st.data())
def test_fully_connected(release, data):
    draw = Layer(data, release)
    shape = (draw.size(2, 40), draw.one_of(1, 7, 64, 1500))
    x, weights, bias, to, options = draw.weighted((50, shape[1]), shape, 0, shape[1])
    draw.check(one_layer("FULLY_CONNECTED", [x], [weights, bias], to, **options))


@pytest.mark.parametrize("x", [random((200, 32), Encoding(S8, 0.5, 3), low=-9, high=9), random((200, 32))])
def test_dense_of_sparse_weights(release, x):
    """LiteRT has kernels of their own for blocks of 1x16, and XNNPACK leaves them those."""
    if release.micro:
        pytest.skip("TFLite Micro reads no sparse tensor")
    model, weights = Model(), random((8, 32), Encoding("qsymm_s8", 2**-6), low=-20, high=20)
    weights.data[::2, :16] = 0
    sparse = sparse_constant(model, weights, [0, 1], {1: 16}, [1])
    to = Encoding(S8, 2**-3, 1) if isinstance(x, QTensor) else "float32"
    model.add("FULLY_CONNECTED", [model.input(x), sparse, None], to)
    release.check(model, lambda got, expected: np.testing.assert_allclose(got[0], expected[0], 1e-5, 1e-5))


def test_sums_beyond_float32(release):
    x = QTensor(np.full((1, 4001), 127, np.int8), Encoding(S8, 1.0, -128))
    weights = QTensor(np.full((8, 4001), 127, np.int8), Encoding("qsymm_s8", 1.0))
    bias = QTensor(np.arange(8, dtype=np.int32) - 255 * 127 * 4001, Encoding("int32", 1.0))
    y = refops.ops.FullyConnected(transpose_weights=True)(
        x, weights, bias, to=Encoding(S8, 1.0), arithmetic=release.name
    )
    assert y.data.tolist() == [list(range(8))]


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL"])
@settings(max_examples=settings().max_examples // 3 + 1)
@given(data=st.data())
def test_every_bit_of_the_multiplier(release, kind, data):
    """A sum of some 30 bits that crosses a tie, one unit at a time."""
    draw = Layer(data, release, S8, *[U8] * (kind != "BATCH_MATMUL"))
    x, w = (Encoding(draw.type, draw.scale(0.01), 128 * (draw.type == U8)) for _ in "xw")
    to = Encoding(draw.type, x.scale * w.scale * draw.scale(2**22, 1), x.offset)
    tie = round(100.5 * to.scale / (x.scale * w.scale))
    codes, model = every_code(x).data.reshape(1, 256, 1, 1), Model()
    if kind == "BATCH_MATMUL":  # which has no bias
        rest = np.int8([127] * (tie // 127**2) + [tie % 127**2 // 127])
        rows = np.concatenate([codes[0, :, 0], np.tile(rest, (256, 1))], axis=1)
        operands = [model.input(QTensor(rows, x)), QTensor(np.int8([[1]] + [[127]] * len(rest)), w)]
    else:
        one = w.encode(np.full((1, 1) if kind == "FULLY_CONNECTED" else (1, 1, 1, 1), w.scale))
        operands = [model.input(QTensor(codes, x)), one, QTensor(np.int32([tie]), Encoding("int32", x.scale * w.scale))]
    if kind == "TRANSPOSE_CONV":
        operands[:2] = [[1, 256, 1, 1], *operands[1::-1]]
    options = {"strideH": 1, "strideW": 1} if "CONV" in kind else {}
    model.add(kind, operands, to, **options | ({"depthMultiplier": 1} if "DEPTH" in kind else {}))
    draw.check(model)


@given(data=st.data())
def test_batch_matmul(release, data):
    draw = Layer(data, release, S8, S16)
    inner, flip_x, flip_y = draw.one_of(1, 9, 600), draw.one_of(False, True), draw.one_of(False, True)
    most = draw.one_of(None, 3)
    x = draw.tensor(2, 1, *(5, inner)[:: -1 if flip_x else 1], most=most)
    y = draw.tensor(1, 3, *(inner, 7)[:: -1 if flip_y else 1], most=most)
    reach = x.encoding.scale * y.encoding.scale * (200 if draw.type == S8 else 2**15) if most else 8 * math.sqrt(inner)
    draw.check(one_layer("BATCH_MATMUL", [x, y], [], draw.encoding(reach), adjX=flip_x, adjY=flip_y))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU"])
@given(data=st.data())
def test_two_operands(release, kind, data):
    without = {"SQUARED_DIFFERENCE": (S8, S16) if release.micro else (S8,)}
    draw = Layer(data, release, *without.get(kind, ()))
    most = draw.one_of(None, None, 9)
    x, shape = draw.tensor(2, 9, 11, 13, most=most), draw.one_of((2, 9, 11, 13), (13,), (9, 1, 1))
    y = draw.tensor(
        *shape, most=most, encoding=draw.encoding(dtype=S8) if (kind, draw.type) == ("PRELU", S16) else None
    )
    options = {"fusedActivationFunction": draw.size(0, 3)} if len(kind) == 3 else {}
    if kind in ("ADD", "SUB"):
        options["potScaleInt16"] = False
    reach = 0.02 if most and kind == "MUL" and draw.type != S16 else 0.5 if most else 6
    draw.check(one_layer(kind, [x, y], [], draw.encoding(reach), **options))


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
@pytest.mark.parametrize("powers", [(-9, -12), (-11, -9), (-9, -9)])
def test_sixteen_bits_in_powers_of_two(release, kind, powers):
    x, y = (random((300,), Encoding(S16, 2.0**power), seed) for seed, power in enumerate(powers))
    model = one_layer(kind, [x, y], [], Encoding(S16, 2**-9), potScaleInt16=True)
    release.check(model)


@given(data=st.data())
def test_division(release, data):
    draw = Layer(data, release, *((S8,) if release.micro else ()))
    x, y, to = draw.tensor(2000), draw.tensor(2000), draw.encoding(draw.one_of(1, 8))
    # The runtimes' shifts leave their range with a huge quotient; and but for the newest LiteRT, with a tiny one.
    with np.errstate(all="ignore"):
        steps = abs(x.decode() / y.decode()) / to.scale
    usable = (steps >= (0 if release.name == "litert" else 1)) & (steps < 2**26)
    assume(usable.any())
    x, y = (QTensor(v.data[usable], v.encoding) for v in (x, y))
    draw.check(one_layer("DIV", [x, y], [], to, fusedActivationFunction=draw.size(0, 3)))


@pytest.mark.parametrize("arithmetic", ["litert-2.3", "tflite-micro"])
def test_tiny_quotients_vanish_and_division_by_zero_is_refused(arithmetic):
    to = Encoding(S8, 0.5, 3)
    x, divide = to.encode([0, 0.5, -0.5]), refops.ops.ElementwiseBinary(operation="div")
    assert_same(divide(x, to.encode([3, 60, 60]), to=to, arithmetic=arithmetic), to.encode([0, 0, 0]))
    with pytest.raises(refops.RefopsError, match="y holds the code 3, which stands for zero"):
        divide(x, to.encode([3, 0, 60]), to=to, arithmetic=arithmetic)


@given(data=st.data())
def test_floor_division_of_codes(litert, data):
    draw = Layer(data, litert, S8, S16)
    x, y = draw.tensor(200), draw.tensor(200)
    y.data[abs(y.data) <= 1] = 3
    draw.check(one_layer(draw.one_of("FLOOR_DIV", "FLOOR_MOD"), [x, y], [], draw.encoding()))


@given(data=st.data())
def test_multiplying_sixteen_bits_to_eight(litert, data):
    draw = Layer(data, litert, S16)
    to = draw.encoding(1, draw.one_of(S8, U8))
    draw.check(one_layer("MUL", [draw.tensor(900), draw.tensor(900)], [], to, fusedActivationFunction=draw.size(0, 3)))


@given(data=st.data())
def test_dense_of_sixteen_bit_weights(litert, data):
    draw = Layer(data, litert, S16)
    size = draw.one_of(1, 7, 300)
    x, weights, bias, to, options = draw.weighted((200, size), (6, size), 0, size)
    encoding = Encoding(S16, weights.encoding.scale / 256, axis=weights.encoding.axis)
    weights = draw.tensor(6, size, encoding=encoding, most=256 * int(abs(weights.data).max()) + 1)
    bias = bias and QTensor(bias.data, Encoding(bias.encoding.dtype, bias.encoding.scale / 256, axis=encoding.axis))
    draw.check(one_layer("FULLY_CONNECTED", [x], [weights, bias], to, **options))


@given(data=st.data())
def test_dense_from_uint8_to_int16(litert, data):
    draw = Layer(data, litert, U8)
    x, weights, bias, to, options = draw.weighted((50, 20), (6, 20), 0, 20)
    draw.check(one_layer("FULLY_CONNECTED", [x], [weights, bias], Encoding(S16, to.scale / 100), **options))


@given(data=st.data())
def test_batch_matmul_of_mixed_types(litert, data):
    draw = Layer(data, litert, S16)
    x, y = draw.tensor(2, 30, 9), draw.tensor(9, 7, encoding=draw.encoding(dtype="qsymm_s8"))
    draw.check(one_layer("BATCH_MATMUL", [x, y], [], draw.encoding(30)))

    dtype = S8 if litert.is_earlier else "qsymm_s8"  # only the newest refuses the offsets that all ignore
    x, y = (draw.tensor(*shape, encoding=draw.encoding(dtype=dtype)) for shape in (x.shape, y.shape))
    draw.check(one_layer("BATCH_MATMUL", [x, y], [], draw.one_of(Encoding("int32"), Encoding("int32", 0.3))))

    if not litert.is_earlier:
        x, y = (draw.tensor(*shape, encoding=draw.encoding(dtype=S8)) for shape in (x.shape, y.shape))
        model = one_layer("BATCH_MATMUL", [x, y], [], "float32")
        draw.check(model, lambda got, expected: np.testing.assert_allclose(got[0], expected[0], rtol=2e-7))


@pytest.mark.parametrize("dtype", [S8, S16])
def test_batch_matmul_with_a_scale_for_each_column(dtype):
    """LiteRT reads such scales as zero. Each column is what it gives for that column alone."""
    x, to, scales = random((5, 9), Encoding.from_range(dtype, -1, 1)), Encoding.from_range(dtype, -9, 9), [0.01, 0.03]
    y, matmul = random((9, 2), Encoding("qsymm_s8", scales, axis=1)), refops.ops.BatchMatMul()
    columns = (QTensor(y.data[:, [i]], Encoding("qsymm_s8", scale)) for i, scale in enumerate(scales))
    expected = np.hstack([Release("litert").run(one_layer("BATCH_MATMUL", [x], [c], to))[0] for c in columns])
    assert_same(matmul(x, y, to=to, arithmetic="litert").data, expected)


@given(data=st.data())
def test_comparison_of_sixteen_bits_and_of_any_scale(litert, data):
    draw = Layer(data, litert)
    reach = draw.one_of(0.4, 40) if draw.type == S16 else draw.one_of(40, 400)
    x, y = (draw.tensor(900, most=draw.one_of(12, None), encoding=draw.encoding(reach)) for _ in "xy")
    assume(1 not in (x.encoding.scale, y.encoding.scale))  # LiteRT aborts
    for kind in "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL":
        draw.check(one_layer(kind, [x, y], [], "bool"))


@pytest.mark.parametrize("kind", ["EQUAL", "GREATER", "LESS_EQUAL"])
@given(data=st.data())
def test_comparison(release, kind, data):
    draw = Layer(data, release, S8, U8)
    x, y = (draw.tensor(900, most=12, encoding=draw.encoding(0.4)) for _ in "xy")
    draw.check(one_layer(kind, [x, y], [], "bool"))


@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@given(data=st.data())
def test_pooling(release, kind, data):
    draw = Layer(data, release)
    x = draw.tensor(2, 9, 10, 5)
    options = {
        "filterHeight": draw.size(1, 9),
        "filterWidth": draw.size(1, 8),
        "fusedActivationFunction": draw.size(0, 3),
    }
    draw.check(one_layer(kind, [x], [], x.encoding, **window(draw, dilation=False), **options))


@pytest.mark.parametrize("kind", ["MEAN", "SUM"])
@given(data=st.data())
def test_reduction(release, kind, data):
    draw = Layer(data, release, *([U8] if (release.name, kind) == ("litert-2.3", "SUM") else []))  # the others misread
    x, axes = draw.tensor(3, 7, draw.size(1, 9), 33), draw.one_of([1, 2], [-1], [0, 2], [2], [0, 1, 2, 3])
    to = draw.one_of(x.encoding, draw.encoding(), draw.encoding(30))
    draw.check(one_layer(kind, [x], [axes], to, keepDims=draw.one_of(False, True)))


@given(data=st.data())
def test_softmax(release, data):
    draw = Layer(data, release)
    x = draw.tensor(40, draw.one_of(1, 2, 10, 333), encoding=draw.encoding(8, spread=4))
    outputs = {S8: [(S8, 2**-8, -128), (S16, 2**-16, -32768)], U8: [(U8, 2**-8, 0)], S16: [(S16, 2**-15, 0)]}
    to = Encoding(*draw.one_of(*outputs[draw.type]))
    draw.check(one_layer("SOFTMAX", [x], [], to, beta=draw.one_of(1.0, 0.3, 2.5)))


@pytest.mark.parametrize(
    ("source", "to", "lengths"),
    [
        (S8, Encoding(S8, 2**-8, -128), [600, 4096, 8192, 8193, 20000]),
        (S8, Encoding(S16, 2**-16, -32768), [600, 4095, 4096, 8193, 20000]),
        (S16, Encoding(S16, 2**-15), [60000, 70000, 140000]),
    ],
)
def test_softmax_of_many_equal_logits(release, source, to, lengths):
    for length in lengths:
        x = Encoding(source, 0.001).encode(np.zeros((1, length)))
        y = refops.ops.Softmax()(x, to=to, arithmetic=release.name)
        assert set(y.data.flat) == {round(1 / length / to.scale) + to.offset}


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
@given(data=st.data())
def test_sigmoids(release, kind, data):
    draw = Layer(data, release)
    eight_bits = (2**-8, -128) if kind == "LOGISTIC" else (2**-7, 0)
    to = (
        Encoding(S16, 2**-15)
        if draw.type == S16
        else Encoding(draw.type, eight_bits[0], eight_bits[1] + 128 * (draw.type == U8))
    )
    to = draw.one_of(to, draw.encoding(1)) if kind == "TANH" and draw.type != S16 else to
    draw.check(one_layer(kind, [every_code(draw.encoding(8, spread=3))], [], to))


@pytest.mark.parametrize("kind", ["RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH"])
@given(data=st.data())
def test_relu_family(release, kind, data):
    draw = Layer(data, release, *(S8, U8) * (kind == "HARD_SWISH"))
    x = every_code(draw.encoding(6, spread=4 if kind == "HARD_SWISH" else 2))
    to = draw.one_of(draw.encoding(6), x.encoding)
    options = {"alpha": draw.one_of(0.2, 0.01, 1.5, -0.25)} if kind == "LEAKY_RELU" else {}
    draw.check(one_layer(kind, [x], [], to, **options))


@given(data=st.data())
def test_argmax(release, data):
    draw = Layer(data, release, S8, U8)
    x = draw.tensor(5, 6, 70, most=draw.one_of(None, 2))
    draw.check(one_layer(draw.one_of("ARG_MAX", "ARG_MIN"), [x], [[draw.size(0, 2)]], "int32", outputType=2))


@given(data=st.data())
def test_l2_normalization(release, data):
    draw = Layer(data, release, S8, U8)
    x = draw.tensor(2, 3, 9, draw.one_of(1, 2, 17, 3000), most=draw.one_of(None, 1, 20))
    draw.check(one_layer("L2_NORMALIZATION", [x], [], Encoding(draw.type, 2**-7, 128 * (draw.type == U8))))


@given(data=st.data())
def test_quantize_and_dequantize(release, data):
    draw = Layer(data, release)
    encoding = draw.encoding()
    halves = np.float32(encoding.scale) * np.arange(-400, 400, dtype=np.float32) / 2
    draw.check(one_layer("QUANTIZE", [halves], [], encoding))
    draw.check(one_layer("DEQUANTIZE", [every_code(encoding)], [], "float32"))


@pytest.mark.parametrize("types", [(S8, S8), (S8, U8), (U8, S8), (S16, S8), (S8, S16), (S16, S16)])
@given(data=st.data())
def test_requantize(release, types, data):
    draw = Layer(data, release)
    source, target = (draw.encoding(dtype=dtype) for dtype in types)
    draw.check(one_layer("QUANTIZE", [every_code(source)], [], target))


@given(data=st.data())
def test_concatenation(release, data):
    draw = Layer(data, release)
    to = draw.encoding()
    parts = [draw.tensor(90, n, encoding=to if draw.type == S8 else None) for n in (3, 1, 8)]
    draw.check(one_layer("CONCATENATION", parts, [], to, axis=-1))


@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@given(data=st.data())
def test_resize(release, kind, data):
    draw = Layer(data, release, *[S8] * (release.micro and kind == "RESIZE_BILINEAR"))
    # Enlarging by much more makes the runtimes' rounded ratio read past the input.
    x, size = draw.tensor(2, draw.size(1, 12), draw.size(1, 33), 5), [draw.size(1, 40), draw.size(1, 44)]
    options = draw.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
    draw.check(one_layer(kind, [x], [size], x.encoding, **options))


@settings(max_examples=settings().max_examples // 2 + 1)
@given(data=st.data())
def test_sequence_lstm(release, data):
    draw = Layer(data, release, *((S8, S16) if release.micro else (S8,)))
    coupled, peephole, projection, norm = (not draw.micro and draw.one_of(False, True) for _ in range(4))
    time_major, units, model = draw.one_of(False, True), draw.one_of(4, 19), Model()
    outputs = units + 2 if projection and not peephole else units
    x, state = draw.tensor(3, 6, 7), draw.encoding(1, spread=1)

    def weights(*shape, dtype="qsymm_s8", reach=0.5):
        return draw.tensor(*shape, encoding=Encoding(dtype, draw.scale(reach / (128 if len(shape) == 2 else 2**15))))

    def bias(size):
        return draw.tensor(size, encoding=Encoding("int64" if draw.type == S16 else "int32", 1e-4), most=5000)

    def gates(make, present=True, names=GATES):
        return [make() if present and not (coupled and gate == "input") else None for gate in names]

    operands = [
        model.input(x),
        *gates(lambda: weights(units, 7)),
        *gates(lambda: weights(units, outputs)),
        *gates(lambda: weights(units, dtype=S16), peephole, ("input", "forget", "output")),
        *gates(lambda: bias(units)),
        *([weights(outputs, units), draw.one_of(None, bias(outputs))] if projection else [None, None]),
        model.tensor(state, (x.shape[time_major], outputs), isVariable=True),
        model.tensor(Encoding(S16, 2.0 ** draw.size(-14, -9)), (x.shape[time_major], units), isVariable=True),
        *gates(lambda: weights(units, dtype=S16, reach=1), norm),
    ]
    inner = [model.tensor(Encoding(S16, draw.scale(2**-12, 1)), [0]) for _ in GATES]
    inner.append(model.tensor(draw.encoding(1, spread=1) if projection else state, [0]))
    options = {"cellClip": draw.one_of(0.0, 0.7, 10.0), "projClip": draw.one_of(0.0, 0.4) * projection}
    if not draw.micro and not time_major and draw.one_of(False, True):
        operands[0] = model.add(
            "RESHAPE", [model.add("SLICE", [0, [0, 0, 0], [3, 1, 7]], x.encoding), [3, 7]], x.encoding
        )
        model.add("LSTM", operands, state, inner, fusedActivationFunction=4, **options)
    else:
        kind = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        model.add(kind, operands, state, inner, fusedActivationFunction=4, timeMajor=time_major, **options)
    draw.check(model)
