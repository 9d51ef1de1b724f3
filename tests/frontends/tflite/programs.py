"""Models with variables, loops and other subgraphs."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from refops import Encoding
from tests.support.tensors import S8, random
from tests.support.tflite_files import Model, encoding_of

F, I32 = "float32", "int32"
X = random((4, 3))


def shaped(model, kind, operands, to, shape, **options):
    """TFLite Micro infers no shapes."""
    y = model.add(kind, operands, to, **options)
    model.graph.tensors[y].shape = list(shape)
    return y


def like(model, kind, operands, x, **options):
    return shaped(model, kind, operands, encoding_of(x), x.shape, **options)


def call(model, kind, operands, values, **options):
    """An operator whose outputs are like the `values`."""
    outputs = model.add(kind, operands, [encoding_of(x) for x in values], **options)
    for y, x in zip(outputs, values, strict=True):
        model.graph.tensors[y].shape = list(x.shape)
    return outputs


def number(n):
    return np.array(n, np.int32)


def as_handle(model, i):
    model.graph.tensors[i].type = schema.TensorType.RESOURCE
    return i


def handle(model, name="memory"):
    return as_handle(model, model.add("VAR_HANDLE", [], F, sharedName=name, container=""))


def assign(model, variable, value):
    model.add("ASSIGN_VARIABLE", [variable, value], [])


def with_variable(initial):
    model = Model()
    once = model.subgraph()
    assign(once, handle(once), initial)
    model.add("CALL_ONCE", [], [], initSubgraphIndex=once.number)
    return model


def accumulator(encoding=F):
    """It gives the sum so far, and the variable before it was assigned."""
    x = random((4, 3), encoding)
    model = with_variable(random((4, 3), encoding, seed=1))
    memory = handle(model)
    before = like(model, "READ_VARIABLE", [memory], x)
    assign(model, memory, like(model, "ADD", [before, model.input(x)], x))
    model.graph.outputs = [like(model, "READ_VARIABLE", [memory], x), before]
    return model


def variable_in_other_scales():
    """The runtimes copy its codes."""
    x = random((4, 3), S8)
    model = with_variable(random((4, 3), Encoding("qasymm_s8", 0.5), seed=1))
    memory = handle(model)
    y = like(model, "ADD", [like(model, "READ_VARIABLE", [memory], x), model.input(x)], x)
    assign(model, memory, shaped(model, "QUANTIZE", [y], Encoding("qasymm_s8", 0.07, 3), x.shape))
    model.graph.outputs = [y]
    return model


def counting_to(model, limit, *others):
    """A loop's condition, that its first operand is below the limit."""
    test = model.subgraph()
    count, *_ = (test.input(x) for x in (number(0), *others))
    shaped(test, "LESS", [count, number(limit)], "bool", ())
    return test


def loop(model, start, x, change, limit):
    """x goes through `change(body, count, x)` while the count is below the limit."""
    body = model.subgraph()
    count, value = body.input(number(0)), body.input(X)
    body.graph.outputs = [like(body, "ADD", [count, number(1)], number(0)), change(body, count, value)]
    options = {"condSubgraphIndex": counting_to(model, limit, X).number, "bodySubgraphIndex": body.number}
    return call(model, "WHILE", [start, x], [number(0), X], **options)[1]


def squash(body, count, x):
    return like(body, "TANH", [like(body, "ADD", [x, X], X)], X)


def counted_loop(limit=5):
    model = Model()
    loop(model, number(0), model.input(X), squash, limit)
    return model


def loop_from_an_input():
    model = Model()
    loop(model, model.input(number(2)), model.input(X), squash, 5)
    return model


def nested_loops():
    model = Model()
    loop(model, number(0), model.input(X), lambda body, count, x: loop(body, count, x, squash, 4), 3)
    return model


def list_of_rows():
    """Row i becomes its own negative, as converters write that."""

    def replace_row(body, count, rows):
        row = body.add("RESHAPE", [body.add("NEG", [body.add("GATHER", [rows, count], F)], F), [1, 3]], F)
        size, begin = (
            body.add("CONCATENATION", [body.add("RESHAPE", [i, [1]], I32), [rest]], I32)
            for i, rest in [(count, -1), (body.add("ADD", [count, number(1)], I32), 0)]
        )
        head, tail = body.add("SLICE", [rows, [0, 0], size], F), body.add("SLICE", [rows, begin, [-1, -1]], F)
        return like(body, "CONCATENATION", [head, row, tail], X)

    model = Model()
    loop(model, number(1), model.input(X), replace_row, 4)
    return model


def variable_in_a_loop():
    def add_to_memory(body, count, x):
        memory = handle(body)
        total = like(body, "ADD", [like(body, "READ_VARIABLE", [memory], X), x], X)
        assign(body, memory, total)
        return like(body, "TANH", [total], X)

    model = with_variable(X)
    loop(model, number(0), model.input(X), add_to_memory, 3)
    return model


def branch(model, kind):
    inner = model.subgraph()
    like(inner, kind, [inner.input(X)], X)
    return inner.number


def is_positive(model, x):
    return shaped(model, "GREATER", [shaped(model, "SUM", [x, [0, 1]], F, ()), np.zeros((), F)], "bool", ())


def choice():
    model = Model()
    x, options = model.input(X), {"thenSubgraphIndex": branch(model, "NEG"), "elseSubgraphIndex": branch(model, "ABS")}
    call(model, "IF", [is_positive(model, x), x], [X], **options)
    return model


def switch():
    """An index that is out of range takes the last branch."""
    model = Model()
    index = model.input(number(-1))
    branches = [branch(model, kind) for kind in ("NEG", "ABS", "SIN")]
    call(model, "STABLEHLO_CASE", [index, model.input(X)], [X], branchSubgraphIndices=branches)
    return model


def handle_in_a_branch():
    """Only one branch assigns the variable, whose handle it is given."""
    model = with_variable(X)
    x, memory, branches = model.input(X), handle(model), [model.subgraph(), model.subgraph()]
    for inner in branches:
        passed, value = as_handle(inner, inner.input(np.zeros((), F))), inner.input(X)
        y = like(inner, "ADD", [like(inner, "READ_VARIABLE", [passed], X), value], X)
        if inner is branches[0]:
            assign(inner, passed, y)
        inner.graph.outputs = [y]
    options = {"thenSubgraphIndex": branches[0].number, "elseSubgraphIndex": branches[1].number}
    call(model, "IF", [is_positive(model, x), memory, x], [X], **options)
    return model


def composite(model, x, inner):
    options = {"name": "mine", "compositeAttributes": list(flexbuffers.Dumps({}))}
    return call(model, "STABLEHLO_COMPOSITE", x, [X], decompositionSubgraphIndex=inner.number, **options)[0]


def shape_passed_to_a_composite():
    model = Model()
    inner = model.subgraph()
    like(inner, "RESHAPE", [inner.input(X.T), inner.input(np.int32([4, 3]))], X)
    composite(model, [model.input(np.ascontiguousarray(X.T)), [4, 3]], inner)
    return model


def rnn_in_a_composite():
    model = Model()
    inner = model.subgraph()
    state = inner.tensor(F, (4, 3), isVariable=True)
    like(inner, "RNN", [inner.input(X), X[:3], X[1:], X[0], state], X, fusedActivationFunction=4)
    composite(model, [model.input(X)], inner)
    return model


def composites(depth, calls):
    """Each subgraph calls the next so many times."""
    graphs = [Model()]
    graphs += [graphs[0].subgraph() for _ in range(depth)]
    for outer, inner in zip(graphs, [*graphs[1:], None], strict=True):
        x = outer.input(X)
        for _ in range(calls):
            x = composite(outer, [x], inner) if inner else like(outer, "NEG", [x], X)
    return graphs[0]


IN_BOTH_RUNTIMES = {
    "accumulator": accumulator,
    "int8 accumulator": lambda: accumulator(S8),
    "variable in other scales": variable_in_other_scales,
    "counted loop": counted_loop,
    "loop that never starts": lambda: counted_loop(0),
    "loop from an input": loop_from_an_input,
    "nested loops": nested_loops,
    "variable in a loop": variable_in_a_loop,
    "choice": choice,
}
PROGRAMS = IN_BOTH_RUNTIMES | {
    "switch": switch,
    "list of rows": list_of_rows,
    "handle in a branch": handle_in_a_branch,
    "shape passed to a composite": shape_passed_to_a_composite,
    "composites": lambda: composites(2, 3),
}
