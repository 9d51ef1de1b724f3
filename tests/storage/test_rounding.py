import math
from fractions import Fraction

import numpy as np
import pytest

from refops import Encoding, RefopsError
from refops.storage import codec
from tests.storage.libraries import LIBRARIES
from tests.support.tensors import host

HALF = Fraction(1, 2)
EXACT = {
    "half_away": lambda q: math.floor(q + HALF) if q > 0 else math.ceil(q - HALF),
    "half_even": round,
    "half_up": lambda q: math.floor(q + HALF),
    "floor": math.floor,
    "toward_zero": math.trunc,
}
MARKS = np.float32([*np.arange(-140, 140, 0.5), 2**22 + 0.5, -(2**22) - 0.5, 2**23 + 1, 3e9, -3e9])
MARKS = MARKS[MARKS != 0]
STEPS = np.concatenate([MARKS, np.nextafter(MARKS, -np.inf), np.nextafter(MARKS, np.inf), np.float32([0, -1e-20])])


@LIBRARIES
@pytest.mark.parametrize("rounding", EXACT)
@pytest.mark.parametrize(
    "encoding", [Encoding("qasymm_s8", 0.25, 3), Encoding("int32", 0.25), Encoding("int32")], ids=str
)
def test_each_rounding_is_its_formula(xp, rounding, encoding):
    x = STEPS * np.float32(encoding.scale or 1)
    expected = [EXACT[rounding](Fraction(float(q))) + encoding.offset for q in STEPS]
    expected = np.clip(expected, *encoding.code_range).tolist()
    assert host(encoding.encode(xp.asarray(x), rounding=rounding))[0].tolist() == expected
    assert [codec.code(float(value), encoding, rounding) for value in x[::37]] == expected[::37]


@LIBRARIES
@pytest.mark.parametrize("rounding", EXACT)
def test_nan_and_infinities_in_each_rounding(xp, rounding):
    x = xp.asarray(np.float32([np.nan, np.inf, -np.inf]))
    assert host(Encoding("qasymm_u8", 0.5, 7).encode(x, rounding=rounding))[0].tolist() == [7, 255, 0]


def test_a_rounding_that_cannot_be_had_is_refused():
    with pytest.raises(RefopsError, match="rounding is 'up', expected one of half_away"):
        Encoding("qsymm_s8", 1).encode([1.0], rounding="up")
    with pytest.raises(RefopsError, match="rounding is 'floor', expected none for bool"):
        Encoding("bool").encode([1.0], rounding="floor")
