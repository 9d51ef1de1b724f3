"""Resize. Where each output lies among the inputs is worked out while loading."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refops import ops
from refops.arrays.adapter import Array
from refops.errors import expect
from refops.frontends.onnx import terms, types
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.operators.reduction import reduced
from refops.frontends.onnx.terms import Operand, apply
from refops.ops.core.fields import axes_of, resized
from refops.storage import BOOL, FLOAT32, INT32

_COORDINATES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)  # fmt: skip
_TIE = 1e-6  # ONNX Runtime takes a place this near to a half for a half
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    number: int
    inputs: int
    outputs: int
    scale: np.float32
    region: tuple[Array, Array]

    def places(self, coordinates: str) -> Array:
        """In float32, as exact arithmetic would pick other neighbours than ONNX Runtime does."""
        i, last = np.arange(self.outputs, dtype=np.float32), np.float32(self.inputs - 1)
        centres = (i + 0.5) / self.scale - 0.5
        match coordinates:
            case "half_pixel_symmetric":
                offset = self.inputs / 2 * (1 - self.outputs / (self.scale * self.inputs))
                return (offset + (i.astype(np.float64) + 0.5) / self.scale - 0.5).astype(np.float32)
            case "pytorch_half_pixel" if self.outputs == 1:
                return i
            case "align_corners":
                return i * last / max(self.outputs - 1, 1)
            case "asymmetric":
                return i / self.scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / self.scale
            case "tf_crop_and_resize":
                start, end = self.region
                if self.outputs == 1:
                    return i + (start + end) / 2 * last
                return start * last + i * (end - start) * last / (self.outputs - 1)
        return centres


@converts("Resize")
def resize(node: Node) -> Operand:
    mode = node.choice("mode", "nearest", "linear", "cubic")
    coordinates = node.choice("coordinate_transformation_mode", *_COORDINATES)
    nearest = _NEAREST[node.choice("nearest_mode", *_NEAREST)]
    blend = _Blend(mode, node.get("cubic_coeff_a", -0.75), node.flag("antialias"), node.flag("exclude_outside"))
    outside, crops = node.get("extrapolation_value", 0.0), coordinates == "tf_crop_and_resize"
    x = node.input(0) if crops else node.moved()
    axes = [axis for axis in _axes(node, x, crops=crops) if axis.scale != 1 or axis.region != (0, 1)]
    if not crops and all(axis.outputs == axis.inputs for axis in axes):
        axes = []  # ONNX Runtime copies a tensor whose shape stays, whatever the scales

    if mode != "nearest" and not x.encoding.is_float:
        is_image = len(x.shape) == 4 and {axis.number for axis in axes} <= {2, 3}
        is_plain = mode == "linear" and is_image and not (blend.antialias or crops)
        is_bytes = x.encoding.storage in ("int8", "uint8") and x.encoding.format.kind != "small float"
        expect(is_plain and is_bytes, "input 0", x.info, "floats, or 8-bit images for a plain bilinear blend")
        return _blended_codes(x, axes, coordinates)
    if mode == "linear" and (op := _as_bilinear(x, axes, coordinates, blend)):
        return apply(op, x)
    y = x if mode == "nearest" else terms.cast(x, FLOAT32)
    for axis in axes:
        places = axis.places(coordinates).astype(np.float64)
        if mode == "nearest":
            rounds_up = node.scope.opset < 11 and axis.scale < 1  # in ONNX Runtime; those opsets leave it open
            y = terms.taken(
                y, np.clip(np.ceil(places) if rounds_up else nearest(places), 0, axis.inputs - 1), axis.number
            )
        else:
            y = blend.along(node, y, axis, places)
    for axis in axes if crops else ():
        places = terms.along(axis.places(coordinates), axis.number, len(x.shape))
        is_inside = terms.constant((places >= 0) & (places <= axis.inputs - 1), BOOL)
        y = terms.select(is_inside, y, terms.constant(outside, y.encoding))
    return terms.cast(y, x.encoding)


def _reals(node: Node, slot: int, count: int) -> Array:
    given = node.settled(slot)
    fits = given.encoding.is_float and given.shape == (count,) and np.isfinite(given.data).all()
    expect(fits, f"input {slot}", given.info, f"{count} finite floats")
    return given.data.astype(np.float32)


def _axes(node: Node, x: Operand, *, crops: bool) -> list[_Axis]:
    numbers = axes_of(node.sizes("axes", range(len(x.shape))), x.shape, "the attribute axes")
    inputs, count = np.array([x.shape[axis] for axis in numbers], np.float32), len(numbers)
    expect(count and inputs.all(), "the shape of input 0", x.shape, "elements on the axes that are resized")
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    starts, ends = (
        _reals(node, 1, 2 * count).reshape(2, -1) if crops else np.array([[0] * count, [1] * count], np.float32)
    )

    if node.has(3) and node.stored(3).info.size:
        outputs = node.integers(3, count)
        scales = np.float32(outputs) / inputs
        if policy != "stretch":
            scales = np.full(count, scales.min() if policy == "not_larger" else scales.max())
            outputs = np.floor((scales * inputs).astype(np.float64) + 0.5)
    else:
        scales = _reals(node, 2, count)
        outputs = np.minimum(np.floor(scales * inputs), 2.0**62)
    expect(min(outputs) > 0, "the sizes", [int(n) for n in outputs], "1 or more")

    axes, shape = [], x.shape
    for i, number in enumerate(numbers):
        axes.append(_Axis(number, x.shape[number], int(outputs[i]), scales[i], (starts[i], ends[i])))
        shape = resized(shape, number, axes[-1].outputs)
        node.limits.check_shape("the output", shape)
    return axes


@dataclass(frozen=True)
class _Blend:
    """Each output is a weighted sum of the inputs near it."""

    mode: str
    cubic_coefficient: float
    antialias: bool
    excludes_outside: bool

    def weights(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))

    def along(self, node: Node, x: Operand, axis: _Axis, places: Array) -> Operand:
        narrowing = min(float(axis.scale), 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.mode == "linear" else 2) / narrowing)
        node.limits.check_shape("the neighbours", resized(x.shape, axis.number, axis.outputs, 2 * reach))
        neighbours = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
        weights = self.weights(abs(neighbours - places[:, None]) * narrowing)
        if self.excludes_outside:
            weights = np.where((neighbours < 0) | (neighbours >= axis.inputs), 0, weights)
        return _weighted_sums(x, axis, neighbours, weights / weights.sum(axis=1, keepdims=True))


def _blended_codes(x: Operand, axes: list[_Axis], coordinates: str) -> Operand:
    """As ONNX Runtime does it beside a quantized convolution: weights of 10 bits, and a result that is truncated."""
    y = terms.cast(terms.unscaled(x), INT32)
    for axis in axes:
        low, fraction = np.divmod(np.floor(np.clip(axis.places(coordinates), 0, axis.inputs - 1) * 1024), 1024)
        neighbours, weights = np.stack([low, low + 1], axis=1), np.stack([1024 - fraction, fraction], axis=1)
        y = _weighted_sums(y, axis, neighbours, weights)
    return terms.cast(terms.binary("div", y, 1024 ** len(axes)), types.unscaled(x.encoding))


def _weighted_sums(x: Operand, axis: _Axis, neighbours: Array, weights: Array) -> Operand:
    """Each has a row for each output. The edge stands in for neighbours outside."""
    taps = terms.taken(x, np.clip(neighbours, 0, axis.inputs - 1), axis.number)
    factors = terms.constant(weights.reshape(*weights.shape, *[1] * (len(x.shape) - 1 - axis.number)), x.encoding)
    return reduced("sum", terms.binary("mul", taps, factors), (axis.number + 1,), keep=False)


def _as_bilinear(x: Operand, axes: list[_Axis], coordinates: str, blend: _Blend) -> ops.Resize | None:
    """Our own operator, if it computes the same."""
    if len(x.shape) != 4 or sorted(axis.number for axis in axes) != [2, 3] or blend.antialias:
        return None
    sizes = {axis.number: axis.outputs for axis in axes}
    op = ops.Resize(
        layout="NCHW",
        size=(sizes[2], sizes[3]),
        method="bilinear",
        align_corners=coordinates == "align_corners",
        half_pixel_centers=coordinates.endswith("half_pixel"),
    )
    is_known = op.align_corners or op.half_pixel_centers or coordinates == "asymmetric"
    is_whole = all(axis.outputs > 1 and axis.scale == np.float32(axis.outputs) / axis.inputs for axis in axes)
    return op if is_known and is_whole else None
