"""SVDF in integers, and SVDF and the RNN with dynamic range."""

import numpy as np

from refops.arithmetics.fixed_point import Multiplier
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.dynamic_range import Hybrid, asymmetric, read_weights, scaled_product, symmetric
from refops.arithmetics.kernels.integer import IntegerKernel, store
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.storage import FLOAT32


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
            self.expect(
                not operands[name].encoding.has_offset, f"the offset of {name}", operands[name].encoding.offset, 0
            )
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


class _DynamicRecurrence(Hybrid):
    """The float layer, in which each product with a matrix quantizes its vector first."""

    def check(self) -> None:
        for name, encoding in self.call.data.items():
            if name.endswith("weights"):
                self.need_weights(name)
            else:
                self.expect(encoding == FLOAT32, name, "float32")

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        return self.op.arrange(xp, name, read_weights(xp, data)) if name.endswith("weights") else data

    def product(self, xp: Maths, x: Array, operands: Operands, name: str) -> Array:
        quantized = (asymmetric if self.op.asymmetric_inputs else symmetric)(xp, x, [-1])
        return scaled_product(xp, quantized, operands[name], self.call.data[name].scale)


class DynamicRnn(_DynamicRecurrence):
    def run(self, xp: Maths, operands: Operands) -> Arrays:
        def from_input(x: Array) -> Array:
            return operands["bias"] + self.product(xp, x, operands, "weights")

        def add_state(state: Array, sums: Array) -> Array:
            return sums + self.product(xp, state, operands, "recurrent_weights")

        results: Arrays = self.op.run(xp, operands["x"], operands["state"], from_input, add_state)
        return results


class DynamicSvdf(_DynamicRecurrence):
    def run(self, xp: Maths, operands: Operands) -> Arrays:
        features = self.product(xp, operands["x"], operands, "weights")
        time_weights = xp.mul(operands["time_weights"], self.call.data["time_weights"].scale)
        state, y = self.op.advance(xp, features, operands["state"], time_weights, operands.get("bias"))
        return state, self.op.activate(xp, y)
