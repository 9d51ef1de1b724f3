"""Each TFLite operator, as ours. Importing these modules fills the table."""

from refops.frontends.tflite.builtins import (  # noqa: F401
    control,
    custom,
    direct,
    generated,
    indexed,
    moving,
    recurrent,
    slicing,
    spectral,
    stablehlo,
    variables,
    windows,
)
from refops.frontends.tflite.node import BUILTINS

__all__ = ["BUILTINS"]
