"""A dump's entries find their tensors, and no dump matches by accident."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import refops
from refops import RefopsError, ops
from refops.files import dumps
from tests.support.command import XS, YS, in_a_process, refused
from tests.support.networks import classifier_file
from tests.support.tensors import S8, assert_same, random
from tests.support.tflite_files import Model

NETWORK = refops.load_tflite(bytes(classifier_file()))
TRACE = {name: y.data for name, y in NETWORK.trace(XS[0]).items()}
COMPARE = "compare model.tflite one.npy --actual"


def folder(files):
    """Writes raw files of the tensors with those names."""
    Path("dump").mkdir()
    for file, name in files.items():
        TRACE[name].tofile(f"dump/{file}")


def compared(command, arguments):
    status, printed, told = command(f"{COMPARE} {arguments} --json")
    assert status == 0, told
    return [x["name"] for x in json.loads(printed)["tensors"]]


def listed(name, count=None):
    return ", ".join(map(str, TRACE[name].ravel()[:count]))


def test_a_misnamed_output_is_no_match(command):
    folder({"first.bin": "first"})
    assert compared(command, "dump") == ["first"]
    Path("dump/output.bin").write_bytes(b"\xff" * 5)
    assert "no tensor goes by 'output.bin': the output is 'softmax'" in refused(command, f"{COMPARE} dump")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"first.bin": "first"}, "no entry for the output 'softmax'"),
        ({"softmax.bin": "softmax", "dma.bin": "add"}, "not compared 'dma.bin'"),
        ({"softmax.bin": "softmax", "tensor_1.bin": "add"}, "not compared 'tensor_1.bin'"),
    ],
)
def test_strict(command, files, message):
    folder(files)
    assert command(f"{COMPARE} dump").status == 0
    told = refused(command, f"{COMPARE} dump --strict")
    assert (message in told, "--strict" in told) == (True, True)


def test_a_number_that_is_a_name_and_an_index(command):
    model = classifier_file()
    first, second = (operator.outputs[0] for operator in model.graph.operators[:2])
    model.graph.tensors[first].name, model.graph.tensors[second].name = str(second), "../second"
    Path("model.tflite").write_bytes(bytes(model))
    np.savez("dump.npz", **{str(second): TRACE["first"]})
    assert f"is ambiguous: it may be '{second}' (call it tensor_{first})" in refused(command, f"{COMPARE} dump.npz")
    network = refops.load_tflite("model.tflite")
    assert list(refops.compare(network, [XS[0]], {second: TRACE["second"]}).tensors) == ["../second"]
    assert refops.compare(network, [XS[0]], network.trace(XS[0]), strict=True).first_mismatch is None

    command("run model.tflite one.npy --all-tensors -o out.npz --raw bench")
    assert_same(list(np.load("out.npz").values()), list(TRACE.values()))
    assert (len(compared(command, "out.npz --strict")), len(compared(command, "bench --strict"))) == (7, 8)


def test_names_that_are_alike_as_files(command):
    model = classifier_file()
    for operator, name in zip(model.graph.operators, ["a/b", "a:b"], strict=False):
        model.graph.tensors[operator.outputs[0]].name = name
    Path("model.tflite").write_bytes(bytes(model))
    folder({"001_a_b.bin": "first", "002_a_b.bin": "second"})
    assert compared(command, "dump") == ["a/b", "a:b"]
    Path("dump/001_a_b.bin").rename("dump/a_b.bin")
    assert "'a_b' is ambiguous" in refused(command, f"{COMPARE} dump")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_one_key_twice(command):
    np.save("y.npy", YS[0])
    with zipfile.ZipFile("dump.npz", "w") as archive:
        for _ in range(2):
            archive.write("y.npy", "softmax.npy")
    assert "arrays called 'softmax'" in refused(command, f"{COMPARE} dump.npz")


def test_a_raw_folder_is_judged_in_its_own_arithmetic(command):
    command("run model.tflite one.npy --all-tensors --raw dump --arithmetic litert")
    assert len(compared(command, "dump --strict")) == 8
    assert refops.compare(NETWORK, [XS[0]], "dump").first_mismatch is None
    assert command(f"{COMPARE} dump --arithmetic armnn").status == 1
    manifest = Path("dump/manifest.json")
    manifest.write_text(manifest.read_text().replace("raw-1", "raw-9"))
    assert "upgrade refops" in refused(command, f"{COMPARE} dump")
    manifest.unlink()
    assert Path("dump/layer001_tensor6_second.bin").exists()
    assert len(compared(command, "dump --strict --arithmetic litert")) == 8


@pytest.mark.parametrize(
    "pattern", ["layer_{:02}_ofm.bin", "L{}.raw", "{}.bin", "conv2d_{}_int8_1x8x8.dat", "run3_layer{}_out.bin"]
)
def test_by_layer(command, pattern):
    folder({pattern.format(1): "second", pattern.format(6): "softmax", "layer_01_ifm.bin": "first"})
    refused(command, f"{COMPARE} dump")
    assert compared(command, "dump --by-layer") == ["second", "softmax"]


def test_two_numbers_in_a_name(command):
    folder({"op1_core2.bin": "second"})
    assert "is 1 or 2, expected one: give a table as --names" in refused(command, f"{COMPARE} dump --by-layer")


@pytest.mark.parametrize(
    "table",
    [
        "a.bin,first,checked\nb,6\nc c,layer_6\n",
        '\ufeffMy board\r\nfile;tensor;\r\n\r\n"a";"first";\r\nb.bin;tensor_6;\r\nc c;softmax;\r\n',
        "# entry, tensor\na first\nb -> second\nc c\tout0",
        '{"a": "first", "b": 6, "c c.bin": "softmax"}',
    ],
)
def test_a_table_of_names(command, table):
    folder({"a.bin": "first", "b.bin": "second", "c c.bin": "softmax"})
    Path("names.csv").write_text(table, "utf-8")
    assert compared(command, "dump --names names.csv --strict") == ["first", "second", "softmax"]
    Path("names.csv").write_text(table.replace("first", "frist"), "utf-8")
    assert "is 'frist'" in refused(command, f"{COMPARE} dump --names names.csv")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("out.bin", lambda path, y: y.tofile(path)),
        ("out.npy", np.save),
        ("out.npz", np.savez),
        ("out.csv", lambda path, y: y.tofile(path, ",")),
        ("out.mem", lambda path, y: Path(path).write_text(y.tobytes().hex("\n"))),
        ("out.log", lambda path, y: Path(path).write_text(f"heap: 5\nresult: {y.ravel().tolist()}")),
        ("out.pb", lambda path, y: onnx.save_tensor(onnx.numpy_helper.from_array(y), path)),
    ],
)
def test_one_unnamed_file_is_the_output(command, name, save):
    save(name, YS[0])
    assert compared(command, f"{name} --strict") == ["softmax"]
    save(name, ~YS[0])
    assert command(f"{COMPARE} {name}").status == 1


def test_a_log_within_a_folder(command):
    folder({"first.bin": "first"})
    Path("dump/uart.log").write_text(
        f"boot\nheap: 12\nTime: 12:30\nadd: 950\nlayer 1: {listed('second')}\nsoftmax: {listed('softmax')}\n"
    )
    Path("dump/add.h").write_text(f"int8_t ofm[] = {{{listed('add')}}};")
    assert compared(command, "dump --strict") == ["first", "second", "add", "softmax"]


def test_first_values(command):
    Path("uart.log").write_text(f"second: {listed('second', 64)}, ...\nsoftmax: {listed('softmax')}")
    dump = dumps.read(NETWORK, "uart.log", 1)
    assert (list(dump.values), dump.starts["second"].tolist()) == (["softmax"], [TRACE["second"].ravel()[:64].tolist()])
    assert "only the first values of 'second'" in refused(command, f"{COMPARE} uart.log --strict")
    Path("uart.log").write_text("second: 1, 2\nsecond: 3, 4\n")
    assert dumps.read(NETWORK, "uart.log", 2).starts["second"].tolist() == [[1, 2], [3, 4]]
    assert "4, in 2 lists" in refused(command, f"{COMPARE} uart.log")
    Path("uart.log").write_text(f"softmax: {listed('softmax')}, 0")
    assert "values is 6, expected 5" in refused(command, f"{COMPARE} uart.log")
    Path("second.bin").write_bytes(TRACE["second"].tobytes()[:64])
    assert "size is 64 bytes" in refused(command, f"{COMPARE} second.bin")


def test_a_layer_with_two_outputs():
    builder = refops.NetworkBuilder()
    halves = builder.add(ops.Splitter(sizes=(2, 2), axis=0), builder.input("x", refops.TensorInfo((4,))))
    network, half = builder.build(halves), np.float32([1, 2])
    assert list(dumps.read(network, {"layer_0_1": half}, 1).values) == [halves[1].name]
    with pytest.raises(RefopsError, match="ambiguous"):
        dumps.read(network, {"layer_0": half}, 1)


def test_an_archive_is_opened_once(tmp_path, monkeypatch):
    np.savez(tmp_path / "dump.npz", **TRACE)
    opened, original = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda *args: opened.append(args) or original(*args))
    assert (len(dumps.read(NETWORK, tmp_path / "dump.npz", 1).values), len(opened)) == (7, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="limits the descriptors")
def test_more_files_than_descriptors(command):
    model, x = Model(), random((1, 4), S8)
    y, shape = model.input(x), model.constant([1, 4])
    Path("dump").mkdir()
    for i in range(300):
        y = model.add("RESHAPE", [y, shape], S8)
        np.save(f"dump/{y}.npy", x.data) if i % 2 else x.data.tofile(f"dump/{y}.bin")
    Path("model.tflite").write_bytes(bytes(model))
    np.save("one.npy", x.data)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))"
    done = in_a_process(f"{COMPARE} dump --strict --json", limit)
    assert (done.returncode, len(json.loads(done.stdout)["tensors"])) == (0, 300)
