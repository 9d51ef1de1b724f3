"""Weights of a few bits, packed into bytes."""

import numpy as np

from refops import ops
from refops.arrays.adapter import Array
from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.onnx import terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.operators.reduction import reduced
from refops.frontends.onnx.scaling import Scaling
from refops.frontends.onnx.terms import Operand, apply, binary, cast, reshaped
from refops.storage import FLOAT32, Encoding


@converts("com.microsoft.MatMulNBits")
def matmul_of_few_bits(node: Node) -> Operand:
    """x·weightsᵀ + bias. The weights are (N, K) codes, in blocks along K, packed with the lowest bits first."""
    x, bits = node.input(0), node.choice("bits", 4, 2, 8)
    inputs, outputs, block = (node.required(name, int) for name in ("K", "N", "block_size"))
    expect(min(inputs, outputs, block) > 0, "K, N and block_size", (inputs, outputs, block), "sizes of 1 or more")
    expect(not node.has(4), "input 4", "an order of the groups", "none")
    node.choice("weight_prepacked", 0)
    blocks = -(-inputs // block)
    node.limits.check_shape("the weights", (outputs, blocks * block))
    node.limits.hold(outputs * inputs)

    scales = node.settled(2)
    fits = scales.encoding.is_float and scales.info.size == outputs * blocks
    expect(fits, "input 2", scales.info, f"{outputs * blocks} floats, a scale for each block")
    scale = scales.data.astype(np.float32).reshape(outputs, blocks)
    zero_point = _unpacked(node, 3, bits, outputs, blocks) if node.has(3) else np.full(scale.shape, 2 ** (bits - 1))
    plain = Encoding(f"qasymm_u{bits}", 1)
    stored = terms.constant(_unpacked(node, 1, bits, outputs, inputs), plain)
    weights = Scaling(scale, zero_point.astype(np.int64), 1, block).applied(Constant(node.file.inputs[1], stored.value))

    if node.choice("accuracy_level", 0, 1, 2, 3, 4) == 4:
        x = _rounded_in_blocks(x, block)
    rows = terms.unsqueezed(x, 0) if len(x.shape) == 1 else x
    y = apply(ops.BatchMatMul(transpose_y=True), rows, apply(ops.Dequantize(), weights), to=node.input(0).encoding)
    product = reshaped(y, (*x.shape[:-1], outputs))
    return binary("add", product, node.input(5)) if node.has(5) else product


def _unpacked(node: Node, slot: int, bits: int, rows: int, columns: int) -> Array:
    packed = node.settled(slot)
    size = packed.info.size
    fits = packed.encoding.dtype == "uint8" and size % rows == 0 and size // rows * 8 >= columns * bits
    expect(fits, f"input {slot}", packed.info, f"uint8, with {rows} rows of {columns} codes of {bits} bits")
    shifted = packed.data.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return shifted.reshape(rows, -1)[:, :columns] & (2**bits - 1)


def _rounded_in_blocks(x: Operand, block: int) -> Operand:
    """At accuracy level 4, each block of x is on 127 steps either side of zero."""
    expect(x.shape, "the shape of input 0", x.shape, "rank 1 or more")
    *batch, length = x.shape
    whole = terms.padded(cast(x, FLOAT32), [*[(0, 0)] * len(batch), (0, -length % block)])
    blocks = reshaped(whole, (*batch, whole.shape[-1] // block, block))
    largest = reduced("max", terms.unary("abs", blocks), (len(batch) + 1,))
    divisor = terms.select(terms.compared("equal", largest, 0), terms.constant(1), largest)
    steps = binary("mul", blocks, binary("div", terms.constant(127), divisor))
    rounded = apply(ops.Dequantize(), apply(ops.Quantize(), steps, to=Encoding("qsymm_s8", 1)))
    real = binary("mul", rounded, binary("div", largest, 127))
    return terms.sliced(reshaped(real, whole.shape), len(batch), 0, length)
