"""Loading .onnx models."""

from refops.frontends.onnx.loader import load_onnx

__all__ = ["load_onnx"]
