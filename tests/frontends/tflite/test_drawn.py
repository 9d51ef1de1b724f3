"""Drawn one-layer models beside the real runtimes."""

import importlib.util

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refops import load_tflite
from tests.conftest import THOROUGH, require
from tests.frontends.tflite import drawn_recurrent, drawn_stablehlo  # noqa: F401
from tests.frontends.tflite.drawn import DRAWERS
from tests.support import runtimes
from tests.support.drawing import Draw
from tests.support.tensors import assert_same, host, is_float


def drawn_model(data, kind, runtime, types, make):
    draw = Draw(data, types)
    draw.runtime = runtime
    return make(draw, kind)


def frames_for(model, count):
    """The model's own values, and then those shifted along, with every other frame negated."""
    return [np.stack([np.roll(x, i) * (-1) ** i if i and x.ndim else x for i in range(count)]) for x in model.values]


def assert_close(got, expected):
    for y, wanted in zip(host(got), expected, strict=True):
        if is_float(wanted):
            largest = abs(wanted[abs(wanted) < 1e8]).max(initial=1)  # an empty segment holds the largest float
            np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-5 * largest, strict=True)
        else:
            assert_same(y, wanted)


@pytest.mark.parametrize("drawer", DRAWERS, ids=lambda drawer: f"{drawer[0]} {drawer[1]}")
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_drawn(drawer, data):
    runtime = drawer[1]
    require(runtime != "tflite-micro" or importlib.util.find_spec("tflite_micro"), "tflite-micro is not installed")
    model = drawn_model(data, *drawer)
    network = load_tflite(bytes(model))
    model.declare_shapes(network)
    frames = frames_for(model, 4 if network.states else 1)
    expected = runtimes.start(runtime, bytes(model), len(network.outputs)).feed(*frames)
    with_jax = THOROUGH and data.draw(st.integers(0, 29)) == 29  # compiling takes far longer than the rest
    for backend in ("numpy", "jax") if with_jax else ("numpy",):
        assert_close(network.compile(backend, runtime).stream().feed(*frames), expected)
