"""A device of its own: TFLite's integer convolutions in plain NumPy, with faults to plant in one layer."""

import numpy as np

from refops import ops
from refops.network.network import part
from tests.support.tflite_files import stored


def round_twice(sums, real):
    fraction, exponent = np.frexp(real)
    high = ((sums << np.maximum(exponent, 0)) * np.round(fraction * 2**31).astype(np.int64) + 2**30) >> 31
    shift = np.maximum(-exponent, 0).astype(np.int64)
    return np.sign(high) * ((abs(high) + (1 << shift >> 1)) >> shift)


def round_once(bits, rounding):
    def rescale(sums, real):
        fraction, exponent = np.frexp(real)
        product, unit = sums * np.floor(fraction * 2**bits + 0.5).astype(np.int64), 2 ** (bits - exponent.astype(int))
        return {"floor": product // unit, "half_up": (product + unit // 2) // unit}[rounding]

    return rescale


def wrap(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def convolve(layer, x, weights, bias, fault):
    op, (source, kernel, _), to = layer.op, (x.encoding for x in layer.inputs), layer.outputs[0].encoding
    _, height, width, channels = layer.outputs[0].shape
    x, weights = x.astype(np.int64), weights.astype(np.int64) - kernel.offset
    x = {
        "zero_point": x,
        "zero_point: added": x + source.offset,
        "shift: input": wrap(x + 128, 8) - source.offset,
        "layout: input": x.transpose(0, 3, 1, 2).reshape(x.shape) - source.offset,
    }.get(fault, x - source.offset)
    if fault == "layout: weights":
        weights = weights.transpose(0, 2, 1, 3)
    padding = [pair[::-1] if fault == "padding" else pair for pair in op.padding]
    x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=-source.offset if fault == "border" else 0)

    sums = np.zeros(layer.outputs[0].shape, np.int64) + (0 if fault == "bias" else bias)
    for i, j in np.ndindex(weights.shape[1:3]):
        taps = x[:, i :: op.stride[0], j :: op.stride[1]][:, :height, :width]
        sums += taps * weights[0, i, j] if isinstance(op, ops.DepthwiseConvolution2d) else taps @ weights[:, i, j].T
    bits = int(np.quantile(sums, 0.98)).bit_length()
    if fault == "accumulator: wrap":
        sums = wrap(sums, bits)
    if fault == "accumulator: saturate":
        sums = sums.clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    real = np.broadcast_to(np.float64(source.scale) * np.float64(kernel.scale) / np.float64(to.scale), channels)
    rescale = {"rescale: floor": round_once(31, "floor"), "rescale: short": round_once(7, "half_up")}
    y = rescale.get(fault, round_twice)(sums, real[3] if fault == "scale" else real) + to.offset
    low = max(to.offset, -128) if layer.activation else -128
    y = wrap(y, 8) if fault == "activation" else (y + (3 if fault == "offset: before the clamp" else 0)).clip(low, 127)
    return corrupted(y, fault).astype(np.int8)


def corrupted(y, fault):
    rng, y = np.random.default_rng(0), y.copy()
    match fault:
        case "layout: output":
            return y.transpose(0, 3, 1, 2).reshape(y.shape)
        case "layout: height and width":
            return y.transpose(0, 2, 1, 3).reshape(y.shape)
        case "shift":
            return wrap(y + 128, 8)
        case "offset":
            return (y + 5).clip(-128, 127)
        case "stuck":
            return np.full_like(y, -128)
        case "channel":
            y[..., 2] = rng.integers(-128, 128, y.shape[:-1])
        case "bit":
            y[0, 1, 1, 1] = wrap(y[0, 1, 1, 1] ^ 32, 8)
        case "none: all":
            return rng.integers(-128, 128, y.shape)
        case "none: some":
            return np.where(rng.random(y.shape) < 0.02, rng.integers(-128, 128, y.shape), y)
        case "none: a step":
            return (y + rng.integers(-1, 2, y.shape) * (rng.random(y.shape) < 0.01)).clip(-128, 127)
    return y


FAULTS = [
    *("bias", "zero_point", "zero_point: added", "scale", "padding", "border", "activation", "stuck", "channel", "bit"),
    *("rescale: floor", "rescale: short", "accumulator: wrap", "accumulator: saturate", "shift", "shift: input"),
    *("layout: input", "layout: weights", "layout: output", "layout: height and width", "offset"),
    *("offset: before the clamp", "none: all", "none: some", "none: a step"),
]
"""Each starts with the kind of its cause."""


def dump(network, x, position, fault, arithmetic="tflite-micro"):
    """Every tensor of a run in which one convolution has a fault, and the later layers carry its error on."""
    layer, values = network.layers[position], network.trace(x, arithmetic=arithmetic)
    known = network.constants | {network.inputs[0].name: x} | values
    wrong = convolve(layer, *(stored(known[x.name]) for x in layer.inputs), fault)
    known[layer.outputs[0].name] = wrong
    given = {network.inputs[0].name, layer.outputs[0].name}
    rest = part(network, [y.name for later in network.layers[position + 1 :] for y in later.outputs], given)
    values |= rest.trace(*(known[x.name] for x in rest.inputs), arithmetic=arithmetic)
    return {name: stored(y) for name, y in values.items()} | {layer.outputs[0].name: wrong}
