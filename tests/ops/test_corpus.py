"""The recorded cases, through each interface and array library."""

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refops
from refops import QTensor, TensorHandle, TensorInfo
from tests.conftest import THOROUGH
from tests.support.corpus import OPERATORS, cases
from tests.support.tensors import assert_promise, assert_same, host, on
from tests.support.tflite_files import encoding_of, stored

pytestmark = pytest.mark.parametrize("operator", OPERATORS)


def call(case, xp=np, wrapper=lambda f: f, **options):
    def function(operands, keywords):
        return case.op(*operands, **keywords, to=case.to, like=xp.zeros(1), **options)

    return wrapper(function)([on(xp, x) for x in case.operands], {k: on(xp, x) for k, x in case.keywords.items()})


def check(case, results):
    got = [np.atleast_1d(y) for y in host(results)]
    got = [y.astype(np.int64) if to.dtype == "int64" else y for y, to in zip(got, case.to, strict=True)]
    try:
        assert_promise(case.op, got, case.expected)
    except AssertionError as error:
        raise AssertionError(f"{case.name}: {error}") from None


def some(operator, start):
    """Compiling takes a tenth of a second, so each JAX test takes its own share of the cases."""
    return cases(operator)[start::4] if THOROUGH else cases(operator)[start * 4 :: 48][:2]


def test_numpy(operator):
    for case in cases(operator):
        before = [stored(x).copy() for x in case.operands]
        check(case, call(case))
        assert_same([stored(x) for x in case.operands], before)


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
        for y, wanted in zip(host(call(case, arithmetic="native")), case.expected, strict=True):
            rtol, atol = (2e-3 if y.itemsize == 2 else 1e-4, 1e-5) if "float" in y.dtype.name else (0, 1)
            np.testing.assert_allclose(
                np.atleast_1d(y).astype(float), wanted.astype(float), rtol, atol + (operator == "QLstm")
            )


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
        check(case, through_workload(case, "jax"))


def test_jax(operator):
    for case in some(operator, 1):
        check(case, call(case, jnp))


def test_jit(operator):
    for case in some(operator, 2):
        check(case, call(case, jnp, jax.jit))


def test_vmap(operator):
    def twice(function):
        def mapped(*arguments):
            stacked = jax.tree.map(lambda x: jnp.stack([x, x]), arguments)
            return jax.tree.map(lambda y: y[1], jax.vmap(function, axis_size=2)(*stacked))

        return mapped

    for case in some(operator, 3):
        check(case, call(case, jnp, twice))


def test_map_in_small_pieces(operator, monkeypatch):
    """Neither other samples nor the cutting into pieces and bands change a result."""
    monkeypatch.setattr(refops.arrays.backends.HOST, "piece", 8)
    for case in cases(operator)[::2] if operator != "Fill" else []:
        builder, first = refops.NetworkBuilder(), case.operands[0]
        x = builder.input("x", TensorInfo(first.shape, encoding_of(first)))
        network = builder.build(builder.add(case.op, x, *case.operands[1:], to=case.to, **case.keywords))
        results = network.compile().map(np.stack([np.flip(stored(first)), stored(first), stored(first)]))
        check(case, tuple(y[1] for y in host(results)))
        check(case, network(QTensor(stored(first), x.encoding) if x.encoding.is_quantized else first))
