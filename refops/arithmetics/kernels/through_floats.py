"""Kernels that take 8-bit codes through float32, each in its own order, and round halves to even."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from refops import ops
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.byte_products import has_bytes
from refops.arithmetics.kernels.formula import Formula
from refops.arithmetics.kernels.integer import IntegerKernel
from refops.arrays.adapter import Adapter, Array, Arrays, Shape
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call

# MlasComputeLogistic's two polynomials in x², the highest power first.
_NUMERATOR = (4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05, 8.51377133304701e-03, 0.248287947061529)
_DENOMINATOR = (
    6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06, 1.70198817374094e-03, 0.116817656904453,
    0.993151921023180,
)  # fmt: skip


def _multiply_add(x: Array, y: Array, z: Array) -> Array:
    """x·y + z for NumPy's float32, with the product not rounded."""
    return (np.float64(x) * np.float64(y) + np.float64(z)).astype(np.float32)


def _is_all_bytes(call: Call) -> bool:
    return all(has_bytes(encoding) and encoding.axis is None for encoding in call.encodings)


class RationalSigmoid(Formula):
    """QLinearSigmoid: a table, made from a ratio of two polynomials."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.op.variant == "sigmoid" and _is_all_bytes(call)

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        x = np.clip(operands["x"], -18, 18)
        above, below = (
            functools.reduce(lambda total, c: _multiply_add(total, x * x, c), np.array(coefficients, np.float32))
            for coefficients in (_NUMERATOR, _DENOMINATOR)
        )
        return (np.maximum(above * x / below + 0.5, 0),)


class QuantizeNanToLowest(Formula):
    """QuantizeLinear, whose clamp takes NaN for the lowest code."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.to.format.kind == "quantized" and call.inputs[0].encoding.is_float

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        return (xp.where(xp.isnan(operands["x"]), -math.inf, operands["x"]),)


class _OfBytes(IntegerKernel):
    precision = np.float32

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and _is_all_bytes(call)

    def check(self) -> None:
        """It has every call that it fits."""

    def maths(self, adapter: Adapter) -> Maths:
        return Maths(adapter)  # its float sums are in order

    def steps(self, xp: Maths, y: Array) -> Array:
        return xp.cast(xp.round(xp.clip(y, -1024.0, 1024.0)), "int32")

    def steps_by_code(self, xp: Maths, y: Array) -> Array:
        """The offset is added before rounding, which moves ties."""
        return self.steps(xp, xp.plus(y, float(self.to.offset))) - self.to.offset


class FusedAdd(_OfBytes):
    """QLinearAdd: a·ra + (b·rb + c) on the codes, in fused multiply-adds, where c holds all the offsets.

    Array libraries have no such instruction, so the 65,536 results are worked out here, once.
    """

    variants = ("add",)

    def setup(self) -> None:
        x, y = self.call.inputs
        # An x that is the same along the innermost axis takes the place of b.
        innermost = next((i for i, n in enumerate(reversed(self.call.outputs[0].shape), 1) if n > 1), None)
        self.is_swapped = innermost is None or innermost > x.ndim or x.shape[-innermost] == 1
        a, b = (y.encoding, x.encoding) if self.is_swapped else (x.encoding, y.encoding)
        codes_a, codes_b = (np.arange(encoding.code_range[0], encoding.code_range[1] + 1) for encoding in (a, b))
        with np.errstate(all="ignore"):
            self.ratios = ratio_a, ratio_b = np.float32(self.ratio(a.scale)), np.float32(self.ratio(b.scale))
            self.constant = np.float32(self.to.offset) - _multiply_add(ratio_a, a.offset, ratio_b * b.offset)
            sums = _multiply_add(codes_a[:, None], ratio_a, _multiply_add(codes_b, ratio_b, self.constant))
        self.table = np.clip(np.rint(np.nan_to_num(sums)), *self.activation_range()).astype(self.to.storage).ravel()

    def parameters(self) -> dict[str, Any]:
        x_ratio, y_ratio = map(float, self.ratios[::-1] if self.is_swapped else self.ratios)
        return {"x_ratio": x_ratio, "y_ratio": y_ratio, "constant": float(self.constant)} | super().parameters()

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return xp.cast(data, "int32") - self.call.data[name].code_range[0]

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        a, b = (operands["y"], operands["x"]) if self.is_swapped else (operands["x"], operands["y"])
        return (xp.adapter.pick(xp.adapter.from_host(self.table), a * 256 + b, 0),)


class Multiply(_OfBytes):
    """QLinearMul."""

    variants = ("mul",)

    def setup(self) -> None:
        self.real = min(self.ratio(self.scale("x"), self.scale("y")), 2.0**100)

    def parameters(self) -> dict[str, Any]:
        return {"real_multiplier": self.real} | super().parameters()

    def compute(self, xp: Maths, x: Array, y: Array) -> Array:
        return self.steps_by_code(xp, xp.mul(xp.cast(x * y, "float32"), self.real))


def _averaged_axes(call: Call) -> Shape | None:
    """The axes, if the call averages all of each."""
    op, x = call.op, call.inputs[0]
    if isinstance(op, ops.Mean):
        return op.axes(x.shape)
    if isinstance(op, ops.Pooling2d | ops.Pooling3d) and op.pool_type == "average":
        _, sizes, _ = op.split(x)
        if sizes == op.size and not np.any(op.padding):
            return tuple(range(2, x.ndim) if op.channels_first else range(1, x.ndim - 1))
    return None


class GlobalAverage(_OfBytes):
    """QLinearGlobalAveragePool: the exact sum, times sx / (so·count)."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and _averaged_axes(call) is not None

    def setup(self) -> None:
        self.axes = _averaged_axes(self.call) or ()
        count = math.prod(self.call.inputs[0].shape[axis] for axis in self.axes)
        self.expect(0 < count < 2**23, "the number of elements in one average", count, "from 1 to 2^23")
        with np.errstate(all="ignore"):
            self.real = min(float(np.float32(self.x.scale) / (np.float32(self.to.scale) * np.float32(count))), 2.0**90)

    def parameters(self) -> dict[str, Any]:
        return {"real_multiplier": self.real} | super().parameters()

    def compute(self, xp: Maths, x: Array) -> Array:
        sums = xp.total(x, self.axes, keepdims=getattr(self.op, "keep_dims", True))
        return self.steps(xp, xp.mul(xp.cast(sums, "float32"), self.real))


class AveragePool(_OfBytes):
    """QLinearAveragePool: the average of the real values. Where padding counts, so does a last window's overhang."""

    variants = ("average",)

    def setup(self) -> None:
        if self.op.padding_method == "ignore_value" and self.op.rounding == "ceiling":
            window = self.op.window(self.op.split(self.call.inputs[0])[1])
            padding = tuple((before, max(after, 0)) for before, after in window.padding)
            self.op = dataclasses.replace(self.op, padding=padding, rounding="floor")

    def compute(self, xp: Maths, x: Array) -> Array:
        average = self.op.kernel(xp, xp.mul(xp.cast(x, "float32"), self.x.scale))
        return self.steps_by_code(xp, xp.div(average, self.to.scale))


class TableSoftmax(_OfBytes):
    """QLinearSoftmax. Its table of exponentials is scaled up as far as lets a row's sum stay finite."""

    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return super().fits(call, arithmetic) and getattr(call.op, "beta", None) == 1

    def setup(self) -> None:
        length = max(self.call.inputs[0].shape[self.op.axis], 1)
        room = max(float(np.log(np.finfo(np.float32).max / np.float32(length))) - 5, 0)
        self.table = np.exp((room / self.x.scale - np.arange(256)) * self.x.scale).astype(np.float32)
        self.steps_in_one = float(np.floor(1 / np.float32(self.to.scale)))

    def parameters(self) -> dict[str, Any]:
        return {"exponentials": self.table, "steps_in_one": self.steps_in_one} | super().parameters()

    def compute(self, xp: Maths, x: Array) -> Array:
        below_peak = xp.max(x, axis=self.op.axis, keepdims=True) - x
        exponentials = xp.adapter.pick(xp.constant(self.table), below_peak, 0)
        total = xp.total(exponentials, [self.op.axis], keepdims=True)
        # A power of two changes no rounding, and keeps the product finite for the shortest rows too.
        exponentials, total = xp.mul(exponentials, 2.0**-40), xp.mul(total, 2.0**-40)
        return self.steps(xp, xp.div(xp.mul(exponentials, self.steps_in_one), total))
