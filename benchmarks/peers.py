"""The seconds that each real runtime takes for one sample of a model, or None where it is not there."""

import importlib.util
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import seconds
from refops.arrays import threads
from tests.support.runtimes import LiteRt, Micro

HAS_MICRO = importlib.util.find_spec("tflite_micro") is not None


def cpuref(model, _):
    return model.cpuref_seconds(repeat=1 if _is_large(model) else 3)


def micro(model, _):
    return seconds(Micro(model.path.read_bytes()), *model.sample()) if HAS_MICRO else None


def reference(model, _):
    return seconds(LiteRt(model.path.read_bytes()), *model.sample())


def xnnpack(model, inputs):
    """At its best: one interpreter on all of refops's threads, or an interpreter on each."""
    content, cores = model.path.read_bytes(), threads.available()
    together = seconds(LiteRt(content, xnnpack=True, threads=cores).map, *inputs, budget=0.3)

    engines = [LiteRt(content, xnnpack=True, threads=1) for _ in range(cores)]
    shares = [np.array_split(xs, cores) for xs in inputs]
    with ThreadPoolExecutor(cores) as pool:
        apart = seconds(lambda: list(pool.map(LiteRt.map, engines, *shares)), budget=0.3)
    return min(together, apart) / len(inputs[0])


def samples_to_map(model):
    return 16 if _is_large(model) else 64


def _is_large(model):
    return sum(math.prod(y.shape) for layer in model.network.layers for y in layer.outputs) > 2**21


PEERS = {"CpuRef": cpuref, "TFLite Micro": micro, "LiteRT reference": reference, "XNNPACK": xnnpack}
