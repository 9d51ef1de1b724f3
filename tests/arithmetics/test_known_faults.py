"""Where a real runtime is at fault, refops gives the right value, and `compare` names the fault."""

import numpy as np
import pytest

import refops
from refops import Encoding, QTensor
from tests.arithmetics.layers import S8, S16, Release
from tests.support.cases import recorded_models
from tests.support.tensors import random
from tests.support.tflite_files import one_layer

WEIGHTS = Encoding("qsymm_s8", 0.01)
NAMED = "The runtime itself can be wrong in"


def findings(network, inputs, outputs, arithmetic):
    dump = {y.name: values for y, values in zip(network.outputs, outputs, strict=True)}
    return "\n".join(refops.compare(network, inputs, dump, arithmetic=arithmetic).first_findings())


@pytest.mark.parametrize("model", recorded_models("runtime-at-fault"), ids=lambda model: model.name)
def test_recorded_faults_are_named(model):
    network = refops.load_tflite(model.path)
    found = [findings(network, model.inputs, model.recorded(name), name) for name in model.arithmetics]
    assert any(found)
    assert all(NAMED in text for text in found if text)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (
            one_layer("BATCH_MATMUL", [random((2, 3, 4, 5))], [random((5, 6), WEIGHTS, low=-127)], "float32"),
            "several batch axes",
        ),
        (
            one_layer(
                "BATCH_MATMUL",
                [random((4, 5), Encoding(S16, 1e-4))],
                [random((5, 2), Encoding("qsymm_s8", [0.01, 0.02], axis=1))],
                Encoding(S16, 1e-3),
            ),
            "a scale for each channel as 0",
        ),
        (
            one_layer(
                "FULLY_CONNECTED",
                [-abs(random((3, 32)))],
                [QTensor(np.full((2, 32), -128, np.int8), WEIGHTS), None],
                "float32",
            ),
            "a weight of -128",
        ),
    ],
)
def test_faults_of_the_real_litert(model, words):
    network, real = refops.load_tflite(bytes(model)), Release("litert").run(model)
    assert words in findings(network, model.values, real, "litert")
    got, formula = (network(*model.values, arithmetic=name) for name in ("litert", "armnn"))
    got, formula = (y.decode() if isinstance(y, QTensor) else y for y in (got, formula))
    np.testing.assert_allclose(got, formula, atol=0.02 * abs(formula).max())


def test_a_layer_with_no_known_fault_has_none_named():
    model = one_layer("ABS", [random((50,), Encoding(S8, 0.1))], [], Encoding(S8, 0.1))
    found = findings(
        refops.load_tflite(bytes(model)), model.values, [random((50,), Encoding(S8, 0.1), seed=1)], "litert"
    )
    assert "First mismatch" in found
    assert NAMED not in found
