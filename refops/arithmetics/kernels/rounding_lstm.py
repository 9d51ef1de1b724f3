"""Arm NN's QLstm: the float cell, with every partial result rounded to integer storage."""

import dataclasses

import numpy as np

from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.formula import Formula
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Call
from refops.ops.lstm import Cell, standardized
from refops.storage import Encoding


class RoundingLstm(Formula):
    def read(self, xp: Maths, name: str, data: Array) -> Array:
        norm = self.call.operands.get(name.replace("_bias", "_norm"))
        if name.endswith("_bias") and norm:  # its own scale is ignored
            return xp.mul(xp.cast(data, "float32"), norm.encoding.scale / 1024)
        return super().read(xp, name, data)

    def compute(self, xp: Maths, operands: Operands) -> Arrays:
        cell = _RoundingCell(self.op, xp, operands, self.call)
        return cell.step(cell.from_input(operands["x"]), operands["output_state"], operands["cell_state"])


@dataclasses.dataclass
class _RoundingCell(Cell):
    call: Call

    def round(self, x: Array, encoding: Encoding) -> Array:
        return self.xp.decode(self.xp.encode(x, encoding), encoding)

    def as_state(self, x: Array) -> Array:
        return self.round(x, self.call.outputs[1].encoding)

    def accumulator(self, gate: str) -> Encoding:
        if gate == "projection":
            return Encoding("qsymm_s16", self.call.to.scale, self.call.to.offset)
        return Encoding("qsymm_s16", getattr(self.op, f"{gate}_scale"))

    def add(self, gate: str, start: Array | None, x: Array, matrix: str) -> Array:
        xp, encoding, weights = self.xp, self.accumulator(gate), self.weights[matrix]
        total = xp.zeros((x.shape[0], weights.shape[1]), dtype=xp.float32)
        total = total if start is None else self.round(total + start, encoding)
        return xp.fold(lambda a, v, w: self.round(a + xp.mul(v, w), encoding), total, (x[..., None], weights), -2)

    def peep(self, gate: str, a: Array, c: Array) -> Array:
        return self.round(super().peep(gate, a, c), self.accumulator(gate))

    def normalize(self, gate: str, a: Array) -> Array:
        x, norm = (np.float32(self.call.operands[name].encoding.scale) for name in ("x", f"{gate}_norm"))
        encoding = Encoding("qsymm_s16", x * norm * 1024)
        a = self.round(standardized(self.xp, a), encoding)
        a = self.round(self.xp.mul(self.weights[f"{gate}_norm"], a), encoding)
        return self.round(a + self.weights[f"{gate}_bias"], Encoding("qsymm_s16", 2**-12))

    def activate(self, gate: str, a: Array) -> Array:
        return self.as_state(super().activate(gate, a))

    def complement(self, forget: Array) -> Array:
        return self.as_state(1 - forget)

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        c = self.as_state(self.as_state(self.xp.mul(forget, c)) + self.xp.mul(admit, candidate))
        return self.as_state(self.clip(c, self.op.cell_clip))

    def hidden(self, output: Array, c: Array) -> Array:
        return self.round(super().hidden(output, c), Encoding("qasymm_s8", self.op.hidden_scale, self.op.hidden_offset))

    def project(self, h: Array) -> Array:
        y = self.add("projection", self.weights.get("projection_bias"), h, "projection")
        return self.clip(self.round(y, self.call.to), self.op.projection_clip)
