"""The detection operator and the sequence LSTM."""

from typing import Any

from refops import ops
from refops.errors import expect
from refops.frontends.tflite.node import Node, builtin
from refops.ops.lstm import GATES
from refops.storage import Encoding


@builtin("TFLite_Detection_PostProcess")
def _detection(node: Node) -> None:
    get = node.options.get
    fields: dict[str, Any] = {f"scale_{axis}": get(f"{axis}_scale") for axis in "xywh"}
    fields |= {
        name: get(name) for name in ("max_detections", "num_classes", "nms_score_threshold", "nms_iou_threshold")
    }
    op = ops.DetectionPostProcess(
        max_classes_per_detection=get("max_classes_per_detection", 1),
        detections_per_class=get("detections_per_class", 100),
        use_regular_nms=bool(get("use_regular_nms")),
        **fields,
    )
    node.emit(op, *node.inputs())


_STEP = 4096  # a time step takes about as long as this many elements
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
        cell_clip=get("CellClip", 0.0),
        projection_clip=get("ProjClip", 0.0),
        time_major=get("TimeMajor", False),
        **_intermediates(node),
    )
    weights = {name: node.input(slot, scaled=True) for name, slot in _LSTM_SLOTS.items() if node.has(slot)}
    weights = {name: w for name, w in weights.items() if 0 not in w.shape}  # another way to leave one out
    for name in weights.keys() & {f"{gate}_bias" for gate in GATES}:
        weights[name] = node.bias(_LSTM_SLOTS[name], x, weights.get(f"input_to_{name.removesuffix('_bias')}", x))
    batch, (units, outputs) = node.shape(0, 3)[op.time_major], node.shape(_LSTM_SLOTS["recurrent_to_output"], 2)
    steps, most = node.shape(0)[not op.time_major], node.loader.limit // _STEP
    expect(steps <= most, "the number of time steps", steps, f"at most {most}; raise max_tensor_elements to allow more")
    states = node.state(18, (batch, outputs)), node.state(19, (batch, units))
    node.emit(op, x, *states, outputs=[node.index(18), node.index(19), node.operator.outputs[0]], **weights)


def _intermediates(node: Node) -> dict[str, Any]:
    """The encodings of the four gates' sums and of the hidden value, where the file gives them."""
    tensors = [node.loader.model.tensors[i] for i in node.operator.intermediates]
    scales = [float(tensor.scales[0]) if len(tensor.scales) else 0 for tensor in tensors]
    fields: dict[str, Any] = {}
    if len(scales) == 5 and node.has(_LSTM_SLOTS["forget_norm"]) and all(scales[1:4]):
        fields["gate_scales"] = [scales[0] or 1, *scales[1:4]]  # a coupled input gate has none
    if len(scales) == 5 and scales[4]:
        fields["hidden"] = Encoding("qasymm_s8", scales[4], tensors[4].offsets.sum())
    return fields
