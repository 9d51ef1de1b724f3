"""Every real model through each interface."""

import re

import jax
import numpy as np

from benchmarks.timing import milliseconds, ratio, recorded, seconds, table
from tests.support.armnn import Refused
from tests.support.tensors import host

SAMPLES = 32


def finished(function, *arguments, budget=0.2):
    return seconds(lambda: jax.block_until_ready(function(*arguments)), budget=budget)


def measure(options, path):
    network, inputs, _ = recorded(options.models, path.stem, SAMPLES)
    times, sample = [], [x[0] for x in inputs]
    try:
        cpuref, expected = options.armnn.model(path, sample, network.outputs, 1)
    except Refused:
        cpuref = None
    if not cpuref or "lstm" in path.stem:  # CpuRef's own results for the LSTM models are wrong
        expected = host(network(*sample))
    for backend, xs in ("numpy", sample), ("jax", jax.device_put(sample)):
        run, wait = network.compile(backend), finished if backend == "jax" else seconds
        times += [
            wait(network, *xs),
            wait(network.trace, *xs),
            seconds(run, *sample),
            seconds(run.map, *inputs) / SAMPLES,
        ]
        for y, wanted in zip(host(run(*sample)), expected, strict=True):
            np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-6)
    if not cpuref:
        return path.stem, "refuses it", *(f"{milliseconds(t)} ms" for t in times)
    return path.stem, milliseconds(cpuref), *(ratio(cpuref / t) for t in times)


def main(options):
    headings = [f"{backend} {path}" for backend in ("NumPy", "JAX") for path in ("call", "trace", "compile", "map")]
    paths = [path for path in sorted(options.models.glob("*.tflite")) if re.search(options.only, path.stem)]
    table(
        "Each interface against CpuRef", ("model", "CpuRef ms", *headings), (measure(options, path) for path in paths)
    )
