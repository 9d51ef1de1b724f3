"""From bytes to a FileModel."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from refops import text
from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.frontends.onnx.file import FileGraph, FileInput, FileModel, FileNode, FileTensor
from refops.frontends.onnx.rewriting import OLDEST_OPSET, inlined, refusing, upgraded

_STANDARD_DOMAINS = ("", "ai.onnx")


def read(content: bytes, folder: Path | None) -> FileModel:
    """`folder` is where external data may be."""
    with refusing("not an ONNX model, or a damaged one"):
        model = onnx.load_model_from_string(content)
    if not (model.HasField("graph") and model.opset_import):
        raise RefopsError("not an ONNX model, or a damaged one: it has no graph, or no opset")
    if model.functions:
        model = inlined(model)
    opset = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=None)
    newest = onnx.defs.onnx_opset_version()
    expect((opset or 0) <= newest, "the opset", opset, f"at most {newest}, the newest that the onnx package has")
    if opset is not None and opset < OLDEST_OPSET:
        model = upgraded(model, opset)
    reader = _Reader(folder)
    graph = reader.graph(model.graph)
    sizes = reader.external_sizes
    return FileModel(graph, opset or newest, len(content) + sum(sizes.values()), tuple(sizes))


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


class _Reader:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.external_sizes: dict[Path, int] = {}

    def graph(self, graph: onnx.GraphProto) -> FileGraph:
        tensors = [*map(self.tensor, graph.initializer), *map(self.sparse_tensor, graph.sparse_initializer)]
        initializers = {tensor.name: tensor for tensor in tensors}
        inputs = tuple(x for x in map(_input, graph.input) if x.name not in initializers)
        outputs = tuple(_text(y.name) for y in graph.output)
        return FileGraph(inputs, outputs, initializers, tuple(map(self.node, graph.node)))

    def node(self, node: onnx.NodeProto) -> FileNode:
        domain = "" if node.domain in _STANDARD_DOMAINS else f"{_text(node.domain)}."
        attributes = {_text(attribute.name): self.attribute(attribute) for attribute in node.attribute}
        inputs, outputs = tuple(map(_text, node.input)), tuple(map(_text, node.output))
        return FileNode(domain + _text(node.op_type), inputs, outputs, attributes)

    def attribute(self, attribute: onnx.AttributeProto) -> Any:
        with refusing(f"the attribute {text.shortened(_text(attribute.name))!r} is damaged"):
            return self.plain(onnx.helper.get_attribute_value(attribute))

    def plain(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self.plain, value))
            case bytes():
                return _text(value)
            case onnx.TensorProto():
                return self.tensor(value)
            case onnx.SparseTensorProto():
                return self.sparse_tensor(value)
            case onnx.GraphProto():
                return self.graph(value)
        return value

    def tensor(self, tensor: onnx.TensorProto) -> FileTensor:
        name, shape = _text(tensor.name), tuple(tensor.dims)
        label = f"tensor {text.shortened(name)!r}"
        entries = {entry.key: _text(entry.value) for entry in tensor.external_data}
        is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
        path = self.external_file(entries.get("location", ""), label) if is_external else None

        def read() -> Array:
            with refusing(f"the data of {label} cannot be read"):
                return onnx.numpy_helper.to_array(_from_file(tensor, path, entries) if path else tensor)

        return FileTensor(name, tensor.data_type, shape, read, is_apart=is_external)

    def sparse_tensor(self, sparse: onnx.SparseTensorProto) -> FileTensor:
        values, indices, shape = self.tensor(sparse.values), self.tensor(sparse.indices), tuple(sparse.dims)

        def read() -> Array:
            with refusing(f"the sparse tensor {text.shortened(values.name)!r} is damaged"):
                given, places = values.read(), indices.read()
                dense = np.zeros(shape, given.dtype)
                dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = given
                return dense

        return FileTensor(values.name, values.type, shape, read, is_apart=True)

    def external_file(self, location: str, label: str) -> Path:
        if self.folder is None:
            raise RefopsError(f"{label} is in another file, so the model must be loaded from its path, not its bytes")
        with refusing(f"the external data of {label} cannot be read"):
            path = (self.folder / location).resolve()
            is_inside = path.is_relative_to(self.folder.resolve()) and path.is_file()
            expected = "a file inside the model's folder, and no link that leaves it"
            expect(is_inside, f"the external data of {label}", repr(text.shortened(location)), expected)
            self.external_sizes[path] = path.stat().st_size
        return path


def _from_file(tensor: onnx.TensorProto, path: Path, entries: dict[str, str]) -> onnx.TensorProto:
    most = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", most))
    expect(0 <= length <= most, "the length of external data", length, f"at most {most}, for its shape")
    with path.open("rb") as file:
        file.seek(offset)
        return onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=file.read(length))


def _input(value: onnx.ValueInfoProto) -> FileInput:
    tensor = value.type.tensor_type
    sizes = (
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else _text(n.dim_param) for n in tensor.shape.dim
    )
    return FileInput(_text(value.name), tensor.elem_type, tuple(sizes) if tensor.HasField("shape") else None)
