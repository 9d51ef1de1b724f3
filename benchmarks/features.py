"""Each feature on a small job and a large one, through Python and through the command."""

import contextlib
import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import refops
from benchmarks.peers import HAS_MICRO
from benchmarks.subjects import SPEED_SET, Model
from benchmarks.timing import measure, measure_once, milliseconds, once, ratio, seconds, table
from refops import Accumulator, Arithmetic, Rescale, TensorInfo, ops
from tests.support.runtimes import LiteRt, Micro
from tests.support.tensors import S8, assert_same, host, random
from tests.support.tflite_files import one_layer

BACKENDS = {"numpy": "NumPy", "jax": "JAX"}
MICRO = Arithmetic.named("tflite-micro")
NPU = MICRO.replace(name="npu", rescale=Rescale(12, "floor"), accumulator=Accumulator(24, "wrap"))


def row(what, job, size, unit, peer=None):
    """`job(size)` gives a Timing, and so for ten times the size. `peer` is a name, and its seconds for the latter."""
    small, large = job(size).later, job(10 * size).later
    speed = f"{ratio(peer[1] / large)} {peer[0]}" if peer else ""
    return what, f"{size:,} {unit}", milliseconds(small), milliseconds(large), ratio(large / small), speed


def command(*arguments):
    """One whole process, which must succeed."""
    words = [sys.executable, "-m", "refops", *map(str, arguments)]
    timing = measure_once(subprocess.run, words, capture_output=True, text=True)
    assert timing.result.returncode == 0, timing.result.stdout + timing.result.stderr
    return timing


@contextlib.contextmanager
def saved(inputs):
    """A new folder, and the file in it that holds these inputs."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), *inputs)
        yield Path(folder), Path(folder, "inputs.npz")


def run_command(model, inputs, *options):
    with saved(inputs) as (folder, file):
        timing = command("run", model.path, file, "-o", folder / "outputs.npz", *options)
        with np.load(folder / "outputs.npz") as outputs:
            return timing._replace(result=list(outputs.values()))


def sample_rows(label, model, arithmetic, check, size, peer=None, option=None):
    """`map` on each backend; and with an `option` that names the arithmetic, `refops run`."""
    runners = {f"{name} `map`": model.network.compile(backend, arithmetic).map for backend, name in BACKENDS.items()}
    ways = {name: lambda inputs, run=run: measure(run, *inputs, budget=0.1) for name, run in runners.items()}
    if option:
        ways["`refops run`"] = lambda inputs: run_command(model, inputs, "--arithmetic", option)

    def job(way, count):
        timing = way(model.repeated_inputs(count))
        check(timing.result)
        return timing

    for name, way in ways.items():
        yield row(f"{label}, {name}", functools.partial(job, way), size, "samples", peer)


def litert_rows(options, name, *, with_command):
    model, size = Model(options, name), 64
    peer = "LiteRT reference", 10 * size * seconds(LiteRt(model.path.read_bytes()), *model.sample(), budget=0.1)
    check = functools.partial(model.check, arithmetic="litert")
    yield from sample_rows(Path(name).name, model, "litert", check, size, peer, "litert" if with_command else None)


def streams(options):
    for name in "okay_nabu_v1", "okay_nabu_v2":
        yield from wake_word_rows(name, Model(options, f"recent/{name}"))


def wake_word_rows(name, model):
    (x,), size = model.network.inputs, 256
    frames, content = random((10 * size, *x.shape), x.encoding).data, model.path.read_bytes()
    runtime, peer, arithmetic = (Micro, "TFLite Micro", "tflite-micro") if HAS_MICRO else (LiteRt, "LiteRT", "litert")
    theirs = measure(runtime(content).feed, frames)  # its first result is from the initial state

    def job(way, count):
        timing = way(frames[:count])
        assert_same(timing.result, theirs.result[0][:count])
        return timing

    def feeding(runner):
        return functools.partial(measure, lambda xs: runner.stream().feed(xs), budget=0.1)

    def calling(runner):
        stream = runner.stream()

        def one_by_one(xs):
            stream.reset()
            return np.stack([stream(x).data for x in xs])

        return functools.partial(measure, one_by_one, budget=0.1)

    for backend, library in BACKENDS.items():
        runner = model.network.compile(backend, arithmetic)
        feed, call = functools.partial(job, feeding(runner)), functools.partial(job, calling(runner))
        yield row(f"{name}, {library} `feed`", feed, size, "frames", (peer, theirs.later))
        yield row(f"{name}, {library}, frame by frame", call, size // 32, "frames", (peer, theirs.later / 32))

    def run(xs):
        return run_command(model, [xs], "--arithmetic", arithmetic, "--state", "carry")

    yield row(f"{name}, `refops run`", functools.partial(job, run), size, "frames", (peer, theirs.later))


def loops(options):
    for backend, library in BACKENDS.items():
        job = functools.cache(functools.partial(rotating, backend))
        yield row(f"a `While` around a dense layer, {library}", job, 100, "turns")
        yield row("its first call", lambda count, job=job: job(count)._replace(later=job(count).first), 100, "turns")
    yield from litert_rows(options, "keras/lstm_b1__float", with_command=True)


def rotating(backend, count):
    """Each turn moves a vector's elements on by one place."""
    x, counter = random((1, 64)), TensorInfo((), "int32")

    def network(function):
        builder = refops.NetworkBuilder()
        return builder.build(function(builder, builder.input("i", counter), builder.input("x", TensorInfo(x.shape))))

    def condition(builder, i, _):
        return builder.add(ops.Comparison(operation="less"), i, np.int32(count))

    def body(builder, i, x):
        moved = builder.add(ops.FullyConnected(), x, np.roll(np.eye(64, dtype=np.float32), 1, axis=1))
        return builder.add(ops.ElementwiseBinary(operation="add"), i, np.int32(1)), moved

    loop = refops.While(condition=network(condition), body=network(body))
    run = network(lambda builder, i, x: builder.add(loop, i, x)[1]).compile(backend, "litert")
    timing = measure(run, np.int32(0), x, budget=0.1)
    assert_same(timing.result, np.roll(x, count))
    return timing


def dynamic_range(options):
    yield from litert_rows(options, "keras/lstm_b1__dynamic", with_command=False)
    yield from litert_rows(options, "kws_ref_model_float32", with_command=True)


def halved_sum(xp, call, x, y):
    return (xp.astype(x, xp.int32) + xp.astype(y, xp.int32)) >> 1


def arithmetics(options):
    """No runtime has a custom arithmetic, so single calls on NumPy give the outputs that it must have."""
    model = Model(options, SPEED_SET["ResNet"])
    own_kernel = MICRO.replace(kernels={ops.ElementwiseBinary: halved_sum})
    with tempfile.TemporaryDirectory() as folder:
        refops.write_arithmetic(NPU, file := Path(folder, "npu.toml"))
        for label, arithmetic, option in (
            ('"tflite-micro"', MICRO, None),
            ("its own rescaling and accumulator", NPU, file),
            ("a kernel in Python", own_kernel, None),
        ):
            expected = np.stack([model.network(x, arithmetic=arithmetic).data for x in model.inputs[0]])

            def check(outputs, expected=expected):
                (ys,) = host(outputs)
                assert_same(ys, np.resize(expected, ys.shape))

            yield from sample_rows(f"ResNet, {label}", model, arithmetic, check, 64, option=option)


def _lines(values):
    return [", ".join(map(str, line)) for line in values.reshape(-1, 20).tolist()]


TEXT_FORMS = {
    "out0.txt": lambda values: "\n".join(_lines(values)),
    "dump.h": lambda values: "const int8_t out0[] = {\n" + ",\n".join(_lines(values)) + "\n};\n",
    "out0.memh": lambda values: values.tobytes().hex("\n"),
    "dump.log": lambda values: "".join(f"[{i:8}] out0: {line}\n" for i, line in enumerate(_lines(values))),
}


def text_dumps(_):
    def job(name, count, *, in_command=False):
        x = random((count,), S8).data
        model = one_layer("RESHAPE", [refops.QTensor(x, S8)], [[count]], S8)
        with saved([x]) as (folder, inputs):
            (dump := folder / name).write_text(TEXT_FORMS[name](x))
            (file := folder / "model.tflite").write_bytes(bytes(model))
            if in_command:
                return command("compare", file, inputs, "--actual", dump, "--strict")
            timing = measure(functools.partial(refops.compare, strict=True), refops.load_tflite(file), [x], dump)
        assert timing.result.first_mismatch is None
        return timing

    for name in TEXT_FORMS:
        yield row(f"`compare` with {name}", functools.partial(job, name), 100_000, "values")
    yield row("`refops compare` with dump.log", functools.partial(job, "dump.log", in_command=True), 100_000, "values")


def identify(options):
    def job(model, count, *, in_command=False):
        network, inputs = model.network, model.repeated_inputs(count)
        names = [y.name for layer in network.layers for y in layer.outputs]
        dump = dict(zip(names, host(network.with_outputs(names).compile("numpy", NPU).map(*inputs)), strict=True))
        if in_command:
            with saved(inputs) as (folder, file):
                np.savez(folder / "dump.npz", **{str(network.tensors[name].index): y for name, y in dump.items()})
                return command("identify", model.path, file, "--actual", folder / "dump.npz")
        timing = measure_once(refops.identify, network, inputs, dump)
        assert timing.result.arithmetic.rescale == NPU.rescale
        return timing

    yield from tool_rows(options, "identify", job)


def export(options):
    def job(model, count, *, in_command=False):
        inputs = model.repeated_inputs(count)
        with saved(inputs) as (folder, file):
            vectors = folder / "vectors"
            if in_command:
                timing = command("export", model.path, file, "--arithmetic", MICRO, "-o", vectors)
            else:
                timing = measure_once(refops.export, model.network, inputs, vectors, arithmetic=MICRO)
            assert len(list(vectors.glob("layer???.h"))) == len(model.network.layers)
        return timing

    yield from tool_rows(options, "export", job)


def tool_rows(options, name, job):
    resnet, mobilenet = Model(options, SPEED_SET["ResNet"]), Model(options, SPEED_SET["MobileNetV2"])
    yield row(f"`{name}`, ResNet", functools.partial(job, resnet), 2, "samples")
    yield row(f"`refops {name}`, ResNet", functools.partial(job, resnet, in_command=True), 2, "samples")
    yield f"`{name}`, MobileNetV2", "1 sample", milliseconds(job(mobilenet, 1).later), "", "", ""


def whole_process(options):
    model = Model(options, SPEED_SET["MobileNetV2"])
    timing = run_command(model, model.repeated_inputs(1))
    model.check(timing.result, "armnn")
    peer = f"{ratio(once(model.cpuref_seconds, 0) / timing.later)} CpuRef's process" if model.armnn else ""
    yield "`refops run`, MobileNetV2", "1 sample", milliseconds(timing.later), "", "", peer


PARTS = streams, loops, dynamic_range, arithmetics, text_dumps, identify, export, whole_process


def main(options):
    headings = "what", "the job", "ms", "ms for ten times the job", "growth", "speed, on the larger job"
    for part in PARTS:
        if re.search(options.only, part.__name__):
            table(part.__name__.replace("_", " ").capitalize(), headings, part(options))
