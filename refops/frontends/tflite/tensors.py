"""What a file's tensors mean: their encodings, and their values if they are constants."""

import numpy as np

from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.frontends.tflite.file import FileTensor
from refops.storage import Encoding, Tensor, TensorInfo
from refops.storage.tensor import wrap

_TYPES = {
    "FLOAT32": "float32", "FLOAT16": "float16", "BFLOAT16": "bfloat16", "INT32": "int32", "INT64": "int64",
    "BOOL": "bool", "UINT8": "qasymm_u8", "INT8": "qasymm_s8", "INT16": "qsymm_s16",
}  # fmt: skip


def unsupported(tensor: FileTensor) -> list[str]:
    """What the tensor is that cannot be loaded."""
    if tensor.type not in _TYPES:
        return [f"of type {tensor.type}", *tensor.unsupported]
    return list(tensor.unsupported)


def encoding_of(tensor: FileTensor, *, scaled: bool = True) -> Encoding:
    """`scaled` is false for integers that are shapes or positions, whatever scale the file gives them."""
    if unsupported(tensor):
        raise RefopsError(f"tensor {tensor.name!r} is {' and '.join(unsupported(tensor))}")
    dtype, scales = _TYPES[tensor.type], tensor.scales
    if not dtype.startswith("q") and not (dtype.startswith("int") and scaled and scales.any()):
        return Encoding(dtype)
    if not len(scales):  # plain small integers, as a CAST takes or gives
        return Encoding(dtype, 1.0)
    offsets = np.unique(tensor.offsets).tolist() or [0]
    expect(len(offsets) == 1, f"the zero points of {tensor.name!r}", "several", "one for all channels")
    if tensor.data is not None:
        live = scales[~_dead(tensor)]
        scales = np.where(_dead(tensor), live.min() if len(live) else 1, scales)
    if len(scales) == 1:
        return Encoding(dtype, scales[0], offsets[0])
    axis = 0 if len(tensor.shape) == 1 else tensor.axis  # some biases carry the axis of their weights
    return Encoding("qsymm_s8" if dtype == "qasymm_s8" and not offsets[0] else dtype, scales, offsets[0], axis)


def value_of(tensor: FileTensor, *, scaled: bool = True) -> Tensor:
    info = TensorInfo(tensor.shape, encoding_of(tensor, scaled=scaled))
    raw = np.zeros(0, np.uint8) if tensor.data is None else tensor.data
    expect(len(raw) == info.nbytes, f"the size of {tensor.name!r}", f"{len(raw)} bytes", f"{info.nbytes}, for {info}")
    data = (raw != 0 if tensor.type == "BOOL" else raw.view(info.dtype)).reshape(info.shape)
    if info.encoding.is_quantized and _dead(tensor).any():
        axis = info.encoding.axis
        dead = _dead(tensor).reshape(
            [-1 if axis is not None and i == axis % info.ndim else 1 for i in range(info.ndim)]
        )
        data = np.where(dead, np.array(info.encoding.offset).astype(data.dtype), data)
    return wrap(data, info.encoding)


def _dead(tensor: FileTensor) -> Array:
    """Channels whose scale is zero, or as good as. Their values are zero under any scale that replaces it."""
    return abs(tensor.scales) < np.finfo(np.float32).tiny
