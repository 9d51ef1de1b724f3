import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refops
from refops import ExecutionData, RefopsError, TensorHandle, TensorInfo, Workload, ops
from tests.support.compiling import compilations
from tests.support.tensors import S8, U8, assert_same, random

SOURCE, TARGET = TensorInfo((1, 8, 8, 16), U8), TensorInfo((1, 16), U8)
MEAN = ops.Mean(axis=(1, 2))


def filled(seed=0):
    handle = TensorHandle(SOURCE)
    handle.write(random(SOURCE.shape, U8, seed))
    return handle


def mean(handle):
    return U8.encode(np.cumsum(handle.read().decode().reshape(1, 64, 16), axis=1)[:, -1] / 64)


@pytest.fixture(params=["numpy", "jax"])
def workload(request):
    return Workload(MEAN, [filled()], [TensorHandle(TARGET)], backend=request.param, name="pool")


def test_execute(workload):
    (source,), (target,) = workload.data.inputs, workload.data.outputs
    workload.post_allocation_configure()
    with compilations() as compiled:
        for seed in range(3):
            source.write(random(SOURCE.shape, U8, seed).data)
            workload.execute()
            assert_same(target.read(), mean(source))
    assert not compiled


def test_description(workload):
    assert (workload.name, workload.data.op, workload.memory_requirements()) == ("pool", MEAN, ())
    assert workload.supports_tensor_handle_replacement
    assert workload.guid != Workload(MEAN, [filled()], [TensorHandle(TARGET)]).guid


def test_threads_share_a_workload(workload):
    jobs = [ExecutionData([filled(seed)], [TensorHandle(TARGET)]) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(workload.execute_async, jobs))
    for job in jobs:
        assert_same(job.outputs[0].read(), mean(job.inputs[0]))
    with pytest.raises(RefopsError, match="holds nothing yet"):
        workload.data.outputs[0].read()


def test_replacement_is_checked(workload):
    memory = np.zeros(TARGET.shape, np.uint8)
    workload.replace_input_tensor_handle(filled(5), 0)
    workload.replace_output_tensor_handle(TensorHandle(TARGET, memory), 0)
    for handle, slot in (TensorHandle(TARGET), 0), (TensorHandle(TensorInfo(SOURCE.shape, S8)), 0), (filled(), 1):
        with pytest.raises(RefopsError, match="layer 'pool': Mean"):
            workload.replace_input_tensor_handle(handle, slot)
    workload.execute()
    assert_same(memory, mean(filled(5)))


def test_debug_callback(workload):
    seen = []
    workload.register_debug_callback(lambda *arguments: seen.append(arguments))
    workload.execute()
    ((guid, slot, tensor),) = seen
    assert (guid, slot, tensor.encoding) == (workload.guid, 0, U8)
    tensor.data[...] = 0
    assert_same(workload.data.outputs[0].read(), mean(filled()))


def test_profiler(workload, tmp_path):
    with refops.Profiler() as profiler:
        workload.execute()
        workload.execute()
    workload.execute()
    assert [(event.name, event.guid) for event in profiler.events] == [("pool", workload.guid)] * 2
    assert profiler.summary().splitlines()[1].split()[:2] == ["pool", "Mean"]
    profiler.write_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events] == [event.duration for event in profiler.events]


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_failure_changes_no_output(backend):
    indices, target = TensorHandle(TensorInfo((2,), "int32")), TensorHandle(TensorInfo((2,)))
    workload = Workload(ops.Gather(), [np.float32([5, 6, 7]), indices], [target], backend=backend)
    indices.write(np.int32([2, 0]))
    workload.execute()
    indices.write(np.int32([1, 3]))
    with pytest.raises(RefopsError, match="Gather: indices holds 3, expected -3 to 2"):
        workload.execute()
    assert target.read().tolist() == [7, 5]


def test_handles_own_their_values():
    x, source, target = random((6,)), TensorHandle(TensorInfo((6,))), TensorHandle(TensorInfo((2, 3)))
    source.write(x)
    Workload(ops.Reshape(shape=(2, 3)), [source], [target]).execute()
    x[:] = source.read()[:] = target.read()[:] = 0
    source.write(x)
    assert_same(target.read(), random((6,)).reshape(2, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Workload(MEAN, [filled()], [TensorHandle(SOURCE)]), r"outputs\[0\] is .*8, 8.*expected .*\[1, 16\]"),
        (lambda: Workload(MEAN, [filled(), filled()], [TensorHandle(TARGET)]), "number of operands is 2"),
        (lambda: Workload(MEAN, [filled()], []), "is 0, expected 1"),
        (lambda: Workload(MEAN, [filled()], [TensorHandle(TARGET)], backend="gpu"), "backend is 'gpu'"),
        (lambda: Workload(MEAN, [filled()], [TensorHandle(TARGET)], arithmetic="fast"), "arithmetic is 'fast'"),
        (lambda: filled().write(random(SOURCE.shape)), r"quantize real values with .*\.encode\(x\)"),
        (lambda: filled().write(random(SOURCE.shape, S8)), "requantize"),
        (lambda: filled().write(random((8, 8, 16), U8)), "the shape"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(RefopsError, match=message):
        make()
