"""The integer arithmetics of LiteRT and TFLite Micro: which kernel computes which layer."""

from refops import ops
from refops.ops.core.call import Call, Kernel
from refops.ops.core.operator import INDICES
from refops.ops.integer import activation, elementwise, lstm, products, spatial
from refops.ops.integer.kernel import RUNTIMES, IntegerKernel, no_kernel

_KERNELS: dict[str, type[IntegerKernel]] = {
    **dict.fromkeys(
        ("BatchMatMul", "Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "TransposeConvolution2d"),
        products.Product,
    ),
    **dict.fromkeys(("Activation(relu)", "Activation(bounded_relu)", "Activation(leaky_relu)"), activation.Relu),
    **dict.fromkeys(("Activation(sigmoid)", "Activation(tanh)"), activation.Sigmoid),
    **dict.fromkeys(("ElementwiseBinary(add)", "ElementwiseBinary(sub)"), elementwise.AddOrSubtract),
    **dict.fromkeys(("Mean", "Reduce(mean)", "Reduce(sum)"), spatial.MeanOrSum),
    "Activation(hard_swish)": activation.HardSwish,
    "Comparison": elementwise.Compare,
    "ElementwiseBinary(mul)": elementwise.Multiply,
    "ElementwiseBinary(sq_diff)": elementwise.SquaredDifference,
    "L2Normalization": spatial.L2Normalization,
    "Pooling2d(average)": spatial.AveragePool,
    "Prelu": elementwise.Prelu,
    "Quantize": elementwise.Requantize,
    "Resize": spatial.Bilinear,
    "Softmax": activation.Softmax,
    "UnidirectionalSequenceLstm": lstm.SequenceLstm,
}
# On quantized tensors the runtimes compute these as Arm NN does.
_SHARED = (ops.ArgMinMax, ops.Dequantize, ops.DetectionPostProcess, ops.Fill, ops.Rank, ops.Shape)


def kernel_for(call: Call, arithmetic: str) -> Kernel:
    op, runtime = call.op, RUNTIMES[arithmetic]
    inputs = [x.encoding for name, x in call.operands.items() if name != INDICES]
    encodings = {*inputs, *(y.encoding for y in call.outputs)}
    if not any(encoding.is_quantized for encoding in encodings):
        return op
    if isinstance(call.activation, ops.Activation) and not call.activation.bounds:
        raise no_kernel(f"the fused activation {call.activation.function}", runtime)
    if isinstance(op, _SHARED) or (isinstance(op, ops.Quantize) and inputs[0].is_float):
        return op
    if isinstance(op, ops.Cast) and not call.to.is_quantized:
        return op
    if op.moves:
        return op if len(encodings) == 1 else spatial.Move(call, runtime)
    if inputs[0].is_float and call.to.is_float:
        raise no_kernel(f"{op.label} with quantized weights under float activations", runtime)
    kernel = _KERNELS.get(op.label, _KERNELS.get(op.name))
    if kernel is None:
        raise no_kernel(f"a quantized {op.label}", runtime)
    return kernel(call, runtime)
