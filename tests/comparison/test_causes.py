import functools
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Arithmetic, Encoding, Rescale, TensorInfo, ops
from tests.comparison import planted
from tests.comparison.test_tolerance import chain
from tests.support import cases
from tests.support.runtimes import LiteRt
from tests.support.tensors import S8, random
from tests.support.tflite_files import one_layer, stored

CODES = Encoding("qasymm_s8", 0.03, -20)
RELU = ops.Activation(function="relu")


def weights_and_bias(shape, axis, seed):
    gains = np.linspace(0.5, 1.5, shape[axis]).reshape(-1, *[1] * (3 - axis))
    values = random(shape, seed=seed) * np.float32(gains * (shape[axis] / np.prod(shape)) ** 0.5)
    encoding = Encoding.from_data("qsymm_s8", values, axis)
    bias = Encoding("int32", np.float32(encoding.scale) * np.float32(CODES.scale), axis=0)
    return encoding.encode(values), bias.encode(random((shape[axis],), seed=seed) / 4)


def small_network():
    same = {"layout": "NHWC", "padding": ((1, 1), (1, 1))}
    halving = {"layout": "NHWC", "padding": ((0, 1), (0, 1)), "stride": (2, 2)}
    options = {"to": CODES, "activation": RELU}
    return chain(
        TensorInfo((1, 24, 20, 3), CODES),
        (ops.Convolution2d(**same), *weights_and_bias((8, 3, 3, 3), 0, 1), options),
        (ops.Convolution2d(**halving), *weights_and_bias((12, 3, 3, 8), 0, 2), options),
        (ops.DepthwiseConvolution2d(**halving), *weights_and_bias((1, 3, 3, 12), 3, 3), options),
        (ops.Convolution2d(**same), *weights_and_bias((16, 3, 3, 12), 0, 4), options),
    )


NET, X = small_network(), random((1, 24, 20, 3), CODES).data


def check_planted(network, x, position, fault):
    report = refops.compare(network, [x], planted.dump(network, x, position, fault), arithmetic="tflite-micro")
    assert [y.layer for y in report.mismatches] == [position]
    cause = report.mismatches[0].cause
    assert (cause.kind if cause else "none") == fault.partition(":")[0], cause
    assert report.better is None


@pytest.mark.parametrize("position", [1, 2])
@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_planted_fault(fault, position):
    check_planted(NET, X, position, fault)


@functools.cache
def real(models, name):
    return refops.load_tflite(models / f"{name}.tflite"), np.load(models / f"{name}.npz")["in0"][0]


@pytest.mark.parametrize(("name", "position"), [("pretrainedResnet_quant", 4), ("vww_96_int8", 7)])
@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_fault_planted_in_a_real_model(models, fault, name, position):
    check_planted(*real(models, name), position, fault)


def test_the_planted_device_is_sound_without_a_fault():
    assert not refops.compare(NET, [X], planted.dump(NET, X, 2, None), arithmetic="tflite-micro").mismatches


@pytest.mark.parametrize("fault", ["bias", "scale", "accumulator: wrap"])
def test_a_better_arithmetic_leads(fault):
    report = refops.compare(NET, [X], planted.dump(NET, X, 2, fault))
    assert (report.arithmetic, report.first_mismatch, report.tensors["y0"].cause.kind) == (
        "armnn",
        "y0",
        "arithmetic",
    )
    assert (report.better.first_mismatch, report.tensors["y2"].cause.kind) == ("y2", fault.partition(":")[0])
    assert re.match(
        "The dump is better explained by 'litert' arithmetic, or equally by .*'tflite-micro'", report.summary()[0]
    )
    assert report.summary()[2].startswith("First mismatch: y2")
    assert json.loads(report.to_json())["better"]["first_mismatch"] == "y2"


def test_a_better_arithmetic_need_have_no_name():
    npu = Arithmetic.named("litert").replace(name="npu", rescale=Rescale(rounding="floor"))
    report = refops.compare(NET, [X], planted.dump(NET, X, 2, "stuck", npu), arithmetic="litert")
    assert (report.first_mismatch, report.better.first_mismatch) == ("y0", "y2")
    assert "'floor' rounding" in report.summary()[0]


def test_two_causes_are_both_said():
    weights, bias = weights_and_bias((8, 3, 3, 3), 0, 1)
    lone = refops.QTensor(np.int32([0, 0, 0, 0, 0, 9000, 0, 0]), bias.encoding)
    network = chain(TensorInfo(X.shape, CODES), (ops.Convolution2d(layout="NHWC"), weights, lone, {"to": CODES}))
    cause = refops.compare(network, [X], {"y0": network.layers[0].op(refops.QTensor(X, CODES), weights, to=CODES)})
    assert str(cause.tensors["y0"].cause) == "the bias is missing; or only channel 5 is wrong"


def test_a_cause_must_hold_in_every_sample():
    xs = np.stack([X, ~X])
    for faults, kind in (["bias", "bias"], "bias"), (["bias", None], "bias"), (["bias", "scale"], None):
        dumps = [planted.dump(NET, x, 1, fault) for x, fault in zip(xs, faults, strict=True)]
        dump = {name: np.stack([one[name] for one in dumps]) for name in dumps[0]}
        cause = refops.compare(NET, [xs], dump, arithmetic="litert").tensors["y1"].cause
        assert (cause and cause.kind) == kind


@given(st.integers(0, 999), st.sampled_from([1, 2, 100]), st.sampled_from([2, 5, 50]))
def test_random_errors_get_no_cause(seed, size, count):
    rng, dump = np.random.default_rng(seed), planted.dump(NET, X, 2, None)
    y = dump["y1"].astype(int).ravel()
    places = rng.choice(y.size, count, replace=False)
    y[places] += rng.integers(1, size + 1, count) * np.where(y[places] > 0, -1, 1)
    assert refops.compare(NET, [X], dump | {"y1": y}, arithmetic="litert").tensors["y1"].cause is None


@pytest.mark.parametrize(
    ("region", "place"),
    [
        (np.s_[:, :, :, 9:], "only in channels 9 to 11"),
        (np.s_[:, 4:6, 3], "only in rows 4, 5 and column 3"),
        (
            np.s_[:, ::2, ::3, ::2],
            "only in rows 0, 2, 4, 6, 8, 10 and columns 0, 3, 6, 9 and channels 0, 2, 4, 6, 8, 10",
        ),
    ],
)
def test_the_pattern_of_errors_with_no_cause(region, place):
    dump = planted.dump(NET, X, 2, None)
    dump["y1"] = dump["y1"].copy()
    dump["y1"][region] -= 7
    report = refops.compare(NET, [X], dump, arithmetic="litert")
    assert f"Pattern: the wrong elements are all too low, by 7 steps, and lie {place}" in report.summary()


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("kind", ["bias", "padding", "activation", "layout"])
def test_causes_in_floats(kind, layout):
    x, weights, bias = random((1, 6, 6, 6)), random((4, 6, 3, 3) if layout == "NCHW" else (4, 3, 3, 6)), random((4,))
    op = ops.Convolution2d(layout=layout, padding=((0, 2), (1, 1)), dilation=(1, 2))
    network = chain(TensorInfo(x.shape), (op, weights, bias, {"activation": RELU}))
    moved = ops.Convolution2d(layout=layout, padding=((2, 0), (1, 1)), dilation=(1, 2))
    wrong = {
        "bias": RELU(op(x, weights)),
        "padding": RELU(moved(x, weights, bias)),
        "activation": op(x, weights, bias),
        "layout": RELU(op(x, weights.swapaxes(2, 3 if layout == "NCHW" else 1), bias)),
    }
    assert refops.compare(network, [x], {"y0": wrong[kind]}, arithmetic="litert").tensors["y0"].cause.kind == kind


def test_causes_in_a_dense_layer():
    x, weights = random((3, 40), CODES), random((40, 50), Encoding("qsymm_s8", 0.001))
    bias = random((50,), Encoding("int32", 3e-5), low=-9000, high=9000)
    op = ops.FullyConnected()
    network = chain(TensorInfo(x.shape, CODES), (op, weights, bias, {"to": CODES}))
    transposed = refops.QTensor(weights.data.reshape(50, 40).T, weights.encoding)
    unshifted = refops.QTensor(x.data, Encoding("qasymm_s8", 0.03))
    for kind, *operands in (
        ("bias", x, weights),
        ("layout", x, transposed, bias),
        ("zero_point", unshifted, weights, bias),
    ):
        assert refops.compare(network, [x], {"y0": op(*operands, to=CODES)}).tensors["y0"].cause.kind == kind


def test_causes_in_a_pool():
    def pool(padding):
        return ops.Pooling2d(layout="NHWC", pool_type="average", size=(3, 3), stride=(2, 2), padding=(padding, padding))

    network, x = chain(TensorInfo(X.shape, CODES), (pool((0, 1)), {"to": CODES})), refops.QTensor(X, CODES)
    floor = Arithmetic.named("armnn").replace(rounding="floor")
    for kind, y in ("padding", pool((1, 0))(x, to=CODES)), ("rescale", pool((0, 1))(x, to=CODES, arithmetic=floor)):
        assert refops.compare(network, [x], {"y0": y}).tensors["y0"].cause.kind == kind


def recorded_faults():
    for path in sorted((cases.FOLDER / "runtime-at-fault").glob("*.tflite")):
        for runtime in sorted({key.partition("/")[0] for key in np.load(path.with_suffix(".npz")) if "/" in key}):
            if (path.stem, runtime) != ("micro_dilated_conv1d", "litert"):
                yield pytest.param(path, runtime, id=f"{path.stem}-{runtime}")


@pytest.mark.parametrize(("path", "runtime"), list(recorded_faults()))
def test_a_runtime_at_fault(path, runtime):
    network, recorded = refops.load_tflite(path), np.load(path.with_suffix(".npz"))
    inputs = [recorded[f"in{i}"] for i in range(len(network.inputs))]
    dump = {y.name: recorded[f"{runtime}/out{i}"] for i, y in enumerate(network.outputs)}
    assert refops.compare(network, inputs, dump, arithmetic=runtime).mismatches[0].cause.kind == "runtime"

    rng = np.random.default_rng(0)
    garbage = {name: rng.integers(20, 99, y.shape).astype(y.dtype) for name, y in dump.items()}
    cause = refops.compare(network, inputs, garbage, arithmetic=runtime).mismatches[0].cause
    assert cause is None or cause.kind != "runtime"


@pytest.mark.parametrize(
    "model",
    [
        one_layer(
            "LOCAL_RESPONSE_NORMALIZATION", [random((1, 2, 3, 7))], [], "float32", radius=2, bias=1, alpha=1, beta=1
        ),
        one_layer("RESIZE_BILINEAR", [random((1, 2, 3, 4), S8)], [[1300, 5]], S8),
    ],
)
def test_litert_at_fault(model):
    network = refops.load_tflite(bytes(model))
    dump = {network.outputs[0].name: LiteRt(bytes(model))(*model.values)[0]}
    assert refops.compare(network, model.values, dump, arithmetic="litert").mismatches[0].cause.kind == "runtime"


def log_of(dump, count, path):
    path.write_text("".join(f"{name}: {', '.join(map(str, stored(y).ravel()[:count]))}\n" for name, y in dump.items()))
    return path


@pytest.mark.parametrize("fault", ["bias", "zero_point", "scale", "rescale: floor", "layout: weights"])
def test_the_first_values_of_each_layer(fault, tmp_path):
    log = log_of(planted.dump(NET, X, 1, fault), 64, tmp_path / "serial.log")
    report = refops.compare(NET, [X], log, arithmetic="tflite-micro")
    assert [y.layer for y in report.mismatches] == [1]
    assert report.mismatches[0].cause.kind == fault.partition(":")[0]
    assert "First mismatch: y1 (layer 1, Convolution2d+relu)" in report.summary()
    assert "Only the first 64 values of 4 tensors were compared: 256 of 6120 in all." in report.summary()


def test_first_values_that_match_and_that_have_no_cause(tmp_path):
    log = log_of({"y1": planted.dump(NET, X, 1, None)["y1"]}, 10, tmp_path / "serial.log")
    report = refops.compare(NET, [X], log, arithmetic="litert")
    assert not report.mismatches
    assert "Only the first 10 of 1440 values of y1 were compared." in report.summary()
    report = refops.compare(NET, [X], log_of(planted.dump(NET, X, 2, "none: all"), 64, log), arithmetic="litert")
    assert "The first values match as far as layer 1, so it likely lies after that." in report.summary()
    assert report.tensors["y2"].own.index == (0, 0, 0, 0)
