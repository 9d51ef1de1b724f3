"""The base class of operators."""

import dataclasses
import functools
import inspect
import math
import typing
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast, dataclass_transform

import numpy as np

from refops.arrays import backends
from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import RefopsError, blame, expect
from refops.ops.core import fields
from refops.ops.core.call import Batch, Call, Check
from refops.ops.core.maths import Maths
from refops.ops.core.step import direct
from refops.storage import FLOAT32, INT32, INT64, Encoding, Tensor, TensorInfo, codec
from refops.storage.encoding import PLAIN, as_encoding
from refops.storage.tensor import unwrap, wrap

INDICES = "indices"  # an operand of this name is neither decoded nor part of the data


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Operator:
    """A frozen descriptor, built from keyword fields and called on its operands.

    A subclass annotates its fields and defines two methods with the same operands:

    - `infer_shape(self, x, ...)` takes a TensorInfo for each, refuses what is wrong, and gives the output's
      shape, or a list of shapes;
    - `kernel(self, xp, x, ...)` takes float32 arrays and gives the result, or a tuple of them.

    Everything else here has a default.
    """

    armnn: ClassVar[str] = ""
    """The Arm NN workloads that it covers, if not the one of its own name."""
    keywords: ClassVar[tuple[str, ...]] = ()
    """The operands that are given by name."""
    results: ClassVar[str] = "y"
    _key: ClassVar[str]

    if TYPE_CHECKING:
        infer_shape: ClassVar[Any]
        kernel: ClassVar[Any]
        __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, init=False, eq=False, frozen=True, kw_only=True)

    def __init__(self, *unnamed: Any, **given: Any) -> None:
        with blame(self.name):
            expect(not unnamed, "a field without a name", unnamed, "keyword fields; operands go in the call")
            declared = _fields(cast(type, type(self)))
            for name in given:
                expect(name in declared, "a field's name", repr(name), f"one of: {', '.join(declared) or 'none'}")
            for name, (hint, default) in declared.items():
                value = given.get(name, default)
                expect(value is not dataclasses.MISSING, name, "missing", "a value")
                vars(self)[name] = fields.settle(name, value, hint)
            self.validate()
        vars(self)["_key"] = repr(self)  # unlike the fields themselves, it tells -0.0 from 0.0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and type(self) is type(other) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def label(self) -> str:
        """The name, and the function where it has several."""
        variant = next((vars(self)[key] for key in ("operation", "function", "pool_type") if key in vars(self)), None)
        return f"{self.name}({variant})" if variant else self.name

    def __call__(
        self, *operands: Tensor, to: Any = None, arithmetic: str = "armnn", like: Array = None, **keywords: Tensor
    ) -> Any:
        """The result, in the encoding `to`, on the operands' array library (or that of `like`)."""
        try:
            named = tuple(name for name, operand in keywords.items() if operand is not None) if keywords else ()
            if operands and operands[-1] is None:
                operands = operands[:-1]
            arrays, described = [], []
            for operand in (*operands, *map(keywords.get, named)) if named else operands:
                data, encoding = unwrap(operand)
                arrays.append(data)
                described.append((data.shape, encoding))
            adapter = backends.common(arrays if like is None else [*arrays, unwrap(like)[0]])
            if to is not None and type(to) is not Encoding:
                to = _encodings(to)
            expect(isinstance(arithmetic, str), "arithmetic", arithmetic, "a name")
            encodings, run = direct(self, tuple(described), named, to, arithmetic, adapter)
            results = run(arrays)
        except RefopsError:
            with blame(self.name):
                raise
        return wrap(results[0], encodings[0]) if self.results == "y" else tuple(map(wrap, results, encodings))

    def infer(self, *operands: TensorInfo, to: Any = None, **keywords: TensorInfo) -> tuple[TensorInfo, ...]:
        """The outputs' shapes and encodings, without touching any data."""
        with blame(self.name):
            return self.bind((*operands, *keywords.values()), tuple(keywords), to).outputs

    def bind(self, inputs: Sequence[TensorInfo], keywords: Sequence[str] = (), to: Any = None) -> Call:
        """Validate a use of this operator. The last of the `inputs` are the operands named in `keywords`."""
        count = len(inputs) - len(keywords)
        for name in keywords:
            known = f"one of {', '.join(self.keywords)}" if self.keywords else "none but to and arithmetic"
            expect(name in self.keywords, "a keyword operand", repr(name), known)
        operands = dict(zip((*self._positional_names(count), *keywords), inputs, strict=True))
        for name, info in operands.items():
            expect(isinstance(info, TensorInfo), name, repr(info), "a TensorInfo")
            if name == INDICES:
                expect(info.encoding.is_integer, "the type of indices", info.encoding, "int32 or int64")
            else:
                self.check_type(name, info.encoding)
        shapes = self.infer_shape(*inputs[:count], **{name: operands[name] for name in keywords})
        shapes = shapes if isinstance(shapes, list) else [shapes]
        encodings = self.default_encodings(operands, shapes) if to is None else _encodings(to)
        if to is not None and not isinstance(to, list | tuple):
            encodings *= len(shapes)
        expect(len(encodings) == len(shapes), "the number of encodings in to", len(encodings), len(shapes))
        for encoding in encodings:
            self.check_type("to", encoding)
        return Call(self, tuple(operands), tuple(inputs), tuple(map(TensorInfo, shapes, encodings)))

    def _positional_names(self, count: int) -> list[str]:
        parameters = [p for p in operands_of(cast(type, type(self))) if p.kind is not p.VAR_KEYWORD]
        if parameters and parameters[0].kind is parameters[0].VAR_POSITIONAL:
            expect(count > 0, "the number of operands", count, "1 or more")
            return [f"x{i}" for i in range(count)]
        required = sum(p.default is p.empty for p in parameters)
        listed = ", ".join(p.name if p.default is p.empty else f"[{p.name}]" for p in parameters)
        expect(required <= count <= len(parameters), "the number of operands", count, listed or "none")
        return [p.name for p in parameters[:count]]

    # What a subclass may change

    @property
    def moves(self) -> bool:
        """Whether it only moves or selects values, so that its kernel can work on the stored ones."""
        return False

    @property
    def keeps_integers(self) -> bool:
        """Whether its kernel takes plain integers as they are, to stay exact."""
        return self.moves

    @property
    def tabulated(self) -> bool:
        """Whether it is a costly function of one element, better looked up when that has 8 bits."""
        return False

    @property
    def uses_libm(self) -> bool:
        """Whether results pass through exp, log or the like, which maths libraries round differently."""
        return self.tabulated

    def interior(self, call: Call) -> tuple[slice, ...]:
        """The part of the output that padding has no effect on."""
        return ()

    def validate(self) -> None:
        """Refuse fields that do not fit each other."""

    def check_type(self, name: str, encoding: Encoding) -> None:
        """Refuse a type for an operand, or for `to`."""
        expect(self.moves or encoding.dtype != "bool", f"the type of {name}", "bool", "a number type")

    def default_encodings(self, operands: dict[str, TensorInfo], shapes: list[Shape]) -> tuple[Encoding, ...]:
        """The outputs' encodings when there is no `to`."""
        encodings = _data_encodings(operands.items())
        if self.moves:
            return (holding(encodings),) * len(shapes)
        if self.keeps_integers and all(e.is_integer for e in encodings):
            return (holding(encodings),) * len(shapes)
        return (encodings[0] if encodings[0].is_float or holding(encodings).is_integer else FLOAT32,) * len(shapes)

    def as_computed(self, call: Call) -> Call:
        """The call with the encodings that the computation goes by, if not the tensors' own."""
        return call

    def domain(self, call: Call) -> Encoding:
        """The encoding that the kernel's operands are brought to."""
        shared = holding(_data_encodings(call.operands.items()))
        if self.moves or (self.keeps_integers and shared.is_integer and call.to.is_integer):
            return INT64 if shared.is_integer and call.to == INT64 else shared
        return FLOAT32

    def arrange(self, xp: Maths, name: str, operand: Array) -> Array:
        """Lay an operand out for the kernel. In a network this is done once for a constant."""
        return operand

    def batch(self, call: Call) -> Batch:
        """Lets samples be merged, and large tensors be cut into pieces."""
        return Batch()

    def checks(self, call: Call) -> list[Check]:
        if call.to != INT64 or self.moves:
            return []

        def too_wide(xp: Maths, *operands: Array) -> tuple[Array, Array]:
            if xp.iinfo(xp.adapter.dtype("int64")).bits == 64:
                return xp.asarray(False), xp.asarray(0)
            real = [
                x if name == INDICES else xp.cast(x, "float32") for name, x in zip(call.names, operands, strict=True)
            ]
            size = abs(call.apply(self.kernel, Maths(xp.adapter), tuple(real))[0])
            return (size >= 2.0**31) & xp.isfinite(size), xp.encode(xp.log2(size), INT32)

        return [Check("an int64 result is over 2^{}, expected one of 32 bits without JAX's 64-bit mode", too_wide)]

    # Decode, compute, encode

    def read(self, xp: Maths, call: Call, name: str, data: Array) -> Array:
        if name == INDICES:
            return data
        return self.arrange(xp, name, codec.recode(xp.adapter, data, call.operands[name].encoding, call.domain))

    def evaluate(self, xp: Maths, call: Call, operands: Arrays) -> Arrays:
        results = []
        for slot, y in enumerate(call.apply(self.kernel, xp, operands)):
            name = xp.adapter.type_name(y)
            source = call.domain if name == call.domain.storage else PLAIN[name]
            results.append(codec.recode(xp.adapter, y, source, call.outputs[slot].encoding))
        return tuple(results)


class Mover(Operator):
    """An operator that only moves or selects values."""

    @property
    def moves(self) -> bool:
        return True

    def default_encodings(self, operands: dict[str, TensorInfo], shapes: list[Shape]) -> tuple[Encoding, ...]:
        x = next(iter(operands.values()), None)
        if x is None or x.encoding.axis is None or len(operands) > 1 or not all(map(math.prod, [x.shape, *shapes])):
            return super().default_encodings(operands, shapes)
        # Move the scales as the values will move, and see whether they still follow one axis.
        scales = codec.decode(
            backends.HOST, np.ones(x.shape, x.dtype), Encoding("int32", x.encoding.scale, axis=x.encoding.axis)
        )
        moved = self.kernel(Maths(backends.HOST), scales)
        return tuple(_along_one_axis(y, x.encoding) for y in (moved if isinstance(moved, tuple) else [moved]))


def _along_one_axis(scales: Array, like: Encoding) -> Encoding:
    for axis in sorted(range(scales.ndim), key=lambda i: i != like.axis):
        rows = np.moveaxis(scales, axis, 0).reshape(scales.shape[axis], -1)
        if np.all(rows == rows[:, :1]) and rows.all():
            return Encoding(like.dtype, rows[:, 0], like.offset, axis)
    return FLOAT32


@functools.cache
def operands_of(kind: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(kind.infer_shape).parameters.values())[1:]


@functools.cache
def _fields(kind: Any) -> dict[str, tuple[Any, Any]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: (hints[field.name], field.default) for field in dataclasses.fields(kind)}


def _encodings(to: Any) -> tuple[Encoding, ...]:
    return tuple(as_encoding(item, "to") for item in (to if isinstance(to, list | tuple) else [to]))


def _data_encodings(operands: Iterable[tuple[str, TensorInfo]]) -> list[Encoding]:
    return [info.encoding for name, info in operands if name != INDICES] or [FLOAT32]


def holding(encodings: list[Encoding]) -> Encoding:
    """One encoding for the values of all of them, wherever each element may move."""
    if len(set(encodings)) == 1 and encodings[0].axis is None:
        return encodings[0]
    return INT64 if all(encoding.is_integer for encoding in encodings) else FLOAT32
