"""LSTM and GRU. Each direction is a layer that runs over the whole sequence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refops import ops
from refops.arrays.adapter import Shape
from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.onnx import terms
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.terms import Operand, apply, apply_all, reshaped, transposed, unsqueezed

_LSTM_GATES = ("input", "output", "forget", "cell")  # in ONNX's order


class _Direction(NamedTuple):
    """The operands of one direction. x is (time, batch, inputs)."""

    x: Operand
    weights: Operand
    recurrent_weights: Operand
    biases: Sequence[Operand]
    """That of the input's sums, and that of the state's."""
    states: Sequence[Operand]
    number: int


def _part(x: Operand, index: int, name: str) -> Operand:
    """x[index]. That of a constant is a constant, and so a parameter."""
    if isinstance(x, Constant):
        return Constant(x.name and f"{x.name}/{name}", x.value[index, ...])
    return reshaped(terms.sliced(x, 0, index, index + 1), x.shape[1:])


def _parts(x: Operand, names: Sequence[str]) -> list[Operand]:
    """Equal parts of the first axis."""
    stacked = reshaped(x, (len(names), x.shape[0] // len(names), *x.shape[1:]))
    return [_part(stacked, i, name) for i, name in enumerate(names)]


def _operand(node: Node, slot: int, shape: Shape) -> Operand:
    """One that is left out is zero."""
    x = node.optional(slot) or apply(ops.Fill(shape=shape), to=node.input(0).encoding)
    expect(x.shape == shape and x.encoding.is_float, f"input {slot}", x.info, f"floats of shape {shape}")
    return x


def _recurrence(
    node: Node, gates: int, functions: tuple[str, ...], states: int, run: Callable[[_Direction], Sequence[Operand]]
) -> list[Operand]:
    """`run` gives the last states, and then the sequence. ONNX wants the sequence first."""
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    directions = ("forward", "reverse") if direction == "bidirectional" else (direction,)
    node.choice("activations", functions * len(directions))
    is_batch_first, x = node.flag("layout"), node.input(0)
    expect(len(x.shape) == 3 and all(x.shape), "the shape of input 0", x.shape, "time, batch and inputs, none empty")
    expect(len(node.shape(2)) == 3, "the shape of input 2", node.shape(2), "rank 3")
    x = transposed(x, 1, 0, 2) if is_batch_first else x
    (steps, batch, inputs), count, units = x.shape, len(directions), node.choice("hidden_size", node.shape(2)[2])
    node.limits.check_steps(steps)
    node.limits.check_shape("the gates", (steps, batch, gates * units))
    if node.has(4):
        expect(set(node.integers(4, -1)) == {steps}, "sequence_lens", node.integers(4, -1), f"{steps} for all")

    expect(node.has(1), "input 1", "missing", "the weights")
    weights = [_operand(node, 1, (count, gates * units, inputs)), _operand(node, 2, (count, gates * units, units))]
    biases = _operand(node, 3, (count, 2 * gates * units))
    if is_batch_first:
        initial = [transposed(_operand(node, 5 + i, (batch, count, units)), 1, 0, 2) for i in range(states)]
    else:
        initial = [_operand(node, 5 + i, (count, batch, units)) for i in range(states)]

    def in_order(sequence: Operand, name: str) -> Operand:
        return sequence if name == "forward" else apply(ops.ReverseV2(axis=(0,)), sequence)

    results = []
    for number, name in enumerate(directions):
        own, recurrent, bias, *first = (_part(y, number, name) for y in (*weights, biases, *initial))
        pair = _parts(bias, ("input", "recurrent"))
        *last, sequence = run(_Direction(in_order(x, name), own, recurrent, pair, first, number))
        results.append([unsqueezed(in_order(sequence, name), 1), *(unsqueezed(state, 0) for state in last)])
    sequences, *finals = zip(*results, strict=True)
    y, ends = terms.joined(sequences, 1), [terms.joined(parts, 0) for parts in finals]
    if is_batch_first:
        return [transposed(y, 2, 0, 1, 3), *(transposed(state, 1, 0, 2) for state in ends)]
    return [y, *ends]


@converts("LSTM")
def lstm(node: Node) -> list[Operand]:
    node.choice("input_forget", 0)

    def run(one: _Direction) -> Sequence[Operand]:
        joined = {
            "input_to_{}": one.weights,
            "recurrent_to_{}": one.recurrent_weights,
            "{}_bias": terms.binary("add", one.biases[0], one.biases[1]),
        }
        weights: dict[str, Operand] = {}
        for pattern, x in joined.items():
            weights.update(zip(map(pattern.format, _LSTM_GATES), _parts(x, _LSTM_GATES), strict=True))
        if node.has(7):
            peepholes = _operand(node, 7, (node.shape(2)[0], 3 * node.shape(2)[2]))
            parts = _parts(_part(peepholes, one.number, str(one.number)), _LSTM_GATES[:3])
            weights.update(zip(map("cell_to_{}".format, _LSTM_GATES), parts, strict=False))
        return apply_all(ops.UnidirectionalSequenceLstm(time_major=True), one.x, *one.states, to=None, **weights)

    return _recurrence(node, 4, ("Sigmoid", "Tanh", "Tanh"), 2, run)


@converts("GRU")
def gru(node: Node) -> list[Operand]:
    op = ops.SequenceGru(linear_before_reset=node.flag("linear_before_reset"))

    def run(one: _Direction) -> Sequence[Operand]:
        return apply_all(op, one.x, *one.states, one.weights, one.recurrent_weights, *one.biases)

    return _recurrence(node, 3, ("Sigmoid", "Tanh"), 1, run)
