"""Whole models, quantized by ONNX Runtime's own tools, against that runtime."""

import functools

import ml_dtypes
import numpy as np
import onnx
import pytest

import refops
from refops.network.network import part
from tests.conftest import THOROUGH
from tests.support import onnx_models
from tests.support.onnx_models import Graph, names_in, quantized, run, samples_for, stored

FLOAT_MODELS = {"resnet": onnx_models.small_resnet, "mobilenet": onnx_models.small_mobilenet}
downloads = pytest.mark.skipif(not THOROUGH, reason="it downloads a model: set REFOPS_THOROUGH=1")


def load(model, **options):
    return refops.load_onnx(model.SerializeToString(), **options)


def assert_has_its_bytes(model, backend, activations):
    network, (x,) = load(model), samples_for(model, 1)
    names = [name for name in names_in(model, network) if network.tensors[name].encoding.is_quantized]
    # Its outputs come from a session of their own, as showing a tensor can change what it fuses.
    expected = run(model, x, names=names, activations=activations) | run(model, x, activations=activations)
    results = network.with_outputs(expected).compile(backend)(x)
    for (name, wanted), y in zip(expected.items(), results, strict=True):
        np.testing.assert_array_equal(stored(y), wanted, err_msg=name, strict=True)


def assert_each_layer_agrees(model, *inputs, **options):
    """Each of the file's tensors, from the runtime's values of those before it. Integers are equal."""
    network = load(model, **options)
    names = names_in(model, network)
    known = run(model, *inputs, names=names) | dict(zip((x.name for x in network.inputs), inputs, strict=True))
    for name in names:
        layers = part(network, [name], known)
        y, expected = stored(layers(*(known[x.name] for x in layers.inputs))), known[name]
        allowed = 1e-5 * abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(y, expected, rtol=0, atol=allowed, err_msg=name, strict=True)
    return network


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_in_float(name):
    model = FLOAT_MODELS[name]()
    assert assert_each_layer_agrees(model, *samples_for(model, 1)).arithmetic.name == "onnxruntime"


@pytest.mark.parametrize("name", FLOAT_MODELS)
@pytest.mark.parametrize("form", onnx_models.FORMATS)
@pytest.mark.parametrize("activations", ["int8", "uint8"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantization(name, form, activations, per_channel):
    model = quantized(FLOAT_MODELS[name](), form, activations, per_channel=per_channel)
    assert_has_its_bytes(model, "numpy", activations)


@pytest.mark.parametrize(("form", "activations"), [("qdq", "int8"), ("qoperator", "uint8")])
def test_static_quantization_on_jax(form, activations):
    assert_has_its_bytes(quantized(onnx_models.small_mobilenet(), form, activations), "jax", activations)


def test_uint8_weights():
    assert_has_its_bytes(quantized(onnx_models.small_mobilenet(), "qoperator", "uint8", "uint8"), "numpy", "uint8")


@pytest.mark.parametrize(("activations", "weights"), [("int16", "int8"), ("uint16", "int16"), ("uint8", "int4")])
def test_other_widths_are_within_a_step(activations, weights):
    model = quantized(onnx_models.small_resnet(), "qdq", activations, weights, per_channel=True)
    network, (x,) = load(model), samples_for(model, 1)
    names = [name for name in names_in(model, network) if network.tensors[name].encoding.format.bits in (8, 16)]
    known = run(model, x, names=names, activations="int8") | {"image": x}
    for name in names:
        layers = part(network, [name], known)
        y = layers(*(known[x.name] for x in layers.inputs))
        np.testing.assert_allclose(np.int32(y.data), known[name], rtol=0, atol=1, err_msg=name)


@pytest.mark.parametrize("activations", ["int8", "uint8"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners"])
def test_nodes_that_work_on_bare_codes(activations, coordinates):
    g = Graph()
    x = g.convolution(g.input("image", (1, 3, 7, 6)), 3, 8)
    x = g.Resize(x, None, np.float32([1, 1, 3, 1.5]), mode="linear", coordinate_transformation_mode=coordinates)
    x = g.Pad(g.convolution(x, 8, 8), np.int64([0, 0, 1, 2, 0, 0, 3, 0]), np.float32(0.5))
    left, right = g.Split(x, np.int64([3, 5]), axis=1, outputs=2)
    model = g.model(g.convolution(g.Concat(right, left, axis=1), 8, 4), opset=17)
    assert_has_its_bytes(quantized(model, "qoperator", activations), "numpy", activations)


def small_encoder():
    g = Graph()
    x = g.Gather(g.normal(50, 16), g.input("tokens", ("batch", "length"), np.int64))
    y = g.MatMul(g.Gelu(g.Add(g.MatMul(x, g.normal(16, 32)), g.normal(32))), g.normal(32, 16))
    y = g.LayerNormalization(g.Add(x, y), g.normal(16), g.normal(16))
    return g.model(g.Conv(g.Transpose(y, perm=[0, 2, 1]), g.normal(4, 16, 3), g.normal(4), pads=[1, 1]), opset=20)


@pytest.mark.parametrize(("weights", "per_channel"), [("int8", False), ("int8", True), ("uint8", False)])
def test_dynamic_quantization(weights, per_channel):
    kinds = ["Gather", "MatMul"] if weights == "int8" else ["Gather", "MatMul", "Conv"]
    model = onnx_models.dynamically_quantized(
        small_encoder(), weights, per_channel=per_channel, op_types_to_quantize=kinds
    )
    tokens = np.random.default_rng(0).integers(50, size=(2, 7))
    assert_each_layer_agrees(model, tokens, input_shapes={"tokens": tokens.shape})


@pytest.mark.parametrize("values", [[0, 0, 0], [1, 2, 3], [-1, -2.5, -3], [-127.5, 0.5, 127.5]])
def test_dynamic_scales_at_the_edges(values):
    g = Graph()
    model = g.model(*g.DynamicQuantizeLinear(g.input("x", (3,)), outputs=3))
    for y, expected in zip(load(model)(np.float32(values)), run(model, np.float32(values)).values(), strict=True):
        np.testing.assert_array_equal(stored(y), expected, strict=True)


def test_integer_sums_are_exact_beyond_float32():
    g = Graph()
    x, weights = g.rng.integers(200, 256, (2, 3000), np.uint8), g.rng.integers(200, 256, (3000, 5), np.uint8)
    y = load(g.model(g.MatMulInteger(g.input("x", x.shape, np.uint8), weights, np.uint8(3))))(x)
    np.testing.assert_array_equal(y, (np.int32(x) - 3) @ np.int32(weights), strict=True)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_weights_of_a_few_bits(bits, has_zero_points, accuracy_level):

    g, inputs, outputs, block, blocks = Graph(), 80, 6, 32, 3
    packed = g.rng.integers(256, size=(outputs, blocks, block * bits // 8), dtype=np.uint8)
    zero_points = g.rng.integers(256, size=(outputs, -(-blocks * bits // 8)), dtype=np.uint8)
    scales = g.normal(outputs, blocks) * (np.arange(blocks) != 1).astype(np.float32)  # of both signs, and zero
    operands = (
        g.input("x", (2, 5, inputs)),
        packed,
        scales,
        zero_points if has_zero_points else None,
        None,
        g.normal(outputs),
    )
    options = {"K": inputs, "N": outputs, "bits": bits, "block_size": block, "accuracy_level": accuracy_level}
    assert_each_layer_agrees(g.model(g.node("com.microsoft.MatMulNBits", *operands, **options)), g.normal(2, 5, inputs))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, ml_dtypes.float8_e4m3fn])
def test_blocked_weights(dtype):
    g = Graph()
    codes, scales = g.rng.integers(8, size=(40, 6)), g.normal(3, 6) if dtype is np.int8 else abs(g.normal(3, 6))
    weights = g.DequantizeLinear(codes.astype(dtype), scales, axis=0, block_size=16)
    network, x = load(g.model(g.MatMul(g.input("x", (5, 40)), weights))), g.normal(5, 40)
    assert network.constants["c0"].encoding.block == 16
    np.testing.assert_allclose(network(x), x @ (codes * np.repeat(scales, 16, axis=0)[:40]), atol=1e-4)


pretrained_resnet18 = functools.cache(onnx_models.pretrained_resnet18)


@downloads
@pytest.mark.parametrize(("form", "activations", "backend"), [("qdq", "uint8", "jax"), ("qoperator", "int8", "numpy")])
def test_resnet18(form, activations, backend):
    model = quantized(pretrained_resnet18(), form, activations, per_channel=form == "qdq")
    assert_has_its_bytes(model, backend, activations)


@downloads
@pytest.mark.parametrize("file", ["model", "model_quantized"])
def test_minilm(file):
    import huggingface_hub

    model = onnx.load(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))
    tokens, mask = np.random.default_rng(0).integers(1000, 20000, (2, 12)), np.int64(np.arange(12) < [[12], [7]])
    assert_each_layer_agrees(model, tokens, mask, np.zeros_like(mask), input_shapes={"input_ids": tokens.shape})
