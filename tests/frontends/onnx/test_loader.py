"""Loading: shapes, names, external data, functions and refusals; and that the rest of refops works on the result."""

import functools
import pickle

import jax
import numpy as np
import onnx
import pytest
from onnx import helper

import refops
from refops import Accumulator, Arithmetic, RefopsError, Rescale
from tests.support import onnx_models
from tests.support.cases import FOLDER
from tests.support.onnx_models import Graph, run, samples_for


def load(model, **options):
    return refops.load_onnx(model.SerializeToString(), **options)


def dense(shape=("batch", 3)):
    g = Graph()
    return g.model(g.MatMul(g.input("x", shape), g.constant(np.ones((3, 400), np.float32), "w"), name="y"))


@functools.cache
def resnet():
    return onnx_models.quantized(onnx_models.small_resnet(), "qdq", "int8", per_channel=True)


def test_load_goes_by_the_content(tmp_path):
    tflite = FOLDER / "workflows/real_input.tflite"
    (tmp_path / "a.tflite").write_bytes(dense().SerializeToString())
    (tmp_path / "b.onnx").write_bytes(tflite.read_bytes())
    assert refops.load(tmp_path / "a.tflite").arithmetic.name == "onnxruntime"
    assert refops.load(tmp_path / "b.onnx").arithmetic.name == "armnn"
    assert refops.load(dense().SerializeToString(), input_shapes={"x": (5, 3)}).outputs[0].shape == (5, 400)
    with pytest.raises(RefopsError, match=r"signature=? is for \.tflite models"):
        refops.load(tmp_path / "a.tflite", signature="encode")
    with pytest.raises(RefopsError, match=r"\.tflite.*\.onnx"):
        refops.load(b"neither of the two")


def test_an_open_batch_is_one():
    (x,) = load(dense()).inputs
    assert (x.shape, x.dynamic_axes, x.index) == ((1, 3), (0,), None)


def test_other_open_sizes_must_be_given_once():
    g = Graph()
    model = g.model(g.Add(g.input("a", ("batch", "length")), g.input("b", ("batch", "length"))))
    with pytest.raises(RefopsError, match=r"input 'a' and 1 more: the shape is \(batch, length\).*input_shapes"):
        load(model)
    assert [x.shape for x in load(model, input_shapes={"b": (2, 7)}).inputs] == [(2, 7), (2, 7)]
    with pytest.raises(RefopsError, match="expected rank 2"):
        load(model, input_shapes={"b": (7,)})
    with pytest.raises(RefopsError, match=r"'c', expected one of \['a', 'b'\]"):
        load(model, input_shapes={"c": (2, 7)})


def test_shape_chains_fold_and_names_stay():
    g = Graph()
    x = g.input("0", (2, 3, 4))
    shape = g.Concat(g.Slice(g.Shape(x), np.int64([0]), np.int64([1])), np.int64([-1]), axis=0)
    network = load(g.model(g.Identity(g.Reshape(x, shape, name="7"), name="1")))
    assert {name: y.shape for name, y in network.trace(g.normal(2, 3, 4)).items()} == {"7": (2, 12), "1": (2, 12)}


def test_one_error_has_every_cause():
    g = Graph()
    x = g.input("x", (1, 2, 4, 4))
    outputs = [
        g.Det(x),
        g.Det(x),
        g.Relu(x, novel=1),
        g.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1],
        g.Cast(x, to=11),
    ]
    with pytest.raises(RefopsError) as caught:
        load(g.model(*outputs))
    assert str(caught.value).splitlines()[1:] == [
        "  layer 0 'det0' (Det) and 1 more: the operator is not supported",
        "  layer 2 'relu2' (Relu): the attribute novel is not supported",
        "  layer 3 'maxpool3_0' (MaxPool): output 1 is not supported",
        "  layer 4 'cast4' (Cast): the attribute to is float64, which is not supported",
    ]


def saved_apart(folder, location="weights.bin"):
    folder.mkdir()
    model = dense()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    model.graph.initializer[0].external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    path = saved_apart(tmp_path / "model")
    np.testing.assert_array_equal(refops.load(path)(np.float32([[1, 2, 3]])), np.full((1, 400), 6))
    with pytest.raises(RefopsError, match="from its path, not its bytes"):
        refops.load(path.read_bytes())
    path.with_name("weights.bin").write_bytes(b"short")
    with pytest.raises(RefopsError, match="the data of tensor 'w' cannot be read"):
        refops.load(path)


@pytest.mark.parametrize("location", ["../other/weights.bin", "{other}", "link", "missing", "."])
def test_external_data_stays_in_the_folder(tmp_path, location):
    other = saved_apart(tmp_path / "other").with_name("weights.bin")
    path = saved_apart(tmp_path / "model", location.format(other=other))
    path.with_name("link").symlink_to(other)
    with pytest.raises(RefopsError, match="inside the model's folder"):
        refops.load(path)


def with_functions(calls):
    """`calls` has, for each function, the two that it calls. The graph calls the first."""
    g = Graph()
    model = g.model(g.node("local.f0", g.input("x", (3,))))
    for number, kinds in enumerate(calls):
        body = Graph()
        body.node(kinds[1], body.node(kinds[0], "in"), name="out")
        model.functions.append(
            helper.make_function("local", f"f{number}", ["in"], ["out"], body.nodes, model.opset_import)
        )
    return model


def test_functions_are_inlined():
    network = load(with_functions([("local.f1", "Neg"), ("Relu", "Sqrt")]))
    np.testing.assert_array_equal(network(np.float32([-1, 4, 9])), [0, -2, -3])


@pytest.mark.parametrize(("given", "slope"), [({}, 0.5), ({"slope": 0.25}, 0.25)])
def test_a_functions_attributes(given, slope):
    g, inner = Graph(), helper.make_node("LeakyRelu", ["in"], ["out"])
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    model = g.model(g.node("local.leaky", g.input("x", (1,)), **given))
    defaults = [helper.make_attribute("slope", 0.5)]
    model.functions.append(
        helper.make_function("local", "leaky", ["in"], ["out"], [inner], model.opset_import, attribute_protos=defaults)
    )
    assert load(model)(np.float32([-1])) == -slope


def test_functions_that_recurse_or_multiply_are_refused():
    with pytest.raises(RefopsError, match="the depth of its functions"):
        load(with_functions([("local.f0", "Neg")]))
    with pytest.raises(RefopsError, match="the size of its functions"):
        load(with_functions([*((f"local.f{i + 1}",) * 2 for i in range(30)), ("Neg", "Neg")]))


def test_limits():
    with pytest.raises(RefopsError, match="raise max_tensor_elements"):
        load(dense(), max_tensor_elements=1000)
    inner = Graph()
    graph = inner.graph(inner.Neg("x"))
    for depth in range(3):
        g, other = Graph(prefix=f"{depth}"), Graph(prefix=f"other{depth}")
        y = g.If(np.array(True), then_branch=graph, else_branch=other.graph(other.Abs("x")))
        graph = g.graph(y)
    g.input("x", (1,))
    assert load(g.model(y), max_nesting=3)(np.float32([2])) == -2
    with pytest.raises(RefopsError, match="raise max_nesting"):
        load(g.model(y), max_nesting=2)


def test_a_quantized_input_has_its_encoding():
    g = Graph()
    x = g.Transpose(g.input("x", (2, 3), np.uint8))
    (given,) = load(g.model(g.DequantizeLinear(x, np.float32(0.5), np.uint8(7)))).inputs
    assert given.encoding == refops.Encoding("qasymm_u8", 0.5, 7)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_map_after_pickling(backend):
    samples = samples_for(resnet(), 3)
    expected = [run(resnet(), x, activations="int8")["logits"] for x in samples]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(load(resnet()))).compile(backend).map(samples), expected)


@pytest.mark.parametrize("arithmetic", ["armnn", "litert", "tflite-micro", "xnnpack"])
def test_other_arithmetics_run_the_same_graph(arithmetic):
    network, (x,) = load(resnet()), samples_for(resnet(), 1)
    step = network.layers[-1].inputs[0].encoding.scale
    np.testing.assert_allclose(network(x, arithmetic=arithmetic), network(x), atol=4 * step)


def test_compare_finds_the_layer_where_a_device_differs():
    network, (x,) = load(resnet()), samples_for(resnet(), 1)
    dump = run(resnet(), x, names=onnx_models.names_in(resnet(), network), activations="int8")
    assert refops.compare(network, [x], dump).first_mismatch is None
    name = network.layers[3].name
    npu = Arithmetic.named("onnxruntime").replace(rescale=Rescale(8, "floor"), accumulator=Accumulator(24))
    report = refops.compare(network, [x], network.trace(x, arithmetic=network.arithmetic.replace(layers={name: npu})))
    assert report.first_mismatch == name


def test_a_relu_that_the_quantizer_deleted_is_no_noise():
    network = load(resnet())
    assert [layer.label for layer in network.layers[3:6]] == [
        "Convolution2d+relu",
        "Convolution2d",
        "ElementwiseBinary(add)+relu",
    ]
    report = refops.quantization_error(network, [samples_for(resnet(), 2, seed=0)])
    assert min(x.own_snr for x in report.layers) > 30


def test_the_numbers_in_a_formula_are_no_parameters():
    g = Graph()
    network = load(g.model(g.LayerNormalization(g.input("x", (2, 3)), g.constant(np.ones(3, np.float32), "gain"))))
    assert list(network.parameters()) == ["gain"]
    x = g.normal(2, 3)
    np.testing.assert_allclose(network.apply({"gain": np.float32([2, 2, 2])}, x), 2 * network(x), rtol=1e-6)


@pytest.mark.parametrize("quantize", [onnx_models.quantized, onnx_models.dynamically_quantized])
def test_gradients_pass_through_quantization_on_jax(quantize):
    g = Graph()
    first, second = g.normal(6, 8), g.normal(8, 4)
    model = g.model(g.MatMul(g.MatMul(g.input("x", (16, 6)), first), second), opset=17)
    network, (x,) = load(quantize(model)), samples_for(model, 1, seed=0)
    gradient = jax.grad(lambda x: network.apply(network.parameters(), x).sum())(x * 0.9)
    np.testing.assert_allclose(gradient, np.tile((first @ second).sum(axis=1), (16, 1)), atol=0.5)
