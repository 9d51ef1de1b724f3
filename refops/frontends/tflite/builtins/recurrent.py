"""Layers that keep their state in variable tensors."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Value
from refops.frontends.tflite import tensors
from refops.frontends.tflite.node import Node, builtin
from refops.ops.lstm import GATES
from refops.storage import Encoding

# From the input sequence, whether time is its first axis, the direction (0 or 1), and where the result goes.
_Layer: TypeAlias = Callable[[Node, Value, bool, int, int | Encoding], Value]

_LSTM_WEIGHTS = {
    **{f"input_to_{gate}": 1 + i for i, gate in enumerate(GATES)},
    **{f"recurrent_to_{gate}": 5 + i for i, gate in enumerate(GATES)},
    "cell_to_input": 9,
    "cell_to_forget": 10,
    "cell_to_output": 11,
    **{f"{gate}_bias": 12 + i for i, gate in enumerate(GATES)},
    "projection": 16,
    "projection_bias": 17,
}
_LSTM_NORMS = {f"{gate}_norm": 20 + i for i, gate in enumerate(GATES)}


def _lstm(node: Node, x: Value, time_major: bool, direction: int, to: int | Encoding) -> Value:
    node.refuse_option("DiagonalRecurrentTensors", "diagonal_recurrent_tensors")
    node.refuse_option("KernelType", "kernel_type (BASIC)")
    if node.operator.kind.startswith("BIDIRECTIONAL"):
        slots = {name: slot + len(_LSTM_WEIGHTS) * direction for name, slot in _LSTM_WEIGHTS.items()}
        first_state = 35 + 2 * direction
    else:
        slots, first_state = _LSTM_WEIGHTS | _LSTM_NORMS, 18

    get, weights = node.options.get, _weights(node, x, slots)
    activation: Any = {0: "none", 1: "relu", 3: "relu6", 4: "tanh"}.get(get("FusedActivationFunction", 0))
    expect(activation, "the activation", get("FusedActivationFunction"), "NONE, RELU, RELU6 or TANH")
    op = ops.UnidirectionalSequenceLstm(
        activation=activation,
        asymmetric_inputs=get("AsymmetricQuantizeInputs", False),
        cell_clip=get("CellClip", 0.0),
        projection_clip=get("ProjClip", 0.0),
        time_major=time_major,
        **_intermediates(node, "forget_norm" in weights),
    )
    units, outputs = node.shape(slots["recurrent_to_output"], 2)
    states = [node.index(first_state), node.index(first_state + 1)]
    output_state = node.subgraph.state(states[0], (x.shape[time_major], outputs))
    cell_state = node.subgraph.state(states[1], (x.shape[time_major], units))
    return node.emit(op, x, output_state, cell_state, outputs=[*states, to], **weights)[2]


def _weights(node: Node, x: Value, slots: Mapping[str, int]) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    for name, slot in slots.items():
        if _is_given(node, slot):
            weights[name] = node.input(slot, scaled=True)
    for gate in GATES:
        bias, matrix = f"{gate}_bias", f"input_to_{gate}"
        if bias in weights and matrix in weights:
            weights[bias] = node.bias(slots[bias], x, weights[matrix])
    return weights


def _is_given(node: Node, slot: int) -> bool:
    """An empty tensor is another way to leave one out."""
    return node.has(slot) and 0 not in node.shape(slot)


def _intermediates(node: Node, is_normalized: bool) -> dict[str, Any]:
    """The encodings of the four gates' sums and of the hidden value, where the file gives them."""
    found = [node.subgraph.graph.tensors[i] for i in node.operator.intermediates]
    expect(len(found) <= 5, "the number of intermediates", len(found), "5: gates of 8 bits are not supported")
    scales = [float(tensor.scales[0]) if len(tensor.scales) else 0 for tensor in found]
    fields: dict[str, Any] = {}
    if len(scales) == 5 and is_normalized and all(scales[1:4]):
        fields["gate_scales"] = [scales[0] or 1, *scales[1:4]]  # a coupled input gate has none
    if len(scales) == 5 and scales[4]:
        fields["hidden"] = Encoding("qasymm_s8", tensors.usable(found[4].scales)[0], found[4].offsets.sum())
    return fields


def _rnn(node: Node, x: Value, time_major: bool, direction: int, to: int | Encoding) -> Value:
    asymmetric = node.options.get("AsymmetricQuantizeInputs", False)
    op = ops.SequenceRnn(activation=node.activation(), time_major=time_major, asymmetric_inputs=asymmetric)
    first = 1 + 4 * direction
    weights, recurrent_weights, bias = (node.input(first + i, scaled=True) for i in range(3))
    variable = node.index(first + 3)
    state = node.subgraph.state(variable, (x.shape[time_major], bias.info.size))
    return node.emit(op, x, state, weights, recurrent_weights, bias, outputs=[variable, to])[1]


def _layer_of(node: Node) -> _Layer:
    return _lstm if node.operator.kind.endswith("LSTM") else _rnn


def _sequence(node: Node, slot: int) -> tuple[Value, bool]:
    time_major = node.options.get("TimeMajor", False)
    node.limits.check_steps(node.shape(slot, 3)[not time_major])
    return node.input(slot), time_major


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _forward(node: Node) -> None:
    _layer_of(node)(node, *_sequence(node, 0), 0, node.operator.outputs[0])


@builtin("LSTM", "RNN")
def _one_step(node: Node) -> None:
    batch, inputs = node.shape(0, 2)
    y = _layer_of(node)(node, node.reshaped(node.input(0), (batch, 1, inputs)), False, 0, node.output_encoding())
    node.emit(ops.Reshape(shape=(batch, y.shape[2])), y)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def _both_ways(node: Node) -> None:
    # A second input with no weights of its own is what the backward layer reads.
    layer = _layer_of(node)
    second = 39 if layer is _lstm else 9
    is_weighted = any(_is_given(node, slot) for slot in range(second + 1, len(node.operator.inputs)))
    expect(not is_weighted, "the auxiliary input", "weighted", "no weights for it")
    (x, time_major), (other, _) = _sequence(node, 0), _sequence(node, second if _is_given(node, second) else 0)

    merges, reverse = node.options.get("MergeOutputs"), ops.ReverseV2(axis=(0 if time_major else 1,))
    to = node.output_encoding(0 if merges else 1)
    forward = layer(node, x, time_major, 0, to if merges else node.operator.outputs[0])
    backward = layer(node, node.step(reverse, other), time_major, 1, to)
    if merges:
        node.emit(ops.Concat(axis=2), forward, node.step(reverse, backward))
    else:
        node.emit(reverse, backward, outputs=node.operator.outputs[1:])


@builtin("SVDF")
def _svdf(node: Node) -> None:
    get, variable = node.options.get, node.index(4)
    op = ops.Svdf(
        rank=get("Rank", 0), activation=node.activation(), asymmetric_inputs=get("AsymmetricQuantizeInputs", False)
    )
    x, weights, time_weights = (node.input(slot) for slot in range(3))
    state = node.subgraph.state(variable, (node.shape(0, 2)[0], time_weights.info.size))
    bias = node.bias(3, state, time_weights)
    node.emit(op, x, state, weights, time_weights, bias, outputs=[variable, node.operator.outputs[0]])
