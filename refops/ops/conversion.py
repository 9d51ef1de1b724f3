"""Changes of type. Reading decodes and writing encodes, so these kernels have nothing left to do."""

import dataclasses
from typing import Annotated

import numpy as np

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.fields import Condition, Finite
from refops.ops.core.maths import Maths
from refops.ops.core.pointwise import Pointwise
from refops.ops.core.rules import Rule
from refops.storage import FLOAT32, Encoding, TensorInfo

__all__ = ["Cast", "Dequantize", "FakeQuant", "FakeQuantization", "Quantize", "Reinterpret"]


def _as_codes(data: rules.Operands, to: Encoding) -> tuple[rules.Operands, Encoding]:
    is_bias = data["x"].format.kind == "integer"  # Arm NN does apply a bias's scale
    return data if is_bias else {"x": rules.codes_of(data["x"])}, rules.codes_of(to)


def _as_stored(data: rules.Operands, to: Encoding) -> tuple[rules.Operands, Encoding]:
    return {"x": Encoding(data["x"].storage)}, Encoding(to.storage)


_CODES = Condition("a type of integer codes", lambda encoding: "int" in encoding.storage)
_WHOLE_CODES = Condition(
    "integer codes of 8 bits or more", lambda to: "int" in to.storage and to.format.fills_container
)
_QUANTIZES = Rule(gives=Condition("a quantized encoding", lambda to: to.is_quantized), default=None)
_DEQUANTIZES = Rule(gives=Condition("a float type", lambda to: to.is_float), default=lambda data: FLOAT32)
_CASTS = dataclasses.replace(rules.EXACT, takes=rules.ANYTHING, gives=rules.ANYTHING, default=None, view=_as_codes)
_REINTERPRETS = dataclasses.replace(_CASTS, takes=_CODES, gives=_WHOLE_CODES, view=_as_stored)


class _Conversion(Pointwise):
    def infer_shape(self, x: TensorInfo) -> Shape:
        return x.shape

    def kernel(self, xp: Maths, x: Array) -> Array:
        return x


class Quantize(_Conversion):
    """x in the quantized encoding `to`, which is required. A quantized x is requantized.

    >>> Quantize()(np.float32([-0.5, 0.5, 2.5]), to=Encoding("qasymm_s8", scale=1.0)).data
    array([-1,  1,  3], dtype=int8)
    """

    @property
    def rule(self) -> Rule:
        return _QUANTIZES


class Dequantize(_Conversion):
    """The real values of x, as float32 or as the float type `to`."""

    @property
    def rule(self) -> Rule:
        return _DEQUANTIZES


class Cast(_Conversion):
    """The stored values of x in the type `to`, which is required.

    A quantized type on either side counts as having scale 1 and offset 0: the code 200 becomes 200.0.
    Casts to a quantized type round halves away from zero; to an integer type they truncate. Both saturate,
    but for int64 to int32, which wraps.
    """

    armnn = "Cast, ConvertFp16ToFp32, ConvertFp32ToFp16"

    @property
    def rule(self) -> Rule:
        return _CASTS


class FakeQuantization(_Conversion):
    """The qasymm_u8 code of x for the range `min` to `max`, as a float from 0 to 255. It is not decoded again.

    For encoding and then decoding, see `Encoding.fake_quantize`.
    """

    armnn = "FakeQuantizationFloat32"
    min: Finite = -6.0
    max: Finite = 6.0

    def validate(self) -> None:
        expect(np.float32(self.min) < np.float32(self.max), "min", self.min, f"less than max, {self.max}")
        self.encoding()

    def encoding(self) -> Encoding:
        low, high = np.float32(self.min), np.float32(self.max)
        with np.errstate(all="ignore"):
            return Encoding("qasymm_u8", (high - low) / 255, int(np.nan_to_num(-low * 255 / (high - low))))

    def kernel(self, xp: Maths, x: Array) -> Array:
        return xp.cast(xp.encode(x, self.encoding()), "float32")


class Reinterpret(_Conversion):
    """The stored integers of x, whatever its scale, as those of the encoding `to`, which is required."""

    @property
    def rule(self) -> Rule:
        return _REINTERPRETS


class FakeQuant(_Conversion):
    """x on the nearest of 2^bits even steps from `min` to `max`, which are moved so that zero is one of them.

    It is TensorFlow's FakeQuantWithMinMaxArgs.
    """

    min: Finite = -6.0
    max: Finite = 6.0
    bits: Annotated[int, Condition("from 2 to 16", lambda n: 2 <= n <= 16)] = 8

    def validate(self) -> None:
        expect(np.float32(self.min) < np.float32(self.max), "min", self.min, f"less than max, {self.max}")

    def kernel(self, xp: Maths, x: Array) -> Array:
        top = np.float32(2**self.bits - 1)
        scale = (np.float32(self.max) - np.float32(self.min)) / top
        zero = np.floor(np.clip(-np.float32(self.min) / scale, 0, top).astype(np.float64) + 0.5).astype(np.float32)
        low, high = float(-zero * scale), float((top - zero) * scale)
        steps = xp.mul(xp.plus(xp.clip(x, low, high), -low), float(1 / scale))
        whole = xp.floor(steps)
        return xp.plus(xp.mul(xp.where(steps - whole < 0.5, whole, whole + 1), float(scale)), low)
