"""The integer sequence LSTM: the float one's cell, with 16-bit gates."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refops.arithmetics import sums, wide
from refops.arithmetics.accumulator import Accumulator
from refops.arithmetics.fixed_point import Fixed, Multiplier, round_shift, scale_by
from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.activation import interpolated_sigmoid, sigmoid_table
from refops.arithmetics.kernels.integer import IntegerKernel, store
from refops.arithmetics.rescale import Rescale, Scaling
from refops.arrays.adapter import Array, Arrays
from refops.ops.core.maths import Maths
from refops.ops.lstm import GATES, Cell
from refops.storage import Encoding

_GATE_SCALE = 2**-12  # three integer bits
_ACCUMULATORS = Accumulator(32), Accumulator(64)  # for 8 bits, and for 16


def _scaling(reals: tuple[float, ...], columns: int, is_short: bool) -> Scaling:
    """For equal runs of the columns. What follows saturates to 16 bits, after adding as many."""
    rescale = Rescale(rounding="reduced" if is_short else "twice")
    return rescale.by(np.repeat(reals, columns // len(reals)), (-(2**17), 2**17))


class _SequenceLstm(IntegerKernel):
    cell: "ClassVar[type[_IntegerCell]]"

    def check(self) -> None:
        operands = self.call.operands
        self.expect(self.op.activation == "tanh", "activation", self.op.activation, "tanh")
        self.need("x", operands["x"], *self.types)
        self.need("the output", self.call.outputs[2], self.x.storage)
        for name, x in operands.items():
            if name.endswith("_bias"):
                wanted = "int64" if self.x.storage == "int16" else "int32"
                self.expect(x.encoding.storage == wanted, name, x.encoding, wanted)
            elif name in ("x", "output_state"):
                self.need(name, x, self.x.storage)
            else:
                self.need(name, x, "int8" if x.ndim == 2 and name != "cell_state" else "int16")
        self.expect("cell_norm" not in operands or self.op.gate_scales, "gate_scales", "missing", "four scales")
        power = math.log2(self.scale("cell_state"))
        self.power = round(power)
        self.expect(
            abs(power - self.power) < 1e-3 and -15 <= self.power <= -9,
            "cell_state",
            f"in steps of 2^{power:.4g}",
            "2^-15 to 2^-9",
        )
        for name, y in zip(("output_state", "cell_state"), self.call.outputs, strict=False):
            self.expect(y.encoding == operands[name].encoding, f"the new {name}", y.encoding, operands[name].encoding)

    def setup(self) -> None:
        # The cell asks for the same few multipliers at every step.
        self.multiplier: Callable[[Any], Multiplier] = functools.cache(Multiplier)
        self.scaling: Callable[..., Scaling] = functools.cache(_scaling)

    def read(self, xp: Maths, name: str, data: Array) -> Array:
        if name.endswith("_bias"):
            return sums.read_bias(xp, data, self.call.operands[name].encoding)
        operand = self.op.arrange(xp, name, super().read(xp, name, data))
        return xp.cast(operand, "float32") if operand.ndim == 2 and name in self.op.keywords else operand

    def run(self, xp: Maths, operands: Operands) -> Arrays:
        states = operands["output_state"], operands["cell_state"]
        h, c, sequence = self.op.run(self.cell(self.op, xp, operands, self), operands["x"], *states)
        sequence = xp.cast(sequence + self.to.offset, self.to.storage)  # the states' codes, copied
        return store(xp, h, self.to), store(xp, c, self.call.outputs[1].encoding), sequence


@dataclasses.dataclass
class _IntegerCell(Cell):
    kernel: _SequenceLstm
    precision: ClassVar[Any]
    """The type that multipliers are worked out in."""

    def saturate(self, x: Array, encoding: Encoding | None = None) -> Array:
        ends = [end - encoding.offset for end in encoding.code_range] if encoding else (-32768, 32767)
        return self.xp.clip(x, *ends)

    def __post_init__(self) -> None:
        self.matrices = {source: self.joined(source + "_to_{}") for source in ("input", "recurrent")}

    def product(self, x: Array, matrix: Array, source: Encoding, bias: Array | None, scales: dict[str, Any]) -> Array:
        """x·matrix + bias, for weights that lie side by side. `scales` has the steps of each one's results."""
        xp, is_short = self.xp, source.storage == "int16"
        weights = [self.kernel.call.operands[name].encoding for name in scales]
        exact = sums.Sums.of(source, max(weights, key=lambda encoding: abs(encoding.offset)), x.shape[-1])
        parts = [exact(xp, lambda xp, x, y: xp.matmul(x, y), xp.cast(x, "float32"), matrix)]
        if bias is not None:
            parts.append(sums.bias_limbs(xp, bias))
        reals = [self.precision(source.scale) * w.scale / s for w, s in zip(weights, scales.values(), strict=True)]
        scaling = self.kernel.scaling(tuple(map(float, reals)), matrix.shape[1], is_short)
        return scaling(xp, _ACCUMULATORS[is_short].add(xp, *parts))

    def times(self, x: Array, real: Any) -> Array:
        return self.kernel.multiplier(float(real))(self.xp, x)

    def gate_scale(self, gate: str) -> Any:
        return self.op.gate_scales[GATES.index(gate)] if "cell_norm" in self.weights else _GATE_SCALE

    def add_to_gates(self, start: Array | None, x: Array, source: str) -> Array:
        scales = {f"{source}_to_{gate}": self.gate_scale(gate) for gate in self.gates}
        if source == "input":
            return self.saturate(self.product(x, self.matrices[source], self.kernel.x, start, scales))
        return self.saturate(
            start + self.recurrent(self.product(x, self.matrices[source], self.kernel.to, None, scales))
        )

    def recurrent(self, a: Array) -> Array:
        return a

    def activate(self, gate: str, a: Array) -> Array:
        return self.sigmoid(a, gate == "cell", 3)

    def sigmoid(self, a: Array, is_tanh: bool, whole: int) -> Array:
        raise NotImplementedError

    def clip_cell(self, c: Array) -> Array:
        limit = int(min(self.precision(np.float32(self.op.cell_clip)) / self.kernel.scale("cell_state"), 32767))
        return self.clip(self.saturate(c), limit)

    def gated_output(self, output: Array, c: Array) -> Array:
        return output * self.sigmoid(c, True, 15 + self.kernel.power)


class _InterpolatingCell(_IntegerCell):
    precision = np.float64

    def recurrent(self, a: Array) -> Array:
        return self.saturate(a)

    def sigmoid(self, a: Array, is_tanh: bool, whole: int) -> Array:
        shift = 3 - whole  # to three integer bits
        if shift > 0:
            return interpolated_sigmoid(self.xp, (3 * a + 2 ** (shift - 1)) >> shift, is_tanh)
        return interpolated_sigmoid(self.xp, (3 * a) << -shift, is_tanh)

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        kept = self.times(forget * c, 2**-15)
        added = self.times(admit * candidate, 2**-30 / self.kernel.scale("cell_state"))
        return self.clip_cell(self.saturate(kept) + self.saturate(added))

    def hidden(self, output: Array, c: Array) -> Array:
        state = self.kernel.to
        return self.saturate(self.times(self.gated_output(output, c), 2**-30 / state.scale), state)


class _FixedPointCell(_IntegerCell):
    precision = np.float32

    def sigmoid(self, a: Array, is_tanh: bool, whole: int) -> Array:
        return self.xp.adapter.pick(self.xp.constant(sigmoid_table(is_tanh, whole), "int32"), a + 2**15, 0)

    def peep(self, gate: str, a: Array, c: Array) -> Array:
        real = np.float32(2**self.kernel.power * self.kernel.scale(f"cell_to_{gate}")) / self.gate_scale(gate)
        return self.saturate(a + self.times(self.weights[f"cell_to_{gate}"] * c, real))

    def normalize(self, gate: str, a: Array) -> Array:
        """ApplyLayerNorm. The mean and the deviations have ten fractional bits."""
        xp, scale = self.xp, self.kernel.scale(f"{gate}_norm")
        mean = _mean(xp, a)
        variance = _variance(xp, a, mean)
        variance = xp.where(variance < 1, max(1, int(10000 * np.float32(scale))), variance)
        standardized = scale_by(xp, (a << 10) - mean, *Fixed(xp).inverse_root(variance))
        weighted = standardized * self.weights[f"{gate}_norm"] + self.weights[f"{gate}_bias"]
        return self.saturate(self.times(round_shift(xp, weighted, 10), scale / _GATE_SCALE))

    def complement(self, forget: Array) -> Array:
        return 32767 - forget

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        added = round_shift(self.xp, admit * candidate, 30 + self.kernel.power)
        return self.clip_cell(round_shift(self.xp, forget * c, 15) + added)

    @property
    def hidden_encoding(self) -> Encoding:
        return self.op.hidden or self.kernel.to

    def hidden(self, output: Array, c: Array) -> Array:
        hidden = self.hidden_encoding
        y = self.times(self.gated_output(output, c), np.float32(2**-30 / hidden.scale))
        if "projection" in self.weights:  # LiteRT stores these with the offset's sign reversed
            return self.xp.clip(y - hidden.offset, -128, 127) + hidden.offset
        return self.saturate(y, hidden) + (hidden.offset - self.kernel.to.offset)

    def project(self, h: Array) -> Array:
        state = self.kernel.to
        matrix, bias = self.weights["projection"], self.weights.get("projection_bias")
        y = self.product(h, matrix, self.hidden_encoding, bias, {"projection": state.scale})
        limit = int(min(np.float32(self.op.projection_clip) / self.kernel.call.outputs[2].encoding.scale, 127))
        return self.clip(self.saturate(y, state) + state.offset, limit) - state.offset


def _mean(xp: Maths, a: Array) -> Array:
    """1024·Σa / n, truncated. It is a long division, as the dividend would not fit."""
    total, units = xp.total(a, [-1], keepdims=True), a.shape[-1]
    quotient, rest = abs(total) // units, abs(total) % units
    return xp.sign(total) * (1024 * quotient + 1024 * rest // units)


def _variance(xp: Maths, a: Array, mean: Array) -> Array:
    """(Σa²·⌊2^20 / n⌋ - mean²) / 2^20."""
    squares = wide.carry([xp.total(limb, [-1], keepdims=True) for limb in wide.of(a * a)])
    less_squared_mean = wide.multiply(wide.of(mean), wide.of(-mean))
    spread = wide.multiply(squares, wide.of(2**20 // a.shape[-1], 2), less_squared_mean)
    dropped_limbs = 2
    return wide.to_int32(wide.multiply(spread, [2 ** (dropped_limbs * wide.BITS - 20)])[dropped_limbs:])


class FixedPointLstm(_SequenceLstm):
    """With every option, and gemmlowp's activations."""

    types, cell = ("int8",), _FixedPointCell


class InterpolatingLstm(_SequenceLstm):
    """With no options, and activations that are interpolated in a table."""

    types, cell = ("int8", "int16"), _InterpolatingCell

    def check(self) -> None:
        for name in self.call.names:
            is_option = name.startswith(("cell_to", "projection")) or name.endswith("_norm")
            self.expect(not is_option, name, "given", "none")
        self.expect("input_to_input" in self.call.names, "input_to_input", "missing", "an input gate")
        super().check()
