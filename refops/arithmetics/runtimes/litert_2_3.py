"""LiteRT's reference kernels from 2.1.4 to 2.3.0, which work out some multipliers in float32."""

import dataclasses

import numpy as np

from refops import ops
from refops.arithmetics.kernels import activation, elementwise, spatial, unary, unscaled
from refops.arithmetics.rescale import Rescale
from refops.arithmetics.runtimes.litert import LITERT, rescale_of
from refops.ops.core.operator import Call


class Relu(activation.Relu):
    precision = np.float32


class LeakyRelu(activation.LeakyRelu):
    precision = np.float32


class Multiply(elementwise.Multiply):
    precision = np.float32


class Prelu(elementwise.Prelu):
    precision = np.float32


class Divide(elementwise.Divide):
    precision = np.float32


class Abs(unary.Abs):
    precision = np.float32


class Rsqrt(unary.Rsqrt):
    precision = np.float32


class OrderOfCodes(unscaled.BareCodes):
    variants, types = ("less", "less_or_equal", "greater", "greater_or_equal"), ("int16",)


class Compare(elementwise.CompareAnyScales):
    types = ("int8", "uint8", "int16")


def _rescale(call: Call) -> Rescale:
    """The kernels that take one multiplier for all channels round the product of the scales."""
    rescale, weights = rescale_of(call) or Rescale(rounding="twice"), call.inputs[1].encoding
    has_one_multiplier = isinstance(call.op, ops.BatchMatMul) or (weights.storage != "int8" and weights.axis is None)
    if has_one_multiplier and rescale.rounding != "float64":
        return dataclasses.replace(rescale, precision="float32_product")
    return rescale


LITERT_2_3 = LITERT.replace(
    name="litert-2.3",
    rescale=Rescale(rounding="twice", exceptions=_rescale),
    kernels={
        ops.Activation: (Relu, LeakyRelu, Abs),
        ops.Comparison: (OrderOfCodes, Compare),
        ops.ElementwiseBinary: (elementwise.MultiplyFractions, Multiply, Divide),
        ops.ElementwiseUnary: (Abs, unary.InterpolatedRsqrt, Rsqrt),
        ops.Prelu: Prelu,
        ops.ScatterNd: spatial.ScatterSumOfCodes,
    },
)
