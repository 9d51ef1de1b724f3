"""The converters. Each takes a Node, and gives a formula for each of its outputs."""

from refops.frontends.onnx.operators import (  # noqa: F401
    branches,
    constants,
    dynamic,
    elementwise,
    indexing,
    moving,
    normalization,
    packed,
    products,
    quantized,
    recurrent,
    reduction,
    resizing,
    windows,
)
