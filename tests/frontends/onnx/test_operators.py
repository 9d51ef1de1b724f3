"""Operators with drawn attributes, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import refops
from tests.support.onnx_models import Graph, run, stored

more = settings(max_examples=4 * settings().max_examples)


def assert_agrees(g, outputs, *inputs, opset=21):
    model = g.model(*([outputs] if isinstance(outputs, str) else outputs), opset=opset)
    results = refops.load_onnx(model.SerializeToString())(*inputs)
    expected = run(model, *inputs, optimized=False).values()
    for y, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        np.testing.assert_allclose(stored(y), wanted, atol=3e-5, rtol=1e-4, strict=True)


def lists(low, high, count):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@st.composite
def windows(draw):
    """Spatial sizes, and the attributes of a window that fits them."""
    rank = draw(st.integers(1, 3))
    size, options = draw(lists(1, 3, rank)), {"strides": draw(lists(1, 3, rank))}
    if draw(st.booleans()):
        options |= {"dilations": draw(lists(1, 2, rank)), "pads": [draw(st.integers(0, k - 1)) for k in size * 2]}
    else:
        options["auto_pad"] = draw(st.sampled_from(["VALID", "SAME_UPPER", "SAME_LOWER"]))
        options["strides"] = list(map(min, options["strides"], size))  # else its padding turns negative
    return draw(lists(5, 8, rank)), options | {"kernel_shape": size}


@more
@given(windows(), st.sampled_from([1, 2, 4]), st.booleans())
def test_convolutions(window, groups, is_transposed):
    (sizes, options), g = window, Graph()
    groups = 1 if len(sizes) == 3 else groups
    x = g.input("x", (2, 4, *sizes))
    if is_transposed:
        extra = [int(g.rng.integers(stride)) * ("pads" in options) for stride in options["strides"]]
        weights = g.normal(4, 8 // groups, *options["kernel_shape"])
        y = g.ConvTranspose(x, weights, g.normal(8), group=groups, output_padding=extra, **options)
    else:
        y = g.Conv(x, g.normal(8, 4 // groups, *options["kernel_shape"]), g.normal(8), group=groups, **options)
    assert_agrees(g, y, g.normal(2, 4, *sizes))


@more
@given(windows(), st.sampled_from([None, 0, 1]), st.booleans())
def test_pooling(window, counts_padding, rounds_up):
    (sizes, options), g = window, Graph()
    assume(not (rounds_up and ("auto_pad" in options or (counts_padding and 2 in options["dilations"]))))
    kind = "MaxPool" if counts_padding is None else "AveragePool"
    y = g.node(
        kind, g.input("x", (2, 3, *sizes)), count_include_pad=counts_padding, ceil_mode=int(rounds_up), **options
    )
    assert_agrees(g, y, g.normal(2, 3, *sizes))


@more
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    lists(1, 23, 2),
    st.booleans(),
)
@example("nearest", "half_pixel", "round_prefer_floor", [7, 7], True)  # the scales are over 1, but the shape stays
@example("linear", "half_pixel", "floor", [7, 7], True)
@example("cubic", "asymmetric", "floor", [7, 7], True)
@example("linear", "half_pixel", "floor", [7, 9], True)
@example("nearest", "half_pixel", "floor", [9, 7], True)
@example("nearest", "asymmetric", "round_prefer_ceil", [2, 1], False)  # a place is just under a half
@example("nearest", "half_pixel_symmetric", "floor", [1, 11], False)
def test_resizing(mode, coordinates, nearest, sizes, by_scales):
    g = Graph()
    wanted = [np.float32([1, 1, *(0.2 + np.divide(sizes, 8))])] if by_scales else [None, np.int64([1, 2, *sizes])]
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": nearest}
    assert_agrees(g, g.Resize(g.input("x", (1, 2, 7, 10)), None, *wanted, **options), g.normal(1, 2, 7, 10))


@more
@given(lists(-9, 9, 2), lists(-9, 9, 2), st.lists(st.sampled_from([-3, -1, 1, 2]), min_size=2, max_size=2))
def test_slices(starts, ends, steps):
    g = Graph()
    y = g.Slice(g.input("x", (5, 2, 6)), *map(np.int64, (starts, ends, [-1, 0], steps)))
    assert_agrees(g, y, g.normal(5, 2, 6))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("kind", "option"), [("LSTM", 0), ("LSTM", 1), ("GRU", 0), ("GRU", 1)])
def test_recurrent_layers(direction, kind, option):
    g, count, gates = Graph(), 2 if direction == "bidirectional" else 1, 4 if kind == "LSTM" else 3
    weights = g.normal(count, gates * 3, 4), g.normal(count, gates * 3, 3), g.normal(count, gates * 6)
    operands = [g.input("x", (5, 2, 4)), *weights, None, g.normal(count, 2, 3)]
    options = {"hidden_size": 3, "direction": direction}
    if kind == "LSTM":
        peepholes = g.normal(count, 9) if option else None
        outputs = g.LSTM(*operands, g.normal(count, 2, 3), peepholes, outputs=3, **options)
    else:
        outputs = g.GRU(*operands, outputs=2, linear_before_reset=option, **options)
    assert_agrees(g, outputs, g.normal(5, 2, 4))


OLD = {
    "clip": (9, lambda g, x: g.Clip(x, min=-0.5, max=0.25)),
    "pad": (9, lambda g, x: g.Pad(x, pads=[0, 0, 1, 0, 0, 0, 2, 1], value=3.0)),
    "slice": (9, lambda g, x: g.Slice(x, starts=[1], ends=[-1], axes=[3])),
    "softmax": (11, lambda g, x: g.Softmax(x, axis=1)),
    "log softmax": (11, lambda g, x: g.LogSoftmax(x)),
    "unsqueeze": (11, lambda g, x: g.Unsqueeze(g.ReduceSum(x, axes=[1]), axes=[0])),
    "dropout": (8, lambda g, x: g.Dropout(x, ratio=0.3)),
    "upsample": (9, lambda g, x: g.Upsample(x, np.float32([1, 1, 2, 3]))),
    "bilinear upsample": (7, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0], mode="linear")),
    "resize": (10, lambda g, x: g.Resize(x, np.float32([1, 1, 1.5, 3]))),
    "shrinking resize": (10, lambda g, x: g.Resize(x, np.float32([1, 1, 0.6, 0.7]))),
    "bilinear resize": (10, lambda g, x: g.Resize(x, np.float32([1, 1, 2, 3]), mode="linear")),
}


@pytest.mark.parametrize("name", OLD)
def test_older_opsets(name):
    (opset, build), g = OLD[name], Graph()
    assert_agrees(g, build(g, g.input("x", (1, 3, 4, 5))), g.normal(1, 3, 4, 5), opset=opset)


@pytest.mark.parametrize("sign", [-1, 1])
def test_branches_read_the_graph_around_them(sign):
    g, first, second = Graph(), Graph(1, "a"), Graph(2, "b")
    x, weights = g.input("x", (2, 3)), g.constant(g.normal(3, 3))
    y = g.Tanh(x)
    branches = {
        "then_branch": first.graph(first.MatMul(y, weights, name="inner")),
        "else_branch": second.graph(second.Add(x, second.normal(3), name="inner")),
    }
    computed = g.If(g.Greater(g.ReduceSum(x, keepdims=0), np.float32(0)), **branches)
    known = g.If(g.Equal(g.Size(x), np.int64(6 * sign)), **branches)
    assert_agrees(g, [computed, known], sign * abs(g.normal(2, 3)))


def test_float16_overflows_to_infinity():
    g = Graph()
    x = g.input("x", (2,), np.float16)
    assert_agrees(g, g.Mul(x, x), np.float16([300, 3]))
