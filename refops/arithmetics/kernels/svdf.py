"""SVDF in integers."""

import numpy as np

from refops.arithmetics.fixed_point import Multiplier
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.integer import IntegerKernel, store
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths


class IntegerSvdf(IntegerKernel):
    """Both sums are int32, and wrap. The activation is not applied: the output's range stands for the ReLU."""

    precision = np.float32

    def check(self) -> None:
        operands = self.call.operands
        for name, x in {"x": operands["x"], "weights": operands["weights"], "the output": self.call.outputs[1]}.items():
            self.need(name, x, "int8")
        self.need("state", operands["state"], "int16", "int8")
        self.need("time_weights", operands["time_weights"], operands["state"].encoding.storage)
        for name in "weights", "time_weights":
            self.expect(not operands[name].encoding.offset, f"the offset of {name}", operands[name].encoding.offset, 0)
        self.expect(self.to == operands["state"].encoding, "the new state", self.to, operands["state"].encoding)
        if "bias" in operands:
            self.expect(operands["bias"].encoding.storage == "int32", "bias", operands["bias"].encoding, "int32")

    def setup(self) -> None:
        state, time_weights = np.float32(self.to.scale), np.float32(self.scale("time_weights"))
        with np.errstate(all="ignore"):
            real = np.nan_to_num(state * time_weights / np.float32(self.call.outputs[1].encoding.scale))
        self.to_state, self.to_output = Multiplier(self.ratio(self.x.scale, self.scale("weights"))), Multiplier(real)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.op.arrange(xp, name, super().read(xp, name, data))

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        # A feature is clamped to the type's range before the offset is added, and must then still fit.
        (low, high), offset = self.to.code_range, self.to.offset
        features = self.to_state(xp, xp.matmul(operands["x"], operands["weights"]))
        features = xp.clip(features, max(low, low - offset), min(high, high - offset))
        state, sums = self.op.advance(xp, features, operands["state"], operands["time_weights"], operands.get("bias"))
        return store(xp, state, self.to), store(xp, self.to_output(xp, sums), self.call.outputs[1].encoding)
