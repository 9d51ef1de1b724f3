"""Real models of each kind through each interface."""

import re

import jax
import numpy as np

from benchmarks.subjects import Model
from benchmarks.timing import against, finished, seconds, table
from tests.support.tensors import host

MODELS = (
    "ad01_int8", "kws_ref_model", "micro_speech_quantized", "mobilenet_v1_0.25_128_quant", "pretrainedResnet",
    "pretrainedResnet_quant", "seanet_add0", "seanet_conv0", "split_concat", "trained_lstm", "trained_lstm_int8",
)  # fmt: skip
SAMPLES = 32


def measure(model):
    network, sample, inputs = model.network, model.sample(), model.repeated_inputs(SAMPLES)
    times = []
    for backend, xs, timer in ("numpy", sample, seconds), ("jax", jax.device_put(sample), finished):
        run = network.compile(backend)
        times += [
            timer(network, *xs),
            timer(network.trace, *xs),
            seconds(run, *sample),
            seconds(run.map, *inputs) / SAMPLES,
        ]
        for y, wanted in zip(host(run(*sample)), model.expected("armnn", 1), strict=True):
            np.testing.assert_allclose(y, wanted[0], rtol=1e-5, atol=1e-6, strict=True)
    return model.name, *against(model.cpuref_seconds(repeat=1), *times)


def main(options):
    headings = [f"{backend} {path}" for backend in ("NumPy", "JAX") for path in ("call", "trace", "compile", "map")]
    rows = (measure(Model(options, name)) for name in MODELS if re.search(options.only, name))
    table("Each interface against CpuRef", ("model", "CpuRef ms", *headings), rows)
