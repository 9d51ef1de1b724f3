"""Dynamic range: quantized weights under float activations, which a layer quantizes to 8 bits as it runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refops import ops
from refops.arithmetics import wide
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Kernel, Operands
from refops.arithmetics.kernels.integer import EIGHT_BITS, refuse_unless_clamp
from refops.arithmetics.kernels.products import channel_axis, terms
from refops.arithmetics.sums import Sums
from refops.arrays.adapter import Array, Arrays
from refops.errors import expect
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call
from refops.ops.lstm import Cell
from refops.storage import FLOAT32, Encoding

_WHOLE_NUMBERS = Encoding("qsymm_s16", 1)
_STEPS = Encoding("qasymm_u8", 1)  # a code less its offset has at most this size


class Quantized(NamedTuple):
    """Real values as steps·scale. The steps are whole numbers in float32, and the scales broadcast against them."""

    steps: Array
    scale: Array


def symmetric(xp: Maths, x: Array, axes: Sequence[int]) -> Quantized:
    """SymmetricQuantizeFloats, over the `axes`: the largest size becomes 127 steps."""
    largest = xp.max(abs(x), axis=tuple(axes), keepdims=True)
    largest = xp.where(largest == 0, 127.0, largest)
    return Quantized(xp.clip(_rounded(xp, x, xp.div(127.0, largest)), -127.0, 127.0), xp.div(largest, 127.0))


def asymmetric(xp: Maths, x: Array, axes: Sequence[int]) -> Quantized:
    """AsymmetricQuantizeFloats, over the `axes`: the range, with zero in it, becomes the 256 codes."""
    low, high = xp.min(x, axis=tuple(axes), keepdims=True), xp.max(x, axis=tuple(axes), keepdims=True)
    low, high = xp.where(low < 0, low, 0.0), xp.where(high > 0, high, 0.0)
    span = xp.where(low == high, 255.0, high - low)
    scale, offset = xp.div(span, 255.0), _zero_point(xp, low, high, span)
    steps = _rounded(xp, x, xp.div(1.0, scale))
    return Quantized(xp.minimum(xp.maximum(steps, -128 - offset), 127 - offset), scale)


def _rounded(xp: Maths, x: Array, factor: Array) -> Array:
    return xp.cast(xp.encode(xp.mul(x, factor), _WHOLE_NUMBERS), "float32")


def _zero_point(xp: Maths, low: Array, high: Array, span: Array) -> Array:
    """Counted from the nearer end of the range, with halves away from zero."""
    if xp.wide:
        below, above = (xp.cast(end, "float64") / (xp.cast(span, "float64") / 255) for end in (-low, high))
    else:  # in this order a range from -r to r still gives its exact half
        below, above = (xp.mul(xp.div(end, span), 255.0) for end in (-low, high))
    point = xp.where(below + 1 < above, below - 128, 127 - above)
    return xp.cast(xp.trunc(point + point) - xp.trunc(point), "float32")


def read_weights(xp: Maths, data: Array) -> Array:
    """The first converters wrote signed codes into uint8 tensors, and LiteRT still reads any so."""
    return xp.cast(xp.cast(data, "int8"), "float32")


def exact_sums(xp: Maths, function: Callable[[Maths, Array, Array], Array], x: Array, y: Array, count: int) -> Array:
    """`function` of steps and weights, which sums up to `count` products in 32 bits. The result is float32."""
    sums = Sums.of(_STEPS, Encoding("qsymm_s8", 1), count)
    return xp.cast(wide.to_int32(sums(xp, function, x, y)), "float32")


class Hybrid(Kernel):
    """A kernel for float32 activations and some quantized weights."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.is_quantized and call.inputs[0].encoding == call.to == FLOAT32

    def need_weights(self, name: str, axis: int | None = None) -> None:
        """Codes of up to 8 bits, with one scale or one for each index of `axis`."""
        weights = self.call.operands[name]
        encoding = weights.encoding
        has_codes = encoding.format.kind == "quantized" and encoding.storage in EIGHT_BITS
        self.expect(has_codes, name, "codes of 8 bits or fewer")
        self.expect(encoding.storage == "uint8" or not encoding.has_offset, name, "no offset")
        on_axis = encoding.axis is None or (encoding.axis % weights.ndim == axis and not encoding.block)
        self.expect(on_axis, name, "one scale" if axis is None else f"one scale, or one for each index of axis {axis}")

    def expect(self, holds: object, name: str, expected: str) -> None:
        expect(holds, name, self.call.data[name], f"{expected}, for dynamic range in {self.arithmetic.name!r}")


class DynamicProduct(Hybrid):
    """Σ steps·w, times both scales, plus a float bias. Each row of a matrix, or each image, has its own scale."""

    def check(self) -> None:
        self.need_weights(self.call.names[1], channel_axis(self.call))
        self.check_bias()
        if not isinstance(self.op, ops.FullyConnected):
            refuse_unless_clamp(self.call, self.arithmetic)
        if isinstance(self.op, ops.BatchMatMul):
            is_plain = not (self.op.adjoint_x or self.op.adjoint_y or self.op.channels_last)
            self.expect(is_plain, "y", "plain matrices in the last two axes")

    def check_bias(self) -> None:
        if "bias" in self.call.names:
            self.expect(self.call.data["bias"] == FLOAT32, "bias", "float32")

    def setup(self) -> None:
        self.weights = self.call.inputs[1].encoding

    @property
    def is_asymmetric(self) -> bool:
        return bool(getattr(self.op, "asymmetric_inputs", True))

    def batch(self) -> Batch:
        return super().batch() if isinstance(self.op, ops.BatchMatMul) else Batch(1)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.op.arrange(xp, name, read_weights(xp, data) if name == self.call.names[1] else data)

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        x, weights = (operands[name] for name in self.call.names[:2])
        if isinstance(self.op, ops.FullyConnected):
            x = xp.reshape(x, (x.shape[0], -1))
        steps, scale = self.quantize(xp, x, [-1] if isinstance(self.op, ops.BatchMatMul) else range(1, x.ndim))
        bias = self.by_channel(xp, operands["bias"]) if "bias" in operands else None
        return (self.finish(xp, self.sums(xp, steps, weights), scale, bias),)

    def sums(self, xp: Maths, steps: Array, weights: Array) -> Array:
        return exact_sums(xp, self.op.kernel, steps, weights, terms(self.call))

    def finish(self, xp: Maths, sums: Array, scale: Array, bias: Array | None) -> Array:
        y = self.rescale(xp, sums, scale)
        return y if bias is None else y + bias

    def quantize(self, xp: Maths, x: Array, axes: Sequence[int]) -> Quantized:
        return (asymmetric if self.is_asymmetric else symmetric)(xp, x, axes)

    def rescale(self, xp: Maths, sums: Array, scale: Array) -> Array:
        return xp.mul(sums, xp.mul(scale, self.weight_scales(xp)))

    def weight_scales(self, xp: Maths) -> Array:
        return self.by_channel(xp, xp.constant(self.weights.scale))

    def by_channel(self, xp: Maths, values: Array) -> Array:
        return xp.reshape(values, (-1, 1, 1)) if getattr(self.op, "channels_first", False) else values


class DynamicConvolution(DynamicProduct):
    """LiteRT has two kernels. That for one scale and one group is symmetric; the other applies each scale in turn."""

    @property
    def is_asymmetric(self) -> bool:
        has_one_scale = self.weights.axis is None or len(set(self.weights.scale)) == 1
        return not (has_one_scale and isinstance(self.op, ops.Convolution2d) and self.op.groups == 1)

    def rescale(self, xp: Maths, sums: Array, scale: Array) -> Array:
        if self.is_asymmetric:
            return xp.mul(xp.mul(sums, self.weight_scales(xp)), scale)
        return super().rescale(xp, sums, scale)


def scaled_product(xp: Maths, x: Quantized, weights: Array, scale: float) -> Array:
    """x @ weights in float32, for weights that `read_weights` gave and their one scale."""
    sums = exact_sums(xp, lambda xp, a, b: xp.matmul(a, b), x.steps, weights, weights.shape[0])
    return xp.mul(sums, xp.mul(x.scale, scale))


class DynamicLstm(Hybrid):
    """The float cell, in which each product with a matrix quantizes its vector first."""

    def check(self) -> None:
        for name, x in self.call.operands.items():
            if self._is_matrix(name) or (name.startswith("cell_to") and x.encoding.is_quantized):
                self.need_weights(name)
            else:
                self.expect(x.encoding == FLOAT32, name, "float32")

    def _is_matrix(self, name: str) -> bool:
        return name.startswith(("input_to", "recurrent_to")) or name == "projection"

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        encoding = self.call.data[name]
        if self._is_matrix(name):
            return self.op.arrange(xp, name, read_weights(xp, data))
        return xp.mul(read_weights(xp, data), encoding.scale) if encoding.is_quantized else data

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        cell = _DynamicCell(self.op, xp, operands, self.call)
        results: Arrays = self.op.run(cell, operands["x"], operands["output_state"], operands["cell_state"])
        return results


@dataclasses.dataclass
class _DynamicCell(Cell):
    call: Call

    def quantize(self, x: Array) -> Quantized:
        return (asymmetric if self.op.asymmetric_inputs else symmetric)(self.xp, x, [-1])

    def add_to_gates(self, start: Array | None, x: Array, source: str) -> Array:
        return super().add_to_gates(start, self.quantize(x), source)

    def project(self, h: Array) -> Array:
        return super().project(self.quantize(h))

    def add(self, gate: str, start: Array | None, x: Array, matrix: str) -> Array:
        product = scaled_product(self.xp, x, self.weights[matrix], self.call.data[matrix].scale)
        return product if start is None else start + product
