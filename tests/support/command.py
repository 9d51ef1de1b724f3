"""Running the command, in a folder with a model and some inputs."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from refops.cli import main
from tests.support.networks import classifier, classifier_file, samples

XS = samples(3)
YS = classifier().compile().map(XS).data


class Result(NamedTuple):
    status: int
    printed: str
    told: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Path("model.tflite").write_bytes(bytes(classifier_file()))
    np.save("one.npy", XS[0])
    np.save("many.npy", XS)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["refops", *line.split(" ")])
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run


def in_a_process(line, before="", **options):
    """Runs a command line in a process of its own, after some Python."""
    program = f"import refops.cli\n{before}\nrefops.cli.main()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": dict(os.environ)} | options
    return subprocess.run([sys.executable, "-c", program, *line.split()], text=True, check=False, **options)


def everything():
    """The files and folders in the working folder, with their contents."""
    return {path: os.path.isfile(path) and path.read_bytes() for path in Path().rglob("*")}


def refused(command, line):
    """The message of a command line that must fail in one line, and change nothing."""
    before = everything()
    status, printed, told = command(line)
    assert (status, printed, told.count("\n")) == (2, "", 1), told
    assert everything() == before
    return told
