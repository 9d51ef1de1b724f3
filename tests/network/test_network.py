import pickle
import subprocess
import sys
import tracemalloc

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refops
from refops import NetworkBuilder, QTensor, RefopsError, TensorInfo, ops
from tests.support.compiling import compilations
from tests.support.networks import IMAGE, classifier, classifier_file, samples
from tests.support.tensors import assert_same, host, random

NET, XS = classifier(), samples(37)


def test_equal_to_armnn(armnn, tmp_path):
    (tmp_path / "model").write_bytes(bytes(classifier_file()))
    for x in XS[:3]:
        assert_same(host(NET(x)), armnn.model(tmp_path / "model", [x], NET.outputs)[1])


@pytest.mark.parametrize("arithmetic", ["armnn", "litert", "tflite-micro"])
@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_every_interface_gives_the_same_bytes(backend, arithmetic):
    wanted = np.stack([NET(x, arithmetic=arithmetic).data for x in XS])
    run = pickle.loads(pickle.dumps(NET.compile(backend, arithmetic)))
    assert_same(run(XS[0]), wanted[0])
    assert_same(run.map(XS), wanted)
    assert_same(run.map(XS[:0]), wanted[:0])
    assert type(run(XS[0]).data) is type(run.map(XS).data) is np.ndarray
    with compilations() as compiled:
        assert_same(run.map(QTensor(XS[:3], IMAGE.encoding)), wanted[:3])
    assert not compiled


@pytest.mark.parametrize("arithmetic", ["armnn", "litert"])
@pytest.mark.parametrize(("xp", "kind"), [(jnp, jax.Array), (array_api_strict, type(array_api_strict.zeros(1)))])
def test_a_call_stays_on_its_inputs_library(xp, kind, arithmetic):
    y = NET(xp.asarray(XS[0]), arithmetic=arithmetic)
    assert isinstance(y.data, kind)
    assert_same(y, NET(XS[0], arithmetic=arithmetic))


def test_trace_gives_each_layers_result():
    tensors = NET.constants | NET.trace(XS[0]) | {"image": QTensor(XS[0], IMAGE.encoding)}
    assert list(NET.trace(XS[0])) == ["first", "second", "add", "pool", "flat", "scores", "softmax"]
    for layer in NET.layers:
        y = layer.op(*(tensors[x.name] for x in layer.inputs), to=layer.outputs[0].encoding)
        assert_same(tensors[layer.name], layer.activation(y, to=y.encoding) if layer.activation else y)


def test_trace_computes_no_more_than_it_needs():
    with refops.Profiler() as profiler:
        assert list(NET.trace(XS[0], names=["second"])) == ["second"]
    assert [(event.name, event.depth) for event in profiler.events] == [("inference", 0), ("first", 1), ("second", 1)]


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_callbacks_see_each_layer(backend):
    run, seen = NET.compile(backend), {}
    run.register_debug_callback(lambda guid, slot, tensor: seen.update({guid: tensor}))
    run(XS[0])
    assert_same(tuple(seen[layer.guid] for layer in NET.layers), tuple(NET.trace(XS[0]).values()))


def test_it_prints_as_a_table():
    assert str(NET).splitlines()[4].split()[:4] == ["2", "ElementwiseBinary(add)", "0,", "1"]


def peak(function):
    tracemalloc.start()
    function()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def test_tensors_are_freed_after_their_last_use():
    builder, x = NetworkBuilder(), random((2**16,))
    y = builder.input("x", TensorInfo(x.shape))
    for _ in range(50):
        y = builder.add(ops.ElementwiseUnary(operation="neg"), y)
    network = builder.build(y)
    assert peak(lambda: network(x)) < 5 * x.nbytes


def test_map_takes_no_more_memory_for_more_samples():
    run, few, many = NET.with_outputs(["pool"]).compile(), samples(2000), samples(8000)
    assert peak(lambda: run.map(many)) < 1.5 * peak(lambda: run.map(few))


def test_constants_are_copied_and_read_only():
    builder, weights = NetworkBuilder(), np.ones((2, 2), np.float32)
    network = builder.build(builder.add(ops.FullyConnected(), builder.input("x", TensorInfo((1, 2))), weights))
    weights[:] = 0
    assert network(np.float32([[1, 2]])).tolist() == [[3, 3]]
    assert not any(value.flags.writeable for value in network.constants.values())


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_outputs_that_are_inputs_constants_or_int64(backend):
    builder = NetworkBuilder()
    x, fixed = builder.input("x", TensorInfo((3,))), builder.add(ops.Fill(shape=(2,), value=7), to="int32")
    run = builder.build(x, fixed, builder.add(ops.ArgMinMax(function="max"), x, to="int64")).compile(backend)
    xs = random((5, 3))
    assert_same(run.map(xs), [xs, np.full((5, 2), 7, np.int32), xs.argmax(1)])
    assert not np.shares_memory(run(xs[0])[0], xs)


def test_a_builder_continues_in_another_process():
    start = """
import pickle, sys, numpy as np, refops
builder = refops.NetworkBuilder()
x = builder.add(refops.ops.FullyConnected(), builder.input("x", refops.TensorInfo((1, 1))), np.float32([[2]]))
pickle.dump((builder, x), sys.stdout.buffer)
"""
    finish = """
import pickle, sys, numpy as np, refops
builder, x = pickle.load(sys.stdin.buffer)
network = builder.build(builder.add(refops.ops.FullyConnected(), x, np.float32([[3]])))
print(network(np.float32([[1]])).item(), len({layer.guid for layer in network.layers}))
"""
    pickled = subprocess.check_output([sys.executable, "-c", start])
    assert subprocess.check_output([sys.executable, "-c", finish], input=pickled).split() == [b"6.0", b"2"]


def test_an_unnamed_layer_costs_the_same_however_many_there_are():
    builder, op = NetworkBuilder(), ops.ElementwiseUnary(operation="neg")
    x, counts = builder.input("x", TensorInfo((1,))), []
    for i in range(1001):
        calls = []
        sys.setprofile((lambda *event, calls=calls: calls.append(None)) if i in (10, 1000) else None)
        x = builder.add(op, x)
        sys.setprofile(None)
        counts.append(len(calls))
    assert x.name == "elementwiseunary_1000"
    assert counts[1000] <= counts[10]


def test_building_validates_each_layer():
    builder = NetworkBuilder()
    x = builder.input("x", IMAGE)
    with pytest.raises(RefopsError, match="layer 'pool': Mean: axis is 7"):
        builder.add(ops.Mean(axis=7), x, name="pool")
    with pytest.raises(RefopsError, match="one from this builder"):
        builder.add(ops.Mean(), NET.inputs[0])
    with pytest.raises(RefopsError, match="name is 'x'"):
        builder.add(ops.Mean(), x, name="x")
    assert len(builder.build(builder.add(ops.Mean(), x, name="pool")).layers) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NET(), "number of inputs is 0"),
        (lambda: NET(XS[0].astype(np.float32)), "input 'image': the type is float32.*encode"),
        (lambda: NET(XS), "input 'image': the shape"),
        (lambda: NET.compile().map(XS[0]), "after an axis of samples"),
        (lambda: NET.trace(XS[0], names=["frist"]), "such as 'first'"),
        (lambda: NET.compile("cuda"), "backend is 'cuda'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RefopsError, match=message):
        call()
