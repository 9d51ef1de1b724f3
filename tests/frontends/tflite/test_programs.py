"""Variables, loops and other subgraphs, beside the real runtimes."""

import numpy as np
import pytest

from refops import RefopsError, load_tflite
from refops.frontends.tflite.loader import list_tflite
from tests.conftest import THOROUGH
from tests.frontends.tflite import programs
from tests.frontends.tflite.programs import IN_BOTH_RUNTIMES, PROGRAMS, X
from tests.frontends.tflite.test_drawn import assert_close, frames_for
from tests.support import runtimes
from tests.support.tensors import assert_same
from tests.support.tflite_files import Model


@pytest.mark.parametrize("name", IN_BOTH_RUNTIMES)
def test_what_both_runtimes_have(name, runtime):
    assert_as_runtime(PROGRAMS[name](), runtime)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in IN_BOTH_RUNTIMES])
def test_what_litert_has(name):
    assert_as_runtime(PROGRAMS[name](), "litert")


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "variable in other scales"])
def test_what_xnnpack_can_prepare(name):
    assert_as_runtime(PROGRAMS[name](), "xnnpack")


def assert_as_runtime(model, runtime):
    network, frames = load_tflite(bytes(model)), frames_for(model, 8)
    expected = runtimes.start(runtime, bytes(model), len(network.outputs)).feed(*frames)
    for backend in ("numpy", "jax") if THOROUGH else ("numpy",):
        assert_close(network.compile(backend, runtime).stream().feed(*frames), expected)


def test_each_sample_starts_from_the_initial_value_unless_the_state_is_exposed():
    content = bytes(programs.accumulator())
    total, initial = load_tflite(content)(X)
    assert_same(load_tflite(content).compile().map(np.stack([X, X]))[0], np.stack([total, total]))
    exposed = load_tflite(content, expose_state=True)
    assert [x.name for x in exposed.inputs[1:]] == ["memory/initial"]
    assert_same(exposed(X, total), (total + X, total, total + X))
    assert_same(total, initial + X)


def test_a_variable_that_never_changes_is_a_constant():
    model = programs.with_variable(X)
    model.add("ADD", [model.add("READ_VARIABLE", [programs.handle(model)], "float32"), model.input(X)], "float32")
    network = load_tflite(bytes(model))
    assert not network.states
    assert_same(network(X), X + X)


def test_a_variable_without_an_initial_value():
    model = programs.accumulator()
    del model.graph.operators[0]
    with pytest.raises(RefopsError, match="'memory' is used before it is assigned"):
        load_tflite(bytes(model))


def test_a_variable_that_changes_its_shape():
    model = programs.with_variable(X)
    y = model.add("READ_VARIABLE", [programs.handle(model)], "float32")
    programs.assign(model, programs.handle(model), model.input(X[0]))
    model.graph.outputs = [y]
    with pytest.raises(RefopsError, match=r"variable 'memory'.*next value"):
        load_tflite(bytes(model))


def test_the_limit_on_a_loop_is_passed_on():
    content = bytes(programs.counted_loop(9))
    with pytest.raises(RefopsError, match="max_iterations"):
        load_tflite(content, max_iterations=8)
    assert load_tflite(content, max_iterations=9).layers[0].op.count == 9


def test_the_limit_on_nesting_can_be_raised():
    content = bytes(programs.composites(17, 1))
    with pytest.raises(RefopsError, match="max_nesting"):
        load_tflite(content)
    assert_same(load_tflite(content, max_nesting=17)(X), -X)


def test_subgraphs_that_multiply():
    with pytest.raises(RefopsError, match="operators that subgraphs repeat"):
        load_tflite(bytes(programs.composites(12, 9)))


def test_recursion():
    model = Model()
    inner = model.subgraph()
    for graph in inner, model:
        programs.composite(graph, [graph.input(X)], inner)
    with pytest.raises(RefopsError, match="recursion"):
        load_tflite(bytes(model))


def test_a_refusal_inside_names_its_subgraph():
    model = Model()
    programs.loop(model, programs.number(0), model.input(X), lambda body, _, x: body.add("Mine", [x], "float32"), 3)
    with pytest.raises(RefopsError, match=r"^the model: layer 1 of subgraph 1 .*'Mine'"):
        load_tflite(bytes(model))


def test_a_variable_tensor_of_a_subgraph():
    with pytest.raises(RefopsError, match="LiteRT does not keep"):
        load_tflite(bytes(programs.rnn_in_a_composite()))


def test_each_case_of_a_switch():
    content, frames = bytes(programs.switch()), [np.arange(-2, 5, dtype=np.int32), np.stack([X] * 7)]
    assert_close(load_tflite(content).compile().map(*frames), runtimes.LiteRt(content, xnnpack=True).map(*frames))


def test_tflite_micro_lacks_the_slices_of_a_list():
    entries = list_tflite(bytes(programs.list_of_rows())).entries
    lacked = [entry.missing_from.get("tflite-micro") for entry in entries if entry.kind == "SLICE"]
    assert lacked == ["SLICE whose size is computed"] * 2
