"""Layers that keep state in variable tensors."""

from typing import Any

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Value
from refops.frontends.tflite.node import Node, builtin
from refops.ops.lstm import GATES
from refops.storage import Encoding

_OUTPUT_STATE, _CELL_STATE = 18, 19
_LSTM_SLOTS = {
    **{f"input_to_{gate}": 1 + i for i, gate in enumerate(GATES)},
    **{f"recurrent_to_{gate}": 5 + i for i, gate in enumerate(GATES)},
    "cell_to_input": 9,
    "cell_to_forget": 10,
    "cell_to_output": 11,
    "projection": 16,
    "projection_bias": 17,
    **{f"{gate}_bias": 12 + i for i, gate in enumerate(GATES)},
    **{f"{gate}_norm": 20 + i for i, gate in enumerate(GATES)},
}


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(node: Node) -> None:
    node.refuse_option("DiagonalRecurrentTensors", "diagonal_recurrent_tensors")
    get, x = node.options.get, node.input(0)
    activation: Any = {0: "none", 1: "relu", 3: "relu6", 4: "tanh"}.get(get("FusedActivationFunction", 0))
    expect(activation, "the activation", get("FusedActivationFunction"), "NONE, RELU, RELU6 or TANH")
    op = ops.UnidirectionalSequenceLstm(
        activation=activation,
        asymmetric_inputs=get("AsymmetricQuantizeInputs", False),
        cell_clip=get("CellClip", 0.0),
        projection_clip=get("ProjClip", 0.0),
        time_major=get("TimeMajor", False),
        **_intermediates(node),
    )
    weights = _weights(node, x)
    if op.time_major:
        steps, batch, _ = node.shape(0, 3)
    else:
        batch, steps, _ = node.shape(0, 3)
    node.limits.check_steps(steps)
    units, outputs = node.shape(_LSTM_SLOTS["recurrent_to_output"], 2)
    states = [node.index(_OUTPUT_STATE), node.index(_CELL_STATE)]
    output_state = node.subgraph.state(states[0], (batch, outputs))
    cell_state = node.subgraph.state(states[1], (batch, units))
    node.emit(op, x, output_state, cell_state, outputs=[*states, node.operator.outputs[0]], **weights)


def _weights(node: Node, x: Value) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    for name, slot in _LSTM_SLOTS.items():
        if node.has(slot) and 0 not in node.shape(slot):  # an empty tensor is another way to leave one out
            weights[name] = node.input(slot, scaled=True)
    for gate in GATES:
        bias, matrix = f"{gate}_bias", f"input_to_{gate}"
        if bias in weights and matrix in weights:
            weights[bias] = node.bias(_LSTM_SLOTS[bias], x, weights[matrix])
    return weights


def _intermediates(node: Node) -> dict[str, Any]:
    """The encodings of the four gates' sums and of the hidden value, where the file gives them."""
    tensors = [node.subgraph.graph.tensors[i] for i in node.operator.intermediates]
    scales = [float(tensor.scales[0]) if len(tensor.scales) else 0 for tensor in tensors]
    fields: dict[str, Any] = {}
    if len(scales) == 5 and node.has(_LSTM_SLOTS["forget_norm"]) and all(scales[1:4]):
        fields["gate_scales"] = [scales[0] or 1, *scales[1:4]]  # a coupled input gate has none
    if len(scales) == 5 and scales[4]:
        fields["hidden"] = Encoding("qasymm_s8", scales[4], tensors[4].offsets.sum())
    return fields
