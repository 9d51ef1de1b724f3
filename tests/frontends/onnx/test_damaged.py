"""A damaged model is refused, or runs."""

import contextlib
import functools

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from refops import RefopsError, load_onnx
from refops.arithmetics import ARITHMETICS
from refops.frontends.onnx.node import CONVERTERS
from tests.frontends.onnx.test_node_cases import MAY_BE_CONSTANTS, SHAPE_LIKE, cases, with_constants
from tests.support import onnx_models

NUMBERS = [0, 1, 2, 3, -1, -2, 7, 70, 300, 2**16, 2**31, 2**62, -(2**62)]


@functools.cache
def models():
    """In groups that are drawn equally often."""
    small = [case for case in cases() if len(case.model.graph.node) == 1 and "sequence" not in case.name]
    nodes = [with_constants(case, SHAPE_LIKE, MAY_BE_CONSTANTS)[0] for case in small]
    by_kind = [[model for model in nodes if model.graph.node[0].op_type == kind] for kind in CONVERTERS]
    whole = onnx_models.small_mobilenet()
    quantized = [onnx_models.quantized(whole, form, per_channel=True) for form in onnx_models.FORMATS]
    return [*filter(None, by_kind), *[[*quantized, onnx_models.dynamically_quantized(whole)]] * 12]


def load_and_run(content, arithmetic):
    """Anything but a result or a refusal fails the test. It says whether the model ran."""
    with contextlib.suppress(RefopsError):
        network = load_onnx(content, max_tensor_elements=2**18)
        results = network(*(np.zeros(x.shape, x.info.dtype) for x in network.inputs), arithmetic=arithmetic)
        results = results if isinstance(results, tuple) else [results]
        assert [y.shape for y in results] == [y.shape for y in network.outputs]
        return True
    return False


def pick(rng, items):
    return items[rng.integers(len(items))]


def change_list(rng, items, value):
    action = rng.integers(4) if items else 0
    if action == 0:
        items.append(value)
    elif action == 1:
        del items[rng.integers(len(items))]
    else:
        items[rng.integers(len(items))] = value


def change_structure(rng, model):
    graph, number = model.graph, pick(rng, NUMBERS)
    node = pick(rng, graph.node)
    names = ["", *(x.name for x in (*graph.input, *graph.initializer)), *(y for n in graph.node for y in n.output)]
    match rng.integers(10):
        case 0:
            change_list(rng, pick(rng, [node.input, node.output]), pick(rng, names))
        case 2 if not node.domain and onnx.defs.has(node.op_type):
            for name, known in onnx.defs.get_schema(node.op_type).attributes.items():
                if rng.random() < 0.3 and name not in [attribute.name for attribute in node.attribute]:
                    ints = [pick(rng, NUMBERS[:7]) for _ in range(rng.integers(5))]
                    node.attribute.add(name=name, type=int(known.type), i=number, f=number, ints=ints, s=b"SAME_UPPER")
        case 1 if node.attribute:
            attribute = pick(rng, node.attribute)
            attribute.i, attribute.f = number, pick(rng, [number, np.nan, np.inf])
            change_list(rng, attribute.ints, number)
        case 3:
            node.domain, _, node.op_type = pick(rng, list(CONVERTERS)).rpartition(".")
        case 4 if graph.input:
            pick(rng, graph.input).type.tensor_type.elem_type = rng.integers(28)
        case 5 | 6 if graph.input:
            shape = pick(rng, graph.input).type.tensor_type.shape
            sizes = [size.dim_value for size in shape.dim]
            change_list(rng, sizes, number)
            shape.CopyFrom(onnx.TensorShapeProto(dim=[{"dim_value": size} for size in sizes]))
        case 7 | 8 if graph.initializer:
            tensor = pick(rng, graph.initializer)
            values = numpy_helper.to_array(tensor)
            changed = np.resize(
                values, pick(rng, [values.shape, values.shape, (), (0,), (1, 2), (values.size + 1,), (70,)])
            )
            changed.flat[: rng.integers(3)] = np.array(pick(rng, [number, number, np.nan])).astype(values.dtype)
            dtype = pick(rng, [values.dtype, values.dtype, np.float32, np.int8, np.int64, bool])
            tensor.CopyFrom(numpy_helper.from_array(changed.astype(np.float32).astype(dtype), tensor.name))
        case _:
            model.opset_import[0].version = rng.integers(1, 22)


def damaged(model, rng):
    if rng.random() < 0.2:
        content = bytearray(model.SerializeToString())
        for _ in range(rng.integers(1, 4)):
            content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        return bytes(content)
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    with np.errstate(all="ignore"):
        for _ in range(rng.integers(1, 3)):
            change_structure(rng, copy)
    return copy.SerializeToString()


@settings(max_examples=10 * settings().max_examples)
@given(st.sampled_from(["onnxruntime", *ARITHMETICS]), st.integers(0, 2**32))
def test_damaged_copies(arithmetic, seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        load_and_run(damaged(pick(rng, pick(rng, models())), rng), arithmetic)


HUGE = {
    "the rank": lambda g, x: g.Reshape(x, np.int64([1] * 70 + [-1])),
    "the rank of 'unsqueeze": lambda g, x: g.Unsqueeze(np.float32(1), np.arange(70)),
    "the shape of the output": lambda g, x: g.ConstantOfShape(np.int64([2**20, 2**20])),
    "all the windows": lambda g, x: g.MaxPool(x, kernel_shape=[2000, 2000], pads=[1999] * 4),
    "the uncropped output": lambda g, x: g.ConvTranspose(x, g.normal(2, 1, 1, 1), strides=[2**30, 2**30]),
    "the neighbours": lambda g, x: g.Resize(x, None, None, np.int64([1, 2, 1, 2**24]), mode="cubic"),
}


@pytest.mark.parametrize("cause", HUGE)
def test_a_small_file_cannot_ask_for_a_huge_job(cause):
    g = onnx_models.Graph()
    with pytest.raises(RefopsError, match=cause):
        load_onnx(g.model(HUGE[cause](g, g.input("x", (1, 2, 1, 1)))).SerializeToString())
