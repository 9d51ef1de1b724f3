"""The flatbuffer, read into plain values. Nothing past this module touches the file's offsets."""

import functools
import inspect
import struct
from collections.abc import Iterator
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.frontends.tflite.file import FileModel, FileOperator, FileTensor

DETECTION = "TFLite_Detection_PostProcess"
MOST_AXES = 16


def read(content: bytes) -> FileModel:
    expect(content[4:8] == b"TFL3", "the file identifier", content[4:8], "b'TFL3', that of a .tflite model")
    try:
        return _Reader(content).model()
    except RefopsError:
        raise
    except (struct.error, LookupError, TypeError, ValueError, OverflowError, AttributeError, AssertionError) as error:
        raise RefopsError(f"the file is truncated or damaged ({error})") from error


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


@functools.cache
def _accessors(kind: Any) -> list[str]:
    functions = {name: f for name, f in vars(kind).items() if inspect.isfunction(f)}
    return [name for name, f in functions.items() if f.__code__.co_argcount == 1 and not name.endswith("Length")]


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.root = content, tflite.Model.GetRootAs(content, 0)
        # Tables can share vectors, so a small file could otherwise describe a huge model.
        self.budget = 4 * len(content)

    def spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise ValueError("it lists more than it can hold")

    def tables(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, f"{field}Length")()
        self.spend(16 * count)
        return map(getattr(owner, field), range(count))

    def vector(self, owner: Any, field: str) -> Array:
        if not owner or not getattr(owner, f"{field}Length")():
            return np.zeros(0, int)
        values = getattr(owner, f"{field}AsNumpy")()
        self.spend(len(values))
        return values

    def indices(self, owner: Any, field: str, count: int, lowest: int = 0) -> tuple[int, ...]:
        values = tuple(self.vector(owner, field).tolist())
        if not all(lowest <= i < count for i in values):
            raise ValueError(f"its {field.lower()} name a tensor that it lacks")
        return values

    def model(self) -> FileModel:
        expect(self.root.Version() == 3, "the schema's version", self.root.Version(), 3)
        expect(self.root.SubgraphsLength(), "the number of subgraphs", 0, "1 or more")
        graph = self.root.Subgraphs(0)
        tensors = [self.tensor(table) for table in self.tables(graph, "Tensors")]
        kinds = [self.kind(table) for table in self.tables(self.root, "OperatorCodes")]
        operators = [self.operator(table, kinds, len(tensors)) for table in self.tables(graph, "Operators")]
        inputs, outputs = (self.indices(graph, side, len(tensors)) for side in ("Inputs", "Outputs"))
        return FileModel(tensors, operators, inputs, outputs, len(self.content))

    def tensor(self, table: Any) -> FileTensor:
        name, quantization = table.Name() or b"", table.Quantization()
        self.spend(len(name))
        shape, signature = (tuple(self.vector(table, field).tolist()) for field in ("Shape", "ShapeSignature"))
        expect(len(shape) <= MOST_AXES, f"the rank of tensor {name[:80]!r}", len(shape), f"at most {MOST_AXES}")
        features = {
            "sparse": table.Sparsity(),
            "blockwise or custom quantization": quantization and quantization.DetailsType(),
        }
        return FileTensor(
            name=name.decode(errors="replace"),
            type=_names(tflite.TensorType).get(table.Type(), f"number {table.Type()}"),
            shape=shape,
            signature=signature,
            data=self.buffer(table.Buffer()),
            scales=self.vector(quantization, "Scale"),
            offsets=self.vector(quantization, "ZeroPoint"),
            axis=quantization.QuantizedDimension() if quantization else 0,
            is_variable=table.IsVariable(),
            unsupported=tuple(feature for feature, present in features.items() if present),
        )

    def buffer(self, number: int) -> Array | None:
        if number >= max(self.root.BuffersLength(), 1):
            raise ValueError("a tensor names a buffer that it lacks")
        table = self.root.Buffers(number) if self.root.BuffersLength() else None
        if table and table.Offset() > 1:  # kept after the flatbuffer, as in models over 2 GiB
            return np.frombuffer(self.content, np.uint8, table.Size(), table.Offset())
        return table.DataAsNumpy() if table and table.DataLength() else None

    def kind(self, table: Any) -> str:
        # Old files have only the 8-bit field, and some new ones only the wide one.
        wide = table._tab.GetSlot(10, 0, flatbuffers.number_types.Int32Flags)
        code = max(wide, table.DeprecatedBuiltinCode())
        kind = _names(tflite.BuiltinOperator).get(code, f"builtin number {code}")
        if kind != "CUSTOM":
            return kind
        name = (table.CustomCode() or b"")[:200].decode(errors="replace")
        return name if name == DETECTION else f"CUSTOM {name!r}"

    def operator(self, table: Any, kinds: list[str], tensors: int) -> FileOperator:
        kind = kinds[table.OpcodeIndex()]
        return FileOperator(
            kind,
            self.indices(table, "Inputs", tensors, -1),
            self.indices(table, "Outputs", tensors),
            self.indices(table, "Intermediates", tensors),
            self.custom_options(table) if kind == DETECTION else self.options(table),
        )

    def options(self, table: Any) -> dict[str, Any]:
        name, stored = _names(tflite.BuiltinOptions).get(table.BuiltinOptionsType(), ""), table.BuiltinOptions()
        if stored is None or not hasattr(tflite, name):
            return {}
        options = getattr(tflite, name)()
        options.Init(stored.Bytes, stored.Pos)
        values = {
            accessor.removesuffix("AsNumpy"): getattr(options, accessor)()
            for accessor in _accessors(getattr(tflite, name))
        }
        self.spend(sum(len(value) for value in values.values() if isinstance(value, np.ndarray | bytes)))
        return values

    def custom_options(self, table: Any) -> dict[str, Any]:
        entries = flexbuffers.GetRoot(self.vector(table, "CustomOptions").tobytes()).AsMap
        keys = entries.Keys
        self.spend(16 * len(keys))
        values = {keys[i].AsKey: entries[i] for i in range(len(keys))}
        return {key: value.Value for key, value in values.items() if value.IsNumeric or value.IsBool}
