"""Custom operators: the user's own, and TFLite's detection."""

from typing import Any

from refops import ops
from refops.errors import RefopsError, expect
from refops.frontends.tflite.node import Node, builtin

DETECTION = "TFLite_Detection_PostProcess"
_COMPILED_FOR = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "Ethos-U", "DISPATCH_OP": "an NPU"}


@builtin("CUSTOM")
def _custom(node: Node) -> None:
    name = node.operator.custom_name or ""
    supplied = node.subgraph.loading.custom_operators.get(name)
    if supplied is not None:
        op = supplied(**_options(node)) if callable(supplied) and not isinstance(supplied, ops.Operator) else supplied
        expect(isinstance(op, ops.Operator), f"custom_operators[{name!r}]", repr(op), "an Operator")
        node.emit(op, *node.inputs())
    elif name == DETECTION:
        _detection(node, _options(node))
    elif name in _COMPILED_FOR:
        raise RefopsError(f"it holds code compiled for {_COMPILED_FOR[name]}: use the model from before compiling")
    else:
        raise RefopsError("the operator is not supported: supply it in load_tflite's custom_operators")


def _options(node: Node) -> dict[str, Any]:
    from refops.frontends.tflite import reader  # as in the loader, only when a file is read

    return reader.read_custom_options(node.operator.custom_options)


def _detection(node: Node, options: dict[str, Any]) -> None:
    get = options.get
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
    boxes, scores = node.input(0), node.input(1)
    if len(boxes.shape) == 3 and boxes.shape[2] > 4:  # keypoints follow, which the operator drops
        boxes = node.step(ops.Slice(begin=(0, 0, 0), size=(*boxes.shape[:2], 4)), boxes, to=boxes.encoding)
    if scores.shape[2:] == (op.num_classes,):  # there is no background class
        scores = node.step(ops.Pad(padding=((0, 0), (0, 0), (1, 0))), scores, to=scores.encoding)
    node.emit(op, boxes, scores, node.input(2))
