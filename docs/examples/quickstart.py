"""python docs/examples/quickstart.py [IMAGE or .npy]

Passes a picture through five workloads and a small quantized network, on NumPy and on compiled JAX.
The default picture is scikit-learn's china.jpg, by danielbuechele (CC BY 2.0).
"""

import sys
import time

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import refops
from refops import Encoding, QTensor, TensorHandle, TensorInfo, ops

CODES = Encoding.from_range("qasymm_u8", -3.0, 3.0)
UNIT = Encoding("qasymm_u8", scale=1 / 128, offset=128)


def load(path=None):
    """float32 pixels, as (batch, height, width, channels)."""
    if path is None:
        pixels = load_sample_image("china.jpg")
    elif str(path).lower().endswith(".npy"):
        pixels = np.load(path)
    else:
        image = ImageOps.exif_transpose(Image.open(path))
        pixels = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("RGB"))
    if pixels.ndim not in (2, 3, 4) or not pixels.size or pixels.dtype.kind not in "biuf":
        raise ValueError(
            f"it holds {pixels.dtype} {pixels.shape}, expected (height, width) or (height, width, channels)"
        )
    return np.array(np.atleast_3d(pixels), np.float32, ndmin=4)


def stages(image):
    """Each operator, with its output's encoding."""
    to_even = [(0, size % 2) for size in image.shape[1:3]]
    return [
        (ops.InstanceNormalization(layout="NHWC"), Encoding("float32")),
        (ops.Quantize(), CODES),
        (ops.SpaceToBatchNd(block_shape=(2, 2), padding=to_even, layout="NHWC"), CODES),
        (ops.L2Normalization(layout="NHWC"), UNIT),
        (ops.Mean(axis=(1, 2)), UNIT),
    ]


def run_workloads(image, backend):
    """Each stage's name, output and time."""
    source, results = TensorHandle(TensorInfo(image.shape)), []
    source.write(image)
    for op, to in stages(image):
        target = TensorHandle(*op.infer(source.info, to=to))
        workload = refops.Workload(op, [source], [target], backend=backend)
        workload.post_allocation_configure()
        elapsed = milliseconds(workload.execute)
        results.append((op.name, target.read(), elapsed))
        source = target
    return results


def edge_network(image):
    """Counts the horizontal and vertical edges."""
    sobel = np.outer([1, 2, 1], [1, 0, -1]) / 4
    filters = np.stack([sobel, sobel.T])[..., None] * np.full(image.shape[3], 1 / image.shape[3])
    strengths = Encoding.from_range("qasymm_u8", 0.0, 2.0)
    builder = refops.NetworkBuilder()
    x = builder.input("image", TensorInfo(image.shape))
    x = builder.add(ops.InstanceNormalization(layout="NHWC"), x, to=CODES)
    convolution = ops.Convolution2d(padding=((1, 1), (1, 1)), layout="NHWC")
    x = builder.add(convolution, x, Encoding.from_data("qsymm_s8", filters, axis=0).encode(filters), to=CODES)
    x = builder.add(ops.Activation(function="abs"), x, to=strengths)
    return builder.build(builder.add(ops.Mean(axis=(1, 2)), x, to=strengths))


def run_network(network, image, backend):
    run = network.compile(backend)
    return "the network", run(image), milliseconds(lambda: run(image))


def milliseconds(function):
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def as_bytes(tensor):
    return (tensor.data if isinstance(tensor, QTensor) else tensor).tobytes()


def main(path=None):
    try:
        image = load(path)
    except (OSError, ValueError, EOFError) as error:
        sys.exit(f"cannot use {path}: {error}")
    network = edge_network(image)
    numpy, jax = ([*run_workloads(image, b), run_network(network, image, b)] for b in ("numpy", "jax"))
    print(f"{network}\n\n{'':22}{'NumPy ms':>9}{'JAX ms':>9}  bytes")
    for (name, y, first), (_, other, second) in zip(numpy, jax, strict=True):
        print(f"{name:22}{first:9.2f}{second:9.2f}  {'equal' if as_bytes(y) == as_bytes(other) else 'DIFFERENT'}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
