"""Builtins whose operands carry over as they are, and reductions."""

from collections.abc import Callable
from typing import Any

from refops import ops
from refops.errors import expect
from refops.frontends.tflite.node import Node, builtin
from refops.ops.core.fields import axis_of

_UNARY: dict[str, Any] = {
    name.upper(): name for name in ("abs", "neg", "sign", "ceil", "floor", "round", "logical_not")
}
_UNARY |= {name.upper(): name for name in ("exp", "log", "rsqrt", "sqrt", "sin", "cos")}
_BINARY: dict[str, Any] = {
    name.upper(): name for name in ("mul", "div", "maximum", "minimum", "floor_div", "floor_mod")
}
_BINARY |= {name.upper(): name for name in ("atan2", "bitwise_xor", "right_shift")}
_BINARY |= {"POW": "power", "SQUARED_DIFFERENCE": "sq_diff"}
_COMPARISONS: dict[str, Any] = {name.upper(): name for name in ("equal", "not_equal", "greater", "less")}
_COMPARISONS |= {"GREATER_EQUAL": "greater_or_equal", "LESS_EQUAL": "less_or_equal"}
_FIXED: dict[str, ops.Operator] = {
    **{kind: ops.ElementwiseUnary(operation=name) for kind, name in _UNARY.items()},
    **{kind: ops.ElementwiseBinary(operation=name) for kind, name in _BINARY.items()},
    **{kind: ops.Comparison(operation=name) for kind, name in _COMPARISONS.items()},
    "ADD_N": ops.AddN(),
    "ELU": ops.Activation(function="elu", a=1.0),
    "HARD_SWISH": ops.Activation(function="hard_swish"),
    "L2_NORMALIZATION": ops.L2Normalization(layout="NHWC"),
    "LOG_SOFTMAX": ops.LogSoftmax(),
    "LOGICAL_AND": ops.LogicalBinary(operation="and"),
    "LOGICAL_OR": ops.LogicalBinary(operation="or"),
    "LOGISTIC": ops.Activation(function="sigmoid"),
    "PRELU": ops.Prelu(),
    "QUANTIZE": ops.Quantize(),
    "RELU": ops.Activation(function="relu"),
    "RELU_0_TO_1": ops.Activation(function="bounded_relu", a=1.0),
    "RELU_N1_TO_1": ops.Activation(function="bounded_relu", a=1.0, b=-1.0),
    "RELU6": ops.Activation(function="bounded_relu", a=6.0),
    "TANH": ops.Activation(function="tanh"),
}
_FROM_OPTIONS: dict[str, Callable[[Callable[..., Any]], ops.Operator]] = {
    "BATCH_MATMUL": lambda get: ops.BatchMatMul(
        transpose_x=get("AdjX", False),
        transpose_y=get("AdjY", False),
        asymmetric_inputs=get("AsymmetricQuantizeInputs", False),
    ),
    "DEPTH_TO_SPACE": lambda get: ops.DepthToSpace(block_size=get("BlockSize"), layout="NHWC"),
    "FAKE_QUANT": lambda get: ops.FakeQuant(min=get("Min"), max=get("Max"), bits=get("NumBits")),
    "GELU": lambda get: ops.Activation(function="gelu_tanh" if get("Approximate") else "gelu"),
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
    node.refuse_option("NarrowRange", "narrow_range")
    op = _FIXED.get(node.operator.kind) or _FROM_OPTIONS[node.operator.kind](node.options.get)
    node.emit(op, *node.inputs(), activation=node.activation())


@builtin("ADD", "SUB")
def _add(node: Node) -> None:
    x, y = node.input(0), node.input(1)
    shifts = bool(node.options.get("PotScaleInt16")) and x.encoding.storage == "int16"
    op = ops.ElementwiseBinary(operation="add" if node.operator.kind == "ADD" else "sub", shift_int16=shifts)
    node.emit(op, x, y, activation=node.activation())


@builtin("CAST")
def _cast(node: Node) -> None:
    x = node.input(0)
    node.emit(ops.Cast(), node.codes(x) if x.encoding.storage in ("int32", "int64") else x)


@builtin("BITCAST")
def _bitcast(node: Node) -> None:
    x, to = node.input(0), node.output_encoding()
    fits = x.encoding.is_integer and to.is_integer and x.encoding.format.bits == to.format.bits
    expect(fits or x.encoding == to, "the types", f"{x.encoding} and {to}", "integers of one width")
    node.emit(ops.Cast(), x)


@builtin("CUMSUM")
def _running_sum(node: Node) -> None:
    get = node.options.get
    op = ops.CumSum(axis=node.integers(1), exclusive=get("Exclusive", False), reverse=get("Reverse", False))
    node.emit(op, node.input(0))


@builtin("DEQUANTIZE")
def _dequantize(node: Node) -> None:
    x = node.input(0, scaled=True)
    expect(not x.encoding.is_integer, "the input", x.encoding, "a type with a scale, or a float")
    node.emit(ops.Dequantize(), x)


@builtin("SQUARE")
def _square(node: Node) -> None:
    node.emit(ops.Activation(function="square"), node.input(0))


_REDUCTIONS: dict[str, Any] = {"SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "prod"}
_REDUCTIONS |= {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}


@builtin("MEAN", *_REDUCTIONS)
def _reduce(node: Node) -> None:
    axes, shape = node.integers(1, -1), node.shape(0)
    axis, keep_dims = tuple(sorted({axis_of(a, shape) for a in axes if shape})), node.options.get("KeepDims", False)
    x = node.input(0)
    if not axis:  # to TFLite an empty list means no axis, not all of them; the result is still rescaled
        x, axis, keep_dims = node.reshaped(x, (*shape, 1)), (-1,), False
    if node.operator.kind == "MEAN":
        node.emit(ops.Mean(axis=axis, keep_dims=keep_dims), x)
    else:
        node.emit(ops.Reduce(operation=_REDUCTIONS[node.operator.kind], axis=axis, keep_dims=keep_dims), x)


@builtin("ARG_MAX", "ARG_MIN")
def _arg(node: Node) -> None:
    node.check_output_type("OutputType")
    op = ops.ArgMinMax(function="max" if node.operator.kind == "ARG_MAX" else "min", axis=node.integers(1))
    node.emit(op, node.input(0))
