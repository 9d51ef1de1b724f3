"""Sums of products of 8-bit codes, modulo 2^32. The input keeps its offset z: Σ (x − z)·w = Σ x·w − z·Σ w."""

import functools
from typing import Any

from refops import ops
from refops.arithmetics import sums
from refops.arrays.adapter import Adapter, Array
from refops.arrays.windows import Grid
from refops.ops.core.maths import Maths, NativeMaths
from refops.ops.core.operator import Call
from refops.storage import Encoding

_BYTES = {"int8": range(-128, 128), "uint8": range(256)}
_FULL_WINDOWS = (ops.Convolution2d, ops.Convolution3d, ops.DepthwiseConvolution2d, ops.FullyConnected)


class ByteSums:
    """In int8 where the library has a product for that, else on whole numbers in float32."""

    @staticmethod
    def fits(call: Call) -> bool:
        """Every output must meet all of its channel's weights, with the offset for padding."""
        x, weights, *bias = (operand.encoding for operand in call.inputs)
        are_bytes = all(isinstance(e.offset, int) and e.offset in _BYTES.get(e.storage, ()) for e in (x, weights))
        return isinstance(call.op, _FULL_WINDOWS) and are_bytes and all(b.storage == "int32" for b in bias)

    def __init__(self, call: Call, channel_axis: int) -> None:
        self.op: Any = call.op
        self.x, self.weights = call.inputs[0].encoding, call.inputs[1].encoding
        self.summed_axes = tuple(axis for axis in range(call.inputs[1].ndim) if axis != channel_axis)
        self.largest = (128 if self.x.storage == "int8" else 255) * sums.largest_factor(self.weights)
        self.is_matrix = True
        if isinstance(call.op, ops.DepthwiseConvolution2d):  # a plain convolution if it has one input channel
            self.is_matrix = call.op.split(call.inputs[0])[2] == 1 < call.inputs[1].shape[-1]

    def read_input(self, xp: Maths, data: Array) -> Array:
        return _signed(xp, data, self.x) if xp.target.byte_product else xp.cast(data, "float32")

    def read_weights(self, xp: Maths, data: Array) -> Array:
        if not xp.target.byte_product:
            weights = sums.read_factor(xp, data, self.weights)
        elif self.is_matrix:
            weights = _signed(xp, data, self.weights)
        else:
            weights = xp.cast(data, "int32") - self.weights.offset
        return self.op.arrange(xp, "weights", weights)

    def correction(self, xp: Maths, weights: Array) -> Array:
        """−z·Σ w for each channel, from the stored weights."""
        zero = _signed_offset(self.x) if xp.target.byte_product else self.x.offset
        return -zero * xp.total(xp.cast(weights, "int32") - self.weights.offset, self.summed_axes)

    def __call__(self, xp: Maths, x: Array, weights: Array) -> Array:
        if xp.adapter.byte_product:
            exact: Maths = _byte_maths(xp.adapter, _signed_offset(self.x), _signed_offset(self.weights))
        else:
            exact = sums.exact_maths(xp.adapter, self.largest, self.x.offset)
        return self.op.kernel(exact, x, weights)


class _ByteMaths(NativeMaths):
    def __init__(self, adapter: Adapter, zero: int, weights_offset: int) -> None:
        super().__init__(adapter)
        self.zero, self.weights_offset = zero, weights_offset

    def matmul(self, x: Array, y: Array, start: Array | None = None) -> Array:
        total = self.adapter.byte_product(x, y)
        if self.weights_offset:
            return total - self.weights_offset * self.total(self.cast(x, "int32"), [-1], keepdims=True)
        return total

    def dot_of_taps(self, x: Array, grid: Grid, y: Array, start: Array | None = None) -> Array:
        total = self.adapter.windows.dot_of_taps(x, grid, y)
        return total if start is None else start + total


_byte_maths = functools.lru_cache(1024)(_ByteMaths)


def _signed(xp: Maths, codes: Array, encoding: Encoding) -> Array:
    return codes if encoding.storage == "int8" else xp.cast(codes ^ 128, "int8")


def _signed_offset(encoding: Encoding) -> int:
    return int(encoding.offset) if encoding.storage == "int8" else int(encoding.offset) - 128
