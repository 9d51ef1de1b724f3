"""Networks inside a user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import refops
from refops import QTensor, ops
from tests.support.compiling import compilations
from tests.support.corpus import OPERATORS, cases
from tests.support.networks import classifier, classifier_file, samples
from tests.support.tensors import S8, assert_promise, assert_same, host, random

NET, XS = refops.load_tflite(bytes(classifier_file())).with_outputs(["scores"]), samples(4)
SAMPLES = PartitionSpec("samples")


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("samples",), (kind,))


def sharded(xs, kind=AxisType.Auto):
    return jax.device_put(xs, NamedSharding(mesh(kind), SAMPLES))


def with_explicit_sharding(f, xs):
    with jax.set_mesh(mesh(AxisType.Explicit)):
        return jax.jit(jax.vmap(f))(sharded(xs, AxisType.Explicit))


def shard_map(f):
    return jax.jit(jax.shard_map(jax.vmap(f), mesh=mesh(), in_specs=SAMPLES, out_specs=SAMPLES))


TRANSFORMS = {
    "vmap": lambda f, xs: jax.vmap(f)(xs),
    "jit": lambda f, xs: jax.jit(jax.vmap(f))(xs),
    "constants": lambda f, xs: jax.jit(lambda: jax.vmap(f)(jnp.asarray(xs)))(),
    "scan": lambda f, xs: jax.lax.scan(lambda _, x: (None, f(x)), None, xs)[1],
    "shard_map": lambda f, xs: shard_map(f)(xs),
    "sharded": lambda f, xs: jax.jit(jax.vmap(f))(sharded(xs)),
    "explicit": with_explicit_sharding,
}


@pytest.mark.parametrize("arithmetic", ["armnn", "litert"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_same_bytes(transform, arithmetic):
    got = TRANSFORMS[transform](lambda x: NET(x, arithmetic=arithmetic), XS)
    assert_same(got, NET.compile(arithmetic=arithmetic).map(XS))


def test_map_inside_jit_and_on_sharded_inputs():
    run = NET.compile("jax")
    assert_same(jax.jit(run.map)(XS), NET.compile().map(XS))
    assert_same(run.map(sharded(XS)), NET.compile().map(XS))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    ("op", "weights"),
    [
        (ops.Mean(axis=(0, 1, 2)), []),
        (ops.InstanceNormalization(layout="NHWC"), []),
        (ops.SpaceToBatchNd(block_shape=(2, 2), layout="NHWC"), []),
        (ops.Convolution2d(layout="NHWC"), [random((5, 3, 3, 6))]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_an_operator_on_a_sharded_batch(op, weights, kind):
    x = random((4, 8, 8, 6))
    assert_same(op(sharded(x, kind), *weights), op(x, *weights))


@pytest.mark.parametrize("operator", [name for name in OPERATORS if "Lstm" in name or name.startswith("Detection")])
def test_loops_under_shard_map(operator):
    case = cases(operator)[0]
    pair = [case.shuffled(seed=0, count=1), case]
    xs = jax.tree.map(lambda *xs: np.stack(xs), *[sample.operands[0] for sample in pair])
    results = host(shard_map(lambda x: case.op(x, *case.operands[1:], to=case.to, **case.keywords))(xs))
    for i, sample in enumerate(pair):
        assert_promise(case.op, [ys[i] for ys in results], sample.expected)


def test_other_weights_need_no_compiling():
    network = classifier().with_outputs(["scores"])
    parameters, apply = network.parameters(), jax.jit(network.apply)
    halved = {name: value / 2 for name, value in parameters.items()}
    wanted = network.with_parameters(halved)(XS[0])
    with compilations() as first:
        apply(parameters, XS[0]), network.compile("jax")(XS[0])
    with compilations() as again:
        assert_same(apply(halved, XS[0]), wanted.decode())
        assert_same(network.with_parameters(halved).compile("jax")(XS[0]), wanted)
    assert first
    assert not again


def test_the_users_settings_are_neither_changed_nor_in_the_way():
    before, x = dict(jax.config.values), random((3, 50), S8)
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.default_matmul_precision("bfloat16"):
        for arithmetic in "armnn", "litert":
            assert_same(NET(jnp.asarray(XS[0]), arithmetic=arithmetic), NET(XS[0], arithmetic=arithmetic))
        assert_same(ops.Mean(axis=1)(QTensor(jnp.asarray(x.data), S8)), ops.Mean(axis=1)(x))
    assert jax.config.values == before


def test_a_network_that_holds_a_wide_integer_is_compiled_in_64_bit_mode():
    builder = refops.NetworkBuilder()
    x = builder.input("x", refops.TensorInfo((2,), "int64"))
    padded = builder.add(ops.Pad(padding=((1, 0),), value=2**53 + 1), x)
    run = builder.build(builder.add(ops.ElementwiseBinary(operation="add"), padded, np.int64([2**40]))).compile("jax")
    wanted = np.int64([2**53 + 1, 1, 2**50]) + 2**40
    assert_same(run(np.int64([1, 2**50])), wanted)
    assert_same(run.map(np.int64([[1, 2**50]] * 3)), np.stack([wanted] * 3))
    assert_same(run.stream().feed(np.int64([[1, 2**50]] * 3)), np.stack([wanted] * 3))
    assert jnp.asarray(np.int64(1)).dtype == np.int32
