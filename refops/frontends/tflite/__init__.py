"""Loading .tflite models."""

from refops.frontends.tflite.loader import load_tflite

__all__ = ["load_tflite"]
