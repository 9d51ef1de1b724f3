"""The benchmarks start with only a clone."""

import sys
from pathlib import Path

import pytest

import benchmarks.__main__ as command
from benchmarks import depth, operators, subjects
from tests.support.runtimes import LiteRt
from tests.support.tensors import assert_same


def call_once(function, budget):
    function()
    return 0.002


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.delenv("REFOPS_ARMNN", raising=False)
    monkeypatch.setattr(command, "models_folder", lambda: None)
    monkeypatch.setattr(subjects, "seconds", call_once)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *arguments])
        command.main()
        return capsys.readouterr().out

    return run


def test_operators_need_neither_models_nor_armnn(run):
    rows = run("operators", "--only", "^Pad$").splitlines()
    assert rows[-1] == "| Pad | none | 2 ms | 2 ms | none | 2 ms | 2 ms |"


def test_a_benchmark_of_models_says_how_to_get_them(run, capsys):
    with pytest.raises(SystemExit):
        run("interfaces")
    assert "python -m tests.support.download" in capsys.readouterr().err


@pytest.fixture
def run_keras_model(run, monkeypatch, tmp_path):
    monkeypatch.setattr(command, "models_folder", lambda: tmp_path)
    return lambda *arguments: run("models", "--only", "mobilenetv3_se__int8", *arguments)


def test_a_model_is_timed_beside_its_peers_and_another_checkout(run_keras_model):
    output = run_keras_model("--rows", "NumPy call, litert", "--earlier", str(Path(__file__).parents[1]))
    assert "| NumPy call, litert | LiteRT reference | all: 1 |" in output
    assert "| NumPy call, litert | the earlier release | all: 1 |" in output


def test_wrong_outputs_get_no_figure(run_keras_model, monkeypatch, capsys):
    right = subjects.Model.expected
    monkeypatch.setattr(subjects.Model, "expected", lambda *arguments: [ys ^ 1 for ys in right(*arguments)])
    with pytest.raises(SystemExit, match="mobilenetv3_se__int8_intio, NumPy call, litert: the outputs differ"):
        run_keras_model("--rows", "NumPy call, litert")
    assert "LiteRT reference" not in capsys.readouterr().out


def test_the_end_of_the_chain_depends_on_its_input():
    content, (x,) = depth.chain(400)
    litert = LiteRt(content)
    assert (litert(x)[0] != litert(-x)[0]).mean() > 0.8


def test_every_timed_layer_runs():
    for _, layer in operators.named_cases(8, 8):
        workload, outputs = layer.workload("numpy")
        workload.execute()
        assert_same([y.read() for y in outputs], layer.call())
