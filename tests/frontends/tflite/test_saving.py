import io
import pickle
import zipfile

import jax
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import refops
from refops import Encoding, QTensor, RefopsError, load_tflite, save_tflite
from tests.frontends.tflite.test_sparse import densified
from tests.support.cases import FOLDER
from tests.support.networks import classifier, classifier_file, samples
from tests.support.runtimes import start
from tests.support.tensors import assert_same, host, random
from tests.support.tflite_files import Model, one_layer


def nudged(network, size=0.2):
    rng = np.random.default_rng(0)
    parameters = network.parameters()
    return network.with_parameters(
        {name: np.float32(p + size * abs(p).max() * rng.uniform(-1, 1, p.shape)) for name, p in parameters.items()}
    )


@pytest.fixture
def saved(tmp_path):
    def save(network, **options):
        save_tflite(network, tmp_path / "saved.tflite")
        content = (tmp_path / "saved.tflite").read_bytes()
        assert_same(tuple(load_tflite(content, **options).constants.values()), tuple(network.constants.values()))
        return content

    return save


def whole_numbers(shape, seed=0):
    """Floats whose sums are exact in any order."""
    return np.float32(np.random.default_rng(seed).integers(-9, 9, shape))


def assert_litert_agrees(content, network, inputs):
    assert_same(start("litert", content)(*inputs), host(network(*inputs, arithmetic="litert")))


def test_saved_unchanged_it_is_the_same_file(saved):
    content = bytes(classifier_file())
    network = load_tflite(content)
    assert saved(network) == saved(network.with_parameters(network.parameters())) == content


def test_the_runtimes_run_what_was_tuned(saved, runtime):
    content, x = bytes(classifier_file()), samples(1)[0]
    tuned = pickle.loads(pickle.dumps(nudged(load_tflite(content))))
    assert len(saved(tuned)) == len(content)
    assert_same(start(runtime, saved(tuned))(x), host(tuned(x, arithmetic=runtime)))
    assert (start(runtime, saved(tuned))(x)[0] != start(runtime, content)(x)[0]).any()


def twin_layers():
    """Converters give equal constants one buffer."""
    model, weights = Model(), whole_numbers((4, 4))
    first, second = model.constant(weights, name="first"), model.constant(weights, name="second")
    model.graph.tensors[second].buffer = model.graph.tensors[first].buffer
    hidden = model.add("FULLY_CONNECTED", [model.input(whole_numbers((1, 4), 1)), first, None], "float32")
    model.add("FULLY_CONNECTED", [hidden, second, None], "float32")
    return model


def test_tensors_that_shared_a_buffer_part_and_all_else_is_kept(saved):
    model = twin_layers()
    model.file.description, model.graph.name = "twins", "main"
    model.file.buffers.append(schema.BufferT(data=list(b"1.5.0")))
    model.file.metadata = [schema.MetadataT(name="min_runtime_version", buffer=len(model.file.buffers) - 1)]
    stream = io.BytesIO(bytes(model))
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat")

    tuned = load_tflite(stream.getvalue()).with_parameters({"second": whole_numbers((4, 4), 2)})
    content = saved(tuned)
    assert_litert_agrees(content, tuned, model.values)
    file = schema.ModelT.InitFromPackedBuf(content)
    assert (file.description, file.subgraphs[0].name) == (b"twins", b"main")
    assert bytes(file.buffers[file.metadata[0].buffer].data) == b"1.5.0"
    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == b"cat"


def test_data_after_the_flatbuffer_is_still_found(saved):
    model = twin_layers()
    data, model.file.buffers[1] = bytes(model.file.buffers[1].data), schema.BufferT(offset=2048, size=64)
    tuned = load_tflite(bytes(model).ljust(2048, b"\0") + data).with_parameters({"first": whole_numbers((4, 4), 2)})
    assert_litert_agrees(saved(tuned), tuned, model.values)


def test_float16_weights_are_saved_as_the_float32_that_was_tuned(saved):
    model = Model()
    weights = model.add("DEQUANTIZE", [np.float16(whole_numbers((3, 4)))], "float32")
    model.add("FULLY_CONNECTED", [model.input(whole_numbers((1, 4))), weights, None], "float32")
    network = load_tflite(bytes(model))
    tuned = network.with_parameters({name: p + 4097 for name, p in network.parameters().items()})
    assert_litert_agrees(saved(tuned), tuned, model.values)


def test_a_constant_that_was_folded_from_a_changed_one_keeps_its_values(saved):
    model = Model()
    weights = model.constant(whole_numbers((3, 4)), name="weights")
    hidden = model.add("FULLY_CONNECTED", [model.input(whole_numbers((1, 4))), weights, None], "float32")
    model.add("FULLY_CONNECTED", [hidden, model.add("TRANSPOSE", [weights, [1, 0]], "float32"), None], "float32")
    tuned = load_tflite(bytes(model)).with_parameters({"weights": whole_numbers((3, 4), 5)})
    assert_litert_agrees(saved(tuned), tuned, model.values)


def test_sparse_weights_are_saved_dense(saved):
    model = densified(np.diag(np.float32([1, 2, 3])), [0, 1], {}, [1])
    network = load_tflite(bytes(model))
    tuned = network.with_parameters({name: p + 1 for name, p in network.parameters().items()})
    assert_litert_agrees(saved(tuned), tuned, model.values)


def test_each_runtime_reads_a_file_that_has_grown(saved, runtime):
    model = twin_layers()
    model.declare_shapes(load_tflite(bytes(model)))
    tuned = load_tflite(bytes(model)).with_parameters({"first": whole_numbers((4, 4), 2)})
    assert_same(start(runtime, saved(tuned))(*model.values), host(tuned(*model.values)))


def test_a_bias_of_two_axes(saved):
    model = one_layer(
        "FULLY_CONNECTED", [whole_numbers((1, 4))], [whole_numbers((3, 4)), whole_numbers((1, 3))], "float32"
    )
    tuned = load_tflite(bytes(model)).with_parameters({"t2": np.float32([1, 2, 3])})
    assert_litert_agrees(saved(tuned), tuned, model.values)


def dense_layer(codes, bits):
    s8 = Encoding("qasymm_s8", 0.1, 3)
    weights = QTensor(np.int8(codes), Encoding("qsymm_s8", 0.125))
    model = one_layer("FULLY_CONNECTED", [random((1, len(codes[0])), s8)], [weights, None], s8)
    model.graph.tensors[1].name = "weights"
    if bits == 4:
        nibbles = np.int8(codes).view(np.uint8).ravel() & 15
        model.graph.tensors[1].type, model.file.buffers[1].data = (
            schema.TensorType.INT4,
            nibbles[::2] | nibbles[1::2] << 4,
        )
    return model


@pytest.mark.parametrize(("bits", "first", "lowest"), [(8, 1, -127), (8, -128, -127), (4, 1, -7), (4, -8, -8)])
def test_weights_stay_within_what_the_format_allows(saved, bits, first, lowest):
    model = dense_layer([[first, 2, 3, 4], [-1, -2, -3, -4]], bits)
    network, values = load_tflite(bytes(model)), np.float32([[first / 8, -99, 99, 0.5], [-0.25, 0, 0.75, -16]])
    tuned = network.with_parameters({"weights": values})
    assert tuned.constants["weights"].data.tolist() == [[first, lowest, 2 ** (bits - 1) - 1, 4], [-2, 0, 6, lowest]]
    assert_litert_agrees(saved(tuned), tuned, model.values)
    x = np.int8([[4, 5, 6, 4]])
    assert_same(network.apply({"weights": values}, x), tuned(x).decode())
    gradient = jax.grad(lambda p: network.apply(p, x).sum())({"weights": values})["weights"]
    assert (gradient[1, 2] != 0, gradient[1, 3] != 0) == (True, False)


def test_nan_is_no_parameter():
    network = load_tflite(bytes(dense_layer([[1, 2]], 8)))
    with pytest.raises(RefopsError, match="parameter 'weights': a value is NaN"):
        network.with_parameters({"weights": np.float32([[1, np.nan]])})
    for apply in network.apply, jax.jit(network.apply):
        assert np.isnan(apply({"weights": np.float32([[1, np.nan]])}, np.int8([[4, 5]]))).all()


def test_a_signature_is_tuned_and_the_other_kept(saved):
    path = FOLDER / "workflows/two_signatures.tflite"
    first, second = (
        found.signatureKey.decode() for found in schema.ModelT.InitFromPackedBuf(path.read_bytes()).signatureDefs
    )
    content = saved(nudged(load_tflite(path, signature=second)), signature=second)
    kept = (load_tflite(model, signature=first).constants.values() for model in (content, path))
    assert_same(*map(tuple, kept))


@pytest.mark.parametrize(
    "name", ["keras/lstm_unrolled__int16x8", "keras/mobilenetv3_se__int8_intio", "keras/unet__int8_floatio"]
)
def test_converted_models(saved, name):
    network = load_tflite(FOLDER / f"{name}.tflite")
    tuned = nudged(network, 0.02)
    assert_litert_agrees(saved(tuned), tuned, host(tuple(random(x.shape, x.encoding) for x in network.inputs)))


def test_any_other_network_is_refused_and_nothing_is_written(tmp_path):
    path, loaded = tmp_path / "kept.tflite", load_tflite(bytes(classifier_file()))
    path.write_bytes(b"old")
    for network in classifier(), loaded.with_outputs(["first"]):
        with pytest.raises(RefopsError, match=r"<Network of 7 layers.*expected one from load_tflite"):
            save_tflite(network, path)
    with pytest.raises(RefopsError, match="cannot write"):
        refops.save_tflite(loaded, tmp_path / "missing" / "new.tflite")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("kept.tflite", b"old")]


def test_a_parameter_with_no_place_in_the_file_is_refused_by_name(tmp_path):
    model = Model()
    halves = model.add("SPLIT", [np.array(0, np.int32), whole_numbers((2, 4))], ["float32"] * 2, numSplits=2)
    model.add(
        "MUL", [model.add("ADD", [model.input(whole_numbers((1, 4))), halves[0]], "float32"), halves[1]], "float32"
    )
    network = load_tflite(bytes(model))
    name, values = next(iter(network.parameters().items()))
    with pytest.raises(RefopsError, match=f"parameter '{name}' cannot be saved: it is one of several results"):
        save_tflite(network.with_parameters({name: values + 1}), tmp_path / "new.tflite")
