"""Loading and saving .tflite models."""

from refops.frontends.tflite.loader import load_tflite
from refops.frontends.tflite.saving import save_tflite

__all__ = ["load_tflite", "save_tflite"]
