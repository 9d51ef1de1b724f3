"""Whole models beside CpuRef, LiteRT and TFLite Micro."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import refops
from benchmarks.timing import mean, milliseconds, once, ratio, recorded, seconds, table
from tests.support.runtimes import LiteRt, Micro
from tests.support.tensors import assert_same, host

SPEED_SET = {
    "anomaly": "ad01_int8",
    "keywords": "kws_ref_model",
    "ResNet": "pretrainedResnet_quant",
    "wake words": "vww_96_int8",
    "MobileNetV2": "mobilenet_v2_quantized_1x3x224x224",
}
SAMPLES = 64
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


def measure(options, name):
    """Seconds for each sample, by path."""
    path = options.models / f"{name}.tflite"
    network, (xs,), outputs = recorded(options.models, name, SAMPLES)
    times, content = {}, path.read_bytes()
    times["CpuRef"], live = options.armnn.model(path, [xs[0]], network.outputs, 3)
    assert_same(live[0], outputs("armnn")[0][0])
    for label, runtime, peer in ("LiteRT reference", "litert", LiteRt), ("TFLite Micro", "tflite-micro", Micro):
        assert_same((interpreter := peer(content))(xs[0])[0], outputs(runtime)[0][0])
        times[label] = seconds(interpreter, xs[0])
    times["LiteRT XNNPACK"] = min(seconds(LiteRt(content, xnnpack=True, threads=n), xs[0]) for n in (1, os.cpu_count()))
    times["first call"] = once(lambda: network.compile("jax")(xs[0]))
    for backend, label in ("jax", "JAX"), ("numpy", "NumPy"):
        run = network.compile(backend)
        times[f"{label} one sample"] = seconds(run, xs[0], budget=1)
        assert_same(run(xs[0]), live)
        for arithmetic in "armnn", "litert", "tflite-micro", *["native"] * (backend == "jax"):
            run, suffix = network.compile(backend, arithmetic), f", {arithmetic}" * (arithmetic != "armnn")
            times[f"{label} map{suffix}"] = seconds(run.map, xs, budget=1) / SAMPLES
            if arithmetic == "native":  # its promise is for each layer
                dump = network.trace(jax.numpy.asarray(xs[0]), arithmetic="native")
                assert refops.compare(network, [xs[0]], dump, steps=1).first_mismatch is None
            else:
                assert_same(host(run.map(xs)), outputs(arithmetic))
    return times


def whole_process(options, name):
    """CpuRef's time over the command's, each as a process that runs one sample."""
    path, (network, (xs,), outputs) = options.models / f"{name}.tflite", recorded(options.models, name, 1)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), xs)
        command = [sys.executable, "-m", "refops", "run", path.resolve(), "x.npy", "-o", "y.npz"]
        ours = seconds(lambda: subprocess.run(command, cwd=folder, check=True))
        assert_same(list(np.load(Path(folder, "y.npz")).values()), outputs("armnn"))
    return seconds(options.armnn.model, path, [xs[0]], network.outputs) / ours


def chart(times, path):
    labels = ["CpuRef", "TFLite Micro", "LiteRT reference", "NumPy map", "JAX one sample", "JAX map", "LiteRT XNNPACK"]
    figure = Figure((8, 3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="speed relative to CpuRef (geometric mean of five models)")
    for label in labels:
        speed, ours = mean(t["CpuRef"] / t[label] for t in times.values()), label.startswith(("JAX", "NumPy"))
        bar = axes.barh(f"refops, {label}" if ours else label, speed, color="#c2410c" if ours else "#a8b5c7")
        axes.bar_label(bar, [ratio(speed) + ", other bytes" * (not ours and label != "CpuRef")], padding=3)
    axes.set_xlim(0.7, 4 * axes.get_xlim()[1])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130, metadata={"Software": None})


def main(options):
    jax.jit(lambda x: x + 1)(1)  # starting JAX is no part of a model's first call
    times = {label: measure(options, name) for label, name in SPEED_SET.items()}
    rows = []
    for ours, peer, target in ROWS:
        ratios = [t[peer] / t[ours] for t in times.values()]
        rows.append((ours, peer, *map(ratio, ratios), f"**{ratio(mean(ratios))}**", f"{target}x" if target else ""))
    table("Whole models", ("path", "against", *times, "geometric mean", "target"), rows)
    peers = ("CpuRef", "TFLite Micro", "LiteRT reference", "LiteRT XNNPACK", "JAX map")
    rows = [(peer, *(milliseconds(t[peer]) for t in times.values())) for peer in peers]
    table("Milliseconds for each sample", ("", *times), rows)
    large, process = times["MobileNetV2"], whole_process(options, SPEED_SET["MobileNetV2"])
    print(f"\nMobileNetV2's first call on JAX takes {large['first call'] / large['CpuRef']:.1f} CpuRef inferences.")
    print(f"`refops run` on it, as a whole process, is {ratio(process)} CpuRef.")
    if options.chart:
        chart(times, options.chart)
