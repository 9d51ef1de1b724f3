import pytest

from tests.arithmetics.layers import Release
from tests.conftest import THOROUGH, require_runtime
from tests.support.earlier import RUNTIME_OF


def _release(request):
    require_runtime(RUNTIME_OF.get(request.param, request.param))
    return Release(request.param, request.getfixturevalue("earlier_runtimes") if request.param in RUNTIME_OF else None)


release = pytest.fixture(
    _release, scope="session", params=["litert", "tflite-micro", "xnnpack", *RUNTIME_OF], name="release"
)
_LITERTS = ["litert", "litert-2.3", "xnnpack"] if THOROUGH else ["litert", "litert-2.3"]
litert = pytest.fixture(_release, scope="session", params=_LITERTS, name="litert")
xnnpack = pytest.fixture(_release, scope="session", params=["xnnpack"], name="xnnpack")
