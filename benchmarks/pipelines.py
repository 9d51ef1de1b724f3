"""Scaling, gradients, Dask and `compare`."""

import re
import tracemalloc
import warnings

import dask.array as da
import jax
from dask.distributed import Client, LocalCluster

import refops
from benchmarks.subjects import SPEED_SET, Model
from benchmarks.timing import finished, once, ratio, seconds, table
from tests.support.tensors import assert_same


def scaling(options):
    model = Model(options, SPEED_SET["ResNet"])
    network, (xs,) = model.network, model.repeated_inputs(1280)
    for backend in "numpy", "jax":
        run, times, peaks = network.compile(backend), [], []
        for samples in xs[:128], xs:
            times.append(seconds(run.map, samples))
            tracemalloc.start()
            ys = run.map(samples)
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
        assert_same(ys, model.expected("armnn", len(xs)))
        memory = f"host memory {peaks[1]:.1f} MiB against {peaks[0]:.1f} MiB"
        yield f"`map` on {backend}, 1,280 ResNet samples over 128", f"{ratio(times[1] / times[0])} the time; {memory}"


def gradients(options):
    for name in "pretrainedResnet_quant", "pretrainedResnet":
        model = Model(options, name)
        network, (xs,) = model.network, model.repeated_inputs(32)

        def loss(parameters, xs, network=network):
            return jax.vmap(lambda x: network.apply(parameters, x, arithmetic="native"))(xs)[..., 0].mean()

        arguments = jax.device_put((network.parameters(), xs))
        forward, step = (finished(jax.jit(f), *arguments, budget=0.5) for f in (loss, jax.value_and_grad(loss)))
        yield f'a gradient step over the forward pass, `"native"`, 32 samples of {name}', ratio(step / forward)


def cluster(options):
    model = Model(options, SPEED_SET["ResNet"])
    network, (xs,) = model.network, model.repeated_inputs(4096)
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    for workers in 1, 2:
        with (
            LocalCluster(n_workers=workers, env={"REFOPS_THREADS": "1"}, **settings) as local,
            Client(local),
            warnings.catch_warnings(action="ignore"),
        ):
            ys = network.compile("jax").map(da.from_array(xs, (256, *xs.shape[1:])).persist()).data
            assert_same(ys.compute(), model.expected("armnn", len(xs)))
            yield (
                f"Dask, ResNet on JAX, workers of one thread: {workers}",
                f"{len(xs) / once(ys.compute):.0f} samples/s",
            )


def comparing(options):
    model = Model(options, SPEED_SET["MobileNetV2"])
    network, (x,) = model.network, model.sample()
    trace = seconds(network.trace, x, budget=1)
    for arithmetic, what in ("armnn", "a matching dump"), ("litert", "a dump that differs in every layer"):
        arguments = network, [x], network.trace(x, arithmetic=arithmetic)
        assert (refops.compare(*arguments).first_mismatch is None) == (arithmetic == "armnn")
        yield (
            f"`compare` over `trace`, MobileNetV2, {what}",
            ratio(seconds(refops.compare, *arguments, budget=1) / trace),
        )
    yield "and with a cause for each layer", ratio(seconds(lambda: str(refops.compare(*arguments))) / trace)


def main(options):
    parts = [part for part in (scaling, gradients, cluster, comparing) if re.search(options.only, part.__name__)]
    table("Pipelines", ("what", "measured"), (row for part in parts for row in part(options)))
