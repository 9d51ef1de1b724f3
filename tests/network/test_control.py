"""Expected values come from loops in plain NumPy."""

import pickle

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refops
from refops import Encoding, RefopsError, TensorInfo, ops
from tests.support.tensors import assert_same, host, random

COUNTER, VECTOR = TensorInfo((), "int32"), TensorInfo((1, 3))
ADD, LESS = ops.ElementwiseBinary(operation="add"), ops.Comparison(operation="less")
WEIGHTS = np.float32([[0.5, 0, 0.25], [0, -0.5, 0], [1, 0, 0.5]])  # so that sums are exact in any order
X = np.float32([[1, -2, 4]])


def network(function, *infos):
    builder = refops.NetworkBuilder()
    return builder.build(function(builder, *(builder.input(f"in{i}", info) for i, info in enumerate(infos))))


def loop(**fields):
    """x @ WEIGHTS, for as long as i is less than n."""

    def body(builder, i, n, x):
        return builder.add(ADD, i, np.int32(1)), n, builder.add(ops.FullyConnected(), x, WEIGHTS, name="dense")

    condition = network(lambda builder, i, n, x: builder.add(LESS, i, n), COUNTER, COUNTER, VECTOR)
    return refops.While(condition=condition, body=network(body, COUNTER, COUNTER, VECTOR), **fields)


def fixed(count, **fields):
    return network(lambda b, x: b.add(loop(**fields), np.int32(0), np.int32(count), x, name="loop")[2], VECTOR)


def open_ended(**fields):
    return network(lambda b, n, x: b.add(loop(**fields), np.int32(0), n, x, name="loop")[2], COUNTER, VECTOR)


def power(count, x=X):
    return x @ np.linalg.matrix_power(WEIGHTS, count)


@pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
@pytest.mark.parametrize("count", [0, 1, 5])
def test_loops_on_every_library(xp, count):
    assert fixed(count).layers[0].op.count == count
    assert_same(host(fixed(count)(xp.asarray(X))), power(count))
    assert_same(host(open_ended()(xp.asarray(np.int32(count)), xp.asarray(X))), power(count))
    assert_same(host(loop()(np.int32(0), np.int32(count), xp.asarray(X))[2]), power(count))


@pytest.mark.parametrize("run", ["numpy", "jax", "vmap"])
def test_each_sample_has_its_own_count(run):
    net, counts, xs = pickle.loads(pickle.dumps(open_ended())), np.int32([3, 0, 6]), np.stack([X, 2 * X, -X])
    ys = jax.jit(jax.vmap(net))(counts, xs) if run == "vmap" else net.compile(run).map(counts, xs)
    assert_same(host(ys), np.stack([power(n, x) for n, x in zip(counts, xs, strict=True)]))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_samples_go_through_a_counted_loop_together(backend):
    table = TensorInfo((4, 1, 3))

    def body(builder, i, rows, total):
        row = builder.add(ops.Gather(), rows, i, name="row")
        return builder.add(ADD, i, np.int32(1)), rows, builder.add(ADD, builder.add(ADD, total, total), row)

    def summed(count):
        condition = network(lambda builder, i, *_: builder.add(LESS, i, np.int32(count)), COUNTER, table, VECTOR)
        op = refops.While(condition=condition, body=network(body, COUNTER, table, VECTOR))
        return network(lambda builder, rows: builder.add(op, np.int32(0), rows, X)[::2], table).compile(backend)

    xs = np.arange(60, dtype=np.float32).reshape(5, 4, 1, 3)
    assert_same(summed(4).map(xs), [np.int32([4] * 5), 16 * X + np.einsum("stij,t->sij", xs, np.float32([8, 4, 2, 1]))])
    with pytest.raises(RefopsError, match="body: layer 'row': Gather: indices holds 4"):
        summed(5).map(xs)


def test_the_program_does_not_grow_with_the_count():
    short, long = (str(jax.make_jaxpr(fixed(count))(X)).count("\n") for count in (4, 4000))
    assert short == long


def test_a_fixed_count_is_differentiable():
    net = fixed(3)
    (name,) = net.parameters()

    def plain(weights, x):
        return (x @ weights @ weights @ weights).sum()

    got = jax.grad(lambda weights, x: net.apply({name: weights}, x).sum(), (0, 1))(WEIGHTS, X)
    np.testing.assert_allclose(np.concatenate(got), np.concatenate(jax.grad(plain, (0, 1))(WEIGHTS, X)), rtol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: net(x).sum())(X), got[1], rtol=1e-6)
    assert_same(net.with_parameters({name: 2 * WEIGHTS})(X), 8 * power(3))
    with pytest.raises(RefopsError, match="a count that constants decide"):
        jax.grad(lambda x: open_ended().apply({}, np.int32(2), x).sum())(X)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_loop_past_its_limit_is_refused(backend):
    run = open_ended(max_iterations=20).compile(backend)
    assert_same(run(np.int32(20), 0 * X), 0 * power(20), either_zero=True)
    with pytest.raises(RefopsError, match="'loop': While: the loop has not ended after 20 iterations; raise max_it"):
        run(np.int32(21), X)
    with pytest.raises(RefopsError, match="has not ended after 20"):
        fixed(21, max_iterations=20)


def test_inner_loops_count_toward_the_limit():
    def body(builder, i, x):
        return builder.add(ADD, i, np.int32(1)), builder.add(refops.Composite(body=fixed(4)), x)[0]

    condition = network(lambda builder, i, x: builder.add(LESS, i, np.int32(2)), COUNTER, VECTOR)

    def nested(limit):
        op = refops.While(condition=condition, body=network(body, COUNTER, VECTOR), max_iterations=limit)
        return network(lambda builder, x: builder.add(op, np.int32(0), x)[1], VECTOR)

    assert_same(host(nested(8)(jnp.asarray(X))), power(8))
    with pytest.raises(RefopsError, match="has not ended"):
        nested(7)


def branches():
    pick = network(lambda builder, i: builder.add(ops.Gather(), np.float32([5, 6]), i, name="pick"), COUNTER)
    otherwise = network(lambda builder, i: builder.constant("none", np.float32(-1)), COUNTER)
    op = refops.If(then_branch=pick, else_branch=otherwise)
    return network(lambda builder, flag, i: builder.add(op, flag, i, name="if"), TensorInfo((1,), "bool"), COUNTER)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_only_the_chosen_branch_counts(backend):
    run, flags = branches().compile(backend), np.array([[True], [False], [True]])
    assert run.map(flags, np.int32([1, 9, 0])).tolist() == [6, -1, 5]
    with pytest.raises(RefopsError, match="'if': If: then_branch: layer 'pick': Gather: indices holds 9"):
        run.map(flags, np.int32([1, 0, 9]))


def test_a_body_runs_in_the_layers_arithmetic():
    s8 = Encoding("qasymm_s8", 0.05, 3)
    x, weights = random((40, 64), s8), random((64, 64), Encoding("qsymm_s8", 0.0013))
    body = network(lambda builder, x: builder.add(ops.FullyConnected(), x, weights, to=s8, name="dense"), x.info)
    net = network(lambda builder, x: builder.add(refops.Composite(body=body, title="block"), x), x.info)
    floors = refops.Arithmetic.named("litert").replace(rescale=refops.Rescale(rounding="floor"))
    assert net.layers[0].label == "Composite(block)"
    assert_same(net(x, arithmetic=floors), body(x, arithmetic=floors))
    assert_same(net(x, arithmetic=floors.replace(layers={"dense": "armnn"})), body(x))
    assert (net(x, arithmetic=floors).data != net(x).data).any()


def test_what_does_not_fit_is_refused():
    with pytest.raises(RefopsError, match=r"what condition gets is \(int32 \[\], int32 \[\], float32 \[3\]\)"):
        loop()(np.int32(0), np.int32(1), X[0])
    with pytest.raises(RefopsError, match="what condition gives"):
        refops.While(condition=fixed(1), body=fixed(1))
    with pytest.raises(RefopsError, match="to is"):
        refops.Composite(body=fixed(1))(X, to="float16")
