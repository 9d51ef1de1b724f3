"""What the `onnx` package does to a model before it is read: inlining its functions, and raising an old opset."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import onnx
import onnx.inliner
import onnx.version_converter

from refops import text
from refops.errors import RefopsError, expect

OLDEST_OPSET = 13
MOST_INLINED_BYTES = 2**26
DEEPEST_FUNCTION = 32

_Key: TypeAlias = tuple[str, str, str]


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """The onnx package raises errors of many classes, which have no common base."""
    try:
        yield
    except RefopsError:
        raise
    except Exception as error:
        raise RefopsError(f"{what}: {text.shortened(str(error), 300)}") from error


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _all_nodes(graph.node)


def _callee(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    expect(len(functions) == len(model.functions), "a function", "defined twice", "each once")
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    calls = [node for body in bodies for node in _all_nodes(body) if _callee(node) in functions]
    _check_growth(model, functions, calls)
    for call in calls:  # the inliner would drop an attribute that has its default
        given = {attribute.name for attribute in call.attribute}
        call.attribute.extend(x for x in functions[_callee(call)].attribute_proto if x.name not in given)
    with refusing("its functions cannot be inlined"):
        return onnx.inliner.inline_local_functions(model, convert_version=True)


def _check_growth(
    model: onnx.ModelProto, functions: dict[_Key, onnx.FunctionProto], calls: list[onnx.NodeProto]
) -> None:
    """A few functions that each call the next twice would fill any memory."""
    arguments = [x for call in calls for x in call.attribute] + [x for f in model.functions for x in f.attribute_proto]
    expect(not any(x.HasField("g") or x.graphs for x in arguments), "a function's attribute", "a graph", "a value")
    largest = max((x.ByteSize() for x in arguments), default=0)

    def growth(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        return sum(size(_callee(node), depth + 1) for node in _all_nodes(nodes) if _callee(node) in functions)

    @functools.cache
    def size(key: _Key, depth: int) -> int:
        expect(depth <= DEEPEST_FUNCTION, "the depth of its functions", depth, f"at most {DEEPEST_FUNCTION}")
        function = functions[key]
        references = sum(bool(x.ref_attr_name) for node in _all_nodes(function.node) for x in node.attribute)
        return int(function.ByteSize() + references * largest) + growth(function.node, depth)

    total = growth(model.graph.node, 0) + sum(growth(function.node, 0) for function in model.functions)
    most = MOST_INLINED_BYTES + 4 * model.ByteSize()
    expect(total <= most, "the size of its functions, inlined", f"{total} bytes", f"at most {most}")


def upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    with refusing(f"opset {opset} cannot be converted to {OLDEST_OPSET}"):
        # The converter takes it on trust that each node has the inputs and the attributes of its operator.
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = model.ir_version, {"": opset}
        for node in _all_nodes(model.graph.node):
            holds_data = any(attribute.HasField("g") or attribute.HasField("t") for attribute in node.attribute)
            if not node.domain and not holds_data:
                onnx.checker.check_node(node, context)
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
