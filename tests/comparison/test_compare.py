import dataclasses
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Encoding, QTensor, RefopsError, TensorInfo, ops
from refops.comparison.pairing import in_float
from refops.testing import assert_matches
from tests.network.test_network import peak
from tests.support.networks import IMAGE, classifier, classifier_file, samples
from tests.support.tensors import S8, random
from tests.support.tflite_files import stored

NET, X = refops.load_tflite(bytes(classifier_file())), samples(1)[0]


def device(network, x, name=None, fault=None):
    """Every tensor of a run in which `fault` computes one layer, and the rest carry its error on."""
    tensors = network.constants | {network.inputs[0].name: QTensor(x, network.inputs[0].encoding)}
    for layer in network.layers:
        operands, to = [tensors[x.name] for x in layer.inputs], layer.outputs[0].encoding

        def compute(*operands, op=layer.op, activation=layer.activation, to=to, **options):
            y = op(*operands, to=to, **options)
            return np.array((activation(y, to=to) if activation else y).data)

        y = fault(compute, layer, *operands) if layer.name == name else compute(*operands)
        tensors[layer.name] = QTensor(y, to)
    return {layer.name: tensors[layer.name].data for layer in network.layers}


def flipped_bit(compute, layer, *operands):
    y = compute(*operands)
    y[0, 2, 3, 5] ^= 0x40
    return y


def padded_with_code_zero(compute, layer, x, *weights):
    padded = QTensor(np.pad(x.data, [(0, 0), *layer.op.padding, (0, 0)]), x.encoding)
    return compute(padded, *weights, op=dataclasses.replace(layer.op, padding=None))


def unclamped(compute, layer, *operands):
    """Where the clamp is the codes' own range, as converters make it, the values wrap."""
    to = layer.outputs[0].encoding
    if to.offset > -128:
        return compute(*operands, activation=None)
    return compute(*operands, activation=None, to=Encoding("qsymm_s16", to.scale, to.offset)).astype(np.int8)


def misread_layout(compute, layer, x, *weights):
    return compute(QTensor(x.data.transpose(0, 3, 1, 2).reshape(x.shape), x.encoding), *weights)


FAULTS = {
    "arithmetic": lambda compute, _, *xs: compute(*xs, arithmetic="litert"),
    "layout": lambda compute, layer, *xs: compute(*xs).transpose(0, 3, 1, 2).reshape(layer.outputs[0].shape),
    "layout of the input": misread_layout,
    "shift": lambda compute, _, *xs: (compute(*xs).astype(int) + 128).astype(np.int8),
    "offset": lambda compute, _, *xs: (compute(*xs).astype(int) + 3).clip(-128, 127).astype(np.int8),
    "activation": unclamped,
    "border": padded_with_code_zero,
    "bit": flipped_bit,
}


def check_planted(network, x, name, kind):
    report = refops.compare(network, [x], device(network, x, name, FAULTS[kind]))
    assert [x.name for x in report.mismatches] == [report.first_mismatch] == [name]
    assert report.tensors[name].cause.kind == kind.split()[0]
    assert any(x.total.count and not x.own.count for x in report.tensors.values())


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_fault(kind):
    check_planted(NET, X, "second", kind)


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_planted_in_a_real_model(models, kind):
    network = refops.load_tflite(models / "pretrainedResnet_quant.tflite")
    check_planted(network, np.load(models / "pretrainedResnet_quant.npz")["in0"][0], network.layers[4].name, kind)


def test_no_cause_is_named_for_noise():
    def noisy(compute, _, *operands):
        y = compute(*operands)
        return y ^ random(y.shape, S8, low=0, high=3).data

    report = refops.compare(NET, [X], device(NET, X, "second", noisy))
    assert (report.first_mismatch, report.tensors["second"].cause) == ("second", None)


def test_the_figures():
    dump, clean = device(NET, X, "second", flipped_bit), device(NET, X)
    report, index = refops.compare(NET, [X], dump), (0, 2, 3, 5)
    own = report.tensors["second"].own
    assert (own.share, own.largest, own.index) == (1 / 2560, 64, index)
    assert (own.actual, own.expected) == (dump["second"][index], clean["second"][index])
    assert "First mismatch: second (layer 1, Convolution2d+relu)" in str(report)
    assert json.loads(report.to_json())["tensors"][1]["cause"]["kind"] == "bit"
    assert refops.compare(NET, [X], dump, steps=64).first_mismatch is None


def test_a_partial_dump_by_name_and_index():
    dump = device(NET, X, "second", flipped_bit)
    entries = {"first": dump["first"], NET.tensors["add"].index: dump["add"].ravel(), "softmax": dump["softmax"]}
    report = refops.compare(NET, [X], entries | {"dma": X})
    assert (report.first_mismatch, report.tensors["add"].layers, report.unmatched) == (
        "add",
        ("second", "add"),
        ("dma",),
    )


def test_many_samples():
    xs = samples(3)
    dumps = [device(NET, x, "second" if i == 2 else None, flipped_bit) for i, x in enumerate(xs)]
    report = refops.compare(NET, [xs], {name: np.stack([dump[name] for dump in dumps]) for name in dumps[0]})
    assert (report.tensors["second"].own.index, report.tensors["second"].cause.kind) == ((2, 0, 2, 3, 5), "bit")


def test_a_wrong_input_comes_first():
    assert refops.compare(NET, [X], device(NET, -X) | {"image": -X}).mismatches[0].layer is None


def test_the_default_tolerance_is_the_promise():
    dump = device(NET, X)
    for changed, wanted in (1, None), (2, "softmax"):  # one step in one of 200, rounded up
        probabilities = dump["softmax"] + np.int8(np.arange(5) < changed)
        assert refops.compare(NET, [X], dump | {"softmax": probabilities}).first_mismatch == wanted


def test_the_tolerance_is_the_arithmetics_own():
    litert = refops.Arithmetic.named("litert")
    loose = litert.replace(name="loose", tolerance=refops.arithmetics.Tolerance(steps=1))
    dump = {"first": NET.trace(X, arithmetic=litert)["first"].data ^ 1}
    for arithmetic, wrong in (loose, None), (litert, "first"), (litert.replace(layers={"first": loose}), None):
        assert refops.compare(NET, [X], dump, arithmetic=arithmetic).first_mismatch == wrong
    assert refops.compare(NET, [X], dump, arithmetic=loose.replace(layers={"first": litert})).first_mismatch == "first"


def test_floats():
    network, x = in_float(NET), QTensor(X, IMAGE.encoding).decode()
    dump = network.trace(x, arithmetic="native")
    assert refops.compare(network, [x], dump).first_mismatch == "first"
    assert refops.compare(network, [x], dump, atol=1e-5).first_mismatch is None
    assert refops.compare(network, [x], dump, arithmetic="litert").first_mismatch is None
    report = refops.compare(network, [x], {"add": dump["add"] * np.nan}, atol=1e9)
    assert json.loads(report.to_json())["tensors"][0]["own"]["largest"] == "inf"


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        ({}, "matches no computed tensor"),
        ({"image": X, "other": X}, "matches no computed tensor"),
        ({"softmax": np.zeros(6, np.int8)}, "expected 5 elements"),
        ({"softmax": np.zeros(5, np.float32)}, "its type is float32"),
        ({"softmax": np.full(5, 300)}, "a value is 300"),
        ({"softmax": random((1, 5), S8)}, "its encoding"),
    ],
)
def test_a_bad_dump_is_an_error(dump, message):
    with pytest.raises(RefopsError, match=message):
        refops.compare(NET, [X], dump)


def test_names_stay_text_in_the_page(tmp_path):
    model, name = classifier_file(), '<script>alert("$\\x{{1}}$")</script>\x1b[2J'
    model.graph.tensors[model.graph.operators[1].outputs[0]].name = name
    network = refops.load_tflite(bytes(model))
    comparison = refops.compare(network, [X], device(network, X, name, flipped_bit) | {"<i>": X})
    for report in comparison, refops.quantization_error(network, [samples(2)]):
        report.write_html(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert "&lt;script&gt;" in page
        assert not re.search(r'<script|<i>|\x1b|(src|href)="(?!data:)', page)
        assert "\x1b" not in str(report)


def two_layers(coarse):
    builder = refops.NetworkBuilder()
    x = builder.input("x", TensorInfo((1000,)))
    y = builder.add(ops.Quantize(), x, to=Encoding("qsymm_s16", 2**-12), name="fine")
    return builder.build(builder.add(ops.Quantize(), y, to=coarse, name="coarse"))


def test_noise_is_that_of_rounding():
    xs = random((50, 1000), low=-1, high=1)
    coarse, fine = refops.quantization_error(two_layers(Encoding("qsymm_s8", 2**-5)), [xs]).layers
    for layer, name, step in (coarse, "coarse", 2**-5), (fine, "fine", 2**-12):
        assert (layer.name, layer.saturated) == (name, 0)
        assert layer.own_snr == pytest.approx(10 * math.log10((1 / 3) / (step**2 / 12)), abs=0.1)
    assert coarse.range_used == 65 / 256
    clipped = refops.quantization_error(two_layers(Encoding("qsymm_s8", 2**-8)), [xs]).layers[0]
    assert (clipped.saturated, clipped.range_used) == (pytest.approx(0.5, abs=0.01), 1)


def test_noise_against_another_arithmetic():
    layers = {x.name: x for x in refops.quantization_error(classifier(), [samples(9)], against="litert").layers}
    assert 40 < layers["second"].own_snr < math.inf == layers["flat"].own_snr


def test_a_relu_that_is_left_to_the_range_of_the_codes_is_no_noise():
    weights, codes = random((20, 30), Encoding("qsymm_s8", 0.002)), Encoding("qasymm_u8", 0.01)

    def dense(weights, to, *later):
        builder = refops.NetworkBuilder()
        y = builder.add(ops.FullyConnected(), builder.input("x", TensorInfo((1, 20), to)), weights, to=to)
        return builder.build(builder.add(*later, y) if later else y)

    original, xs = (
        dense(weights.decode(), "float32", ops.Activation(function="relu")),
        random((9, 1, 20), codes).data // 2,
    )
    assert refops.quantization_error(dense(weights, codes), [xs], against=original).layers[0].own_snr > 30
    assert refops.quantization_error(dense(weights, codes), [xs]).layers[0].saturated > 0.3


def test_noise_casts_codes_as_the_model_does():
    builder, codes = refops.NetworkBuilder(), Encoding("qasymm_s8", 0.01)
    y = builder.add(ops.Cast(), builder.input("x", TensorInfo((50,), codes)), to="float32")
    network = builder.build(builder.add(ops.Quantize(), y, to=Encoding("qasymm_s8", 1.0)))
    assert refops.quantization_error(network, [random((2, 50), codes)]).layers[0].total_snr == math.inf


@pytest.mark.parametrize("arithmetic", ["armnn", refops.Arithmetic.named("litert").replace(name="npu")])
def test_the_accumulator_bits(arithmetic):
    builder, codes = refops.NetworkBuilder(), Encoding("qasymm_s8", 1.0, -28)
    x, weights = (
        builder.input("x", TensorInfo((1, 2), codes)),
        QTensor(np.int8([[100], [-3]]), Encoding("qsymm_s8", 1.0)),
    )
    y = builder.add(ops.FullyConnected(), x, weights, QTensor(np.int32([600]), Encoding("int32", 1.0)), to=codes)
    network = builder.build(builder.add(ops.BatchMatMul(transpose_y=True), y, y, to=codes))
    report = refops.quantization_error(network, [np.int8([[[-28, -28]], [[-24, -36]]])], arithmetic=arithmetic)
    dense, square = sorted(report.layers, key=lambda x: x.layer)
    assert (dense.accumulator_bits, dense.worst_accumulator_bits) == (12, 16)  # 1024, and 155·100 + 100·3 + 600
    assert (square.accumulator_bits, square.worst_accumulator_bits) == (16, 16)  # 155²
    assert "The accumulator needed 16 bits on these samples, and could need 16 at worst." in report.summary()


def test_noise_statistics_stream():
    network, few, many = two_layers(S8), random((6000, 1000)), random((18000, 1000))
    assert peak(lambda: refops.quantization_error(network, [many])) < 1.2 * peak(
        lambda: refops.quantization_error(network, [few])
    )


@given(st.integers(0, 5), st.integers(0, 5))
def test_assert_matches_counts_steps(error, steps):
    expected = random((3, 4), S8, low=-100, high=100)
    actual = expected.data + np.int8(error)
    if error <= steps:
        assert_matches(actual, expected, steps)
    else:
        with pytest.raises(AssertionError, match=rf"12 of 12 .* up to {error} step.*\n.*offset of \+{error}"):
            assert_matches(actual, expected, steps)


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        (X.transpose(0, 3, 1, 2), r"got int8 \[1, 6, 8, 8\].*\n.*NCHW"),
        ((X.astype(int) + 128).astype(np.uint8), r"got uint8.*\n.*128"),
        (X[0, 0], "expected int8"),
        (QTensor(X, S8), "the encoding"),
    ],
)
def test_assert_matches_explains(actual, message):
    with pytest.raises(AssertionError, match=message):
        assert_matches({"y": actual}, {"y": QTensor(stored(X), IMAGE.encoding)})


@pytest.mark.parametrize("code", [-128, 0, 127])
def test_a_stuck_buffer_is_no_offset(code):
    dump = device(NET, X, "second", lambda compute, _, *xs: np.full_like(compute(*xs), code))
    assert refops.compare(NET, [X], dump).tensors["second"].cause.kind == "stuck"


def test_one_step_in_one_element_is_no_flipped_bit_and_no_border():
    def tie(compute, _, *operands):
        y = compute(*operands)
        y[0, 0, 0, 5] ^= 1
        return y

    assert refops.compare(NET, [X], device(NET, X, "second", tie)).tensors["second"].cause is None


def test_an_output_alone_blames_no_one_layer():
    report = refops.compare(NET, [X], {"softmax": np.int8([1, 2, 3, 4, 9])})
    assert "First mismatch: softmax (from any of 7 layers, between 0 and 6)" in str(report)


@pytest.mark.parametrize("steps", [None, 1000])
def test_a_corrupt_index_blames_the_layer_that_made_it(steps):
    builder = refops.NetworkBuilder()
    x = builder.input("x", TensorInfo((3,), Encoding("int32")))
    indices = builder.add(ops.ElementwiseBinary(operation="add"), x, np.int32([1]), name="indices")
    network = builder.build(builder.add(ops.Gather(), random((5, 2)), indices, name="rows"))
    dump = {"indices": np.int32([1, 99, 3]), "rows": random((3, 2))}
    report = refops.compare(network, [np.int32([0, 1, 2])], dump, steps=steps)
    assert [x.verdict for x in report.tensors.values()] == ["mismatch", "inherited"]


def test_noise_finds_a_quantize_that_the_float_model_lacks():
    folder = Path(__file__).parents[1] / "cases" / "workflows"
    network, original = (refops.load_tflite(folder / f"detector_head{end}.tflite") for end in ("", "_float"))
    report = refops.quantization_error(network, [np.load(folder / "detector_head.npz")["in0"]], against=original)
    assert len(report.layers) == len(network.layers)
    assert (report.layers[0].operator, round(report.layers[0].own_snr)) == ("Quantize", 0)
    assert report.layers[1].own_snr > 40


def test_noise_keeps_a_layer_that_has_no_counterpart():
    builder = refops.NetworkBuilder()
    y = builder.add(ops.Activation(function="tanh", a=1, b=1), builder.input("x", TensorInfo((1000,))))
    original = builder.build(y)
    builder = refops.NetworkBuilder()
    y = builder.add(ops.Quantize(), builder.input("x", TensorInfo((1000,))), to=Encoding("qsymm_s16", 2**-12))
    y = builder.add(ops.Activation(function="tanh", a=1, b=1), y, to=Encoding("qsymm_s16", 2**-12))
    y = builder.add(
        ops.ElementwiseBinary(operation="mul"), y, np.float32([1]), to=Encoding("qsymm_s8", 0.5), name="mul"
    )
    report = refops.quantization_error(builder.build(y), [random((2, 1000))], against=original)
    assert (len(report.layers), report.layers[0].name) == (3, "mul")
