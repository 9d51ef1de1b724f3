import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.cases import RecordedModel
from tests.support.command import XS, YS, refused
from tests.support.networks import classifier, classifier_file
from tests.support.tensors import U8, assert_same, random
from tests.support.tflite_files import one_layer


@pytest.mark.parametrize(
    ("name", "save", "wanted"),
    [
        ("x.npy", lambda path: np.save(path, XS[0]), YS[0]),
        ("x.npy", lambda path: np.save(path, XS[0, 0]), YS[0]),
        ("x.npy", lambda path: np.save(path, np.asfortranarray(XS)), YS),
        ("x.npy", lambda path: np.save(path, XS[:, 0]), YS),
        ("x.npz", lambda path: np.savez_compressed(path, labels=[1, 2, 3], image=XS), YS),
        ("x.npz", lambda path: np.savez(path, anything=XS[0]), YS[0]),
        ("x.bin", XS[0].tofile, YS[0]),
        ("x", XS[0].tofile, YS[0]),
    ],
)
def test_run(command, name, save, wanted):
    save(name)
    count = "3 samples" if wanted is YS else "1 sample"
    assert command(f"run model.tflite {name} -o out.npz") == (0, "", f"refops: read {count}\n")
    assert_same(np.load("out.npz")["softmax"], wanted)


def test_run_with_options(command):
    status, printed, _ = command("run model.tflite one.npy -o out.npz --arithmetic litert --all-tensors --profile")
    assert status == 0
    assert "second" in printed
    assert_same(tuple(np.load("out.npz").values()), tuple(classifier().trace(XS[0], arithmetic="litert").values()))


def test_the_installed_command_on_jax(command):
    line = ["run", "model.tflite", "many.npy", "-o", "out.npz", "--backend", "jax"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}
    subprocess.run([Path(sys.executable).with_name("refops"), *line], check=True, env=environment)
    assert_same(np.load("out.npz")["softmax"], YS)
    assert list(Path("cache").iterdir())


def test_raw_files_round_trip_through_compare(command):
    for _ in range(2):  # an earlier run's folder is replaced
        assert command("run model.tflite many.npy --raw bench --all-tensors")[0] == 0
    files = {
        entry["name"]: Path("bench", entry["file"])
        for entry in json.loads(Path("bench/manifest.json").read_text())["tensors"]
    }
    assert (files["image"].read_bytes(), files["softmax"].read_bytes()) == (XS.tobytes(), YS.tobytes())
    assert command("compare model.tflite many.npy --actual bench")[0] == 0
    files["add"].write_bytes(b"\x55" + files["add"].read_bytes()[1:])
    status, printed, _ = command("compare model.tflite many.npy --actual bench --json --html report.html")
    assert (status, json.loads(printed)["first_mismatch"], Path("report.html").exists()) == (1, "add", True)
    files["add"].write_bytes(b"short")
    assert command("compare model.tflite many.npy --actual bench")[0] == 2


def test_a_folder_by_name_and_index(command):
    tensors = classifier().trace(XS[0], arithmetic="litert")
    Path("dump").mkdir()
    np.save("dump/first.npy", tensors["first"].data)
    tensors["second"].data.tofile("dump/006.bin")
    np.save("dump/layer_6.npy", tensors["softmax"].data)
    Path("dump/log.txt").write_text("done")
    status, printed, _ = command("compare model.tflite one.npy --actual dump --arithmetic litert")
    assert (status, "All 3 dumped" in printed, "log.txt" in printed) == (0, True, True)
    assert "litert" in command("compare model.tflite one.npy --actual dump")[1].lower()


def test_advice_names_flags(command):
    told = command("inspect model.tflite --max-tensor-elements 5").told
    assert ("--max-tensor-elements" in told, "max_tensor" in told) == (True, False)
    assert "'input_shapes'" in command("inspect model.tflite --input-shape input_shapes=1").told


def test_version(command):
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())["project"]
    assert command("--version") == (0, f"refops {project['version']}\n", "")


@pytest.mark.parametrize("line", ["{name}\r\n", "{i} {name}\n", "{i}: {name}\n\n"])
def test_top_classes(command, line):
    names = ["cat", "café", "2 dogs", "owl", "yak"]
    Path("labels.txt").write_text("".join(line.format(i=i, name=n) for i, n in enumerate(names)), "utf-8-sig")
    lines = command("run model.tflite many.npy --top 2 --labels labels.txt").printed.splitlines()
    assert lines[::3] == ["sample 0:", "sample 1:", "sample 2:"]
    codes = YS[2, 0].tolist()
    for shown, best in zip(lines[7:], sorted(range(5), key=lambda i: -codes[i]), strict=False):
        number, score, name = shown.split(maxsplit=2)
        assert (int(number), name) == (best, names[best])
        assert float(score) == pytest.approx((codes[best] + 128) / 256, rel=1e-3)
    Path("labels.txt").write_text("background\n" + "\n".join(names), "utf-8")
    assert "labels.txt is 6, expected 5" in refused(command, "run model.tflite many.npy --labels labels.txt")


def test_the_frames_of_a_recording(command, monkeypatch):
    case = RecordedModel("equal/streaming_convolution")
    shutil.copy(case.path, "model.tflite")
    np.save("frames.npy", case.inputs[0])
    for line in "run {} -o out.npz", "noise {}", "export {} -o bench":
        told = refused(command, line.format("model.tflite frames.npy"))
        assert ("--state carry" in told, "--state reset" in told) == (True, True)
    monkeypatch.setattr("refops.cli.run._AT_A_TIME", 1)  # the state must outlast each write
    for state, is_recorded in ("reset", False), ("carry", True):
        options = f"model.tflite frames.npy --arithmetic litert --state {state}"
        assert command(f"run {options} -o out.npz --raw raw").status == command(f"export {options} -o bench")[0] == 0
        assert np.array_equal(*np.load("out.npz").values(), case.recorded("litert")[0]) == is_recorded
        for dump in "raw", "bench":
            assert command(f"compare model.tflite frames.npy --actual {dump} --strict").status == 0


def test_noise(command):
    assert "Noisiest" in command("noise model.tflite many.npy")[1]
    assert json.loads(command("noise model.tflite many.npy --against litert --json")[1])["samples"] == 3


def test_tensor_names_are_never_paths(command):
    model = classifier_file()
    for operator, name in zip(
        model.graph.operators, ["../up", "/root", "file", "a\0b", "a\0c", "A" * 70000], strict=False
    ):
        model.graph.tensors[operator.outputs[0]].name = name
    Path("model.tflite").write_bytes(bytes(model))
    assert command("run model.tflite one.npy -o out.npz --raw bench --all-tensors")[0] == 0
    assert len(list(Path("bench").iterdir())) == 9
    with zipfile.ZipFile("out.npz") as archive:
        assert len({name for name in archive.namelist() if "/" not in name}) == 7
    assert all(
        command(f"compare model.tflite one.npy --actual {dump}")[1].count("equal") >= 7 for dump in ("out.npz", "bench")
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run model.tflite -o out.npz", "Missing argument"),
        ("run model.tflite one.npy -o out.npz --arithmetic fast", "'fast'"),
        ("run model.tflite one.npy -o out.npz --backend gpu", "backend is 'gpu'"),
        ("run one.npy one.npy -o out.npz", "identifier"),
        ("run model.tflite absent.npy -o out.npz", "cannot read absent.npy"),
        ("run model.tflite one.npy one.npy -o out.npz", "number of input files is 2"),
        ("run model.tflite floats.npy -o out.npz", "the type is float32, expected int8"),
        ("run model.tflite objects.npy -o out.npz", "Python objects"),
        ("run model.tflite objects.npz -o out.npz", "Python objects"),
        ("run model.tflite cut.npy -o out.npz", "cannot read cut.npy"),
        ("run model.tflite cut.bin -o out.npz", "a multiple of 384"),
        ("run model.tflite one.npy -o one.npy", "also an input"),
        ("run model.tflite one.npy -o absent/out.npz", "cannot write"),
        ("run model.tflite one.npy --raw notes", "holds more than"),
        ("run gather.tflite indices.npy -o out.npz --raw bench", "indices holds 9"),
        ("compare model.tflite one.npy --actual notes", "matches no computed tensor"),
        ("inspect model.tflite --input-shape image", "NAME="),
        ("inspect model.tflite --input-shape names=1,2", "a name in --input-shape is 'names'"),
    ],
)
def test_errors_are_one_line_and_change_nothing(command, line, message):
    np.save("floats.npy", np.float32(XS))
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", np.array([{}]))
    np.save("indices.npy", np.int32([[0]] * 5000 + [[9]]))
    Path("gather.tflite").write_bytes(bytes(gather()))
    Path("cut.npy").write_bytes(Path("many.npy").read_bytes()[:500])
    Path("cut.bin").write_bytes(bytes(500))
    Path("notes").mkdir()
    for path in "out.npz", "notes/mine.txt":
        Path(path).write_text("precious")
    assert message in refused(command, line)


def gather():
    model = one_layer("GATHER", [np.int32([0])], [random((3,))], "float32")
    model.graph.operators[0].inputs.reverse()
    return model


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux counts it")
@pytest.mark.parametrize(
    "job",
    [
        "sys.argv = 'refops run mean.tflite big.npy -o out.npz'.split(); refops.cli.main()",
        "numpy.savez('out.npz', refops.load_tflite('mean.tflite').compile().map(numpy.load('big.npy', 'r')).data)",
    ],
)
def test_a_large_file_streams(command, job):
    Path("mean.tflite").write_bytes(bytes(one_layer("REDUCE_MAX", [random((2**16,), U8)], [[0]], U8)))
    np.lib.format.open_memmap("big.npy", "w+", np.uint8, (2**14, 2**16))[-1, 5] = 7  # 1 GiB, sparse
    report = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"import sys, numpy, refops.cli; {report}; {job}"], capture_output=True, check=True
    )
    assert int(done.stdout) < 300 * 1024
    assert next(iter(np.load("out.npz").values())).tolist() == [0] * (2**14 - 1) + [7]
