import numpy as np
import pytest

import refops
from refops import Encoding, RefopsError, TensorInfo, ops
from tests.support.tensors import random
from tests.support.tflite_files import stored

CODES = Encoding("qasymm_s8", 0.02, 3)
FRAMES = random((12, 1, 16), CODES).data


def recurrent():
    """features = x·A, and memory = [features, memory]·B."""
    builder, weights = refops.NetworkBuilder(), Encoding("qsymm_s8", 0.002)
    x, memory = builder.input("x", TensorInfo((1, 16), CODES)), builder.state("memory", CODES.encode(np.zeros((1, 8))))
    features = builder.add(ops.FullyConnected(), x, random((16, 8), weights), to=CODES, name="features")
    both = builder.add(ops.Concat(axis=1), features, memory, name="both")
    y = builder.add(ops.FullyConnected(), both, random((16, 8), weights, seed=1), to=CODES, name="y")
    builder.update(memory, y)
    return builder.build(y)


NET = recurrent()


def device(state, arithmetic="armnn", corrupt=None):
    """Frame by frame, through the state as an input."""
    exposed, memory, frames = NET.with_state_exposed(), NET.constants["memory"], []
    for i, x in enumerate(FRAMES):
        frames.append(exposed.trace(~x if i == corrupt else x, memory, arithmetic=arithmetic))
        memory = frames[-1]["y"] if state == "carry" else memory
    return {name: np.stack([stored(frame[name]) for frame in frames]) for name in frames[0]}


@pytest.mark.parametrize("names", [("features", "both", "y"), ("y",)])
@pytest.mark.parametrize(("state", "other", "word"), [("carry", "reset", "carried"), ("reset", "carry", "reset")])
def test_state_is_carried_or_reset(state, other, word, names):
    dump = {name: device(state)[name] for name in names}
    assert refops.compare(NET, [FRAMES], dump, state=state).first_mismatch is None
    (wrong,) = refops.compare(NET, [FRAMES], dump, state=other).mismatches
    assert (wrong.cause.kind, wrong.own.index[0]) == ("state", 1)
    assert f"the state is {word}" in str(wrong.cause)


def test_a_layer_that_remembers_a_fault_is_not_blamed():
    report = refops.compare(NET, [FRAMES], device("carry", corrupt=4), state="carry")
    assert [x.verdict for x in report.tensors.values()] == ["mismatch", "inherited", "inherited"]
    assert report.tensors["y"].total.count > 8


def test_identify_carries_state():
    npu = refops.Arithmetic.named("litert").replace(rescale=refops.Rescale(6, "floor"))
    assert npu.rescale in refops.identify(NET, [FRAMES], device("carry", npu), state="carry").rescales


@pytest.mark.parametrize("state", ["carry", "reset"])
def test_noise_with_state(state):
    layers = {x.name: x for x in refops.quantization_error(NET, [FRAMES], state=state).layers}
    dump, weights = device(state), [NET.constants[layer.inputs[1].name].decode() for layer in NET.layers[::2]]
    memory, wanted = np.zeros((1, 8)), []
    for x in FRAMES:
        wanted.append(np.hstack([refops.QTensor(x, CODES).decode() @ weights[0], memory]) @ weights[1])
        memory = wanted[-1] if state == "carry" else memory
    noise = refops.QTensor(dump["y"], CODES).decode() - wanted
    assert layers["y"].total_snr == pytest.approx(
        10 * np.log10(np.square(wanted).sum() / np.square(noise).sum()), abs=0.01
    )


def test_another_word_for_state_is_refused():
    with pytest.raises(RefopsError, match="state is 'keep'"):
        refops.compare(NET, [FRAMES], device("carry"), state="keep")


def test_a_layer_that_holds_networks():
    builder = refops.NetworkBuilder()
    x = builder.input("x", TensorInfo((1, 16), CODES))
    body = builder.build(builder.add(ops.FullyConnected(), x, random((16, 8), Encoding("qsymm_s8", 0.002)), to=CODES))
    builder = refops.NetworkBuilder()
    network = builder.build(builder.add(refops.Composite(body=body), builder.input("x", x.info)))
    assert refops.quantization_error(network, [FRAMES]).layers[0].own_snr == pytest.approx(
        refops.quantization_error(body, [FRAMES]).layers[0].own_snr
    )
    report = refops.compare(network, [FRAMES], {network.outputs[0].name: body.compile().map(FRAMES[::-1])})
    assert report.mismatches[0].cause is None
