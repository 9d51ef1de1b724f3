"""TFLite Micro up to February 2026, which works out some multipliers in float32, and ignores two options."""

import dataclasses

import numpy as np

from refops import ops
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.arithmetic import Arithmetic
from refops.arithmetics.fixed_point import Multiplier
from refops.arithmetics.kernels import activation, elementwise, products, unary, unscaled
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes import tflite_micro
from refops.ops.core.operator import Call


class Relu(activation.Relu):
    variants, precision = ("relu",), np.float32


class LeakyRelu(activation.LeakyRelu):
    """A negative slope is a negative multiplier, whose halves round the other way."""

    precision = np.float32

    def setup(self) -> None:
        super().setup()
        self.sign, self.below = 1, Multiplier(self.ratio(self.x.scale, self.op.a))


class Abs(unary.Abs):
    precision = np.float32


class Rsqrt(unary.Rsqrt):
    precision = np.float32


class Divide(elementwise.ByteDivide):
    precision = np.float32


class Subtract(elementwise.AddOrSubtract):
    variants, precision = ("sub",), np.float32


class TransposedWithoutActivation(products.TFLiteProduct):
    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        super().__init__(call.with_activation(None), arithmetic)


class NearestWithoutCentres(unscaled.BareCodes):
    @classmethod
    def fits(cls, call: Call, arithmetic: Arithmetic) -> bool:
        return call.op.rule.moves

    def __init__(self, call: Call, arithmetic: Arithmetic) -> None:
        op = dataclasses.replace(call.op, half_pixel_centers=False)
        super().__init__(dataclasses.replace(call, op=op), arithmetic)


def _has_wide_sums(call: Call) -> bool:
    """Without a bias, convolutions and dense layers keep to 32 bits."""
    is_narrow = isinstance(call.op, ops.Convolution2d | ops.FullyConnected) and "bias" not in call.names
    return tflite_micro.has_wide_sums(call) and not is_narrow


def _rescale(call: Call) -> Rescale:
    has_one_multiplier = (
        isinstance(call.op, ops.BatchMatMul | ops.FullyConnected) and call.inputs[1].encoding.axis is None
    )
    return Rescale(
        rounding="reduced" if _has_wide_sums(call) else "twice",
        precision="float32_product" if has_one_multiplier else "float64",
    )


def _accumulator(call: Call) -> Accumulator | None:
    return Accumulator(64) if _has_wide_sums(call) else None


TFLITE_MICRO_2026_02 = tflite_micro.TFLITE_MICRO.replace(
    name="tflite-micro-2026.02",
    rescale=Rescale(rounding="twice", exceptions=_rescale),
    accumulator=Accumulator(32, exceptions=_accumulator),
    kernels={
        ops.Activation: (Relu, LeakyRelu, Abs),
        ops.ElementwiseBinary: (Subtract, Divide),
        ops.ElementwiseUnary: (Abs, Rsqrt),
        ops.Resize: NearestWithoutCentres,
        ops.TransposeConvolution2d: TransposedWithoutActivation,
    },
)
