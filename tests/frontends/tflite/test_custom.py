"""Custom operators."""

import numpy as np
import pytest

from refops import RefopsError, load_tflite, ops
from tests.support.tensors import assert_same, random
from tests.support.tflite_files import one_layer

X = random((2, 3))


class Scaled(ops.Operator):
    factors: tuple[float, ...]
    mode: str = "up"

    def infer_shape(self, x):
        return x.shape

    def kernel(self, xp, x):
        return xp.mul(x, xp.constant(self.factors))


@pytest.mark.parametrize("supplied", [Scaled, Scaled(factors=(2, 4, 8)), lambda factors, mode: Scaled(factors=factors)])
def test_the_user_supplies_one(supplied):
    model = one_layer("Scaled", [X], [], "float32", factors=[2.0, 4.0, 8.0], mode="down")
    assert_same(load_tflite(bytes(model), custom_operators={"Scaled": supplied})(X), X * np.float32([2, 4, 8]))


def test_an_option_that_the_class_lacks_is_refused():
    model = one_layer("Scaled", [X], [], "float32", factors=[2.0], shift=1)
    with pytest.raises(RefopsError, match=r"layer 0 .*'shift'"):
        load_tflite(bytes(model), custom_operators={"Scaled": Scaled})


def test_a_custom_operator_is_not_taken_for_the_builtin_of_its_name():
    model = one_layer("Mine", [X], [], "float32")
    model.file.operatorCodes[0].customCode = "NEG"
    with pytest.raises(RefopsError, match="custom_operators"):
        load_tflite(bytes(model))


@pytest.mark.parametrize(("name", "device"), [("edgetpu-custom-op", "Edge TPU"), ("ethos-u", "Ethos-U")])
def test_a_compiled_model(name, device):
    with pytest.raises(RefopsError, match=f"{device}: use the model from before compiling"):
        load_tflite(bytes(one_layer(name, [X], [], "float32")))
