"""The flatbuffer, read into plain values. Nothing past this module touches the file's offsets."""

import contextlib
import dataclasses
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
from refops.frontends.tflite.file import FileGraph, FileModel, FileOperator, FileSignature, FileTensor, Level, Sparsity

MOST_AXES = 16
_DEEPEST_OPTION = 8
# The schema has these since the `tflite` package was made.
_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_CASE, _CASE_OPTIONS = 209, 23  # in BuiltinOperator and BuiltinOptions2
_BLOCKWISE = 2  # in QuantizationDetails


def read(content: bytes) -> FileModel:
    expect(content[4:8] == b"TFL3", "the file identifier", content[4:8], "b'TFL3', that of a .tflite model")
    with _refusing("the file is truncated or damaged"):
        return _Reader(content).model()


def read_custom_options(content: bytes) -> dict[str, Any]:
    """A custom operator's options, which converters write as a FlexBuffers map."""
    budget = _Budget(content)

    def value(item: Any, depth: int) -> Any:
        if depth > _DEEPEST_OPTION:
            raise ValueError("they are nested too deeply")
        if item.IsMap:
            entries = item.AsMap
            keys = [entries.Keys[i].AsKey for i in range(budget.spend(len(entries)))]
            budget.spend(sum(map(len, keys)))
            return {key: value(entries[i], depth + 1) for i, key in enumerate(keys)}
        if item.IsVector or item.IsTypedVector:
            items = item.AsVector if item.IsVector else item.AsTypedVector
            return [value(items[i], depth + 1) for i in range(budget.spend(len(items)))]
        plain = item.Value
        budget.spend(len(plain) if isinstance(plain, str | bytes | bytearray) else 0)
        return plain

    with _refusing("its options are no FlexBuffers map"):
        return dict(value(flexbuffers.GetRoot(content), 0).items()) if content else {}


@contextlib.contextmanager
def _refusing(why: str) -> Iterator[None]:
    try:
        yield
    except RefopsError:
        raise
    except (struct.error, LookupError, TypeError, ValueError, OverflowError, AttributeError, AssertionError) as error:
        raise RefopsError(f"{why} ({error})") from error


class _Budget:
    """Tables can share vectors, so a small file could otherwise describe a huge model."""

    def __init__(self, content: bytes) -> None:
        self.left = 4 * len(content)

    def spend(self, size: int) -> int:
        self.left -= size
        if self.left < 0:
            raise ValueError("it lists more than it can hold")
        return size


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


@functools.cache
def _accessors(kind: Any) -> list[str]:
    functions = {name: f for name, f in vars(kind).items() if inspect.isfunction(f)}
    return [name for name, f in functions.items() if f.__code__.co_argcount == 1 and not name.endswith("Length")]


def _integer_field(table: Any, number: int) -> int:
    """A field that the `tflite` package has no accessor for."""
    return int(table.GetSlot(4 + 2 * number, 0, flatbuffers.number_types.Int32Flags))


def _member(name: str, stored: Any) -> Any:
    """The table that a union holds."""
    table = getattr(tflite, name)()
    table.Init(stored.Bytes, stored.Pos)
    return table


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.root = content, tflite.Model.GetRootAs(content, 0)
        self.spend = _Budget(content).spend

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

    def text(self, stored: bytes | None) -> str:
        self.spend(len(stored or b""))
        return (stored or b"").decode(errors="replace")

    def indices(self, owner: Any, field: str, count: int, lowest: int = 0) -> tuple[int, ...]:
        values = tuple(self.vector(owner, field).tolist())
        if not all(lowest <= i < count for i in values):
            raise ValueError(f"its {field.lower()} name a tensor that it lacks")
        return values

    def model(self) -> FileModel:
        expect(self.root.Version() == 3, "the schema's version", self.root.Version(), 3)
        expect(self.root.SubgraphsLength(), "the number of subgraphs", 0, "1 or more")
        kinds = [self.kind(table) for table in self.tables(self.root, "OperatorCodes")]
        graphs = [self.graph(table, kinds) for table in self.tables(self.root, "Subgraphs")]
        return FileModel(graphs, [self.signature(table, graphs) for table in self.tables(self.root, "SignatureDefs")])

    def graph(self, table: Any, kinds: list[tuple[str, str | None]]) -> FileGraph:
        stored = list(self.tables(table, "Tensors"))
        tensors = [self.tensor(tensor) for tensor in stored]
        tensors = [self.with_details(x, at.Quantization(), tensors) for x, at in zip(tensors, stored, strict=True)]
        operators = [self.operator(operator, kinds, len(tensors)) for operator in self.tables(table, "Operators")]
        inputs, outputs = (self.indices(table, side, len(tensors)) for side in ("Inputs", "Outputs"))
        return FileGraph(tensors, operators, inputs, outputs)

    def signature(self, table: Any, graphs: list[FileGraph]) -> FileSignature:
        number = table.SubgraphIndex()
        inputs, outputs = (
            {self.text(entry.Name()): entry.TensorIndex() for entry in self.tables(table, side)}
            for side in ("Inputs", "Outputs")
        )
        if max([-1, *inputs.values(), *outputs.values()]) >= len(graphs[number].tensors):
            raise ValueError("a signature names a tensor that it lacks")
        return FileSignature(self.text(table.SignatureKey()), number, inputs, outputs)

    # Tensors

    def tensor(self, table: Any) -> FileTensor:
        name, quantization = self.text(table.Name()), table.Quantization()
        shape, signature = (tuple(self.vector(table, field).tolist()) for field in ("Shape", "ShapeSignature"))
        expect(len(shape) <= MOST_AXES, f"the rank of tensor {name[:80]!r}", len(shape), f"at most {MOST_AXES}")
        return FileTensor(
            name=name,
            type=(_names(tflite.TensorType) | _NEWER_TYPES).get(table.Type(), f"number {table.Type()}"),
            shape=shape,
            signature=signature,
            data=self.buffer(table.Buffer()),
            scales=self.vector(quantization, "Scale"),
            offsets=self.vector(quantization, "ZeroPoint"),
            axis=quantization.QuantizedDimension() if quantization else 0,
            block=None,
            sparsity=table.Sparsity() and self.sparsity(table.Sparsity()),
            is_variable=table.IsVariable(),
            unsupported=("kept in another file",) if _integer_field(table._tab, 10) else (),
        )

    def with_details(self, tensor: FileTensor, quantization: Any, tensors: list[FileTensor]) -> FileTensor:
        """Blocks' scales and zero points are tensors of their own."""
        if not quantization or not quantization.DetailsType():
            return tensor
        if quantization.DetailsType() != _BLOCKWISE:
            return dataclasses.replace(tensor, unsupported=("quantized in a custom way, or along several axes",))

        def values(number: int) -> Array:
            source = tensors[number]
            if number < 0 or source.data is None:
                raise ValueError("the scales or zero points of blocks are no constant")
            self.spend(len(source.data))
            return source.data.view(np.dtype(source.type.lower()))

        scales, offsets, block = (_integer_field(quantization.Details(), field) for field in range(3))
        has_offsets = offsets >= 0 and tensors[offsets].data is not None and "INT" in tensors[offsets].type
        return dataclasses.replace(
            tensor,
            scales=values(scales).astype(np.float32),
            offsets=values(offsets) if has_offsets else np.zeros(0, int),
            block=block,
        )

    def sparsity(self, table: Any) -> Sparsity:
        def positions(level: Any, field: str) -> Array | None:
            if level.Format() == tflite.DimensionType.DENSE:
                return None
            kind = _names(tflite.SparseIndexVector)[getattr(level, f"{field}Type")()]
            return self.vector(_member(kind, getattr(level, field)()), "Values").astype(np.int64)

        levels = [
            Level(level.DenseSize(), positions(level, "ArraySegments"), positions(level, "ArrayIndices"))
            for level in self.tables(table, "DimMetadata")
        ]
        order, blocked = (tuple(self.vector(table, field).tolist()) for field in ("TraversalOrder", "BlockMap"))
        return Sparsity(order, blocked, tuple(levels))

    def buffer(self, number: int) -> Array | None:
        if number >= max(self.root.BuffersLength(), 1):
            raise ValueError("a tensor names a buffer that it lacks")
        table = self.root.Buffers(number) if self.root.BuffersLength() else None
        if table and table.Offset() > 1:  # kept after the flatbuffer, as in models over 2 GiB
            return np.frombuffer(self.content, np.uint8, table.Size(), table.Offset())
        return table.DataAsNumpy() if table and table.DataLength() else None

    # Operators

    def kind(self, table: Any) -> tuple[str, str | None]:
        """What to call an operator, and its own name if it is a custom one."""
        # Old files have only the 8-bit field, and some new ones only the wide one.
        code = max(_integer_field(table._tab, 3), table.DeprecatedBuiltinCode())
        kind = (_names(tflite.BuiltinOperator) | {_CASE: "STABLEHLO_CASE"}).get(code, f"builtin number {code}")
        if kind != "CUSTOM":
            return kind, None
        name = self.text(table.CustomCode())
        return f"CUSTOM {name[:80]!r}", name

    def operator(self, table: Any, kinds: list[tuple[str, str | None]], tensors: int) -> FileOperator:
        kind, custom_name = kinds[table.OpcodeIndex()]
        options_type, options = self.options(table)
        return FileOperator(
            kind=kind,
            inputs=self.indices(table, "Inputs", tensors, -1),
            outputs=self.indices(table, "Outputs", tensors),
            intermediates=self.indices(table, "Intermediates", tensors),
            options=options,
            options_type=options_type,
            custom_name=custom_name,
            custom_options=self.vector(table, "CustomOptions").tobytes(),
        )

    def options(self, table: Any) -> tuple[str, dict[str, Any]]:
        union = "BuiltinOptions2" if table.BuiltinOptions2Type() else "BuiltinOptions"
        name = _names(getattr(tflite, union)).get(getattr(table, f"{union}Type")(), "")
        stored = getattr(table, union)()
        if stored is not None and table.BuiltinOptions2Type() == _CASE_OPTIONS:  # laid out as this older table is
            return "StablehloCaseOptions", {"Branches": self.vector(_member("Int32Vector", stored), "Values")}
        if stored is None or not hasattr(tflite, name):
            return "", {}
        options = _member(name, stored)
        values = {
            accessor.removesuffix("AsNumpy"): getattr(options, accessor)()
            for accessor in _accessors(getattr(tflite, name))
        }
        self.spend(sum(len(value) for value in values.values() if isinstance(value, np.ndarray | bytes)))
        return name, values
