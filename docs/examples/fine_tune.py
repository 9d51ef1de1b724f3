"""Trains a digit classifier, quantizes it until it suffers, and fine-tunes it back with Optax.

The data are the UCI handwritten digits (E. Alpaydin and C. Kaynak, CC BY 4.0), as scikit-learn ships them.
"""

import jax
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import refops
from refops import Encoding, TensorInfo, ops

PIXELS = Encoding("qasymm_u8", scale=1 / 16)


def classifier(parameters, quantized=False):
    """When quantized, a weight's step is three quarters of the layer's largest weight, so most become 0."""
    builder = refops.NetworkBuilder()
    x = builder.input("digit", TensorInfo((1, 64), PIXELS))
    for name, activation in ("hidden", ops.Activation(function="relu")), ("logits", None):
        weights, bias, to = parameters[f"{name}/weights"], parameters[f"{name}/bias"], None
        if quantized:
            weights = Encoding("qsymm_s8", 0.75 * float(abs(weights).max())).encode(weights)
            bias = Encoding("int32", x.encoding.scale * weights.encoding.scale).encode(bias)
            to = Encoding.from_range("qasymm_u8", 0 if activation else -40, 40)
        x = builder.add(ops.FullyConnected(), x, weights, bias, to=to, activation=activation, name=name)
    return builder.build(x)


def train(network, parameters, images, labels, steps=300):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    def loss(parameters):
        logits = jax.vmap(lambda x: network.apply(parameters, x, arithmetic="native"))(images)
        return optax.softmax_cross_entropy_with_integer_labels(logits[:, 0], labels).mean()

    @jax.jit
    def step(parameters, state):
        updates, state = optimizer.update(jax.grad(loss)(parameters), state)
        return optax.apply_updates(parameters, updates), state

    state = optimizer.init(parameters)
    for _ in range(steps):
        parameters, state = step(parameters, state)
    return parameters


def main():
    pixels, labels = load_digits(return_X_y=True)
    images, held_out, labels, answers = train_test_split(np.uint8(pixels[:, None]), labels, random_state=0)

    def accuracy(network):
        logits = network.compile("numpy").map(held_out)
        return np.mean(Encoding("float32").encode(logits)[:, 0].argmax(axis=1) == answers)

    shapes = {"hidden/weights": (64, 32), "hidden/bias": (32,), "logits/weights": (32, 10), "logits/bias": (10,)}
    rng = np.random.default_rng(0)
    parameters = {name: np.float32(rng.normal(0, 0.1, shape)) for name, shape in shapes.items()}
    parameters = train(classifier(parameters), parameters, images, labels)
    coarse = classifier(parameters, quantized=True)
    tuned_parameters = train(coarse, parameters, images, labels)
    tuned = coarse.with_parameters(tuned_parameters)

    scores = {"float": accuracy(classifier(parameters)), "quantized": accuracy(coarse), "fine-tuned": accuracy(tuned)}
    on_jax = jax.vmap(lambda x: coarse.apply(tuned_parameters, x))(held_out)
    equal = np.asarray(on_jax).tobytes() == tuned.compile("numpy").map(held_out).decode().tobytes()
    for name, score in scores.items():
        print(f"{name:12}{score:.1%} of {len(answers)} held-out digits")
    print("NumPy gives the bytes that JAX trained:", equal)
    return scores, equal


if __name__ == "__main__":
    main()
