"""Matrix products."""

import math

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.onnx import scaling, terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.terms import Operand, apply, binary, reshaped, transposed
from refops.storage import Encoding


@converts("MatMul")
def matmul(node: Node) -> Operand:
    """A vector counts as a row on the left, and as a column on the right."""
    x, y = node.input(0), node.input(1)
    left = terms.unsqueezed(x, 0) if len(x.shape) == 1 else x
    right = terms.unsqueezed(y, 1) if len(y.shape) == 1 else y
    product = apply(ops.BatchMatMul(), left, right, to=node.to)
    *shape, rows, columns = product.shape
    if len(x.shape) > 1:
        shape.append(rows)
    if len(y.shape) > 1:
        shape.append(columns)
    return reshaped(product, shape)


@converts("Gemm")
def gemm(node: Node) -> Operand:
    """alpha·x·weights + beta·bias, for each row of x."""
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    rank = len(x.shape)
    expect(rank and len(weights.shape) == 2, "the pair of shapes", (x.shape, weights.shape), "rows and a matrix")
    if node.flag("transA") and rank > 1:
        x = transposed(x, *range(rank - 2), rank - 1, rank - 2)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    op = ops.FullyConnected(transpose_weights=node.flag("transB"))
    rows = reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    shape = (*x.shape[:-1], weights.shape[0 if op.transpose_weights else 1])

    if node.to:
        if alpha != 1:  # it scales the sums, with the bias in them
            scale = np.float32(alpha) * np.float32(x.encoding.scale)
            rows = terms.relabelled(rows, Encoding(x.encoding.dtype, scale, x.encoding.offset))
        return reshaped(apply(op, rows, weights, bias and scaling.as_bias(bias, rows, weights), to=node.to), shape)
    if alpha == beta == 1 and bias and bias.shape == shape[-1:]:
        return reshaped(apply(op, rows, weights, bias), shape)
    y = _times(reshaped(apply(op, rows, weights), shape), alpha)
    return binary("add", y, _times(bias, beta)) if bias and beta != 0 else y


def _times(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else binary("mul", x, terms.constant(factor))
