import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import Accumulator, Arithmetic, Rescale
from refops.arithmetics import ARITHMETICS
from refops.storage.rounding import ROUNDINGS
from tests.comparison import planted
from tests.comparison.test_causes import NET, X, log_of, real
from tests.support.networks import classifier, samples
from tests.support.tensors import assert_same

MICRO = Arithmetic.named("tflite-micro")
DRAWN = st.builds(
    lambda base, bits, rounding, accumulator: ARITHMETICS[base].replace(
        name="npu", rescale=Rescale(bits, rounding), accumulator=accumulator
    ),
    st.sampled_from(["tflite-micro", "litert", "armnn"]),
    st.integers(4, 32),
    st.sampled_from(ROUNDINGS),
    st.builds(Accumulator, st.integers(14, 32), st.sampled_from(["wrap", "saturate"])),
)


def check_recovers(network, x, arithmetic):
    dump = network.trace(x, arithmetic=arithmetic)
    found = refops.identify(network, [x], dump)
    assert found.arithmetic is not None
    assert_same(list(network.trace(x, arithmetic=found.arithmetic).values()), list(dump.values()))
    return found


@given(DRAWN)
def test_a_drawn_arithmetic(arithmetic):
    found = check_recovers(classifier(), samples(1)[0], arithmetic)
    if found.arithmetic.rescale:
        assert arithmetic.rescale in found.rescales
        assert arithmetic.accumulator in found.accumulators or arithmetic.accumulator.bits >= found.bits


@pytest.mark.parametrize("name", ARITHMETICS)
def test_a_named_arithmetic(models, name):
    found = check_recovers(*real(models, "pretrainedResnet_quant"), name)
    assert ARITHMETICS[name] in (found.arithmetic, *found.bases)


@pytest.mark.parametrize(
    "changes",
    [
        {"accumulator": Accumulator(15, "saturate")},
        {"rescale": Rescale(12, "twice")},
        {"rescale": Rescale(9, "toward_zero"), "accumulator": Accumulator(16)},
    ],
)
def test_only_what_differs_is_changed(changes):
    found = check_recovers(classifier(), samples(1)[0], Arithmetic.named("litert").replace(**changes))
    assert found.changes == changes
    assert pickle.loads(pickle.dumps(found.arithmetic)) == found.arithmetic


def test_another_rounding_of_floats():
    check_recovers(classifier(), samples(1)[0], Arithmetic.named("armnn").replace(rounding="floor"))


def test_what_the_dump_cannot_tell_apart():
    found = check_recovers(NET, X, MICRO.replace(rescale=Rescale(rounding="floor")))
    assert "The dump cannot tell that apart from:" in found.summary()
    assert {x.rounding for x in found.rescales} == {"floor", "toward_zero"}  # a ReLU hides what is negative
    assert {Rescale(24, "floor"), Rescale(32, "floor")} < set(found.rescales)
    assert f"- any accumulator of {found.bits} bits or more, as no sum needed more" in found.summary()
    assert json.loads(found.to_json())["rescale"]["rounding"] == "floor"


def test_a_fault_leaves_no_arithmetic_but_a_closest_one():
    npu = MICRO.replace(rescale=Rescale(8, "floor"))
    found = refops.identify(NET, [X], planted.dump(NET, X, 1, "bias", npu))
    assert (found.arithmetic, found.changes) == (None, {"rescale": npu.rescale})
    assert [(x.name, x.cause.kind) for x in found.closest.mismatches] == [("y1", "bias")]


def test_garbage_has_no_arithmetic():
    rng = np.random.default_rng(0)
    garbage = {name: rng.integers(-128, 128, y.shape) for name, y in NET.trace(X).items()}
    assert refops.identify(NET, [X], garbage).arithmetic is None


def test_many_samples():
    xs, npu = samples(5), MICRO.replace(rescale=Rescale(17, "half_even"))
    network = classifier().with_outputs(layer.name for layer in classifier().layers)
    dump = dict(zip((y.name for y in network.outputs), network.compile("numpy", npu).map(xs), strict=True))
    assert npu.rescale in refops.identify(network, [xs], dump).rescales


def test_an_output_alone_and_first_values(tmp_path):
    npu = MICRO.replace(rescale=Rescale(8, "floor"))
    found = refops.identify(NET, [X], {"y3": NET(X, arithmetic=npu)})
    assert (found.arithmetic.rescale, found.is_thorough) == (npu.rescale, False)
    assert {Rescale(8, "toward_zero"), Accumulator(24)} < {*found.rescales, *found.accumulators}
    found = refops.identify(NET, [X], log_of(NET.trace(X, arithmetic=npu), 200, tmp_path / "serial.log"))
    assert found.arithmetic.rescale == npu.rescale
