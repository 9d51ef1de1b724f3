"""ONNX's element types, as encodings."""

from refops import text
from refops.errors import RefopsError
from refops.frontends.assembly import Constant
from refops.frontends.limits import Limits
from refops.frontends.onnx.file import FileTensor
from refops.storage import Encoding, TensorInfo
from refops.storage.tensor import wrap

# By their numbers in TensorProto.DataType. Integers of 2 and 4 bits are codes that stand for themselves.
_ENCODINGS = {
    1: Encoding("float32"),
    2: Encoding("uint8"),
    3: Encoding("int8"),
    4: Encoding("uint16"),
    5: Encoding("int16"),
    6: Encoding("int32"),
    7: Encoding("int64"),
    9: Encoding("bool"),
    10: Encoding("float16"),
    12: Encoding("uint32"),
    16: Encoding("bfloat16"),
    17: Encoding("float8_e4m3fn"),
    18: Encoding("float8_e4m3fnuz"),
    19: Encoding("float8_e5m2"),
    20: Encoding("float8_e5m2fnuz"),
    21: Encoding("qasymm_u4", 1),
    22: Encoding("qasymm_s4", 1),
    23: Encoding("float4_e2m1fn"),
    25: Encoding("qasymm_u2", 1),
    26: Encoding("qasymm_s2", 1),
}
_UNSUPPORTED = {
    0: "no tensor, or one of no type",
    8: "string",
    11: "float64",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    24: "float8_e8m0",
}


def encoding_of(number: int, what: str) -> Encoding:
    if number not in _ENCODINGS:
        raise RefopsError(f"{what} is {_UNSUPPORTED.get(number, f'of type {number}')}, which is not supported")
    return _ENCODINGS[number]


def unscaled(encoding: Encoding) -> Encoding:
    """The type that ONNX gives the same stored values: it keeps scales apart from tensors."""
    format = encoding.format
    if format.kind in ("small float", "float", "bool"):
        return Encoding(format.name)
    if format.fills_container:
        return Encoding(format.container)
    return Encoding(codes_name(encoding), 1)


def codes_name(encoding: Encoding) -> str:
    """The format in which the same stored values take a scale and an offset."""
    format = encoding.format
    if format.kind == "small float" or format.bits > 16:
        return format.name
    return f"qasymm_{'s' if format.low < 0 else 'u'}{format.bits}"


def constant_of(tensor: FileTensor, name: str, limits: Limits) -> Constant:
    label = f"tensor {text.shortened(name)!r}"
    info = TensorInfo(tensor.shape, encoding_of(tensor.type, label))
    limits.check_shape(label, info.shape)
    if tensor.is_apart:
        limits.hold(info.size)
    return Constant(name, wrap(info.stored(tensor.read()), info.encoding))
