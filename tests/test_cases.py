"""The small models of tests/cases give what the real runtimes gave."""

import pytest

from refops import RefopsError
from tests.conftest import THOROUGH
from tests.support.cases import assert_agree, recorded_models
from tests.support.earlier import RUNTIME_OF

MODELS = recorded_models("equal", "keras", "earlier-releases", "equal-or-refused", "runtime-at-fault")


def cases():
    pairs = [(model, arithmetic) for model in MODELS for arithmetic in model.arithmetics]
    for backend, share in ("numpy", pairs), ("jax", pairs if THOROUGH else pairs[::12]):
        for model, arithmetic in share:
            yield pytest.param(model, arithmetic, backend, id=f"{model.name} {arithmetic} {backend}")


@pytest.mark.parametrize(("model", "arithmetic", "backend"), list(cases()))
def test_recorded_outputs(model, arithmetic, backend):
    folder = model.path.parent.name
    try:
        got = model.run(backend, arithmetic)
    except RefopsError:
        if folder in ("equal-or-refused", "runtime-at-fault"):
            return
        raise

    if folder == "runtime-at-fault":
        # The float kernels, which other tests hold to real Arm NN, give the formula's value.
        for y, right in zip(got, model.run("numpy", "armnn"), strict=True):
            if y.dtype == "int16":  # 64-bit sums are rescaled by a multiplier of only 15 bits
                assert abs(y.astype(int) - right).max() <= 1
            else:
                assert_agree([y], [right])
    else:
        # A dynamic-range layer quantizes floats as it runs, so their last bit can flip a code in many a sample.
        assert_agree(got, model.recorded(arithmetic), share=0.25 if model.name.endswith("__dynamic") else 1)


@pytest.mark.parametrize("model", recorded_models("earlier-releases"), ids=lambda model: model.name)
def test_the_earlier_releases_give_what_was_recorded(model, earlier_runtimes):
    (arithmetic,) = RUNTIME_OF.keys() & model.arithmetics
    assert_agree(earlier_runtimes(arithmetic, model.path.read_bytes(), model.inputs), model.recorded(arithmetic))
