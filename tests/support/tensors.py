"""Seeded random tensors, and the promise that results are held to."""

import math

import numpy as np

from refops import Encoding, QTensor, TensorInfo
from tests.support.tflite_files import stored

U8 = Encoding("qasymm_u8", scale=0.02, offset=121)
S8 = Encoding("qasymm_s8", scale=0.03, offset=-7)
S16 = Encoding("qsymm_s16", scale=1e-4)

_LIBM_OPERATORS = {
    "Softmax", "LogSoftmax", "Normalization", "DetectionPostProcess", "Lstm", "QLstm", "UnidirectionalSequenceLstm",
}  # fmt: skip
_LIBM_FUNCTIONS = {"sigmoid", "tanh", "soft_relu", "elu", "gelu", "exp", "log", "sin", "power"}
_EITHER_ZERO = {"max", "min", "maximum", "minimum"}  # of +0 and -0, these may give either
_CODE_TYPES = {"int8", "uint8", "int16"}


def random(shape, encoding="float32", seed=0, low=None, high=None):
    """Codes from the whole range, or from `low` to `high`; or normal floats."""
    info, rng = TensorInfo(shape, encoding), np.random.default_rng([seed, *shape])
    if info.encoding.is_float:
        return np.asarray(rng.normal(size=shape) if low is None else rng.uniform(low, high, shape), info.dtype)
    if info.encoding.dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    first, last = info.encoding.code_range if info.dtype.itemsize < 4 else (-1000, 1000)
    low, high = first if low is None else low, last if high is None else high
    data = np.asarray(rng.integers(low, high, shape, info.dtype, endpoint=True))
    return QTensor(data, info.encoding) if info.encoding.is_quantized else data


def on(xp, tensor):
    """A tensor on another array library."""
    data = xp.asarray(stored(tensor))
    return QTensor(data, tensor.encoding) if isinstance(tensor, QTensor) else data


def host(results):
    """One result or several, as a list of NumPy arrays of the stored values."""
    arrays = [y.data if isinstance(y, QTensor) else y for y in _several(results)]
    return [np.from_dlpack(y) if "strict" in type(y).__module__ else np.asarray(y) for y in arrays]


def _several(results):
    return results if isinstance(results, tuple | list) else [results]


def is_float(array):
    return "float" in array.dtype.name  # NumPy does not count bfloat16 as one of its floats


def assert_same(got, expected, *, either_zero=False):
    """The same types, shapes and values, and the same encodings where both sides have them.

    Any NaN equals any other. -0 differs from +0, unless `either_zero`.
    """
    assert _several(expected), "there is nothing to compare"
    for y, wanted in zip(_several(got), _several(expected), strict=True):
        if isinstance(y, QTensor) and isinstance(wanted, QTensor):
            assert y.encoding == wanted.encoding
    for y, wanted in zip(host(got), host(expected), strict=True):
        assert_same_form(y, wanted)
        if is_float(y):
            y, wanted = y.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_array_equal(y, wanted)
        if is_float(y) and not either_zero:
            zeros = wanted == 0
            np.testing.assert_array_equal(np.signbit(y) & zeros, np.signbit(wanted) & zeros, "the signs of zeros")


def assert_same_form(y, wanted):
    assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape), (
        f"got {y.dtype} {y.shape}, expected {wanted.dtype} {wanted.shape}"
    )


def variant(op):
    """Which function an operator with several computes, or None."""
    for field in "function", "operation", "pool_type":
        if hasattr(op, field):
            return getattr(op, field)
    return None


def uses_libm(op):
    if op.name == "BatchMatMul":
        return op.adjoint_x or op.adjoint_y
    return op.name in _LIBM_OPERATORS or variant(op) in _LIBM_FUNCTIONS


def assert_promise(op, got, expected):
    """Equal to Arm NN, but for the allowance of results that pass through a maths library."""
    assert expected, "there is nothing to compare"
    for y, wanted in zip(got, expected, strict=True):
        assert_same_form(y, wanted)
        if uses_libm(op) and is_float(y):
            rtol = 2e-3 if y.itemsize == 2 else 1e-5
            np.testing.assert_allclose(y.astype(np.float64), wanted.astype(np.float64), rtol, atol=1e-6)
        elif uses_libm(op) and y.dtype.name in _CODE_TYPES:
            _assert_few_steps(op, y, wanted)
        else:
            assert_same(y, wanted, either_zero=variant(op) in _EITHER_ZERO)


def _assert_few_steps(op, y, wanted):
    steps = abs(y.astype(int) - wanted)
    most_steps = 2 if op.name == "QLstm" else 1
    most_elements = y.size if op.name == "Lstm" else math.ceil(y.size / 200)
    assert steps.max() <= most_steps, f"off by up to {steps.max()} steps"
    assert np.count_nonzero(steps) <= most_elements, f"{np.count_nonzero(steps)} of {y.size} elements differ"
