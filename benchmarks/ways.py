"""The ways to run a model. An earlier release runs this file too, so it keeps to the public names."""

import functools
from typing import NamedTuple

import jax
import numpy as np

import refops
from benchmarks.timing import Timing, measure, measure_once


class Way(NamedTuple):
    library: str
    """NumPy or JAX."""
    is_mapped: bool
    arithmetic: str

    def __str__(self):
        return f"{self.library} {'map' if self.is_mapped else 'call'}, {self.arithmetic}"


@functools.cache
def start_jax():
    """That is no part of a model's first call."""
    jax.jit(lambda x: x + 1)(1)


def time_way(file, way, inputs, only_first=False):
    """The first time, the later time for each sample, and the outputs; or the message with which refops refuses.

    Inputs and outputs have a leading axis of samples. The first time leaves out loading, and includes compiling.
    """
    start_jax()
    jax.clear_caches()
    if not way.is_mapped:
        inputs = [xs[0] for xs in inputs]
    try:
        network = refops.load_tflite(file)
        runner = functools.cache(lambda: _runner(network, way))
        timer = measure_once if only_first else functools.partial(measure, budget=0.3)
        first, later, results = timer(lambda: runner()(*inputs))
    except refops.RefopsError as error:
        return str(error)
    results = results if isinstance(results, tuple) else [results]
    outputs = [np.asarray(y.data if isinstance(y, refops.QTensor) else y) for y in results]
    if way.is_mapped:
        return Timing(first, later / len(inputs[0]), outputs)
    return Timing(first, later, [y[None] for y in outputs])


def _runner(network, way):
    if way.is_mapped:
        return network.compile(way.library.lower(), way.arithmetic).map
    if way.library == "JAX":
        return network.compile("jax", way.arithmetic)
    return functools.partial(network, arithmetic=way.arithmetic)
