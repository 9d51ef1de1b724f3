import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Encoding, TensorInfo, ops
from tests.support import cases
from tests.support.runtimes import LiteRt
from tests.support.tensors import S8, random
from tests.support.tflite_files import Model

PROBABILITIES = Encoding("qasymm_s8", 2**-8, -128)


def chain(info, *layers):
    """Each layer is an operator, its further operands, and a dict of options. They are named y0, y1 and so on."""
    builder = refops.NetworkBuilder()
    y = builder.input("x", info)
    for i, (op, *operands, options) in enumerate(layers):
        y = builder.add(op, y, *operands, name=f"y{i}", **options)
    return builder.build(y)


def one_step_off(codes, count):
    flat = codes.ravel().copy()
    places = np.linspace(0, flat.size - 1, count).astype(int)
    flat[places] += np.where(flat[places] > 0, -1, 1).astype(flat.dtype)
    return flat.reshape(codes.shape)


@pytest.mark.parametrize(("count", "matches"), [(4, True), (5, False), (200, False)])
def test_the_allowance_is_for_all_samples_together(count, matches):
    network, xs = chain(TensorInfo((1, 4), S8), (ops.Softmax(), {"to": PROBABILITIES})), random((200, 1, 4), S8).data
    report = refops.compare(network, [xs], {"y0": one_step_off(network.compile().map(xs).data, count)})
    assert (report.first_mismatch is None) == matches
    assert (f"Tolerated in y0: {count} of 800 elements differ" in str(report)) == matches
    assert report.tensors["y0"].cause is None


def test_rare_differences_may_fall_in_one_sample():
    wide = Encoding("qsymm_s16", 2**-13)
    network = chain(TensorInfo((50,), wide), (ops.Activation(function="tanh", a=1, b=1), {"to": wide}))
    xs = random((1000, 50), wide).data
    dump = np.array(network.compile().map(xs).data)
    dump[7] = one_step_off(dump[7], 40)
    assert refops.compare(network, [xs], {"y0": dump}).tensors["y0"].verdict == "tolerated"


def test_moving_data_is_exact_in_every_arithmetic():
    network, x = chain(TensorInfo((2, 3), S8), (ops.Reshape(shape=(6,)), {})), random((2, 3), S8).data
    assert refops.compare(network, [x], {"y0": one_step_off(x, 1)}, arithmetic="native").first_mismatch == "y0"


def test_steps_excuse_no_wrong_index_or_truth():
    x = random((1, 5))
    largest = chain(TensorInfo(x.shape), (ops.ArgMinMax(function="max", axis=1), {}))
    assert refops.compare(largest, [x], {"y0": largest(x) + 1}, steps=1).first_mismatch == "y0"
    less = chain(TensorInfo(x.shape), (ops.Comparison(operation="less"), np.float32([0]), {}))
    assert refops.compare(less, [x], {"y0": ~less(x)}, steps=1).first_mismatch == "y0"


MASK = np.triu(np.full((6, 6), -1e9, np.float32), 1)
ATTENTION = [
    (ops.FullyConnected(), random((7, 6)), {}),
    (ops.ElementwiseBinary(operation="add"), MASK, {}),
    (ops.Reshape(shape=(1, 6, 6)), {}),
    (ops.Softmax(), {}),
]


@pytest.mark.parametrize("arithmetic", ["litert", "native"])
@pytest.mark.parametrize("name", ["y1", "y2", "y3"])
def test_a_mask_loosens_only_its_own_elements(name, arithmetic):
    network, x = chain(TensorInfo((6, 7)), *ATTENTION), random((6, 7), seed=1)
    right = network.trace(x)[name]
    assert refops.compare(network, [x], {name: right}, arithmetic=arithmetic).first_mismatch is None
    wrong = right.copy()
    wrong[..., 3, 1] += 1e-3
    assert refops.compare(network, [x], {name: wrong}, arithmetic=arithmetic).first_mismatch == name


def test_a_large_term_loosens_no_other_sum_and_nothing_that_is_clamped():
    bias = np.float32([0, 1e9, -1e9])
    layer = ops.FullyConnected(), abs(random((7, 3))), bias, {"activation": ops.Activation(function="relu")}
    network, x = chain(TensorInfo((1, 7)), layer), abs(random((1, 7)))
    for error, matches in ([0, 128, 0], True), ([1e-3, 0, 0], False), ([0, 0, 1e-3], False):
        report = refops.compare(network, [x], {"y0": network(x) + np.float32(error)}, arithmetic="litert")
        assert report.tensors["y0"].matches == matches


@given(st.integers(-30, 30), st.integers(1, 3000), st.integers(0, 99))
def test_a_sum_may_run_in_any_order_at_any_size_of_values(exponent, length, seed):
    x, weights = random((3, length), seed=seed) * np.float32(2.0**exponent), random((length, 5), seed=seed + 1)
    network = chain(TensorInfo(x.shape), (ops.FullyConnected(), weights, {}))
    rising = np.sort(x[:, :, None] * weights, axis=1).cumsum(axis=1, dtype=np.float32)[:, -1]  # the worst order
    assert refops.compare(network, [x], {"y0": rising}, arithmetic="litert").first_mismatch is None
    assert refops.compare(network, [x], {"y0": rising * np.float32(1.002)}, arithmetic="litert").first_mismatch == "y0"


def test_a_code_may_flip_where_a_float_sum_is_at_a_tie():
    sums = (ops.FullyConnected(), np.float32([[0.25, 0.25], [0.25, 0.5]]), {})
    network = chain(TensorInfo((1, 2)), sums, (ops.Quantize(), {"to": Encoding("qasymm_s8", 1.0)}))
    for codes, matches in ([1, 1], True), ([0, 1], True), ([1, 0], False):  # of 0.5 and 0.75
        report = refops.compare(network, [np.float32([[1, 1]])], {"y1": np.int8(codes)}, arithmetic="litert")
        assert report.tensors["y1"].matches == matches


def deep_model(blocks):
    """Residual blocks of masked attention and two dense layers."""
    model, width = Model(), 96
    x = model.input(random((6, width)))
    for i in range(blocks):
        first, second = (random((width, width), seed=2 * i + n) / np.float32(2 * width**0.5) for n in range(2))
        query = model.add("FULLY_CONNECTED", [x, first, None], "float32", fusedActivationFunction=1)
        scores = model.add("ADD", [model.add("BATCH_MATMUL", [query, x], "float32", adjY=True), MASK], "float32")
        mixed = model.add("BATCH_MATMUL", [model.add("SOFTMAX", [scores], "float32", beta=0.1), x], "float32")
        change = model.add("TANH", [model.add("FULLY_CONNECTED", [mixed, second, None], "float32")], "float32")
        x = model.add("ADD", [x, change], "float32")
    model.declare_shapes(refops.load_tflite(bytes(model)))
    return model


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("every", [1, 11, 96])
def test_real_dumps_of_a_deep_float_model(xnnpack, every):
    model = deep_model(12)
    model.graph.outputs = [operator.outputs[0] for operator in model.graph.operators][::-every]
    network = refops.load_tflite(bytes(model))
    dump = dict(zip(model.graph.outputs, LiteRt(bytes(model), xnnpack=xnnpack)(*model.values), strict=True))
    report = refops.compare(network, model.values, dump, arithmetic="litert")
    assert report.first_mismatch is None
    assert any(x.verdict == "tolerated" for x in report.tensors.values())
    dump[model.graph.outputs[0]][2, 3] += 0.01
    assert refops.compare(network, model.values, dump, arithmetic="litert").first_mismatch == network.outputs[0].name


def test_a_loop_gives_floats_beside_its_counter():
    content = (cases.FOLDER / "keras/lstm_b1__float.tflite").read_bytes()
    network, litert = refops.load_tflite(content), LiteRt(content, keep_tensors=True)
    litert(x := random(network.inputs[0].shape))
    loop = next(layer for layer in network.layers if isinstance(layer.op, refops.While))
    used = {x.name for layer in network.layers for x in layer.inputs}  # LiteRT keeps no others
    dump = {y.name: litert.interpreter.get_tensor(y.index) for y in loop.outputs if y.name in used}
    report = refops.compare(network, [x], dump, arithmetic="litert")
    assert {x.verdict for x in report.tensors.values()} == {"tolerated"}


def test_one_step_in_every_sample_of_a_real_model(models):
    network = refops.load_tflite(models / "micro_speech_quantized.tflite")
    xs = random((200, *network.inputs[0].shape), network.inputs[0].encoding).data
    ys = np.array(network.compile().map(xs).data)
    ys[np.arange(200), 0, ys.argmax(axis=-1)[:, 0]] -= 1
    assert refops.compare(network, [xs], {network.outputs[0].name: ys}).first_mismatch == network.outputs[0].name
