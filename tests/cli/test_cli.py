import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from refops.cli import main
from tests.support.networks import classifier, classifier_file, samples
from tests.support.tensors import U8, assert_same, random
from tests.support.tflite_files import one_layer

XS = samples(3)
YS = classifier().compile().map(XS).data


@pytest.fixture
def refops(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with a model and some inputs, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Path("model.tflite").write_bytes(bytes(classifier_file()))
    np.save("one.npy", XS[0])
    np.save("many.npy", XS)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["refops", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return command


def test_inspect(refops):
    assert "Convolution2d+relu" in refops("inspect model.tflite")[1]
    described = json.loads(refops("inspect model.tflite --json --input-shape image=1,9,9,6")[1])
    assert described["inputs"][0]["encoding"] == {"dtype": "qasymm_s8", "scale": 1 / 128, "offset": -3, "axis": None}
    assert described["layers"][0]["outputs"][0]["shape"] == [1, 9, 9, 40]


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
        ("x", XS.tofile, YS),
    ],
)
def test_run(refops, name, save, wanted):
    save(name)
    assert refops(f"run model.tflite {name} -o out.npz") == (0, "", "")
    assert_same(np.load("out.npz")["softmax"], wanted)


def test_run_with_options(refops):
    status, printed, _ = refops("run model.tflite one.npy -o out.npz --arithmetic litert --all-tensors --profile")
    assert status == 0
    assert "second" in printed
    assert_same(tuple(np.load("out.npz").values()), tuple(classifier().trace(XS[0], arithmetic="litert").values()))


def test_the_installed_command_on_jax(refops):
    line = ["run", "model.tflite", "many.npy", "-o", "out.npz", "--backend", "jax"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}
    subprocess.run([Path(sys.executable).with_name("refops"), *line], check=True, env=environment)
    assert_same(np.load("out.npz")["softmax"], YS)
    assert list(Path("cache").iterdir())


def test_raw_files_round_trip_through_compare(refops):
    for _ in range(2):  # an earlier run's folder is replaced
        assert refops("run model.tflite many.npy --raw bench --all-tensors")[0] == 0
    files = {
        entry["name"]: Path("bench", entry["file"])
        for entry in json.loads(Path("bench/manifest.json").read_text())["tensors"]
    }
    assert (files["image"].read_bytes(), files["softmax"].read_bytes()) == (XS.tobytes(), YS.tobytes())
    assert refops("compare model.tflite many.npy --actual bench")[0] == 0
    files["add"].write_bytes(b"\x55" + files["add"].read_bytes()[1:])
    status, printed, _ = refops("compare model.tflite many.npy --actual bench --json --html report.html")
    assert (status, json.loads(printed)["first_mismatch"], Path("report.html").exists()) == (1, "add", True)
    files["add"].write_bytes(b"short")
    assert refops("compare model.tflite many.npy --actual bench")[0] == 2


def test_a_folder_by_name_and_index(refops):
    tensors = classifier().trace(XS[0], arithmetic="litert")
    Path("dump").mkdir()
    np.save("dump/first.npy", tensors["first"].data)
    tensors["second"].data.tofile("dump/006.bin")
    Path("dump/log.txt").write_text("done")
    status, printed, _ = refops("compare model.tflite one.npy --actual dump --arithmetic litert")
    assert (status, "All 2 dumped" in printed, "log.txt" in printed) == (0, True, True)
    assert "LiteRT" in refops("compare model.tflite one.npy --actual dump")[1]


def test_noise(refops):
    assert "Noisiest" in refops("noise model.tflite many.npy")[1]
    assert json.loads(refops("noise model.tflite many.npy --against litert --json")[1])["samples"] == 3


def test_tensor_names_are_never_paths(refops):
    model = classifier_file()
    for operator, name in zip(
        model.graph.operators, ["../up", "/root", "file", "a\0b", "a\0c", "A" * 70000], strict=False
    ):
        model.graph.tensors[operator.outputs[0]].name = name
    Path("model.tflite").write_bytes(bytes(model))
    assert refops("run model.tflite one.npy -o out.npz --raw bench --all-tensors")[0] == 0
    assert len(list(Path("bench").iterdir())) == 9
    with zipfile.ZipFile("out.npz") as archive:
        assert len({name for name in archive.namelist() if "/" not in name}) == 7
    assert all(
        refops(f"compare model.tflite one.npy --actual {dump}")[1].count("equal") >= 7 for dump in ("out.npz", "bench")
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
    ],
)
def test_errors_are_one_line_and_change_nothing(refops, line, message):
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
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    status, printed, errors = refops(line)
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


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
def test_a_large_file_streams(refops, job):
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
