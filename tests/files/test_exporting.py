"""Test benches that read only an export reproduce its outputs."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import refops
from refops import Encoding, RefopsError, TensorInfo, ops
from tests.conftest import require
from tests.support.cases import RecordedModel
from tests.support.command import refused
from tests.support.tensors import S8, S16, random
from tests.support.tflite_files import Model

BENCHES = Path(__file__).with_name("benches")
GCC = ["gcc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
NAMES = ['*/ #error "x"\n`define ??/', "1st é\\"]
NPU = """
base = "tflite-micro"
rescale = { multiplier_bits = 12, rounding = "floor" }
accumulator = { bits = 24 }
"""


def tool(*line, **options):
    require(shutil.which(line[0]), f"{line[0]} is not installed")
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout[-200:]
    return done.stdout


@pytest.fixture
def convolutions(command):
    """The second has another size on each axis, uneven padding, and a clamp at both ends."""
    model, source = Model(), S8
    y = model.input(random((1, 8, 7, 2), S8), name=NAMES[0])
    layers = [
        ((3, 1, 1, 2), Encoding("qasymm_s8", 0.04, 9), {"strideH": 1, "strideW": 1}),
        ((5, 3, 2, 3), Encoding("qasymm_s8", 0.03, -90), {"strideH": 2, "strideW": 1, "dilationWFactor": 3}),
    ]
    for (shape, to, options), name, activation in zip(layers, ["a", NAMES[1]], [0, 3], strict=True):
        stored = Encoding.from_data("qsymm_s8", random(shape), 0)
        bias = Encoding("int32", np.float32(stored.scale) * np.float32(source.scale), axis=0).encode(random(shape[:1]))
        y = model.add(
            "CONV_2D", [y, stored.encode(random(shape)), bias], to, fusedActivationFunction=activation, **options
        )
        model.graph.tensors[y].name, source = name, to
    Path("model.tflite").write_bytes(bytes(model))
    np.save("many.npy", random((2, 1, 8, 7, 2), S8).data)
    Path("npu.toml").write_text(NPU)


@pytest.mark.parametrize("arithmetic", ["tflite-micro", "npu.toml"])
def test_a_convolution_in_c(command, convolutions, arithmetic):
    assert command(f"export model.tflite many.npy --format c -o bench --arithmetic {arithmetic}").status == 0
    tool(*GCC, "-Ibench", str(BENCHES / "convolution.c"), "-o", "convolution")
    Path("uart.log").write_text(tool(str(Path("convolution").absolute())))
    assert command(f"compare model.tflite many.npy --actual uart.log --strict --arithmetic {arithmetic}").status == 0


@pytest.mark.parametrize("arithmetic", ["tflite-micro", "npu.toml"])
def test_a_convolution_in_verilog(command, convolutions, arithmetic):
    assert command(f"export model.tflite many.npy --format memh -o bench --arithmetic {arithmetic} --layer 1")[0] == 0
    tool("iverilog", "-Wall", "-Ibench", "-o", "convolution", str(BENCHES / "convolution.v"))
    assert tool("vvp", "../convolution", cwd="bench") == "0 wrong\n"
    assert command(f"compare model.tflite many.npy --actual layer_1.mem --strict --arithmetic {arithmetic}")[0] == 0


@pytest.mark.parametrize(("format", "suffix"), [("c", "h"), ("memh", "mem")])
def test_compare_reads_an_export_back(command, convolutions, format, suffix):
    for layers in " --layers a,tensor_6", " --layers 0-1":  # the second replaces the first
        assert command(f"export model.tflite many.npy --format {format} -o bench --arithmetic npu.toml{layers}")[0] == 0
    Path("npu.toml").unlink()
    line = f"compare model.tflite {next(Path('bench').glob('input0_*'))} --actual bench --strict --json"
    status, printed, _ = command(line)
    assert (status, json.loads(printed)["arithmetic"], len(json.loads(printed)["tensors"])) == (0, "npu", 3)
    middle = Path(f"bench/layer000_tensor3_a.{suffix}")
    middle.write_text(middle.read_text().replace("4,", "5,").replace("4\n", "5\n"))
    assert json.loads(command(line).printed)["first_mismatch"] == "a"


def test_the_recorded_multipliers(command):
    case = RecordedModel("workflows/multipliers")
    shutil.copy(case.path, "model.tflite")
    np.save("one.npy", case.inputs[0][0])
    (found,) = refops.layer_parameters(refops.load_tflite(case.path), "tflite-micro")
    assert (found["multiplier"], found["shift"]) == (case.arrays["multiplier"].tolist(), case.arrays["shift"].tolist())
    inspected = json.loads(command("inspect model.tflite --json --arithmetic tflite-micro").printed)
    command("export model.tflite one.npy --format memh -o bench --arithmetic tflite-micro")
    (layer,) = json.loads(Path("bench/manifest.json").read_text())["layers"]
    assert inspected["layers"][0]["parameters"] == layer["parameters"] == found
    words = Path("bench", layer["files"]["output"]).read_text().partition("\n")[2]
    assert bytes.fromhex(words) == case.recorded("tflite-micro")[0].tobytes()


def test_the_parameters_of_an_addition_and_a_mean_reproduce_them(command):
    def rescale(x, multiplier, shift):
        high = (x.astype(np.int64) * multiplier + 2**30) >> 31
        return np.sign(high) * ((abs(high) + 2**-shift // 2) >> -shift)

    network = refops.load_tflite("model.tflite")
    trace = {name: y.data.astype(int) for name, y in network.trace(np.load("one.npy"), arithmetic="litert").items()}
    add, mean = refops.layer_parameters(network, "litert")[2:4]
    total = sum(
        rescale((trace[name] - add[f"{x}_zero_point"]) << add["left_shift"], add[f"{x}_multiplier"], add[f"{x}_shift"])
        for name, x in (("first", "input"), ("second", "input2"))
    )
    y = rescale(total, add["multiplier"], add["shift"]) + add["output_zero_point"]
    np.testing.assert_array_equal(y.clip(add["clamp_min"], add["clamp_max"]), trace["add"])
    total = (trace["add"] - mean["input_zero_point"]).sum(tuple(mean["axis"]), keepdims=True)
    y = rescale(total, mean["multiplier"], mean["shift"]) + mean["output_zero_point"]
    np.testing.assert_array_equal(y, trace["pool"])


def test_an_activation_has_its_clamp_and_its_table():
    builder, encoding = refops.NetworkBuilder(), Encoding("qasymm_s8", 0.1, -20)
    x = builder.input("x", TensorInfo((3,), encoding))
    network = builder.build(builder.add(ops.Activation(function="bounded_relu", a=6, b=0), x, to=encoding))
    (found,) = refops.layer_parameters(network, "litert")
    assert (found["clamp_min"], found["clamp_max"], found["table_first"]) == (-20, 40, -128)
    assert found["table"] == np.arange(-128, 128).clip(-20, 40).tolist()


def test_wide_accumulators(tmp_path):
    x, weights = random((2, 600), S16, low=30000), random((600, 3), Encoding("qsymm_s8", 0.01), low=120)
    builder, bias = refops.NetworkBuilder(), Encoding("int64", 1e-6).encode(np.float32([-1e4, 0, 1e4]))
    network = builder.build(builder.add(ops.FullyConnected(), builder.input("x", x.info), weights, bias, to=S16))
    refops.export(network, [x], tmp_path, format="memh", arithmetic="tflite-micro")
    words = (tmp_path / "layer000_accumulators.mem").read_text().partition("\n")[2]
    wanted = x.data.astype(np.int64) @ weights.data + bias.data
    assert np.frombuffer(bytes.fromhex(words), ">i8").tolist() == wanted.ravel().tolist()


@pytest.mark.parametrize("format", ["c", "memh"])
def test_every_type_compiles_and_reads_back(tmp_path, format):
    xs = [
        np.float32([np.nan, -np.inf, -0.0, 1e-45, 0.1, 1e30]),
        np.float16([1, -2, np.inf]),
        np.int64([-(2**63), 2**63 - 1]),
        np.int32([-(2**31), 7]),
        np.array([True, False]),
        random((4,), Encoding("qsymm_s4", 0.5)),
    ]
    builder = refops.NetworkBuilder()
    ys = [
        builder.add(ops.Reshape(shape=(1, *x.shape)), builder.input(f"x{i}", _info(x)), name=name)
        for i, (x, name) in enumerate(zip(xs, ["input", "a/b", "a:b", "output", *NAMES], strict=True))
    ]
    network, folder = builder.build(ys), tmp_path / "bench"
    refops.export(network, xs, folder, format=format)
    report = refops.compare(network, xs, folder, strict=True, steps=0, rtol=0, atol=0)
    assert (report.first_mismatch, len(report.tensors)) == (None, 12)
    if format == "c":
        (tmp_path / "all.c").write_text("".join(f'#include "{path}"\n' for path in sorted(folder.glob("*.h"))))
        tool(*GCC, "-fsyntax-only", str(tmp_path / "all.c"))
    else:
        includes = "".join(f'`include "{path}"\n' for path in folder.glob("*.vh"))
        (tmp_path / "all.v").write_text(f"module all;\n{includes}endmodule\n")
        tool("iverilog", "-Wall", "-tnull", str(tmp_path / "all.v"))


def _info(x):
    return x.info if isinstance(x, refops.QTensor) else TensorInfo(x.shape, x.dtype.name)


@pytest.mark.parametrize(("state", "found", "totals"), [("carry", [0, 1, 3], [1, 3, 6]), ("reset", [0] * 3, [1, 2, 3])])
def test_state(tmp_path, state, found, totals):
    builder = refops.NetworkBuilder()
    total = builder.state("total", np.int32([0]))
    y = builder.add(ops.ElementwiseBinary(operation="add"), builder.input("x", TensorInfo((1,), "int32")), total)
    builder.update(total, y)
    network, xs = builder.build(y), np.int32([[1], [2], [3]])
    with pytest.raises(RefopsError, match="state='carry'"):
        refops.export(network, [xs], tmp_path)
    refops.export(network, [xs], tmp_path, format="memh", state=state)
    files = json.loads((tmp_path / "manifest.json").read_text())["layers"][0]["files"]
    for role, wanted in ("input2", found), ("output", totals):
        assert [int(word, 16) for word in (tmp_path / files[role]).read_text().splitlines()[1:]] == wanted


def test_refusals(command):
    assert "a layer is 7" in refused(command, "export model.tflite one.npy -o bench --layers 5-7")
    assert "a layer is 'image'" in refused(command, "export model.tflite one.npy -o bench --layers image")
    assert "also an input" in refused(command, "export model.tflite one.npy -o .")
    assert "computes in float" in command("export model.tflite one.npy -o bench").told
    with pytest.raises(RefopsError, match="format is 'rust'"):
        refops.export(refops.load_tflite("model.tflite"), [np.load("one.npy")], "bench", format="rust")
