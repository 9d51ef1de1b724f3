"""The five core workloads at three sizes, and what a call costs beyond its array operations."""

import re

import jax
import numpy as np

from benchmarks.subjects import Layer
from benchmarks.timing import against, ratio, seconds, table
from refops import Encoding, ops
from tests.support.runtimes import LiteRt
from tests.support.tensors import S8, assert_same, random
from tests.support.tflite_files import one_layer, stored

SHAPES = [(1, 8, 8, 16), (1, 56, 56, 64), (8, 56, 56, 64)]
OTHER = Encoding("qasymm_s8", 0.021, 4)
# The operator, its encodings, and LiteRT's name for it with its constant operands.
CORE = [
    (ops.InstanceNormalization(layout="NHWC"), "float32", "float32", None),
    (ops.L2Normalization(layout="NHWC"), S8, Encoding("qasymm_s8", 2**-7), ("L2_NORMALIZATION", [])),
    (ops.Mean(axis=(1, 2)), S8, OTHER, ("MEAN", [[1, 2]])),
    (ops.Quantize(), S8, OTHER, ("QUANTIZE", [])),
    (ops.Quantize(), "float32", OTHER, ("QUANTIZE", [])),
    (ops.SpaceToBatchNd(block_shape=(2, 2), layout="NHWC"), S8, S8, ("SPACE_TO_BATCH_ND", [[2, 2], [[0, 0], [0, 0]]])),
]


def litert_seconds(kind, constants, x, to):
    model = one_layer(kind, [x], constants, to)
    litert = LiteRt(bytes(model))
    litert(*model.values)
    return seconds(litert.invoke)


def core(options):
    for op, source, to, builtin in CORE:
        if not re.search(options.only, op.name):
            continue
        name = f"{op.name}, {'float32' if source == 'float32' else 'int8'}"
        for shape in SHAPES:
            x = random(shape, source)
            cpuref, on_numpy, on_jax = Layer(op, [x], to).times(options.armnn, repeat=0 if shape[0] > 1 else 1)
            litert = ratio(litert_seconds(*builtin, x, to) / on_jax) if builtin else "none"
            yield name, "x".join(map(str, shape)), *against(cpuref, on_numpy, on_jax), litert


def bare_quantize(x):
    steps = (x / np.float32(OTHER.scale)).clip(np.float32(-132), np.float32(123))
    return ((steps + steps).astype(np.int32) - steps.astype(np.int32) + 4).astype(np.int8)


def bare_mean(codes):
    x = (codes.astype(np.float32) + 7) * np.float32(S8.scale)
    return bare_quantize(np.add.reduce(x.reshape(1, 64, 16), 1) / 64)


def overhead(op, x, bare):
    """On JAX the bare call is one of a function that is already compiled."""
    assert_same(op(x, to=OTHER), bare(stored(x)))
    on_jax, jitted = jax.device_put(x), jax.jit(lambda x: op(x, to=OTHER).data)
    times = {
        "numpy": (seconds(bare, stored(x)), seconds(lambda: op(x, to=OTHER))),
        "jax": (seconds(lambda: np.asarray(jitted(on_jax))), seconds(lambda: np.asarray(op(on_jax, to=OTHER).data))),
    }
    for backend, (base, direct) in times.items():
        workload, _ = Layer(op, [x], OTHER).workload(backend)
        execute = seconds(workload.execute)
        yield op.name, backend, f"{base * 1e6:.1f}", ratio(direct / base), ratio(execute / base)


def main(options):
    headings = ("workload", "shape", "CpuRef ms", "NumPy", "JAX", "JAX against LiteRT reference")
    table("The core workloads against CpuRef", headings, core(options))
    rows = [*overhead(ops.Quantize(), random(SHAPES[0]), bare_quantize)]
    rows += overhead(ops.Mean(axis=(1, 2)), random(SHAPES[0], S8), bare_mean)
    table(
        "A call on 1x8x8x16 over its bare array calls", ("operator", "backend", "bare µs", "direct", "Workload"), rows
    )
