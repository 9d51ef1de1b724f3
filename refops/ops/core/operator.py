"""The base class of operators, and a validated use of one."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast, dataclass_transform

from refops.arrays.adapter import Array, Arrays, Shape
from refops.errors import RefopsError, blame, expect, refusal
from refops.ops.core import fields, moved_scales, rules
from refops.ops.core.maths import Maths
from refops.ops.core.rules import CONTROLS, Encodings, Rule
from refops.storage import FLOAT32, INT32, Encoding, Tensor, TensorInfo
from refops.storage.tensor import as_encoding


class Batch(NamedTuple):
    """The leading axes along which each index of some operands gives that index of the outputs, alone."""

    axes: int = 0
    operands: tuple[str, ...] = ("x",)


class Check(NamedTuple):
    """A condition on the stored values of one operand."""

    operand: str
    find: Callable[[Maths, Array], tuple[Array, Array]]
    """Gives where they are at fault, and the integers to report there."""
    explain: Callable[[int], str]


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
    own_kernel: ClassVar[Any] = None
    """A kernel that serves it in every arithmetic, as for control flow."""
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
    def variant(self) -> str | None:
        """Its function, where the class has several."""
        return next((vars(self)[key] for key in ("operation", "function", "pool_type") if key in vars(self)), None)

    @property
    def label(self) -> str:
        return f"{self.name}({self.variant})" if self.variant else self.name

    def __call__(
        self, *operands: Tensor, to: Any = None, arithmetic: Any = "armnn", like: Array = None, **keywords: Tensor
    ) -> Any:
        """The result, in the encoding `to`, on the operands' array library (or that of `like`)."""
        try:
            return _direct()(self, operands, keywords, to, arithmetic, like)
        except RefopsError:
            with blame(self.name):
                raise

    def infer(self, *operands: TensorInfo, to: Any = None, **keywords: TensorInfo) -> tuple[TensorInfo, ...]:
        """The outputs' shapes and encodings, without touching any data."""
        with blame(self.name):
            return self.bind((*operands, *keywords.values()), tuple(keywords), to).outputs

    def bind(self, inputs: Sequence[TensorInfo], keywords: Sequence[str] = (), to: Any = None) -> "Call":
        """Validate a use of this operator. The last of the `inputs` are the operands named in `keywords`."""
        count, rule = len(inputs) - len(keywords), self.rule
        for name in keywords:
            known = f"one of {', '.join(self.keywords)}" if self.keywords else "none but to and arithmetic"
            expect(name in self.keywords, "a keyword operand", repr(name), known)
        operands = dict(zip((*_positional_names(self, count), *keywords), inputs, strict=True))
        for name, info in operands.items():
            expect(isinstance(info, TensorInfo), name, repr(info), "a TensorInfo")
            CONTROLS.get(name, rule.takes).check(f"the type of {name}", info.encoding)

        shapes = self.infer_shape(*inputs[:count], **{name: operands[name] for name in keywords})
        shapes = shapes if isinstance(shapes, list) else [shapes]
        if to is None:
            encodings = _default_encodings(self, operands, shapes)
        else:
            encodings = as_encodings(to) if isinstance(to, list | tuple) else as_encodings(to) * len(shapes)
        expect(len(encodings) == len(shapes), "the number of encodings in to", len(encodings), len(shapes))
        for slot, encoding in enumerate(encodings):
            (rules.INTEGERS if slot in rule.positions else rule.gives).check("the type of to", encoding)
        return Call(self, tuple(operands), tuple(inputs), tuple(map(TensorInfo, shapes, encodings)))

    # What a subclass may change

    @property
    def rule(self) -> Rule:
        """Which encodings it takes, computes in, and gives."""
        return rules.REAL

    @property
    def tabulated(self) -> bool:
        """Whether it is a costly function of one element, better looked up when that has 8 bits."""
        return False

    def validate(self) -> None:
        """Refuse fields that do not fit each other."""

    def checks(self, call: "Call") -> list[Check]:
        """What operands' values must be."""
        return []

    def arrange(self, xp: Maths, name: str, operand: Array) -> Array:
        """Lay an operand out for the kernel. In a network this is done once for a constant."""
        return operand

    def batch(self, call: "Call") -> Batch:
        """Lets samples be merged, and large tensors be cut into pieces."""
        return Batch()


class Mover(Operator):
    """An operator that only moves values."""

    @property
    def rule(self) -> Rule:
        return rules.MOVES


@dataclass(frozen=True)
class Call:
    """A validated use of an operator: all that is known about it before there are values."""

    op: Operator
    names: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    then: "Call | None" = None
    """A fused activation's call on the stored output."""
    computed: frozenset[str] = frozenset()
    """In a network, the operands that depend on its inputs or its state. The others are constants."""
    irregular: bool = False
    """Whether a model's file has it in a form that engines do not speed up, as with sizes that are computed."""
    repeats_operand: bool = False
    """In a network, whether one tensor is more than one of its operands."""

    operands: Mapping[str, TensorInfo] = field(init=False, compare=False, repr=False)
    data: rules.Operands = field(init=False, compare=False, repr=False)
    """The encodings of the operands that hold values, and do not only steer."""
    to: Encoding = field(init=False, compare=False, repr=False)
    """The first output's encoding."""
    domain: Encoding = field(init=False, compare=False, repr=False)
    """The encoding that the operator's own kernel works in."""

    def __post_init__(self) -> None:
        operands = dict(zip(self.names, self.inputs, strict=True))
        data, to = _data(operands), self.outputs[0].encoding
        vars(self).update(operands=operands, data=data, to=to, domain=self.op.rule.domain(data, to))

    @property
    def activation(self) -> Operator | None:
        return self.then.op if self.then else None

    @property
    def encodings(self) -> set[Encoding]:
        """Those of the data, in and out."""
        return {*self.data.values(), *(y.encoding for y in self.outputs)}

    @property
    def is_quantized(self) -> bool:
        return any(encoding.is_quantized for encoding in self.encodings)

    def with_activation(self, activation: Operator | None) -> "Call":
        return replace(self, then=activation.bind(self.outputs, to=self.to) if activation else None)

    def as_computed(self) -> "Call":
        """The call with the encodings that the computation goes by."""
        if _moved(self.op, self.inputs) != tuple(y.encoding for y in self.outputs):
            return self.as_viewed()
        codes = rules.codes_of(self.to)  # the scales have moved already
        inputs, outputs = (tuple(TensorInfo(x.shape, codes) for x in side) for side in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs)

    def as_viewed(self) -> "Call":
        """The call on what the operator takes its operands to mean, which for some is their codes."""
        view = self.op.rule.view
        if view is None:
            return self
        data, to = view(self.data, self.to)
        inputs = tuple(TensorInfo(x.shape, data.get(name, x.encoding)) for name, x in self.operands.items())
        return replace(self, inputs=inputs, outputs=(TensorInfo(self.outputs[0].shape, to),))

    def apply(self, function: Callable[..., Any], xp: Maths, operands: Mapping[str, Array]) -> Arrays:
        """`function(xp, *operands)`, with the keyword operands by name, and a tuple for a result."""
        keywords = self.op.keywords
        if keywords:
            positional = [operands[name] for name in self.names if name not in keywords]
            result = function(xp, *positional, **{name: operands[name] for name in self.names if name in keywords})
        else:
            result = function(xp, *[operands[name] for name in self.names])
        return result if isinstance(result, tuple) else (result,)


@functools.cache
def _direct() -> Callable[..., Any]:
    """`op(x)` needs an arithmetic, and arithmetics are built on operators: the one import against the layers."""
    from refops.arithmetics.direct import call_directly

    return call_directly


@functools.cache
def operands_of(kind: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(kind.infer_shape).parameters.values())[1:]


def as_encodings(to: Any) -> Encodings:
    return tuple(as_encoding(item, "to") for item in (to if isinstance(to, list | tuple) else [to]))


@functools.cache
def _fields(kind: Any) -> dict[str, tuple[Any, Any]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: (hints[field.name], field.default) for field in dataclasses.fields(kind)}


def _positional_names(op: Operator, count: int) -> list[str]:
    parameters = [p for p in operands_of(cast(type, type(op))) if p.kind is not p.VAR_KEYWORD]
    if parameters and parameters[-1].kind is parameters[-1].VAR_POSITIONAL:
        *fixed, _ = (p.name for p in parameters)
        expect(count > 0, "the number of operands", count, "1 or more")
        return [*fixed, *(f"x{i}" for i in range(count - len(fixed)))]
    required = sum(p.default is p.empty for p in parameters)
    listed = ", ".join(p.name if p.default is p.empty else f"[{p.name}]" for p in parameters)
    expect(required <= count <= len(parameters), "the number of operands", count, listed or "none")
    return [p.name for p in parameters[:count]]


def _data(operands: Mapping[str, TensorInfo]) -> rules.Operands:
    return {name: x.encoding for name, x in operands.items() if name not in CONTROLS}


def _default_encodings(op: Operator, operands: Mapping[str, TensorInfo], shapes: list[Shape]) -> Encodings:
    rule = op.rule
    if rule.default is None:
        raise refusal("to", "missing", rule.gives.expected)
    if moved := _moved(op, tuple(operands.values())):
        return tuple(encoding or FLOAT32 for encoding in moved)
    default = rule.default(_data(operands))
    if isinstance(default, tuple):
        return default
    return tuple(INT32 if slot in rule.positions else default for slot in range(len(shapes)))


def _moved(op: Operator, inputs: tuple[TensorInfo, ...]) -> tuple[Encoding | None, ...]:
    """What becomes of scales for an axis or for blocks, if the operator moves them with the codes."""
    return moved_scales.follow(op, inputs) if op.rule.rearranges and moved_scales.can_move(inputs) else ()
