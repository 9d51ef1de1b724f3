import importlib.metadata
import pickle

import dask.array as da
import jax
import numpy as np
import pytest

import refops
from refops import Accumulator, Arithmetic, Encoding, RefopsError, Rescale, TensorHandle, ops
from tests.support.networks import PROBABILITIES, classifier, samples
from tests.support.tensors import assert_same, host, random

NET, XS = classifier(), samples(5)
MICRO = Arithmetic.named("tflite-micro")
NPU = MICRO.replace(name="npu", rescale=Rescale(6, "floor"), accumulator=Accumulator(18, "saturate"))


def one_hot(xp, call, x):
    return xp.where(x == xp.max(x, axis=call.op.axis, keepdims=True), 1000, -1000)


def halved_sum(xp, call, x, y):
    if call.op.operation != "add":
        return NotImplemented
    return (xp.astype(x, xp.int32) + xp.astype(y, xp.int32)) >> 1


def test_it_is_a_value():
    own = NPU.replace(kernels={ops.Softmax: one_hot}, layers={"first": "litert"})
    again = NPU.replace(layers={"first": Arithmetic.named("litert")}).replace(kernels={ops.Softmax: one_hot})
    assert {own, again, pickle.loads(pickle.dumps(own))} == {own}
    assert own != NPU != NPU.replace(accumulator=Accumulator(18))
    assert NPU.replace(name=MICRO.name, rescale=MICRO.rescale, accumulator=MICRO.accumulator) == MICRO


def test_it_goes_wherever_a_name_does():
    def own(xp, call, x):  # not importable, as in a user's script
        return one_hot(xp, call, x)

    npu = NPU.replace(kernels={ops.Softmax: own})
    net = NET.with_outputs(["scores", "softmax"])
    wanted = [np.stack(column) for column in zip(*(host(net(x, arithmetic=npu)) for x in XS), strict=True)]
    assert (wanted[0] != NET.with_outputs(["scores"]).compile("numpy", MICRO).map(XS).data).any()
    assert_same(wanted[1], np.where(wanted[0] == wanted[0].max(-1, keepdims=True), 127, -128).astype(np.int8))
    assert_same(net.compile("jax", npu).map(XS), wanted)
    assert_same([y.data.compute() for y in net.compile("numpy", npu).map(da.from_array(XS))], wanted)
    assert_same(net.apply({}, XS[0], arithmetic=npu)[1], refops.QTensor(wanted[1][0], PROBABILITIES).decode())
    assert np.any(jax.grad(lambda p: net.apply(p, XS[0], arithmetic=npu)[0].sum())(NET.parameters())["scores/weights"])


def test_a_named_layer_has_its_own():
    mixed = NET.trace(XS[0], arithmetic=NPU.replace(layers={"first": "armnn"}))
    assert_same(mixed["first"], NET.trace(XS[0])["first"])
    second = NET.layers[1]
    operands = [mixed["first"], *(NET.constants[x.name] for x in second.inputs[1:])]
    wanted = second.activation(second.op(*operands, to=second.call.to, arithmetic=NPU), to=second.call.to)
    assert_same(mixed["second"], wanted)
    with pytest.raises(RefopsError, match=r"layers of 'npu' is 'frist', expected that of a layer, such as 'first'"):
        NET(XS[0], arithmetic=NPU.replace(layers={"frist": "armnn"}))


def test_a_workload_goes_by_its_name():
    x, npu = random((2, 9), PROBABILITIES), NPU.replace(kernels={ops.Softmax: one_hot}, layers={"a": "litert"})
    for name, arithmetic in ("a", "litert"), ("b", npu):
        target = TensorHandle(x.info)
        refops.Workload(ops.Softmax(), [x], [target], name=name, arithmetic=npu).execute()
        assert_same(target.read(), ops.Softmax()(x, to=PROBABILITIES, arithmetic=arithmetic))


def test_a_kernel_may_decline_and_is_followed_by_the_activation():
    s8, npu = Encoding("qasymm_s8", 0.1, 3), MICRO.replace(kernels={ops.ElementwiseBinary: halved_sum})
    x, y, mul = random((50,), s8, 1), random((50,), s8, 2), ops.ElementwiseBinary(operation="mul")
    assert_same(mul(x, y, to=s8, arithmetic=npu), mul(x, y, to=s8, arithmetic=MICRO))
    builder, add, relu = (
        refops.NetworkBuilder(),
        ops.ElementwiseBinary(operation="add"),
        ops.Activation(function="relu"),
    )
    net = builder.build(builder.add(add, builder.input("x", x.info), y, to=s8, activation=relu))
    assert net(x, arithmetic=npu).data.tolist() == np.maximum((x.data.astype(int) + y.data) >> 1, 3).tolist()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda xp, call, x: x[0, :], r"the shape of its result is \(9,\), expected \(2, 9\)"),
        (lambda xp, call, x: x / 2, "the type of its result is float"),
        (lambda xp, call, x: None, "its result is None"),
    ],
)
def test_a_kernels_wrong_result_is_refused(kernel, message):
    with pytest.raises(RefopsError, match=message):
        ops.Softmax()(
            random((2, 9), PROBABILITIES), arithmetic=MICRO.replace(kernels={ops.Softmax: kernel}), to=PROBABILITIES
        )


def test_a_users_class_gets_no_kernel_by_its_name_or_its_base():
    class Softmax(ops.Softmax):
        def kernel(self, xp, x):
            return -x

    with pytest.raises(RefopsError, match="a quantized Softmax has no integer kernel"):
        Softmax()(random((2, 9), PROBABILITIES), to=PROBABILITIES, arithmetic="litert")


def test_rounding_governs_the_encoding_of_real_values():
    x, to = np.float32([0.5, 1.5, -2.5, 0.75]), Encoding("qasymm_s8", 1.0)
    for rounding, wanted in ("half_even", [0, 2, -2, 1]), ("floor", [0, 1, -3, 0]):
        assert ops.Quantize()(x, to=to, arithmetic=MICRO.replace(rounding=rounding)).data.tolist() == wanted


def test_constants_fold_in_the_chosen_arithmetic():
    builder, to = refops.NetworkBuilder(), Encoding("qasymm_s8", 1.0)
    folded = builder.add(ops.Quantize(), np.float32([0.75]), to=to)
    net = builder.build(builder.add(ops.Concat(axis=0), folded, builder.input("x", refops.TensorInfo((1,), to))))
    assert net(np.int8([9])).data.tolist() == [1, 9]
    assert net(np.int8([9]), arithmetic=MICRO.replace(rounding="floor")).data.tolist() == [0, 9]


def test_a_package_can_name_one(monkeypatch):
    point = importlib.metadata.EntryPoint("packaged", f"{__name__}:NPU", "refops.arithmetics")
    monkeypatch.setattr(importlib.metadata, "entry_points", importlib.metadata.EntryPoints([point]).select)
    assert Arithmetic.named("packaged") is NPU
    with pytest.raises(RefopsError, match=r"arithmetic is 'other', expected one of 'armnn', .*'packaged'"):
        Arithmetic.named("other")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"accumulator": Accumulator(24)}, "rescale is missing"),
        ({"acumulator": Accumulator(24)}, "a field's name is 'acumulator'"),
        ({"kernels": {"Softmax": one_hot}}, "an operator's class"),
        ({"kernels": {ops.Softmax: 3}}, "expected a function"),
        ({"layers": {"first": "nothing"}}, "arithmetic is 'nothing'"),
        ({"rescale": "floor"}, "expected a Rescale"),
    ],
)
def test_what_would_have_no_effect_is_refused(changes, message):
    with pytest.raises(RefopsError, match=message):
        Arithmetic.named("armnn").replace(**changes)
