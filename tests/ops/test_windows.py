"""Windows of every size take paths of their own. Expected values come from a loop over the taps."""

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest

from refops import Encoding, QTensor, ops
from tests.support.tensors import assert_same, host, random

LIBRARIES = pytest.mark.parametrize("xp", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
WINDOWS = pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [((3, 2), (1, 1), (1, 2)), ((2, 3), (2, 3), (2, 1)), ((14, 15), (2, 1), (2, 1)), ((1, 200), (1, 2), (1, 1))],
    ids=str,
)


def image(size, dilation, encoding="float32", channels=70):
    return random((2, size[0] * dilation[0] + 7, size[1] * dilation[1] + 9, channels), encoding)


def taps(x, size, stride, dilation):
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (1, 2))[:, :: stride[0], :: stride[1]]
    return [windows[..., i * dilation[0], j * dilation[1]] for i in range(size[0]) for j in range(size[1])]


@LIBRARIES
@WINDOWS
def test_depthwise_sums_keep_their_order(xp, size, stride, dilation):
    x, weights = image(size, dilation), random((1, *size, 70), seed=1)
    wanted = sum(tap * w for tap, w in zip(taps(x, size, stride, dilation), weights.reshape(-1, 70), strict=True))
    op = ops.DepthwiseConvolution2d(layout="NHWC", stride=stride, dilation=dilation)
    assert_same(host(op(xp.asarray(x), weights)), wanted)


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
@WINDOWS
@pytest.mark.parametrize(("kind", "channels"), [("depthwise", 70), ("depthwise", 1), ("plain", 3)])
def test_integer_sums_pad_with_the_offset(xp, size, stride, dilation, kind, channels):
    source, to, padding = Encoding("qasymm_u8", 1.0, 200), Encoding("qasymm_u8", 2048.0, 128), ((1, 2), (2, 1))
    x, fields = image(size, dilation, source, channels), {"stride": stride, "dilation": dilation, "padding": padding}
    shape = (1, *size, 70) if kind == "depthwise" else (5, *size, channels)
    weights = random(shape, Encoding("qasymm_u8", 1.0, 120), 1)
    centred = taps(np.pad(x.data.astype(int) - 200, ((0, 0), *padding, (0, 0))), size, stride, dilation)
    rows = np.moveaxis(weights.data.astype(int) - 120, 0, -1).reshape(len(centred), shape[-1], -1)
    total = sum(tap * w[:, 0] if kind == "depthwise" else tap @ w for tap, w in zip(centred, rows, strict=True))
    op = (ops.DepthwiseConvolution2d if kind == "depthwise" else ops.Convolution2d)(layout="NHWC", **fields)
    y = op(QTensor(xp.asarray(x.data), source), weights, to=to, arithmetic="xnnpack")
    assert_same(host(y), np.clip(np.rint(total / 2048) + 128, 0, 255).astype(np.uint8))


@LIBRARIES
@pytest.mark.parametrize("size", [(14, 15), (1, 200)], ids=str)
def test_large_pools(xp, size):
    x, fields = image(size, (1, 1), channels=3), {"layout": "NHWC", "size": size, "stride": (2, 1)}
    windows = taps(x, size, (2, 1), (1, 1))
    assert_same(host(ops.Pooling2d(pool_type="max", **fields)(xp.asarray(x))), np.max(windows, 0))
    assert_same(host(ops.Pooling2d(pool_type="average", **fields)(xp.asarray(x))), sum(windows) / len(windows))
