"""Each TFLite operator, as ours. Importing these modules fills the table."""

from refops.frontends.tflite.builtins import composite, direct, moving, windows
from refops.frontends.tflite.node import BUILTINS

__all__ = ["BUILTINS", "composite", "direct", "moving", "windows"]
