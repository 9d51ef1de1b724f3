"""Real models, against outputs recorded from the three runtimes."""

import numpy as np
import pytest

import refops
from refops import RefopsError
from tests.support.runtimes import LiteRt
from tests.support.tensors import assert_same, host
from tests.support.tflite_files import stored

EXACT = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "mobilenet_v2_quantized_1x3x224x224"]
EXACT += ["model_ToyCar_quant_fullint", "person_detect", "micro_speech_quantized", "trained_lstm_int8", "split_concat"]
EXACT += ["seanet_add0", "seanet_conv0", "seanet_transpose_conv0", "mobilenet_v1_0.25_128_quant"]
EXACT += ["deeplabv3_mnv2_dm05_pascal_quant"]
TO_ROUNDING = ["pretrainedResnet", "kws_ref_model_float32", "trained_lstm", "traffic_model"]


def load(models, name):
    network, recorded = refops.load_tflite(models / f"{name}.tflite"), np.load(models / f"{name}.npz")
    return network, [recorded[f"in{i}"] for i in range(len(network.inputs))], recorded


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("name", EXACT + TO_ROUNDING)
def test_recorded_outputs(models, name, backend):
    network, inputs, recorded = load(models, name)
    runtimes = {key.partition("/")[0] for key in recorded if "/" in key}
    assert runtimes
    for arithmetic in sorted(runtimes if name != "kws_ref_model_float32" else runtimes & {"armnn"}):
        run = network.compile(backend, arithmetic)
        mapped, first = host(run.map(*inputs)), host(run(*(x[0] for x in inputs)))
        for slot, (ys, y) in enumerate(zip(mapped, first, strict=True)):
            wanted = recorded[f"{arithmetic}/out{slot}"].reshape(ys.shape)
            if name in EXACT:
                assert_same([ys, y], [wanted, wanted[0]])
            else:
                np.testing.assert_allclose([*ys, y], [*wanted, wanted[0]], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["seanet_add0", "seanet_conv0", "seanet_transpose_conv0", "person_detect"])
def test_float_arithmetic_is_a_step_from_the_integer_one_in_each_layer(models, name):
    network, inputs, _ = load(models, name)
    sample = [x[0] for x in inputs]
    dump = network.trace(*sample, arithmetic="tflite-micro")
    assert refops.compare(network, sample, dump, steps=1).first_mismatch is None


def test_float_lstms_are_near_the_recorded_ones(models):
    for name, tolerance in ("trained_lstm", 1e-5), ("trained_lstm_int8", 3):
        network, inputs, recorded = load(models, name)
        np.testing.assert_allclose(
            stored(network.compile().map(*inputs)) + 0.0, recorded["litert/out0"], atol=tolerance
        )


def test_unsupported_models_are_refused_by_operator(models):
    paths = list((models / "unsupported").glob("*.tflite"))
    assert len(paths) == 2
    for path in paths:
        with pytest.raises(RefopsError, match=r"SVDF|ethos-u"):
            refops.load_tflite(path)


@pytest.mark.parametrize(
    "name", ["pretrainedResnet_quant", "mobilenet_v1_0.25_128_quant", "mobilenet_v2_quantized_1x3x224x224"]
)
def test_a_dump_from_litert(models, name):
    network, (xs,), _ = load(models, name)
    litert = LiteRt((models / f"{name}.tflite").read_bytes(), keep_tensors=True)
    litert(xs[0])
    indices = [y.index for layer in network.layers for y in layer.outputs if y.index is not None]
    dump = {i: litert.interpreter.get_tensor(i) for i in indices}
    assert refops.compare(network, [xs[0]], dump, arithmetic="litert").first_mismatch is None
    mismatches = refops.compare(network, [xs[0]], dump).mismatches
    assert mismatches
    assert all(x.cause.kind == "arithmetic" and "LiteRT" in str(x.cause) for x in mismatches)


def test_multipliers_beyond_32_bits(models):
    """The detector has layers whose output scale is about 1e-35."""
    network, inputs, _ = load(models, "traffic_model")
    sample, litert = [x[0] for x in inputs], LiteRt((models / "traffic_model.tflite").read_bytes(), keep_tensors=True)
    litert(*sample)
    indices = [y.index for layer in network.layers for y in layer.outputs if y.index is not None]
    dump = {i: litert.interpreter.get_tensor(i) for i in indices}
    assert refops.compare(network, sample, dump, arithmetic="litert").first_mismatch is None


def test_noise_against_the_original_float_model(models):
    network, inputs, _ = load(models, "pretrainedResnet_quant")
    original = refops.load_tflite(models / "pretrainedResnet.tflite")
    report = refops.quantization_error(network, [inputs[0][:1]], against=original)
    assert len(report.layers) == len(network.layers)
    assert all(x.own_snr > 20 for x in report.layers)
