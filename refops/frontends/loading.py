"""Loading a model of either format."""

import inspect
from typing import Any

from refops.errors import RefopsError
from refops.frontends.listing import Listing
from refops.frontends.onnx.loader import list_onnx
from refops.frontends.source import Source
from refops.frontends.tflite.loader import list_tflite
from refops.network import Network
from refops.writing import PathLike


def load(model: PathLike | bytes, **options: Any) -> Network:
    """The network of a .tflite or an .onnx model, whichever its content is.

    The options are those of `load_tflite` or `load_onnx`.
    """
    return list_model(model, **options).whole()


def list_model(model: PathLike | bytes, **options: Any) -> Listing:
    """As `load`, but what cannot be loaded is listed, and raises nothing."""
    source = Source.of(model)
    # An ONNX file has no identifier. Protobuf writes its fields in order, and the first is its version.
    is_onnx = source.content[:1] == b"\x08" or (source.path is not None and source.path.suffix.lower() == ".onnx")
    if source.content[4:8] == b"TFL3":
        return list_tflite(source, **options)
    if not is_onnx:
        raise RefopsError(
            f"{source.name}: the file identifier is {source.content[4:8]!r}, expected b'TFL3', that of a .tflite model;"
            " nor does it start as an .onnx model does"
        )

    own, others = (inspect.signature(function).parameters for function in (list_onnx, list_tflite))
    for name in options.keys() & others.keys() - own.keys():
        if options.pop(name) != others[name].default:
            raise RefopsError(f"{source.name}: {name}= is for .tflite models, and this is an ONNX model")
    return list_onnx(source, **options)
