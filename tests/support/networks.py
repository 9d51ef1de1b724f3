"""A small quantized classifier, built by hand and written as a file."""

import numpy as np

import refops
from refops import Encoding, TensorInfo, ops
from tests.support.tensors import random
from tests.support.tflite_files import Model

IMAGE = TensorInfo((1, 8, 8, 6), Encoding("qasymm_s8", 1 / 128, -3))
HIDDEN, SCORES = Encoding("qasymm_s8", 0.03, -20), Encoding("qasymm_s8", 0.02, 5)
PROBABILITIES = Encoding("qasymm_s8", 2**-8, -128)


def samples(count, seed=0):
    return random((count, *IMAGE.shape), IMAGE.encoding, seed).data


def _weights(shape, source):
    values = random(shape) / np.sqrt(np.prod(shape[1:]))
    axis = 0 if len(shape) == 4 else None  # Arm NN has no per-axis FullyConnected
    encoding = Encoding("qasymm_s8", 0.004) if axis is None else Encoding.from_data("qsymm_s8", values, axis)
    bias = Encoding("int32", np.float32(encoding.scale) * np.float32(source.scale), axis=axis)
    return encoding.encode(values), bias.encode(random(shape[:1]) / 4)


def classifier():
    builder, relu = refops.NetworkBuilder(), ops.Activation(function="relu")
    conv = ops.Convolution2d(padding=((1, 1), (1, 1)), layout="NHWC")
    x = builder.input("image", IMAGE)
    first = builder.add(conv, x, *_weights((40, 3, 3, 6), x.encoding), to=HIDDEN, activation=relu, name="first")
    second = builder.add(conv, first, *_weights((40, 3, 3, 40), HIDDEN), to=HIDDEN, activation=relu, name="second")
    y = builder.add(ops.ElementwiseBinary(operation="add"), first, second, to=HIDDEN, name="add")
    y = builder.add(ops.Mean(axis=(1, 2), keep_dims=True), y, to=HIDDEN, name="pool")
    y = builder.add(ops.Reshape(shape=(1, 40)), y, name="flat")
    y = builder.add(ops.FullyConnected(transpose_weights=True), y, *_weights((5, 40), HIDDEN), to=SCORES, name="scores")
    return builder.build(builder.add(ops.Softmax(), y, to=PROBABILITIES, name="softmax"))


def classifier_file():
    model, conv = Model(), {"strideH": 1, "strideW": 1, "fusedActivationFunction": 1}
    x = model.input(random(IMAGE.shape, IMAGE.encoding), name="image")
    first = model.add("CONV_2D", [x, *_weights((40, 3, 3, 6), IMAGE.encoding)], HIDDEN, **conv)
    second = model.add("CONV_2D", [first, *_weights((40, 3, 3, 40), HIDDEN)], HIDDEN, **conv)
    y = model.add("MEAN", [model.add("ADD", [first, second], HIDDEN), [1, 2]], HIDDEN, keepDims=True)
    y = model.add("FULLY_CONNECTED", [model.add("RESHAPE", [y, [1, 40]], HIDDEN), *_weights((5, 40), HIDDEN)], SCORES)
    model.add("SOFTMAX", [y], PROBABILITIES, beta=1.0)
    for operator, layer in zip(model.graph.operators, classifier().layers, strict=True):
        model.graph.tensors[operator.outputs[0]].name = layer.name
    model.declare_shapes(refops.load_tflite(bytes(model)))
    return model
