"""Trains a digit classifier with int4 weights, learning a scale for each unit, and runs it as a quantized network.

The data are the UCI handwritten digits (E. Alpaydin and C. Kaynak, CC BY 4.0), as scikit-learn ships them.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import refops
from refops import Encoding, TensorInfo, ops

SHAPES = {"hidden": (64, 32), "logits": (32, 10)}


def initial_layer(rng, shape):
    weights = np.float32(rng.normal(0, 0.1, shape))
    scale, _ = refops.choose_scale(weights, "qsymm_s4", axis=1)
    # Learning the logarithm keeps a scale positive.
    return {"weights": weights, "log_scale": np.log(scale), "bias": np.zeros(shape[1], np.float32)}


def predict(parameters, x):
    def dense(x, layer):
        weights = refops.fake_quantize(layer["weights"], "qsymm_s4", jnp.exp(layer["log_scale"]), axis=1)
        return x @ weights + layer["bias"]

    return dense(jax.nn.relu(dense(x, parameters["hidden"])), parameters["logits"])


def train(parameters, images, labels, steps=300):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    def loss(parameters):
        return optax.softmax_cross_entropy_with_integer_labels(predict(parameters, images), labels).mean()

    @jax.jit
    def step(parameters, state):
        updates, state = optimizer.update(jax.grad(loss)(parameters), state)
        return optax.apply_updates(parameters, updates), state

    state = optimizer.init(parameters)
    for _ in range(steps):
        parameters, state = step(parameters, state)
    return parameters


def network_of(parameters):
    """The weights are now stored as int4 codes, under the scales that were learned."""
    builder = refops.NetworkBuilder()
    x = builder.input("digit", TensorInfo((1, 64)))
    for name, activation in ("hidden", ops.Activation(function="relu")), ("logits", None):
        layer = parameters[name]
        weights = Encoding("qsymm_s4", jnp.exp(layer["log_scale"]), axis=1).encode(layer["weights"])
        x = builder.add(ops.FullyConnected(), x, weights, layer["bias"], activation=activation, name=name)
    return builder.build(x)


def main():
    pixels, labels = load_digits(return_X_y=True)
    images, held_out, labels, answers = train_test_split(np.float32(pixels / 16), labels, random_state=0)
    rng = np.random.default_rng(0)
    initial = {name: initial_layer(rng, shape) for name, shape in SHAPES.items()}
    trained = train(initial, images, labels)

    logits = network_of(trained).compile("numpy").map(held_out[:, None])[:, 0]
    accuracy = np.mean(logits.argmax(axis=1) == answers)
    growth = np.exp(np.median(trained["logits"]["log_scale"] - initial["logits"]["log_scale"]))
    gap = abs(logits - predict(trained, held_out)).max()
    print(f"int4 weights get {accuracy:.1%} of {len(answers)} held-out digits")
    print(f"the last layer's scales grew {growth:.1f} times")
    print(f"the stored network's logits are within {gap:.1g} of those that were trained")
    return accuracy, growth, gap


if __name__ == "__main__":
    main()
