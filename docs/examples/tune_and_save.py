"""Fine-tunes an int8 .tflite classifier, saves it, and checks that real LiteRT gives the bytes that refops predicted.

    python tune_and_save.py MODEL.tflite SAMPLES.npy LABELS.npy TUNED.tflite

The samples are codes of the model's input, with a leading axis. The model's output is a softmax.
"""

import sys

import jax
import numpy as np
import optax
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import refops


def fine_tune(network, samples, labels, steps=40):
    # The logits, as most of an int8 softmax's probabilities are 0.
    scores = network.with_outputs([network.layers[-1].inputs[0].name])
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, steps))

    def loss(parameters):
        logits = jax.vmap(lambda x: scores.apply(parameters, x, arithmetic="native").ravel())(samples)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(parameters, state):
        updates, state = optimizer.update(jax.grad(loss)(parameters), state)
        return optax.apply_updates(parameters, updates), state

    parameters = network.parameters()
    state = optimizer.init(parameters)
    for _ in range(steps):
        parameters, state = step(parameters, state)
    return network.with_parameters(parameters)


def run_litert(path, samples):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    outputs = []
    for x in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.stack(outputs)


def main(model, samples, labels, target):
    network, samples, labels = refops.load_tflite(model), np.load(samples), np.load(labels)
    tuned = fine_tune(network, samples, labels)
    refops.save_tflite(tuned, target)

    predicted = tuned.compile("numpy", "litert").map(samples).data
    outputs = {"before": run_litert(model, samples), "after": run_litert(target, samples)}
    scores = {name: np.mean(y.reshape(len(labels), -1).argmax(axis=1) == labels) for name, y in outputs.items()}
    equal = outputs["after"].tobytes() == predicted.tobytes()
    print(f"LiteRT gets {scores['before']:.1%} of the training samples before, and {scores['after']:.1%} after")
    print("It gives the bytes that refops predicted:", equal)
    return scores, equal


if __name__ == "__main__":
    main(*sys.argv[1:])
