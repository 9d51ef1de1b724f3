"""Files as converters write them, and files that must be refused."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from refops import Encoding, QTensor, RefopsError, load_tflite
from refops.frontends.tflite.loader import list_tflite
from tests.support.networks import classifier, classifier_file, samples
from tests.support.tensors import S8, assert_same, random
from tests.support.tflite_files import Model, one_layer

X, F = samples(1)[0], "float32"


def by_offset(model):
    """The buffers follow the flatbuffer. Their offsets take the same room whatever they are."""
    contents = [bytes(buffer.data) for buffer in model.file.buffers[1:]]
    for _ in range(2):
        start = len(bytes(model))
        for buffer, content in zip(model.file.buffers[1:], contents, strict=True):
            buffer.data, buffer.offset, buffer.size = None, start, len(content)
            start += len(content)
    return bytes(model) + b"".join(contents)


def changing(things, **fields):
    def change(model):
        for thing in things(model):
            vars(thing).update(fields)
        return bytes(model)

    return change


QUIRKS = {
    "plain": bytes,
    "buffers by offset": by_offset,
    "old opcodes": changing(lambda model: model.file.operatorCodes, builtinCode=0),
    "new opcodes": changing(lambda model: model.file.operatorCodes, deprecatedBuiltinCode=0),
    "no names": changing(lambda model: model.graph.tensors, name=None),
    "one name": changing(lambda model: model.graph.tensors, name="same"),
    "bias axis": changing(
        lambda model: (t.quantization for t in model.graph.tensors if t.shape == [40]), quantizedDimension=3
    ),
    "unscaled bias": changing(lambda model: (t for t in model.graph.tensors if t.type == 2), quantization=None),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_the_same_network(quirk):
    network = load_tflite(QUIRKS[quirk](classifier_file()))
    assert_same(tuple(network.trace(X).values()), tuple(classifier().trace(X).values()))


def test_a_channel_whose_scale_is_zero():
    weights = QTensor(np.int8([[5, 5], [1, 2]]), Encoding("qsymm_s8", [1, 0.5], axis=0))
    model = one_layer("FULLY_CONNECTED", [np.float32([[2, 4]])], [weights], F)
    model.graph.tensors[1].quantization.scale[0] = 0
    assert load_tflite(bytes(model))(*model.values).tolist() == [[0, 5]]


def test_float16_weights_and_shape_chains_are_folded():
    model, weights = Model(), random((3, 6), "float16")
    x = model.input(random((1, 2, 3)), name="x", shapeSignature=[-1, 2, 3])
    batch = model.add("STRIDED_SLICE", [model.add("SHAPE", [x], "int32"), [0], [1], [1]], "int32", shrinkAxisMask=1)
    flat = model.add("RESHAPE", [x, model.add("PACK", [batch, np.array(6, np.int32)], "int32", valuesCount=2)], F)
    model.add("FULLY_CONNECTED", [flat, model.add("DEQUANTIZE", [weights], F)], F)
    network, x = load_tflite(bytes(model), input_shapes={"x": (5, 2, 3)}), random((5, 2, 3))
    assert [layer.op.name for layer in network.layers] == ["Reshape", "FullyConnected"]
    np.testing.assert_allclose(network(x), x.reshape(5, 6) @ np.float64(weights).T, atol=1e-5)


def test_dynamic_axes_are_shown_until_a_shape_is_given():
    model = Model()
    model.add("RELU", [model.input(random((1, 1, 4)), name="x", shapeSignature=[1, -1, 4])], F)
    network = load_tflite(bytes(model))
    assert (network.inputs[0].dynamic_axes, "1x1(any)x4" in str(network)) == ((1,), True)
    assert load_tflite(bytes(model), input_shapes={"x": (1, 6, 4)}).inputs[0].dynamic_axes == ()


def test_a_transposed_convolutions_shape_may_be_an_input():
    model, shape = Model(), np.int32([1, 4, 4, 1])
    operands = [model.input(shape), np.ones((1, 2, 2, 1), F), model.input(np.ones((1, 2, 2, 1), F))]
    model.graph.tensors[model.add("TRANSPOSE_CONV", operands, F, strideH=2, strideW=2)].shape = list(shape)
    network = load_tflite(bytes(model))
    assert_same(network(*model.values), np.ones(shape, F))
    with pytest.raises(RefopsError, match="as declared"):
        network(shape + 1, model.values[1])


def test_one_error_lists_everything_unsupported():
    model = Model()
    y = model.add("FAKE_QUANT", [model.input(random((2, 2)))], F, narrowRange=True)
    y = model.add("UNIQUE", [model.add("Mine", [y], F)], F)
    y = model.add("FULLY_CONNECTED", [y, model.constant(random((2, 2)), sparsity=schema.SparsityParametersT())], F)
    y = model.add("ADD", [y, y], F, fusedActivationFunction=5)
    model.graph.tensors[model.add("CAST", [y], F)].type = schema.TensorType.COMPLEX64
    for tensor in model.graph.tensors:
        tensor.shape = [2, 2]
    with pytest.raises(
        RefopsError, match=r"(?s)layer 0 .*narrow_range.*layer 1 .*'Mine'.*UNIQUE.*traversal.*SIGN_BIT.*COMPLEX64"
    ):
        load_tflite(bytes(model))


def test_refusals_are_grouped_by_cause():
    model = Model()
    y = model.input(random((2, 2)))
    for i in range(300):
        y = model.add("ADD", [y, y], F, fusedActivationFunction=5) if i % 3 else model.add("Mine", [y], F)
        vars(model.graph.tensors[y]).update(shape=[2, 2], name=f"{'long/' * 99}{i}")
    with pytest.raises(RefopsError) as error:
        load_tflite(bytes(model))
    _, mine, add = str(error.value).splitlines()
    assert "'Mine') and 99 more" in mine
    assert "(ADD) and 199 more" in add
    assert len(str(error.value)) < 500


def test_a_model_that_cannot_load_is_listed():
    model = Model()
    y = model.add("Mine", [model.add("NEG", [model.input(random((2,)))], F)], F)
    model.graph.tensors[y].shape = [2]
    model.add("ABS", [y], F)
    listing = list_tflite(bytes(model))
    found = [(entry.kind, bool(entry.causes), entry.layers) for entry in listing.entries]
    assert found == [("NEG", False, ["t1"]), ("CUSTOM 'Mine'", True, []), ("ABS", False, ["t3"])]
    assert [layer.name for layer in listing.network.layers] == ["t1", "t3"]


def test_float_arithmetic_on_constants_is_left_to_the_arithmetic_but_can_give_a_shape():
    model = Model()
    x = model.input(random((2, 3)))
    sizes = model.add("MUL", [model.add("CAST", [model.add("SHAPE", [x], "int32")], F), np.float32([1.5, 0.75])], F)
    model.add("RESHAPE", [x, model.add("CAST", [sizes], "int32")], F)
    network = load_tflite(bytes(model))
    assert network.outputs[0].shape == (3, 2)
    assert [layer.op.name for layer in network.layers] == ["Cast", "ElementwiseBinary", "Cast", "Reshape"]


def test_a_cycle():
    model = classifier_file()
    model.graph.operators[0].inputs[0] = model.graph.operators[1].outputs[0]
    with pytest.raises(RefopsError, match="cycle"):
        load_tflite(bytes(model))


def test_the_size_limit_can_be_raised():
    content = bytes(one_layer("TILE", [random((1,), S8)], [[2**26 + 1]], S8))
    with pytest.raises(RefopsError, match="max_tensor_elements"):
        load_tflite(content)
    assert load_tflite(content, max_tensor_elements=2**27).outputs[0].shape == (2**26 + 1,)


@pytest.mark.parametrize(
    "content", [b"", b"\x89PNG\r\n\x1a\n" * 9, bytes(classifier_file())[:900]], ids=["empty", "foreign", "cut"]
)
def test_what_is_no_model(content):
    with pytest.raises(RefopsError, match=r"identifier|truncated"):
        load_tflite(content)


def test_a_shape_other_than_the_declared_one():
    model = classifier_file()
    model.graph.tensors[0].shape[1] = 9
    for tensor in model.graph.tensors:
        tensor.shapeSignature = [-1, *tensor.shape[1:]]
    with pytest.raises(RefopsError, match=r"expected \(-1, 8, 8, 40\), as the file declares"):
        load_tflite(bytes(model))


def test_a_missing_file(tmp_path):
    with pytest.raises(RefopsError, match=r"cannot read .*absent\.tflite"):
        load_tflite(tmp_path / "absent.tflite")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_layer("SIN", [random((2,), S8)], [], S8), r"ElementwiseUnary\(sin\) has no integer kernel"),
        (one_layer("ADD", [random((2,), S8)] * 2, [], S8, fusedActivationFunction=4), "fused activation is tanh"),
        (one_layer("SOFTMAX", [random((2,), S8)], [], S8, beta=1.0), "the output is"),
    ],
)
@pytest.mark.parametrize("arithmetic", ["litert", "tflite-micro"])
def test_integer_arithmetic_never_falls_back_to_float(model, message, arithmetic):
    with pytest.raises(RefopsError, match=f"layer 't[0-9]': .*{message}"):
        load_tflite(bytes(model)).compile(arithmetic=arithmetic)
