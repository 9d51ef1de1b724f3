"""Whole models beside CpuRef, LiteRT and TFLite Micro."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import refops
from benchmarks.subjects import Model
from benchmarks.timing import mean, milliseconds, once, ratio, seconds, table
from tests.support.runtimes import LiteRt, Micro
from tests.support.tensors import assert_same

SPEED_SET = {
    "anomaly": "ad01_int8",
    "keywords": "kws_ref_model",
    "ResNet": "pretrainedResnet_quant",
    "wake words": "vww_96_int8",
    "MobileNetV2": "mobilenet_v2_quantized_1x3x224x224",
}
SAMPLES = 64
HAS_MICRO = importlib.util.find_spec("tflite_micro") is not None
# Our path, its peer, and the speed that we aim for.
ROWS = [
    ("JAX map", "CpuRef", 100),
    ("JAX map", "LiteRT reference", 8),
    ("JAX one sample", "CpuRef", 50),
    ("NumPy map", "CpuRef", 12),
    ("NumPy one sample", "CpuRef", None),
    ("JAX map, native", "CpuRef", 150),
    ("JAX map, litert", "LiteRT reference", 10),
    ("JAX map, tflite-micro", "TFLite Micro", 10),
    ("NumPy map, litert", "LiteRT reference", 2),
    ("NumPy map, tflite-micro", "TFLite Micro", 2),
    ("JAX map", "LiteRT XNNPACK", None),
]


def time_peers(model):
    content, sample = model.path.read_bytes(), model.sample()
    engines = [LiteRt(content, xnnpack=True, threads=threads) for threads in (1, os.cpu_count())]
    times = {}
    if model.armnn:
        times["CpuRef"] = model.cpuref_seconds(repeat=3)
    if HAS_MICRO:
        times["TFLite Micro"] = seconds(Micro(content), *sample)
    times["LiteRT reference"] = seconds(LiteRt(content), *sample)
    times["LiteRT XNNPACK"] = min(seconds(engine, *sample) for engine in engines)
    return times


def time_refops(model):
    network, (x,), (xs,) = model.network, model.sample(), model.repeated_inputs(SAMPLES)
    arithmetics = ("armnn", "litert", "tflite-micro") if HAS_MICRO else ("armnn", "litert")
    times = {"JAX first call": once(lambda: network.compile("jax")(x))}
    for backend, label in ("jax", "JAX"), ("numpy", "NumPy"):
        run = network.compile(backend)
        times[f"{label} one sample"] = seconds(run, x, budget=1)
        assert_same(run(x), [ys[0] for ys in model.expected("armnn", 1)])
        for arithmetic in arithmetics:
            run = network.compile(backend, arithmetic)
            path = f"{label} map" if arithmetic == "armnn" else f"{label} map, {arithmetic}"
            times[path] = seconds(run.map, xs, budget=1) / SAMPLES
            assert_same(run.map(xs), model.expected(arithmetic, SAMPLES))

    times["JAX map, native"] = seconds(network.compile("jax", "native").map, xs, budget=1) / SAMPLES
    dump = network.trace(jax.numpy.asarray(x), arithmetic="native")  # its promise is for each layer
    assert refops.compare(network, [x], dump, steps=1).first_mismatch is None
    return times


def whole_process(model):
    """CpuRef's time over the command's, each as a process that runs one sample."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), model.repeated_inputs(1)[0])
        command = [sys.executable, "-m", "refops", "run", model.path, "x.npy", "-o", "y.npz"]
        ours = seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))
        with np.load(Path(folder, "y.npz")) as results:
            assert_same([results[y.name] for y in model.network.outputs], model.expected("armnn", 1))
    return seconds(model.cpuref_seconds, 0) / ours


def chart(times, path):
    labels = ["CpuRef", "TFLite Micro", "LiteRT reference", "NumPy map", "JAX one sample", "JAX map", "LiteRT XNNPACK"]
    figure = Figure((8, 3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=f"speed relative to CpuRef (geometric mean of {len(times)} models)")
    for label in labels:
        speed = mean(t["CpuRef"] / t[label] for t in times.values())
        if label.startswith(("JAX", "NumPy")):
            bar, note = axes.barh(f"refops, {label}", speed, color="#c2410c"), ""
        else:
            bar, note = axes.barh(label, speed, color="#a8b5c7"), "" if label == "CpuRef" else ", other bytes"
        axes.bar_label(bar, [ratio(speed) + note], padding=3)
    axes.set_xlim(0.7, 4 * axes.get_xlim()[1])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130, metadata={"Software": None})


def main(options):
    models = {label: Model(options, name) for label, name in SPEED_SET.items() if re.search(options.only, name)}
    if not models:
        return
    jax.jit(lambda x: x + 1)(1)  # starting JAX is no part of a model's first call
    times = {label: time_peers(model) | time_refops(model) for label, model in models.items()}
    timed = next(iter(times.values())).keys()

    rows = []
    for ours, peer, target in ROWS:
        if peer in timed:
            ratios = [t[peer] / t[ours] for t in times.values()]
            rows.append((ours, peer, *map(ratio, ratios), f"**{ratio(mean(ratios))}**", f"{target}x" if target else ""))
    table("Whole models", ("path", "against", *times, "geometric mean", "target"), rows)

    paths = ("CpuRef", "TFLite Micro", "LiteRT reference", "LiteRT XNNPACK", "JAX map")
    rows = [(path, *(milliseconds(t[path]) for t in times.values())) for path in paths if path in timed]
    table("Milliseconds for each sample", ("", *times), rows)

    if options.armnn and "MobileNetV2" in times:
        inferences = times["MobileNetV2"]["JAX first call"] / times["MobileNetV2"]["CpuRef"]
        print(f"\nMobileNetV2's first call on JAX takes {inferences:.1f} CpuRef inferences.")
        print(f"`refops run` on it, as a whole process, is {ratio(whole_process(models['MobileNetV2']))} CpuRef.")
    if options.chart:
        chart(times, options.chart)
