"""The real Fourier transform. Its complex results are floats with one more axis: the real part, then the imaginary."""

import numpy as np

from refops import ops
from refops.arrays.adapter import Array
from refops.errors import expect
from refops.frontends.assembly import Value
from refops.frontends.tflite.builtins.stablehlo import padded
from refops.frontends.tflite.node import Node, builtin


@builtin("RFFT2D")
def _transform(node: Node) -> None:
    x, (height, width) = node.input(0), node.integers(1, 2)
    expect(len(x.shape) > 1 and min(height, width) > 0, "fft_length", (height, width), f"two sizes, for {x.shape}")
    node.limits.check_shape("the transform's matrix", (max(height, width),) * 2)
    *batch, rows, columns = x.shape
    none = [0] * len(x.shape)
    x = padded(node, x, 0.0, none, [*none[2:], height - rows, width - columns], none)

    def along_rows(factors: Array) -> Value:
        return node.step(ops.BatchMatMul(), x, factors.astype(np.complex64).view(np.float32))

    factors = _factors(width, width // 2 + 1)
    y = along_rows(factors)
    if height > 1:
        down = _factors(height, height)
        with_real = node.step(ops.BatchMatMul(), down.real.astype(np.float32), y)
        with_imaginary = node.step(ops.BatchMatMul(), down.imag.astype(np.float32), along_rows(1j * factors))
        y = node.binary("add", with_real, with_imaginary)
    node.emit(ops.Reshape(shape=(*batch, height, width // 2 + 1, 2)), y)


def _factors(length: int, frequencies: int) -> Array:
    return np.exp(-2j * np.pi / length * (np.outer(np.arange(length), np.arange(frequencies)) % length))


@builtin("REAL", "IMAG", "COMPLEX_ABS")
def _part(node: Node) -> None:
    expect(node.is_complex(0), "the type of input 0", node.input(0).encoding, "COMPLEX64")
    x = node.input(0)
    if node.operator.kind == "COMPLEX_ABS":
        squares = node.step(ops.Reduce(operation="sum", axis=(-1,)), node.binary("mul", x, x))
        node.emit(ops.ElementwiseUnary(operation="sqrt"), squares)
    else:
        node.emit(ops.Gather(axis=-1), x, np.array(node.operator.kind == "IMAG", np.int32))
