"""For test suites."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refops.arrays import backends
from refops.comparison import causes
from refops.comparison.difference import Difference
from refops.comparison.tolerance import Tolerance
from refops.storage import QTensor
from refops.storage.tensor import stored_values


def assert_matches(actual: Any, expected: Any, steps: int = 0, *, rtol: float = 0, atol: float = 0) -> None:
    """Raise an AssertionError that says how two tensors differ, and why where that can be shown.

    Stored integers may be `steps` apart, and floats `atol + rtol·|expected|`. NaN equals NaN.
    Tuples and dicts of tensors are compared item by item.

    >>> assert_matches(np.int8([4, 5, 9]), np.int8([1, 2, 6]))
    Traceback (most recent call last):
    AssertionError: 3 of 3 elements differ (100%), by up to 3 steps; the first is at [0]: got 4, expected 1
    Cause: a constant offset of +3
    """
    __tracebackhide__ = True
    problem = _problem(actual, expected, Tolerance(steps=steps, rtol=rtol, atol=atol))
    if problem:
        raise AssertionError(problem)


def _problem(actual: Any, expected: Any, tolerance: Tolerance) -> str | None:
    actual, expected = (dict(enumerate(x)) if isinstance(x, tuple | list) else x for x in (actual, expected))
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or actual.keys() != expected.keys():
            return f"got {list(actual) if isinstance(actual, Mapping) else 'one tensor'}, expected {list(expected)}"
        problems = ((key, _problem(actual[key], expected[key], tolerance)) for key in expected)
        return next((f"{key!r}: {problem}" for key, problem in problems if problem), None)
    if isinstance(actual, QTensor) and isinstance(expected, QTensor) and actual.encoding != expected.encoding:
        return f"the encoding is {actual.encoding!r}, expected {expected.encoding!r}"
    got, wanted = (np.array(x) if np.isscalar(x) else backends.to_host(stored_values(x)) for x in (actual, expected))
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        problem = f"got {got.dtype} {list(got.shape)}, expected {wanted.dtype} {list(wanted.shape)}"
        if (got.size, got.itemsize) != (wanted.size, wanted.itemsize) or not got.size:
            return problem
        got = got.reshape(wanted.shape).view(wanted.dtype)
    elif tolerance.covers(got, wanted):
        return None
    else:
        problem = str(Difference.between(got, wanted))
    cause = causes.explain(lambda: [causes.Evidence(np.ravel(got), wanted, tolerance)], Difference.between(got, wanted))
    return f"{problem}\nCause: {cause}" if cause else problem
