from pathlib import Path

import numpy as np
import pytest

import refops
from refops import Accumulator, Arithmetic, RefopsError, Rescale, ops
from refops.arithmetics import ARITHMETICS, Tolerance
from tests.support.command import XS, refused
from tests.support.networks import classifier
from tests.support.tensors import assert_same

TEXT = """name = "npu"
base = "tflite-micro"
rescale = { multiplier_bits = 16, rounding = "floor" }
accumulator = { bits = 24, overflow = "wrap" }
"""
NPU = Arithmetic.named("tflite-micro").replace(
    name="npu", rescale=Rescale(multiplier_bits=16, rounding="floor"), accumulator=Accumulator(24, "wrap")
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_for_each_command(command, encoding):
    Path("my.toml").write_text(TEXT, encoding, newline="\r\n")
    assert refops.read_arithmetic("my.toml") == NPU
    assert command("run model.tflite many.npy -o out.npz --raw bench --all-tensors --arithmetic my.toml").status == 0
    assert_same(np.load("out.npz")["scores"], classifier().with_outputs(["scores"]).compile("numpy", NPU).map(XS))
    assert command("compare model.tflite many.npy --actual out.npz --arithmetic my.toml").status == 0
    assert command("compare model.tflite many.npy --actual out.npz --arithmetic tflite-micro").status == 1
    assert command("noise model.tflite many.npy --against my.toml").status == 0
    assert "also an input" in refused(command, "run model.tflite one.npy -o my.toml --arithmetic my.toml")
    Path("my.toml").unlink()
    assert command("compare model.tflite many.npy --actual bench").status == 0


@pytest.mark.parametrize(
    "arithmetic",
    [
        *ARITHMETICS.values(),
        NPU,
        NPU.replace(name='a "b"\n', layers={"conv/3;x": "litert", "y": NPU}, tolerance=Tolerance(steps=1)),
        Arithmetic.named("litert").replace(accumulator=Accumulator(20, "saturate"), rounding="floor", types=("int8",)),
    ],
    ids=repr,
)
def test_what_is_written_reads_back(tmp_path, arithmetic):
    refops.write_arithmetic(arithmetic, tmp_path / "x.toml")
    assert (tmp_path / "x.toml").read_text().startswith("version = 1\n")
    assert refops.read_arithmetic(tmp_path / "x.toml") == arithmetic


def test_python_kernels_are_never_left_out(tmp_path):
    own = Arithmetic.named("litert").replace(kernels={ops.Tile: print})
    with pytest.raises(RefopsError, match="functions of its own"):
        refops.write_arithmetic(own, tmp_path / "x.toml")
    refops.export(classifier(), [XS[0]], tmp_path, arithmetic=own, layers=[6])
    with pytest.raises(RefopsError, match="give it as arithmetic="):
        refops.compare(classifier(), [XS[0]], tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("base = ", "cannot read x.toml"),
        ("version = 2", "upgrade refops"),
        ('base = "tpu"', "'tpu'"),
        ("base = 3", "is 3"),
        ("bits = 3", "a key is 'bits'"),
        ('rescale = "floor"', "rescale: the value is 'floor'"),
        ("rescale = { exceptions = 1 }", "rescale: a key is 'exceptions'"),
        ("rescale = { multiplier_bits = 99 }", "multiplier_bits is 99"),
        ('tolerance = { steps = "one" }', "steps is 'one'"),
        ("layers = { first = 3 }", "is 3"),
        ('layers = { absent = "litert" }', "absent"),
        ("a = " + "[" * 5000, "cannot read x.toml"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file(command, content, message):
    Path("x.toml").write_text(content)
    assert message in refused(command, "run model.tflite one.npy -o out.npz --arithmetic x.toml")
