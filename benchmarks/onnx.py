"""A quantized ResNet-18 against ONNX Runtime and ONNX's ReferenceEvaluator, and against itself in NHWC."""

import dataclasses
import os

import numpy as np
from onnx import version_converter
from onnx.reference import ReferenceEvaluator

import refops
from benchmarks.timing import milliseconds, once, ratio, seconds, table
from refops import NetworkBuilder, QTensor, TensorInfo, ops
from tests.support import onnx_models

SAMPLES = 32
TO_NHWC = (0, 2, 3, 1)


def channels_last(network):
    """The same network of convolutions, pools and sums, for NHWC inputs."""
    builder, constants = NetworkBuilder(), network.constants
    values = {
        x.name: builder.input(x.name, TensorInfo([x.shape[axis] for axis in TO_NHWC], x.encoding))
        for x in network.inputs
    }
    for layer in network.layers:
        op, operands = layer.op, [values.get(x.name) or constants[x.name] for x in layer.inputs]
        if isinstance(op, ops.Convolution2d):
            operands[1] = QTensor(operands[1].data.transpose(TO_NHWC), operands[1].encoding)
        if isinstance(op, ops.Mean):
            op = dataclasses.replace(op, axis=(1, 2))
        if hasattr(op, "layout"):
            op = dataclasses.replace(op, layout="NHWC")
        (y,) = layer.outputs
        values[y.name] = builder.add(op, *operands, to=y.encoding, name=y.name)
    return builder.build([values[y.name] for y in network.outputs], arithmetic=network.arithmetic)


def main(options):
    model = onnx_models.quantized(onnx_models.pretrained_resnet18(), "qdq", "uint8", per_channel=True)
    network, samples = refops.load_onnx(model.SerializeToString()), onnx_models.samples_for(model, SAMPLES)
    session = onnx_models.session(model, threads=os.cpu_count())

    def on_the_runtime(samples):
        return np.stack([session.run(None, {"image": x})[0] for x in samples])

    subjects = {
        "ONNX Runtime": (on_the_runtime, samples),
        "NumPy `map`": (network.compile("numpy").map, samples),
        "JAX `map`": (network.compile("jax").map, samples),
        "JAX `map`, NHWC": (channels_last(network).compile("jax").map, samples.transpose(0, 1, 3, 4, 2).copy()),
    }
    expected, times = on_the_runtime(samples), {}
    for name, (function, inputs) in subjects.items():
        np.testing.assert_array_equal(function(inputs), expected)
        times[name] = seconds(lambda: np.asarray(function(inputs))) / SAMPLES  # noqa: B023

    evaluator = ReferenceEvaluator(version_converter.convert_version(model, 21))  # it has no earlier DequantizeLinear
    reference = min(once(evaluator.run, None, {"image": x}) for x in samples[:2])
    rows = [
        (name, milliseconds(time), ratio(reference / time), ratio(times["ONNX Runtime"] / time))
        for name, time in {"ReferenceEvaluator": reference, **times}.items()
    ]
    table("ResNet-18, quantized", ("", "ms for each image", "to ReferenceEvaluator", "to ONNX Runtime"), rows)
