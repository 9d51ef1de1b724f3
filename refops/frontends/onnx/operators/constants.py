"""Nodes whose results are known while loading."""

import math

import numpy as np

from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.onnx import terms, types
from refops.frontends.onnx.file import FileTensor
from refops.frontends.onnx.node import Node, converts
from refops.storage import FLOAT32, INT64, TensorInfo
from refops.storage.tensor import wrap

_LITERALS = {"value_float": FLOAT32, "value_floats": FLOAT32, "value_int": INT64, "value_ints": INT64}


@converts("Constant")
def literal(node: Node) -> Constant:
    given = list(node.file.attributes)
    expect(len(given) == 1, "the number of attributes", len(given), 1)
    if given[0] in ("value", "sparse_value"):
        return types.constant_of(node.required(given[0], FileTensor), node.file.outputs[0], node.limits)
    expect(given[0] in _LITERALS, "the attribute", given[0], "one that holds numbers")
    values = np.asarray(node.required(given[0], object))
    expect(values.dtype.kind in "if", f"the attribute {given[0]}", values.dtype, "numbers")
    return terms.constant(values, _LITERALS[given[0]])


@converts("ConstantOfShape")
def filled(node: Node) -> Constant:
    value = terms.constant(0)
    if "value" in node.file.attributes:
        value = types.constant_of(node.required("value", FileTensor), "value", node.limits)
    expect(value.info.size == 1, "the shape of the attribute value", value.shape, "one element")
    info = TensorInfo(node.integers(0, -1), value.encoding)
    node.limits.check_shape("the output", info.shape)
    return Constant("", wrap(np.broadcast_to(value.data.reshape(()), info.shape), info.encoding))


@converts("Range")
def counted(node: Node) -> Constant:
    node.choice("stash_type", 1)
    (start, limit, delta), encoding = map(node.number, range(3)), node.input(0).encoding
    fits = delta != 0 and all(map(math.isfinite, (start, limit, delta)))
    expect(fits, "the range", (start, limit, delta), "finite numbers, and a step that is not 0")
    count = max(-((start - limit) // delta) if encoding.is_integer else math.ceil((limit - start) / delta), 0)
    node.limits.check_shape("the output", (int(count),))
    node.limits.hold(int(count))
    return terms.constant(start + np.arange(count) * delta, encoding)


@converts("Shape")
def shape(node: Node) -> Constant:
    sizes = node.shape(0)
    return terms.constant(sizes[node.get("start", 0) : node.get("end", len(sizes))], INT64)


@converts("Size")
def size(node: Node) -> Constant:
    return terms.constant(math.prod(node.shape(0)), INT64)
