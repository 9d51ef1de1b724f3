"""Every operator beside CpuRef, on a small and a realistic shape."""

import functools
import re

import numpy as np

from benchmarks.subjects import Layer
from benchmarks.timing import against, mean, ratio, table
from refops import Encoding, ops
from tests.support.tensors import S8, S16, random, variant

F, TO, WIDE = "float32", Encoding("qasymm_s8", 0.021, 4), Encoding("qasymm_s8", 2.0, 4)
W8, BIAS = Encoding("qasymm_s8", 0.01), Encoding("int32", 3e-4)
GATES = ("input", "forget", "cell", "output")


def case(op, *operands, to=TO, constants=0, **keywords):
    return Layer(op, list(operands), to, constants, keywords)


def lstm_weights(inputs, units, quantized=False):
    shapes = {"input_to_{}": (units, inputs), "recurrent_to_{}": (units, units), "{}_bias": (units,)}
    weights = {k.format(g): random(shape, seed=i) / 16 for i, g in enumerate(GATES) for k, shape in shapes.items()}
    if not quantized:
        return weights
    return {k: Encoding("qsymm_s8", 0.002).encode(w) if w.ndim == 2 else BIAS.encode(0 * w) for k, w in weights.items()}


def cases(n, c, layout):
    """For images of n by n with c channels."""
    first, same = layout == "NCHW", ((1, 1), (1, 1))

    def shape(*sizes, batch=1, channels=c):
        return (batch, channels, *sizes) if first else (batch, *sizes, channels)

    x, y, real = random(shape(n, n), S8), random(shape(n, n), S8, 1), random(shape(n, n))
    volume, in_3d = random(shape(n // 7 + 3, n // 2, n // 2, channels=c // 4), S8), layout.replace("H", "DH")
    bias, kernel = random((c,), BIAS), random(shape(3, 3, batch=c), W8)
    yield case(ops.BatchNormalization(layout=layout), real, *[random((c,), low=0.5, high=2)] * 4, to=F, constants=4)
    yield case(ops.BatchToSpaceNd(block_shape=(2, 2), layout=layout), random(shape(n // 2, n // 2, batch=4), S8), to=S8)
    yield case(ops.Convolution2d(padding=same, layout=layout), x, kernel, bias, to=WIDE, constants=2)
    yield case(ops.Convolution3d(layout=in_3d), volume, random((3, 3, 3, c // 4, c), W8), bias, to=WIDE, constants=2)
    yield case(ops.DepthToSpace(block_size=2, layout=layout), x, to=S8)
    yield case(ops.DepthwiseConvolution2d(padding=same, layout=layout), x, random((1, 3, 3, c), W8), bias, constants=2)
    yield case(ops.InstanceNormalization(layout=layout), real, to=F)
    yield case(ops.L2Normalization(layout=layout), x)
    yield case(ops.Mean(axis=(2, 3) if first else (1, 2)), x)
    yield case(ops.Normalization(size=5, alpha=1e-4, beta=0.75, k=2, layout=layout), real, to=F)
    yield case(ops.Pooling2d(pool_type="max", size=(3, 3), stride=(2, 2), padding=same, layout=layout), x, to=S8)
    yield case(ops.Pooling2d(pool_type="average", size=(3, 3), stride=(1, 1), padding=same, layout=layout), x)
    yield case(ops.Pooling3d(pool_type="average", size=(2, 2, 2), stride=(1, 1, 1), layout=in_3d), volume)
    yield case(ops.Resize(size=(2 * n, 2 * n), method="bilinear", layout=layout), x, to=S8)
    yield case(ops.SpaceToBatchNd(block_shape=(2, 2), padding=same, layout=layout), x, to=S8)
    yield case(ops.SpaceToDepth(block_size=2, layout=layout), x, to=S8)
    half = random(shape(n // 2, n // 2), S8)
    yield case(ops.TransposeConvolution2d(stride=(2, 2), layout=layout), half, kernel, bias, to=WIDE, constants=2)
    if first:
        return
    rows, indices = random((n * n, c), S8), random((n * n,), "int32", 0, 0, n * n - 1)
    yield case(ops.Activation(function="hard_swish"), x)
    yield case(ops.Activation(function="sigmoid"), real, to=F)
    yield case(ops.ArgMinMax(function="max"), x, to="int32")
    yield case(ops.BatchMatMul(), random((4, 2 * n, c), S8), random((4, c, 2 * n), S8), to=WIDE)
    yield case(ops.BroadcastTo(shape=x.shape), random((n, 1, c), S8), to=S8)
    yield case(ops.Cast(), x, to=F)
    yield case(ops.ChannelShuffle(groups=4, axis=3), x, to=S8)
    yield case(ops.Comparison(operation="greater"), x, y, to="bool")
    yield case(ops.Concat(axis=3), x, y, to=S8)
    yield case(ops.Dequantize(), x, to=F)
    detect = ops.DetectionPostProcess(
        max_detections=10, num_classes=c, nms_score_threshold=0.3, nms_iou_threshold=0.5,
        scale_x=10, scale_y=10, scale_w=5, scale_h=5,
    )  # fmt: skip
    scores = np.random.default_rng(0).permutation(np.linspace(0, 1, n * n * (c + 1), dtype=F)).reshape(1, -1, c + 1)
    yield case(detect, random((1, n * n, 4)), scores, random((n * n, 4), low=0.1, high=0.9), to=F, constants=1)
    yield case(ops.ElementwiseBinary(operation="add"), x, y)
    yield case(ops.ElementwiseUnary(operation="rsqrt"), abs(real), to=F)
    yield case(ops.FakeQuantization(), real.reshape(n, -1), to=F)
    yield case(ops.Fill(shape=x.shape, value=2), to=F)
    dense = random((16 * c, 20 * c), W8), random((16 * c,), BIAS)
    yield case(ops.FullyConnected(transpose_weights=True), random((n // 7, 20 * c), S8), *dense, to=WIDE, constants=2)
    yield case(ops.Gather(), rows, indices, to=S8)
    yield case(ops.GatherNd(), rows, indices[:, None], to=S8)
    yield case(ops.LogicalBinary(operation="and"), x.data > 0, y.data > 0, to="bool")
    yield case(ops.LogSoftmax(), real, to=F)
    batch, states, weights = n // 7, [random((n // 7, 4 * c), seed=i) / 2 for i in (1, 2)], lstm_weights(2 * c, 4 * c)
    yield case(ops.Lstm(), random((batch, 2 * c)), *states, to=F, **weights)
    yield case(ops.UnidirectionalSequenceLstm(), random((batch, n // 2, 2 * c)), *states, to=F, **weights)
    hidden = Encoding("qasymm_s8", 2**-7)
    qlstm = ops.QLstm(**{f"{gate}_scale": 2**-12 for gate in GATES}, hidden_scale=hidden.scale, hidden_offset=0)
    operands = random((batch, 2 * c), S8), hidden.encode(states[0]), S16.encode(states[1])
    yield case(qlstm, *operands, to=(hidden, S16), **lstm_weights(2 * c, 4 * c, quantized=True))
    yield case(ops.Pad(padding=((0, 0), *same, (0, 0))), x, to=S8)
    yield case(ops.Permute(mapping=(0, 2, 3, 1)), x, to=S8)
    yield case(ops.Prelu(), x, random((c,), W8))
    yield case(ops.Quantize(), real)
    yield case(ops.Rank(), x, to="int32")
    yield case(ops.Reduce(operation="sum", axis=3), real, to=F)
    yield case(ops.Reshape(shape=(n * n, c)), x, to=S8)
    yield case(ops.ReverseV2(axis=(1, 2)), x, to=S8)
    yield case(ops.ScatterNd(function="add"), real.reshape(-1, c), indices[:, None], real.reshape(-1, c), to=F)
    yield case(ops.Shape(), x, to="int32")
    yield case(ops.Slice(begin=(0, 1, 1, 0), size=(1, n - 2, n - 2, c)), x, to=S8)
    yield case(ops.Softmax(), x, to=Encoding("qasymm_s8", 2**-8, -128))
    yield case(ops.Splitter(sizes=(c // 2, c // 2), axis=3), x, to=S8)
    yield case(ops.Stack(axis=1), x, y, to=S8)
    yield case(ops.StridedSlice(begin=(0,) * 4, end=x.shape, stride=(1, 1, 2, 1)), x, to=S8)
    yield case(ops.Tile(multiples=(1, 2, 2, 1)), x, to=S8)
    yield case(ops.Transpose(permutation=(0, 3, 1, 2)), x, to=S8)


def wide_windows(n, c):
    """Windows of over 192 taps, which take another path. Each comes with its size in words."""
    x, bias = random((1, n // 2 + 12, n // 2 + 12, c), S8), random((c,), BIAS)
    pool = functools.partial(ops.Pooling2d, stride=(1, 1), layout="NHWC")
    yield "15x15", case(pool(pool_type="max", size=(15, 15)), x, to=S8)
    yield "15x15", case(pool(pool_type="average", size=(15, 15)), x, to=S8)
    yield "global", case(pool(pool_type="max", size=x.shape[1:3]), x, to=S8)
    yield "global", case(pool(pool_type="average", size=x.shape[1:3]), x, to=S8)
    depthwise = ops.DepthwiseConvolution2d(layout="NHWC")
    yield "15x15", case(depthwise, x, random((1, 15, 15, c), W8), bias, to=WIDE, constants=2)
    padded = ops.DepthwiseConvolution2d(padding=((15, 15), (15, 15)), layout="NHWC")
    features = random((1, n // 4, n // 4, c), S8)
    yield "31x31", case(padded, features, random((1, 31, 31, c), W8), bias, to=WIDE, constants=2)
    grey, blur = random((1, 2 * n + 16, 2 * n + 16, 1)), random((1, 15, 15, 1))
    yield "one-channel 15x15", case(ops.Convolution2d(layout="NHWC"), grey, blur, random((1,)), to=F, constants=2)
    picture, patches = random((1, 4 * n, 4 * n, 3), S8), random((c, 16, 16, 3), W8)
    yield "16x16", case(ops.Convolution2d(stride=(16, 16), layout="NHWC"), picture, patches, bias, to=WIDE, constants=2)
    sound, filters = random((1, 1, 256 + 64 * n, 1), S8), random((c, 1, 251, 1), W8)
    yield "1x251", case(ops.Convolution2d(stride=(1, 4), layout="NHWC"), sound, filters, bias, to=WIDE, constants=2)


def named_cases(n, c):
    notes = [("", layer) for layer in cases(n, c, "NHWC")] + [(", NCHW", layer) for layer in cases(n, c, "NCHW")]
    notes += [(f", {size} window", layer) for size, layer in wide_windows(n, c)]
    for note, layer in notes:
        function = f"({variant(layer.op)})" if variant(layer.op) else ""
        yield f"{layer.op.name}{function}{note}", layer


def worst_speed(times):
    cpuref, *ours = times
    return np.inf if cpuref is None else cpuref / max(ours)


def summarize(what, times):
    if not times:
        return
    for column, backend in (1, "NumPy"), (2, "JAX"):
        ratios = [row[0] / row[column] for row in times]
        print(f"\n{backend}, {what}: geometric mean {ratio(mean(ratios))}, worst {ratio(min(ratios))}.")


def main(options):
    results = []
    for (name, small), (_, large) in zip(named_cases(8, 8), named_cases(56, 64), strict=True):
        if re.search(options.only, name):
            times = large.times(options.armnn, repeat=1, budget=0.05), small.times(options.armnn, budget=0.02)
            results.append((name, *times))
    results.sort(key=lambda result: worst_speed(result[1]))

    headings = [f"{size} {what}" for size in ("realistic:", "small:") for what in ("CpuRef ms", "NumPy", "JAX")]
    rows = [(name, *against(*large), *against(*small)) for name, large, small in results]
    table("Operators against CpuRef, the worst first", ("operator", *headings), rows)
    on_cpuref = [large for _, large, _ in results if large[0] is not None]
    summarize("every operator that CpuRef has", on_cpuref)
    summarize("those on which CpuRef takes over 1 ms", [times for times in on_cpuref if times[0] > 1e-3])
