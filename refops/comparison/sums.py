"""A layer that sums products, taken apart: its exact sums, at all places or at a few."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from refops import ops
from refops.arithmetics.kernels.products import PRODUCTS, channel_axis
from refops.arrays.adapter import Array
from refops.arrays.backends import HOST
from refops.comparison import operators
from refops.network import Layer, Network
from refops.ops.core.maths import NativeMaths
from refops.ops.core.window import Padding
from refops.storage import Tensor
from refops.storage.tensor import stored_values


def has_sums(layer: Layer) -> bool:
    """Whether it is a sum of products and a clamp, all in floats or all in codes with a multiplier for each channel."""
    op, activation = layer.op, layer.activation
    if type(op) not in PRODUCTS or operators.uses_libm(layer) or (activation and not operators.bounds(activation)):
        return False
    x, weights, y = *layer.inputs[:2], layer.outputs[0]
    if not (x.info.size and weights.info.size and y.info.size):
        return False
    if all(tensor.encoding.is_float for tensor in (x, weights, y)):
        return True
    scales = [np.shape(tensor.encoding.scale) for tensor in (x, weights, y)]
    channels = y.shape[operators.channel_axis(layer)]
    if weights.encoding.axis is not None and weights.encoding.axis % weights.info.ndim != channel_axis(layer.call):
        return False
    is_quantized = all(tensor.encoding.is_quantized and tensor.info.dtype.kind in "iu" for tensor in (x, weights, y))
    return is_quantized and scales in ([(), (), ()], [(), (channels,), ()])


def has_integer_sums(layer: Layer) -> bool:
    return has_sums(layer) and layer.outputs[0].encoding.is_quantized


def has_products(network: Network) -> bool:
    return any(map(has_integer_sums, network.layers))


def bits_for(sums: Array) -> int:
    """The width of the narrowest signed register that holds them."""
    return max(int(sums.max(initial=0)), ~int(sums.min(initial=0)), 0).bit_length() + 1


@dataclass(frozen=True)
class Terms:
    """What one sample's sums are made of. `dataclasses.replace` makes those of a faulty device.

    Sums have a row for each place of the output, and a column for each channel. They are exact, in float64.
    """

    layer: Layer
    x: Array
    """Stored values, in any shape of the right size."""
    offset: int
    weights: Array
    """Less their offset, and laid out for the operator's kernel."""
    bias: Array
    padding: Padding | None
    fill: int = 0
    """What padding holds, less the offset."""
    _taps: dict[Any, tuple[Array, Array]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, layer: Layer, operands: Sequence[Tensor]) -> Self:
        x, weights, *bias = map(stored_values, operands)
        return cls(
            layer,
            x,
            layer.inputs[0].encoding.offset or 0,
            prepared_weights(layer, weights),
            bias[0].astype(np.float64) if bias else np.zeros(()),
            operators.padding(layer),
        )

    def sums(self, places: Array | None = None) -> Array:
        """At some places, or at all. Only a plain convolution is quicker for the few."""
        op = self.layer.op
        if places is not None and isinstance(op, ops.Convolution2d | ops.DepthwiseConvolution2d):
            return self._products(_on_one_window(op), self._windows(places)) + self.bias
        x = self.x.astype(np.float64).reshape(self.layer.inputs[0].shape) - self.offset
        if self.fill:
            x = np.pad(x, operators.on_every_axis(self.layer, self.padding), constant_values=self.fill)
            op = operators.with_padding(op, None)
        elif self.padding != operators.padding(self.layer):
            op = operators.with_padding(op, self.padding)
        sums = self._products(op, x) + self.bias
        return sums if places is None else sums[places]

    def worst(self, *, weights_vary: bool) -> Array:
        """The lowest and the highest sums that any input can give."""
        low, high = (np.full(self.x.shape, code) for code in self.layer.inputs[0].encoding.code_range)
        if weights_vary:
            shape, codes = self.layer.inputs[1].shape, self.layer.inputs[1].encoding.code_range
            ends = [prepared_weights(self.layer, np.full(shape, code)) for code in codes]
            return np.array([dataclasses.replace(self, x=x, weights=w).sums() for x in (low, high) for w in ends])

        def extreme(for_positive: Array, for_negative: Array) -> Array:
            positive = dataclasses.replace(self, x=for_positive, weights=np.maximum(self.weights, 0))
            negative = dataclasses.replace(self, x=for_negative, weights=np.minimum(self.weights, 0))
            return positive.sums() + negative.sums() - self.bias

        return np.array([extreme(low, high), extreme(high, low)])

    def _products(self, op: ops.Operator, x: Array) -> Array:
        xp = NativeMaths(HOST)
        return as_rows(self.layer, op.kernel(xp, op.arrange(xp, "x", x), self.weights))

    def _windows(self, places: Array) -> Array:
        """The input under the kernel at each place, as a batch of small images."""
        key = self.padding, places.tobytes()
        if key not in self._taps:
            self._taps[key] = _taps(self.layer, self.padding, places)
        positions, is_inside = self._taps[key]
        windows = np.where(is_inside, self.x.flat[positions].astype(np.float64) - self.offset, self.fill)
        return np.moveaxis(windows, -1, operators.channel_axis(self.layer))


def _taps(layer: Layer, padding: Padding | None, places: Array) -> tuple[Array, Array]:
    """The flat positions in the input that each place reads, with channels last, and which of them are no padding."""
    op: Any = layer.op
    batch, (height, width), channels = op.split(layer.inputs[0].info)
    output: Any = np.unravel_index(places, (batch, *op.split(layer.outputs[0].info)[1]))
    sizes, padding = operators.kernel_size(layer), padding or ((0, 0), (0, 0))
    rows, columns = (
        output[1 + i][:, None] * op.stride[i] + np.arange(sizes[i]) * op.dilation[i] - padding[i][0] for i in range(2)
    )
    rows, columns = rows[:, :, None, None], columns[:, None, :, None]
    where = op.join(output[0][:, None, None, None], (rows, columns), np.arange(channels))
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.ravel_multi_index(where, layer.inputs[0].shape, mode="clip"), is_inside


def prepared_weights(layer: Layer, stored: Array) -> Array:
    encoding = layer.inputs[1].encoding
    weights = stored.reshape(layer.inputs[1].shape)
    offset = np.asarray(encoding.offset or 0, np.int32)
    if offset.ndim:
        offset = offset.reshape(-1, *[1] * (weights.ndim - 1 - encoding.axis % weights.ndim))
    weights = layer.op.arrange(NativeMaths(HOST), layer.call.names[1], weights - offset if offset.any() else weights)
    return np.ascontiguousarray(weights, np.float64)


def as_rows(layer: Layer, y: Array) -> Array:
    y = np.moveaxis(y, operators.channel_axis(layer), -1)
    return y.reshape(math.prod(y.shape[:-1]), y.shape[-1])


@functools.lru_cache(64)
def _on_one_window(op: ops.Convolution2d | ops.DepthwiseConvolution2d) -> ops.Operator:
    return dataclasses.replace(op, stride=(1, 1), dilation=(1, 1), padding=None)
