"""ONNX's own tests of single nodes: each gives the expected values, or is refused by name."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import refops
from refops.frontends.onnx.node import CONVERTERS
from tests.conftest import THOROUGH
from tests.support.onnx_models import stored

# The inputs that decide a shape, or that are part of an encoding.
SHAPE_LIKE = {
    **dict.fromkeys(["CumSum", "Expand", "Reshape", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"], (1,)),
    **{f"Reduce{name}": (1,) for name in ("L2", "Max", "Mean", "Min", "Prod", "Sum")},
    **dict.fromkeys(["QLinearConv", "QLinearMatMul"], (1, 2, 4, 5, 6, 7)),
    **dict.fromkeys(["GRU", "LSTM"], (4,)),
    "ConstantOfShape": (0,),
    "Dropout": (1, 2),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
# These load in another way where they are constants.
MAY_BE_CONSTANTS = {
    **dict.fromkeys(["Clip", "DequantizeLinear", "QuantizeLinear"], (1, 2)),
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], (1, 2, 3)),
    "If": (0,),
    "Pad": (2,),
}
# Their nodes lose digits that the expected values, which are those of the operator that they spell out, still have.
# The first fail on ONNX's own evaluator too. The last is a float16 step from the expected values, in 2 places of 192.
BEYOND_THEIR_NODES = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded|test_attention_4d_causal_fp16_exp")


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the expected values overflows on purpose
        everything = load_model_tests(kind="node")
    known = [case for case in everything if all(node.op_type in CONVERTERS for node in case.model.graph.node)]
    return [case for case in known if not BEYOND_THEIR_NODES.match(case.name)]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def with_constants(case, *tables):
    """The model, with the inputs that the tables list as initializers; and the values of the others."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    slots = [(node, slot) for node in model.graph.node for table in tables for slot in table.get(node.op_type, ())]
    names = {node.input[slot] for node, slot in slots if slot < len(node.input)}
    given = dict(zip((x.name for x in model.graph.input), case.data_sets[0][0], strict=True))
    model.graph.initializer.extend(
        numpy_helper.from_array(as_array(given[name]), name) for name in given if name in names
    )
    return model, [value for name, value in given.items() if name not in names]


def passes(case, backend, *tables):
    """False for a refusal. A wrong value fails the test."""
    model, inputs = with_constants(case, *tables)
    try:
        network = refops.load_onnx(model.SerializeToString())
    except refops.RefopsError as error:
        assert re.search(r"layer \d+ '.*' \(\w+\)|input '.*'", str(error)), case.name
        return False
    results = network.compile(backend)(*map(as_array, inputs))
    for y, expected in zip(results if isinstance(results, tuple) else [results], case.data_sets[0][1], strict=True):
        check(case, stored(y), as_array(expected), backend)
    return True


def check(case, y, expected, backend):
    if expected.dtype.name.startswith(("float4", "float8")):
        y = y.view(expected.dtype)
    elif expected.dtype.name in ("int2", "uint2", "int4", "uint4") or (backend, expected.dtype) == ("jax", np.int64):
        y = y.astype(expected.dtype)
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape), case.name
    if "float" in expected.dtype.name:
        rtol = 2**-6 if expected.dtype.name == "bfloat16" else case.rtol  # as ONNX's own runner has it
        np.testing.assert_allclose(np.float32(y), np.float32(expected), rtol, case.atol, err_msg=case.name)
    else:
        np.testing.assert_array_equal(y, expected, err_msg=case.name)


def test_those_of_one_node():
    chosen = [case for case in cases() if len(case.model.graph.node) == 1]
    passed = [case for case in chosen if passes(case, "numpy", SHAPE_LIKE)]
    assert len(passed) >= 842
    standard = {kind for kind in CONVERTERS if "." not in kind}
    assert {case.model.graph.node[0].op_type for case in passed} == standard


def test_those_that_spell_out_a_function():
    chosen = [case for case in cases() if len(case.model.graph.node) > 1][:: 1 if THOROUGH else 4]
    assert sum(passes(case, "numpy", SHAPE_LIKE) for case in chosen) >= 0.65 * len(chosen)


def test_with_constant_scales_and_bounds():
    chosen = [case for case in cases() if case.model.graph.node[0].op_type in MAY_BE_CONSTANTS]
    assert sum(passes(case, "numpy", SHAPE_LIKE, MAY_BE_CONSTANTS) for case in chosen) >= 0.75 * len(chosen)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_the_first_of_each_operator_on_jax():
    firsts = {}
    for case in cases():
        kind, *others = (node.op_type for node in case.model.graph.node)
        if not others and kind not in firsts and passes(case, "numpy", SHAPE_LIKE):
            firsts[kind] = case
    for case in list(firsts.values())[:: 1 if THOROUGH else 8]:
        assert passes(case, "jax", SHAPE_LIKE)
