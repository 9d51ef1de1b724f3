"""Giving tensors of a .tflite file new values, with all else kept as it is, known to the reader or not.

A flatbuffer's references point only forward. So new tables go in front of the old file, and refer into it.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import flatbuffers
import numpy as np

from refops.arrays.adapter import Shape
from refops.errors import expect

_ALIGNMENT = 64  # the most that any runtime asks of a tensor's data
_REFERENCE = "reference"
# The fields of the schema's tables, in order, with the type of each.
_Fields = Mapping[str, str]
_MODEL: _Fields = {
    "version": "Uint32",
    **dict.fromkeys(["operator_codes", "subgraphs", "description", "buffers", "metadata_buffer"], _REFERENCE),
    **dict.fromkeys(["metadata", "signature_defs", "external_buffer_groups", "external_buffers"], _REFERENCE),
}
_SUBGRAPH: _Fields = {
    **dict.fromkeys(["tensors", "inputs", "outputs", "operators", "name"], _REFERENCE),
    "debug_metadata_index": "Int32",
}
_TENSOR: _Fields = {
    "shape": _REFERENCE,
    "type": "Int8",
    "buffer": "Uint32",
    "name": _REFERENCE,
    "quantization": _REFERENCE,
    "is_variable": "Bool",
    "sparsity": _REFERENCE,
    "shape_signature": _REFERENCE,
    "has_rank": "Bool",
    "variant_tensors": _REFERENCE,
    "external_buffer": "Uint32",
}
# The numbers of the two fields that count bytes from the start of the file.
_BUFFER_OFFSET, _LARGE_CUSTOM_OPTIONS_OFFSET = 1, 9


@dataclass(frozen=True)
class NewValue:
    shape: Shape
    data: bytes


def with_constants(content: bytes, graph: int, values: Mapping[int, NewValue], dropped: set[int]) -> bytes:
    """The file, where the tensors in `values` are dense constants with buffers of their own.

    The operators numbered in `dropped` are left out. All the numbers are those of the subgraph `graph`.
    """
    builder = flatbuffers.Builder()
    builder.Prep(_ALIGNMENT, 0)
    model = _Table(content, int.from_bytes(content[:4], "little"), _MODEL)
    subgraphs = model.tables("subgraphs", _SUBGRAPH)
    old_tensors, old_buffers = subgraphs[graph].tables("tensors", _TENSOR), model.tables("buffers", {})

    tensors, buffers = _references(old_tensors), _references(old_buffers)
    for i, value in values.items():
        shape = builder.CreateNumpyVector(np.array(value.shape, np.int32))
        tensors[i] = old_tensors[i].copy(builder, shape=shape, buffer=len(buffers), sparsity=None)
        buffers.append(_buffer(builder, value.data))
    operators = [table for i, table in enumerate(subgraphs[graph].tables("operators", {})) if i not in dropped]
    graphs = _references(subgraphs)
    graphs[graph] = subgraphs[graph].copy(
        builder, tensors=_vector(builder, tensors), operators=_vector(builder, _references(operators))
    )
    builder.Finish(model.copy(builder, subgraphs=_vector(builder, graphs), buffers=_vector(builder, buffers)), b"TFL3")

    front, rest = builder.Output(), bytearray(content)
    for position in set(_absolute_offsets(model)):
        (offset,) = struct.unpack_from("<Q", content, position)
        if offset > 1:  # 0 and 1 mean none
            struct.pack_into("<Q", rest, position, offset + len(front))
    return bytes(front + rest)


class _Table:
    def __init__(self, content: bytes, position: int, fields: _Fields) -> None:
        self.view = flatbuffers.Table(content, position)
        self.fields = fields

    def position(self, slot: int) -> int | None:
        """Where a field is in the file, unless it is left out."""
        offset: int = self.view.Offset(4 + 2 * slot)
        return self.view.Pos + offset if offset else None

    def tables(self, name: str, fields: _Fields) -> list["_Table"]:
        offset = self.view.Offset(4 + 2 * list(self.fields).index(name))
        start, count = (self.view.Vector(offset), self.view.VectorLen(offset)) if offset else (0, 0)
        return [_Table(self.view.Bytes, self.view.Indirect(start + 4 * i), fields) for i in range(count)]

    def copy(self, builder: flatbuffers.Builder, **changes: int | None) -> int:
        """A new table with the same fields but for `changes`, where None leaves one out."""
        vtable = self.view.Pos - self.view.Get(flatbuffers.number_types.SOffsetTFlags, self.view.Pos)
        count = self.view.Get(flatbuffers.number_types.VOffsetTFlags, vtable) // 2 - 2
        newer = [slot for slot in range(len(self.fields), count) if self.position(slot)]
        expect(not newer, "the file's schema", "newer than refops'", "one whose every field can be kept")
        builder.StartObject(len(self.fields))
        for slot, (name, kind) in enumerate(self.fields.items()):
            value = changes[name] if name in changes else self._value(slot, kind)
            if value is not None:
                prepend = getattr(builder, f"Prepend{'UOffsetTRelative' if kind == _REFERENCE else kind}Slot")
                prepend(slot, value, None)
        return int(builder.EndObject())

    def _value(self, slot: int, kind: str) -> int | None:
        position = self.position(slot)
        if position is None:
            return None
        if kind == _REFERENCE:
            return -int(self.view.Indirect(position))
        return int(self.view.Get(getattr(flatbuffers.number_types, f"{kind}Flags"), position))


def _references(tables: Sequence[_Table]) -> list[int]:
    """A builder counts back from its end, where the old file will start, so places in that are negative."""
    return [-table.view.Pos for table in tables]


def _vector(builder: flatbuffers.Builder, references: Sequence[int]) -> int:
    builder.StartVector(4, len(references), 4)
    for reference in reversed(references):
        builder.PrependUOffsetTRelative(reference)
    return int(builder.EndVector())


def _buffer(builder: flatbuffers.Builder, data: bytes) -> int:
    builder.Prep(_ALIGNMENT, len(data))
    vector = builder.CreateByteVector(data)
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, None)
    return int(builder.EndObject())


def _absolute_offsets(model: _Table) -> Iterator[int]:
    """Where the file says how far from its start something is, as it does for data after the flatbuffer."""
    yield from filter(None, (buffer.position(_BUFFER_OFFSET) for buffer in model.tables("buffers", {})))
    for subgraph in model.tables("subgraphs", _SUBGRAPH):
        yield from filter(None, (op.position(_LARGE_CUSTOM_OPTIONS_OFFSET) for op in subgraph.tables("operators", {})))
