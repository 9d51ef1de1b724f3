"""python docs/examples/faulty_device.py

Plays two devices that run a small U-Net. It writes unet.tflite, image.npy and their serial logs to the working folder.
"""

import dataclasses
import shutil
from pathlib import Path

import numpy as np

import refops
from refops import Accumulator, Arithmetic, QTensor, Rescale, ops

MODEL = Path(__file__).parents[2] / "tests/cases/keras/unet__int8_floatio.tflite"
MICRO = Arithmetic.named("tflite-micro")


def pads_with_code_zero(xp, call, *stored):
    """The bug: the padding should hold the input's zero point."""
    x, weights, bias = (QTensor(data, info.encoding) for data, info in zip(stored, call.inputs, strict=True))
    padded = QTensor(np.pad(x.data, [(0, 0), *call.op.padding, (0, 0)]), x.encoding)
    return dataclasses.replace(call.op, padding=None)(padded, weights, bias, to=call.to, arithmetic=MICRO).data


def write_log(path, network, image, arithmetic):
    """The first eight layers whole, and the start of the output."""
    tensors = network.trace(image, arithmetic=arithmetic)
    printed = {f"layer_{i}": tensors[layer.name].data.ravel() for i, layer in enumerate(network.layers[:8])}
    printed["out0"] = tensors[network.outputs[0].name].ravel()[:16]
    lines = [
        f"[0.{i + 1:03}] {name}: {', '.join(map(str, values))}" for i, (name, values) in enumerate(printed.items())
    ]
    Path(path).write_text("\n".join(["boot ok", *lines, "inference done", ""]), encoding="utf-8")


def main():
    network = refops.load_tflite(shutil.copy(MODEL, "unet.tflite"))
    image = np.random.default_rng(0).normal(size=(1, 32, 32, 3)).astype(np.float32)
    np.save("image.npy", image)

    buggy = MICRO.replace(kernels={ops.Convolution2d: pads_with_code_zero})
    write_log("serial.log", network, image, MICRO.replace(layers={network.layers[3].name: buggy}))

    npu = MICRO.replace(rescale=Rescale(multiplier_bits=12, rounding="floor"), accumulator=Accumulator(17, "saturate"))
    write_log("npu.log", network, image, npu)


if __name__ == "__main__":
    main()
