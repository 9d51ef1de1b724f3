"""Loading .tflite models."""

from refops.tflite.loader import load_tflite

__all__ = ["load_tflite"]
