"""The three LSTMs, on one cell."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import expect
from refops.ops.activation import sigmoid
from refops.ops.core.fields import Condition, NonNegative, Scale
from refops.ops.core.maths import Maths
from refops.ops.core.operator import Batch, Call, Operator
from refops.ops.core.rules import Rule
from refops.storage import FLOAT32, Encoding, TensorInfo

__all__ = ["Lstm", "QLstm", "UnidirectionalSequenceLstm"]

GATES = ("input", "forget", "cell", "output")
_STATES = ("x", "output_state", "cell_state")
_ONE_SCALE = Condition("one scale", lambda encoding: encoding.is_quantized and encoding.axis is None)
_ACTIVATIONS: dict[str, Callable[[Maths, Array], Array]] = {
    "none": lambda xp, x: x,
    "relu": lambda xp, x: xp.clip(x, 0.0, math.inf),
    "relu6": lambda xp, x: xp.clip(x, 0.0, 6.0),
    "tanh": lambda xp, x: xp.tanh(x),
    "sigmoid": sigmoid,
}


@dataclasses.dataclass
class Cell:
    """One time step, in float. Arithmetics that round along the way replace the parts of it."""

    op: Any
    xp: Maths
    weights: Mapping[str, Array]

    @property
    def gates(self) -> tuple[str, ...]:
        return GATES if "input_to_input" in self.weights else GATES[1:]

    def step(self, from_input: Array, h: Array, c: Array) -> Arrays:
        """The new states, from the old ones and the gates' sums over the input."""
        joined = self.add_to_gates(from_input, h, "recurrent")
        sums = self.by_gate(joined)
        # Where nothing comes between the sums and their activation, one sigmoid serves all the gates.
        is_plain = "cell_to_forget" not in self.weights and "cell_norm" not in self.weights
        opened = self.by_gate(self.activate("forget", joined)) if is_plain else {}

        def gate(name: str, c: Array) -> Array:
            if is_plain and name != "cell":
                return opened[name]
            a = self.peep(name, sums[name], c) if f"cell_to_{name}" in self.weights else sums[name]
            return self.activate(name, self.normalize(name, a) if "cell_norm" in self.weights else a)

        forget = gate("forget", c)
        c = self.update(c, forget, gate("input", c) if "input" in sums else self.complement(forget), gate("cell", c))
        h = self.hidden(gate("output", c), c)
        return (self.project(h) if "projection" in self.weights else h), c

    def from_input(self, x: Array) -> Array:
        """Each gate's running sum starts at its bias, unless that comes after the normalization."""
        return self.add_to_gates(None if "cell_norm" in self.weights else self.joined("{}_bias"), x, "input")

    def joined(self, pattern: str) -> Array:
        """The gates' weights or biases, side by side as their sums are."""
        return self.xp.concat([self.weights[pattern.format(gate)] for gate in self.gates], axis=-1)

    def by_gate(self, joined: Array) -> dict[str, Array]:
        units = joined.shape[-1] // len(self.gates)
        return {gate: joined[..., i * units : (i + 1) * units] for i, gate in enumerate(self.gates)}

    def add_to_gates(self, start: Array | None, x: Array, source: str) -> Array:
        starts = dict.fromkeys(self.gates) if start is None else self.by_gate(start)
        return self.xp.concat([self.add(g, a, x, f"{source}_to_{g}") for g, a in starts.items()], axis=-1)

    def add(self, gate: str, start: Array | None, x: Array, matrix: str) -> Array:
        return self.xp.matmul(x, self.weights[matrix], start)

    def peep(self, gate: str, a: Array, c: Array) -> Array:
        return a + self.xp.mul(self.weights[f"cell_to_{gate}"], c)

    def normalize(self, gate: str, a: Array) -> Array:
        return self.xp.mul(self.weights[f"{gate}_norm"], standardized(self.xp, a)) + self.weights[f"{gate}_bias"]

    def activate(self, gate: str, a: Array) -> Array:
        return _ACTIVATIONS[self.op.activation if gate == "cell" else "sigmoid"](self.xp, a)

    def complement(self, forget: Array) -> Array:
        return 1 - forget

    def update(self, c: Array, forget: Array, admit: Array, candidate: Array) -> Array:
        return self.clip(self.xp.mul(forget, c) + self.xp.mul(admit, candidate), self.op.cell_clip)

    def hidden(self, output: Array, c: Array) -> Array:
        return self.xp.mul(output, self.activate("cell", c))

    def project(self, h: Array) -> Array:
        y = self.add("projection", self.weights.get("projection_bias"), h, "projection")
        return self.clip(y, self.op.projection_clip)

    def clip(self, x: Array, limit: float) -> Array:
        return self.xp.clip(x, -limit, limit) if limit else x


@dataclasses.dataclass
class _FloatCell(Cell):
    """With no scale of its own for each gate, one product serves them all."""

    def __post_init__(self) -> None:
        self.matrices = {source: self.joined(source + "_to_{}") for source in ("input", "recurrent")}

    def add_to_gates(self, start: Array | None, x: Array, source: str) -> Array:
        return self.xp.matmul(x, self.matrices[source], start)


def standardized(xp: Maths, a: Array) -> Array:
    """In one pass, as Arm NN does it, so the variance can round to zero or below."""
    mean, squares = (xp.div(xp.total(v, [-1], keepdims=True), float(a.shape[-1])) for v in (a, xp.mul(a, a)))
    variance = squares - xp.mul(mean, mean)
    return xp.mul(a - mean, xp.div(1.0, xp.sqrt(xp.where(variance <= 0, 1e-8, variance))))


class _Recurrent(Operator):
    keywords = (
        *(f"{source}_to_{gate}" for source in ("input", "recurrent") for gate in GATES),
        *(f"{gate}_{part}" for part in ("bias", "norm") for gate in GATES),
        *("cell_to_input", "cell_to_forget", "cell_to_output", "projection", "projection_bias"),
    )
    results = "output_state, cell_state"
    cell_clip: NonNegative = 0.0
    projection_clip: NonNegative = 0.0

    @property
    def rule(self) -> Rule:
        return Rule(default=lambda data: data["x"] if data["x"].is_float else FLOAT32)

    def infer_shape(
        self, x: TensorInfo, output_state: TensorInfo, cell_state: TensorInfo, **weights: TensorInfo
    ) -> list[Shape]:
        expect(x.ndim == 2, "the shape of x", x.shape, "(batch, inputs)")
        return _state_shapes(x.shape, output_state.shape, cell_state.shape, weights)

    def batch(self, call: Call) -> Batch:
        return Batch(1, _STATES)

    def arrange(self, xp: Maths, name: str, operand: Array) -> Array:
        return operand.mT if operand.ndim == 2 and name not in _STATES else operand

    def run(self, cell: Cell, x: Array, h: Array, c: Array) -> Arrays:
        return cell.step(cell.from_input(x), h, c)

    def kernel(self, xp: Maths, x: Array, output_state: Array, cell_state: Array, **weights: Array) -> Arrays:
        return self.run(_FloatCell(self, xp, weights), x, output_state, cell_state)


def _state_shapes(x: Shape, h: Shape, c: Shape, weights: Mapping[str, TensorInfo]) -> list[Shape]:
    """Checks the weights. Any one of an optional group switches the whole group on."""
    for name, state in ("output_state", h), ("cell_state", c):
        expect(len(state) == 2 and state[0] == x[0], f"the shape of {name}", state, f"({x[0]}, size), for x's batch")
    inputs, outputs, units = x[1], h[1], c[1]
    coupled = not {"input_to_input", "recurrent_to_input", "input_bias"} & weights.keys()
    expected: dict[str, Shape] = {}
    for gate in GATES[coupled:]:
        expected |= {
            f"input_to_{gate}": (units, inputs),
            f"recurrent_to_{gate}": (units, outputs),
            f"{gate}_bias": (units,),
        }
        if gate != "cell" and any(name.startswith("cell_to") for name in weights):
            expected[f"cell_to_{gate}"] = (units,)
        if any(name.endswith("_norm") for name in weights):
            expected[f"{gate}_norm"] = (units,)
    if any(name.startswith("projection") for name in weights):
        expected["projection"] = (outputs, units)
    else:
        expect(outputs == units, "the shape of output_state", h, f"{c}, as there is no projection")
    if "projection_bias" in weights:
        expected["projection_bias"] = (outputs,)
    for name in {**expected, **weights}:
        expect(name in weights, name, "missing", "all of its group of weights")
        expect(name in expected, name, "given", "none without the input gate")
        expect(weights[name].shape == expected[name], f"the shape of {name}", weights[name].shape, expected[name])
    return [h, c]


class Lstm(_Recurrent):
    """One step, in float: c' = f·c + i·act(g) and h' = o·act(c'), then the projection. A clip of 0 means none.

    Input weights are (units, inputs), recurrent ones (units, outputs) and the projection (outputs, units).
    Always needed: the forget, cell and output gates' weights and biases. Without the input gate's, i = 1 − f.
    The peepholes (cell_to_*), the projection and the layer normalization (*_norm) are optional groups.
    `asymmetric_inputs` is as in FullyConnected.
    """

    activation: Literal["none", "relu", "relu6", "tanh", "sigmoid"] = "tanh"
    asymmetric_inputs: bool = False


class UnidirectionalSequenceLstm(Lstm):
    """Lstm over x of shape (batch, time, inputs), or (time, batch, inputs) if `time_major`.

    "litert" arithmetic alone stores values within a step: `gate_scales` (input, forget, cell, output) are those
    of the sums before layer normalization, and `hidden` is the encoding of o·act(c'), by default output_state's.
    """

    results = "output_state, cell_state, output sequence"
    time_major: bool = False
    gate_scales: tuple[Scale, Scale, Scale, Scale] | None = None
    hidden: Encoding | None = None

    def infer_shape(
        self, x: TensorInfo, output_state: TensorInfo, cell_state: TensorInfo, **weights: TensorInfo
    ) -> list[Shape]:
        expect(x.ndim == 3, "the shape of x", x.shape, "batch, time and inputs")
        states = _state_shapes((x.shape[self.time_major], x.shape[2]), output_state.shape, cell_state.shape, weights)
        return [*states, (*x.shape[:2], output_state.shape[1])]

    def batch(self, call: Call) -> Batch:
        return Batch(0 if self.time_major else 1, _STATES)

    def run(self, cell: Cell, x: Array, h: Array, c: Array) -> Arrays:
        xp = cell.xp
        if 0 in x.shape[:2]:
            return h, c, xp.zeros((*x.shape[:2], h.shape[1]), dtype=h.dtype)
        x = x if self.time_major else xp.moveaxis(x, 1, 0)
        # The sums over the input do not depend on the state, so all steps' are made at once.
        sums = cell.from_input(xp.reshape(x, (x.shape[0] * x.shape[1], x.shape[2])))

        def step(state: Arrays, sums: Array) -> tuple[Arrays, Arrays]:
            h, c = cell.step(sums, *state)
            return (h, c), (h,)

        (h, c), (sequence,) = xp.scan(step, (h, c), xp.reshape(sums, (*x.shape[:2], sums.shape[-1])))
        return h, c, sequence if self.time_major else xp.moveaxis(sequence, 0, 1)


class QLstm(_Recurrent):
    """Lstm with tanh, where every partial result is rounded to integer storage, one product at a time.

    The four gate scales are those of the 16-bit running sums; `cell_scale` is the cell gate's, not the state's.
    The states keep their encodings.
    """

    input_scale: Scale
    forget_scale: Scale
    cell_scale: Scale
    output_scale: Scale
    hidden_scale: Scale
    hidden_offset: int

    @property
    def activation(self) -> str:
        return "tanh"

    @property
    def rule(self) -> Rule:
        return Rule(gives=_ONE_SCALE, default=lambda data: (data["output_state"], data["cell_state"]))

    def infer_shape(
        self, x: TensorInfo, output_state: TensorInfo, cell_state: TensorInfo, **weights: TensorInfo
    ) -> list[Shape]:
        norms = {name: info for name, info in weights.items() if name.endswith("_norm")}
        for name, info in {"x": x, "output_state": output_state, "cell_state": cell_state, **norms}.items():
            _ONE_SCALE.check(f"the encoding of {name}", info.encoding)
        return super().infer_shape(x, output_state, cell_state, **weights)
