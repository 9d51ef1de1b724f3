"""Choosing among a model's signatures."""

import pytest

from refops import RefopsError, load_tflite
from refops.frontends.tflite.loader import list_tflite
from tests.support.cases import RecordedModel
from tests.support.networks import classifier_file
from tests.support.tensors import assert_same, host

TWO = RecordedModel("workflows/two_signatures")


@pytest.mark.parametrize(("signature", "key"), [("encode", "litert/out0"), ("decode", "litert/decode")])
def test_each_gives_what_litert_does(signature, key):
    network = load_tflite(TWO.path, signature=signature)
    assert_same(host(network.compile(arithmetic="litert").map(*TWO.inputs))[0], TWO.arrays[key])


@pytest.mark.parametrize("signature", [None, "transcode"])
def test_a_refusal_names_them(signature):
    with pytest.raises(RefopsError, match="one of 'decode', 'encode'"):
        load_tflite(TWO.path, signature=signature)


def test_a_model_without_any():
    with pytest.raises(RefopsError, match="has none"):
        load_tflite(bytes(classifier_file()), signature="serving_default")


def test_they_are_listed_before_one_is_chosen():
    found = [(s.name, list(s.inputs), list(s.outputs)) for s in list_tflite(TWO.path).signatures]
    assert found == [("decode", ["code"], ["x"]), ("encode", ["x"], ["code"])]


def test_input_shapes_go_by_their_names():
    assert load_tflite(TWO.path, signature="encode", input_shapes={"x": (3, 4)}).outputs[0].shape == (3, 4)


def test_tensors_go_by_their_names_in_it():
    network, x = load_tflite(TWO.path, signature="encode"), TWO.inputs[0][0]
    assert (network.signature.name, [s.name for s in network.signatures]) == ("encode", ["decode", "encode"])
    assert network.with_outputs(["code"]).outputs == network.outputs
    assert_same(tuple(network.trace(x, names=["code"]).values()), network(x))
