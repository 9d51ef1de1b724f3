"""A fault in the values raises, be it in a traced function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refops
from refops import Encoding, RefopsError, TensorInfo, ops

S8 = Encoding("qasymm_s8", 0.5)
TABLE = S8.encode([[1, 2], [3, 4], [5, 6]])


def lookup():
    builder = refops.NetworkBuilder()
    return builder.build(builder.add(ops.Gather(), TABLE, builder.input("i", TensorInfo((2,), "int32")), name="rows"))


def sharded(function):
    mesh = jax.make_mesh((2,), ("samples",))
    return jax.jit(
        jax.shard_map(jax.vmap(function), mesh=mesh, in_specs=jax.P("samples"), out_specs=jax.P("samples"))
    ), mesh


@pytest.mark.parametrize("wrap", [jax.vmap, lambda f: jax.jit(jax.vmap(f)), lambda f: lambda xs: jax.lax.map(f, xs)])
@pytest.mark.parametrize("function", [lookup(), lambda i: ops.Gather()(TABLE, i)], ids=["network", "direct"])
def test_a_bad_index(wrap, function):
    traced, good = wrap(function), np.int32([[0, 2], [-1, 1]])
    assert traced(good).data.tolist() == TABLE.data[good].tolist()
    with pytest.raises(Exception, match="indices holds 7, expected -3 to 2"):
        jax.block_until_ready(traced(np.int32([[0, 2], [1, 7]])))
    assert traced(good).data.tolist() == TABLE.data[good].tolist()


def test_a_checked_network_can_be_sharded_and_differentiated():
    net, good = lookup(), np.int32([[0, 2], [-1, 1]])
    run, mesh = sharded(net)
    assert (
        run(jax.device_put(good, jax.NamedSharding(mesh, jax.P("samples")))).data.tolist() == TABLE.data[good].tolist()
    )
    gradient = jax.jit(jax.grad(lambda parameters, i: net.apply(parameters, i).sum()))
    assert gradient(net.parameters(), good[0])["rows/x"].tolist() == [[1, 1], [0, 0], [1, 1]]


def test_constant_indices_are_checked_once_and_cost_nothing():
    def network(indices):
        builder = refops.NetworkBuilder()
        return builder.build(builder.add(ops.Gather(), builder.input("x", TABLE.info), np.int32(indices), name="rows"))

    net = network([2, 0])
    for function in net, lambda x: net.apply({}, x):
        assert "callback" not in str(jax.make_jaxpr(function)(TABLE))
    with pytest.raises(RefopsError, match="'rows': Gather: indices holds 3"):
        network([3]).compile("jax")


def test_an_input_that_must_equal_something():
    builder = refops.NetworkBuilder()
    builder.input("shape", TensorInfo((2,), "int32"), must_equal=np.int32([4, 5]))
    net = builder.build(builder.add(ops.Activation(function="abs"), builder.input("x", TensorInfo((1,)))))
    assert jax.jit(net)(np.int32([4, 5]), np.float32([-1])).tolist() == [1]
    for run in net, jax.jit(net):
        with pytest.raises(Exception, match=r"input 'shape': the value holds 6, expected \[4, 5\]"):
            jax.block_until_ready(run(np.int32([4, 6]), np.float32([-1])))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("function", "fitting", "too_large"),
    [
        (lambda x: ops.FullyConnected()(x, np.int32([[2**15]]), to="int64"), -(2**16), 2**16),
        (lambda x: ops.Cast()(x, to="int64"), -(2.0**31), 1e12),
        (lambda x: ops.Reshape(shape=(1,))(x, to="int64"), 2e9, -3e9),
        (lambda x: ops.Quantize()(x, to=Encoding("int64", 2**-20)), 2000.0, 2048.0),
    ],
)
def test_an_int64_that_jax_cannot_hold(wrap, function, fitting, too_large):
    def values(result):
        return np.asarray(jax.tree.leaves(result)[0]).tolist()

    x = jnp.asarray([[fitting]])
    assert values(wrap(function)(x)) == values(function(np.asarray(x)))
    with pytest.raises(Exception, match="64-bit mode"):
        jax.block_until_ready(wrap(function)(jnp.asarray([[too_large]])))


def test_the_ends_of_int32_widen():
    ends = [-(2**31), 2**31 - 1]
    assert ops.Cast()(jnp.int32(ends), to="int64").tolist() == ends
