import importlib.util
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.armnn import ArmNN

# Two devices for the sharding tests. This must come before JAX starts.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"

THOROUGH = bool(os.environ.get("REFOPS_THOROUGH"))
"""Set by CI: more examples, every recorded case on JAX too, and nothing skipped."""

settings.register_profile(
    "refops",
    max_examples=int(os.environ.get("REFOPS_EXAMPLES", 40 if THOROUGH else 12)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("refops")


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_code():
    """Thousands of programs would otherwise take gigabytes."""
    yield
    if "jax" in sys.modules:
        sys.modules["jax"].clear_caches()


def require(present, why):
    if not present:
        (pytest.fail if THOROUGH else pytest.skip)(why)


@pytest.fixture(scope="session")
def armnn():
    run = os.environ.get("REFOPS_ARMNN")
    require(run, "Arm NN is not set up: run tests/support/oracle/setup.sh DIR, and set REFOPS_ARMNN=DIR/run")
    oracle = ArmNN(run)
    yield oracle
    oracle.close()


@pytest.fixture(scope="session")
def models():
    require(os.environ.get("REFOPS_MODELS"), "REFOPS_MODELS does not name the folder of real models")
    return Path(os.environ["REFOPS_MODELS"])


@pytest.fixture(scope="session", params=["litert", "tflite-micro"])
def runtime(request):
    installed = request.param == "litert" or importlib.util.find_spec("tflite_micro")
    require(installed, "tflite-micro has no package for this platform")
    return request.param
