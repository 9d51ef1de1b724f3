"""The base of operators that compute each element from the same element of their operands."""

from refops.ops.core.operator import Batch, Call, Operator


class Pointwise(Operator):
    def batch(self, call: Call) -> Batch:
        shape = call.outputs[0].shape
        whole = tuple(name for name, x in call.operands.items() if x.shape == shape)
        # An operand that is broadcast must meet each piece whole.
        others = [x.shape for name, x in call.operands.items() if name not in whole]
        varying = [len(shape) + i for other in others for i in range(-len(other), 0) if other[i] != 1]
        return Batch(min(varying, default=len(shape)), whole)
