"""If."""

from refops.errors import expect
from refops.frontends.assembly import Assembly, Constant, Value
from refops.frontends.onnx.conversion import convert
from refops.frontends.onnx.file import FileGraph
from refops.frontends.onnx.node import Node, converts
from refops.frontends.onnx.scope import Scope
from refops.frontends.onnx.terms import Operand, apply_all, unscaled
from refops.network import Network
from refops.network.control import If


@converts("If")
def choose(node: Node) -> list[Operand]:
    """With a condition that is known while loading, the branch that it picks becomes part of the graph."""
    outer, branches = node.scope, [node.required(name, FileGraph) for name in ("then_branch", "else_branch")]
    node.limits.check_nesting(outer.depth + 1)
    for branch in branches:
        sides = len(branch.inputs), len(branch.outputs)
        expect(sides == (0, len(node.file.outputs)), "a branch's inputs and outputs", sides, "none, and the node's")
    if node.known(0):
        scope = Scope(branches[0 if node.number(0) else 1], outer.opset, outer.assembly, outer)
        convert(scope)
        return [scope.value(name) for name in scope.graph.outputs]

    # Constants become each branch's own, and the other values that either reads become operands.
    read = {name: outer.value(name) for branch in branches for name in branch.outer_names}
    read = {name: outer.assembly.known(x) or x for name, x in read.items()}
    then_branch, else_branch = (_network(node, branch, read) for branch in branches)
    operands = [x for x in read.values() if not isinstance(x, Constant)]
    return [*apply_all(If(then_branch=then_branch, else_branch=else_branch), node.input(0), *operands)]


def _network(node: Node, branch: FileGraph, read: dict[str, Value]) -> Network:
    assembly = Assembly(dict.fromkeys([*read, *branch.names()]), node.limits, node.scope.assembly.listing)
    scope = Scope(branch, node.scope.opset, assembly, depth=node.scope.depth + 1)
    for name, x in read.items():
        scope.values[name] = x if isinstance(x, Constant) else assembly.builder.input(name, x.info)
    convert(scope)
    return assembly.build([scope.intermediate(unscaled(scope.value(name)), name) for name in branch.outputs])
