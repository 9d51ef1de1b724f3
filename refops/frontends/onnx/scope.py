"""A graph's tensors while its nodes are converted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from refops import ops, text
from refops.errors import RefopsError
from refops.frontends.assembly import Assembly, Constant, Value
from refops.frontends.listing import AfterProblem
from refops.frontends.onnx import terms, types
from refops.frontends.onnx.file import FileGraph
from refops.frontends.onnx.terms import Application, Operand, Term
from refops.storage import Encoding


@dataclass(eq=False)
class Dequantized:
    """The real values of some codes. They become a layer only if something reads them that cannot take the codes."""

    codes: Value
    to: Encoding
    real: Value | None = None


class Scope:
    """The model's graph, or a branch. One that becomes part of an `outer` graph also sees that graph's names."""

    def __init__(
        self, graph: FileGraph, opset: int, assembly: Assembly, outer: "Scope | None" = None, depth: int = 0
    ) -> None:
        self.graph, self.opset, self.assembly, self.outer = graph, opset, assembly, outer
        self.depth: int = outer.depth + 1 if outer else depth
        self.values: dict[str, Value | Dequantized | None] = {}
        """None is the output of a node that was refused."""
        self._constants: dict[tuple[int, object], Constant] = {}

    def find(self, name: str) -> Value | Dequantized:
        if name not in self.values:
            if name in self.graph.initializers:
                self.values[name] = types.constant_of(self.graph.initializers[name], name, self.assembly.limits)
            elif self.outer:
                return self.outer.find(name)
            else:
                label = repr(text.shortened(name))
                raise RefopsError(f"tensor {label} is used before it is computed: the graph has a cycle or a gap")
        value = self.values[name]
        if value is None:
            raise AfterProblem
        return value

    def value(self, name: str) -> Value:
        found = self.find(name)
        if not isinstance(found, Dequantized):
            return found
        if found.real is None:
            found.real = self.add({name: terms.apply(ops.Dequantize(), found.codes, to=found.to)})[name]
        return found.real

    def add(self, results: Mapping[str, Operand]) -> dict[str, Value]:
        """Adds the layers that some terms stand for. Those between get names that start with the first result's."""
        stem = next(iter(results), "")
        names = {x: name for name, x in reversed(list(results.items())) if isinstance(x, Term)}
        added: dict[Term, Value] = {}
        for source in _in_order(list(names)):
            outputs = [Term(source, slot) for slot in range(len(source.call.outputs))]
            role = f"{stem}/{source.call.op.variant or source.call.op.name.lower()}"
            labels = [self._own(names[y]) if y in names else self.assembly.fresh(role) for y in outputs]
            added.update(zip(outputs, self._layer(source, labels, added), strict=True))
        values = {name: added[x] if isinstance(x, Term) else x for name, x in results.items()}
        return {name: self._named(x, name) for name, x in values.items()}

    def intermediate(self, x: Operand, stem: str, name: str | None = None) -> Value:
        """Codes that stand behind the tensor `stem`, under the file's name for them, if it has one."""
        if isinstance(x, Constant) or (name is None and not isinstance(x, Term)):
            return x
        name = name or self.assembly.fresh(f"{stem}/codes")
        return self.add({name: x})[name]

    def _layer(self, source: Application, labels: list[str], added: Mapping[Term, Value]) -> Sequence[Value]:
        call, operands = source.call, {}
        for role, x in zip(call.names, source.operands, strict=True):
            operands[role] = added[x] if isinstance(x, Term) else self._shared(x, f"{labels[0]}/{role}")
        keywords = {role: operands.pop(role) for role in call.names if role in call.op.keywords}
        outputs = {label: y.encoding for label, y in zip(labels, call.outputs, strict=True)}
        activation = cast(ops.Activation | None, call.activation)
        return self.assembly.add(
            call.op, list(operands.values()), keywords, outputs=outputs, name=labels[0], activation=activation
        )

    def _shared(self, x: Value, role: str) -> Value:
        """Nodes that read one of the file's constants in the same way share it."""
        if not isinstance(x, Constant):
            return x
        if not x.name:
            return Constant(self.assembly.fresh(role), x.value, is_fixed=True)
        memory = x.data.__array_interface__
        return self._constants.setdefault((memory["data"][0], (x.name, x.info, memory["strides"])), x)

    def _named(self, x: Value, name: str) -> Value:
        if isinstance(x, Constant):
            return Constant(name, x.value)
        if x.name == name or self.outer:
            return x
        copy = ops.Reshape(shape=x.shape)  # each of the file's names is a tensor's
        return self.assembly.add(copy, [x], {}, outputs={name: x.encoding}, name=name)[0]

    def _own(self, name: str) -> str:
        """A branch's names may be used again outside it."""
        return self.assembly.fresh(name) if self.outer else name


def _in_order(results: list[Term]) -> list[Application]:
    """Each after those that it reads. A formula can be as deep as a node has inputs, so this does not recurse."""
    done: dict[Application, None] = {}  # an ordered set
    waiting = [x.source for x in reversed(results)]
    while waiting:
        needed = [x.source for x in waiting[-1].operands if isinstance(x, Term) and x.source not in done]
        if needed:
            waiting += reversed(needed)
        else:
            done[waiting.pop()] = None
    return list(done)
