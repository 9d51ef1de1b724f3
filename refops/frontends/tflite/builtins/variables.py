"""Resource variables. While loading, each is only a name for the value that it was last given."""

from refops.errors import expect
from refops.frontends.assembly import Constant
from refops.frontends.tflite.calls import Resource
from refops.frontends.tflite.node import Node, builtin


@builtin("VAR_HANDLE")
def _handle(node: Node) -> None:
    node.subgraph.handles[node.output()] = Resource.of(node.operator)


@builtin("READ_VARIABLE")
def _read(node: Node) -> None:
    value = node.subgraph.variable(_resource(node))
    if isinstance(value, Constant):
        node.give(value)
    else:
        node.finish(node.subgraph.as_encoded(value, node.output_encoding()))


@builtin("ASSIGN_VARIABLE")
def _assign(node: Node) -> None:
    node.subgraph.variables[_resource(node)] = node.input(1, scaled=True)


@builtin("CALL_ONCE")
def _call_once(node: Node) -> None:
    """Its subgraph has given the variables their initial values before any layer was converted."""


def _resource(node: Node) -> Resource:
    i = node.index(0)
    expect(i in node.subgraph.handles, "input 0", "no variable's handle", "one that VAR_HANDLE gave")
    return node.subgraph.handles[i]
