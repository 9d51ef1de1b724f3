"""The arrays that hold codes: bringing other types to a format's container, and checking what is in one."""

import array_api_compat
import numpy as np

from refops.arrays.adapter import Adapter, Array
from refops.errors import expect
from refops.storage import small_floats
from refops.storage.formats import Format, SmallFloat

NARROW_INTEGERS = {"int2": (-2, 1), "uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}


def holds_codes_of(name: str, format: Format) -> bool:
    """Whether `name` is the type that ml_dtypes has for the format, such as int4 or float8_e5m2."""
    return name == format.name or NARROW_INTEGERS.get(name) == (format.low, format.high)


def narrow_codes(adapter: Adapter, x: Array, format: Format) -> Array:
    """An array of such a type, in the format's container."""
    if not isinstance(format, SmallFloat):
        return adapter.astype(x, format.container)
    if format.fills_container:
        return x.view(adapter.dtype("uint8"))
    return small_floats.encode(adapter, adapter.astype(x, "float32"), format, "half_even")


def check_codes(adapter: Adapter, codes: Array, format: Format) -> None:
    if adapter.is_known(codes) and not array_api_compat.is_dask_array(codes) and 0 not in codes.shape:
        low, high = format.code_range
        for code in int(adapter.xp.min(codes)), int(adapter.xp.max(codes)):
            expect(low <= code <= high, "a code", code, f"{low} to {high}, for {format.name}")


def native(x: Array) -> Array:
    """NumPy's scalars, subclasses and foreign byte orders as ordinary arrays."""
    if (type(x) is np.ndarray and x.dtype.isnative) or not isinstance(x, np.ndarray | np.generic):
        return x
    return np.asarray(x, x.dtype.newbyteorder("="))
