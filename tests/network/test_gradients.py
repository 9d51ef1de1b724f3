import jax
import jax.numpy as jnp
import numpy as np
import pytest

from refops import Encoding, NetworkBuilder, RefopsError, TensorInfo, ops
from tests.conftest import THOROUGH
from tests.support.corpus import OPERATORS, cases
from tests.support.networks import IMAGE, classifier, samples
from tests.support.tensors import U8, assert_same, random

FLOAT32 = Encoding("float32")
STEPWISE = {
    "ArgMinMax",
    "Cast",
    "Comparison",
    "FakeQuantization",
    "Fill",
    "LogicalBinary",
    "QLstm",
    "Quantize",
    "Rank",
    "Shape",
    "Dequantize",
}


@pytest.mark.parametrize("operator", sorted({*OPERATORS} - STEPWISE))
def test_gradients_agree_with_differences(operator):
    chosen = [
        case for case in cases(operator) if case.to[0] == FLOAT32 and getattr(case.operands[0], "dtype", 0) == "f4"
    ]
    chosen = [case for case in chosen if vars(case.op).get("operation") not in ("ceil", "floor")]
    assert chosen
    for case in chosen[:: 4 if THOROUGH else 99]:

        def loss(x, case=case):
            y = case.op(x, *case.operands[1:], **case.keywords)
            y = y[0] if isinstance(y, tuple) else y
            return y * random(y.shape, seed=1)

        x = case.operands[0]
        gradient = np.float64(jax.grad(lambda x, loss=loss: loss(x).sum())(x))
        assert np.isfinite(gradient).all()
        # A step may cross a kink, so most directions must agree, not all.
        errors = []
        for seed in range(5):
            step = random(x.shape, seed=seed) * np.maximum(abs(x), 1e-2) * 1e-3
            along = gradient * (np.float64(x + step) - (x - step))
            errors.append(
                abs(np.sum(np.float64(loss(x + step)) - loss(x - step)) - along.sum()) - 0.02 * abs(along).sum()
            )
        assert np.median(errors) < 1e-6 * abs(loss(x)).sum() + 1e-7, case.name


@pytest.mark.parametrize(
    "op",
    [
        ops.L2Normalization(layout="NHWC"),
        ops.InstanceNormalization(layout="NHWC"),
        ops.Softmax(),
        ops.Reduce(operation="prod"),
        *(ops.Activation(function=name) for name in ("sigmoid", "soft_relu", "gelu", "hard_swish", "abs")),
        ops.Activation(function="elu", a=1),
        *(
            ops.Pooling2d(pool_type=kind, size=(2, 2), stride=(1, 1), padding=((3, 3), (1, 1)), layout="NHWC")
            for kind in ("max", "average", "l2")
        ),
    ],
    ids=lambda op: op.label,
)
def test_gradients_are_finite_at_the_edges(op):
    for value in 0, 1, -200, 200:
        assert np.isfinite(jax.grad(lambda x: op(x).sum())(jnp.full((1, 2, 2, 2), value, jnp.float32))).all()


def test_fake_quantize_passes_gradients_until_it_saturates():
    x = jnp.float32([-9, -2.42, 0.013, 2.68, 2.7, 9])
    assert_same(U8.fake_quantize(x), U8.encode(x).decode())
    assert jax.grad(lambda x: U8.fake_quantize(x).sum())(x).tolist() == [0, 1, 1, 1, 0, 0]


def quantizing_network(x):
    builder = NetworkBuilder()
    return builder.build(builder.add(ops.Quantize(), builder.input("x", TensorInfo(x.shape)), to=U8))(x)


@pytest.mark.parametrize(
    "quantize", [U8.encode, lambda x: ops.Softmax()(x, to=U8), jax.jit(U8.encode), quantizing_network]
)
def test_a_gradient_through_codes_is_refused(quantize):
    x = jnp.float32([0.1, 0.2])
    with pytest.raises(RefopsError, match=r"fake_quantize.*apply"):
        jax.grad(lambda x: quantize(x).decode().sum())(x)
    by_weights = jax.grad(lambda w: (w * quantize(jax.lax.stop_gradient(w)).decode()).sum())(x)
    assert_same(by_weights, quantize(x).decode())


@pytest.mark.parametrize("arithmetic", ["armnn", "litert"])
def test_apply_gives_the_quantized_networks_values(arithmetic):
    network, x = classifier(), samples(1)[0]
    parameters = network.parameters()
    assert_same(tuple(network.with_parameters(parameters).constants.values()), tuple(network.constants.values()))
    moved = {name: value + random(value.shape) / 50 for name, value in parameters.items()}
    wanted = network.with_parameters(moved)(x, arithmetic=arithmetic).decode()
    for xp in np, jnp:
        assert_same(network.apply(moved, xp.asarray(x), arithmetic=arithmetic), wanted)


def test_gradients_of_a_quantized_layer():
    builder, fine = NetworkBuilder(), Encoding("qsymm_s16", 2**-13)
    weights, x = Encoding("qsymm_s8", 2**-4).encode([[1, -1, 3], [2, 1, 3]]), jnp.float32([[1, 0.5]])
    y = builder.input("x", TensorInfo((1, 2), fine))
    y = builder.add(ops.FullyConnected(), y, weights, to=fine, name="dense", activation=ops.Activation(function="relu"))
    network = builder.build(y)
    by_weights, by_input = jax.grad(lambda p, x: network.apply(p, x).sum(), (0, 1))(network.parameters(), x)
    # The ReLU stops the second output's gradient, and saturation the third's.
    assert by_weights["dense/weights"].tolist() == [[1, 0, 0], [0.5, 0, 0]]
    assert by_input.tolist() == [[1, 2]]


def test_a_step_downhill_lowers_the_loss():
    network, xs = classifier(), jnp.asarray(samples(4))

    @jax.jit
    @jax.value_and_grad
    def loss(parameters):
        return -jax.vmap(lambda x: network.apply(parameters, x, arithmetic="native"))(xs)[..., 0].mean()

    before, gradients = loss(parameters := network.parameters())
    assert all(abs(gradient).max() > 0 for gradient in gradients.values())
    assert loss(jax.tree.map(lambda p, g: p - 0.2 * g, parameters, gradients))[0] < before


@pytest.mark.parametrize("parameters", [{"third/weights": np.ones(1)}, {"first/bias": np.ones(3)}])
def test_wrong_parameters_are_refused(parameters):
    with pytest.raises(RefopsError, match=next(iter(parameters))):
        classifier().apply(parameters, random(IMAGE.shape))
