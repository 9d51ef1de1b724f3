"""Each TFLite operator, as ours."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refops import ops
from refops.adapter import Shape
from refops.errors import expect
from refops.ops.core.fields import axis_of
from refops.ops.core.window import Padding, Window
from refops.ops.lstm import GATES
from refops.storage import Encoding, QTensor
from refops.tflite.node import Node, info_of

Converter = Callable[[Node], None]
BUILTINS: dict[str, Converter] = {}


def builtin(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        BUILTINS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


# Operators whose operands carry over as they are

_UNARY: dict[str, Any] = {
    name.upper(): name for name in ["abs", "ceil", "exp", "floor", "log", "logical_not", "neg", "rsqrt", "sin", "sqrt"]
}
_BINARY: dict[str, Any] = {name.upper(): name for name in ("mul", "div", "maximum", "minimum", "floor_div")}
_BINARY |= {"POW": "power", "SQUARED_DIFFERENCE": "sq_diff"}
_COMPARISONS: dict[str, Any] = {name.upper(): name for name in ("equal", "not_equal", "greater", "less")}
_COMPARISONS |= {"GREATER_EQUAL": "greater_or_equal", "LESS_EQUAL": "less_or_equal"}
_FIXED: dict[str, ops.Operator] = {
    **{kind: ops.ElementwiseUnary(operation=name) for kind, name in _UNARY.items()},
    **{kind: ops.ElementwiseBinary(operation=name) for kind, name in _BINARY.items()},
    **{kind: ops.Comparison(operation=name) for kind, name in _COMPARISONS.items()},
    "CAST": ops.Cast(),
    "DEQUANTIZE": ops.Dequantize(),
    "ELU": ops.Activation(function="elu", a=1.0),
    "GATHER_ND": ops.GatherNd(),
    "GELU": ops.Activation(function="gelu"),
    "HARD_SWISH": ops.Activation(function="hard_swish"),
    "L2_NORMALIZATION": ops.L2Normalization(layout="NHWC"),
    "LOG_SOFTMAX": ops.LogSoftmax(),
    "LOGICAL_AND": ops.LogicalBinary(operation="and"),
    "LOGICAL_OR": ops.LogicalBinary(operation="or"),
    "LOGISTIC": ops.Activation(function="sigmoid"),
    "PRELU": ops.Prelu(),
    "QUANTIZE": ops.Quantize(),
    "RELU": ops.Activation(function="relu"),
    "RELU6": ops.Activation(function="bounded_relu", a=6.0),
    "TANH": ops.Activation(function="tanh"),
}
_FROM_OPTIONS: dict[str, Callable[[Callable[..., Any]], ops.Operator]] = {
    "BATCH_MATMUL": lambda get: ops.BatchMatMul(transpose_x=get("AdjX", False), transpose_y=get("AdjY", False)),
    "CONCATENATION": lambda get: ops.Concat(axis=get("Axis", 0)),
    "DEPTH_TO_SPACE": lambda get: ops.DepthToSpace(block_size=get("BlockSize"), layout="NHWC"),
    "GATHER": lambda get: ops.Gather(axis=get("Axis", 0)),
    "LEAKY_RELU": lambda get: ops.Activation(function="leaky_relu", a=get("Alpha", 0.0)),
    "LOCAL_RESPONSE_NORMALIZATION": lambda get: ops.Normalization(
        size=2 * get("Radius", 0) + 1, alpha=get("Alpha"), beta=get("Beta"), k=get("Bias"), layout="NHWC"
    ),
    "PACK": lambda get: ops.Stack(axis=get("Axis", 0)),
    "SOFTMAX": lambda get: ops.Softmax(beta=get("Beta")),
    "SPACE_TO_DEPTH": lambda get: ops.SpaceToDepth(block_size=get("BlockSize"), layout="NHWC"),
}


@builtin(*_FIXED, *_FROM_OPTIONS)
def _direct(node: Node) -> None:
    node.refuse_option("Approximate", "approximate")
    node.refuse_option("BatchDims", "batch_dims")
    op = _FIXED.get(node.operator.kind) or _FROM_OPTIONS[node.operator.kind](node.options.get)
    node.emit(op, *node.inputs(), activation=node.activation())


@builtin("ADD", "SUB")
def _add(node: Node) -> None:
    x, y = node.input(0), node.input(1)
    shifts = bool(node.options.get("PotScaleInt16")) and info_of(x).encoding.storage == "int16"
    op = ops.ElementwiseBinary(operation="add" if node.operator.kind == "ADD" else "sub", shift_int16=shifts)
    node.emit(op, x, y, activation=node.activation())


@builtin("SQUARE")
def _square(node: Node) -> None:
    node.emit(ops.ElementwiseBinary(operation="mul"), node.input(0), node.input(0))


# Windows


def _positive(node: Node, pattern: str, axes: str, default: int = 0) -> Any:
    values = tuple(node.options.get(pattern.format(axis), default) for axis in axes.split())
    expect(min(values) > 0, f"the option {pattern.format('')}", values, "1 or more")
    return values


def _padding(node: Node, sizes: Shape, spans: Shape, stride: Shape) -> Padding:
    """SAME gives ceil(n / stride) outputs, with the smaller half of the padding first."""
    code = node.options.get("Padding", 0)
    expect(code in (0, 1), "the option Padding", code, "SAME or VALID")
    totals = [
        max(0, (math.ceil(n / t) - 1) * t + k - n) * (code == 0) for n, k, t in zip(sizes, spans, stride, strict=True)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


def _sliding(node: Node, size: Shape, axes: str) -> dict[str, Any]:
    x = node.shape(0, len(size) + 2)
    stride, dilation = _positive(node, "Stride{}", axes), _positive(node, "Dilation{}Factor", axes, 1)
    padding = _padding(node, x[1:-1], Window.of(size, dilation=dilation).spans, stride)
    node.loader.check_size(
        "the padded input", (x[0], *(n + sum(p) for n, p in zip(x[1:], padding, strict=False)), x[-1])
    )
    return {"stride": stride, "dilation": dilation, "padding": padding}


def _weighted(node: Node, op: ops.Operator, x_slot: int = 0, bias_slot: int = 2) -> None:
    x, weights = node.input(x_slot), node.input(1)
    node.emit(op, x, weights, node.bias(bias_slot, x, weights), activation=node.activation())


@builtin("CONV_2D")
def _convolution(node: Node) -> None:
    weights = node.shape(1, 4)
    groups = max(1, node.shape(0, 4)[3] // max(weights[3], 1))
    _weighted(node, ops.Convolution2d(groups=groups, layout="NHWC", **_sliding(node, weights[1:3], "H W")))


@builtin("DEPTHWISE_CONV_2D")
def _depthwise(node: Node) -> None:
    _weighted(node, ops.DepthwiseConvolution2d(layout="NHWC", **_sliding(node, node.shape(1, 4)[1:3], "H W")))


@builtin("CONV_3D")
def _convolution_3d(node: Node) -> None:
    _weighted(node, ops.Convolution3d(layout="NDHWC", **_sliding(node, node.shape(1, 5)[:3], "D H W")))


@builtin("TRANSPOSE_CONV")
def _transposed(node: Node) -> None:
    shape = node.declared_shape() if node.index(0) in node.loader.model.inputs else node.integers(0, 4)
    expect(len(shape) == 4, "the output's shape", shape, "rank 4")
    stride, x, weights = _positive(node, "Stride{}", "H W"), node.shape(2, 4), node.shape(1, 4)
    spread = (n * t + k for n, t, k in zip(x[1:3], stride, weights[1:3], strict=True))
    node.loader.check_size("the uncropped output", (x[0], *spread, weights[0]))
    padding: Any = _padding(node, shape[1:3], weights[1:3], stride)
    op = ops.TransposeConvolution2d(stride=stride, padding=padding, output_size=(shape[1], shape[2]), layout="NHWC")
    _weighted(node, op, x_slot=2, bias_slot=3)


@builtin("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pooling(node: Node) -> None:
    sizes, size, stride = (
        node.shape(0, 4)[1:3],
        _positive(node, "Filter{}", "Height Width"),
        _positive(node, "Stride{}", "H W"),
    )
    declared = _padding(node, sizes, size, stride)
    # Padding beyond the input's own size changes no window's real elements.
    padding: Any = [(min(before, n), min(after, n)) for (before, after), n in zip(declared, sizes, strict=True)]
    size = tuple(k - sum(old) + sum(new) for k, old, new in zip(size, declared, padding, strict=True))
    kind: Any = node.operator.kind.partition("_")[0].lower()
    op = ops.Pooling2d(pool_type=kind, size=size, stride=stride, padding=padding, layout="NHWC")
    node.emit(op, node.input(0), activation=node.activation())


@builtin("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: Node) -> None:
    op = ops.Resize(
        size=node.integers(1, 2),
        method="bilinear" if node.operator.kind == "RESIZE_BILINEAR" else "nearest",
        align_corners=node.options.get("AlignCorners", False),
        half_pixel_centers=node.options.get("HalfPixelCenters", False),
        layout="NHWC",
    )
    node.emit(op, node.input(0))


@builtin("FULLY_CONNECTED")
def _fully_connected(node: Node) -> None:
    node.refuse_option("WeightsFormat", "weights_format (shuffled)")
    x, weights, shape, (outputs, inputs) = node.input(0), node.input(1), node.shape(0), node.shape(1, 2)
    op, bias = ops.FullyConnected(transpose_weights=True), node.bias(2, x, weights)
    if len(shape) < 2 or math.prod(shape[1:]) != inputs:
        x = node.step(ops.Reshape(shape=(-1, inputs)), x)
    if node.options.get("KeepNumDims") and len(shape) != 2:
        y = node.step(op, x, weights, bias, to=node.encoding(node.operator.outputs[0]), activation=node.activation())
        node.emit(ops.Reshape(shape=(*shape[:-1], outputs)), y)
    else:
        node.emit(op, x, weights, bias, activation=node.activation())


# Reductions

_REDUCTIONS: dict[str, Any] = {"SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "prod"}


@builtin("MEAN", *_REDUCTIONS)
def _reduce(node: Node) -> None:
    axes, shape = node.integers(1, -1), node.shape(0)
    axis, keep_dims = tuple(sorted({axis_of(a, shape) for a in axes if shape})), node.options.get("KeepDims", False)
    if not axis:  # to TFLite an empty list means no axis, not all of them
        node.emit(ops.Reshape(shape=shape), node.input(0))
    elif node.operator.kind == "MEAN":
        node.emit(ops.Mean(axis=axis, keep_dims=keep_dims), node.input(0))
    else:
        node.emit(ops.Reduce(operation=_REDUCTIONS[node.operator.kind], axis=axis, keep_dims=keep_dims), node.input(0))


@builtin("ARG_MAX", "ARG_MIN")
def _arg(node: Node) -> None:
    op = ops.ArgMinMax(function="max" if node.operator.kind == "ARG_MAX" else "min", axis=node.integers(1))
    node.emit(op, node.input(0))


# Moving data. What TFLite passes as tensors are fields here, so they must be known while loading.

_FROM_CONSTANTS: dict[str, Callable[[Node], ops.Operator]] = {
    "BATCH_TO_SPACE_ND": lambda node: ops.BatchToSpaceNd(
        block_shape=node.integers(1, -1), crops=node.integers(2, -1, 2), layout="NHWC"
    ),
    "BROADCAST_TO": lambda node: ops.BroadcastTo(shape=node.integers(1, -1)),
    "MIRROR_PAD": lambda node: ops.Pad(
        padding=node.integers(1, -1, 2), mode="symmetric" if node.options.get("Mode") else "reflect"
    ),
    "REVERSE_V2": lambda node: ops.ReverseV2(axis=node.integers(1, -1)),
    "SPACE_TO_BATCH_ND": lambda node: ops.SpaceToBatchNd(
        block_shape=node.integers(1, -1), padding=node.integers(2, -1, 2), layout="NHWC"
    ),
    "TILE": lambda node: ops.Tile(multiples=node.integers(1, -1)),
    "TRANSPOSE": lambda node: ops.Transpose(permutation=node.integers(1, -1)),
}


@builtin(*_FROM_CONSTANTS)
def _move(node: Node) -> None:
    node.emit(_FROM_CONSTANTS[node.operator.kind](node), node.input(0))


@builtin("PAD", "PADV2")
def _pad(node: Node) -> None:
    value = node.known(2) if node.has(2) else np.zeros(())
    expect(math.prod(value.shape) == 1, "the shape of the padding value", value.shape, "one element")
    real = float((value.decode() if isinstance(value, QTensor) else value).item())
    node.emit(ops.Pad(padding=node.integers(1, -1, 2), value=real), node.input(0))


@builtin("RESHAPE")
def _reshape(node: Node) -> None:
    # Old converters give the shape as an option, with [0] for a scalar.
    shape: Any = node.options.get("NewShape")
    if node.has(1) and (len(node.shape(1)) == 1 or shape is None):
        shape = node.integers(1, -1)
    elif not isinstance(shape, np.ndarray):
        shape = node.declared_shape()
    elif shape.tolist() == [0]:
        shape = ()
    node.emit(ops.Reshape(shape=shape), node.input(0))


@builtin("SQUEEZE")
def _squeeze(node: Node) -> None:
    shape, listed = node.shape(0), node.options.get("SqueezeDims")
    axes = {axis_of(a, shape) for a in listed.tolist()} if isinstance(listed, np.ndarray) else set()
    kept = tuple(n for i, n in enumerate(shape) if (i not in axes if axes else n != 1))
    node.emit(ops.Reshape(shape=kept), node.input(0))


@builtin("EXPAND_DIMS")
def _expand(node: Node) -> None:
    shape = node.shape(0)
    axis = axis_of(node.integers(1), (*shape, 1))
    node.emit(ops.Reshape(shape=(*shape[:axis], 1, *shape[axis:])), node.input(0))


@builtin("SLICE")
def _slice(node: Node) -> None:
    shape, begin, size = node.shape(0), node.integers(1, -1), node.integers(2, -1)
    size = [n - b if s == -1 else s for n, b, s in zip(shape, begin, size, strict=False)] + size[len(shape) :]
    node.emit(ops.Slice(begin=begin, size=size), node.input(0))


@builtin("STRIDED_SLICE")
def _strided_slice(node: Node) -> None:
    begin, end, stride = (node.integers(slot, -1) for slot in (1, 2, 3))
    if node.options.get("Offset"):
        end = [b + e for b, e in zip(begin, end, strict=False)]
    names = ("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask")
    masks = {name: node.options.get(name.title().replace("_", ""), 0) for name in names}
    node.emit(ops.StridedSlice(begin=begin, end=end, stride=stride, **masks), node.input(0))


@builtin("SPLIT")
def _split(node: Node) -> None:
    shape, count = node.shape(1), len(node.operator.outputs)
    axis = axis_of(node.integers(0), shape)
    node.emit(ops.Splitter(sizes=(shape[axis] // count,) * count, axis=axis), node.input(1))


@builtin("SPLIT_V")
def _split_sizes(node: Node) -> None:
    shape, sizes = node.shape(0), node.integers(1, -1)
    axis = axis_of(node.integers(2), shape)
    rest = shape[axis] - sum(sizes) - 1
    node.emit(ops.Splitter(sizes=tuple(rest if n == -1 else n for n in sizes), axis=axis), node.input(0))


@builtin("UNPACK")
def _unpack(node: Node) -> None:
    shape, outputs = node.shape(0), node.operator.outputs
    axis = axis_of(node.options.get("Axis", 0), shape)
    expect(len(outputs) == shape[axis], "the number of outputs", len(outputs), shape[axis])
    for i, output in enumerate(outputs):
        masks = {"end_mask": 2**axis - 1, "shrink_axis_mask": 2**axis}
        op = ops.StridedSlice(begin=(*[0] * axis, i), end=(0,) * (axis + 1), stride=(1,) * (axis + 1), **masks)
        node.emit(op, node.input(0), outputs=[output])


@builtin("SHAPE", "RANK")
def _describe(node: Node) -> None:
    shape = node.shape(0)
    node.emit(ops.Cast(), np.array(shape if node.operator.kind == "SHAPE" else len(shape), np.int32))


@builtin("FILL")
def _fill(node: Node) -> None:
    node.emit(ops.BroadcastTo(shape=node.integers(0, -1)), node.input(1))


@builtin("SCATTER_ND")
def _scatter(node: Node) -> None:
    updates = node.input(1)
    zeros = node.step(ops.Fill(shape=node.integers(2, -1)), to=info_of(updates).encoding)
    node.emit(
        ops.ScatterNd(function="max" if info_of(updates).encoding.dtype == "bool" else "add"),
        zeros,
        node.input(0),
        updates,
    )


# The two large ones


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
    inner = [node.loader.model.tensors[i] for i in node.operator.intermediates]
    known = len(inner) == 5 and all(len(tensor.scales) == 1 for tensor in inner[:: 1 if node.has(21) else -5])
    gate_scales: Any = [float(tensor.scales[0]) or 1.0 for tensor in inner[:4]] if known and node.has(21) else None
    op = ops.UnidirectionalSequenceLstm(
        gate_scales=gate_scales,
        hidden=Encoding("qasymm_s8", inner[4].scales[0], inner[4].offsets.sum())
        if known and inner[4].scales[0]
        else None,
        activation=activation,
        cell_clip=get("CellClip", 0.0),
        projection_clip=get("ProjClip", 0.0),
        time_major=get("TimeMajor", False),
    )
    weights = {name: node.input(slot, scaled=True) for name, slot in _LSTM_SLOTS.items() if node.has(slot)}
    weights = {name: w for name, w in weights.items() if 0 not in w.shape}  # another way to leave one out
    for name in weights.keys() & {f"{gate}_bias" for gate in GATES}:
        weights[name] = node.bias(_LSTM_SLOTS[name], x, weights.get(f"input_to_{name.removesuffix('_bias')}", x))
    batch, (units, outputs) = node.shape(0, 3)[op.time_major], node.shape(_LSTM_SLOTS["recurrent_to_output"], 2)
    steps, most = (
        node.shape(0)[not op.time_major],
        node.loader.limit // 4096,
    )  # a step takes as long as that many elements
    expect(steps <= most, "the number of time steps", steps, f"at most {most}; raise max_tensor_elements to allow more")
    states = node.state(18, (batch, outputs)), node.state(19, (batch, units))
    node.emit(op, x, *states, outputs=[node.index(18), node.index(19), node.operator.outputs[0]], **weights)
