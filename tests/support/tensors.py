"""Seeded random tensors, and the promise that results are held to."""

import numpy as np

from refops import Encoding, QTensor, TensorInfo
from tests.support.tflite_files import stored

U8 = Encoding("qasymm_u8", scale=0.02, offset=121)
S8 = Encoding("qasymm_s8", scale=0.03, offset=-7)
S16 = Encoding("qsymm_s16", scale=1e-4)

_LIBM_OPERATORS = {"Softmax", "LogSoftmax", "Normalization", "DetectionPostProcess", "Lstm", "QLstm"}
_LIBM_FUNCTIONS = {"sigmoid", "tanh", "soft_relu", "elu", "gelu", "exp", "log", "sin", "power"}


def random(shape, encoding="float32", seed=0, low=None, high=None):
    """Codes from the whole range, or from `low` to `high`; or normal floats."""
    info, rng = TensorInfo(shape, encoding), np.random.default_rng([seed, *shape])
    if info.encoding.is_float:
        return np.asarray(rng.normal(size=shape) if low is None else rng.uniform(low, high, shape), info.dtype)
    if info.encoding.dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    first, last = info.encoding.code_range if info.dtype.itemsize < 4 else (-1000, 1000)
    data = np.asarray(
        rng.integers(first if low is None else low, last if high is None else high, shape, info.dtype, True)
    )
    return QTensor(data, info.encoding) if info.encoding.is_quantized else data


def on(xp, tensor):
    """A tensor on another array library."""
    data = xp.asarray(stored(tensor))
    return QTensor(data, tensor.encoding) if isinstance(tensor, QTensor) else data


def host(results):
    """One result or several, as a list of NumPy arrays of the stored values."""
    arrays = [y.data if isinstance(y, QTensor) else y for y in (results if isinstance(results, tuple) else [results])]
    return [np.from_dlpack(y) if "strict" in type(y).__module__ else np.asarray(y) for y in arrays]


def assert_same(got, expected):
    """The same types, shapes and values."""
    got, expected = (side if isinstance(side, list) else host(side) for side in (got, expected))
    for y, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(y, wanted, strict=True)


def uses_libm(op):
    fields = vars(op)
    return bool(
        op.name.removeprefix("UnidirectionalSequence") in _LIBM_OPERATORS
        or fields.get("function", fields.get("operation")) in _LIBM_FUNCTIONS
        or fields.get("adjoint_x")
        or fields.get("adjoint_y")
    )


def assert_promise(op, got, expected):
    """Equal to Arm NN, but for the allowance of results that pass through a maths library."""
    for y, wanted in zip(got, expected, strict=True):
        if not uses_libm(op) or (y.dtype.itemsize == 4 and y.dtype.kind == "i"):
            np.testing.assert_array_equal(y, wanted, strict=True)
        elif y.dtype.kind == "f":
            np.testing.assert_allclose(y, wanted, 2e-3 if y.dtype == np.float16 else 1e-5, 1e-6, strict=True)
        else:
            steps = abs(y.astype(int) - wanted)
            assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape)
            assert steps.max() <= (2 if op.name == "QLstm" else 1)
            assert op.name == "Lstm" or np.count_nonzero(steps) <= -(-y.size // 200)
