"""Where a real runtime is at fault, refops gives the right value, and `compare` names the fault."""

import numpy as np
import pytest

import refops
from refops import Encoding, QTensor
from tests.arithmetics.layers import S8, S16, Release
from tests.conftest import require_runtime
from tests.support.tensors import random
from tests.support.tflite_files import one_layer

WEIGHTS = Encoding("qsymm_s8", 0.01)
BY_COLUMN = Encoding("qsymm_s8", [0.01, 0.02], axis=1)
CODES = Encoding(S8, 0.1)
FAULTS = {
    "several batch axes": (
        "litert",
        one_layer("BATCH_MATMUL", [random((2, 3, 4, 5))], [random((5, 6), WEIGHTS, low=-127)], "float32"),
    ),
    "a scale for each channel as 0": (
        "litert",
        one_layer(
            "BATCH_MATMUL", [random((9, 5), Encoding(S16, 1e-4))], [random((5, 2), BY_COLUMN)], Encoding(S16, 1e-3)
        ),
    ),
    "a tiny quotient": (
        "tflite-micro",
        one_layer("DIV", [random((900,), CODES), random((900,), CODES, low=1)], [], CODES),
    ),
}


def assert_near_formula(network, inputs, arithmetic):
    got, formula = (network(*inputs, arithmetic=name) for name in (arithmetic, "armnn"))
    got, formula = (y.decode() if isinstance(y, QTensor) else y for y in (got, formula))
    np.testing.assert_allclose(got, formula, atol=0.02 * abs(formula).max())


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_and_not_followed(words):
    arithmetic, model = FAULTS[words]
    require_runtime(arithmetic)
    network = refops.load_tflite(bytes(model))
    model.declare_shapes(network)
    dump = {network.outputs[0].name: Release(arithmetic).run(model)[0]}
    assert words in str(refops.compare(network, model.values, dump, arithmetic=arithmetic).mismatches[0].cause)
    assert_near_formula(network, model.values, arithmetic)


def test_a_weight_of_minus_128_keeps_its_sign():
    weights = QTensor(np.full((2, 32), -128, np.int8), WEIGHTS)
    model = one_layer("FULLY_CONNECTED", [-abs(random((3, 32)))], [weights, None], "float32")
    assert_near_formula(refops.load_tflite(bytes(model)), model.values, "litert")
