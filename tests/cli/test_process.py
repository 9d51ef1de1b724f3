"""Nothing is lost, whatever the paths, the streams and the signals."""

import errno
import os
import signal
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

from refops.cli import process
from tests.support.command import XS, YS, everything, in_a_process, refused
from tests.support.networks import classifier_file
from tests.support.tensors import assert_same

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's files and signals")

COMPARE = "compare model.tflite one.npy --actual dump"


@pytest.fixture
def dump(command):
    Path("dump").mkdir()
    np.save("dump/softmax.npy", YS[0])


@pytest.mark.parametrize("target", ["dump/softmax.npy", "dump/../dump/softmax.npy", "link", "alias", "model.tflite"])
def test_a_report_is_never_written_over_what_is_read(command, dump, target):
    Path("link").symlink_to("dump/softmax.npy")
    Path("alias").hardlink_to("dump/softmax.npy")
    assert "also an input" in refused(command, f"{COMPARE} --html {target}")


def test_a_report_may_lie_in_the_dump(command, dump):
    Path("dump/report.html").write_text("an earlier one")
    assert command(f"{COMPARE} --html dump/report.html --strict").status == 0
    assert "softmax" in Path("dump/report.html").read_text("utf-8")


def test_replaced_files_keep_their_modes(command):
    line = "run model.tflite one.npy -o out.npz --raw bench --chrome-trace trace.json"
    command(line)
    modes = dict.fromkeys([Path("out.npz"), Path("trace.json"), *Path("bench").iterdir()], 0o600)
    modes[Path("bench")] = 0o710
    for path, mode in modes.items():
        path.chmod(mode)
    assert command(line).status == 0
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes


def test_the_working_folder_stays_in_place(command, monkeypatch):
    Path("bench").mkdir()
    monkeypatch.chdir("bench")
    for options, files in (" --all-tensors", 9), ("", 3):
        assert command(f"run ../model.tflite ../one.npy --raw .{options}").status == 0
        assert len(os.listdir(".")) == files


def test_mount_points(command, monkeypatch):
    """They cannot be renamed, and nothing can be renamed across their edge."""
    folder, file = Path("bench").absolute(), Path("out.npz").absolute()
    (folder / "lost+found").mkdir(parents=True)
    file.touch()

    def rename(source, destination):
        if {source, destination} & {folder, file}:
            raise OSError(errno.EBUSY, "busy")
        if source.is_relative_to(folder) != destination.is_relative_to(folder):
            raise OSError(errno.EXDEV, "another device")
        os.replace(source, destination)

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr(Path, "replace", rename)
    assert command("run model.tflite one.npy --raw bench -o out.npz").status == 0
    assert_same(np.load("out.npz")["softmax"], YS[0])
    assert len(os.listdir("bench")) == 4


@pytest.mark.parametrize("failing", [0, 2, 4])
def test_an_earlier_run_survives_a_failure_while_it_is_replaced(command, monkeypatch, failing):
    command("run model.tflite one.npy --raw bench")
    calls = iter(range(100))

    def rename(source, destination):
        if next(calls) == failing:
            raise OSError(errno.EIO, "broken disk")
        os.replace(source, destination)

    monkeypatch.setattr(Path, "rename", rename)
    assert "broken disk" in refused(command, "run model.tflite many.npy --raw bench")


@pytest.mark.parametrize("path", ["loop", "loop/x", "n" * 300, "one.npy/x"], ids=lambda path: path[:9])
@pytest.mark.parametrize(
    "line",
    [
        "inspect {}",
        "run model.tflite {} -o out.npz",
        "run model.tflite one.npy -o {}",
        "run model.tflite one.npy --raw {}",
        "run model.tflite one.npy --labels {}",
        "compare model.tflite one.npy --actual {}",
        "noise model.tflite one.npy --against {}",
        "noise model.tflite one.npy --html {}",
    ],
)
def test_impossible_paths(command, line, path):
    Path("loop").symlink_to("loop")
    assert path in refused(command, line.format(path))


def test_a_loop_within_a_dump(command, dump):
    Path("dump/first.bin").symlink_to("first.bin")
    assert "first.bin" in refused(command, COMPARE)


@pytest.mark.parametrize("number", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_scratch_files(command, number):
    before = everything()
    stop = f"""import signal
signal.signal(signal.{number}, signal.SIG_DFL)
refops.Runner.map_on_host = lambda *_: signal.raise_signal(signal.{number})"""
    done = in_a_process("run model.tflite one.npy -o out.npz --raw bench", stop)
    assert (done.returncode, done.stderr, everything()) == (128 + getattr(signal, number), "", before)


def test_a_reader_that_has_gone_leaves_the_verdict(dump):
    reader, writer = os.pipe()
    os.close(reader)
    assert in_a_process(COMPARE, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)


def test_a_full_stdout_is_no_mismatch(dump):
    with open("/dev/full", "w") as full:
        done = in_a_process(COMPARE, stdout=full)
    assert (done.returncode, done.stderr) == (2, "refops: error: cannot write to stdout: No space left on device\n")


def test_closed_streams(command, dump, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        patch.setattr(sys, "stderr", None)
        assert command(COMPARE).status == command("run model.tflite many.npy --top 1").status == 0


def test_names_beyond_the_terminals_encoding(command):
    model = classifier_file()
    model.graph.tensors[model.graph.outputs[0]].name = "出力"
    Path("model.tflite").write_bytes(bytes(model))
    np.savez("dump.npz", 出力=YS[0])
    done = in_a_process(f"{COMPARE}.npz", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, "\\u51fa\\u529b" in done.stdout) == (0, True)


def test_a_bug_is_no_mismatch(command, dump, monkeypatch):
    monkeypatch.setattr("refops.compare", lambda *_, **__: 1 / 0)
    status, _, told = command(COMPARE)
    assert (status, "ZeroDivisionError" in told) == (3, True)


def test_the_cache_of_compiled_models_has_a_limit(command):
    cache = Path("cache/refops")
    cache.mkdir(parents=True)
    for name in "old-cache", "undated-cache":
        with (cache / name).open("wb") as file:
            file.truncate(process.CACHE_BYTES)  # sparse
    (cache / "old-atime").write_bytes(bytes(8))
    environment = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}
    environment |= {"XDG_CACHE_HOME": os.path.abspath("cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    done = in_a_process("run model.tflite many.npy -o out.npz --backend jax", env=environment)
    assert (done.returncode, done.stderr) == (0, f"refops: read {len(XS)} samples\n")
    assert 0 < sum(file.stat().st_size for file in cache.iterdir()) < process.CACHE_BYTES
