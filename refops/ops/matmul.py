"""Matrix products."""

import math
from typing import Literal

from refops.arrays.adapter import Array, Shape
from refops.errors import expect
from refops.ops.core import rules
from refops.ops.core.adjugate import adjugate
from refops.ops.core.fields import broadcast
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.ops.core.rules import Rule
from refops.storage import TensorInfo

__all__ = ["BatchMatMul", "FullyConnected"]

_Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC"]


def check_bias(bias: TensorInfo | None, outputs: int) -> None:
    if bias is not None:
        expect(bias.shape == (outputs,), "the shape of bias", bias.shape, f"({outputs},), one for each output channel")


def with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias


class FullyConnected(Operator):
    """x·W + bias, with x flattened to (x.shape[0], K). Weights are (K, O), or (O, K) with `transpose_weights`.

    `asymmetric_inputs` is TFLite's asymmetric_quantize_inputs. It matters only for quantized weights under a float x
    in LiteRT's arithmetics, which then give x an offset as they quantize it. `sparse_weights` says that a model
    stores the weights sparse, for which those arithmetics have a kernel that rounds in its own way.
    """

    transpose_weights: bool = False
    asymmetric_inputs: bool = False
    sparse_weights: bool = False

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    def infer_shape(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> Shape:
        expect(x.ndim >= 2, "the shape of x", x.shape, "rank 2 or more")
        inputs = math.prod(x.shape[1:])
        matrix = weights.shape[::-1] if self.transpose_weights else weights.shape
        expected = f"(outputs, {inputs})" if self.transpose_weights else f"({inputs}, outputs)"
        expect(weights.ndim == 2 and matrix[0] == inputs, "the shape of weights", weights.shape, expected)
        check_bias(bias, matrix[1])
        return x.shape[0], matrix[1]

    def batch(self, call: Call) -> Batch:
        return Batch(1)

    def arrange(self, xp: Maths, name: str, operand: Array) -> Array:
        return operand.mT if name == "weights" and self.transpose_weights else operand

    def kernel(self, xp: Maths, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return with_bias(xp.matmul(xp.reshape(x, (x.shape[0], weights.shape[0])), weights), bias)


class BatchMatMul(Operator):
    """x @ y, with the batch axes broadcast.

    The matrix axes are the last two, or the two before the last in NHWC and NDHWC.
    The adjoint is the adjugate, the transposed matrix of cofactors; it is not a conjugate transpose.
    `asymmetric_inputs` is as in FullyConnected.
    """

    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    layout_x: _Layout = "NCHW"
    layout_y: _Layout = "NCHW"
    asymmetric_inputs: bool = False

    def validate(self) -> None:
        for name in "xy":
            expect(not all(self._options(name)), f"adjoint_{name}", True, f"False, as transpose_{name} is set")
        same = self.channels_last == self.layout_y.endswith("C")
        expect(same, "layout_y", self.layout_y, f"one with the channels where {self.layout_x} has them")

    @property
    def rule(self) -> Rule:
        return rules.EXACT

    @property
    def channels_last(self) -> bool:
        return self.layout_x.endswith("C")

    def _options(self, name: str) -> tuple[bool, bool]:
        return (self.transpose_x, self.adjoint_x) if name == "x" else (self.transpose_y, self.adjoint_y)

    def matrices(self, name: str, shape: Shape) -> Shape:
        """The batch axes, the rows and the columns."""
        expect(
            len(shape) >= 2 + self.channels_last,
            f"the shape of {name}",
            shape,
            f"rank {2 + self.channels_last} or more",
        )
        *batch, rows, columns = (*shape[:-3], shape[-1], *shape[-3:-1]) if self.channels_last else shape
        transpose, adjoint = self._options(name)
        expect(not adjoint or rows == columns, f"the shape of {name}", shape, f"square matrices for adjoint_{name}")
        return (*batch, columns, rows) if transpose else (*batch, rows, columns)

    def infer_shape(self, x: TensorInfo, y: TensorInfo) -> Shape:
        left, right = self.matrices("x", x.shape), self.matrices("y", y.shape)
        expect(left[-1] == right[-2], "the inner size of y", right[-2], f"{left[-1]}, that of x")
        batch = broadcast(x=left[:-2], y=right[:-2])
        return (*batch[:-1], left[-2], right[-1], batch[-1]) if self.channels_last else (*batch, left[-2], right[-1])

    def batch(self, call: Call) -> Batch:
        x, y = call.inputs
        matrix = 2 + self.channels_last
        if x.ndim == y.ndim and x.shape[:-matrix] == y.shape[:-matrix]:
            return Batch(x.ndim - matrix, ("x", "y"))
        return Batch(max(0, x.ndim - y.ndim))

    def arrange(self, xp: Maths, name: str, operand: Array) -> Array:
        matrices = xp.moveaxis(operand, -1, -3) if self.channels_last else operand
        transpose, adjoint = self._options(name)
        return matrices.mT if transpose else adjugate(xp, matrices) if adjoint else matrices

    def kernel(self, xp: Maths, x: Array, y: Array) -> Array:
        x, y = (xp.reshape(m, (*[1] * (max(x.ndim, y.ndim) - m.ndim), *m.shape)) for m in (x, y))
        product = xp.matmul(x, y)
        return xp.moveaxis(product, -3, -1) if self.channels_last else product
