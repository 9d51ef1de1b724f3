"""The encoder layer: how real values are stored, and tensors that know it."""

from refops.arrays import backends
from refops.storage.formats import Format
from refops.storage.rounding import Rounding
from refops.storage.tensor import BOOL, FLOAT32, INT32, INT64, Encoding, QTensor, Tensor, TensorInfo

__all__ = ["BOOL", "FLOAT32", "INT32", "INT64", "Encoding", "Format", "QTensor", "Rounding", "Tensor", "TensorInfo"]

backends.load_with("jax")  # which makes QTensor a pytree
