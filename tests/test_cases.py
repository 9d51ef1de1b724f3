"""The small models of tests/cases give what the real runtimes gave."""

import pytest

from refops import RefopsError
from tests.conftest import THOROUGH
from tests.support.cases import assert_agree, recorded_models
from tests.support.earlier import RUNTIME_OF

# Each must fail, so a line goes when its case passes.
NOT_YET = [
    "equal-or-refused/dense_per_channel_zero_point litert",
    "equal-or-refused/dense_per_channel_zero_point tflite-micro",
    "equal-or-refused/fused_tanh_float litert",
    "equal-or-refused/fused_tanh_float tflite-micro",
    "equal-or-refused/micro_add_int32_relu6 tflite-micro",
    "equal-or-refused/micro_conv_int16_zero_point tflite-micro",
    "equal-or-refused/micro_dequantize_per_channel tflite-micro",
    "equal/add_infinity litert",
    "equal/add_infinity tflite-micro",
    "equal/cast_float16 litert",
    "equal/compare_scale_above_1 litert",
    "equal/int16_dense_wraps litert",
    "equal/int8_gelu litert",
    "equal/masked_softmax litert",
    "equal/masked_softmax tflite-micro",
    "equal/micro_transposed_int16_no_bias tflite-micro",
    "equal/nan_arg_max litert",
    "equal/nan_arg_max tflite-micro",
    "equal/nan_maximum litert",
    "equal/nan_maximum tflite-micro",
    "equal/nan_reduce_max litert",
    "equal/nan_reduce_max tflite-micro",
    "equal/nearest_both_options litert",
    "equal/pad_other_encoding litert",
    "keras/transformer_b1_tanhgelu__int8_intio litert",
    "earlier-releases/litert_leaky_relu litert-2.3",
    "earlier-releases/tflite-micro_dense_int8 tflite-micro-2026.02",
    "earlier-releases/tflite-micro_leaky_relu tflite-micro-2026.02",
    "keras/mobilenetv3_se__dynamic xnnpack",
    "keras/transformer_b1_tanhgelu__int8_intio xnnpack",
]

MODELS = recorded_models("equal", "keras", "earlier-releases", "equal-or-refused", "runtime-at-fault")


def cases():
    pairs = [(model, arithmetic) for model in MODELS for arithmetic in model.arithmetics]
    for backend, share in ("numpy", pairs), ("jax", pairs if THOROUGH else pairs[::12]):
        for model, arithmetic in share:
            name = f"{model.name} {arithmetic}"
            marks = pytest.mark.xfail(name in NOT_YET, reason="not built yet", strict=True)
            yield pytest.param(model, arithmetic, backend, id=f"{name} {backend}", marks=marks)


@pytest.mark.parametrize(("model", "arithmetic", "backend"), list(cases()))
def test_recorded_outputs(model, arithmetic, backend):
    folder = model.path.parent.name
    try:
        got = model.run(backend, arithmetic)
    except RefopsError:
        if folder in ("equal-or-refused", "runtime-at-fault"):
            return
        raise

    if folder == "runtime-at-fault":
        # The float kernels, which other tests hold to real Arm NN, give the formula's value.
        assert_agree(got, model.run("numpy", "armnn"))
    else:
        # A dynamic-range layer quantizes floats as it runs, so their last bit can flip a code in many a sample.
        assert_agree(got, model.recorded(arithmetic), share=0.25 if model.name.endswith("__dynamic") else 1)


@pytest.mark.parametrize("model", recorded_models("earlier-releases"), ids=lambda model: model.name)
def test_the_earlier_releases_give_what_was_recorded(model, earlier_runtimes):
    (arithmetic,) = RUNTIME_OF.keys() & model.arithmetics
    assert_agree(earlier_runtimes(arithmetic, model.path.read_bytes(), model.inputs), model.recorded(arithmetic))
