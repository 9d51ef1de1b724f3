"""Each TFLite operator, as ours. Importing these modules fills the table."""

from refops.frontends.tflite.builtins import (  # noqa: F401
    custom,
    direct,
    generated,
    indexed,
    moving,
    recurrent,
    slicing,
    spectral,
    stablehlo,
    windows,
)
from refops.frontends.tflite.node import BUILTINS

__all__ = ["BUILTINS"]
