"""Building ONNX models, quantizing them with ONNX Runtime's own tools, and running them on it."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from refops import QTensor

FORMATS = {"qdq": quantization.QuantFormat.QDQ, "qoperator": quantization.QuantFormat.QOperator}
TYPES = {
    "int8": quantization.QuantType.QInt8,
    "uint8": quantization.QuantType.QUInt8,
    "int16": quantization.QuantType.QInt16,
    "uint16": quantization.QuantType.QUInt16,
    "int4": quantization.QuantType.QInt4,
}


class Graph:
    """`g.Relu(x)` adds a node and gives its output's name. Arrays among the inputs become initializers."""

    def __init__(self, seed=0, prefix=""):
        self.rng, self.prefix = np.random.default_rng(seed), prefix
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, values, name=None):
        self.initializers.append(
            numpy_helper.from_array(np.asarray(values), name or f"{self.prefix}c{len(self.initializers)}")
        )
        return self.initializers[-1].name

    def normal(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape)).astype(np.float32)

    def node(self, kind, *inputs, outputs=1, name=None, **attributes):
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        stem = name or f"{self.prefix}{kind.rpartition('.')[2].lower()}{len(self.nodes)}"
        results = [stem] if outputs == 1 else [f"{stem}_{i}" for i in range(outputs)]
        domain, _, kind = kind.rpartition(".")
        self.nodes.append(helper.make_node(kind, names, results, name=f"{stem}_node", domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, kind):
        return lambda *inputs, **attributes: self.node(kind, *inputs, **attributes)

    def graph(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, results, self.initializers)

    def model(self, *outputs, opset=21):
        opsets = [helper.make_opsetid("", opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in {node.domain for node in self.nodes} if domain]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def convolution(self, x, inputs, outputs, size=1, stride=1, group=1):
        fan_in = inputs // group * size**2
        weights = self.normal(outputs, inputs // group, size, size, scale=(2 / fan_in) ** 0.5)
        options = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
        return self.Conv(x, weights, self.normal(outputs, scale=0.2), **options)


def resnet(g, convolve, dense, widths, size):
    """ResNet-18's plan. `convolve` takes the name that timm gives a layer, and then what `Graph.convolution` does."""
    x = g.Relu(convolve("conv1", g.input("image", ("batch", 3, size, size)), 3, widths[0], 7, 2))
    x, channels = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), widths[0]
    for stage, width in enumerate(widths, 1):
        for block in range(2):
            name, stride = f"layer{stage}.{block}", 1 if width == channels else 2
            y = g.Relu(convolve(f"{name}.conv1", x, channels, width, 3, stride))
            y = convolve(f"{name}.conv2", y, width, width, 3, 1)
            shortcut = x if stride == 1 else convolve(f"{name}.downsample.0", x, channels, width, 1, 2)
            x, channels = g.Relu(g.Add(y, shortcut)), width
    return g.model(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), *dense, transB=1, name="logits"), opset=17)


def small_resnet():
    g = Graph()
    return resnet(g, lambda name, *layer: g.convolution(*layer), (g.normal(10, 12), g.normal(10)), (8, 12), 24)


def pretrained_resnet18():
    """timm's, with each batch normalization folded into its convolution, as PyTorch's exporter does."""
    import huggingface_hub
    import safetensors.numpy

    saved = safetensors.numpy.load_file(huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    g = Graph()

    def convolve(name, x, inputs, outputs, size, stride):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = saved[f"{norm}.weight"] / np.sqrt(saved[f"{norm}.running_var"] + np.float32(1e-5))
        weights = saved[f"{name}.weight"] * gain[:, None, None, None]
        bias = saved[f"{norm}.bias"] - gain * saved[f"{norm}.running_mean"]
        return g.Conv(x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, name=name)

    return resnet(g, convolve, (saved["fc.weight"], saved["fc.bias"]), (64, 128, 256, 512), 224)


def small_mobilenet():
    """Inverted residuals with ReLU6, a squeeze and excitation, and a head with every other quantized kernel."""
    g = Graph()

    def relu6(x):
        return g.Clip(x, np.float32(0), np.float32(6))

    x = g.HardSwish(g.convolution(g.input("image", ("batch", 3, 20, 20)), 3, 8, 3, 2))
    for stride in 1, 2:
        y = relu6(g.convolution(relu6(g.convolution(x, 8, 24)), 24, 24, 3, stride, group=24))
        y = g.Mul(y, g.Sigmoid(g.convolution(g.GlobalAveragePool(y), 24, 24)))
        y = g.convolution(y, 24, 8, group=2)
        x = g.Add(x, y) if stride == 1 else y
    x = g.Concat(g.LeakyRelu(x, alpha=0.1), g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    x = g.Reshape(g.Transpose(x, perm=[0, 2, 3, 1]), np.int64([0, -1, 16]))
    return g.model(g.Softmax(g.Add(g.MatMul(x, g.normal(16, 7, scale=0.3)), g.normal(7)), name="scores"), opset=17)


def samples_for(model, count, seed=1):
    """For a model of one float input, as (count, 1, ...)."""
    (x,) = model.graph.input
    shape = [size.dim_value or 1 for size in x.type.tensor_type.shape.dim]
    return np.random.default_rng(seed).standard_normal((count, *shape)).astype(np.float32)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.feeds = ({model.graph.input[0].name: x} for x in samples_for(model, 2, seed=0))

    def get_next(self):
        return next(self.feeds, None)


def _through_files(quantize, model, **options):
    logging.disable(logging.WARNING)  # its advice on preparing a model
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
            onnx.save(onnx.shape_inference.infer_shapes(model), source)
            quantize(source, target, **options)
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)


def quantized(model, form="qdq", activations="uint8", weights="int8", **options):
    types = {"quant_format": FORMATS[form], "activation_type": TYPES[activations], "weight_type": TYPES[weights]}
    reader = _Calibration(model)
    return _through_files(quantization.quantize_static, model, calibration_data_reader=reader, **types, **options)


def dynamically_quantized(model, weights="int8", **options):
    return _through_files(quantization.quantize_dynamic, model, weight_type=TYPES[weights], **options)


def session(model, activations="uint8", *, optimized=True, threads=1):
    """With the option that makes its sums exact on every x86-64 processor."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    key = "session.qdqisint8allowed" if activations == "int8" else "session.x64quantprecision"
    options.add_session_config_entry(key, "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, *inputs, names=(), **options):
    """The outputs, and the tensors in `names`, by name."""
    shown = onnx.ModelProto()
    shown.CopyFrom(model)
    outputs = {y.name for y in model.graph.output}
    shown.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in outputs)
    runtime = session(shown, **options)
    results = runtime.run(None, {x.name: value for x, value in zip(runtime.get_inputs(), inputs, strict=True)})
    return {y.name: value for y, value in zip(runtime.get_outputs(), results, strict=True)}


def names_in(model, network):
    """The tensors that both compute."""
    layers = {y.name for layer in network.layers for y in layer.outputs}
    return [name for node in model.graph.node for name in node.output if name in layers]


def stored(tensor):
    return np.asarray(tensor.data if isinstance(tensor, QTensor) else tensor)
