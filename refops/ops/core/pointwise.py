"""The base of operators that compute each element from the same element of their operands."""

from refops.arrays.adapter import Shape
from refops.ops.core.operator import Batch, Call, Operator


class Pointwise(Operator):
    def batch(self, call: Call) -> Batch:
        shape = call.outputs[0].shape
        axes, batched = len(shape), []
        for name, x in call.operands.items():
            shared = _shared_axes(x.shape, shape)
            if shared == len(shape) or (shared and name in call.computed):
                axes = min(axes, shared)
                batched.append(name)
            else:  # it must meet each piece whole, so only the axes that it does not vary along are free
                varying = [len(shape) + i for i in range(-x.ndim, 0) if x.shape[i] != 1]
                axes = min([axes, *varying])
        return Batch(axes, tuple(batched))


def _shared_axes(operand: Shape, output: Shape) -> int:
    """How many leading axes the operand has in full."""
    if len(operand) != len(output):
        return 0
    return next((axis for axis, n in enumerate(operand) if n != output[axis]), len(output))
