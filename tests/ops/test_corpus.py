"""The recorded cases, through each interface and array library."""

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refops
from refops import TensorHandle, TensorInfo
from tests.conftest import THOROUGH
from tests.support.corpus import OPERATORS, cases
from tests.support.tensors import assert_promise, assert_same, assert_same_form, host, on
from tests.support.tflite_files import encoding_of, stored

pytestmark = pytest.mark.parametrize("operator", OPERATORS)


def call(case, xp=np, wrapper=lambda f: f, **options):
    def function(operands, keywords):
        return case.op(*operands, **keywords, to=case.to, like=xp.zeros(1), **options)

    return wrapper(function)([on(xp, x) for x in case.operands], {k: on(xp, x) for k, x in case.keywords.items()})


def check(case, results):
    try:
        assert_promise(case.op, [np.atleast_1d(y) for y in host(results)], case.expected)
    except AssertionError as error:
        raise AssertionError(f"{case.name}: {error}") from None


def check_on_jax(case, results):
    """JAX holds int64 as int32."""
    pairs = zip(host(results), case.to, strict=True)
    check(case, [y.astype(np.int64) if to.dtype == "int64" and y.dtype == np.int32 else y for y, to in pairs])


def some(operator, quarter):
    """Compiling takes a tenth of a second, so each JAX test takes its own share of the cases."""
    share = cases(operator)[quarter::4]
    assert share
    return share if THOROUGH else share[quarter % len(share) :: 12][:2]


def test_numpy(operator):
    for case in cases(operator):
        inputs = [stored(x) for x in (*case.operands, *case.keywords.values())]
        before = [x.tobytes() for x in inputs]
        check(case, call(case))
        assert [x.tobytes() for x in inputs] == before


def test_array_api_strict(operator):
    for case in cases(operator):
        if case.in_the_standard:
            check(case, call(case, array_api_strict))


def test_torch(operator):
    torch = pytest.importorskip("torch")
    for case in cases(operator):
        if case.in_the_standard:
            results = call(case, torch)
            results = results if isinstance(results, tuple) else (results,)
            assert all(isinstance(y.data, torch.Tensor) for y in results)
            check(case, results)


def test_native(operator):
    for case in cases(operator):
        results = host(call(case, arithmetic="native"))
        for y, wanted, to in zip(results, case.expected, case.to, strict=True):
            y = np.atleast_1d(y)
            assert_same_form(y, wanted)
            if to.is_quantized:
                assert abs(y.astype(int) - wanted).max() <= (2 if operator == "QLstm" else 1), case.name
            elif to.is_float:
                rtol = 2e-3 if y.itemsize == 2 else 1e-4
                np.testing.assert_allclose(y.astype(float), wanted.astype(float), rtol, 1e-5, err_msg=case.name)
            else:  # truths, indices and plain integers have no steps
                assert_same(y, wanted)


def through_workload(case, backend):
    def handle(x):
        result = TensorHandle(TensorInfo(x.shape, encoding_of(x)))
        result.write(x)
        return result

    inputs, keywords = [handle(x) for x in case.operands], {k: handle(x) for k, x in case.keywords.items()}
    infos = case.op.infer(*(x.info for x in inputs), to=case.to, **{k: x.info for k, x in keywords.items()})
    outputs = [TensorHandle(info) for info in infos]
    refops.Workload(case.op, inputs, outputs, backend=backend, **keywords).execute()
    return tuple(y.read() for y in outputs)


def test_numpy_workload(operator):
    for case in cases(operator):
        check(case, through_workload(case, "numpy"))


def test_jax_workload(operator):
    for case in some(operator, 0):
        check_on_jax(case, through_workload(case, "jax"))


def test_jax(operator):
    for case in some(operator, 1):
        check_on_jax(case, call(case, jnp))


def test_jit(operator):
    for case in some(operator, 2):
        check_on_jax(case, call(case, jnp, jax.jit))


def test_vmap(operator):
    for case in some(operator, 3):
        samples = [case.shuffled(seed=0), case]
        arguments = jax.tree.map(lambda *xs: jnp.stack(xs), *[(x.operands, x.keywords) for x in samples])

        def function(operands, keywords, case=case):
            return case.op(*operands, **keywords, to=case.to, like=jnp.zeros(1))

        results = host(jax.vmap(function, axis_size=len(samples))(*arguments))
        for i, sample in enumerate(samples):
            check_on_jax(sample, [ys[i] for ys in results])


def test_map_in_small_pieces(operator, monkeypatch):
    """Neither other samples nor the cutting into pieces and bands change a result."""
    if operator == "Fill":
        pytest.skip("it has no operand to map over")
    groups = [(case.shuffled(0, count=1), case, case.shuffled(1, count=1)) for case in cases(operator)[::2]]
    monkeypatch.setattr(refops.arrays.backends.HOST, "piece", 8)
    for samples in groups:
        case = samples[1]
        first, *constants = case.operands
        builder = refops.NetworkBuilder()
        x = builder.input("x", TensorInfo(first.shape, encoding_of(first)))
        network = builder.build(builder.add(case.op, x, *constants, to=case.to, **case.keywords))
        check(case, network(first))
        results = host(network.compile().map(np.stack([stored(sample.operands[0]) for sample in samples])))
        for i, sample in enumerate(samples):
            check(sample, [ys[i] for ys in results])
