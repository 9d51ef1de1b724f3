"""Drawn one-layer models, and the real runtimes that they are held to."""

import math

import numpy as np

import refops
from refops import Encoding, QTensor
from tests.support.drawing import Draw
from tests.support.runtimes import start
from tests.support.tensors import assert_same, host

S8, U8, S16 = "qasymm_s8", "qasymm_u8", "qsymm_s16"
GATES = ("input", "forget", "cell", "output")


class Release:
    """A real runtime, and the arithmetic of its name."""

    def __init__(self, name, earlier_runtimes=None):
        self.name, self.micro, self._earlier_runtimes = name, "micro" in name, earlier_runtimes
        self.is_earlier = earlier_runtimes is not None

    def run(self, model):
        if self.is_earlier:
            return [y[0] for y in self._earlier_runtimes(self.name, bytes(model), [x[None] for x in model.values])]
        return start(self.name, bytes(model))(*model.values)

    def check(self, model, agree=assert_same, jax=False):
        network = refops.load_tflite(bytes(model))
        if "litert" not in self.name:  # the others go by the shapes in the file
            model.declare_shapes(network)
        expected = self.run(model)
        agree(host(network(*model.values, arithmetic=self.name)), expected)
        if jax:
            agree(host(network.compile("jax", self.name)(*model.values)), expected)


class Layer(Draw):
    def __init__(self, data, release, *types):
        self.release, self.micro = release, release.micro
        super().__init__(data, [name for name in types or (S8, U8, S16) if name != U8 or not self.micro])

    def weighted(self, x_shape, shape, axis, terms):
        """x, weights, bias and the output's encoding. Small codes go with multipliers above 1."""
        most = self.one_of(None, None, 2)
        x, per_axis = self.tensor(*x_shape, most=most), self.type != U8 and self.one_of(True, False)
        scales = np.float32([self.scale(0.01) for _ in range(shape[axis])])
        encoding = Encoding("qsymm_s8", scales, axis=axis) if per_axis else Encoding("qsymm_s8", scales[0])
        weights = self.tensor(*shape, encoding=self.encoding(1) if self.type == U8 else encoding, most=most or 127)
        scale = np.float32(x.encoding.scale) * np.float32(weights.encoding.scale)
        reach = float(scale.mean()) * math.sqrt(terms) * (1 if most else 6000) * (256 if self.type == S16 else 1)
        dtype = self.one_of("int64", "int64", "int32") if self.type == S16 else "int32"
        bias = self.tensor(
            shape[axis], encoding=Encoding(dtype, scale, axis=0 if per_axis else None), most=most or 9000
        )
        options = {"fusedActivationFunction": self.one_of(0, 0, 1, 2, 3)}
        if self.type == S16:
            options["quantizedBiasType"] = {"int32": 2, "int64": 4}[dtype]
        absent = self.type != U8 and self.one_of(False, False, False, True)
        return x, weights, None if absent else bias, self.encoding(reach * (16 if most else 1)), options

    def check(self, model, agree=assert_same):
        self.release.check(model, agree, jax=self.rng.integers(60) == 0)  # compiling takes far longer than the rest


def window(draw, dilation=True):
    options = {"padding": draw.size(0, 1), "strideH": draw.size(1, 3), "strideW": draw.size(1, 2)}
    return options | ({"dilationHFactor": draw.size(1, 2), "dilationWFactor": draw.size(1, 2)} if dilation else {})


def every_code(encoding):
    low, high = encoding.code_range
    return QTensor(np.arange(low, high + 1).astype(encoding.storage), encoding)
