"""The benchmarks start with only a clone."""

import sys

import pytest

import benchmarks.__main__ as command
from benchmarks import operators, subjects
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


def test_every_timed_layer_runs():
    for layout in "NHWC", "NCHW":
        for layer in operators.cases(8, 8, layout):
            workload, outputs = layer.workload("numpy")
            workload.execute()
            assert_same([y.read() for y in outputs], layer.call())
