"""A golden model for quantized inference: your model, in your device's arithmetic, byte for byte."""

from refops import ops, testing
from refops.arithmetics import Accumulator, Arithmetic, Rescale
from refops.arrays.adapter import Adapter
from refops.comparison import quantization_error
from refops.errors import RefopsError
from refops.files.arithmetics import read_arithmetic, write_arithmetic
from refops.files.comparing import compare, identify
from refops.files.exporting import export
from refops.files.parameters import layer_parameters
from refops.frontends.loading import load
from refops.frontends.onnx import load_onnx
from refops.frontends.tflite import load_tflite, save_tflite
from refops.network import Composite, If, Network, NetworkBuilder, Runner, Stream, While
from refops.network.handle import TensorHandle
from refops.network.profiler import Profiler
from refops.network.workload import ExecutionData, Workload
from refops.storage import Encoding, QTensor, TensorInfo
from refops.storage.training import choose_scale, fake_quantize

__all__ = [
    "Accumulator",
    "Adapter",
    "Arithmetic",
    "Composite",
    "Encoding",
    "ExecutionData",
    "If",
    "Network",
    "NetworkBuilder",
    "Profiler",
    "QTensor",
    "RefopsError",
    "Rescale",
    "Runner",
    "Stream",
    "TensorHandle",
    "TensorInfo",
    "While",
    "Workload",
    "choose_scale",
    "compare",
    "export",
    "fake_quantize",
    "identify",
    "layer_parameters",
    "load",
    "load_onnx",
    "load_tflite",
    "ops",
    "quantization_error",
    "read_arithmetic",
    "save_tflite",
    "testing",
    "write_arithmetic",
]
