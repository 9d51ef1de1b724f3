"""From a graph's nodes to layers."""

from collections.abc import Sequence

from refops import text
from refops.errors import RefopsError, expect
from refops.frontends.listing import Entry
from refops.frontends.onnx import fusion
from refops.frontends.onnx.file import FileGraph, FileNode
from refops.frontends.onnx.node import CONVERTERS, Node
from refops.frontends.onnx.scope import Dequantized, Scope


def convert(scope: Scope) -> None:
    """Adds the layers of a graph whose inputs have values."""
    merged: set[FileNode] = set()
    for number, file in _constants_first(scope.graph):
        if file in merged:
            continue
        if pair := fusion.with_bias(scope, file):
            file, add = pair
            merged.add(add)
        name = next(filter(None, file.outputs), "")
        with scope.assembly.converting(Entry(f"layer {number}", name, text.shortened(file.kind))):
            _convert_node(Node(scope, file))
        for name in filter(None, file.outputs):
            scope.values.setdefault(name, None)


def _constants_first(graph: FileGraph) -> list[tuple[int, FileNode]]:
    """Exporters write a scale just before its QuantizeLinear, but the node before that needs it already."""
    constants, early, late = {"", *graph.initializers}, [], []
    for number, node in enumerate(graph.nodes):
        if constants.issuperset(node.reads()):
            constants.update(node.outputs)
            early.append((number, node))
        else:
            late.append((number, node))
    return early + late


def _convert_node(node: Node) -> None:
    file, scope = node.file, node.scope
    if file.kind not in CONVERTERS:
        raise RefopsError("the operator is not supported")
    names = [name for name in file.outputs if name]
    expect(names and len(set(names)) == len(names), "the list of outputs", len(names), "1 or more names, each once")
    for name in names:
        is_new = name not in scope.values and name not in scope.graph.initializers
        expect(is_new, f"tensor {text.shortened(name)!r}", "written twice", "one writer")

    node.limits.hold(0)  # once there are too many constants, no more are worked out
    results = fusion.as_quantized_layer(node) or CONVERTERS[file.kind](node)
    if node.unread:
        raise RefopsError(f"the attribute {text.shortened(min(node.unread))} is not supported")
    if isinstance(results, Dequantized):
        scope.values[names[0]] = results
        return
    results = results if isinstance(results, Sequence) else [results]
    given = {name: y for name, y in zip(file.outputs, results, strict=False) if name and y is not None}
    for slot, name in enumerate(file.outputs):
        if name not in given and node.wants(slot):
            raise RefopsError(f"output {slot} is not supported")
    scope.values.update(scope.add(given))
