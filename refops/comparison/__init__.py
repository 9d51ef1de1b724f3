"""Finding the layer where a device, or a quantized model, goes wrong."""

from refops.comparison.causes import Cause
from refops.comparison.device import Comparison, compare
from refops.comparison.difference import Difference
from refops.comparison.identification import Identification, identify
from refops.comparison.noise import LayerNoise, NoiseReport, quantization_error
from refops.comparison.verdict import TensorComparison

__all__ = [
    "Cause",
    "Comparison",
    "Difference",
    "Identification",
    "LayerNoise",
    "NoiseReport",
    "TensorComparison",
    "compare",
    "identify",
    "quantization_error",
]
