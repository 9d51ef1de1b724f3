"""Operators that call subgraphs. The variables that those use go in and out as further operands and results."""

from collections.abc import Sequence

import numpy as np

from refops import ops
from refops.errors import expect
from refops.frontends.assembly import Constant, Value
from refops.frontends.listing import AfterProblem
from refops.frontends.tflite import calls
from refops.frontends.tflite.conversion import convert
from refops.frontends.tflite.node import Node, builtin
from refops.frontends.tflite.subgraph import Subgraph
from refops.network import Composite, If, Network, NetworkBuilder, While
from refops.storage import BOOL, Encoding, TensorInfo


class _Call:
    """What an operator hands to its subgraphs. A slot is a place among their inputs."""

    def __init__(self, node: Node, unchanged: Sequence[int] | None = None) -> None:
        """`unchanged` has the slots whose values stay as they were passed, if not all do."""
        self.node, self.outer = node, node.subgraph
        passed = calls.arguments(node.operator)
        expect(-1 not in passed, "an input", "missing", "a tensor")
        self.count = len(passed)
        self.handles = calls.passed_handles(node.operator, self.outer.handles)
        self.values = {
            slot: self.outer.value(i, scaled=True) for slot, i in enumerate(passed) if slot not in self.handles
        }

        # Shapes inside may depend on integers that are passed, so those go in as constants. One operand must stay.
        self.constants: dict[int, Constant] = {}
        for slot in range(self.count) if unchanged is None else unchanged:
            known = self.outer.assembly.known(self.values[slot]) if slot in self.values else None
            if known and known.encoding.is_integer and len(self.values) > 1:
                self.constants[slot] = known
                del self.values[slot]

        reaches = [self.outer.loading.calls.reach(number, self.handles) for number in calls.callees(node.operator)]
        used = dict.fromkeys(variable for reach in reaches for variable in reach.used)
        self.assigned = {variable for reach in reaches for variable in reach.assigned}
        self.variables = {variable: self.outer.variable(variable) for variable in used}

    @property
    def operands(self) -> list[Value]:
        return [*self.values.values(), *self.variables.values()]

    def network(self, number: int, results: Sequence[int], to: Sequence[Encoding], *, carries: bool = True) -> Network:
        """A subgraph, with some of its outputs in the encodings `to`, and then, if it `carries` them, the variables."""
        inner = self._entered(number)
        outputs = convert(inner, results)
        if outputs is None:
            raise AfterProblem
        if carries:
            outputs += map(inner.variable, self.variables)
            to = [*to, *(value.encoding for value in self.variables.values())]
        return inner.assembly.build([inner.as_encoded(y, encoding) for y, encoding in zip(outputs, to, strict=True)])

    def _entered(self, number: int) -> Subgraph:
        inner = Subgraph(self.outer.loading, number, is_called=True)
        inputs, builder = inner.graph.inputs, inner.assembly.builder
        expect(len(inputs) == self.count, f"the number of inputs of subgraph {number}", len(inputs), self.count)
        inner.handles |= {inputs[slot]: resource for slot, resource in self.handles.items()}
        for slot, value in {**self.values, **self.constants}.items():
            i = inputs[slot]
            inner.resized |= value.shape != inner.graph.tensors[i].shape
            if slot in self.constants:
                inner.values[i] = Constant(inner.names[i], self.constants[slot].value)
            else:
                is_same = value.encoding == inner.encoding(i)
                x = builder.input(
                    inner.names[i] if is_same else inner.assembly.fresh(f"{inner.names[i]}/passed"), value.info
                )
                inner.values[i] = inner.as_encoded(x, inner.encoding(i))
        for variable, value in self.variables.items():
            inner.variables[variable] = builder.input(inner.assembly.fresh(f"{variable}/passed"), value.info)
        return inner

    def emit(self, op: Composite | If | While, *first: Value, outputs: Sequence[int]) -> None:
        states = [value.encoding for value in self.variables.values()]
        results = self.node.emit(op, *first, *self.operands, outputs=[*outputs, *states])
        for variable, value in zip(self.variables, results[len(outputs) :], strict=True):
            if variable in self.assigned:
                self.outer.variables[variable] = value

    def branch(self, number: int) -> Network:
        """A subgraph whose outputs are the operator's."""
        outputs = self.node.operator.outputs
        _check_outputs(self.node, number, len(outputs))
        return self.network(number, range(len(outputs)), [self.outer.encoding(i) for i in outputs])


def _check_outputs(node: Node, number: int, count: int) -> None:
    found = len(node.subgraph.loading.file.graph(number).outputs)
    expect(found == count, f"the number of outputs of subgraph {number}", found, count)


@builtin("STABLEHLO_COMPOSITE")
def _composite(node: Node) -> None:
    call, title = _Call(node), (node.options.get("Name") or b"")[:80].decode(errors="replace")
    (number,) = calls.callees(node.operator)
    call.emit(Composite(body=call.branch(number), title=title), outputs=node.operator.outputs)


@builtin("IF")
def _if(node: Node) -> None:
    call, condition, numbers = _Call(node), node.scalar(0), calls.callees(node.operator)
    known = node.subgraph.assembly.known(condition)
    if not node.operator.outputs and not call.variables:
        return
    if known and known.encoding == BOOL and call.operands:  # the other branch may not even fit these shapes
        call.emit(Composite(body=call.branch(numbers[0] if known.data else numbers[1])), outputs=node.operator.outputs)
    else:
        then_branch, else_branch = map(call.branch, numbers)
        call.emit(If(then_branch=then_branch, else_branch=else_branch), condition, outputs=node.operator.outputs)


@builtin("STABLEHLO_CASE")
def _case(node: Node) -> None:
    call, index = _Call(node), node.as_indices(node.scalar(0))
    branches = [call.branch(number) for number in calls.callees(node.operator)]
    expect(branches, "the number of branches", 0, "1 or more")
    zero, last = (np.array(number, index.info.dtype) for number in (0, len(branches) - 1))
    index = node.step(ops.Select(), node.step(ops.Comparison(operation="less"), index, zero), last, index)
    call.emit(Composite(body=_switch(branches, 0, index.info), title="case"), index, outputs=node.operator.outputs)


def _switch(branches: Sequence[Network], first: int, index: TensorInfo) -> Network:
    """A network of an index and the branches' inputs, which halves the branches until one is left."""
    builder, half = NetworkBuilder(), len(branches) // 2
    chosen = builder.input("index", index)
    x = [builder.input(f"x{slot}", tensor.info) for slot, tensor in enumerate(branches[0].inputs)]
    if not half:
        return builder.build(builder.add(Composite(body=branches[0]), *x))
    is_lower = builder.add(ops.Comparison(operation="less"), chosen, np.array(first + half, index.dtype))
    lower, upper = _switch(branches[:half], first, index), _switch(branches[half:], first + half, index)
    return builder.build(builder.add(If(then_branch=lower, else_branch=upper), is_lower, chosen, *x))


@builtin("WHILE")
def _while(node: Node) -> None:
    subgraph, outputs, (test, step) = node.subgraph, node.operator.outputs, calls.callees(node.operator)
    expect(len(outputs) == len(node.operator.inputs), "the number of outputs", len(outputs), "that of the inputs")
    _check_outputs(node, test, 1)
    _check_outputs(node, step, len(outputs))
    graph = subgraph.loading.file.graph(step)
    unchanged = [slot for slot, (i, j) in enumerate(zip(graph.inputs, graph.outputs, strict=False)) if i == j]
    call = _Call(node, unchanged)
    expect(call.handles.keys() <= set(unchanged), "a variable's handle", "changed by the loop", "the same each time")
    assigns = subgraph.loading.calls.reach(test, call.handles).assigned
    expect(not assigns, "the condition", "one that assigns a variable", "one that only reads")

    # The results have the encodings that the file gives them, so the operands must have those too.
    call.values = {slot: subgraph.as_encoded(x, subgraph.encoding(outputs[slot])) for slot, x in call.values.items()}
    op = While(
        condition=call.network(test, [0], [BOOL], carries=False),
        body=call.network(step, list(call.values), [x.encoding for x in call.values.values()]),
        max_iterations=subgraph.loading.limits.iterations,
    )
    call.emit(op, outputs=[outputs[slot] for slot in call.values])
    subgraph.handles |= {outputs[slot]: resource for slot, resource in call.handles.items()}
    for slot, constant in call.constants.items():
        node.give(constant, slot)
