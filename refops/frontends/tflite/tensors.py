"""What a file's tensors mean: their encodings, and their values if they are constants."""

import math

import numpy as np

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, blame, expect
from refops.frontends.tflite import sparse
from refops.frontends.tflite.file import FileTensor
from refops.storage import Encoding, Tensor, TensorInfo
from refops.storage.tensor import wrap

# Each type's format without a scale, and with one.
_FORMATS = {
    "FLOAT32": ("float32", None),
    "FLOAT16": ("float16", None),
    "BFLOAT16": ("bfloat16", None),
    "BOOL": ("bool", None),
    "UINT32": ("uint32", None),
    "INT64": ("int64", "int64"),
    "INT32": ("int32", "int32"),
    "INT16": ("int16", "qasymm_s16"),
    "UINT16": ("uint16", "qasymm_u16"),
    "INT8": ("int8", "qasymm_s8"),
    "UINT8": ("uint8", "qasymm_u8"),
    "INT4": (None, "qasymm_s4"),
    "UINT4": (None, "qasymm_u4"),
    "INT2": (None, "qasymm_s2"),
    "FLOAT8_E4M3FN": (None, "float8_e4m3fn"),
    "FLOAT8_E5M2": (None, "float8_e5m2"),
}
_FLOAT32 = np.finfo(np.float32)


def unsupported(tensor: FileTensor) -> list[str]:
    """What the tensor is that cannot be loaded."""
    if tensor.type not in _FORMATS:
        return [f"of type {tensor.type}", *tensor.unsupported]
    return list(tensor.unsupported)


def is_complex(tensor: FileTensor) -> bool:
    return tensor.type == "COMPLEX64"


def usable(scales: Array) -> Array:
    """Converters write scales of zero and of infinity. The nearest normal float32 gives the same multipliers."""
    return np.where(scales >= 0, np.clip(scales, _FLOAT32.tiny, _FLOAT32.max), scales)


def encoding_of(tensor: FileTensor, *, scaled: bool = True) -> Encoding:
    """`scaled` is false for integers that are shapes or positions, whatever scale the file gives them."""
    with blame(f"tensor {text.shortened(tensor.name)!r}"):
        if unsupported(tensor):
            raise RefopsError(f"it is {' and '.join(unsupported(tensor))}")
        plain, quantized = _FORMATS[tensor.type]
        if plain == quantized and not (scaled and tensor.scales.any()):
            quantized = None
        if quantized and len(tensor.scales):
            return _quantized(tensor, quantized)
        return Encoding(plain) if plain else Encoding(str(quantized), 1)


def _quantized(tensor: FileTensor, dtype: str) -> Encoding:
    scales, offsets = usable(tensor.scales), tensor.offsets
    if len(np.unique(offsets)) < 2:
        offset = offsets[0].item() if len(offsets) else 0
    else:
        expect(len(offsets) == len(scales), "the number of zero points", len(offsets), f"{len(scales)}, as of scales")
        offset = offsets
    # Activations of 8 bits are named for the offset that they may have, and those of 16 for the one they should not.
    single = len(scales) == 1 and tensor.block is None
    if (single and dtype == "qasymm_s16") or (not offsets.any() and not (single and dtype == "qasymm_s8")):
        dtype = dtype.replace("qasymm_s", "qsymm_s")

    if single:
        return Encoding(dtype, scales[0], offset)
    if tensor.block is None:
        axis = 0 if len(tensor.shape) == 1 else tensor.axis  # some biases carry the axis of their weights
        return Encoding(dtype, scales, offset, axis)
    expect(tensor.block > 0 and tensor.shape, "the size of a block", tensor.block, f"1 or more, within {tensor.shape}")
    tiles = (*tensor.shape[:-1], math.ceil(tensor.shape[-1] / tensor.block))
    expect(len(scales) == math.prod(tiles) > 0, "the number of scales", len(scales), f"{math.prod(tiles)}, one a block")
    offset = offset if isinstance(offset, int) else offset.reshape(tiles)
    return Encoding(dtype, scales.reshape(tiles), offset, len(tiles) - 1, tensor.block)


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
    bits = 8 if tensor.type == "BOOL" else info.encoding.format.bits
    size = math.ceil(count * bits / 8)
    expect(len(raw) == size, "the size", f"{len(raw)} bytes", f"{size}, for {info}")
    if bits < 8:  # the first of a byte's codes is in its lowest bits; shifting it to the top and back extends its sign
        on_top = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return on_top.view(info.dtype).ravel()[:count] >> (8 - bits)
    return raw != 0 if tensor.type == "BOOL" else raw.view(info.dtype)
