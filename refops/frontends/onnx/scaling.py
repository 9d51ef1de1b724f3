"""Scales and zero points. ONNX gives them to nodes as inputs, and here they are part of a tensor's encoding."""

import contextlib
from dataclasses import dataclass

import numpy as np

from refops.arrays.adapter import Array, Shape
from refops.errors import RefopsError, expect, refusal
from refops.frontends.assembly import Constant
from refops.frontends.listing import AfterProblem
from refops.frontends.onnx import terms, types
from refops.frontends.onnx.node import Node
from refops.frontends.onnx.scope import Scope
from refops.frontends.onnx.terms import Operand
from refops.ops.core.fields import axis_of
from refops.storage import FLOAT32, Encoding, QTensor
from refops.storage.calibration import SMALLEST_SCALE

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
UINT8 = Encoding("uint8")
_KEEPING_CODES = ("Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_FARTHEST = 8  # nodes that are looked through


@dataclass(frozen=True)
class Scaling:
    """A node's scale and zero point, which are constants."""

    scale: Array
    zero_point: Array
    axis: int | None = None
    block: int | None = None

    @classmethod
    def of(cls, node: Node, slot: int, shape: Shape = (), axis: int | None = None, block: int = 0) -> "Scaling":
        """From the inputs at `slot` and after it, for a tensor of some shape. Without `axis` there is one scale."""
        scale = node.settled(slot)
        expect(scale.encoding.is_float, f"the type of input {slot}", scale.encoding, "a float type, for a scale")
        scales = scale.data.astype(np.float32)
        zero_points: Array = _zero_points(node.settled(slot + 1)) if node.has(slot + 1) else np.zeros((), np.int64)
        if scales.size == zero_points.size == 1:
            return cls(scales.reshape(()), zero_points.reshape(()))
        if axis is None:
            raise refusal(f"the shape of input {slot}", scale.shape, "one scale and one zero point")
        if not block:
            scales, zero_points = scales.ravel(), zero_points.ravel()
        fits = 1 in (scales.size, zero_points.size) or scales.shape == zero_points.shape
        expect(fits, f"the shape of input {slot + 1}", zero_points.shape, f"{scales.shape}, that of the scales")
        scales, zero_points = np.broadcast_arrays(scales, zero_points)
        return cls(scales, zero_points, axis_of(axis, shape), block or None)

    @property
    def is_usable(self) -> bool:
        """Whether an encoding can have these scales."""
        return bool(np.all(np.isfinite(self.scale) & (self.scale >= SMALLEST_SCALE)))

    def encoding(self, like: Encoding) -> Encoding:
        """For codes of the same type as `like`."""
        is_codes = not like.is_float and like.dtype not in ("bool", "int64", "uint32")
        expect(is_codes, "the type of the codes", like, "integers of up to 16 bits, int32 or a small float")
        return Encoding(types.codes_name(like), self.scale, self.zero_point, self.axis, self.block)

    def applied(self, x: Operand) -> Operand:
        """x as codes with these scales."""
        if self.is_usable or not isinstance(x, Constant):
            return terms.relabelled(x, self.encoding(x.encoding))

        # Weights may have scales that are zero or negative. Other codes stand for the same values with positive ones.
        sizes = np.maximum(abs(self.scale), SMALLEST_SCALE)
        encoding = Scaling(sizes, self.zero_point, self.axis, self.block).encoding(x.encoding)
        encoding.check_shape(x.shape)
        if encoding.format.kind != "quantized":
            expect(np.all(self.scale >= 0), "a scale", self.scale.min(), f"a positive one, for {encoding.dtype}")
            return terms.relabelled(x, encoding)
        mirror = sum(encoding.code_range)
        zero_points = np.where(self.scale < 0, mirror - self.zero_point, self.zero_point)
        codes = np.where(self._spread(self.scale < 0, x.shape), mirror - x.data.astype(np.int32), x.data)
        codes = np.where(self._spread(self.scale == 0, x.shape), self._spread(zero_points, x.shape), codes)
        encoding = Scaling(sizes, zero_points, self.axis, self.block).encoding(x.encoding)
        return Constant(x.name, QTensor(codes.astype(x.data.dtype), encoding))

    def _spread(self, values: Array, shape: Shape) -> Array:
        if self.axis is None:
            return values
        if self.block is None:
            return terms.along(values, self.axis, len(shape))
        return np.take(values, np.arange(shape[self.axis]) // self.block, self.axis)


def _zero_points(given: Constant) -> Array:
    if given.encoding.format.kind == "small float":
        expect(not FLOAT32.encode(given.value).any(), "the zero point of a small float", "not 0", 0)
        return np.zeros(given.shape, np.int64)
    expect("int" in given.encoding.storage, "the type of a zero point", given.encoding, "that of the codes")
    return given.data.astype(np.int64)


def codes(node: Node, slot: int, axis: int | None = None) -> Operand:
    """An input that is followed by its scale and its zero point."""
    x = node.stored(slot)
    return Scaling.of(node, slot + 1, x.shape, axis).applied(x)


def output_encoding(node: Node, slot: int, like: Encoding) -> Encoding:
    """From a scale and a zero point. Without the zero point, its type is that of `like`."""
    return Scaling.of(node, slot).encoding(node.stored(slot + 1).encoding if node.has(slot + 1) else like)


def sums_encoding(x: Encoding, weights: Encoding) -> Encoding:
    """That of a bias: the steps that products of the two are summed in."""
    scale = np.maximum(np.float32(x.scale) * np.float32(weights.scale), SMALLEST_SCALE)
    return Encoding("int32", scale, axis=None if weights.axis is None else 0)


def as_bias(bias: Operand, x: Operand, weights: Operand) -> Operand:
    """int32 codes as a vector that is added to the sums of x·weights."""
    expect(bias.encoding.dtype == "int32", "the type of the bias", bias.encoding, "int32")
    expect(bias.shape[-1:] == (bias.info.size,), "the shape of the bias", bias.shape, "one for each output channel")
    if bias.encoding.is_quantized and len(bias.shape) == 1:
        return bias
    return terms.relabelled(terms.reshaped(terms.unscaled(bias), (-1,)), sums_encoding(x.encoding, weights.encoding))


def quantized_type(node: Node) -> Encoding:
    """The type that a QuantizeLinear gives."""
    number = node.get("output_dtype", 0)
    if number:
        return types.encoding_of(number, "the attribute output_dtype")
    return types.unscaled(node.stored(2).encoding) if node.has(2) else UINT8


def expected_encoding(scope: Scope, name: str, plain: Encoding, shape: Shape) -> Encoding:
    """The encoding of an input or a table, if the first node that scales its codes tells it."""
    for distance in range(_FARTHEST):
        file = next(iter(scope.graph.readers.get(name, ())), None)
        if file is None or name not in file.inputs[:4] or not file.outputs:
            break
        node, slot = Node(scope, file), file.inputs.index(name)
        with contextlib.suppress(RefopsError, AfterProblem):
            if file.kind in DEQUANTIZE and slot == 0:
                axis = None if distance else node.get("axis", 1)
                encoding = Scaling.of(node, 1, shape, axis, node.get("block_size", 0)).encoding(plain)
                encoding.check_shape(shape)
                return encoding
            if file.kind.removeprefix("com.microsoft.").startswith(("QLinear", "QGemm")) and slot in (0, 3):
                return Scaling.of(node, slot + 1).encoding(plain)
        if file.kind not in _KEEPING_CODES or slot:
            break
        name = file.outputs[0]
    return plain
