"""The real models, inputs for them, and what the real runtimes make of those."""

import functools

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import refops
from tests.support.runtimes import stacked, start
from tests.support.tensors import random
from tests.support.tflite_files import stored

_ALL = ("armnn", "litert", "tflite-micro")

RUNTIMES_OF = {
    "ad01_int8": _ALL,
    "deeplabv3_mnv2_dm05_pascal_quant": ("armnn", "litert"),
    "kws_ref_model": _ALL,
    "kws_ref_model_float32": ("armnn", "litert"),
    "micro_speech_quantized": _ALL,
    "mobilenet_v1_0.25_128_quant": ("armnn", "litert"),
    "mobilenet_v2_quantized_1x3x224x224": _ALL,
    "model_ToyCar_quant_fullint": _ALL,
    "person_detect": ("tflite-micro",),
    "pretrainedResnet": _ALL,
    "pretrainedResnet_quant": _ALL,
    "seanet_add0": _ALL,
    "seanet_conv0": ("litert", "tflite-micro"),
    "seanet_transpose_conv0": ("litert", "tflite-micro"),
    "split_concat": ("armnn", "litert"),
    "traffic_model": ("litert",),
    "trained_lstm": ("litert", "tflite-micro"),
    "trained_lstm_int8": ("litert", "tflite-micro"),
    "vww_96_int8": _ALL,
}
"""The other runtimes refuse the model or crash on it. Arm NN runs the LSTM models, but wrongly."""

# The reference runtimes are slow on these: CpuRef takes seconds for each sample.
_FEWER_SAMPLES = {
    "deeplabv3_mnv2_dm05_pascal_quant": 1,
    "mobilenet_v1_0.25_128_quant": 2,
    "mobilenet_v2_quantized_1x3x224x224": 2,
    "movenet_lightning": 2,
    "traffic_model": 1,
    "yolov8n_192": 2,
}


class RealModel:
    def __init__(self, folder, name, count=8):
        self.name, self.path = name, folder / f"{name}.tflite"
        self.network = refops.load_tflite(self.path)
        self.count = _FEWER_SAMPLES.get(name, count)

    @functools.cached_property
    def inputs(self):
        """For each input, `count` samples of seeded noise. An 8-bit colour image's first sample is a photograph."""
        inputs = []
        for slot, x in enumerate(self.network.inputs):
            xs = stored(random((self.count, *x.shape), x.encoding, seed=slot))
            if len(x.shape) == 4 and x.shape[3] == 3 and xs.itemsize == 1:
                xs[0] = _photograph(*x.shape[1:3]) + np.iinfo(xs.dtype).min
            inputs.append(xs)
        if self.name == "seanet_transpose_conv0":  # its first input is its output's shape
            inputs[0][:] = self.network.outputs[0].shape
        return inputs

    def sample(self, i=0):
        return [xs[i] for xs in self.inputs]

    def outputs(self, runtime, armnn=None):
        """What a real runtime gives for `inputs`. Arm NN needs its driver, `armnn`."""
        declared = self.network.outputs
        if runtime == "armnn":
            return stacked([armnn.model(self.path, self.sample(i), declared)[1] for i in range(self.count)])
        return start(runtime, self.path.read_bytes(), len(declared)).map(*self.inputs)


def _photograph(height, width):
    """scikit-learn's china.jpg, as integers from 0 to 255."""
    image = Image.fromarray(load_sample_image("china.jpg"))
    return np.asarray(image.resize((width, height)), int)
