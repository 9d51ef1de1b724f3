"""Each TFLite operator, as ours. Importing these modules fills the table."""

from refops.frontends.tflite.builtins import custom, direct, moving, recurrent, windows
from refops.frontends.tflite.node import BUILTINS

__all__ = ["BUILTINS", "custom", "direct", "moving", "recurrent", "windows"]
