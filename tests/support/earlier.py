"""The earlier releases of LiteRT and TFLite Micro, which need a process of their own beside the current ones."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import Mock

RUNTIME_OF = {"litert-2.3": "litert", "tflite-micro-2026.02": "tflite-micro"}
HOW_TO_GET_THEM = (
    "the earlier runtimes are not set up: run pip install --no-deps --target DIR -r tests/support/earlier.txt, "
    "and set REFOPS_EARLIER=DIR"
)


class EarlierRuntimes:
    def __init__(self, folder):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prefer, [folder])

    def __call__(self, arithmetic, content, inputs, outputs=1):
        """What that release gives for a model's bytes. Each input and each result has a leading axis of samples."""
        return self._process.submit(_run, RUNTIME_OF[arithmetic], content, inputs, outputs).result()

    def close(self):
        self._process.shutdown()


def _prefer(folder):
    sys.path.insert(0, folder)
    # That tflite-micro imports all of TensorFlow, for helpers that have no part in running a model.
    for name in "tensorflow.python.platform", "tensorflow.python.util":
        sys.modules[name] = Mock()


def _run(runtime, content, inputs, outputs):
    runtimes = importlib.import_module("tests.support.runtimes")  # only now does the path lead to the earlier ones
    return runtimes.start(runtime, content, outputs).map(*inputs)
