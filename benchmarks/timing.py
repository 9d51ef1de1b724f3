"""Timing, and tables in Markdown."""

import itertools
import statistics
import time

import numpy as np

import refops
from refops import TensorHandle, TensorInfo
from tests.support.tensors import assert_promise, host
from tests.support.tflite_files import encoding_of

mean = statistics.geometric_mean


def seconds(function, *arguments, budget=0.4):
    """The median of repeated calls, after one to warm up."""
    function(*arguments)
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        times.append(once(function, *arguments))
    return statistics.median(times)


def once(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ratio(value):
    return f"{value:.0f}x" if value >= 10 else f"{value:.1f}x" if value >= 1 else f"{value:.2g}x"


def milliseconds(value):
    return f"{value * 1000:.0f}" if value >= 0.1 else f"{value * 1000:.3g}"


def table(title, headings, rows):
    print(f"\n### {title}\n")
    for line in itertools.chain([headings, ["---"] * len(headings)], rows):
        print(f"| {' | '.join(map(str, line))} |", flush=True)


def workload(op, operands, to, backend, constants=0, **keywords):
    """A configured workload. Its last `constants` operands and the keyword ones are constants, as in Arm NN."""
    count = len(operands) - constants
    infos = [TensorInfo(x.shape, encoding_of(x)) for x in (*operands, *keywords.values())]
    inputs = [TensorHandle(info) for info in infos[:count]]
    for handle, x in zip(inputs, operands, strict=False):
        handle.write(x)
    outputs = [TensorHandle(info) for info in op.bind(infos, list(keywords), to).outputs]
    result = refops.Workload(op, [*inputs, *operands[count:]], outputs, backend=backend, **keywords)
    result.post_allocation_configure()
    return result


def time_workload(work, expected, results=slice(None), budget=0.4):
    elapsed = seconds(work.execute, budget=budget)
    assert_promise(work.data.op, host(tuple(y.read() for y in work.data.outputs))[results], expected[results])
    return elapsed


def recorded(folder, name, count):
    """A real model, `count` samples for each input, and a function that gives a runtime's outputs for them."""
    network, arrays = refops.load_tflite(folder / f"{name}.tflite"), np.load(folder / f"{name}.npz")

    def outputs(runtime):
        return [np.resize(arrays[f"{runtime}/out{i}"], (count, *y.shape)) for i, y in enumerate(network.outputs)]

    return network, [np.resize(arrays[f"in{i}"], (count, *x.shape)) for i, x in enumerate(network.inputs)], outputs
