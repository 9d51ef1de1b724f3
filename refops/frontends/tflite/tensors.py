"""What a file's tensors mean: their encodings, and their values if they are constants."""

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect
from refops.frontends.tflite import sparse
from refops.frontends.tflite.file import FileTensor
from refops.storage import Encoding, Tensor, TensorInfo
from refops.storage.tensor import wrap

_TYPES = {
    "FLOAT32": "float32", "FLOAT16": "float16", "BFLOAT16": "bfloat16", "INT32": "int32", "INT64": "int64",
    "BOOL": "bool", "UINT8": "qasymm_u8", "INT8": "qasymm_s8", "INT16": "qsymm_s16",
}  # fmt: skip
_FLOAT32 = np.finfo(np.float32)


def unsupported(tensor: FileTensor) -> list[str]:
    """What the tensor is that cannot be loaded."""
    if tensor.type not in _TYPES:
        return [f"of type {tensor.type}", *tensor.unsupported]
    return [*tensor.unsupported, *(["blockwise"] if tensor.block else [])]


def usable(scales: Array) -> Array:
    """Converters write scales of zero and of infinity. The nearest normal float32 gives the same multipliers."""
    return np.where(scales >= 0, np.clip(scales, _FLOAT32.tiny, _FLOAT32.max), scales)


def encoding_of(tensor: FileTensor, *, scaled: bool = True) -> Encoding:
    """`scaled` is false for integers that are shapes or positions, whatever scale the file gives them."""
    with blame(f"tensor {text.shortened(tensor.name)!r}"):
        if unsupported(tensor):
            raise RefopsError(f"it is {' and '.join(unsupported(tensor))}")
        dtype, scales = _TYPES[tensor.type], usable(tensor.scales)
        if not dtype.startswith("q") and not (dtype.startswith("int") and scaled and tensor.scales.any()):
            return Encoding(dtype)
        if not len(scales):  # plain small integers, as a CAST takes or gives
            return Encoding(dtype, 1.0)
        offsets = np.unique(tensor.offsets).tolist() or [0]
        expect(len(offsets) == 1, "the zero points", "several", "one for all channels")
        if len(scales) == 1:
            return Encoding(dtype, scales[0], offsets[0])
        axis = 0 if len(tensor.shape) == 1 else tensor.axis  # some biases carry the axis of their weights
        return Encoding("qsymm_s8" if dtype == "qasymm_s8" and not offsets[0] else dtype, scales, offsets[0], axis)


def value_of(tensor: FileTensor, encoding: Encoding, *, real: bool = False) -> Tensor:
    """A constant. With `real`, its reader takes values and not codes, and finds zeros where the scale is zero."""
    with blame(f"tensor {text.shortened(tensor.name)!r}"):
        info = TensorInfo(tensor.shape, encoding)
        if tensor.sparsity is None:
            data = _elements(tensor, info, info.size)
        else:
            positions = sparse.positions(tensor.sparsity, info.shape)
            data = np.zeros(info.size, info.dtype)
            data[positions] = _elements(tensor, info, len(positions))
        data = data.reshape(info.shape)
    if real and encoding.is_quantized:
        vanishing = abs(wrap(data, encoding).decode()) < 2**32 * _FLOAT32.tiny
        data = np.where(vanishing, encoding.encode(np.zeros(info.shape, np.float32)).data, data)
    return wrap(data, encoding)


def _elements(tensor: FileTensor, info: TensorInfo, count: int) -> Array:
    raw = np.zeros(0, np.uint8) if tensor.data is None else tensor.data
    size = count * info.dtype.itemsize
    expect(len(raw) == size, "the size", f"{len(raw)} bytes", f"{size}, for {info}")
    return raw != 0 if tensor.type == "BOOL" else raw.view(info.dtype)
