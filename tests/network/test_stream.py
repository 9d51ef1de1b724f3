"""Expected values come from loops in plain NumPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refops
from refops import RefopsError, TensorInfo, ops
from tests.support import compiling
from tests.support.tensors import assert_same

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "jax"])
ADD, MUL = (ops.ElementwiseBinary(operation=name) for name in ("add", "mul"))


def mixed():
    """A delay line, a running total that it feeds, two states that swap, a plain delay, and a counter."""
    builder = refops.NetworkBuilder()
    x = builder.input("x", TensorInfo((1, 2), "int32"))
    line = builder.state("line", np.int32([[1, 2], [3, 4]]))
    window = builder.add(ops.Concat(axis=0), line, builder.add(MUL, x, np.int32([3])), name="window")
    builder.update(line, builder.add(ops.Slice(begin=(1, 0), size=(2, 2)), window))
    smooth = builder.add(ops.Reduce(operation="sum", axis=0, keep_dims=True), window, name="smooth")

    total = builder.state("total", np.int32([[0, 10]]))
    builder.update(total, now := builder.add(ADD, total, smooth, name="now"))
    a, b = builder.state("a", np.int32([[1, 1]])), builder.state("b", np.int32([[2, 5]]))
    builder.update(a, b)
    builder.update(b, builder.add(ADD, a, x))
    builder.update(last := builder.state("last", np.int32([[7, 7]])), now)
    builder.update(count := builder.state("count", np.int32([0])), builder.add(ADD, count, np.int32([1])))
    return builder.build(builder.add(ADD, builder.add(ADD, now, a), last, name="y"), count, smooth)


def by_hand(frames):
    line, total, a, b, last = (np.int32(x) for x in ([[1, 2], [3, 4]], [[0, 10]], [[1, 1]], [[2, 5]], [[7, 7]]))
    results = []
    for count, x in enumerate(frames):
        window = np.concatenate([line, 3 * x])
        smooth = window.sum(0, np.int32, keepdims=True)
        line, total = window[1:], total + smooth
        results.append((total + a + last, np.int32([count]), smooth))
        a, b, last = b, a + x, total
    return [np.stack(column) for column in zip(*results, strict=True)]


NET = mixed()
FRAMES = np.random.default_rng(0).integers(-9, 9, (600, 1, 2), np.int32)


@BACKENDS
@given(cuts=st.lists(st.integers(1, 599), max_size=3, unique=True))
def test_frames_give_the_same_however_they_are_fed(backend, cuts):
    stream = NET.compile(backend).stream()
    pieces = [stream.feed(frames) for frames in np.split(FRAMES, sorted(cuts))]
    assert_same([np.concatenate(column) for column in zip(*pieces, strict=True)], by_hand(FRAMES))


@BACKENDS
def test_single_frames_mix_with_feeding(backend):
    stream, wanted = NET.compile(backend).stream(), by_hand(FRAMES[:9])
    frame = FRAMES[0].copy()
    assert_same(stream(frame), [y[0] for y in wanted])
    frame[...] = 99
    assert_same(stream.feed(FRAMES[1:8]), [y[1:8] for y in wanted])
    assert stream.feed(FRAMES[:0])[0].shape == (0, 1, 2)
    assert_same(stream(FRAMES[8]), [y[8] for y in wanted])


@BACKENDS
@pytest.mark.parametrize(("kept", "fed", "axis"), [(4, 1, 0), (3, 2, 0), (1, 3, 0), (4, 2, 1)])
def test_a_delay_line(backend, kept, fed, axis):
    def turned(x):
        return np.moveaxis(x, -2, axis - 2)

    values = np.arange(3 * (kept + 300 * fed), dtype=np.int32).reshape(-1, 3)
    builder, frames = refops.NetworkBuilder(), turned(values[kept:].reshape(300, fed, 3))
    line = builder.state("line", turned(values[:kept]))
    window = builder.add(ops.Concat(axis=axis), line, builder.input("x", TensorInfo(frames.shape[1:], "int32")))
    builder.update(line, builder.add(ops.Splitter(sizes=(fed, kept), axis=axis), window)[1])
    stream = builder.build(window, line).compile(backend).stream()
    wanted = np.stack([values[t * fed : t * fed + kept + fed] for t in range(300)])
    for part in slice(0, 2), slice(2, 299), slice(299, 300):
        assert_same(stream.feed(frames[part]), [turned(wanted[part]), turned(wanted[part, :kept])])
    assert_same(stream.state["line"], turned(values[-kept:]))


def test_calls_and_map_start_each_sample_afresh():
    wanted = [np.concatenate(column) for column in zip(*(by_hand(x[None]) for x in FRAMES[:3]), strict=True)]
    assert_same(NET.compile().map(FRAMES[:3]), wanted)
    assert_same(pickle.loads(pickle.dumps(NET))(FRAMES[2]), [y[2] for y in wanted])


@BACKENDS
def test_the_state_can_be_read_set_and_reset(backend):
    stream = NET.compile(backend).stream()
    stream.feed(FRAMES[:5])
    saved, later = stream.state, stream.feed(FRAMES[5:9])
    assert (list(saved), saved["count"].tolist()) == ([x.name for x in NET.states], [5])
    stream.state = saved
    assert_same(stream.feed(FRAMES[5:9]), later)
    stream.reset()
    assert_same(stream.feed(FRAMES[:4]), by_hand(FRAMES[:4]))
    with pytest.raises(RefopsError, match="state 'count': the shape"):
        stream.state = {"count": np.int32([1, 2])}


def test_every_tensor_of_every_frame_is_within_reach():
    windows = NET.with_outputs(["window"]).compile().stream().feed(FRAMES[:4])
    assert_same(windows[3], 3 * FRAMES[1:4, 0])
    run, seen = NET.compile(), []
    run.register_debug_callback(lambda guid, slot, tensor: seen.append((guid, tensor)))
    run.stream().feed(FRAMES[:4])
    guid = next(layer.guid for layer in NET.layers if layer.name == "window")
    assert_same(np.stack([tensor for key, tensor in seen if key == guid]), windows)


def test_exposed_state_is_further_inputs_and_outputs():
    exposed, state = NET.with_state_exposed(), [NET.constants[x.name] for x in NET.states]
    for frame, wanted in zip(FRAMES[:3], by_hand(FRAMES[:3])[0], strict=True):
        y, _, _, *state = exposed(frame, *state)
        assert_same(y, wanted)


def test_feeding_compiles_once_whatever_the_length():
    stream = mixed().compile("jax").stream()
    with compiling.compilations() as found:
        for count in 3, 600, 20:
            stream.feed(FRAMES[:count])
    assert len(found) == 1


@BACKENDS
def test_an_error_leaves_the_state_and_padding_raises_none(backend):
    builder = refops.NetworkBuilder()
    place = builder.state("place", np.int32([0]))
    builder.update(place, builder.add(ADD, place, builder.input("step", TensorInfo((1,), "int32"))))
    stream = (
        builder.build(builder.add(ops.Gather(), np.float32([5, 6, 7]), place, name="pick")).compile(backend).stream()
    )
    with pytest.raises(RefopsError, match="'pick': Gather: indices holds 3"):
        stream.feed(np.ones((4, 1), np.int32))
    assert stream.feed(np.ones((3, 1), np.int32)).tolist() == [[5], [6], [7]]


def test_states_are_checked_and_are_no_parameters():
    builder = refops.NetworkBuilder()
    x, state = builder.input("x", TensorInfo((2,))), builder.state("state", np.zeros(3, np.float32))
    with pytest.raises(RefopsError, match=r"state 'state': its next value is float32 \[2\]"):
        builder.update(state, x)
    with pytest.raises(RefopsError, match="no state"):
        builder.update(x, x)
    assert builder.build(state).parameters() == {}
