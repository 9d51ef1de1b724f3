"""Inputs are read rightly, or refused with the option that settles them."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.cases import RecordedModel
from tests.support.command import XS, YS, refused
from tests.support.tensors import S8, assert_same, random
from tests.support.tflite_files import one_layer


def output(command, arguments):
    status, _, told = command(f"run {arguments} -o out.npz")
    assert status == 0, told
    (values,) = np.load("out.npz").values()
    return values


def workflow(name):
    case = RecordedModel(f"workflows/{name}")
    shutil.copy(case.path, "model.tflite")
    return case


@pytest.mark.parametrize("name", ["x.txt", "x.csv", "x.log", "x.h", "x.dat", "x"])
def test_text_is_never_taken_for_bytes(command, name):
    Path(name).write_text(", ".join(map(str, XS[0].flat)).ljust(8 * XS[0].size))
    assert_same(output(command, f"model.tflite {name}"), YS[0])
    Path(name).write_text("1, 2, 3".ljust(XS[0].size))
    refused(command, f"run model.tflite {name} -o out.npz")


def test_text_in_a_file_named_as_raw(command):
    Path("x.bin").write_text("1,2," * 96)
    assert "end it in .txt" in refused(command, "run model.tflite x.bin -o out.npz")


@pytest.mark.parametrize(("name", "byte"), [("x.bin", b"7"), ("x.bin", b" "), ("x.dat", b"d"), ("x", b"\x80")])
def test_bytes_that_happen_to_be_printable(command, name, byte):
    Path(name).write_bytes(byte * XS[0].size)
    np.save("same.npy", np.fromfile(name, np.int8).reshape(XS[0].shape))
    assert_same(output(command, f"model.tflite {name}"), output(command, "model.tflite same.npy"))


def test_several_raw_samples_must_be_declared(command):
    XS.tofile("x.bin")
    assert "--samples 3" in refused(command, "run model.tflite x.bin -o out.npz")
    assert "expected 768" in refused(command, "run model.tflite x.bin --samples 2 -o out.npz")
    assert "samples is 3, expected 2" in refused(command, "run model.tflite many.npy --samples 2 -o out.npz")
    assert_same(output(command, "model.tflite x.bin --samples 3"), YS)
    command("run model.tflite many.npy --raw bench")
    assert_same(output(command, "model.tflite bench/input0_tensor0_image.bin"), YS)


def test_samples_as_text(command):
    np.savetxt("rows.csv", XS.reshape(3, -1), delimiter=",")
    Path("board.log").write_text("".join(f"boot\nimage: {x.ravel().tolist()}\nscores: 1, 2\n" for x in XS))
    for name in "rows.csv", "board.log":
        assert_same(output(command, f"model.tflite {name}"), YS)


def test_real_values(command):
    case = workflow("real_input")
    real = case.arrays["real"][0]
    real.tofile("x.bin")
    np.save("x.npy", real)
    np.savetxt("x.txt", real.ravel())
    for name in "x.bin", "x.npy", "x.txt":
        told = refused(command, f"run model.tflite {name} -o out.npz")
        assert ("--real" in told, ".encode(" in told) == (True, False)
        assert "real values encoded as" in command(f"run model.tflite {name} --real --raw bench").told
        assert next(Path("bench").glob("input0*")).read_bytes() == case.inputs[0].tobytes()
    np.save("codes.npy", case.inputs[0])
    assert "that of the codes" in refused(command, "run model.tflite codes.npy --real -o out.npz")
    np.save("x.npy", np.full(real.shape, 255.0))
    assert "192 of 192 lay beyond" in command("run model.tflite x.npy --real -o out.npz").told
    np.save("x.npy", np.full(real.shape, np.nan))
    assert "NaN" in refused(command, "run model.tflite x.npy --real -o out.npz")


@pytest.mark.parametrize("name", ["x.bin", "x.txt", "x.npy"])
def test_a_longer_clip_is_not_several_samples(command, name):
    case = workflow("dynamic_length")
    clip = case.inputs[0][0]
    clip.tofile("x.bin")
    clip.tofile("x.txt", " ")
    np.save("x.npy", clip)
    option = "--input-shape serving_default_keras_tensor_29:0=1,6,4"
    assert option in refused(command, f"run model.tflite {name} -o out.npz")
    assert_same(output(command, f"model.tflite {name} {option} --arithmetic litert"), case.recorded("litert")[0][0])
    assert json.loads(command("inspect model.tflite --json").printed)["inputs"][0]["dynamic_axes"] == [1]


@pytest.mark.parametrize("dtype", ["int64", "int16", ">i4"])
def test_codes_in_wider_integers(command, dtype):
    np.save("x.npy", XS.astype(dtype))
    assert_same(output(command, "model.tflite x.npy"), YS)
    np.save("x.npy", XS.astype(dtype) + 128)
    assert "a value is 255, expected -128 to 127" in refused(command, "run model.tflite x.npy -o out.npz")


def test_unsigned_bytes_for_a_signed_input(command):
    np.save("x.npy", np.ones(XS.shape, np.uint8))
    assert "shifted by 128" in refused(command, "run model.tflite x.npy -o out.npz")


def test_many_converted_samples(command):
    xs = random((50, 2**16), S8).data
    Path("model.tflite").write_bytes(bytes(one_layer("RESHAPE", [random((2**16,), S8)], [[256, 256]], S8)))
    np.save("x.npy", xs.astype(np.int16))
    assert_same(output(command, "model.tflite x.npy"), xs.reshape(50, 256, 256))


@pytest.mark.parametrize("name", ["", "anything"])
def test_onnx_tensors(command, name):
    onnx.save_tensor(onnx.numpy_helper.from_array(XS[0], name), "input_0.pb")
    assert_same(output(command, "model.tflite input_0.pb"), YS[0])
    Path("input_0.pb").write_bytes(b"\xff" * 384)
    assert "not an ONNX TensorProto" in refused(command, "run model.tflite input_0.pb -o out.npz")


def test_two_inputs_from_one_header(command):
    model = one_layer("SUB", [random((2,)), random((2,))], [], "float32")
    Path("model.tflite").write_bytes(bytes(model))
    Path("x.h").write_text("const float t1[] = {0.5f, -1.f};\nconst float t0[2] = {4, 1e1F};")
    assert output(command, "model.tflite x.h").tolist() == [3.5, 11]
