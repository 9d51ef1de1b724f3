"""A damaged model is refused, or runs, in every arithmetic."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refops import RefopsError, load_tflite
from refops.arithmetics import ARITHMETICS
from tests.frontends.tflite.programs import PROGRAMS
from tests.frontends.tflite.test_builtins import CASES
from tests.frontends.tflite.test_drawn import DRAWERS, drawn_model
from tests.support.cases import FOLDER
from tests.support.tensors import S16, random
from tests.support.tflite_files import one_layer

SMALL_FILES = [path for path in sorted(FOLDER.glob("*/*.tflite")) if path.stat().st_size < 8000]
MODELS = st.one_of(
    st.sampled_from(CASES).map(lambda case: bytes(case.values[1]())),
    st.sampled_from(SMALL_FILES).map(lambda path: path.read_bytes()),
    st.sampled_from(list(PROGRAMS.values())).map(lambda make: bytes(make())),
    st.builds(lambda data, drawer: bytes(drawn_model(data, *drawer)), st.data(), st.sampled_from(DRAWERS)),
)


def load_and_run(content, arithmetic, most_iterations=100):
    """Anything but a result or a refusal fails the test. It says whether the model ran."""
    with contextlib.suppress(RefopsError):
        network = load_tflite(content, max_iterations=most_iterations)
        results = network(*(np.zeros(x.shape, x.info.dtype) for x in network.inputs), arithmetic=arithmetic)
        results = results if isinstance(results, tuple) else [results]
        assert [y.shape for y in results] == [y.shape for y in network.outputs]
        return True
    return False


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(len(content) // 4) * 4
        word = rng.choice([0, 1, 2, 3, 7, 300, 2**16, 2**31 - 1, 2**31, 2**32 - 1, rng.integers(2**32)])
        if rng.random() < 0.5:
            content[place : place + 4] = int(word).to_bytes(4, "little")
        else:
            content[place + rng.integers(4)] ^= 1 << rng.integers(8)
    return bytes(content)


@settings(max_examples=25 * settings().max_examples)
@given(MODELS, st.sampled_from(list(ARITHMETICS)), st.integers(0, 2**32))
def test_damaged_copies(content, arithmetic, seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        load_and_run(damaged(content, rng), arithmetic)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_a_real_lstm_with_a_damaged_byte(models, arithmetic):
    content = bytearray((models / "trained_lstm_int8.tflite").read_bytes())
    content[12986] = 12
    load_and_run(bytes(content), arithmetic)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_multipliers_that_are_not_finite(arithmetic):
    x = random((4,), S16)
    load_and_run(bytes(one_layer("LEAKY_RELU", [x], [], S16, alpha=-np.inf)), arithmetic)
    difference = one_layer("SUB", [x, x], [], S16)
    difference.graph.tensors[0].quantization.scale = [np.inf]
    load_and_run(bytes(difference), arithmetic)
