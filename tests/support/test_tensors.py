"""The helpers that judge the other tests can themselves fail."""

import ml_dtypes
import numpy as np
import pytest

from refops import Encoding, QTensor, ops
from tests.support.networks import classifier, samples
from tests.support.tensors import S8, assert_promise, assert_same, host

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])


@FLOATS
def test_zeros_have_signs_and_nans_do_not(dtype):
    plus, minus = np.array([0.0, np.nan], dtype), np.array([-0.0, np.nan], dtype)
    assert_same(plus, np.array([0.0, -np.nan], dtype))
    assert_promise(ops.ElementwiseBinary(operation="maximum"), [plus], [minus])
    with pytest.raises(AssertionError, match="signs of zeros"):
        assert_same(plus, minus)
    with pytest.raises(AssertionError, match="signs of zeros"):
        assert_promise(ops.ElementwiseBinary(operation="add"), [minus], [plus])


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (np.int8([1]), np.int8([2])),
        (np.int8([1]), np.uint8([1])),
        (np.int8([1, 1]), np.int8([1])),
        (np.float32([np.nan]), np.float32([1])),
        (QTensor(np.int8([1]), S8), QTensor(np.int8([1]), Encoding("qasymm_s8", 0.5))),
        ([], []),
    ],
)
def test_what_is_not_the_same(got, expected):
    with pytest.raises(AssertionError):
        assert_same(got, expected)


@FLOATS
def test_floats_are_not_allowed_a_step(dtype):
    with pytest.raises(AssertionError):
        assert_promise(ops.Softmax(), [np.array([0.25], dtype)], [np.array([0.5], dtype)])


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.int64])
def test_only_codes_are_allowed_a_step(dtype):
    power = ops.ElementwiseBinary(operation="power")
    assert_promise(power, [np.int8([0])], [np.int8([1])])
    with pytest.raises(AssertionError):
        assert_promise(power, [np.array([0], dtype)], [np.array([1], dtype)])


def test_the_classifier_tells_its_samples_apart():
    """Or the tests of mapping could not see samples change places."""
    for ys in host(classifier().with_outputs(["pool", "scores"]).compile().map(samples(90))):
        assert len(np.unique(ys, axis=0)) == 90
