import collections
import importlib.util
import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support import download, earlier
from tests.support.armnn import ArmNN

# Two devices for the sharding tests. This must come before JAX starts.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"

THOROUGH = bool(os.environ.get("REFOPS_THOROUGH"))
"""Set by CI: more examples, every recorded case on JAX too, and no real runtime missing."""

settings.register_profile(
    "refops",
    max_examples=int(os.environ.get("REFOPS_EXAMPLES", 40 if THOROUGH else 12)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("refops")
# Else Hypothesis draws constants from the source imported so far, and examples depend on the order of the tests.
providers.is_local_module_file = lambda path: False


def pytest_terminal_summary(terminalreporter):
    """Each reason to skip once, and not once for each test."""
    reasons = collections.Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} x {reason}")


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
    folder = download.models_folder()
    if not folder:
        pytest.skip(download.HOW_TO_GET_THEM)
    return folder


@pytest.fixture(scope="session")
def earlier_runtimes():
    folder = os.environ.get("REFOPS_EARLIER")
    require(folder, earlier.HOW_TO_GET_THEM)
    runtimes = earlier.EarlierRuntimes(os.path.abspath(folder))
    yield runtimes
    runtimes.close()


def require_runtime(name):
    if name == "tflite-micro":
        require(importlib.util.find_spec("tflite_micro"), "tflite-micro has no package for this platform")


@pytest.fixture(scope="session", params=["litert", "tflite-micro"])
def runtime(request):
    require_runtime(request.param)
    return request.param
