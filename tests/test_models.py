"""Real models, beside the three real runtimes."""

import numpy as np
import pytest

import refops
from refops import RefopsError
from tests.conftest import THOROUGH, require_runtime
from tests.support import cases
from tests.support.real_models import RUNTIMES_OF, RealModel
from tests.support.runtimes import LiteRt, start
from tests.support.tensors import assert_same, host
from tests.support.tflite_files import with_outputs

FLOAT_MODELS = {"pretrainedResnet", "kws_ref_model_float32", "trained_lstm"}
FLOAT_LAYERS = {*FLOAT_MODELS, "traffic_model"}
"""These agree to rounding, and the other models byte for byte."""

QUICK_TO_COMPILE = {"ad01_int8", "kws_ref_model", "seanet_conv0", "split_concat", "trained_lstm_int8"}

PAIRS = [(name, runtime) for name, runtimes in RUNTIMES_OF.items() for runtime in runtimes]


def assert_agree(name, got, expected):
    if name not in FLOAT_LAYERS:
        assert_same(got, expected)
        return
    for y, wanted in zip(host(got), expected, strict=True):
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-6, strict=True)


def dump_from_litert(model, **options):
    litert = LiteRt(model.path.read_bytes(), keep_tensors=True, **options)
    litert(*model.sample())
    indices = [y.index for layer in model.network.layers for y in layer.outputs if y.index is not None]
    return {i: litert.interpreter.get_tensor(i) for i in indices}


@pytest.mark.parametrize(("name", "arithmetic"), PAIRS)
def test_outputs(models, name, arithmetic, request):
    require_runtime(arithmetic)
    armnn = request.getfixturevalue("armnn") if arithmetic == "armnn" else None
    model = RealModel(models, name)
    expected = model.outputs(arithmetic, armnn)
    for backend in ("numpy", "jax") if THOROUGH or name in QUICK_TO_COMPILE else ("numpy",):
        run = model.network.compile(backend, arithmetic)
        assert_agree(name, run.map(*model.inputs), expected)
        assert_agree(name, run(*model.sample()), [ys[0] for ys in expected])


@pytest.mark.parametrize("name", ["ad01_int8", "kws_ref_model"])
@pytest.mark.parametrize("arithmetic", ["litert-2.3", "tflite-micro-2026.02"])
def test_earlier_releases(models, earlier_runtimes, name, arithmetic):
    model = RealModel(models, name)
    expected = earlier_runtimes(arithmetic, model.path.read_bytes(), model.inputs)
    assert_same(model.network.compile("numpy", arithmetic).map(*model.inputs), expected)


@pytest.mark.parametrize("name", ["mnist_quantized", "sdpa_composite"])
@pytest.mark.parametrize("arithmetic", ["litert", "xnnpack"])
def test_models_from_the_newer_converter(models, name, arithmetic):
    model = RealModel(models / "recent", name, count=4)
    cases.assert_agree(host(model.network.compile("numpy", arithmetic).map(*model.inputs)), model.outputs(arithmetic))


@pytest.mark.parametrize("name", ["okay_nabu_v1", "okay_nabu_v2"])
@pytest.mark.parametrize("arithmetic", ["litert", "tflite-micro", "xnnpack"])
def test_streaming_models(models, name, arithmetic):
    require_runtime(arithmetic)
    model = RealModel(models / "recent", name, count=200)
    expected = start(arithmetic, model.path.read_bytes()).feed(*model.inputs)
    assert len(np.unique(expected)) > 1
    assert_same(model.network.compile("numpy", arithmetic).stream().feed(*model.inputs), expected)


@pytest.mark.parametrize("name", ["seanet_add0", "seanet_conv0", "seanet_transpose_conv0", "person_detect"])
def test_float_arithmetic_is_a_step_from_the_integer_one_in_each_layer(models, name):
    model = RealModel(models, name)
    dump = model.network.trace(*model.sample(), arithmetic="tflite-micro")
    assert refops.compare(model.network, model.sample(), dump, steps=1).first_mismatch is None


@pytest.mark.parametrize(("name", "tolerance"), [("trained_lstm", 1e-5), ("trained_lstm_int8", 3)])
def test_float_lstms_are_near_those_of_litert(models, name, tolerance):
    model = RealModel(models, name)
    (ys,), (wanted,) = host(model.network.compile().map(*model.inputs)), model.outputs("litert")
    np.testing.assert_allclose(ys.astype(float), wanted.astype(float), atol=tolerance, strict=True)


def test_a_keyword_spotter_of_svdf_layers(models):
    require_runtime("tflite-micro")
    model = RealModel(models / "unsupported", "keyword_scrambled", count=40)
    expected = start("tflite-micro", model.path.read_bytes()).feed(*model.inputs)
    assert_same(model.network.compile("numpy", "tflite-micro").stream().feed(*model.inputs), expected)


def test_a_model_compiled_for_an_npu_is_refused_by_its_operator(models):
    with pytest.raises(RefopsError, match="ethos-u"):
        refops.load_tflite(models / "unsupported" / "person_detect_vela.tflite")


@pytest.mark.parametrize(
    "name", ["pretrainedResnet_quant", "mobilenet_v1_0.25_128_quant", "mobilenet_v2_quantized_1x3x224x224"]
)
def test_a_dump_from_litert(models, name):
    model = RealModel(models, name)
    dump = dump_from_litert(model)
    assert refops.compare(model.network, model.sample(), dump, arithmetic="litert").first_mismatch is None
    mismatches = refops.compare(model.network, model.sample(), dump).mismatches
    assert mismatches
    assert all(x.cause.kind == "arithmetic" and "LiteRT" in str(x.cause) for x in mismatches)


@pytest.mark.parametrize("name", [name for name, runtime in PAIRS if runtime == "litert" and name not in FLOAT_MODELS])
def test_every_tensor_under_xnnpack(models, name):
    model = RealModel(models, name)
    computed = [y for layer in model.network.layers for y in layer.outputs if y.index is not None]
    expected = start("xnnpack", with_outputs(model.path.read_bytes(), [y.index for y in computed]))(*model.sample())
    got = model.network.trace(*model.sample(), arithmetic="xnnpack")
    for y, wanted in zip(computed, expected, strict=True):
        if y.encoding.is_float and name in FLOAT_LAYERS:
            assert_agree(name, got[y.name], [wanted])
        else:
            assert_same(host(got[y.name]), [wanted.reshape(y.shape)])


def test_a_dump_from_the_default_interpreter(models):
    model = RealModel(models, "pretrainedResnet_quant")
    with pytest.warns(UserWarning, match="for debugging"):
        dump = dump_from_litert(model, xnnpack=True)
    assert refops.compare(model.network, model.sample(), dump, arithmetic="xnnpack").first_mismatch is None
    assert refops.compare(model.network, model.sample(), dump, arithmetic="litert").first_mismatch is not None


def test_multipliers_beyond_32_bits(models):
    """The detector has layers whose output scale is about 1e-35."""
    model = RealModel(models, "traffic_model")
    report = refops.compare(model.network, model.sample(), dump_from_litert(model), arithmetic="litert")
    assert report.first_mismatch is None


def test_noise_against_the_original_float_model(models):
    model, original = RealModel(models, "pretrainedResnet_quant"), RealModel(models, "pretrainedResnet")
    report = refops.quantization_error(model.network, [model.inputs[0][:1]], against=original.network)
    assert len(report.layers) == len(model.network.layers)
    assert all(x.own_snr > 20 for x in report.layers)
