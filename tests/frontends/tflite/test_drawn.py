"""Drawn one-layer models beside the real runtimes."""

import importlib.util

import numpy as np
import pytest
from hypothesis import given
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


def assert_close(got, expected):
    for y, wanted in zip(host(got), expected, strict=True):
        if is_float(wanted):
            np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-5, strict=True)
        else:
            assert_same(y, wanted)


@pytest.mark.parametrize("drawer", DRAWERS, ids=lambda drawer: f"{drawer[0]} {drawer[1]}")
@given(data=st.data())
def test_drawn(drawer, data):
    runtime = drawer[1]
    require(runtime == "litert" or importlib.util.find_spec("tflite_micro"), "tflite-micro is not installed")
    model = drawn_model(data, *drawer)
    network = load_tflite(bytes(model))
    model.declare_shapes(network)
    expected = runtimes.start(runtime, bytes(model), len(network.outputs))(*model.values)
    assert_close(network(*model.values, arithmetic=runtime), expected)
    if THOROUGH and data.draw(st.integers(0, 19)) == 19:  # compiling takes far longer than the rest
        assert_close(network.compile("jax", runtime)(*model.values), expected)
