"""Convolutions and matrix products. The operators' own kernels make the sums, on whole numbers in float32."""

import math
from typing import Any

import numpy as np

from refops import ops
from refops.arrays.adapter import Adapter, Array, index
from refops.ops.core.call import Call
from refops.ops.core.maths import Maths, NativeMaths
from refops.ops.integer import wide
from refops.ops.integer.fixed_point import Multiplier
from refops.ops.integer.kernel import IntegerKernel
from refops.storage import Encoding


class ExactMaths(NativeMaths):
    """Sums of products of at most `largest`, in runs that stay below 2^24, and so are exact in float32."""

    def __init__(self, adapter: Adapter, largest: int) -> None:
        super().__init__(adapter)
        self.run = 2**24 // largest

    def _runs(self, length: int) -> list[slice]:
        size = math.ceil(length / math.ceil(length / self.run)) if length else 1
        return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]

    def matmul(self, x: Array, y: Array, start: Array | None = None) -> Array:
        first, *rest = (self.cast(x[..., run] @ y[..., run, :], "int32") for run in self._runs(x.shape[-1]))
        return sum(rest, first)

    def dot(self, x: Array, y: Array, axis: int, start: Array | None = None) -> Array:
        sums = (Maths.dot(self, index(x, axis, run), index(y, axis, run), axis) for run in self._runs(x.shape[axis]))
        first, *rest = (self.cast(total, "int32") for total in sums)
        return sum(rest, first)


def largest(encoding: Encoding) -> int:
    """The largest size of a factor: a code less its offset, or one byte of a 16-bit one."""
    size = max(abs(end - encoding.offset) for end in encoding.code_range)
    return max(256, size >> 8) if encoding.storage == "int16" else size


def sums(xp: Maths, kernel: Any, x: Array, y: Array, encodings: tuple[Encoding, Encoding]) -> wide.Wide:
    """`kernel(xp, x, y)`, which is linear in both. A 16-bit operand goes through it a byte at a time."""
    exact = ExactMaths(xp.adapter, largest(encodings[0]) * largest(encodings[1]))
    if all(encoding.storage != "int16" for encoding in encodings):
        return [kernel(exact, x, y)]

    def parts(v: Array, encoding: Encoding) -> dict[int, Array]:
        return {256: xp.floor(v / 256), 1: v - 256 * xp.floor(v / 256)} if encoding.storage == "int16" else {1: v}

    xs, ys = parts(x, encodings[0]), parts(y, encodings[1])
    return wide.add(*(wide.multiply(wide.of(kernel(exact, xs[i], ys[j])), wide.of(i * j, 2)) for i in xs for j in ys))


def read_factor(xp: Maths, data: Array, encoding: Encoding) -> Array:
    x = xp.cast(data, "float32")
    return x - float(encoding.offset) if encoding.offset else x


def read_bias(xp: Maths, data: Array, encoding: Encoding) -> Array:
    """An int64 bias comes as the rows of its limbs."""
    return xp.cast(xp.stack(wide.of(data, 4)), "int32") if encoding.storage == "int64" else data


def biased(xp: Maths, total: wide.Wide, bias: Array | None) -> wide.Wide:
    if bias is None:
        return total
    return wide.add(total, list(xp.unstack(bias)) if bias.ndim == 2 else [bias])


class Product(IntegerKernel):
    """(Σ x·w + bias)·(x's scale · w's scale / the output's)."""

    def check(self) -> None:
        x, weights, *bias = self.call.inputs
        dense, matmul = isinstance(self.op, ops.FullyConnected), isinstance(self.op, ops.BatchMatMul)
        depthwise = isinstance(self.op, ops.DepthwiseConvolution2d)
        self.check_types(self.call.operands if matmul else {})
        if matmul:
            self.expect(not (self.op.adjoint_x or self.op.adjoint_y), "an operand", "an adjugate", "a plain matrix")
        else:
            axis = 1 - self.op.transpose_weights if dense else 3 * depthwise
            self.need("weights", weights, "uint8" if self.x.storage == "uint8" else "int8", axis=axis)
            symmetric = dense or self.x.storage == "uint8" or not weights.encoding.offset
            self.expect(symmetric, "the offset of weights", weights.encoding.offset, 0)
        types = ["int32"] if self.x.storage != "int16" else ["int64"] if depthwise else ["int32", "int64"]
        for b in bias:
            self.expect(b.encoding.storage in types, "bias", b.encoding, " or ".join(types))
        self.encodings = x.encoding, weights.encoding
        for encoding in self.encodings:
            self.expect(largest(encoding) <= 2**10, "an offset", encoding.offset, "one within the codes' range")
        if self.x.storage == "int16":  # each byte's sum must fit int32
            terms = self.op.matrices("x", x.shape)[-1] if matmul else weights.size // max(weights.shape[axis], 1)
            most = (2**31 - 1) // math.prod(map(largest, self.encodings))
            self.expect(terms <= most, "the number of terms in a sum", terms, f"at most {most}")
        self.in_float64 = dense and self.runtime.dense_in_float64
        self.real = self.x.scale * np.asarray(weights.encoding.scale) / self.to.scale
        self.multipliers: dict[int, Multiplier] = {}
        self.is_wide = self.x.storage == "int16" and not (bias and bias[0].encoding.storage == "int32")

    def read(self, xp: Maths, call: Call, name: str, data: Array) -> Array:
        encoding = call.operands[name].encoding
        if name == "bias":
            return read_bias(xp, data, encoding)
        return self.op.arrange(xp, name, read_factor(xp, data, encoding))

    def compute(self, xp: Maths, x: Array, weights: Array, bias: Array | None = None) -> Array:
        axis = 1 if getattr(self.op, "channels_first", False) else -1
        total = sums(xp, self.op.kernel, x, weights, self.encodings)
        total = [xp.moveaxis(limb, 1, -1) for limb in total] if axis == 1 else total
        # Each channel has its own constants, and loops over a few channels are slow: make the rows longer.
        *places, channels = shape = total[0].shape
        repeats = math.gcd(math.prod(places), 2 ** (512 // channels).bit_length()) if channels < 256 else 1
        total = [xp.reshape(limb, (-1, repeats * channels)) for limb in total]
        y = self.rescale(xp, biased(xp, total, bias if bias is None else xp.tile(bias, (repeats,))), repeats)
        return xp.moveaxis(xp.reshape(y, shape), -1, 1) if axis == 1 else xp.reshape(y, shape)

    def rescale(self, xp: Maths, total: wide.Wide, repeats: int) -> Array:
        if repeats not in self.multipliers:
            self.multipliers[repeats] = Multiplier(np.tile(self.real, repeats) if np.ndim(self.real) else self.real)
        multiplier = self.multipliers[repeats]
        if self.in_float64:
            return multiplier.in_float64(xp, wide.add(total, [0, 0, 0]))
        if self.is_wide:
            return multiplier.once(xp, total)
        return multiplier.twice(xp, total[0] if len(total) == 1 else wide.to_int32(total))
