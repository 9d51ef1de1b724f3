import gfloat
import gfloat.formats
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from refops import Encoding, QTensor, RefopsError, ops
from refops.storage.formats import FORMATS
from tests.storage.libraries import LIBRARIES
from tests.support.tensors import host

NAMES = [name for name, format in FORMATS.items() if format.kind == "small float"]
MICROSCALING = {
    "float8_e4m3fn": gfloat.formats.format_info_mxfp8_e4m3,
    "float8_e5m2": gfloat.formats.format_info_mxfp8_e5m2,
    "float6_e2m3fn": gfloat.formats.format_info_mxfp6_e2m3,
    "float6_e3m2fn": gfloat.formats.format_info_mxfp6_e3m2,
    "float4_e2m1fn": gfloat.formats.format_info_mxfp4_e2m1,
    "qsymm_s8": gfloat.formats.format_info_mxint8,
}


def numbers(name):
    codes = np.arange(2 ** ml_dtypes.finfo(name).bits, dtype=np.uint8)
    return codes, codes.view(getattr(ml_dtypes, name)).astype(np.float32)


def sweep(name):
    """Each number, each tie and a point beyond each end, with the 16 float32 values on either side."""
    values = numbers(name)[1]
    sizes = np.unique(abs(values[np.isfinite(values)]))
    sizes = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    marks = np.concatenate([sizes[1:], (sizes[1:] + sizes[:-1]) / 2])
    around = (marks.view(np.int32)[:, None] + np.arange(-16, 17, dtype=np.int32)).view(np.float32)
    x = np.concatenate([around.ravel(), np.float32([0, 1e-30, 3e38, np.inf])])
    return np.concatenate([x, -x])


def assert_same_floats(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(got[got == got]), np.signbit(expected[got == got]))


@LIBRARIES
@pytest.mark.parametrize("name", NAMES)
def test_codes_are_those_of_ml_dtypes(xp, name):
    encoding, (codes, values), info = Encoding(name), numbers(name), ml_dtypes.finfo(name)
    assert (encoding.format.bits, encoding.format.high) == (info.bits, float(info.max))
    assert_same_floats(host(QTensor(xp.asarray(codes), encoding).decode())[0], values)
    x = sweep(name)
    if np.isnan(values).any():
        x[0] = np.nan
    expected = x.clip(-float(info.max), float(info.max)).astype(info.dtype).view(np.uint8)
    np.testing.assert_array_equal(host(encoding.encode(xp.asarray(x)))[0], expected, strict=True)


@LIBRARIES
def test_a_scale_divides_in_float32_and_nan_is_zero_where_there_is_none(xp):
    scale = np.float32(0.37)
    x = sweep("float6_e3m2fn")[:-1] * scale
    expected = (x.clip(-99, 99) / scale).clip(-28, 28).astype(ml_dtypes.float6_e3m2fn).astype(np.float32) * scale
    x[0], expected[0] = np.nan, 0
    assert_same_floats(host(Encoding("float6_e3m2fn", scale).encode(xp.asarray(x)).decode())[0], expected)


@pytest.mark.parametrize("rounding", ["half_away", "half_up", "floor", "toward_zero"])
def test_other_roundings_choose_the_right_neighbour(rounding):
    grid = np.unique(numbers("float6_e2m3fn")[1])
    x = sweep("float6_e2m3fn").clip(-7.5, 7.5)
    below, above = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    middle = (below + above) / 2
    up = {
        "half_away": (x > middle) | ((x == middle) & (x > 0)),
        "half_up": x >= middle,
        "floor": False,
        "toward_zero": x < 0,
    }[rounding]
    np.testing.assert_array_equal(Encoding("float6_e2m3fn").encode(x, rounding).decode(), np.where(up, above, below))


@LIBRARIES
@pytest.mark.parametrize("name", MICROSCALING)
def test_microscaling_blocks_are_those_of_gfloat(xp, name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 64)) * np.exp2(rng.integers(-90, 90, (6, 1)))
    x[0, :32] = 0
    x[1, :32] = np.linspace(-1, np.nextafter(np.float32(4), np.float32(0)), 32)  # whose float32 logarithm is 2
    x[2, :32] = [4, *(1 + np.arange(31) / 32 + 1e-12)]  # just past ties, as float64 alone can tell
    x = x.astype(np.float32) if xp is jnp else x
    blocks = x.astype(np.float64).reshape(-1, 32)
    expected = [gfloat.quantize_block(MICROSCALING[name], block, gfloat.compute_scale_amax) for block in blocks]
    encoding = Encoding.from_data(name, xp.asarray(x), axis=1, block=32, power_of_two=True)
    decoded = host(encoding.encode(xp.asarray(x), rounding="half_even").decode())[0]
    np.testing.assert_array_equal(decoded.reshape(-1, 32), expected)
    assert encoding.scale[0, 0] == 2.0**-126


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("name", ["float8_e5m2", "float4_e2m1fn", "int4"])
def test_arrays_of_ml_dtypes_are_taken_as_codes(xp, name):
    x = xp.asarray(np.float32([-6, 0, 1, 3]).astype(getattr(ml_dtypes, name)))
    assert QTensor(x, Encoding("qsymm_s4" if name == "int4" else name, 0.5)).decode().tolist() == [-3, 0, 0.5, 1.5]
    if name != "int4":
        assert ops.Dequantize()(x).tolist() == [-6, 0, 1, 3]


def test_a_byte_that_is_no_code_is_refused():
    with pytest.raises(RefopsError, match="a code is 16, expected 0 to 15, for float4_e2m1fn"):
        QTensor(np.uint8([3, 16]), Encoding("float4_e2m1fn"))
