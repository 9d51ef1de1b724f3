"""A long chain of small layers at two depths. Each has a process of its own, so that its peak memory is its own."""

import functools
import re
import resource
import sys

import numpy as np

import refops
from benchmarks import processes
from benchmarks.timing import measure, megabytes, milliseconds, ratio, table
from benchmarks.ways import start_jax
from refops import Encoding
from tests.support.runtimes import LiteRt
from tests.support.tensors import assert_same, random
from tests.support.tflite_files import Model

WIDTH = 16


def chain(layers):
    """A file of int8 dense layers and additions in turn. No two layers have the same constants or scales.

    Each dense layer is close to a permutation, so that the signal neither dies nor saturates.
    """
    model, rng = Model(), np.random.default_rng(0)
    encoding, weights = Encoding("qasymm_s8", 0.05), Encoding("qasymm_s8", 1 / 127)
    x = model.input(random((1, WIDTH), encoding, low=-60, high=60))
    for layer in range(layers):
        to = Encoding("qasymm_s8", rng.uniform(0.05, 0.06), int(rng.integers(-9, 9)))
        if layer % 2:
            x = model.add("ADD", [x, encoding.encode(rng.normal(0, 0.05, (1, WIDTH)))], to)
        else:
            matrix = rng.permutation(np.eye(WIDTH)) + rng.normal(0, 0.004, (WIDTH, WIDTH))
            bias = Encoding("int32", encoding.scale * weights.scale).encode(rng.normal(0, 0.01, WIDTH))
            x = model.add("FULLY_CONNECTED", [x, weights.encode(matrix), bias], to)
        encoding = to
    return bytes(model), model.values


def time_chain(content, inputs, backend):
    """Loading is part of the first time."""
    start_jax()
    runner = functools.cache(lambda: refops.load_tflite(content).compile(backend, "litert"))
    timing = measure(lambda: runner()(*inputs))
    return timing, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def rows(backend, chains):
    figures = []
    for layers, (content, inputs) in chains.items():
        with processes.fresh() as process:
            timing, memory = process.submit(time_chain, content, inputs, backend).result()
        assert_same(timing.result, LiteRt(content)(*inputs))
        figures.append((timing.first, timing.later, memory))
        yield backend, f"{layers:,}", f"{timing.first:.3g}", milliseconds(timing.later), megabytes(memory)
    yield backend, "4x", *(ratio(deep / shallow) for shallow, deep in zip(*figures, strict=True))


def main(options):
    chains = {layers: chain(layers) for layers in (options.layers // 4, options.layers)}
    backends = [backend for backend in ("numpy", "jax") if re.search(options.only, backend)]
    headings = "backend", "layers", "loading and first call, s", "a later call, ms", "the process's peak MB"
    table("A chain of small layers", headings, (row for backend in backends for row in rows(backend, chains)))
