"""Number formats: what one stored element can hold, before any scale."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from refops.errors import expect

Kind: TypeAlias = Literal["bool", "integer", "float", "quantized", "small float"]


@dataclass(frozen=True)
class Format:
    """One element's bits, and the range of numbers that they stand for.

    >>> s4 = format_named("qsymm_s4")
    >>> s4.bits, s4.low, s4.high, s4.container
    (4, -8, 7, 'int8')
    """

    name: str
    kind: Kind
    bits: int
    low: float
    high: float
    container: str
    """The array type that holds it, one code to an element."""
    asymmetric: bool = False
    """Whether a range is covered by moving the offset, as well as by the scale."""

    @property
    def code_range(self) -> tuple[int, int]:
        """The lowest and the highest stored integer."""
        return int(self.low), int(self.high)

    @property
    def fills_container(self) -> bool:
        """Whether every value of the container is a code."""
        return self.bits % 8 == 0 or self.kind == "bool"

    @property
    def top_exponent(self) -> int:
        """⌊log2⌋ of the largest number: OCP Microscaling's emax."""
        return math.frexp(self.high)[1] - 1

    @property
    def top_step(self) -> float:
        """The distance between the two largest numbers."""
        return 1


@dataclass(frozen=True, kw_only=True)
class SmallFloat(Format):
    """A float of 8 bits or fewer. Its code is its bit pattern: the sign, the exponent, then the mantissa."""

    mantissa: int
    bias: int
    nan: int | None
    """The code that NaN is stored as, if there is one."""
    has_infinity: bool

    @property
    def code_range(self) -> tuple[int, int]:
        return 0, 2**self.bits - 1

    @property
    def top_step(self) -> float:
        return math.ldexp(1, self.top_exponent - self.mantissa)

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)


def _integer(name: str, kind: Kind, bits: int, *, signed: bool, asymmetric: bool = False) -> Format:
    width = next(width for width in (8, 16, 32, 64) if width >= bits)
    if signed:
        return Format(name, kind, bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, f"int{width}", asymmetric)
    return Format(name, kind, bits, 0, 2**bits - 1, f"uint{width}", asymmetric)


def _float(name: str, bits: int, high: float) -> Format:
    return Format(name, "float", bits, -high, high, name)


def _small_float(
    name: str, exponent: int, mantissa: int, bias: int, high: float, nan: int | None = None, infinity: bool = False
) -> SmallFloat:
    bits = 1 + exponent + mantissa
    return SmallFloat(
        name, "small float", bits, -high, high, "uint8", mantissa=mantissa, bias=bias, nan=nan, has_infinity=infinity
    )


_WIDTHS = range(2, 17)
_SMALL_FLOATS = (
    _small_float("float8_e4m3fn", 4, 3, bias=7, high=448.0, nan=0x7F),
    _small_float("float8_e5m2", 5, 2, bias=15, high=57344.0, nan=0x7E, infinity=True),
    _small_float("float8_e4m3", 4, 3, bias=7, high=240.0, nan=0x7C, infinity=True),
    _small_float("float8_e3m4", 3, 4, bias=3, high=15.5, nan=0x78, infinity=True),
    # These three give the code of -0 to NaN.
    _small_float("float8_e4m3fnuz", 4, 3, bias=8, high=240.0, nan=0x80),
    _small_float("float8_e5m2fnuz", 5, 2, bias=16, high=57344.0, nan=0x80),
    _small_float("float8_e4m3b11fnuz", 4, 3, bias=11, high=30.0, nan=0x80),
    _small_float("float6_e2m3fn", 2, 3, bias=1, high=7.5),
    _small_float("float6_e3m2fn", 3, 2, bias=3, high=28.0),
    _small_float("float4_e2m1fn", 2, 1, bias=1, high=6.0),
)
_PLAIN = (
    _float("float32", 32, math.ldexp(2**24 - 1, 104)),
    _float("float16", 16, 65504.0),
    _float("bfloat16", 16, math.ldexp(2**8 - 1, 120)),
    *(_integer(f"int{bits}", "integer", bits, signed=True) for bits in (8, 16, 32, 64)),
    *(_integer(f"uint{bits}", "integer", bits, signed=False) for bits in (8, 16, 32)),
    Format("bool", "bool", 1, 0, 1, "bool"),
)
_QUANTIZED = (
    *(_integer(f"qsymm_s{bits}", "quantized", bits, signed=True) for bits in _WIDTHS),
    *(_integer(f"qasymm_s{bits}", "quantized", bits, signed=True, asymmetric=True) for bits in _WIDTHS),
    *(_integer(f"qasymm_u{bits}", "quantized", bits, signed=False, asymmetric=True) for bits in _WIDTHS),
)
FORMATS = {format.name: format for format in (*_PLAIN, *_QUANTIZED, *_SMALL_FLOATS)}
_LISTED = ", ".join(format.name for format in (*_PLAIN, *_SMALL_FLOATS))


def format_named(name: str) -> Format:
    expected = f"one of qsymm_sN, qasymm_sN and qasymm_uN for N from 2 to 16, {_LISTED}"
    expect(isinstance(name, str) and name in FORMATS, "dtype", repr(name), expected)
    return FORMATS[name]
